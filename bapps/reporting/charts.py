"""The geometry of the report's charts. The templates draw them, as SVG."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.stats import spearmanr

from bapps.reporting.summary import FEWEST_ROWS

_MOST_DOTS = 150
_SEVERITY_BINS = 5
_MOST_DECADES = 4


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    log: bool = False

    @classmethod
    def spanning(cls, values: Iterable[float]) -> Self:
        """Logarithmic, as distances spread over decades; linear if any is negative (PSNR)."""
        ordered = sorted(values)
        if ordered[0] < 0 or not ordered[-1]:
            return cls(ordered[0] - 1, ordered[-1] + 1)
        least = max(next(filter(None, ordered)), ordered[-1] / 10**_MOST_DECADES)
        return cls(least / 2, ordered[-1] * 1.7, log=True)

    def at(self, value: float) -> float:
        """The place of a value, from 0 to 100."""
        scale = math.log if self.log else float
        value = min(max(value, self.low), self.high)
        return round(
            100 * (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low)), 1
        )

    @property
    def ticks(self) -> list[float]:
        if self.log:
            leads = (1,) if self.high / self.low > 150 else (1, 3)
            decades = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)
            marks = [float(f"{lead}e{decade}") for decade in decades for lead in leads]
        else:
            span = self.high - self.low
            unit = 10 ** math.floor(math.log10(span / 6))
            step = next(unit * lead for lead in (1, 2, 5, 10) if span / (unit * lead) <= 6)
            marks = [n * step for n in range(int(self.low // step), int(self.high // step) + 2)]
        return [mark for mark in marks if self.low <= mark <= self.high + 1e-9]


class Trend(NamedTuple):
    """Distance against severity, on a square from 0 to 100 with y downwards."""

    dots: list[tuple[float, float]]
    medians: list[tuple[float, float]]
    patches: int
    correlation: float | None
    """Spearman's, unless the severity or the distance never varies."""


def trends(points: dict[str, np.ndarray]) -> tuple[Axis | None, dict[str, Trend]]:
    """A shared distance axis, and the trend of each operator that has enough patches."""
    points = {op: held for op, held in points.items() if len(held) >= FEWEST_ROWS}
    if not points:
        return None, {}
    axis = Axis.spanning(np.quantile(np.concatenate(list(points.values()))[:, 1], [0.02, 1]))
    return axis, {op: _trend(held, axis) for op, held in points.items()}


def _trend(points: np.ndarray, axis: Axis) -> Trend:
    def place(severity: float, distance: float) -> tuple[float, float]:
        return round(100 * float(severity), 1), round(100 - axis.at(float(distance)), 1)

    ordered = points[np.argsort(points[:, 0], kind="stable")]
    bins = np.array_split(ordered, _SEVERITY_BINS)
    return Trend(
        [place(*point) for point in ordered[:: math.ceil(len(ordered) / _MOST_DOTS)]],
        [place(*np.median(held, axis=0)) for held in bins],
        len(points),
        float(spearmanr(*points.T).statistic) if np.ptp(points, axis=0).all() else None,
    )
