"""Comparing N×H×W×C features as LPIPS does, in one pass and with no map in between.

The first batch of a tap is compared with each of the K others. A batch of one image is compared
with every image of its partner.
"""

import functools
import math
import operator
from collections.abc import Sequence

import numpy as np

from _bapps_common.compiled import compiled
from _bapps_common.lanes import LANES, Floats, Pointer, at, load, moved, spread, store, total
from bapps.metrics.blueprint import EPSILON
from bapps.metrics.cores import share, spans

Taps = Sequence[Sequence[Floats]]
Outs = Sequence[Sequence[Floats | None]]

# Pixels summed by one thread. It is fixed, so that the number of threads cannot change a sum.
PART = 1024
# Pixels whose lengths are found before any is compared: few enough to stay in the cache.
BLOCK = 32
JOB_FLOATS = 2**19


def power_sums(taps: Taps) -> list[Floats]:
    """Return each tap's K×N×2×C sums, over all pixels, of squared differences and their squares."""
    results, jobs = [], []
    for ref, *others in taps:
        count, parts = max(map(len, (ref, *others))), -(-ref.shape[1] * ref.shape[2] // PART)
        results.append(np.zeros((len(others), count, parts, 2, ref.shape[3]), np.float32))
        for span in spans(count * parts, count * ref[0].size // JOB_FLOATS):
            for other, sums in zip(others, results[-1], strict=True):
                jobs.append(functools.partial(_power_sums, ref, other, sums, *span))
    share(operator.call, jobs)
    return [sums.sum(axis=2) for sums in results]


def set_gradients(taps: Taps, of_sums: Sequence[Floats], outs: Outs) -> None:
    """Fill `outs`, given the gradients of `power_sums`. No single image may receive one."""
    jobs = []
    for tap, given, tap_outs in zip(taps, of_sums, outs, strict=True):
        of_pairs = np.zeros((*given.shape[:3], tap[0].shape[3]), np.float32)
        of_pairs[..., : given.shape[3]] = given
        for index, (maps, out) in enumerate(zip(tap, tap_outs, strict=True)):
            if out is None:
                continue
            if index:
                pairs = [(tap[0], of_pairs[index - 1])]
            else:
                pairs = list(zip(tap[1:], of_pairs, strict=True))
            for span in spans(math.prod(out.shape[:3]), out.size // JOB_FLOATS):
                jobs.append(functools.partial(_set_gradient, maps, pairs, out, *span))
    share(operator.call, jobs)


def _set_gradient(
    maps: Floats, pairs: Sequence[tuple[Floats, Floats]], out: Floats, start: int, stop: int
) -> None:
    out.reshape(-1, out.shape[3])[start:stop] = 0
    for partner, of_sums in pairs:
        _add_gradient(maps, partner, of_sums, out, start, stop)


@compiled
def _inverse_length(features: Pointer, channels: int) -> float:
    squares = spread(0.0)
    for channel in range(0, channels, LANES):
        values = load(moved(features, channel))
        squares = squares + values * values
    return np.float32(1) / (np.sqrt(total(squares)) + np.float32(EPSILON))


@compiled
def _power_sums(a: Floats, b: Floats, sums: Floats, start: int, stop: int) -> None:
    _, height, width, channels = a.shape
    scales = np.empty((BLOCK, 2), np.float32)
    for job in range(start, stop):
        image, part = divmod(job, sums.shape[1])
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
                target = at(sums, (image, part, 0, channel))
                store(target, load(target) + second)
                target = at(sums, (image, part, 1, channel))
                store(target, load(target) + fourth)


@compiled
def _add_gradient(
    a: Floats, b: Floats, of_sums: Floats, out: Floats, start: int, stop: int
) -> None:
    _, height, width, channels = a.shape
    of_unit = np.empty(channels, np.float32)
    for place in range(start, stop):
        image, pixel = divmod(place, height * width)
        x, y = at(a, (image, 0, pixel)), at(b, (image % len(b), 0, pixel))
        x_scale = spread(_inverse_length(x, channels))
        y_scale = spread(_inverse_length(y, channels))
        along = spread(0.0)
        for channel in range(0, channels, LANES):
            unit = load(moved(x, channel)) * x_scale
            gap = unit - load(moved(y, channel)) * y_scale
            of_second = load(at(of_sums, (image, 0, channel)))
            of_fourth = load(at(of_sums, (image, 1, channel)))
            slope = gap * (spread(2.0) * of_second + spread(4.0) * of_fourth * gap * gap)
            store(at(of_unit, (channel,)), slope)
            along = along + slope * unit
        # Scaling to unit length passes on only what is at right angles to the vector.
        along = spread(total(along)) * x_scale
        for channel in range(0, channels, LANES):
            slope = load(at(of_unit, (channel,))) - along * load(moved(x, channel))
            target = at(out, (image, 0, pixel, channel))
            store(target, load(target) + slope * x_scale)
