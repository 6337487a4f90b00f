"""Resizing. OpenCV's differs between CPUs and between its versions.

`cubic` and `lanczos` have weights on a binary grid. `nearest`, `linear` and `area` repeat the
arithmetic of OpenCV 5 on x86, with each of its roundings, since stored recipes have those bytes.
"""

import functools
import math
from collections.abc import Callable

import cv2
import numpy as np

from _bapps_common.compiled import compiled
from distortions.errors import SpecError
from distortions.exact.filters import weighted_lines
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


def taps(
    before: int, after: int, step: float, start: float, kernel: str
) -> tuple[np.ndarray, np.ndarray]:
    """A row for each of `after` outputs: which of `before` inputs it reads, and their weights.

    Output `i` lies at input `start + i * step`. Each row sums to 1, in multiples of 1 / 8,192.
    Inputs beyond the ends have no weight.
    """
    stretch = 1.0 if kernel == "aliased_cubic" else max(step, 1.0)
    reach = (step + 1) / 2 if kernel == "area" else _PROFILES[kernel][0] * stretch
    centres = start + np.arange(after) * step
    inputs = np.floor(centres - reach + 1).astype(int)[:, None] + np.arange(int(2 * reach) + 1)
    distance = np.abs(inputs - centres[:, None])
    if kernel == "area":
        weights = np.minimum(reach - distance, min(step, 1.0))
    else:
        weights = _PROFILES[kernel][1](distance / stretch)
    weights[(distance >= reach) | (inputs < 0) | (inputs >= before)] = 0
    running = weights.cumsum(axis=1)
    # The odd offset keeps the ties of symmetric kernels from hanging on the last bit of `sin`.
    running = np.floor(running / running[:, -1:] * _ONE + 0.5001)
    return inputs.clip(0, before - 1), (np.diff(running, prepend=0) / _ONE).astype(np.float32)


@functools.lru_cache(maxsize=512)
def _row_taps(before: int, after: int, kernel: str) -> tuple[np.ndarray, np.ndarray]:
    step = before / after
    return taps(before, after, step, (step - 1) / 2, kernel)


def _resize_rows(image: Pixels, height: int, kernel: str) -> Pixels:
    result = np.empty((height, *image.shape[1:]), np.uint8)
    rows, weights = _row_taps(len(image), height, kernel)
    weighted_lines(image.ravel(), rows * image[0].size, weights, 1.0, 0.5, _lines(result))
    return result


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
    # The two transpositions are done at the smaller height.
    if height < len(image):
        image = _resize_rows(image, height, kernel)
    image = cv2.transpose(_resize_rows(cv2.transpose(image), width, kernel))
    return _resize_rows(image, height, kernel) if height > len(image) else image


def shrunk(image: Pixels, factor: float, kernel: str) -> Pixels:
    """Smaller by `factor`; for any factor above 1, by at least one pixel."""
    height, width = image.shape[:2]
    if factor > 1:
        height = min(round(height / factor), height - 1) or 1
        width = min(round(width / factor), width - 1) or 1
    return resize(image, (height, width), kernel)


def _lines(image: Pixels) -> np.ndarray:
    return image.reshape(len(image), -1)


def _channels(image: Pixels) -> tuple[int, ...]:
    """A tuple, because numba compiles for each length, and so unrolls the loop over channels."""
    return (0,) * (image.shape[2] if image.ndim == 3 else 1)


@functools.lru_cache(maxsize=512)
def _nearest_sources(before: int, after: int, channels: int) -> np.ndarray:
    steps = np.full(after, before / after)
    steps[0] /= 2
    pixels = np.minimum(steps.cumsum().astype(np.intp), before - 1)  # The sum's errors break ties.
    return (pixels[:, None] * channels + np.arange(channels)).ravel()


def nearest(image: Pixels, height: int, width: int) -> Pixels:
    rows = _nearest_sources(len(image), height, 1)
    columns = _nearest_sources(image.shape[1], width, len(_channels(image)))
    lines = _lines(image)
    # Picking columns is the slow part, so it is done at the smaller height.
    if height < len(image):
        lines = lines.take(rows, 0).take(columns, 1, mode="wrap")
    else:
        lines = lines.take(columns, 1, mode="wrap").take(rows, 0)
    return lines.reshape(height, width, *image.shape[2:])


@functools.lru_cache(maxsize=512)
def _linear_taps(before: int, after: int, across: bool) -> np.ndarray:
    """A row for each output: its two inputs, and their weights out of 2,048."""
    position = ((np.arange(after) + 0.5) * (1 / (after / before)) - 0.5).astype(np.float32)
    if across:  # Down the image, OpenCV instead gives both weights to the edge row.
        position = position.clip(0, before - 1)
    first = np.floor(position)
    share = position - first
    inputs = first.clip(0, before - 1), (first + 1).clip(0, before - 1)
    weights = np.rint((1 - share) * 2048), np.rint(share * 2048)
    return np.stack([*inputs, *weights], axis=1).astype(np.uint16)


