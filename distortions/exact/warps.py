"""Moving pixels. Samples are bilinear, and edge pixels repeat beyond the image.

Positions are multiples of 1/256: two such weights and a pixel fill float32 exactly.
"""

import functools

import cv2
import numpy as np

from distortions.exact.grid import in_bands, snap
from distortions.exact.noise import white
from distortions.exact.resizing import blocks
from distortions.images import Pixels

# A float32 of this size has steps of 1/128: adding it and taking it away again rounds a position.
_ROUNDER = np.float32(3 << 15)


def warp_affine(image: Pixels, xx: float, xy: float, yx: float, yy: float) -> Pixels:
    """Read each pixel from the position that a 2×2 matrix takes it to, about the centre."""
    height, width = image.shape[:2]
    x, y = width // 2, height // 2
    xx, xy, yx, yy = snap(xx, 256), snap(xy, 256), snap(yx, 256), snap(yy, 256)
    return _warp(image, xx, xy, x - xx * x - xy * y, yx, yy, y - yx * x - yy * y)


def _warp(image: Pixels, *matrix: float) -> Pixels:
    return cv2.warpAffine(
        image,
        np.array(matrix).reshape(2, 3),
        image.shape[1::-1],
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )


def translate(image: np.ndarray, x: float, y: float) -> np.ndarray:
    """Move the content right by `x` and down by `y`."""
    x, y = snap(x, 256), snap(y, 256)
    height, width = image.shape[:2]
    if x % 1 or y % 1 or abs(x) >= width or abs(y) >= height:
        return _warp(image, 1.0, 0.0, -x, 0.0, 1.0, -y)
    top, bottom, left, right = (int(max(shift, 0)) for shift in (y, -y, x, -x))
    kept = image[bottom : height - top, right : width - left]
    return cv2.copyMakeBorder(kept, top, bottom, left, right, cv2.BORDER_REPLICATE)


@functools.lru_cache(maxsize=64)
def _positions(count: int) -> np.ndarray:
    return np.arange(count, dtype=np.float32)


def _sample(image: Pixels, x: np.ndarray, y: np.ndarray) -> Pixels:
    """Read at positions that still have `_ROUNDER` added."""
    x -= _ROUNDER
    y -= _ROUNDER
    return cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def displace(image: Pixels, field: np.ndarray, pixels: float) -> Pixels:
    """Read each pixel from `pixels` × its entry in a 2×H×W field of (x, y) away."""
    columns = _positions(image.shape[1]) + _ROUNDER
    lines = _positions(image.shape[0])[:, None] + _ROUNDER

    def band(rows: slice) -> Pixels:
        x, y = field[:, rows] * np.float32(pixels)
        x += columns
        y += lines[rows]
        return _sample(image, x, y)

    return in_bands(image, band)


def warp_perspective(image: Pixels, tilt_x: float, tilt_y: float) -> Pixels:
    """Read position p, taken from the centre, at p / (1 + tilt · p / half the longer side)."""
    height, width = image.shape[:2]
    columns, lines = _positions(width) - width // 2, _positions(height)[:, None] - height // 2
    half = max(height, width) / 2
    depth_x, depth_y = columns * (tilt_x / half) + 1, lines * (tilt_y / half)

    def band(rows: slice) -> Pixels:
        depth = depth_x + depth_y[rows]
        x, y = columns / depth, np.divide(lines[rows], depth, out=depth)
        x += _ROUNDER + width // 2
        y += _ROUNDER + height // 2
        return _sample(image, x, y)

    return in_bands(image, band)


def smooth_field(seed: int, size: tuple[int, ...], spacing: int, kernel: str) -> np.ndarray:
    """2×H×W float32: normal values on a grid, interpolated by `linear`, `cubic` or `gaussian`.

    The grid's values have a standard deviation of `UNIT`.
    """
    height, width = size[:2]
    rows, columns = height // spacing + 7, width // spacing + 7
    grid = white(seed, (2 * rows, columns)).astype(np.float32)
    wide = np.empty((2 * rows, width), np.float32)
    for outputs, inputs, weights in blocks(columns, width, 1 / spacing, 3.0, kernel):
        np.matmul(grid[:, inputs], weights.T, out=wide[:, outputs])
    wide = np.rint(wide, out=wide).reshape(2, rows, width)
    field = np.empty((2, height, width), np.float32)
    for outputs, inputs, weights in blocks(rows, height, 1 / spacing, 3.0, kernel):
        np.matmul(weights, wide[:, inputs], out=field[:, outputs])
    return field
