"""Which subsets share a mean, and which rows share a recipe."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from bapps.store.provenance import StoredStep, severity_of, steps_of
from bapps.store.rows import Rows
from bapps.store.subsets import SIDES

PAPER_MEANS = {
    "distortions": ("traditional", "cnn"),
    "algorithms": ("superres", "deblur", "color", "frameinterp"),
}
NIGHTS_TEST = ("2afc/test/nights_imagenet", "2afc/test/nights_no_imagenet")
SEVERITY_BANDS = 5


def subsets_and_means(subsets: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    """The title and members of each subset and each mean, in the paper's order.

    One of the paper's means is given only where all of its subsets are there.
    """
    for split in sorted({subset.rpartition("/")[0] for subset in subsets}):
        everything = sorted(subset for subset in subsets if subset.startswith(f"{split}/"))
        others, has_mean = list(everything), False
        for title, names in PAPER_MEANS.items():
            members = [subset for name in names if (subset := f"{split}/{name}") in everything]
            others = [subset for subset in others if subset not in members]
            yield from ((subset, [subset]) for subset in members)
            if len(members) == len(names):
                yield f"{split} mean ({title})", members
                has_mean = len(members) == len(everything)
        yield from ((subset, [subset]) for subset in others)
        if len(everything) > 1 and not has_mean:
            yield f"{split} mean (of {len(everything)})", everything


def weights_in_a_mean(subsets: Sequence[str], rows: Sequence[int]) -> np.ndarray:
    """Subsets count equally. The two halves of NIGHTS's test count by rows, as its authors do."""
    weights, is_half = np.ones(len(subsets)), np.isin(subsets, NIGHTS_TEST)
    if is_half.any():
        halves = np.array(rows)[is_half]
        weights[is_half] = halves / halves.mean()
    return weights


def has_recipes(rows: Rows) -> bool:
    return any(map(_steps, rows.each_provenance()))


def rows_by_recipe(rows: Rows, groupings: Sequence[str]) -> dict[tuple[str, str], list[int]]:
    """The positions of the rows, by grouping and group. Empty if no row has a recipe."""
    if not groupings or not has_recipes(rows):
        return {}
    members = defaultdict(list)
    for row, steps in enumerate(map(_steps, rows.each_provenance())):
        for by in groupings:
            for group in GROUPINGS[by](steps) if steps else ["no recipe"]:
                members[by, group].append(row)
    return dict(sorted(members.items()))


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
