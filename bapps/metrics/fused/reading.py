"""From `Pixels` to float32 planes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import float32, uintp

from bapps._support.compiled import compiled
from bapps.metrics.fused import Pixels


def loop(function: Callable[..., Any]) -> Any:
    """Compile a loop that may add in any order, which sums need if they are to be vectorised."""
    return compiled(function, fastmath={"reassoc", "contract"})


@loop
def image_of(pixels: Pixels, number: int) -> np.ndarray:
    """One flat image. A batch of one serves every number."""
    return pixels.data[min(number, len(pixels.data) - 1)]


@loop
def note_strays(pixels: Pixels, values: np.ndarray) -> None:
    """Flag floats that are far out of range. Bytes cannot be."""
    if values.itemsize > 1:
        middle, reach = pixels.black + 0.5 / pixels.scale, pixels.reach / pixels.scale
        strays = np.int32(0)
        for at in range(len(values)):
            strays = np.int32(strays | (abs(values[at] - float32(middle)) > float32(reach)))
        if strays:
            pixels.strayed[0] = True


@loop
def read_channel(pixels: Pixels, number: int, channel: int, out: np.ndarray) -> float:
    """Fill `out` with one channel of an image, on [0, 1], and return its mean."""
    image, black, scale = image_of(pixels, number), float32(pixels.black), float32(pixels.scale)
    note_strays(pixels, image[channel * len(out) :][: len(out)])
    values = image[channel:] if pixels.is_interleaved else image[channel * len(out) :]
    if pixels.is_interleaved:
        for at in range(uintp(len(out))):
            out[at] = (float32(values[uintp(3 * at)]) - black) * scale
    else:
        for at in range(uintp(len(out))):
            out[at] = (float32(values[at]) - black) * scale
    total = float32(0)
    for at in range(len(out)):
        total += out[at]
    return total / len(out)


@loop
def _read_mixture(
    pixels: Pixels, image: np.ndarray, start: int, mixture: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out` with a weighted sum of R, G and B, from the pixel `start` on."""
    weights = mixture[0] * pixels.scale, mixture[1] * pixels.scale, mixture[2] * pixels.scale
    of_red, of_green, of_blue = float32(weights[0]), float32(weights[1]), float32(weights[2])
    offset, count = float32(-pixels.black * sum(weights)), len(out)
    if pixels.is_interleaved:
        values = image[3 * start : 3 * (start + count)]
        note_strays(pixels, values)
        for at in range(count):
            r, g, b = values[uintp(3 * at)], values[uintp(3 * at + 1)], values[uintp(3 * at + 2)]
            out[at] = offset + of_red * float32(r) + of_green * float32(g) + of_blue * float32(b)
        return
    area = pixels.height * pixels.width
    reds, greens, blues = image[start:], image[area + start :], image[2 * area + start :]
    for values in (reds, greens, blues):
        note_strays(pixels, values[:count])
    for at in range(count):
        r, g, b = reds[at], greens[at], blues[at]
        out[at] = offset + of_red * float32(r) + of_green * float32(g) + of_blue * float32(b)


_PIXELS_AT_ONCE = 4096


@loop
def read_shrunk(
    pixels: Pixels, number: int, mixture: np.ndarray, factor: int, out: np.ndarray
) -> None:
    """Like `filters.shrink` of a mixture of R, G and B. It fills all but the border of `out`."""
    image, height, width = image_of(pixels, number), pixels.height, pixels.width
    before, share, lines = (factor - 1) // 2, float32(1 / factor**2), len(out) - 2
    step = max(1, _PIXELS_AT_ONCE // (factor * width))
    strip, sums = np.empty(step * factor * width, float32), np.zeros(width + 2 * factor, float32)
    for first in range(0, lines, step):
        top, bottom = first * factor - before, min(first + step, lines) * factor - before
        inside = slice((max(top, 0) - top) * width, (min(bottom, height) - top) * width)
        strip[: inside.start] = strip[inside.stop :] = 0
        _read_mixture(pixels, image, max(top, 0) * width, mixture, strip[inside])
        for line in range(min(step, lines - first)):
            start, to = uintp(line * factor * width), uintp(first + line + 1)
            if factor == 2 and not width % 2:  # The usual case, in one pass.
                for at in range(uintp(width // 2)):
                    left = start + at + at
                    upper = strip[left] + strip[left + uintp(1)]
                    lower = strip[left + uintp(width)] + strip[left + uintp(width + 1)]
                    out[to, at + uintp(1)] = (upper + lower) * share
                continue
            sums[:] = 0
            for row in range(factor):
                for at in range(uintp(width)):
                    sums[uintp(before) + at] += strip[start + uintp(row * width) + at]
            for at in range(out.shape[1] - 2):
                total = float32(0)
                for column in range(factor):
                    total += sums[at * factor + column]
                out[to, at + 1] = total * share
