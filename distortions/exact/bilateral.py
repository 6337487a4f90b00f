"""A bilateral filter on integers. OpenCV's sums floats, and so differs between CPUs."""

import math

import cv2
import numpy as np

from distortions.exact.filters import symmetric_kernel
from distortions.exact.grid import in_bands
from distortions.images import Pixels

_HALF_SQUARES = -0.5 * np.arange(256.0) ** 2


def bilateral(image: Pixels, sigma: float, color_sigma: float) -> Pixels:
    """Filter along rows, then along columns, out to 2 `sigma`.

    The distance between two colours is the luma of their absolute difference.
    """
    spatial = [math.exp(-0.5 * (x / sigma) ** 2) for x in range(max(1, int(2 * sigma)) + 1)]
    kernel = symmetric_kernel(spatial, 128)  # 128 × 255 fits 16 bits
    radius = len(kernel) // 2
    if not radius:
        return image.copy()
    likeness = np.exp(_HALF_SQUARES / (color_sigma * color_sigma))
    tables = np.rint(kernel[radius:, None] * likeness).astype(np.uint8)
    padded = cv2.copyMakeBorder(image, radius, radius, radius, radius, cv2.BORDER_REFLECT_101)

    def band(rows: slice) -> Pixels:
        part = padded[rows.start : rows.stop + 2 * radius]
        pixels = part.reshape(1, -1, 3)
        for stride in (1, part.shape[1]):
            pixels = _along(pixels, stride, tables)
        return pixels.reshape(part.shape)[radius:-radius, radius:-radius]

    return in_bands(image, band, least=8 * radius)


def _along(pixels: Pixels, stride: int, tables: np.ndarray) -> Pixels:
    """One pass over an image laid out as one row. Each pair of pixels is weighed once, for both."""
    values = pixels.ravel().astype(np.int16)
    pull = np.zeros(len(values), np.int16)
    total = np.full(pixels.shape[1], tables[0, 0], np.uint8)
    for tap in range(1, len(tables)):
        gap = tap * stride
        distance = cv2.cvtColor(cv2.absdiff(pixels[:, gap:], pixels[:, :-gap]), cv2.COLOR_RGB2GRAY)
        weight = cv2.LUT(distance, tables[tap])
        total[:-gap] += weight[0]
        total[gap:] += weight[0]
        change = values[3 * gap :] - values[: -3 * gap]
        change *= _thrice(weight).astype(np.int16)
        pull[: -3 * gap] += change
        pull[3 * gap :] -= change
    moved = pull.astype(np.float32)
    moved /= _thrice(total[None]).astype(np.float32)
    moved += values.astype(np.float32)
    return cv2.convertScaleAbs(moved.reshape(pixels.shape))


def _thrice(row: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(row, cv2.COLOR_GRAY2RGB).ravel()
