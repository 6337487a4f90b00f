"""Moving pixels, and the smooth random fields to move them along.

Samples are bilinear, and edge pixels repeat beyond the image. Positions are multiples of 1/256: two
such weights and a pixel fill float32 exactly.
"""

import functools
from collections.abc import Callable
from itertools import product

import cv2
import numpy as np

from distortions.exact.grid import HAS_OPENCV_5, in_bands, snap
from distortions.exact.noise import white
from distortions.exact.resizing import taps
from distortions.images import LARGEST_SIDE, Pixels

# A float32 of this size has steps of 1/128: adding it and taking it away again rounds a position.
_ROUNDER = float(3 << 15)
_EDGE = cv2.BORDER_REPLICATE
# OpenCV is several times slower beyond an image's edge, so patches get this rim of edge pixels.
_RIM = 12
# OpenCV is also slow on the pixels at the end of a row that do not fill a vector of this many.
_VECTOR = 16
# A smooth field is interpolated this many cells at a time.
_CELLS = 8
_SPARE = 7  # grid points that a kernel reaches beyond the cells it serves, on both sides together


def _rim(image: Pixels) -> int:
    return _RIM if max(image.shape) < 256 else 0


def _warped(image: Pixels, sample: Callable[[np.ndarray, slice], np.ndarray]) -> Pixels:
    """Gather `sample(source, rows)`. The source has its rim, and a fourth channel for speed."""
    source = cv2.cvtColor(image, cv2.COLOR_RGB2RGBA)
    if rim := _rim(image):
        source = cv2.copyMakeBorder(source, rim, rim, rim, rim, _EDGE)
    # Intel's IPP would take over some warps, with coarser weights. The switch is per thread.
    use_ipp = cv2.ipp.useIPP()
    cv2.ipp.setUseIPP(False)
    try:
        return in_bands(image, lambda rows: cv2.cvtColor(sample(source, rows), cv2.COLOR_RGBA2RGB))
    finally:
        cv2.ipp.setUseIPP(use_ipp)


