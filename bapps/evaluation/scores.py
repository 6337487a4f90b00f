"""The paper's two scores, from distances and the shares of people who gave each answer."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bapps._support.errors import BappsError

Floats = NDArray[np.float64]


def as_floats(values: Any) -> Floats:
    """Flatten a list, an array or a tensor on any device into float64."""
    if hasattr(values, "detach"):
        values = values.detach().cpu().double().numpy()
    return np.asarray(values, dtype=np.float64).reshape(-1)


def _checked(share: str, **given: ArrayLike) -> list[Floats]:
    columns = {name: as_floats(values) for name, values in given.items()}
    if len({len(column) for column in columns.values()}) > 1:
        lengths = ", ".join(f"{name} has {len(column)}" for name, column in columns.items())
        raise BappsError(f"every row needs its distances and its label, but {lengths} values")
    if not len(columns[share]):
        raise BappsError("there are no rows to score")
    for name, column in columns.items():
        if np.isnan(column).any():
            fix = "; leave out unlabelled rows" if name == share else ""
            raise BappsError(f"{name} is NaN in row {np.isnan(column).argmax()}{fix}")
    outside = (columns[share] < 0) | (columns[share] > 1)
    if outside.any():
        row = outside.argmax()
        raise BappsError(f"{share} is a share from 0 to 1, but row {row} has {columns[share][row]}")
    return list(columns.values())


def agreement(d0: ArrayLike, d1: ArrayLike, judge: ArrayLike) -> Floats:
    """Return, for each triplet, the share of votes for the side that the metric finds closer."""
    first, second, votes = _checked("judge", d0=d0, d1=d1, judge=judge)
    return np.where(first == second, 0.5, np.where(second < first, votes, 1 - votes))


def disagree(first: Floats, second: Floats) -> NDArray[np.bool_]:
    """Mark the triplets on which two metrics, each with N×2 distances, answer differently."""
    return ((first < first[:, ::-1]) != (second < second[:, ::-1])).any(axis=1)


def score_2afc(d0: ArrayLike, d1: ArrayLike, judge: ArrayLike) -> float:
    """Score a metric on triplets: the mean share of votes for the side that it finds closer.

    Args:
        d0: The distance from each reference to `p0`, as a list, an array or a tensor.
        d1: The distance to `p1`. A tie earns half.
        judge: The share of people who chose `p1`.

    Returns:
        The 2AFC score, from 0 to 1.

    Example:
        >>> bapps.score_2afc([0.1, 0.4], [0.3, 0.2], judge=[0.0, 0.5])
        0.75
    """
    return float(agreement(d0, d1, judge).mean())


def human_agreement(judge: ArrayLike) -> Floats:
    """Return, for each triplet, the mean score of its own votes against its label.

    That is more than two people agree, since each vote is part of the label that it is scored on.
    """
    (votes,) = _checked("judge", judge=judge)
    return votes**2 + (1 - votes) ** 2


class Ranking:
    """JND pairs in order of rising distance. Tied pairs enter together, so order cannot matter."""

    def __init__(self, distances: ArrayLike, same: ArrayLike) -> None:
        values, shares = _checked("same", distance=distances, same=same)
        if not shares.any():
            raise BappsError("no pair was called the same, so there is no precision to measure")
        self._order = np.argsort(values)
        self._same = shares[self._order]
        ordered = values[self._order]
        self._ends = np.flatnonzero(np.append(ordered[1:] != ordered[:-1], True))

    def average_precision(self, kept: ArrayLike = True) -> float:
        """Return the area under the precision envelope, of the pairs that `kept` marks."""
        counted = np.broadcast_to(kept, self._same.shape)[self._order]
        found = np.cumsum(counted * self._same)[self._ends]
        precision = found / np.maximum(1, np.cumsum(counted)[self._ends])
        envelope = np.maximum.accumulate(precision[::-1])[::-1]
        return float((np.diff(found, prepend=0) * envelope).sum() / (found[-1] or 1))


def score_jnd(d: ArrayLike, same: ArrayLike) -> float:
    """Score a metric on JND pairs: how well do small distances find the pairs called the same?

    Args:
        d: The distance within each pair, as a list, an array or a tensor.
        same: The share of people who said "same". It counts as that much of a true positive.

    Returns:
        The average precision, from 0 to 1.

    Example:
        >>> bapps.score_jnd([0.1, 0.2, 0.3], same=[1, 1, 0])
        1.0
    """
    return Ranking(d, same).average_precision()
