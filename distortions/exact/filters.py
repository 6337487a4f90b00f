"""Convolutions with whole weights, their kernels, and a bilateral filter. Borders are mirrored."""

import math
from itertools import accumulate, pairwise

import cv2
import numpy as np

from _bapps_common.compiled import compiled
from distortions.errors import SpecError
from distortions.exact.grid import in_bands, polar, snap
from distortions.exact.pointwise import look_up
from distortions.images import Pixels, checked

# Up to this total weight, float32 errs by a fraction of the distance to the nearest tie.
_FLOAT32_WEIGHT = 1024
# Up to this many taps, a loop over them beats OpenCV, which takes a long motion blur through a
# Fourier transform.
_MOST_LOOPED_TAPS = 128
# What `convolve_symmetric` rounds its weights to sum to. Their magnitudes may sum to 8 times this
# before a float32 sum of levels needs rounding, and those of a sinc of 31×31 taps stay under 7.
_TOTAL = 8192
# Its compiled loop adds this many pairs of taps in each pass over a line.
_PAIRS = 4
_HALF_SQUARES = -0.5 * np.arange(256.0) ** 2


def convolve(image: Pixels, kernel: np.ndarray) -> Pixels:
    """The mean around each pixel, weighted by a 2-D kernel of integers and rounded half up.

    OpenCV takes large kernels through a Fourier transform, which is never exact. But the true
    result is a multiple of 1 / total, so a nudge of a quarter or half of that clears every tie.
    """
    if image.dtype != np.uint8:
        raise SpecError(f"only uint8 images can be convolved exactly, not {image.dtype}")
    if kernel.dtype.kind not in "iu":
        raise SpecError("a kernel holds integers: scale and round it")
    total = int(kernel.sum())
    nudge = 0.0 if total % 2 else 0.5 / total
    if np.abs(kernel).sum() <= _FLOAT32_WEIGHT:
        if np.count_nonzero(kernel) <= _MOST_LOOPED_TAPS:
            return _convolve_by_taps(image, kernel, 1 / total, 0.5 + nudge)
        return cv2.filter2D(image, -1, (kernel / total).astype(np.float32), delta=nudge)
    precise = cv2.filter2D(image.astype(np.float64), -1, kernel / total, delta=nudge + 0.5)
    return precise.clip(0, 255, out=precise).astype(np.uint8)


def _convolve_by_taps(image: Pixels, kernel: np.ndarray, gain: float, offset: float) -> Pixels:
    tall, wide = kernel.shape[0] // 2, kernel.shape[1] // 2
    padded = cv2.copyMakeBorder(image, tall, tall, wide, wide, cv2.BORDER_REFLECT_101)
    down, right = kernel.nonzero()
    starts = (np.arange(len(image))[:, None] + down) * padded.strides[0] + right * padded.strides[1]
    weights = np.tile(kernel[down, right].astype(np.float32), (len(image), 1))
    result = np.empty(image.shape, np.uint8)
    weighted_lines(padded.ravel(), starts, weights, gain, offset, result.reshape(len(image), -1))
    return result


@compiled
def weighted_lines(
    source: np.ndarray,
    starts: np.ndarray,
    weights: np.ndarray,
    gain: float,
    offset: float,
    result: np.ndarray,
) -> None:
    """Each row of `result` is a weighted sum of the runs of `source` that begin at its `starts`.

    The sum is multiplied by `gain`, raised by `offset`, and rounded down.
    """
    length = result.shape[1]
    total = np.empty(length, np.float32)
    for y in range(len(result)):
        total[:] = 0
        for tap in range(starts.shape[1]):
            line, weight = source[starts[y, tap] :], weights[y, tap]
            if weight:
                for x in range(length):
                    total[x] += line[x] * weight
        for x in range(length):
            level = np.int32(total[x] * np.float32(gain) + np.float32(offset))
            result[y, x] = min(max(level, 0), 255)


