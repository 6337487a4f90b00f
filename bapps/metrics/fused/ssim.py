"""The windows of SSIM and MS-SSIM."""

import numpy as np
from numpy import float32, uintp

from bapps.metrics import formulas
from bapps.metrics.cores import share_range
from bapps.metrics.fused import RawImages
from bapps.metrics.fused.reading import loop, read_channel

_term = loop(formulas.ssim_term)
# Windows worked on at a time, so that their four rows of sums stay in the CPU's nearest cache.
_WINDOWS_AT_ONCE = 1024


def mean_terms(
    x: RawImages,
    y: RawImages,
    count: int,
    scales: int,
    window: tuple[float, ...],
    constants: tuple[float, float],
) -> np.ndarray:
    """Return N×3×scales×2 means over the windows: of structure, and of luminance times it."""
    means = np.empty((count, 3, scales, 2))
    numbers = tuple(map(float32, window)), tuple(map(float32, constants))
    share_range(_of_channels, 3 * count, x, y, *numbers, means)
    return means


@loop
def _of_channels(
    x: RawImages,
    y: RawImages,
    window: tuple,
    constants: tuple,
    means: np.ndarray,
    start: int,
    stop: int,
) -> None:
    sums, gaps = np.empty(x.height * x.width, float32), np.empty(x.height * x.width, float32)
    columns = np.zeros((4, max(_WINDOWS_AT_ONCE, x.width) + len(window)), float32)
    for job in range(start, stop):
        number, channel = divmod(job, 3)
        read_channel(x, number, channel, sums)
        read_channel(y, number, channel, gaps)
        for at in range(len(sums)):
            sums[at], gaps[at] = sums[at] + gaps[at], sums[at] - gaps[at]
        height, width = x.height, x.width
        for scale in range(means.shape[2]):
            if scale:
                _halve(sums, height, width)
                _halve(gaps, height, width)
                height, width = (height + 1) // 2, (width + 1) // 2
            found = _of_plane(sums, gaps, height, width, window, constants, columns)
            means[number, channel, scale, 0], means[number, channel, scale, 1] = found


@loop
def _of_plane(
    sums: np.ndarray,
    gaps: np.ndarray,
    height: int,
    width: int,
    window: tuple,
    constants: tuple,
    columns: np.ndarray,
) -> tuple[float, float]:
    """Several lines are taken as one flat run. Windows that straddle two lines get no weight."""
    lines, across = height - len(window) + 1, width - len(window) + 1
    step = max(1, _WINDOWS_AT_ONCE // width)
    weights = np.zeros(step * width, float32)
    for line in range(step):
        weights[line * width : line * width + across] = 1
    structure = index = 0.0
    for line in range(0, lines, step):
        count = min(step, lines - line) * width
        _filter_down(sums[line * width :], width, window, columns[0, :count], columns[1])
        _filter_down(gaps[line * width :], width, window, columns[2, :count], columns[3])
        found = _sum_terms(columns, weights[:count], window, constants)
        structure, index = structure + found[0], index + found[1]
    return structure / (lines * across), index / (lines * across)


@loop
def _moments(values: np.ndarray, start: int, step: int, window: tuple) -> tuple[float32, float32]:
    """The weighted mean and variance of values that are `step` apart.

    They are taken about the middle one, so that a flat region has no rounding error at all. This
    is short enough to be unrolled, which lets its callers be vectorised.
    """
    middle = values[start + uintp(len(window) // 2 * step)]
    mean = square = float32(0)
    for tap in range(len(window)):
        offset = values[start + uintp(tap * step)] - middle
        weighted = window[tap] * offset
        mean += weighted
        square += weighted * offset
    return middle + mean, square - mean * mean


@loop
def _filter_down(
    plane: np.ndarray, width: int, window: tuple, means: np.ndarray, variances: np.ndarray
) -> None:
    for at in range(uintp(len(means))):
        means[at], variances[at] = _moments(plane, at, width, window)


@loop
def _sum_terms(
    columns: np.ndarray, weights: np.ndarray, window: tuple, constants: tuple
) -> tuple[float32, float32]:
    """A window's variance is that of its columns' means, plus the mean of their variances."""
    structures = indices = float32(0)
    sums, sum_variances, gaps, gap_variances = columns[0], columns[1], columns[2], columns[3]
    for at in range(uintp(len(weights))):
        total, of_total = _moments(sums, at, 1, window)
        gap, of_gap = _moments(gaps, at, 1, window)
        of_total += _mean(sum_variances, at, window)
        of_gap += _mean(gap_variances, at, window)
        structure = _term(of_total, of_gap, constants[1])
        structures += weights[at] * structure
        indices += weights[at] * structure * _term(total * total, gap * gap, constants[0])
    return structures, indices


@loop
def _mean(values: np.ndarray, start: int, window: tuple) -> float32:
    mean = float32(0)
    for tap in range(len(window)):
        mean += window[tap] * values[start + uintp(tap)]
    return mean


@loop
def _halve(plane: np.ndarray, height: int, width: int) -> None:
    """Average 2×2 blocks, in place. An odd last line or column is averaged on its own."""
    half, pairs = (width + 1) // 2, np.empty(width + 1, float32)
    for line in range((height + 1) // 2):
        upper, lower = uintp(2 * line * width), uintp(min(2 * line + 1, height - 1) * width)
        for at in range(uintp(width)):
            pairs[at] = plane[upper + at] + plane[lower + at]
        pairs[width] = pairs[width - 1]
        for at in range(uintp(half)):
            block = pairs[at + at] + pairs[at + at + uintp(1)]
            plane[uintp(line * half) + at] = block * float32(0.25)
