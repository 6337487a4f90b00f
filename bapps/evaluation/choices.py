"""Labels on rows that somebody chose. A score on those is not the subset's score."""

import itertools
from typing import Literal

import numpy as np
from pydantic import BaseModel

from bapps._support.console import progress
from bapps._support.errors import BappsError
from bapps._support.ranges import ValueRange
from bapps.evaluation.candidates import Candidate, Metrics, name_of, named_candidates
from bapps.evaluation.distances import measure
from bapps.evaluation.leakage import training_of, was_trained_on
from bapps.evaluation.scores import disagree
from bapps.evaluation.trial import FINGERPRINT
from bapps.loading.dataset import Dataset, load
from bapps.loading.opening import DatasetLike
from bapps.store.rows import Rows
from bapps.store.subsets import Kind


class RowChoice(BaseModel, frozen=True):
    """How the labelled rows of a subset were chosen. `Labels.choice` holds it as a dict.

    Example:
        >>> RowChoice(how="disagreement", metrics=("l2", "ssim")).describe()
        'rows on which l2 and ssim disagree'
    """

    how: Literal["list", "disagreement"] = "list"
    """From a list of ids; or at random among the rows on which two metrics disagree."""
    metrics: tuple[str, ...] = ()
    fingerprints: tuple[str, ...] = ()
    rows: int = 0
    """How many rows the two metrics measured."""
    eligible: int = 0
    """On how many of those they disagreed."""
    served: dict[str, tuple[int, int]] = {}
    """Those two counts for each subset of the study, with or without votes, where known."""

    def describe(self) -> str:
        if self.how == "list":
            return "rows from a list"
        return f"rows on which {' and '.join(self.metrics)} disagree"

    def caution(self) -> str:
        return f"only {self.describe()} were judged, so these are not the subset's scores"

    def place_of(self, metric: Candidate) -> int | None:
        """Which of the two compared metrics this is, if either.

        Fingerprints decide. Names do where both match, and in a study stored by release 0.2.
        """
        found = []
        for place, (name, mark) in enumerate(
            itertools.zip_longest(self.metrics, self.fingerprints)
        ):
            is_named = name in (metric.name, name_of(metric.function))
            if metric.trial().matches(mark) if FINGERPRINT.fullmatch(mark or "") else is_named:
                found.append((not is_named, place))
        return min(found)[1] if found else None


def disagreements(
    metrics: Metrics,
    rows: DatasetLike | Rows,
    device: str | None = None,
    *,
    value_range: ValueRange | None = None,
    higher_is_closer: bool = False,
) -> tuple[np.ndarray, RowChoice]:
    """Find the triplets on which two metrics take different sides.

    No other row moves the difference of their scores. Rows that either was trained on do not count.

    Args:
        metrics: The two metrics, in any form that `evaluate` takes.
        rows: A dataset of triplets, or a selection.
        device: Where to run, such as `cuda:1`.
        value_range: The range that your own callables expect, unless they or `rows` state one.
        higher_is_closer: Overrides the trial: your own callables are similarities.

    Returns:
        Their positions among `rows`, and the choice that labels on a random sample should keep.

    Example:
        >>> positions, choice = disagreements(["l2", "ssim"], bapps.load("data", "2afc/val"))
        >>> (choice.rows, choice.eligible) == (24, len(positions))
        True
    """
    if not isinstance(rows, Rows):
        dataset = rows if isinstance(rows, Dataset) else load(rows)
        rows, value_range = dataset.rows, value_range or dataset.value_range
    pair = [m.within(value_range) for m in named_candidates(metrics, higher_is_closer, device)]
    if len(pair) != 2:
        raise BappsError(f"a comparison is of two metrics, not of {len(pair)}")
    title = ", ".join(rows.subsets)
    if rows.kind is not Kind.TWO_AFC:
        raise BappsError(f"{title} has JND pairs, and metrics are compared on triplets")
    unseen = np.flatnonzero(~was_trained_on(training_of(pair, rows), rows))
    with progress(title, 2 * len(unseen)) as advance:
        positions = unseen[disagree(*(measure(m, rows.take(unseen), advance) for m in pair))]
    choice = RowChoice(
        how="disagreement",
        metrics=tuple(metric.name for metric in pair),
        fingerprints=tuple(metric.trial().fingerprint for metric in pair),
        rows=len(unseen),
        eligible=len(positions),
    )
    return positions, choice
