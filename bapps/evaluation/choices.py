"""Labels on rows that somebody chose. A score on those is not the subset's score."""

from typing import Literal

import numpy as np
from pydantic import BaseModel

from bapps._support.console import progress
from bapps._support.errors import BappsError
from bapps._support.ranges import ValueRange
from bapps.evaluation.candidates import Candidate, Metrics, named_candidates
from bapps.evaluation.distances import measure, subset_of
from bapps.evaluation.fairness import trained_on, was_trained_on
from bapps.evaluation.scores import disagree
from bapps.store.rows import Rows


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

    def describe(self) -> str:
        if self.how == "list":
            return "rows from a list"
        return f"rows on which {' and '.join(self.metrics)} disagree"

    def caution(self) -> str:
        return f"only {self.describe()} were judged, so these are not the subset's scores"

    def place_of(self, metric: Candidate) -> int | None:
        """Which of the two compared metrics this is, if either."""
        known = [mark or name for name, mark in zip(self.metrics, self.fingerprints, strict=True)]
        mark = metric.fingerprint or metric.name
        return known.index(mark) if mark in known else None


def disagreements(
    metrics: Metrics,
    rows: Rows,
    device: str | None = None,
    *,
    value_range: ValueRange | None = None,
    higher_is_closer: bool = False,
) -> tuple[np.ndarray, RowChoice]:
    """Find the triplets of one subset on which two metrics take different sides.

    No other row moves the difference of their scores. Rows that either was trained on do not count.

    Args:
        metrics: The two metrics, in any form that `evaluate` takes.
        rows: The `rows` of a loaded subset.
        device: Where to run, such as `cuda:1`.
        value_range: The range that your own callables expect, unless they state one.
        higher_is_closer: Declares that your own callables are similarities.

    Returns:
        Their positions among `rows`, and the choice that labels on a random sample should keep.

    Example:
        >>> positions, choice = disagreements(["l2", "ssim"], bapps.load("data", "2afc/val").rows)
        >>> (choice.rows, choice.eligible) == (24, len(positions))
        True
    """
    pair = [m.within(value_range) for m in named_candidates(metrics, higher_is_closer, device)]
    if len(pair) != 2:
        raise BappsError(f"a comparison is of two metrics, not of {len(pair)}")
    if not rows.kind.has_reference:
        raise BappsError(f"{subset_of(rows)} has JND pairs, and metrics are compared on triplets")
    unseen = np.flatnonzero(~was_trained_on(trained_on(*(m.function for m in pair)), rows))
    with progress(subset_of(rows), 2 * len(unseen)) as advance:
        positions = unseen[disagree(*(measure(m, rows.take(unseen), advance) for m in pair))]
    choice = RowChoice(
        how="disagreement",
        metrics=tuple(metric.name for metric in pair),
        fingerprints=tuple(metric.fingerprint for metric in pair),
        rows=len(unseen),
        eligible=len(positions),
    )
    return positions, choice
