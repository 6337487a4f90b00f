"""What the primitives share: coarse grids for coefficients, and bands of rows for the cache."""

import math
from collections.abc import Callable

import cv2
import numpy as np

from distortions.images import Pixels

HAS_OPENCV_5 = int(cv2.__version__.partition(".")[0]) >= 5

# A band and a few temporaries of its size fit a core's second-level cache. Noise is seeded band
# by band, so another number would change its bytes.
BAND_PIXELS = 1 << 16


def snap(value: float, steps: int) -> float:
    """The nearest multiple of 1 / `steps`, which is a power of two."""
    return round(value * steps) / steps


def polar(distance: float, degrees: float) -> tuple[float, float]:
    """(x, y) of a vector, clockwise from the right as the image is seen."""
    angle = math.radians(degrees)
    return snap(distance * math.cos(angle), 4096), snap(distance * math.sin(angle), 4096)


def in_bands(image: Pixels, work: Callable[[slice], Pixels], least: int = 1) -> Pixels:
    """Fill a result with `work(rows)` from top to bottom, at least `least` rows at a time."""
    height, width = image.shape[:2]
    step = max(least, BAND_PIXELS // width)
    if step >= height:
        return work(slice(0, height))
    result = np.empty_like(image)
    for top in range(0, height, step):
        rows = slice(top, min(top + step, height))
        result[rows] = work(rows)
    return result
