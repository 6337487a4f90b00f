"""An evaluation as a table, as JSON and as CSV."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, astuple, fields
from typing import TextIO

import numpy as np

from bapps._support.console import aligned
from bapps._support.tables import write_table
from bapps.evaluation.results import CEILING, Comparison, Evaluation, Score


def to_table(result: Evaluation) -> str:
    cells = {(score.subset, score.metric): score for score in _all_scores(result)}
    columns = [CEILING] * bool(result.ceilings) + result.metrics
    lines = [["subset", "rows", "view", *columns]]
    for line in result.groups:
        first = cells[line, result.metrics[0]]
        figures = (_percent(cells.get((line, column))) for column in columns)
        lines.append([line, f"{first.rows:,}", first.view, *figures])
    labels = first.labels if first.labels == first.origin else f"{first.labels} ({first.origin})"
    parts = [f"2AFC score or JND mAP, in percent (95% interval). Labels: {labels}", aligned(lines)]
    if result.comparisons:
        lines = [["subset", "metric", "difference", "p"], *map(_compared, result.comparisons)]
        parts += [f"\nPaired with {result.metrics[0]}, in points (95% interval)", aligned(lines)]
    if result.unlabelled:
        counts = ", ".join(f"{count:,} of {subset}" for subset, count in result.unlabelled.items())
        parts.append(f"\nUnlabelled rows left out: {counts}")
    return "\n".join(parts)


def to_json(result: Evaluation) -> str:
    lists = ("scores", "means", "ceilings", "comparisons")
    content = {name: [asdict(entry) for entry in getattr(result, name)] for name in lists}
    return json.dumps({**content, "unlabelled": result.unlabelled}, indent=1)


def write_csv(result: Evaluation, file: TextIO) -> None:
    """A line for each score, mean and ceiling. Later metrics carry their test against the first."""
    tests = {
        (test.subset, test.metric): (test.baseline, test.difference, test.low, test.high, test.p)
        for test in result.comparisons
    }
    header = [field.name for field in fields(Score)]
    header += ["baseline", "difference", "difference_low", "difference_high", "p"]
    lines = (
        (*astuple(score), *tests.get((score.subset, score.metric), [""] * 5))
        for score in _all_scores(result)
    )
    write_table(file, header, lines)


def write_distances(result: Evaluation, file: TextIO) -> None:
    """A line for each row and metric. Triplets fill `d0` and `d1`, JND pairs fill `d`."""

    def lines() -> Iterator[Sequence[object]]:
        for part in result.measured:
            rows = part.rows
            ids, about = rows.ids(np.arange(len(rows))), (rows.label_set, part.origin, part.view)
            for metric, distances in part.distances.items():
                for row, d, label in zip(ids, distances.tolist(), rows.table["label"], strict=True):
                    yield [row, metric, *([*d, ""] if len(d) == 2 else ["", "", *d]), label, *about]

    header = ["id", "metric", "d0", "d1", "d", "label", "labels", "origin", "view"]
    write_table(file, header, lines())


def _all_scores(result: Evaluation) -> list[Score]:
    return [*result.scores, *result.means, *result.ceilings]


def _percent(score: Score | None) -> str:
    if score is None:
        return ""
    return f"{100 * score.score:.1f} ({100 * score.low:.1f}–{100 * score.high:.1f})"


def _compared(test: Comparison) -> list[str]:
    gap = f"{100 * test.difference:+.1f} ({100 * test.low:+.1f} to {100 * test.high:+.1f})"
    return [test.subset, test.metric, gap, "<0.001" if test.p < 0.001 else f"{test.p:.3f}"]
