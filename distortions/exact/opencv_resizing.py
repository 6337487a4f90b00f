"""OpenCV's nearest, linear and area resizing, with the bytes that OpenCV 5 gives on x86.

Stored recipes depend on those bytes, and OpenCV gives others on ARM and in other versions. So the
arithmetic is repeated here, with each of its roundings.
"""

import functools
import math
import platform

import cv2
import numpy as np

from _bapps_common.compiled import compiled
from distortions.images import Pixels

_ON_X86 = platform.machine().lower() in ("x86_64", "amd64")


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
    if _ON_X86:  # OpenCV's own loop is half as fast again as ours.
        return cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)
    return portable_linear(image, height, width)


def portable_linear(image: Pixels, height: int, width: int) -> Pixels:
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
