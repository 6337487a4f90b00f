"""How strong the distortions of real BAPPS are, by LPIPS-Alex in the published view.

These are estimates. Stock LPIPS distances are public for the 12,227 unanimous validation triplets,
and another AlexNet metric's for all 36,344; the second were mapped onto the first by quantile.
"""

from typing import NamedTuple, Self

import numpy as np

from bapps.store.subsets import Kind, kind_of

METRIC = "lpips-alex"
QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)
CONTRAST = 9.1
"""The mean difference between neighbouring grey levels: its median over 24 real references."""


class Quantiles(NamedTuple):
    """The `QUANTILES` of some distances."""

    low: float
    first: float
    median: float
    third: float
    high: float

    @classmethod
    def of(cls, distances: np.ndarray) -> Self:
        return cls(*np.quantile(distances, QUANTILES).tolist())


class Strength(NamedTuple):
    quantiles: tuple[float, ...]
    gap: float
    """The median of |ln((d0 + 0.01) / (d1 + 0.01))|: the larger, the easier the choice."""

    @property
    def median(self) -> float:
        return self.quantiles[QUANTILES.index(0.5)]


_REAL = {
    "traditional": Strength((0.023, 0.053, 0.116, 0.249, 0.426), 0.77),
    "cnn": Strength((0.009, 0.028, 0.086, 0.221, 0.398), 1.09),
    "superres": Strength((0.009, 0.032, 0.097, 0.211, 0.329), 0.43),
    "deblur": Strength((0.010, 0.019, 0.044, 0.099, 0.185), 0.35),
    "color": Strength((0.034, 0.067, 0.121, 0.194, 0.278), 0.22),
    "frameinterp": Strength((0.004, 0.008, 0.022, 0.054, 0.119), 0.27),
}


def real_strength(subset: str) -> Strength | None:
    """The strength of the real validation subset with the same last name, if there is one."""
    return _REAL.get(subset.rpartition("/")[2]) if kind_of(subset) is Kind.TWO_AFC else None
