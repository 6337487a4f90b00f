"""An evaluation as tables for a terminal or a notebook, and the notes that go under them."""

import html
import itertools
import os
import shutil
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, TextIO

from bapps._support.console import aligned
from bapps._support.files import AnyPath, as_path, atomic
from bapps._support.staging import check_new
from bapps._support.tables import write_table
from bapps.evaluation.grouping import NIGHTS_TEST, PAPER_MEANS
from bapps.store.labels import describe_labels
from bapps.store.subsets import Kind

if TYPE_CHECKING:
    from bapps.evaluation.results import Comparison, Evaluation, Score, TableLine

Cells = list[str]
WIDEST = 100
_SCORE_NAMES = {Kind.TWO_AFC: "2AFC score", Kind.JND: "JND mAP"}
_MOST_NAMED = 3


class Captioned(NamedTuple):
    caption: str
    lines: list[Cells]
    """The header comes first."""


def as_text(result: "Evaluation") -> str:
    """The tables and their notes, within the terminal's width."""
    width = min(shutil.get_terminal_size().columns, WIDEST)

    def wrapped(text: str) -> str:
        """Break a line between its sentences, if that is enough."""
        lines = [text] if len(text) <= width else text.replace(". ", ".\n", 1).splitlines()
        return "\n".join(textwrap.fill(line, width, break_on_hyphens=False) for line in lines)

    tables = [f"{wrapped(t.caption)}\n{aligned(t.lines)}" for t in tables_of(result, width)]
    notes = "\n".join([*map(wrapped, notes_of(result)), *verdicts_of(result)])
    return "\n\n".join(part.strip("\n") for part in (*tables, notes) if part)


