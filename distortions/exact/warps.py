"""Moving pixels. Samples are bilinear, and edge pixels repeat beyond the image.

Positions are multiples of 1/256: two such weights and a pixel fill float32 exactly.
"""

import functools
from collections.abc import Callable

import cv2
import numpy as np

from distortions.exact.grid import in_bands, snap
from distortions.exact.noise import white
from distortions.exact.resizing import blocks
from distortions.images import Pixels

# A float32 of this size has steps of 1/128: adding it and taking it away again rounds a position.
_ROUNDER = float(3 << 15)
_EDGE = cv2.BORDER_REPLICATE


def _warped(image: Pixels, sample: Callable[[np.ndarray, slice], np.ndarray]) -> Pixels:
    """Gather `sample(source, rows)`. The source has a fourth channel: OpenCV is faster with it."""
    source = cv2.cvtColor(image, cv2.COLOR_RGB2RGBA)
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
        x, y = -(width // 2), rows.start - height // 2
        first = (xx * x + xy * y + width // 2, yx * x + yy * y + height // 2)
        matrix = np.array([[xx, xy, first[0]], [yx, yy, first[1]]])
        size, flags = (width, rows.stop - rows.start), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(source, matrix, size, flags=flags, borderMode=_EDGE)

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


@functools.lru_cache(maxsize=512)
def _positions(count: int, first: float) -> np.ndarray:
    return np.arange(count, dtype=np.float32) + first


def _remap(source: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Read at positions that still have `_ROUNDER` added."""
    x -= _ROUNDER
    y -= _ROUNDER
    return cv2.remap(source, x, y, cv2.INTER_LINEAR, borderMode=_EDGE)


def displace(image: Pixels, field: np.ndarray, pixels: float) -> Pixels:
    """Read each pixel from `pixels` × its entry in a 2×H×W field of (x, y) away."""
    columns = _positions(image.shape[1], _ROUNDER)
    lines = _positions(image.shape[0], _ROUNDER)[:, None]

    def sample(source: np.ndarray, rows: slice) -> np.ndarray:
        x, y = field[:, rows] * np.float32(pixels)
        x += columns
        y += lines[rows]
        return _remap(source, x, y)

    return _warped(image, sample)


def warp_perspective(image: Pixels, tilt_x: float, tilt_y: float) -> Pixels:
    """Read each position p, taken from the centre, at p / depth.

    Depth is 1 at one corner, and grows by twice `tilt_x` across the longer side (and so for y).
    """
    height, width = image.shape[:2]
    columns, lines = _positions(width, -(width // 2)), _positions(height, -(height // 2))[:, None]
    half = max(height, width) / 2
    depth_x = columns * (tilt_x / half) + (1 + abs(tilt_x) + abs(tilt_y))
    depth_y = lines * (tilt_y / half)

    def sample(source: np.ndarray, rows: slice) -> np.ndarray:
        depth = depth_x + depth_y[rows]
        x, y = columns / depth, np.divide(lines[rows], depth, out=depth)
        x += _ROUNDER + width // 2
        y += _ROUNDER + height // 2
        return _remap(source, x, y)

    return _warped(image, sample)


_CELLS = 8
_SPARE = 7  # grid points that a kernel reaches beyond the cells it serves, on both sides together


@functools.lru_cache(maxsize=256)
def _cell_weights(spacing: int, kernel: str) -> np.ndarray:
    """From grid points to the pixels of `_CELLS` cells. The same matrix serves all further ones."""
    dense = np.zeros((_CELLS * spacing, _CELLS + _SPARE), np.float32)
    for outputs, inputs, weights in blocks(*dense.shape[::-1], 1 / spacing, _SPARE // 2, kernel):
        dense[outputs, inputs] = weights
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
