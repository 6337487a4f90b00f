"""Gradient magnitudes, and GMSD."""

import numpy as np
from numpy import float32, uintp
from torch import Tensor

from bapps.metrics import filters
from bapps.metrics.base import Images, Metric
from bapps.metrics.gmsd import CONSTANT, PREWITT
from bapps.metrics.kernels.cpu.pixels import RawImages, loop, measured, read_shrunk
from bapps.metrics.kernels.cpu.sharing import share_range

similarity, _squared_slope = loop(filters.similarity), loop(filters.squared_slope)
_VALUES_AT_ONCE = 4096


def gmsd(metric: Metric, batches: Images) -> Tensor:
    def compute(images: list[RawImages], count: int) -> np.ndarray:
        found, luma = np.empty((len(images) - 1, count)), 255 * np.array(filters.YIQ[0])
        for other, row in zip(images[1:], found, strict=True):
            share_range(_of_pairs, count, images[0], other, luma, *PREWITT, float32(CONSTANT), row)
        return found

    return measured(metric, batches, compute)


@loop
def fill_slopes(plane: np.ndarray, corner: float, middle: float, out: np.ndarray) -> None:
    """Write the gradient magnitude of a plane that has a border of zeros. `out` has one too."""
    line, flat, slopes = uintp(plane.shape[1]), plane.ravel(), out.ravel()[plane.shape[1] + 1 :]
    one, two, weights = uintp(1), uintp(2), (float32(corner), float32(middle))
    for top in range(uintp(plane.size - 2 * plane.shape[1] - 2)):
        level, bottom = top + line, top + line + line
        above = flat[top], flat[top + one], flat[top + two]
        below = flat[bottom], flat[bottom + one], flat[bottom + two]
        beside = flat[level], flat[level + two]
        slopes[top] = np.sqrt(_squared_slope(above, beside, below, *weights))
    for row in range(len(out)):
        out[row, 0] = out[row, -1] = 0


@loop
def _of_pairs(
    x: RawImages,
    y: RawImages,
    luma: np.ndarray,
    corner: float,
    middle: float,
    constant: float,
    found: np.ndarray,
    start: int,
    stop: int,
) -> None:
    height, width = (x.height + 1) // 2, (x.width + 1) // 2
    planes = np.zeros((3, height + 2, width + 2), float32)
    for number in range(start, stop):
        read_shrunk(x, number, luma, 2, planes[2])
        fill_slopes(planes[2], corner, middle, planes[0])
        read_shrunk(y, number, luma, 2, planes[2])
        fill_slopes(planes[2], corner, middle, planes[1])
        # 1 − similarity has the same deviation, and is 0 on the border, so that adds nothing.
        first, second = planes[0].ravel(), planes[1].ravel()
        total = squares = np.float64(0)
        for block in range(0, len(first), _VALUES_AT_ONCE):
            a, b = first[block : block + _VALUES_AT_ONCE], second[block:]
            block_total = block_squares = float32(0)
            for at in range(len(a)):
                shortfall = float32(1) - similarity(a[at], b[at], constant)
                block_total += shortfall
                block_squares += shortfall * shortfall
            total, squares = total + block_total, squares + block_squares
        mean = total / (height * width)
        found[number] = np.sqrt(abs(squares / (height * width) - mean * mean))
