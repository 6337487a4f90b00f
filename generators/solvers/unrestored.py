"""The baseline of every problem: doing nothing."""

from distortions.images import Pixels
from generators.corruptions import Corruption, enlarge
from generators.solvers.base import Solver


class Unrestored(Solver):
    """Leaves the degraded image as it is; a shrunken one is enlarged without interpolation."""

    context = 0

    @staticmethod
    def restore(degraded: Pixels, corruption: Corruption) -> Pixels:
        return enlarge(degraded, corruption.factor, "nearest")