def warp_affine(image: Pixels, xx: float, xy: float, yx: float, yy: float) -> Pixels:
    """Read each pixel from the position that a 2×2 matrix takes it to, about the centre."""
    height, width = image.shape[:2]
    xx, xy, yx, yy = snap(xx, 256), snap(xy, 256), snap(yx, 256), snap(yy, 256)

    def sample(source: np.ndarray, rows: slice) -> np.ndarray:
        x, y, rim = -(width // 2), rows.start - height // 2, _rim(image)
        first = (xx * x + xy * y + width // 2 + rim, yx * x + yy * y + height // 2 + rim)
        matrix = np.array([[xx, xy, first[0]], [yx, yy, first[1]]])
        if not HAS_OPENCV_5:
            down, across = np.indices((rows.stop - rows.start, width))
            positions = (a * across + b * down + c for a, b, c in matrix)
            return _bilinear(source, *(each.astype(np.float32) for each in positions))
        size = (width + -width % _VECTOR, rows.stop - rows.start)
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(source, matrix, size, flags=flags, borderMode=_EDGE)[:, :width]

    return _warped(image, sample)


def translate(image: np.ndarray, x: float, y: float) -> np.ndarray:
    """Move the content, of any number of channels, right by `x` and down by `y`."""
    height, width = image.shape[:2]
    x, y = (
        snap(min(max(x, 1 - width), width - 1), 256),
        snap(min(max(y, 1 - height), height - 1), 256),
    )
    right, down = int(x), int(y)
    if x != right or y != down:
        across, along = (
            np.array([max(rest, 0), 1 - abs(rest), max(-rest, 0)], np.float32)
            for rest in (x - right, y - down)
        )
        image = cv2.sepFilter2D(image, -1, across, along, borderType=_EDGE)
    above, below, before, after = max(down, 0), max(-down, 0), max(right, 0), max(-right, 0)
    kept = image[below : height - above, after : width - before]
    return cv2.copyMakeBorder(kept, above, below, before, after, _EDGE)


@functools.lru_cache(maxsize=64)
def _own_positions(height: int, width: int) -> np.ndarray:
    """The x and the y of each pixel, with `_ROUNDER` added."""
    return np.indices((height, width), np.float32)[::-1] + _ROUNDER


def _remap(source: np.ndarray, x: np.ndarray, y: np.ndarray, rim: int, top: int = 0) -> np.ndarray:
    """Read at positions that still have `_ROUNDER` added, and whose y counts from `top`."""
    x -= _ROUNDER - rim
    y -= _ROUNDER - rim - top
    if not HAS_OPENCV_5:
        return _bilinear(source, x, y)
    # Laid out as one row, a small image has one row's end to be slow at, and not one for each.
    one_row = (1, -1) if x.size <= LARGEST_SIDE else x.shape
    moved = cv2.remap(
        source, x.reshape(one_row), y.reshape(one_row), cv2.INTER_LINEAR, borderMode=_EDGE
    )
    return moved.reshape(*x.shape, 4)


def _bilinear(source: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The bytes of OpenCV 5's warps, more slowly. OpenCV 4's own round positions to 1/32."""
    left, top = np.floor(x), np.floor(y)
    total = np.zeros((*x.shape, 4), np.float32)
    for column, row in product((left, left + 1), (top, top + 1)):
        weight = (1 - np.abs(x - column)) * (1 - np.abs(y - row))
        corner = cv2.remap(source, column, row, cv2.INTER_NEAREST, borderMode=_EDGE)
        total += corner * weight[..., None]
    return np.rint(total).astype(np.uint8)


def displace(image: Pixels, field: np.ndarray, pixels: float) -> Pixels:
    """Read each pixel from `pixels` × its entry in a 2×H×W field of (x, y) away."""

    def sample(source: np.ndarray, rows: slice) -> np.ndarray:
        positions = field[:, rows] * np.float32(pixels)
        positions += _own_positions(*positions.shape[1:])
        return _remap(source, positions[0], positions[1], _rim(image), rows.start)

    return _warped(image, sample)


@functools.lru_cache(maxsize=512)
def _from_centre(count: int) -> np.ndarray:
    return np.arange(count, dtype=np.float32) - count // 2


def warp_perspective(image: Pixels, tilt_x: float, tilt_y: float) -> Pixels:
    """Read each position p, taken from the centre, at p / depth.

    Depth is 1 at one corner, and grows by twice `tilt_x` across the longer side (and so for y).
    """
    height, width = image.shape[:2]
    half = max(height, width) / 2
    slope_x, slope_y, centre_depth = tilt_x / half, tilt_y / half, 1 + abs(tilt_x) + abs(tilt_y)
    columns, lines = _from_centre(width), _from_centre(height)[:, None]

    def sample(source: np.ndarray, rows: slice) -> np.ndarray:
        depth = (columns * slope_x + centre_depth) + lines[rows] * slope_y
        x, y = columns / depth, np.divide(lines[rows], depth, out=depth)
        x += _ROUNDER + width // 2
        y += _ROUNDER + height // 2
        return _remap(source, x, y, _rim(image))

    return _warped(image, sample)


@functools.lru_cache(maxsize=256)
def _cell_weights(spacing: int, kernel: str) -> np.ndarray:
    """From grid points to the pixels of `_CELLS` cells. The same matrix serves all further ones."""
    dense = np.zeros((_CELLS * spacing, _CELLS + _SPARE), np.float32)
    inputs, weights = taps(_CELLS + _SPARE, len(dense), 1 / spacing, _SPARE // 2, kernel)
    np.add.at(dense, (np.arange(len(dense))[:, None], inputs), weights)
    return dense


def _interpolate_rows(grid: np.ndarray, height: int, weights: np.ndarray) -> np.ndarray:
    result = np.empty((2, height, grid.shape[2]), np.float32)
    for block, top in enumerate(range(0, height, len(weights))):
        points = grid[:, block * _CELLS : (block + 1) * _CELLS + _SPARE]
        np.matmul(
            weights[: height - top, : points.shape[1]],
            points,
            out=result[:, top : top + len(weights)],
        )
    return result


def smooth_field(seed: int, size: tuple[int, ...], spacing: int, kernel: str) -> np.ndarray:
    """2×H×W float32: `white` noise on a grid, interpolated by `linear`, `cubic` or `gaussian`."""
    height, width = size[:2]
    weights = _cell_weights(spacing, kernel)
    grid = white(seed, (2, width // spacing + _SPARE, height // spacing + _SPARE))
    wide = np.rint(_interpolate_rows(grid.astype(np.float32), width, weights))
    return _interpolate_rows(wide.transpose(0, 2, 1), height, weights)
