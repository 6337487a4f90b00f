"""95% intervals and paired tests, with the scene as the unit.

Rows of one scene resemble each other, so a thousand rows from four photos are worth little more
than four. A figure's uncertainty therefore comes from the jackknife over scenes: compute it again
without each scene in turn, and see how far it moves. Student's t allows for there being few
scenes. Nothing is random, so the same rows give the same interval in any order.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit

from bapps._support.errors import BappsError
from bapps.evaluation.scores import Floats, Ranking, agreement, as_floats
from bapps.store.subsets import Kind

FEWEST_SCENES = 5
# Average precision is computed anew for each scene that is left out. To bound that work, scenes
# are dealt into this many groups, and a group is left out at a time.
JND_GROUPS = 2048


@dataclass(frozen=True)
class Estimate:
    """A figure, and how much it depends on each scene."""

    value: float
    rows: int
    scenes: np.ndarray
    pulls: Floats
    """How far each of `scenes` moves the figure. Their squares sum to its variance."""
    freedom: float
    """Student's degrees of freedom; 0 where the scenes are too few to tell the variance."""

    def __sub__(self, other: "Estimate") -> "Estimate":
        """The difference of two figures of the same rows."""
        return replace(self, value=self.value - other.value, pulls=self.pulls - other.pulls)

    def share_interval(self) -> tuple[float, float] | None:
        """Wilson's interval, which stays within 0 to 1 and leans away from the nearer end."""
        if not self.freedom:
            return None
        share, weight = self.value, self._quantile() ** 2 / self.flips()
        reach = np.sqrt(weight * share * (1 - share) + weight**2 / 4)
        low, high = (np.array([-reach, reach]) + share + weight / 2) / (1 + weight)
        return float(np.clip(low, 0, share)), float(np.clip(high, share, 1))

    def flips(self) -> float:
        """How many coin flips would tell a share as surely. Where no scene differs, the rows."""
        variance = float(self.pulls @ self.pulls)
        return self.value * (1 - self.value) / variance if variance > 1e-20 else self.rows

    def interval(self) -> tuple[float, float] | None:
        """Student's interval, for a difference."""
        if not self.freedom:
            return None
        reach = self._quantile() * self._error()
        return max(-1.0, self.value - reach), min(1.0, self.value + reach)

    def p_value(self) -> float | None:
        """Two-sided, against a difference of 0. It is under 0.05 just where `interval` omits 0."""
        if not self.freedom:
            return None
        return float(2 * stdtr(self.freedom, -abs(self.value) / self._error()))

    def _quantile(self) -> float:
        return float(stdtrit(self.freedom, 0.975))

    def _error(self) -> float:
        """The standard error. Where no scene differs, it is as if one row did."""
        error = float(np.linalg.norm(self.pulls))
        return error if error > 1e-10 else 1 / self.rows


@dataclass(frozen=True)
class SampledDifference:
    """Two metrics' difference on all rows, from votes on some of the rows that they dispute."""

    siding: Estimate
    """On disputed rows, the share of votes for the first metric's side."""
    disputed: float
    """The share of all rows that are disputed. No difference can be larger."""

    @property
    def value(self) -> float:
        return self._as_difference(self.siding.value)

    def interval(self) -> tuple[float, float] | None:
        ends = self.siding.share_interval()
        return (self._as_difference(ends[0]), self._as_difference(ends[1])) if ends else None

    def p_value(self) -> float | None:
        """The test that Wilson's interval inverts, against an even split."""
        if not self.siding.freedom:
            return None
        t = abs(2 * self.siding.value - 1) * np.sqrt(self.siding.flips())
        return float(2 * stdtr(self.siding.freedom, -t))

    def _as_difference(self, siding: float) -> float:
        return self.disputed * (2 * siding - 1)


def score_with_interval(
    distances: Floats, labels: ArrayLike, scenes: ArrayLike | None = None
) -> tuple[float, float | None, float | None]:
    """Score distances of your own, with the interval that `evaluate` would give.

    Args:
        distances: N×2 for triplets or N×1 for JND pairs, as `row_distances` gives them.
        labels: Each row's `judge` or `same`.
        scenes: The column `scene` of the dataset's `to_pandas()`, or any name for each row's photo.
            Without it each row counts as a scene, which is too sure if rows share photos.

    Returns:
        The score and the ends of its 95% interval. Those are None with fewer than five scenes.

    Example:
        >>> distances, judge = np.array([[0.1, 0.2]] * 4), [0, 0, 0, 1]
        >>> bapps.evaluation.score_with_interval(distances, judge, ["a", "a", "b", "b"])
        (0.75, None, None)
    """
    distances, shares = np.asarray(distances), as_floats(labels)
    names = np.arange(len(shares)) if scenes is None else np.asarray(scenes)
    kind = next((k for k in Kind if distances.shape[1:] == (len(k.distances),)), None)
    if kind is None or names.shape != shares.shape:
        raise BappsError("give N×2 or N×1 distances, N labels and N scenes")
    estimate = estimate_score(kind, distances, shares, np.unique(names, return_inverse=True)[1])
    low, high = estimate.share_interval() or (None, None)
    return estimate.value, low, high


