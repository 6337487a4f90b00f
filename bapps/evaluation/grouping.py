"""The lines of a table of scores: subsets with the paper's means, and rows grouped by recipe."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from bapps.evaluation.measured import Measured, TableLine
from bapps.store.provenance import StoredStep, severity_of, steps_of
from bapps.store.subsets import SIDES

PAPER_MEANS = {
    "distortions": ("traditional", "cnn"),
    "algorithms": ("superres", "deblur", "color", "frameinterp"),
}
SEVERITY_BANDS = 5


def subsets_and_means(measured: Sequence[Measured]) -> Iterator[TableLine]:
    """Each subset and each mean, in the paper's order. A paper's mean needs all its subsets.

    Chosen rows come last, and enter no mean.
    """
    ordered = sorted((part for part in measured if not part.choice), key=lambda part: part.subset)
    for split, members in itertools.groupby(ordered, lambda part: part.subset.rpartition("/")[0]):
        left = {part.subset.rpartition("/")[2]: part for part in members}
        everything, has_mean = list(left.values()), False
        for title, names in PAPER_MEANS.items():
            parts = [left.pop(name) for name in names if name in left]
            yield from (TableLine(part.title, [part]) for part in parts)
            if len(parts) == len(names):
                yield TableLine(f"{split} mean ({title})", parts)
                has_mean = len(parts) == len(everything)
        yield from (TableLine(part.title, [part]) for part in left.values())
        if len(everything) > 1 and not has_mean:
            yield TableLine(f"{split} mean (of {len(everything)})", everything)
    yield from (TableLine(part.title, [part]) for part in measured if part.choice)


def has_recipes(part: Measured) -> bool:
    return any(map(_steps, part.rows.each_provenance()))


def recipe_groups(part: Measured, *groupings: str) -> list[TableLine]:
    """Group a subset's rows by their recipes. There are no groups if no row has a recipe."""
    if not groupings or not has_recipes(part):
        return []
    members: dict[str, dict[str, list[int]]] = {by: defaultdict(list) for by in groupings}
    for row, steps in enumerate(map(_steps, part.rows.each_provenance())):
        for by in groupings:
            for group in GROUPINGS[by](steps) if steps else ["no recipe"]:
                members[by][group].append(row)
    return [
        TableLine(part.title, [part.take(np.array(rows))], by, name)
        for by in groupings
        for name, rows in sorted(members[by].items())
    ]


def _steps(provenance: dict[str, Any]) -> list[StoredStep]:
    return [step for side in SIDES for step in steps_of(provenance, side)]


def _operators(steps: list[StoredStep]) -> set[str]:
    """A row counts for every operator on either of its sides."""
    return {step.kind for step in steps}


def _severity_band(steps: list[StoredStep]) -> set[str]:
    """A row's severity is that of the strongest step on either side."""
    severity = severity_of(steps)
    if severity is None:
        return {"no severity"}
    band = min(int(severity * SEVERITY_BANDS), SEVERITY_BANDS - 1)
    return {f"{band / SEVERITY_BANDS:.1f}–{(band + 1) / SEVERITY_BANDS:.1f}"}


GROUPINGS: dict[str, Callable[[list[StoredStep]], set[str]]] = {
    "distortion": _operators,
    "severity": _severity_band,
}