def as_html(tables: Sequence[Captioned], notes: Sequence[str] = ()) -> str:
    def row(cells: Cells, tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    parts = [
        f"<table><caption>{html.escape(caption)}</caption>{row(header, 'th')}"
        + "".join(row(cells, "td") for cells in lines)
        + "</table>"
        for caption, (header, *lines) in tables
    ]
    return "".join([*parts, *(f"<p>{html.escape(note)}</p>" for note in notes)])


def write_csv(file: TextIO | AnyPath, header: Cells, rows: Iterable[Sequence[object]]) -> None:
    """Write a table to an open file, or to a new one."""
    if not isinstance(file, str | os.PathLike):
        return write_table(file, header, rows)
    check_new(as_path(file))
    with atomic(as_path(file)) as path, path.open("w", encoding="utf-8", newline="") as opened:
        return write_table(opened, header, rows)


def tables_of(result: "Evaluation", width: int = WIDEST) -> list[Captioned]:
    """The scores of each split, the paired tests, and the breakdowns."""
    shown, tables = _shown(result), []
    for _, lines in itertools.groupby(
        shown, lambda n: (kind_and_split(n), bool(n.parts[0].choice))
    ):
        tables += _scores(list(lines), result.metrics, width)
    first, *later = result.metrics
    if result.paired and later and shown:
        header = ["subset", "metric", "difference", "p"]
        tests = [line.compare(metric, first) for metric in later for line in shown]
        cells = [[test.subset, test.metric, *_compared(test)] for test in tests]
        tables.append(Captioned(f"Paired with {first}, in points (95% interval)", [header, *cells]))
    for _, groups in itertools.groupby(result.groups, lambda line: (line.by, line.title)):
        tables += _breakdown(list(groups), result, width)
    return tables


def notes_of(result: "Evaluation") -> list[str]:
    """What was left out, and why a figure is missing or must be read with care."""
    shown = _shown(result)
    cautions = [choice.caution() for line in shown if (choice := line.parts[0].choice)]
    # That most rows have no label is the point of choosing some.
    unlabelled = {} if not shown or cautions else result.unlabelled
    notes = [
        *_counted("Unlabelled rows left out", unlabelled),
        *_counted("Rows left out because a metric was trained on them", result.trained_on),
        *(caution[0].upper() + caution[1:] for caution in cautions),
    ]
    scores = [line.score(result.metrics[0]) for line in shown + result.groups]
    notes += [f"{s.subset}: {s.note}" for s in scores if s.score is None and not s.group]
    notes += [f"*: {score.note}" for score in scores if score.score is not None and score.note]
    if any(line.ceiling() for line in shown):
        notes.append(
            "The human ceiling scores each vote against a label that includes it. Two different "
            "people agree less often, wherever votes are split."
        )
    if set(NIGHTS_TEST) <= {line.title for line in shown}:
        notes.append("In a mean, NIGHTS's two test subsets count by their rows, as in its paper")
    for (first, second), study in result.studies.items():
        rows, disputed = study.served()
        judged = sum(len(part.rows) for part in study.parts)
        notes.append(
            f"{first} and {second} disagree on {disputed:,} of {rows:,} rows, and {judged:,} of "
            "those were judged."
        )
    return list(dict.fromkeys([*result.warnings, *notes]))


def verdicts_of(result: "Evaluation") -> list[str]:
    """For each study of two metrics, one sentence that says which of them people side with."""
    sentences = []
    for (leader, other), study in result.studies.items():
        if (study.compare(leader, other).difference or 0) < 0:
            leader, other = other, leader
        test = study.compare(leader, other)
        who = "people" if test.origin == "human" else "the model's labels"
        if test.difference is None or test.low is None or test.high is None:
            sentences.append(f"Too few votes to tell whether {who} side with {leader} or {other}.")
            continue
        lead = f"by {100 * test.difference:.1f} points (95% interval {_span(test.low, test.high)})"
        sentences.append(
            f"{who.capitalize()} side with {leader}, which beats {other} {lead}."
            if test.low > 0
            else f"Too few votes to tell: {leader} leads {other} {lead}."
        )
    return sentences


def kind_and_split(line: "TableLine") -> str:
    """Such as `2afc/val`."""
    return line.parts[0].subset.rpartition("/")[0]


def short_title(line: "TableLine") -> str:
    return line.title[len(kind_and_split(line)) + 1 :]


def percent(score: "Score") -> str:
    """A score with its interval, or with a star where it has none."""
    if score.score is None:
        return ""
    if score.low is None or score.high is None:
        return f"{100 * score.score:.1f} *"
    return f"{100 * score.score:.1f} ({100 * score.low:.1f}–{100 * score.high:.1f})"


def _shown(result: "Evaluation") -> list["TableLine"]:
    """Scores on rows that were chosen to compare just these two metrics add nothing to that."""
    studies = result.studies.values() if len(result.metrics) == 2 else ()
    told = [part for study in studies for part in study.parts]
    return [line for line in result.lines if line.parts[0] not in told]


def _scores(lines: list["TableLine"], metrics: list[str], width: int) -> list[Captioned]:
    """One split's table: a line for each metric, and a column for each subset and mean."""
    scores = [[line.score(metric) for metric in metrics] for line in lines]
    tops = [line.top() for line in lines]
    top_name = list(dict.fromkeys(top.metric for top in tops if top))
    views = dict.fromkeys(column[0].view for column in scores if " and " not in column[0].view)
    counts = ["rows", "scenes", *(["view"] if len(views) > 1 else [])]

    def columns(with_intervals: bool) -> Iterator[Cells]:
        cell, margin = (percent, []) if with_intervals else (_bare, ["95% interval"])
        yield [corner, *metrics, *top_name, *margin, *counts]
        for line, column, top in zip(lines, scores, tops, strict=True):
            about = f"{column[0].rows:,}", f"{column[0].scenes:,}", column[0].view
            yield [
                _heading(line) if len(lines) > 1 else line.title,
                *map(cell, column),
                *(cell(top) if top else "" for _ in top_name),
                *(_margin(column) for _ in margin),
                *about[: len(counts)],
            ]

    first = lines[0].parts[0]
    corner = (
        kind_and_split(lines[0]) + (" (chosen rows)" if first.choice else "") if lines[1:] else ""
    )
    has_room = _width(list(columns(True))) <= width
    caption = (
        f"{_SCORE_NAMES[first.rows.kind]} in percent{' (95% interval)' if has_room else ''}. "
        f"Labels: {describe_labels(first.rows.label_set)}. View: {' and '.join(views)}"
    )
    names, *rest = columns(has_room)
    # A table that is too wide breaks between the paper's groups of subsets, where it can.
    grouped = itertools.groupby(zip(lines, rest, strict=True), lambda pair: _family(pair[0]))
    return _fitted(caption, names, [[cells for _, cells in group] for _, group in grouped], width)


def _breakdown(groups: list["TableLine"], result: "Evaluation", width: int) -> list[Captioned]:
    """A line for each group of one subset's rows, since those are many more than the metrics."""
    first, *later = result.metrics
    scores = {metric: [line.score(metric) for line in groups] for metric in result.metrics}
    names = [str(groups[0].by), *(str(line.group) for line in groups)]
    rows = ["rows", *(f"{score.rows:,}" for score in scores[first])]
    columns = [[metric, *map(percent, column)] for metric, column in scores.items()]
    if _width([names, rows, *columns]) > width:
        columns = [[metric, *map(_bare, column)] for metric, column in scores.items()]
        columns.append(["95%", *map(_margin, zip(*scores.values(), strict=True))])
    parts = [[rows, *columns]]
    for metric in later if result.paired else ():
        gaps, p_values = zip(*(_compared(n.compare(metric, first)) for n in groups), strict=True)
        parts.append([[f"{metric} − {first}", *gaps], ["p", *p_values]])
    return _fitted(f"{groups[0].title}, by {groups[0].by}", names, parts, width)


def _fitted(caption: str, names: Cells, groups: list[list[Cells]], width: int) -> list[Captioned]:
    """Put groups of columns beside `names`, in as many tables as the width needs."""
    tables = [[names]]
    for group in groups:
        for columns in [group] if _width([names, *group]) <= width else ([c] for c in group):
            if len(tables[-1]) > 1 and _width(tables[-1] + columns) > width:
                tables.append([names])
            tables[-1] += columns
    return [
        Captioned("" if number else caption, [*map(list, zip(*columns, strict=True))])
        for number, columns in enumerate(tables)
    ]


def _width(columns: list[Cells]) -> int:
    return sum(max(map(len, column)) + 2 for column in columns) - 2


def _heading(line: "TableLine") -> str:
    """One of the paper's means stands right after its subsets, so `mean` says enough."""
    if len(line.parts) == 1:
        return line.parts[0].subset.rpartition("/")[2]
    return "mean" if line.title.endswith(tuple(f"({n})" for n in PAPER_MEANS)) else "overall"


def _family(line: "TableLine") -> str | None:
    """The paper's mean that a subset enters. The overall mean stays with the last subsets."""
    name = line.parts[-1].subset.rpartition("/")[2]
    return next((title for title, names in PAPER_MEANS.items() if name in names), None)


def _bare(score: "Score") -> str:
    return "" if score.score is None else f"{100 * score.score:.1f}"


def _margin(scores: Sequence["Score"]) -> str:
    """Half the width of the widest of their intervals, or a star where they have none."""
    widths = [s.high - s.low for s in scores if s.low is not None and s.high is not None]
    return f"±{50 * max(widths):.1f}" if widths else "" if scores[0].score is None else "*"


def _compared(test: "Comparison") -> Cells:
    if test.difference is None:
        return ["", ""]
    if test.low is None or test.high is None or test.p is None:
        return [f"{100 * test.difference:+.1f} *", ""]
    gap = f"{100 * test.difference:+.1f} ({_span(test.low, test.high)})"
    return [gap, "<0.001" if test.p < 0.001 else f"{test.p:.3f}"]


def _span(low: float, high: float) -> str:
    return f"{100 * low:+.1f} to {100 * high:+.1f}"


def _counted(what: str, counts: dict[str, int]) -> list[str]:
    if len(counts) > _MOST_NAMED:
        return [f"{what}: {sum(counts.values()):,}, in {len(counts)} subsets"]
    named = ", ".join(f"{count:,} of {subset}" for subset, count in counts.items())
    return [f"{what}: {named}"] if counts else []
