"""Comparing a tap's features as LPIPS and DISTS do, with no map in between.

The first batch of a tap is compared with each of the K others. A batch of one image is compared
with every image of its partner.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from _bapps_common.compiled import compiled
from _bapps_common.lanes import LANES, Floats, Pointer, at, load, moved, spread, store, total
from bapps.metrics.kernels.cpu.memory import clearing, empty
from bapps.metrics.kernels.cpu.sharing import Arrays, Numbers, Step, jobs_for, share_range, span
from bapps.metrics.lpips import EPSILON

# Pixels summed by one thread. It is fixed, so that the number of threads cannot change a sum.
# The parts are added in float64, because float32 loses digits on many more.
PART = 256
# Pixels whose lengths are found before any is compared: few enough to stay in the cache.
BLOCK = 32


def forward(
    tap: Sequence[Floats],
    number: int,
    channels: slice,
    weights: Floats,
    moments: Floats,
    shares: Floats,
) -> Iterator[Step]:
    """Write one tap's part of the K×N×2×C `moments`, and of the K×N×1×taps `shares`."""
    ref, *others = tap
    count, pixels = moments.shape[1], ref.shape[1] * ref.shape[2]
    sums = empty(len(others) * count, -(-pixels // PART), 2, ref.shape[3])
    for side, other in enumerate(others):
        arrays = ref, other, sums[side * count : (side + 1) * count]
        yield Step(power_sums, jobs_for(count * sums.shape[1]), arrays)
    outs = sums, weights[None, None, None], moments, shares
    yield Step(average, jobs_for(len(sums)), outs, (number, channels.start, channels.stop, pixels))


def backward(
    tap: Sequence[Floats], of_moments: Floats, outs: Sequence[Floats | None]
) -> Iterator[Step]:
    """Fill `outs`, given the K×N×2×C gradients of the moments, or K×N×1×C of the means alone."""
    sides, count, powers, channels = of_moments.shape
    pixels = tap[0].shape[1] * tap[0].shape[2]
    of_sums = np.zeros((sides, count, 1, 2, tap[0].shape[3]), np.float32)
    for power in range(powers):
        of_sums[:, :, 0, power, :channels] = of_moments[:, :, power] / pixels ** (power + 1)
    for index, (maps, out) in enumerate(zip(tap, outs, strict=True)):
        if out is not None:
            yield clearing(out)
            for side in [index - 1] if index else range(sides):
                arrays = maps, tap[0 if index else side + 1], of_sums[side], out
                yield Step(add_gradient, jobs_for(math.prod(out.shape[:3])), arrays)


@compiled
def _inverse_length(features: Pointer, channels: int) -> float:
    squares = spread(0.0)
    for channel in range(0, channels, LANES):
        values = load(moved(features, channel))
        squares = squares + values * values
    return np.float32(1) / (np.sqrt(total(squares)) + np.float32(EPSILON))


@compiled
def power_sums(arrays: Arrays, numbers: Numbers, job: int, jobs: int) -> None:
    """For each image and part, sum the squared differences of unit vectors, and their squares."""
    a, b, sums = arrays[:3]
    _, height, width, channels = a.shape
    scales = np.empty((BLOCK, 2), np.float32)
    for place in range(*span(len(sums) * sums.shape[1], job, jobs)):
        image, part = divmod(place, sums.shape[1])
        end = min((part + 1) * PART, height * width)
        for first in range(part * PART, end, BLOCK):
            count = min(BLOCK, end - first)
            x, y = at(a, (image % len(a), 0, first)), at(b, (image % len(b), 0, first))
            for pixel in range(count):
                scales[pixel, 0] = _inverse_length(moved(x, pixel * channels), channels)
                scales[pixel, 1] = _inverse_length(moved(y, pixel * channels), channels)
            for channel in range(0, channels, LANES):
                second = fourth = spread(0.0)
                for pixel in range(count):
                    index = pixel * channels + channel
                    unit = load(moved(x, index)) * spread(scales[pixel, 0])
                    gap = unit - load(moved(y, index)) * spread(scales[pixel, 1])
                    square = gap * gap
                    second, fourth = second + square, fourth + square * square
                seconds = at(sums, (image, part, 0, channel))
                fourths = moved(seconds, channels)
                if first > part * PART:
                    second, fourth = load(seconds) + second, load(fourths) + fourth
                store(seconds, second)
                store(fourths, fourth)


@compiled
def average(arrays: Arrays, numbers: Numbers, job: int, jobs: int) -> None:
    """Add up the parts of `power_sums`, to a tap's moments and to its share."""
    sums, weights, moments, shares = arrays
    tap, first, stop, pixels = numbers
    for pair in range(*span(len(sums), job, jobs)):
        side, image = divmod(pair, moments.shape[1])
        share = 0.0
        for channel in range(stop - first):
            second = fourth = 0.0
            for part in range(sums.shape[1]):
                values = at(sums, (pair, part, 0, channel))
                second, fourth = second + values[0], fourth + values[sums.shape[3]]
            target = at(moments, (side, image, 0, first + channel))
            target[0], target[moments.shape[3]] = second * (1 / pixels), fourth * (1 / pixels**2)
            share += second * at(weights, (0, 0, 0, first))[channel]
        shares[side, image, 0, tap] = share / pixels


@compiled
def add_gradient(arrays: Arrays, numbers: Numbers, job: int, jobs: int) -> None:
    """Add the gradient of `a` to `out`, given that of its `power_sums` with `b`."""
    a, b, of_sums, out = arrays
    count, height, width, channels = a.shape
    of_unit = np.empty(channels, np.float32)
    for place in range(*span(count * height * width, job, jobs)):
        image, pixel = divmod(place, height * width)
        x, y = at(a, (image, 0, pixel)), at(b, (image % len(b), 0, pixel))
        x_scale = spread(_inverse_length(x, channels))
        y_scale = spread(_inverse_length(y, channels))
        along = spread(0.0)
        for channel in range(0, channels, LANES):
            unit = load(moved(x, channel)) * x_scale
            gap = unit - load(moved(y, channel)) * y_scale
            of_second = load(at(of_sums, (image, 0, 0, channel)))
            of_fourth = load(at(of_sums, (image, 0, 1, channel)))
            slope = gap * (spread(2.0) * of_second + spread(4.0) * of_fourth * gap * gap)
            store(at(of_unit, (channel,)), slope)
            along = along + slope * unit
        # Scaling to unit length passes on only what is at right angles to the vector.
        along = spread(total(along)) * x_scale
        for channel in range(0, channels, LANES):
            slope = load(at(of_unit, (channel,))) - along * load(moved(x, channel))
            target = at(out, (image, 0, pixel, channel))
            store(target, load(target) + slope * x_scale)


def statistics(first: Tensor, second: Tensor) -> Tensor:
    """`dists.statistics`, without gradients, of maps that lie in memory as N×H×W×C."""
    a, b = (maps.permute(0, 2, 3, 1).numpy() for maps in (first, second))
    count, height, width, channels = a.shape
    sums = np.empty((count, -(-height * width // PART), 2, 3, channels), np.float32)

    def means_about(centres: Floats) -> Floats:
        share_range(_centred_sums, count * sums.shape[1], a, b, centres, sums)
        return (sums.sum(axis=1, dtype=np.float64) / (height * width)).astype(np.float32)

    means = means_about(np.zeros((count, 3, channels), np.float32))[:, 0].copy()
    return torch.from_numpy(np.stack([means**2, means_about(means)[:, 1]], axis=1))


@compiled
def _centred_sums(
    a: Floats, b: Floats, centres: Floats, out: Floats, start: int, stop: int
) -> None:
    """For a span of parts, sum a − b, a and b less their centres, and then the squares of those."""
    _, height, width, channels = a.shape
    for job in range(start, stop):
        image, part = divmod(job, out.shape[1])
        for channel in range(0, channels, LANES):
            for term in range(3):
                centre = load(at(centres, (image, term, channel)))
                values = squares = spread(0.0)
                for pixel in range(part * PART, min((part + 1) * PART, height * width)):
                    x = load(at(a, (image, 0, pixel, channel)))
                    y = load(at(b, (image, 0, pixel, channel)))
                    value = (x - y if term == 0 else x if term == 1 else y) - centre
                    values, squares = values + value, squares + value * value
                store(at(out, (image, part, 0, term, channel)), values)
                store(at(out, (image, part, 1, term, channel)), squares)
