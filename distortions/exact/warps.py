"""Moving pixels. Samples are bilinear, and edge pixels repeat beyond the image.

Positions are multiples of 1/256: two such weights and a pixel fill float32 exactly.
"""

import functools
from collections.abc import Callable

import cv2
import numpy as np

from _bapps_common.compiled import compiled
from distortions.exact.compiling import is_large
from distortions.exact.grid import in_bands, snap
from distortions.images import LARGEST_SIDE, Pixels

# A float32 of this size has steps of 1/128: adding it and taking it away again rounds a position.
_ROUNDER = float(3 << 15)
_EDGE = cv2.BORDER_REPLICATE
# OpenCV is several times slower beyond an image's edge, so patches get this rim of edge pixels.
_RIM = 12
# It is as slow on the pixels at the end of a row that do not fill a vector of this many.
_VECTOR = 16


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
    if is_large(image.shape):
        return _projected(image, [[xx, xy, 0], [yx, yy, 0], [0, 0, 1]], rounder=0.0)

    def sample(source: np.ndarray, rows: slice) -> np.ndarray:
        x, y, rim = -(width // 2), rows.start - height // 2, _rim(image)
        first = (xx * x + xy * y + width // 2 + rim, yx * x + yy * y + height // 2 + rim)
        matrix = np.array([[xx, xy, first[0]], [yx, yy, first[1]]])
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
    one_row = (1, -1) if x.size <= LARGEST_SIDE else x.shape  # One row has only one slow end.
    moved = cv2.remap(
        source, x.reshape(one_row), y.reshape(one_row), cv2.INTER_LINEAR, borderMode=_EDGE
    )
    return moved.reshape(*x.shape, 4)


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
    if is_large(image.shape):
        return _projected(image, [[1, 0, 0], [0, 1, 0], [slope_x, slope_y, centre_depth]], _ROUNDER)
    columns, lines = _from_centre(width), _from_centre(height)[:, None]

    def sample(source: np.ndarray, rows: slice) -> np.ndarray:
        depth = (columns * slope_x + centre_depth) + lines[rows] * slope_y
        x, y = columns / depth, np.divide(lines[rows], depth, out=depth)
        x += _ROUNDER + width // 2
        y += _ROUNDER + height // 2
        return _remap(source, x, y, _rim(image))

    return _warped(image, sample)


def _projected(image: Pixels, matrix: list[list[float]], rounder: float) -> Pixels:
    """Read each (x, y), taken from the centre, where a 3×3 projective matrix takes it."""
    height, width = image.shape[:2]
    of_x, of_y, constant = np.array(matrix, np.float32).T[..., None]
    across, down = of_x * _from_centre(width) + constant, of_y * _from_centre(height)
    # A 64-bit word at every byte, so that one load fetches two neighbouring pixels.
    words = np.ndarray(image.size - 7, "<u8", np.ascontiguousarray(image), strides=(1,))

    def band(rows: slice) -> Pixels:
        moved = np.empty((rows.stop - rows.start, width), "<u4")
        _project(words, across, down, rows.start, np.float32(rounder), moved)
        return cv2.cvtColor(moved.view(np.uint8).reshape(-1, width, 4), cv2.COLOR_RGBA2RGB)

    return in_bands(image, band)


@compiled
def _project(
    words: np.ndarray,
    across: np.ndarray,
    down: np.ndarray,
    first_row: int,
    rounder: np.float32,
    result: np.ndarray,
) -> None:
    """Fetching the pixels has a loop of its own, so that the loops around it vectorise."""
    width, height = across.shape[1], down.shape[1]
    centre_x, centre_y = np.float32(width // 2) + rounder, np.float32(height // 2) + rounder
    last_x, last_y, zero = np.float32(width - 1), np.float32(height - 1), np.float32(0)
    corner, near = np.empty(width, np.uint32), np.empty((4, width), np.uint32)
    rightwards, downwards = np.empty(width, np.float32), np.empty(width, np.float32)
    # The lower pair is fetched as the end of a word, which then cannot lie beyond the image.
    below = np.uint64(3 * width - 2)
    for row in range(first_row, first_row + len(result)):
        row_x, row_y, row_depth = down[0, row], down[1, row], down[2, row]
        for at in range(width):
            depth = across[2, at] + row_depth
            x = min(max((across[0, at] + row_x) / depth + centre_x - rounder, zero), last_x)
            y = min(max((across[1, at] + row_y) / depth + centre_y - rounder, zero), last_y)
            left = np.int32(min(x, last_x - np.float32(1)))
            top = np.int32(min(y, last_y - np.float32(1)))
            rightwards[at], downwards[at] = x - np.float32(left), y - np.float32(top)
            corner[at] = 3 * (top * width + left)
        for at in range(width):
            above, under = words[corner[at]], words[corner[at] + below]
            near[0, at], near[1, at] = above, above >> np.uint64(24)
            near[2, at], near[3, at] = under >> np.uint64(16), under >> np.uint64(40)
        for at in range(width):
            word = np.int32(0)
            for shift in range(0, 24, 8):
                a = np.float32(np.uint8(near[0, at] >> shift))
                b = np.float32(np.uint8(near[1, at] >> shift))
                c = np.float32(np.uint8(near[2, at] >> shift))
                d = np.float32(np.uint8(near[3, at] >> shift))
                upper, lower = a + (b - a) * rightwards[at], c + (d - c) * rightwards[at]
                word |= np.int32(np.rint(upper + (lower - upper) * downwards[at])) << shift
            result[row - first_row, at] = word
