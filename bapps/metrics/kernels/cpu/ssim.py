"""The windows of SSIM and MS-SSIM, worked out in bands of lines that stay in the CPU's cache.

As in the definition, the planes are x + y and x − y, each less its mean. A variance is a difference
of squares, which float32 rounds too much where x − y is far from its mean. Those few bands are done
in float64.
"""

from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy import float32, uintp
from torch import Tensor

from _bapps_common import lanes
from bapps.metrics.base import Images, Metric
from bapps.metrics.kernels.cpu.pixels import RawImages, loop, measured, read_channel
from bapps.metrics.kernels.cpu.sharing import share_range
from bapps.metrics.ms_ssim import joined, scale_count
from bapps.metrics.ssim import C1, C2, GAUSSIAN, WINDOW, ssim_term

_term = loop(ssim_term)
# Lines of windows in a band. It is even, so that a band can be halved by itself.
_BAND = 64
# Windows worked on at a time, so that their four rows of sums stay in the CPU's nearest cache.
_WINDOWS_AT_ONCE = 512
# Up to this variance of x − y, and over so many windows, float32 is within about 1e-6.
_SAFE_VARIANCE, _SAFE_WINDOWS = 0.01, 256
_MIDDLE = WINDOW // 2
# In bytes: what `_across` does at a time, and the parts within which every CPU shifts quickly.
_VECTOR, _PART = 64, 16


def _single_window() -> tuple[float32, ...]:
    """Weights whose sum is exactly 1 in float32, or a flat region would seem to vary."""
    side = [float32(round(weight * 2**24) / 2**24) for weight in GAUSSIAN[:_MIDDLE]]
    return *side, float32(1 - 2 * sum(map(float, side)))


# The weights from the edge of the window to its middle, and the constants of the two terms.
_SINGLE = _single_window(), (float32(C1), float32(C2))
_DOUBLE = GAUSSIAN[: _MIDDLE + 1], (C1, C2)


def ssim(metric: Metric, batches: Images) -> Tensor:
    def compute(images: list[RawImages], count: int) -> np.ndarray:
        return 1 - _factors(images, count, _planes(batches), scales=1)[..., 0].mean(axis=2)

    return measured(metric, batches, compute)


def ms_ssim(metric: Metric, batches: Images) -> Tensor:
    def compute(images: list[RawImages], count: int) -> np.ndarray:
        factors = _factors(images, count, _planes(batches), scale_count(min(batches[0].shape[2:])))
        return 1 - joined(torch.from_numpy(factors)).numpy()

    return measured(metric, batches, compute)


def _planes(batches: Images) -> int:
    """Of three equal channels, one is enough."""
    return max(batch.shape[1] for batch in batches)