def linear(image: Pixels, height: int, width: int) -> Pixels:
    result = np.empty((height, width, *image.shape[2:]), np.uint8)
    down, across = (
        _linear_taps(len(image), height, False),
        _linear_taps(image.shape[1], width, True),
    )
    _linear(_lines(image), down, across, _channels(image), _lines(result))
    return result


@compiled
def _linear(
    source: np.ndarray, down: np.ndarray, across: np.ndarray, channels: tuple, result: np.ndarray
) -> None:
    count = np.uint64(len(channels))
    # The last even and the last odd row of the source, resized across, and their numbers.
    lines, held = np.empty((2, result.shape[1]), np.uint16), np.full(2, -1)
    for y, (above, below, upper_weight, lower_weight) in enumerate(down):
        for row in (above, below):
            if held[row % 2] == row:
                continue
            held[row % 2], line, values = row, lines[row % 2], source[row]
            for x in range(np.uint64(len(across))):
                left, right = across[x, 0] * count, across[x, 1] * count
                left_weight, right_weight = across[x, 2], across[x, 3]
                for channel in range(count):
                    line[x * count + channel] = (
                        values[left + channel] * left_weight
                        + values[right + channel] * right_weight
                    ) >> 4
        upper, lower, out = lines[above % 2], lines[below % 2], result[y]
        for x in range(len(out)):
            quarters = (upper[x] * upper_weight >> 16) + (lower[x] * lower_weight >> 16)
            out[x] = (quarters + 2) >> 2


@functools.lru_cache(maxsize=512)
def _area_taps(before: int, after: int, whole: bool) -> tuple[np.ndarray, np.ndarray]:
    """A row for each output: its inputs, and the share of it that each covers; 1 if `whole`."""
    step = before // after if whole else 1 / (after / before)
    start = np.arange(after)[:, None] * step
    inputs = np.floor(start) + np.arange(math.ceil(step) + 1)
    covered = np.minimum(inputs + 1, start + step) - np.maximum(inputs, start)
    covered[(covered <= 1e-3) | (inputs >= before)] = 0
    weights = covered if whole else covered / np.minimum(step, before - start)
    used = weights.any(axis=0)
    return (
        np.minimum(inputs[:, used], before - 1).astype(np.uint32, order="C"),
        weights[:, used].astype(np.float32, order="C"),
    )


def area(image: Pixels, height: int, width: int) -> Pixels:
    """The mean of what each pixel covers. It only shrinks."""
    if image.ndim == 2:
        return area(cv2.merge([image] * 3), height, width)[..., 0].copy()
    tall, wide, channels = image.shape
    if channels != 3:
        return np.dstack([area(plane, height, width) for plane in cv2.split(image)])
    # Cells of whole pixels are summed first and divided once. Only those of 2×2 round ties up.
    whole = tall % height == wide % width == 0
    gain = 1 / (tall // height * (wide // width)) if whole else 1.0
    nudge = 0.125 if (tall, wide) == (2 * height, 2 * width) else 0.0
    down, across = _area_taps(tall, height, whole), _area_taps(wide, width, whole)
    result = np.empty((height, width, 3), np.uint8)
    _area(_lines(image), *down, *across, gain, nudge, _lines(result))
    return result


@compiled
def _area(
    source: np.ndarray,
    rows: np.ndarray,
    row_weights: np.ndarray,
    columns: np.ndarray,
    column_weights: np.ndarray,
    gain: float,
    nudge: float,
    result: np.ndarray,
) -> None:
    length = result.shape[1]
    values, total = np.empty(source.shape[1], np.float32), np.empty(length, np.float32)
    pixels = values.reshape(-1, 3)
    line, held = np.empty(length, np.float32), -1  # A source row shrunk across, and its number.
    for y in range(len(rows)):
        total[:] = 0
        for tap in range(rows.shape[1]):
            row, row_weight = rows[y, tap], row_weights[y, tap]
            if row_weight and row != held:
                held = row
                for x in range(len(values)):
                    values[x] = source[row, x]
                for x in range(len(columns)):
                    red = green = blue = np.float32(0)
                    for step in range(columns.shape[1]):
                        column, weight = columns[x, step], column_weights[x, step]
                        red += pixels[column, 0] * weight
                        green += pixels[column, 1] * weight
                        blue += pixels[column, 2] * weight
                    line[3 * x], line[3 * x + 1], line[3 * x + 2] = red, green, blue
            for x in range(length):
                total[x] += line[x] * row_weight
        for x in range(length):
            result[y, x] = np.int32(np.rint(total[x] * np.float32(gain) + np.float32(nudge)))
