"""Convolution with integer kernels, and the kernels. Borders are mirrored."""

import math
from itertools import accumulate, pairwise

import cv2
import numpy as np

from _bapps_common.compiled import compiled
from distortions.errors import SpecError
from distortions.exact.compiling import is_large
from distortions.exact.grid import polar, snap
from distortions.images import Pixels

# Up to this total weight, float32 errs by a fraction of the distance to the nearest tie.
_FLOAT32_WEIGHT = 1024
# With more taps than this, OpenCV's Fourier transform is faster than a loop over them.
_MOST_LOOPED_TAPS = 128


def convolve(image: Pixels, kernel: np.ndarray) -> Pixels:
    """The mean around each pixel, weighted by a 2-D kernel of integers and rounded half up.

    OpenCV takes large kernels through a Fourier transform, which is never exact. But the true
    result is a multiple of 1 / total, so a nudge of a quarter or half of that clears every tie.
    """
    if kernel.dtype.kind not in "iu":
        raise SpecError("a kernel holds integers: scale and round it")
    total = int(kernel.sum())
    nudge = 0.0 if total % 2 else 0.5 / total
    if np.abs(kernel).sum() <= _FLOAT32_WEIGHT:
        if is_large(image.shape) and np.count_nonzero(kernel) <= _MOST_LOOPED_TAPS:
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