def _factors(images: list[RawImages], count: int, planes: int, scales: int) -> np.ndarray:
    """Return K×N×planes×scales means: of structure, times luminance at the last scale."""
    # With one scale no band needs another, so threads can share even a single plane.
    parts = -(-(images[0].height - WINDOW + 1) // _BAND) if scales == 1 else 1
    means = np.zeros((len(images) - 1, count, planes, parts, scales))
    for other, out in zip(images[1:], means, strict=True):
        share_range(_of_parts, count * planes * parts, images[0], other, out)
    return means.sum(axis=3)


@loop
def _of_parts(x: RawImages, y: RawImages, means: np.ndarray, start: int, stop: int) -> None:
    _, planes, parts, scales = means.shape
    band = _rows(2, (_BAND + WINDOW) * x.width, float32)
    halves = np.empty((2, (x.height + 1) // 2 * ((x.width + 1) // 2) * (scales > 1)), float32)
    room = max(_WINDOWS_AT_ONCE, x.width) + 32  # `_across` reads past the end
    single, double = _rows(5, room, float32), _rows(5, room, np.float64)
    single[:] = double[:] = 0
    for job in range(start, stop):
        number, plane, part = job // (planes * parts), job // parts % planes, job % parts
        height, width = x.height, x.width
        for scale in range(scales):
            lines, is_last = height - WINDOW + 1, scale == scales - 1
            for top in range(part * _BAND, lines, parts * _BAND):
                rows = min(_BAND, lines - top) + WINDOW - 1
                a, b = band[0, : rows * width], band[1, : rows * width]
                if scale:
                    of_a, of_b = (
                        _copy(halves[0, top * width :], a),
                        _copy(halves[1, top * width :], b),
                    )
                else:
                    of_a = read_channel(x, number, plane, top * width, a)
                    of_b = read_channel(y, number, plane, top * width, b)
                if not is_last:
                    own, to = rows if top + rows == height else _BAND, top // 2 * ((width + 1) // 2)
                    _halve(a, own, width, halves[0, to:])
                    _halve(b, own, width, halves[1, to:])
                centres = float32((of_a + of_b) / len(a)), float32((of_a - of_b) / len(a))
                variance, windows = _mix(a, b, centres), lines * (width - WINDOW + 1)
                if variance <= _SAFE_VARIANCE and windows >= _SAFE_WINDOWS:
                    found = _of_band(a, b, width, centres, _SINGLE, single)
                else:
                    found = _of_band(a, b, width, centres, _DOUBLE, double)
                means[number, plane, part, scale] += (found[1] if is_last else found[0]) / windows
            height, width = (height + 1) // 2, (width + 1) // 2


@loop
def _rows(count: int, length: int, dtype: type) -> np.ndarray:
    """Allocate rows of at least this length, each of which starts on a cache line."""
    length += -length % lanes.CACHE_LINE
    flat: np.ndarray = np.empty(count * length + lanes.CACHE_LINE, dtype)
    first = -np.int64(flat.ctypes.data) % _VECTOR // flat.itemsize
    return flat[first : first + count * length].reshape(count, length)


@loop
def _copy(given: np.ndarray, out: np.ndarray) -> float32:
    total = float32(0)
    for at in range(len(out)):
        out[at] = given[at]
        total += given[at]
    return total


@loop
def _halve(plane: np.ndarray, height: int, width: int, out: np.ndarray) -> None:
    """Average 2×2 blocks. An odd last line or column is averaged on its own."""
    half, one = (width + 1) // 2, uintp(1)
    for line in range((height + 1) // 2):
        upper, lower = uintp(2 * line * width), uintp(min(2 * line + 1, height - 1) * width)
        for at in range(uintp(width // 2)):
            above, below = upper + at + at, lower + at + at
            block = plane[above] + plane[above + one] + plane[below] + plane[below + one]
            out[uintp(line * half) + at] = block * float32(0.25)
        if width % 2:
            last = uintp(width - 1)
            out[line * half + half - 1] = (plane[upper + last] + plane[lower + last]) * float32(0.5)


@loop
def _mix(a: np.ndarray, b: np.ndarray, centres: tuple) -> float32:
    """Replace `a` and `b` by their centred sum and difference. Return the latter's variance."""
    squares = float32(0)
    for at in range(len(a)):
        total, gap = a[at] + b[at] - centres[0], a[at] - b[at] - centres[1]
        a[at], b[at] = total, gap
        squares += gap * gap
    return squares / len(a)


@loop
def _of_band(
    sums: np.ndarray, gaps: np.ndarray, width: int, centres: tuple, numbers: tuple, room: np.ndarray
) -> tuple[float, float]:
    """Sum structure, and luminance times it, in the precision of `numbers` and `room`.

    Several lines are taken as one flat run. Windows that straddle two lines get no weight.
    """
    lines, step = len(sums) // width - WINDOW + 1, max(1, _WINDOWS_AT_ONCE // width)
    weights = room[4]
    for line in range(step):
        weights[line * width : (line + 1) * width] = 1
        weights[(line + 1) * width - WINDOW + 1 : (line + 1) * width] = 0
    structure = index = 0.0
    for line in range(0, lines, step):
        count = min(step, lines - line) * width
        _filter_down(sums[line * width :], width, numbers[0], room[0, :count], room[1])
        _filter_down(gaps[line * width :], width, numbers[0], room[2, :count], room[3])
        for row in range(4):  # In place: no value is needed once its own window is done.
            for at in range(0, count - WINDOW + 1, _VECTOR // room.itemsize):
                _across(lanes.at(room, (row, at)), numbers[0])
        found = _sum_terms(room, count - WINDOW + 1, centres, numbers[1])
        structure, index = structure + found[0], index + found[1]
    return structure, index


@loop
def _filter_down(
    plane: np.ndarray, width: int, window: tuple, means: np.ndarray, squares: np.ndarray
) -> None:
    """The inner loop is short enough to be unrolled, so the outer one is vectorised."""
    widened = means.dtype.type
    for at in range(uintp(len(means))):
        middle = widened(plane[at + uintp(_MIDDLE * width)])
        mean = window[_MIDDLE] * middle
        square = mean * middle
        for tap in range(_MIDDLE):
            above = widened(plane[at + uintp(tap * width)])
            below = widened(plane[at + uintp((WINDOW - 1 - tap) * width)])
            mean += window[tap] * (above + below)
            square += window[tap] * (above * above + below * below)
        means[at], squares[at] = mean, square


def _emit_across(_: Any, pointer: Any, window: Any) -> Any:
    """Replace a vector of values by the weighted means of the windows that start at them.

    A plain loop loads the values anew for each weight, and those loads straddle cache lines, which
    halves its speed. This loads them a few times, and shifts them in registers.
    """
    count, part = (8 * size // pointer.dtype.bitwidth for size in (_VECTOR, _PART))

    def lower(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        start, weights = operands[0], cgutils.unpack_tuple(builder, operands[1])
        vector = ir.VectorType(weights[0].type, count)

        def place(offset: int) -> Any:
            return builder.bitcast(builder.gep(start, [lanes.INDEX(offset)]), vector.as_pointer())

        def pick(first: Any, second: Any, order: list[int]) -> Any:
            return builder.shuffle_vector(first, second, ir.VectorType(lanes.INT32, count)(order))

        def shifted(tap: int) -> Any:
            whole, rest = divmod(tap, part)
            order = [i + rest + (i % part + rest >= part) * (count - part) for i in range(count)]
            return pick(loaded[whole], loaded[whole + bool(rest)], order)

        loaded = [builder.load(place(at), align=4) for at in range(0, WINDOW + part - 1, part)]
        mean = vector(-0.0)  # Adding this changes nothing, so LLVM drops it.
        for tap, weight in enumerate(weights):
            values = shifted(tap)
            if tap < _MIDDLE:
                values = builder.fadd(values, shifted(WINDOW - 1 - tap))
            held = builder.insert_element(vector(None), weight, lanes.INT32(0))
            product = builder.fmul(values, pick(held, held, [0] * count), flags=["contract"])
            mean = builder.fadd(mean, product, flags=["contract"])
        builder.store(mean, place(0), align=4)
        return context.get_dummy_value()

    return types.void(pointer, window), lower


_across: Any = intrinsic(_emit_across)


@loop
def _sum_terms(
    room: np.ndarray, count: int, centres: tuple, constants: tuple
) -> tuple[float, float]:
    structures = indices = room.dtype.type(0)
    sums, sum_squares, gaps, gap_squares, weights = room[0], room[1], room[2], room[3], room[4]
    for at in range(uintp(count)):
        total, gap = sums[at], gaps[at]
        of_total, of_gap = sum_squares[at] - total * total, gap_squares[at] - gap * gap
        total, gap = total + centres[0], gap + centres[1]
        structure = weights[at] * _term(of_total, of_gap, constants[1])
        structures += structure
        indices += structure * _term(total * total, gap * gap, constants[0])
    return structures, indices
