"""Arithmetic on single pixels. Results are rounded half up and clipped to 0–255."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import stringzilla

from distortions.exact.grid import HAS_OPENCV_5, snap
from distortions.images import Pixels

# Half of the grid's step. It keeps results off ties, which code paths round in different ways.
_NUDGE = 1 / 8192
_LEVELS = np.arange(256, dtype=np.uint8)[None]


def blend(
    first: np.ndarray,
    first_weight: float,
    second: np.ndarray,
    second_weight: float,
    offset: float = 0.0,
) -> Pixels:
    """A weighted sum of integer arrays. It is exact while each term stays under 2,048."""
    return cv2.addWeighted(
        first,
        snap(first_weight, 4096),
        second,
        snap(second_weight, 4096),
        snap(offset, 4096) + _NUDGE,
        dtype=cv2.CV_8U,
    )


def overlay(image: Pixels, layer: Pixels, opacity: float) -> Pixels:
    return layer if opacity == 1 else blend(image, 1 - opacity, layer, opacity)


def scale(image: Pixels, gain: float, offset: float) -> Pixels:
    return look_up(image, blend(_LEVELS, gain, _LEVELS, 0.0, offset))


def add_levels(image: Pixels, levels: Sequence[int]) -> Pixels:
    """Add a whole number to each channel, in two steps: OpenCV is slow with negative ones."""
    raised: Any = (*[max(level, 0) for level in levels], 0)
    lowered: Any = (*[max(-level, 0) for level in levels], 0)
    if not any(lowered):
        return cv2.add(image, raised)
    return cv2.subtract(cv2.add(image, raised) if any(raised) else image, lowered)


def mix_channels(image: Pixels, matrix: np.ndarray) -> Pixels:
    """Multiply each pixel by a 3×3 matrix with entries under 16, keeping the sum of each row."""
    rows = []
    for red, green, blue in matrix.tolist():
        total, red, blue = snap(red + green + blue, 512), snap(red, 512), snap(blue, 512)
        rows.append([red, total - red - blue, blue, 1 / 1024])
    rows[0][1] += 2**-21  # too little to matter, but OpenCV is slow with a diagonal matrix
    return cv2.transform(image, np.array(rows))


def curve(image: Pixels, table: np.ndarray) -> Pixels:
    """Look each value up in a table of 256 levels, which may be floats from 0 to 255."""
    return look_up(image, (table + (0.5 + _NUDGE)).astype(np.uint8))


def look_up(image: Pixels, table: np.ndarray) -> Pixels:
    """Look each value up in 256 bytes. StringZilla takes a tenth of OpenCV's time."""
    result = np.empty(image.shape, np.uint8)
    stringzilla.translate(np.ascontiguousarray(image).data, table.tobytes(), out=result)
    return result


def look_up_wide(index: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Look each uint16 up in 65,536 entries. OpenCV 4 cannot, and NumPy takes 3 times as long."""
    return cv2.LUT(index, table) if HAS_OPENCV_5 else table.take(index)


def luma(image: Pixels) -> np.ndarray:
    """BT.601 luma, H×W."""
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


def with_luma_of(image: Pixels, colors: Pixels) -> Pixels:
    """The chroma of `colors` under the luma of `image`."""
    wanted, present = luma(image), luma(colors)
    raised = cv2.add(colors, cv2.cvtColor(cv2.subtract(wanted, present), cv2.COLOR_GRAY2RGB))
    excess = cv2.cvtColor(cv2.subtract(present, wanted), cv2.COLOR_GRAY2RGB)
    return cv2.subtract(raised, excess, dst=raised)
