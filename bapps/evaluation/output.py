"""An evaluation as tables for a terminal or a notebook, as JSON and as CSV."""

import html
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, astuple, fields
from typing import NamedTuple, TextIO

from bapps._support.console import aligned
from bapps._support.tables import write_table
from bapps.evaluation.distances import view_of
from bapps.evaluation.figures import Figures
from bapps.evaluation.measured import (
    CEILING,
    NO_SAME_VOTE,
    TOO_FEW_SCENES,
    Comparison,
    Score,
    TableLine,
)
from bapps.store.labels import describe_labels, origin_of

_LISTS = ("scores", "means", "ceilings", "comparisons", "breakdown", "breakdown_comparisons")


class Captioned(NamedTuple):
    caption: str
    lines: list[list[str]]
    """The header comes first."""


def to_table(result: Figures) -> str:
    """The tables and their notes, as text."""
    parts = [f"{caption}\n{aligned(lines)}" for caption, lines in tables_of(result)]
    return "\n\n".join([*parts, "\n".join(notes_of(result))]).rstrip()


def as_html(tables: Sequence[Captioned], notes: Sequence[str] = ()) -> str:
    def row(cells: list[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    parts = [
        f"<table><caption>{html.escape(caption)}</caption>{row(header, 'th')}"
        + "".join(row(cells, "td") for cells in lines)
        + "</table>"
        for caption, (header, *lines) in tables
    ]
    return "".join([*parts, *(f"<p>{html.escape(note)}</p>" for note in notes)])


def tables_of(result: Figures) -> list[Captioned]:
    labels = describe_labels(result.measured[0].rows.label_set)
    caption = f"2AFC score or JND mAP, in percent (95% interval). Labels: {labels}"
    tables = [Captioned(caption, _score_lines(result))]
    paired = f"Paired with {result.metrics[0]}, in points (95% interval)"
    if tests := result.comparisons:
        lines = [[test.subset, test.metric, *_compared(test)] for test in tests]
        tables.append(Captioned(paired, [["subset", "metric", "difference", "p"], *lines]))
    for by, title in dict.fromkeys((line.by, line.title) for line in result.groups):
        groups = [line for line in result.groups if (line.by, line.title) == (by, title)]
        tables.append(Captioned(f"{title}, by {by}", _group_lines(groups, result.metrics)))
    return tables


def notes_of(result: Figures) -> list[str]:
    """What was left out, and why a cell is empty or must be read with care."""
    left_out = {
        "Unlabelled rows left out": result.unlabelled,
        "Rows left out because a metric was trained on them": result.trained_on,
    }
    notes = [
        f"{why}: " + ", ".join(f"{count:,} of {subset}" for subset, count in counts.items())
        for why, counts in left_out.items()
        if counts
    ]
    notes += [f"{p.title}: {p.choice.caution()}" for p in result.measured if p.choice]
    scores = [*result.scores, *result.breakdown]
    notes += [f"{s.subset}: {s.note}" for s in scores if s.note == NO_SAME_VOTE and not s.group]
    if any(score.note == TOO_FEW_SCENES for score in scores):
        notes.append(f"*: {TOO_FEW_SCENES}")
    usual = (None, NO_SAME_VOTE, TOO_FEW_SCENES)
    notes += [test.note for test in result.comparisons if test.note and test.note not in usual]
    return list(dict.fromkeys([*notes, *result.warnings]))


def to_json(result: Figures) -> str:
    content = {name: [asdict(entry) for entry in getattr(result, name)] for name in _LISTS}
    rest = {"unlabelled": result.unlabelled, "trained_on": result.trained_on}
    return json.dumps(content | rest | {"notes": notes_of(result)}, indent=1)


def write_csv(result: Figures, file: TextIO) -> None:
    """A line for each score, mean, ceiling and group. Later metrics carry their paired test."""
    tests = {
        (test.subset, test.by, test.group, test.metric): test
        for test in (*result.comparisons, *result.breakdown_comparisons)
    }
    header = [field.name for field in fields(Score)]

    def tested(test: Comparison | None) -> list[object]:
        return [test.baseline, test.difference, test.low, test.high, test.p] if test else [None] * 5

    lines = [
        [
            *astuple(score),
            *tested(tests.pop((score.subset, score.by, score.group, score.metric), None)),
        ]
        for score in (*result.scores, *result.means, *result.ceilings, *result.breakdown)
    ]
    # What is left are differences of whole subsets, of which only chosen rows have a score.
    for test in tests.values():
        about = asdict(test) | dict.fromkeys(("score", "low", "high"))
        lines.append([*(about[name] for name in header), *tested(test)])
    header += ["baseline", "difference", "difference_low", "difference_high", "p"]
    write_table(file, header, lines)


def write_distances(result: Figures, file: TextIO) -> None:
    """A line for each row and metric. Triplets fill `d0` and `d1`, JND pairs fill `d`."""

    def lines() -> Iterator[Sequence[object]]:
        for part in result.measured:
            rows = part.rows
            ids, about = rows.ids(), (rows.label_set, origin_of(rows.label_set), view_of(rows))
            for metric, distances in part.distances.items():
                for row, d, label in zip(ids, distances.tolist(), rows.table["label"], strict=True):
                    yield [row, metric, *([*d, ""] if len(d) == 2 else ["", "", *d]), label, *about]

    header = ["id", "metric", "d0", "d1", "d", "label", "labels", "origin", "view"]
    write_table(file, header, lines())


def _score_lines(result: Figures) -> list[list[str]]:
    ceilings = {score.subset: percent(score) for score in result.ceilings}
    lines = [["subset", "rows", "scenes", "view", CEILING, *result.metrics]]
    for line in result.lines:
        scores = [line.score(metric) for metric in result.metrics]
        counts = [f"{scores[0].rows:,}", f"{scores[0].scenes:,}", scores[0].view]
        lines.append([line.title, *counts, ceilings.get(line.title, ""), *map(percent, scores)])
    return lines if ceilings else [cells[:4] + cells[5:] for cells in lines]


def _group_lines(groups: list[TableLine], metrics: list[str]) -> list[list[str]]:
    first, *later = metrics
    gaps = [title for name in later for title in (f"{name} − {first}", "p")]
    lines = [[str(groups[0].by), "rows", *metrics, *gaps]]
    for line in groups:
        scores = [line.score(metric) for metric in metrics]
        tests = [cell for name in later for cell in _compared(line.compare(name, first))]
        lines.append([str(line.group), f"{scores[0].rows:,}", *map(percent, scores), *tests])
    return lines


def percent(score: Score) -> str:
    if score.score is None:
        return ""
    if score.low is None or score.high is None:
        return f"{100 * score.score:.1f} *"
    return f"{100 * score.score:.1f} ({100 * score.low:.1f}–{100 * score.high:.1f})"


def _compared(test: Comparison) -> list[str]:
    if test.difference is None:
        return ["", ""]
    if test.low is None or test.high is None or test.p is None:
        return [f"{100 * test.difference:+.1f} *", ""]
    gap = f"{100 * test.difference:+.1f} ({100 * test.low:+.1f} to {100 * test.high:+.1f})"
    return [gap, "<0.001" if test.p < 0.001 else f"{test.p:.3f}"]