def estimate_score(kind: Kind, distances: Floats, labels: Floats, scenes: np.ndarray) -> Estimate:
    """Estimate the 2AFC score of triplets, or the average precision of JND pairs."""
    if kind is Kind.JND:
        return _average_precision(distances[:, 0], labels, scenes)
    return mean_of_rows(agreement(distances[:, 0], distances[:, 1], labels), scenes)


def best_possible(kind: Kind, labels: Floats, scenes: np.ndarray) -> Estimate:
    """The score of a metric that orders every row just as its label does."""
    distances = [-labels] if kind is Kind.JND else [labels, 1 - labels]
    return estimate_score(kind, np.column_stack(distances), labels, scenes)


def mean_of_rows(values: Floats, scenes: np.ndarray) -> Estimate:
    """Estimate the mean of a value that each row has, given each row's scene."""
    names, members, sizes = np.unique(scenes, return_inverse=True, return_counts=True)
    rest = (values.sum() - np.bincount(members, values)) / np.maximum(1, len(values) - sizes)
    return jackknife(float(values.mean()), rest, names, sizes, len(names) >= FEWEST_SCENES)


def sampled_difference(
    gaps: Floats, share: float, weights: Floats | None = None
) -> SampledDifference:
    """Estimate two metrics' difference on all rows, from a random sample of those they dispute.

    The rows were drawn one by one and the figure is of this dataset, so here the row is the unit.

    Args:
        gaps: On each sampled row, one metric's agreement with the votes minus the other's.
        share: The share of all rows that the sample was drawn from. On the others the gap is 0.
        weights: How many disputed rows each sampled one stands for, if they differ in that.
    """
    sidings, sizes = (1 + gaps) / 2, np.ones(len(gaps)) if weights is None else weights
    # Scaled to sum to the number of equal rows that would tell as much (Kish's effective size).
    sizes = sizes * sizes.sum() / (sizes @ sizes)
    value = float(np.average(sidings, weights=sizes))
    rest = value + sizes * (value - sidings) / np.maximum(1e-12, sizes.sum() - sizes)
    has_enough = len(gaps) >= FEWEST_SCENES
    return SampledDifference(jackknife(value, rest, np.arange(len(gaps)), sizes, has_enough), share)


def mean_of_estimates(parts: Sequence[Estimate], weights: Floats | None = None) -> Estimate:
    """Average the figures of several subsets. A scene that they share moves them all at once."""
    shares = np.ones(len(parts)) if weights is None else weights
    shares = shares / shares.sum()
    scenes, members = np.unique(np.concatenate([p.scenes for p in parts]), return_inverse=True)
    pulls = np.concatenate([share * part.pulls for share, part in zip(shares, parts, strict=True)])
    value = float(np.average([part.value for part in parts], weights=weights))
    rows, freedom = sum(part.rows for part in parts), min(part.freedom for part in parts)
    return Estimate(value, rows, scenes, as_floats(np.bincount(members, pulls)), freedom)


def _average_precision(distances: Floats, same: Floats, scenes: np.ndarray) -> Estimate:
    # A group takes the number of its first scene, so only the order of the numbers matters.
    distinct, places = np.unique(scenes, return_inverse=True)
    ranking, groups = Ranking(distances, same), distinct[places % JND_GROUPS]
    names, sizes = np.unique(groups, return_counts=True)
    # Precision is averaged over the pairs called the same, so only their scenes are evidence.
    has_enough = len(np.unique(scenes[same > 0])) >= FEWEST_SCENES
    rest = np.array([ranking.average_precision(groups != name) for name in names])
    return jackknife(ranking.average_precision(), rest, names, sizes, has_enough)


def jackknife(
    value: float, rest: Floats, scenes: np.ndarray, sizes: np.ndarray, has_enough: bool
) -> Estimate:
    """`rest` holds the figure without each scene. Unequal scenes count as fewer equal ones."""
    shares = sizes / sizes.sum()
    freedom = max(1.0, 1 / float(shares @ shares) - 1) if has_enough else 0.0
    pulls = (value - rest) * np.sqrt(1 - shares)
    return Estimate(value, round(sizes.sum()), scenes, pulls, freedom)