def convolve_symmetric(image: Pixels, weights: np.ndarray) -> Pixels:
    """The mean around each pixel under a square of floats that a half turn leaves unchanged."""
    image, radius = checked(image), len(weights) // 2
    if weights.shape != (2 * radius + 1,) * 2:
        raise SpecError(f"the weights must be a square with an odd side, not {weights.shape}")
    before_centre = np.rint(weights.ravel()[: weights.size // 2] * (_TOTAL / weights.sum()))
    (taps,) = before_centre.nonzero()
    padded = cv2.copyMakeBorder(image, radius, radius, radius, radius, cv2.BORDER_REFLECT_101)
    line = padded.shape[1] * 3
    down, right = np.divmod(taps, len(weights))
    # The centre is a pair of its own, at distance 0. Pairs without weight fill the last pass.
    count = (len(taps) // _PAIRS + 1) * _PAIRS
    distances, pair_weights = np.zeros(count, np.int64), np.zeros(count, np.float32)
    distances[: len(taps)] = (radius - down) * line + (radius - right) * 3
    pair_weights[: len(taps)] = before_centre[taps]
    pair_weights[len(taps)] = _TOTAL / 2 - before_centre.sum()
    result = np.empty(image.shape, np.uint8)
    source, lines = padded.ravel().astype(np.float32), result.reshape(len(image), -1)
    _sum_pairs(source, radius * (line + 3), line, distances, pair_weights, lines)
    return result


@compiled
def _sum_pairs(
    source: np.ndarray,
    first: int,
    line: int,
    distances: np.ndarray,
    weights: np.ndarray,
    result: np.ndarray,
) -> None:
    """Weigh the values at each distance before and after a pixel. Rows start at `first`."""
    length = result.shape[1]
    total = np.empty(length, np.float32)
    for y in range(len(result)):
        start = first + y * line
        total[:] = _TOTAL // 2
        for at in range(0, len(weights), _PAIRS):
            a, b, c, d = weights[at], weights[at + 1], weights[at + 2], weights[at + 3]
            a0, a1 = source[start - distances[at] :], source[start + distances[at] :]
            b0, b1 = source[start - distances[at + 1] :], source[start + distances[at + 1] :]
            c0, c1 = source[start - distances[at + 2] :], source[start + distances[at + 2] :]
            d0, d1 = source[start - distances[at + 3] :], source[start + distances[at + 3] :]
            for x in range(length):
                total[x] += (a * (a0[x] + a1[x]) + b * (b0[x] + b1[x])) + (
                    c * (c0[x] + c1[x]) + d * (d0[x] + d1[x])
                )
        for x in range(length):
            result[y, x] = min(max(np.int32(total[x] * np.float32(1 / _TOTAL)), 0), 255)


def symmetric_kernel(half: list[float], total: int) -> np.ndarray:
    """Whole weights that sum to `total`, from one side of a profile, the centre first.

    Running sums are rounded, so that thin tails keep their mass.
    """
    running = list(accumulate(reversed(half[1:]), initial=0.0))
    unit = total / (2 * running[-1] + half[0])
    side = [after - before for before, after in pairwise([round(x * unit) for x in running])]
    while side and not side[0]:
        del side[0]
    return np.array([*side, total - 2 * sum(side), *reversed(side)])


def separable(image: Pixels, kernel: np.ndarray, total: int) -> Pixels:
    """Filter rows and columns. `total`, the kernel's sum, is 256, or 128 with negative lobes."""
    taps = kernel.astype(np.float32)
    # Uneven scales keep OpenCV off its fixed-point path, whose scalar and vector ties differ.
    return cv2.sepFilter2D(image, -1, taps, taps * np.float32(1 / total**2))


def gaussian_radius(sigma: float) -> int:
    return math.ceil(3 * sigma)


def gaussian_kernel(sigma: float) -> np.ndarray:
    """One dimension, summing to 256."""
    rate = -0.5 / (sigma * sigma)
    return symmetric_kernel(
        [math.exp(rate * x * x) for x in range(gaussian_radius(sigma) + 1)], 256
    )


def gaussian_blur(image: Pixels, sigma: float) -> Pixels:
    return separable(image, gaussian_kernel(sigma), 256)


def _whole(weights: np.ndarray) -> np.ndarray:
    """Round a kernel: to float32's budget if its peak keeps four levels there, else finely."""
    share = weights / weights.sum()
    total = 900 if share.max() * 900 >= 4 else 1 << 16
    kernel = np.rint(share * total).astype(np.int32)
    top, left = kernel.any(axis=1).argmax(), kernel.any(axis=0).argmax()
    return kernel[top : len(kernel) - top, left : len(kernel) - left]


def _offsets(radius: float) -> tuple[np.ndarray, np.ndarray]:
    x = np.arange(-math.ceil(radius), math.ceil(radius) + 1.0)
    return x, x[:, None]


def disc_kernel(radius: float) -> np.ndarray:
    """A disc with a soft rim."""
    x, y = _offsets(radius)
    return _whole((snap(radius, 256) + 0.5 - np.sqrt(x * x + y * y)).clip(0, 1))


def motion_kernel(length: float, degrees: float) -> np.ndarray:
    """A centred line, one pixel wide. Its end pixels take the fraction of the length."""
    x, y = polar(1.0, degrees)
    major = max(abs(x), abs(y))
    reach = (length - 1) * major / 2
    steps = math.ceil(reach)
    full = 900 // (2 * steps + 1)
    right, down = abs(round(steps * x / major)), abs(round(steps * y / major))
    kernel = np.zeros((2 * down + 1, 2 * right + 1), np.int32)
    for step in range(-steps, steps + 1):
        weight = round(full * min(1, reach + 1 - abs(step)))
        kernel[down + round(step * y / major), right + round(step * x / major)] = weight
    return kernel


def elliptical_kernel(sigma: float, minor_sigma: float, degrees: float) -> np.ndarray:
    """A Gaussian with `sigma` along the given direction and `minor_sigma` across it."""
    (x, y), (cos, sin) = _offsets(gaussian_radius(sigma)), polar(1.0, degrees)
    along, across = (x * cos + y * sin) / sigma, (y * cos - x * sin) / minor_sigma
    return _whole(np.exp(-0.5 * (along * along + across * across)))


def bilateral(image: Pixels, sigma: float, color_sigma: float) -> Pixels:
    """Filter along rows, then along columns, out to 2 `sigma` and within the image.

    The distance between two colours is the luma of their absolute difference. OpenCV's filter
    sums floats, and so differs between CPUs.
    """
    spatial = [math.exp(-0.5 * (x / sigma) ** 2) for x in range(max(1, int(2 * sigma)) + 1)]
    kernel = symmetric_kernel(spatial, 128)  # 128 × 255 fits 16 bits
    radius = len(kernel) // 2
    likeness = np.exp(_HALF_SQUARES / (color_sigma * color_sigma))
    tables = np.rint(kernel[radius:, None] * likeness).astype(np.uint8)

    def band(rows: slice) -> Pixels:
        top = max(rows.start - radius, 0)
        part = image[top : rows.stop + radius]
        part = _along(_along(part, 1, tables), 0, tables)
        return part[rows.start - top : rows.stop - top]

    return in_bands(image, band, least=8 * radius)


def _along(image: Pixels, axis: int, tables: np.ndarray) -> Pixels:
    """One pass, on the image laid out as one row. Each pair of pixels is weighed once."""
    pixels, width = image.reshape(1, -1, 3), image.shape[1]
    values = image.ravel().astype(np.int16)
    pull = np.zeros(len(values), np.int16)
    total = np.full(pixels.shape[1], tables[0, 0], np.uint8)
    for tap in range(1, min(len(tables), image.shape[axis])):
        gap = tap if axis else tap * width
        distance = cv2.cvtColor(cv2.absdiff(pixels[:, gap:], pixels[:, :-gap]), cv2.COLOR_RGB2GRAY)
        weight = look_up(distance, tables[tap])
        if axis:  # no pair may span two rows
            weight[0, width - tap :].reshape(-1, width)[:, :tap] = 0
        total[:-gap] += weight[0]
        total[gap:] += weight[0]
        change = values[3 * gap :] - values[: -3 * gap]
        change *= _thrice(weight)
        pull[: -3 * gap] += change
        pull[3 * gap :] -= change
    values += cv2.divide(pull[None], _thrice(total[None])[None])[0]
    return values.astype(np.uint8).reshape(image.shape)


def _thrice(row: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(row, cv2.COLOR_GRAY2RGB).ravel().astype(np.int16)
