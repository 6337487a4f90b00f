"""How well each metric matches the labels of a sample, by the scorer of `bapps eval`."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from bapps.evaluation import Score
from bapps.evaluation.leakage import training_of, was_trained_on
from bapps.evaluation.results import Measured, TableLine, recipe_groups
from bapps.reporting.findings import Samples
from bapps.reporting.sampling import Sample


class Scoreboard(NamedTuple):
    subset: str
    title: str
    """The subset's name, marked if only chosen rows of it were judged."""
    kind: str
    scores: dict[str, Score]
    """By metric. Those that have no score are left out, and `notes` says why."""
    ceiling: float | None
    notes: list[str]


class Breakdown(NamedTuple):
    title: str
    metrics: list[str]
    groups: dict[str, dict[str, Score]]
    """By group and then by metric. A slow metric measured fewer rows, and may lack a group."""


def scoreboards(samples: Samples) -> list[Scoreboard]:
    """A board for each subset that has labelled rows."""
    boards = []
    for sample in samples:
        parts, notes = _measured(sample)
        lines = {metric: TableLine(part.title, [part]) for metric, part in parts.items()}
        scores = {metric: line.score(metric) for metric, line in lines.items()}
        notes += dict.fromkeys(score.note for score in scores.values() if score.note)
        title, ceiling = sample.subset, None
        if lines:
            fullest = max(lines.values(), key=lambda line: len(line.parts[0].rows))
            title, ceiling = fullest.title, fullest.ceiling()
            if choice := fullest.parts[0].choice:
                notes.append(choice.caution())
        if scores or notes:
            known = {metric: score for metric, score in scores.items() if score.score is not None}
            share = ceiling.score if ceiling else None
            boards.append(Scoreboard(sample.subset, title, sample.rows.kind, known, share, notes))
    return boards


def breakdowns(samples: Samples, by: str) -> list[Breakdown]:
    """The scores by `distortion` or by `severity`, for each labelled subset that has recipes."""
    found = []
    for sample in samples:
        parts, _ = _measured(sample)
        groups: dict[str, dict[str, Score]] = defaultdict(dict)
        for metric, part in parts.items():
            for line in recipe_groups(part, by):
                groups[str(line.group)][metric] = line.score(metric)
        if groups.keys() - {"no severity", "no recipe"}:
            title = next(iter(parts.values())).title
            found.append(Breakdown(title, list(parts), dict(sorted(groups.items()))))
    return found


def _measured(sample: Sample) -> tuple[dict[str, Measured], list[str]]:
    """For each metric, the labelled rows that it measured and that no metric was trained on."""
    rows = sample.rows.labelled()
    if not len(rows):
        return {}, []
    seen = was_trained_on(training_of(sample.scored, rows), rows)
    everything, parts = Measured.of(rows, {}), {}
    for metric in sample.scored:
        distances = sample.distances[metric.name]
        if len(positions := np.flatnonzero(~seen[: len(distances)])):
            parts[metric.name] = everything.take(positions)
            parts[metric.name].distances[metric.name] = distances[positions]
    notes = [f"{seen.sum():,} rows are left out because a metric was trained on them"]
    return parts, notes if seen.any() else []
