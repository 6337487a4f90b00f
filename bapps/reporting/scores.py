"""How well each metric matches the labels of a sample, by the scorer of `bapps eval`."""

from typing import NamedTuple

import numpy as np

from bapps.evaluation import Score
from bapps.evaluation.leakage import made_labels, training_of, was_trained_on
from bapps.evaluation.results import Measured, TableLine, recipe_groups
from bapps.reporting.sample import Sample, Samples
from bapps.reporting.summary import FEWEST_ROWS
from bapps.store.subsets import Kind

_GROUPINGS = ("distortion", "severity")


class Scoreboard(NamedTuple):
    """The scores of one subset. All of them are of the same rows."""

    title: str
    """The subset's name, marked if only chosen rows of it were judged."""
    kind: Kind
    rows: int
    scores: dict[str, Score]
    """By metric. Those that have no score are left out, and `notes` says why."""
    ceiling: Score | None
    groups: dict[str, dict[str, list[Score]]]
    """By `distortion` or `severity`, and then by group: each metric's score."""
    notes: list[str]


def scoreboards(samples: Samples) -> list[Scoreboard]:
    """A board for each subset that has enough labelled rows."""
    return [_board(s) for s in samples if s.metrics and len(s.labels) >= FEWEST_ROWS]


def _board(sample: Sample) -> Scoreboard:
    rows = sample.rows.labelled()
    authors = [metric.name for metric in sample.metrics if made_labels(metric, rows)]
    scored = [metric for metric in sample.metrics if metric.name not in authors]
    distances = {metric.name: sample.distances[metric.name][: len(rows)] for metric in scored}
    notes = [f"there is no score for {name}, which made these labels" for name in authors]
    if (seen := was_trained_on(training_of(scored, rows), rows)).any():
        notes.append(f"{seen.sum():,} rows are left out because a metric was trained on them")
    if not scored or np.sum(~seen) < FEWEST_ROWS:
        return Scoreboard(sample.subset, rows.kind, 0, {}, None, {}, notes)
    part = Measured.of(rows, distances).take(~seen)
    line = TableLine(part.title, [part])
    scores = [line.score(metric) for metric in distances]
    notes += dict.fromkeys(score.note for score in scores if score.note)
    groups: dict[str, dict[str, list[Score]]] = {}
    for group in recipe_groups(part, *_GROUPINGS):
        is_told = group.group not in ("no severity", "no recipe")
        if is_told and len(group.parts[0].rows) >= FEWEST_ROWS:
            in_group = [group.score(metric) for metric in distances]
            if in_group[0].score is not None:
                groups.setdefault(str(group.by), {})[str(group.group)] = in_group
    ceiling = line.ceiling()
    return Scoreboard(
        title=part.title,
        kind=rows.kind,
        rows=len(part.rows),
        scores={score.metric: score for score in scores if score.score is not None},
        ceiling=ceiling if ceiling and ceiling.rows >= FEWEST_ROWS else None,
        groups={by: held for by, held in groups.items() if len(held) > 1},
        notes=notes,
    )
