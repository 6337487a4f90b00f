"""Resizing. OpenCV's cubic resize differs between CPUs; ours is a product of integer matrices."""

import functools
from collections.abc import Callable

import cv2
import numpy as np

from distortions.errors import SpecError
from distortions.exact.compiling import is_large
from distortions.exact.filters import weighted_lines
from distortions.exact.opencv_resizing import area, linear, nearest
from distortions.images import Pixels

KERNELS = ("nearest", "area", "linear", "cubic", "lanczos")
_ONE = 8192


def _cubic(x: np.ndarray) -> np.ndarray:
    return np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2)


def _sharp_cubic(x: np.ndarray) -> np.ndarray:
    """Keys' kernel with a = -0.75, as OpenCV and torch have it. Pillow's, above, has -0.5."""
    return np.where(x < 1, (1.25 * x - 2.25) * x * x + 1, ((3.75 - 0.75 * x) * x - 6) * x + 3)


# The reach of each kernel, and its value at a distance within that reach.
_PROFILES: dict[str, tuple[float, Callable[[np.ndarray], np.ndarray]]] = {
    "linear": (1, lambda x: 1 - x),
    "cubic": (2, _cubic),
    "aliased_cubic": (2, _sharp_cubic),
    "lanczos": (3, lambda x: np.sinc(x) * np.sinc(x / 3)),
    "gaussian": (3, lambda x: np.exp(-0.5 * x * x)),
}
Blocks = list[tuple[slice, slice, np.ndarray]]


def _taps(
    before: int, after: int, step: float, start: float, kernel: str
) -> tuple[np.ndarray, np.ndarray]:
    """A row for each of `after` outputs: which of `before` inputs it reads, and their weights.

    Output `i` lies at input `start + i * step`. Each row sums to 1, in multiples of 1 / 8,192.
    Inputs beyond the ends have no weight.
    """
    stretch = 1.0 if kernel == "aliased_cubic" else max(step, 1.0)
    reach = (step + 1) / 2 if kernel == "area" else _PROFILES[kernel][0] * stretch
    centres = start + np.arange(after) * step
    taps = np.floor(centres - reach + 1).astype(int)[:, None] + np.arange(int(2 * reach) + 1)
    distance = np.abs(taps - centres[:, None])
    if kernel == "area":
        weights = np.minimum(reach - distance, min(step, 1.0))
    else:
        weights = _PROFILES[kernel][1](distance / stretch)
    weights[(distance >= reach) | (taps < 0) | (taps >= before)] = 0
    running = weights.cumsum(axis=1)
    # The odd offset keeps the ties of symmetric kernels from hanging on the last bit of `sin`.
    running = np.floor(running / running[:, -1:] * _ONE + 0.5001)
    return taps, (np.diff(running, prepend=0) / _ONE).astype(np.float32)


@functools.lru_cache(maxsize=512)
def blocks(before: int, after: int, step: float, start: float, kernel: str) -> Blocks:
    """The same taps as a banded matrix, in dense pieces: (outputs, inputs, weights)."""
    taps, weights = _taps(before, after, step, start, kernel)
    rows = after if before * after <= 8192 else max(4, round(12 / step**0.5))
    result = []
    for top in range(0, after, rows):
        outputs = slice(top, top + rows)
        where = taps[outputs]
        first, end = int(where[0, 0]), int(where[-1, -1]) + 1
        dense = np.zeros((len(where), end - first), np.float32)
        dense[np.arange(len(where))[:, None], where - first] = weights[outputs]
        inputs = slice(max(first, 0), min(end, before))
        result.append(
            (outputs, inputs, dense[:, inputs.start - first : inputs.stop - first].copy())
        )
    return result


def _resize_rows(image: Pixels, height: int, kernel: str, large: bool) -> Pixels:
    step = len(image) / height
    lines = image.reshape(len(image), -1)
    result = np.empty((height, lines.shape[1]), np.uint8)
    if large:
        taps, weights = _taps(len(image), height, step, (step - 1) / 2, kernel)
        weighted_lines(
            lines.ravel(), taps.clip(0, len(image) - 1) * lines.shape[1], weights, 1.0, 0.5, result
        )
        return result.reshape(height, *image.shape[1:])
    for outputs, inputs, weights in blocks(len(image), height, step, (step - 1) / 2, kernel):
        exact = weights @ lines[inputs].astype(np.float32)
        cv2.threshold(exact, 0, 0, cv2.THRESH_TOZERO, dst=exact)
        cv2.convertScaleAbs(exact, dst=result[outputs], beta=0.5 / _ONE)
    return result.reshape(height, *image.shape[1:])


def resize(image: Pixels, size: tuple[int, ...], kernel: str) -> Pixels:
    """Resize to (height, width).

    `cubic` and `lanczos` widen to avoid aliasing, like Pillow's. `linear` and `aliased_cubic` do
    not, like OpenCV's.
    """
    if image.dtype != np.uint8:
        raise SpecError(f"only uint8 images can be resized exactly, not {image.dtype}")
    height, width = size[:2]
    if kernel == "nearest":
        return nearest(image, height, width)
    if kernel == "linear":
        return linear(image, height, width)
    if kernel == "area" and height <= image.shape[0] and width <= image.shape[1]:
        return area(image, height, width)
    large = is_large(image.shape) or is_large(size)
    # The two transpositions are done at the smaller height.
    if height < len(image):
        image = _resize_rows(image, height, kernel, large)
    image = cv2.transpose(_resize_rows(cv2.transpose(image), width, kernel, large))
    return _resize_rows(image, height, kernel, large) if height > len(image) else image


def shrunk(image: Pixels, factor: float, kernel: str) -> Pixels:
    """Smaller by `factor`; for any factor above 1, by at least one pixel."""
    height, width = image.shape[:2]
    if factor > 1:
        height = min(round(height / factor), height - 1) or 1
        width = min(round(width / factor), width - 1) or 1
    return resize(image, (height, width), kernel)
