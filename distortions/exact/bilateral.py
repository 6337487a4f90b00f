"""A bilateral filter on integers. OpenCV's sums floats, and so differs between CPUs."""

import math

import cv2
import numpy as np

from distortions.exact.filters import symmetric_kernel
from distortions.exact.grid import in_bands
from distortions.exact.pointwise import look_up
from distortions.images import Pixels

_HALF_SQUARES = -0.5 * np.arange(256.0) ** 2


def bilateral(image: Pixels, sigma: float, color_sigma: float) -> Pixels:
    """Filter along rows, then along columns, out to 2 `sigma` and within the image.

    The distance between two colours is the luma of their absolute difference.
    """
    spatial = [math.exp(-0.5 * (x / sigma) ** 2) for x in range(max(1, int(2 * sigma)) + 1)]
    kernel = symmetric_kernel(spatial, 128)  # 128 × 255 fits 16 bits
    radius = len(kernel) // 2
    likeness = np.exp(_HALF_SQUARES / (color_sigma * color_sigma))
    tables = np.rint(kernel[radius:, None] * likeness).astype(np.uint8)

    def band(rows: slice) -> Pixels:
        top = max(rows.start - radius, 0)
        part = image[top : rows.stop + radius]
        part = _along(_along(part, 1, tables), 0, tables)
        return part[rows.start - top : rows.stop - top]

    return in_bands(image, band, least=8 * radius)


def _along(image: Pixels, axis: int, tables: np.ndarray) -> Pixels:
    """One pass, on the image laid out as one row. Each pair of pixels is weighed once."""
    pixels, width = image.reshape(1, -1, 3), image.shape[1]
    values = image.ravel().astype(np.int16)
    pull = np.zeros(len(values), np.int16)
    total = np.full(pixels.shape[1], tables[0, 0], np.uint8)
    for tap in range(1, min(len(tables), image.shape[axis])):
        gap = tap if axis else tap * width
        distance = cv2.cvtColor(cv2.absdiff(pixels[:, gap:], pixels[:, :-gap]), cv2.COLOR_RGB2GRAY)
        weight = look_up(distance, tables[tap])
        if axis:  # no pair may span two rows
            weight[0, width - tap :].reshape(-1, width)[:, :tap] = 0
        total[:-gap] += weight[0]
        total[gap:] += weight[0]
        change = values[3 * gap :] - values[: -3 * gap]
        change *= _thrice(weight)
        pull[: -3 * gap] += change
        pull[3 * gap :] -= change
    values += cv2.divide(pull[None], _thrice(total[None])[None])[0]
    return values.astype(np.uint8).reshape(image.shape)


def _thrice(row: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(row, cv2.COLOR_GRAY2RGB).ravel().astype(np.int16)
