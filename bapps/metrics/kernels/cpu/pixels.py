"""The caller's images as they lie in memory, and reading them into float32 planes."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy import float32, uintp
from torch import Tensor

from _bapps_common.compiled import compiled
from bapps.metrics.base import OVERSHOOT, Images, Metric


class RawImages(NamedTuple):
    """A batch of RGB images as it lies in memory, `uint8` or float32."""

    data: np.ndarray
    """A flat row for each image."""
    height: int
    width: int
    is_interleaved: bool
    """Whether an image is H×W×3, and not 3×H×W."""
    black: float
    scale: float
    """`(value - black) * scale` is on [0, 1]."""
    middle: float
    reach: float
    """The value of mid-grey, and how far from it a value may be."""
    strayed: np.ndarray
    """One flag, which a loop sets when it meets a value that is farther."""

    @classmethod
    def of(cls, batch: np.ndarray, low: float, high: float) -> Self:
        """Wrap N×3×H×W or N×1×H×W images. They are copied only if they are grey or have gaps."""
        count, channels, height, width = batch.shape
        interleaved = batch.transpose(0, 2, 3, 1)
        is_interleaved = channels == 3 and interleaved.flags.c_contiguous
        if channels == 1:
            batch = batch.repeat(3, axis=1)
        data = (interleaved if is_interleaved else np.ascontiguousarray(batch)).reshape(count, -1)
        scaling = float(low), 1 / (high - low), (low + high) / 2, (high - low) * (0.5 + OVERSHOOT)
        return cls(data, height, width, is_interleaved, *scaling, np.zeros(1, bool))


def measured(
    metric: Metric, batches: Images, compute: Callable[[list[RawImages], int], np.ndarray]
) -> Tensor:
    """Return `compute(images, N)` as float32, unless it met values far outside their range."""
    images = [RawImages.of(batch.numpy(force=True), *metric.range_of(batch)) for batch in batches]
    found = compute(images, max(map(len, batches)))
    if any(pixels.strayed[0] for pixels in images):
        metric.checked(batches)
    return torch.from_numpy(found.astype(float32))


def loop(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a loop that may add in any order, which sums need if they are to be vectorised."""
    return compiled(function, fastmath={"reassoc", "contract"}, **options)


_inlined = functools.partial(loop, inline="always")


@loop
def image_of(pixels: RawImages, number: int) -> np.ndarray:
    """One flat image. A batch of one serves every number."""
    return pixels.data[min(number, len(pixels.data) - 1)]


@loop
def is_stray(value: Any, middle: float, reach: float) -> bool:
    """Whether a float is far out of range. Loops ask as they read, which saves a pass."""
    if isinstance(value, np.float32):
        return bool(abs(value - float32(middle)) > float32(reach))
    return False


@loop
def read_channel(
    pixels: RawImages, number: int, channel: int, start: int, out: np.ndarray
) -> float32:
    """Fill `out` with one channel on [0, 1], from the pixel `start` on. Return its sum."""
    image, black, scale = image_of(pixels, number), float32(pixels.black), float32(pixels.scale)
    interleaved = image[3 * start + channel :]
    planar = image[channel * pixels.height * pixels.width + start :]
    total, strays = float32(0), False
    for at in range(len(out)):
        # The compiler makes a loop of its own for each layout.
        value = interleaved[uintp(3 * at)] if pixels.is_interleaved else planar[uintp(at)]
        strays |= is_stray(value, pixels.middle, pixels.reach)
        out[at] = (float32(value) - black) * scale
        total += out[at]
    if strays:
        pixels.strayed[0] = True
    return total


@_inlined
def _mix(
    pixels: RawImages, values: np.ndarray, step: int, gap: int, mixture: np.ndarray, out: np.ndarray
) -> None:
    """Pixels are `step` values apart, and the channels of one pixel `gap` values."""
    of_red, of_green = float32(mixture[0] * pixels.scale), float32(mixture[1] * pixels.scale)
    of_blue, middle, reach = float32(mixture[2] * pixels.scale), pixels.middle, pixels.reach
    offset, strays = float32(-pixels.black) * (of_red + of_green + of_blue), False
    for at in range(len(out)):
        red = uintp(step * at)
        r, g, b = values[red], values[red + uintp(gap)], values[red + uintp(2 * gap)]
        strays |= is_stray(r, middle, reach) | is_stray(g, middle, reach)
        strays |= is_stray(b, middle, reach)
        out[at] = offset + of_red * float32(r) + of_green * float32(g) + of_blue * float32(b)
    if strays:
        pixels.strayed[0] = True


@loop
def _read_mixture(
    pixels: RawImages, image: np.ndarray, start: int, mixture: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out` with a weighted sum of R, G and B, from the pixel `start` on."""
    # With constant steps inlined, the compiler vectorises each layout in its own way.
    if pixels.is_interleaved:
        _mix(pixels, image[3 * start :], 3, 1, mixture, out)
    else:
        _mix(pixels, image[start:], 1, pixels.height * pixels.width, mixture, out)


_PIXELS_AT_ONCE = 4096


@loop
def read_shrunk(
    pixels: RawImages, number: int, mixture: np.ndarray, factor: int, out: np.ndarray
) -> None:
    """Like `filters.shrink` of a mixture of R, G and B. It fills all but the border of `out`."""
    image, height, width = image_of(pixels, number), pixels.height, pixels.width
    before, share, lines = (factor - 1) // 2, float32(1 / factor**2), len(out) - 2
    step = max(1, _PIXELS_AT_ONCE // (factor * width))
    strip, sums = np.empty(step * factor * width, float32), np.zeros(width + 2 * factor, float32)
    for first in range(0, lines, step):
        top, bottom = first * factor - before, min(first + step, lines) * factor - before
        inside = slice((max(top, 0) - top) * width, (min(bottom, height) - top) * width)
        strip[: inside.start].fill(0)
        strip[inside.stop :].fill(0)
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
            sums.fill(0)
            for row in range(factor):
                for at in range(uintp(width)):
                    sums[uintp(before) + at] += strip[start + uintp(row * width) + at]
            for at in range(out.shape[1] - 2):
                total = float32(0)
                for column in range(factor):
                    total += sums[at * factor + column]
                out[to, at + 1] = total * share
