"""Classical super-resolution."""

import cv2
import numpy as np

from distortions import Choice, Uniform
from distortions.images import Pixels
from generators.corruptions import CUBIC_REACH, Corruption, enlarge, shrink
from generators.solvers.base import SuperResolver


class Interpolate(SuperResolver):
    """Enlarges with an interpolation kernel."""

    kernel = Choice("nearest", "linear", "cubic", "lanczos")
    context = 3

    @staticmethod
    def restore(degraded: Pixels, corruption: Corruption, kernel: str) -> Pixels:
        return enlarge(degraded, corruption.factor, kernel)


class BackProjection(SuperResolver):
    """Irani and Peleg (1991): adds back what the estimate, shrunk again, gets wrong."""

    iterations = Uniform(1, 3, limits=(1, 20))

    @staticmethod
    def reach(corruption: Corruption, iterations: int) -> int:
        return CUBIC_REACH * (1 + 2 * iterations)

    @staticmethod
    def restore(degraded: Pixels, corruption: Corruption, iterations: int) -> Pixels:
        # Enlarging is linear, so the corrections add up at the small size, where that is cheap.
        factor, corrected = corruption.factor, degraded
        for _ in range(iterations):
            error = degraded.astype(np.int16) - shrink(enlarge(corrected, factor), factor)
            corrected = cv2.add(corrected, error, dtype=cv2.CV_8U)
        return enlarge(corrected, factor)
