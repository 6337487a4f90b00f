"""Classical deblurring: with the true kernel, with a wrong estimate of it, or with none."""

from functools import cache

import cv2
import numpy as np

from distortions import Uniform, exact
from distortions.images import Pixels
from generators.corruptions import LEVELS, Corruption
from generators.solvers.base import Deblurrer

_LAPLACIAN = np.array([[0, -1, 0], [-1, 4, -1], [0, -1, 0]])
_WIENER_TOTAL = 2**16
_LONGEST_REACH = 48
# Richardson-Lucy keeps whole numbers that, times a kernel's total (under 1,024), stay below 2^24.
_LEVEL, _RATIO, _LARGEST = 32, 2048, 2**14 - 1
_DIRECT_TAPS = 49
"""Larger kernels may go through OpenCV's Fourier transform, which rounds."""


class Wiener(Deblurrer):
    """The inverse filter, held back by `balance` times the energy of the result's Laplacian."""

    balance = Uniform(0.001, 0.01, limits=(1e-5, 10))

    @staticmethod
    def reach(corruption: Corruption, balance: float) -> int:
        return 8 * corruption.radius

    @staticmethod
    def restore(degraded: Pixels, corruption: Corruption, balance: float) -> Pixels:
        return _deconvolve(degraded, corruption.kernel, balance, Wiener.reach(corruption, balance))


class WrongKernelWiener(Deblurrer):
    """Wiener's filter for a kernel that was misjudged, as blind deconvolution's often is.

    The estimate is `stretch` times the true size, and turned by `degrees`. One that is too short
    leaves streaks; one that is too long, or turned, gives ringing and ghosts.
    """

    level = Uniform(2.0, 10.0, limits=LEVELS["shake"])
    stretch = Uniform(0.6, 1.25, limits=(0.25, 2))
    degrees = Uniform(-15, 15, limits=(-180, 180))
    balance = Uniform(0.005, 0.05, limits=(1e-5, 10))

    @staticmethod
    def reach(corruption: Corruption, **_: float) -> int:
        return min(8 * corruption.radius, _LONGEST_REACH)

    @staticmethod
    def restore(
        degraded: Pixels, corruption: Corruption, stretch: float, degrees: int, balance: float
    ) -> Pixels:
        estimate = corruption.altered_kernel(stretch, degrees)
        return _deconvolve(degraded, estimate, balance, WrongKernelWiener.reach(corruption))


def _deconvolve(degraded: Pixels, kernel: np.ndarray, balance: float, reach: int) -> Pixels:
    """Apply the kernel's Wiener filter, faded out at `reach` pixels."""
    roughness, fade = _wiener_tables(reach)
    shape = (len(roughness),) * 2
    blur = np.fft.rfft2(kernel / kernel.sum(), shape)
    blur /= blur.real**2 + blur.imag**2 + balance * roughness
    taps = np.arange(-reach, reach + 1) + len(kernel) // 2
    inverse = np.fft.irfft2(blur, shape)[taps][:, taps]
    weights = np.rint(inverse * fade * _WIENER_TOTAL).astype(np.int64)
    # `convolve` lays a kernel on the image as it stands, so a true convolution needs it flipped.
    return exact.convolve(degraded, weights[::-1, ::-1])


@cache
def _wiener_tables(reach: int) -> tuple[np.ndarray, np.ndarray]:
    """The Laplacian's power, and the smooth fade that bounds what a pixel depends on."""
    offsets = np.arange(-reach, reach + 1)
    fade = (1.5 - 1.5 * np.hypot(offsets, offsets[:, None]) / (reach + 1)).clip(0, 1)
    return np.abs(np.fft.rfft2(_LAPLACIAN, (3 * reach,) * 2)) ** 2, fade * fade * (3 - 2 * fade)


class RichardsonLucy(Deblurrer):
    """Multiplies the estimate by the back-blurred ratio of what was seen to what it predicts."""

    iterations = Uniform(3, 10, limits=(1, 50))

    @staticmethod
    def reach(corruption: Corruption, iterations: int) -> int:
        return 2 * corruption.radius * iterations

    @staticmethod
    def restore(degraded: Pixels, corruption: Corruption, iterations: int) -> Pixels:
        kernel, edge = corruption.kernel.astype(np.float32), corruption.radius
        total, inner = np.float32(corruption.kernel.sum()), (slice(edge, -edge),) * 2
        estimate = degraded * np.float32(_LEVEL) + 1  # never zero, since it divides
        seen = estimate * (total * _RATIO)
        # Each step spoils a rim that is as wide as the kernel's reach, and so leaves it out.
        for _ in range(iterations):
            seen = seen[inner]
            ratio = _whole(seen / _correlate(estimate, kernel))
            estimate, seen = estimate[inner][inner], seen[inner]
            gain = _correlate(ratio, kernel[::-1, ::-1])
            estimate = _whole(estimate * gain / (total * _RATIO))
        restored = np.rint((estimate - 1) / _LEVEL).clip(0, 255).astype(np.uint8)
        return cv2.copyMakeBorder(restored, *(2 * edge * iterations,) * 4, cv2.BORDER_CONSTANT)


def _whole(values: np.ndarray) -> np.ndarray:
    return np.rint(values, out=values).clip(np.float32(1), np.float32(_LARGEST), out=values)


def _correlate(values: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    """Without the rim. It is exact on whole numbers, being done a few kernel rows at a time."""
    size = len(kernel)
    step, (height, width) = _DIRECT_TAPS // size, values.shape[:2]
    first, *others = (
        cv2.filter2D(values[top:], -1, kernel[top : top + step], anchor=(0, 0))[
            : height - size + 1, : width - size + 1
        ]
        for top in range(0, size, step)
    )
    return sum(others, first)


class UnsharpMasking(Deblurrer):
    """Adds `amount` times the detail that a Gaussian blur of the kernel's scale removes."""

    amount = Uniform(0.5, 2.5, limits=(0, 7))

    @staticmethod
    def reach(corruption: Corruption, amount: float) -> int:
        return exact.gaussian_radius(_sigma(corruption))

    @staticmethod
    def restore(degraded: Pixels, corruption: Corruption, amount: float) -> Pixels:
        blurred = exact.gaussian_blur(degraded, _sigma(corruption))
        return exact.blend(degraded, 1 + amount, blurred, -amount)


def _sigma(corruption: Corruption) -> float:
    return 0.25 + corruption.level / 2
