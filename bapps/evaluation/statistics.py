"""95% intervals and paired tests, by seeded resampling of a subset's rows.

Intervals come from the Bayesian bootstrap, with half a row of prior belief at either end of the
scale. For unanimous 2AFC rows that is Jeffreys' interval, and three lucky rows never look certain.
The paired test is a permutation test, which holds its level for any number of rows.
"""

import functools
import zlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bapps.evaluation.scores import Floats, Ranking, agreement, as_floats

DRAWS = 2000
PRIOR_ROWS = 0.5


class Estimate(NamedTuple):
    """A figure, and `DRAWS` values that it takes under resampling."""

    value: float
    draws: Floats

    @classmethod
    def mean(cls, parts: Sequence["Estimate"]) -> "Estimate":
        values, draws = zip(*parts, strict=True)
        return cls(float(np.mean(values)), np.mean(draws, axis=0))

    def interval(self) -> tuple[float, float]:
        low, high = np.quantile(self.draws, [0.025, 0.975])
        return min(float(low), self.value), max(float(high), self.value)

    def p_value(self) -> float:
        """Two-sided, where the draws were made under the null hypothesis."""
        as_extreme = np.abs(self.draws) >= abs(self.value) - 1e-12
        return (int(as_extreme.sum()) + 1) / (DRAWS + 1)


class Resampler:
    """Resamples one subset, in the same way for every metric, so that their draws pair up.

    An *outcome* is what a metric comes to on each row: its agreement with the votes on a triplet,
    or the rank of a JND pair's distance. Unlike distances, two metrics' outcomes share a scale.
    """

    def __init__(self, labels: Floats, is_jnd: bool, seed: str = "") -> None:
        self._labels = labels
        self._is_jnd = is_jnd
        self._seed = zlib.crc32(seed.encode())
        # Precision is averaged over the pairs called the same, so only those are evidence.
        evidence = labels.sum() if self._is_jnd else len(labels)
        masses = self._stream(0).standard_gamma([evidence, PRIOR_ROWS, PRIOR_ROWS], (DRAWS, 3)).T
        self._observed, self._top, self._bottom = masses / masses.sum(axis=0)
        self._draws: dict[bytes, Floats] = {}

    def outcome(self, distances: Floats) -> Floats:
        if not self._is_jnd:
            return agreement(distances[:, 0], distances[:, 1], self._labels)
        _, place, ties = np.unique(distances[:, 0], return_inverse=True, return_counts=True)
        return (np.cumsum(ties) - ties / 2)[place]

    def score(self, outcome: Floats) -> Estimate:
        return Estimate(self._score(outcome), self._observed * self._bootstrap(outcome) + self._top)

    def difference(self, first: Floats, second: Floats) -> Estimate:
        gaps = self._bootstrap(first) - self._bootstrap(second)
        value = self._score(first) - self._score(second)
        return Estimate(value, self._observed * gaps + self._top - self._bottom)

    def permuted_difference(self, first: Floats, second: Floats) -> Estimate:
        """The difference, with draws in which the metrics swap outcomes on random rows."""
        stream, gap = self._stream(2), second - first
        swaps = (gap * stream.integers(2, size=len(gap), dtype=bool) for _ in range(DRAWS))
        draws = [self._score(first + swap) - self._score(second - swap) for swap in swaps]
        return Estimate(self._score(first) - self._score(second), np.array(draws))

    def _stream(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, purpose])

    def _score(self, outcome: Floats) -> float:
        if self._is_jnd:
            return Ranking(outcome, self._labels).average_precision()
        return float(outcome.mean())

    def _bootstrap(self, outcome: Floats) -> Floats:
        key = outcome.tobytes()
        if key not in self._draws:
            weighted: Callable[[Floats], float] = functools.partial(_weighted_mean, outcome)
            if self._is_jnd:
                weighted = Ranking(outcome, self._labels).average_precision
            stream = self._stream(1)
            weights = (stream.standard_exponential(len(outcome)) for _ in range(DRAWS))
            self._draws[key] = np.array([weighted(row_weights) for row_weights in weights])
        return self._draws[key]


def score_with_interval(distances: Floats, labels: ArrayLike) -> tuple[float, float, float]:
    """Return the score and its 95% interval, for distances as `row_distances` gives them."""
    resampler = Resampler(as_floats(labels), is_jnd=distances.shape[1] == 1)
    estimate = resampler.score(resampler.outcome(distances))
    return (estimate.value, *estimate.interval())


def _weighted_mean(values: Floats, weights: Floats) -> float:
    return float((values * weights).sum() / weights.sum())
