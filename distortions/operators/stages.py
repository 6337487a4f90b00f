"""The stages of Real-ESRGAN's degradation that no other operator provides.

They have physical parameters only: the `realesrgan` preset draws them.
"""

import functools
import math

import cv2
import numpy as np

from distortions import exact
from distortions.images import Pixels
from distortions.operator import Operator
from distortions.operators.signal_noise import photon_counts
from distortions.parameters import Choice, Seed, Uniform

_RADIUS = Uniform(3, 10, limits=(1, 15))


class ShapedBlur(Operator):
    """Blurs by `sigma` along `angle` and `cross_sigma` across it, within `radius` pixels.

    With q the squared distance in deviations, a "gaussian" `profile` weighs by exp(-q^beta / 2),
    which is the generalised Gaussian, and a "plateau" by 1 / (1 + q^beta).
    """

    profile = Choice("gaussian", "plateau")
    sigma = Uniform(0.2, 3.0, limits=(0.1, 20))
    cross_sigma = Uniform(0.2, 3.0, limits=(0.1, 20))
    angle = Uniform(0.0, 180.0, limits=(0, 360))
    beta = Uniform(1.0, 2.0, limits=(0.25, 8))
    radius = _RADIUS

    @staticmethod
    def apply(
        image: Pixels,
        profile: str,
        sigma: float,
        cross_sigma: float,
        angle: float,
        beta: float,
        radius: int,
    ) -> Pixels:
        x, (cos, sin) = np.arange(-radius, radius + 1.0), exact.polar(1.0, angle)
        y = x[:, None]
        along, across = (x * cos + y * sin) / sigma, (y * cos - x * sin) / cross_sigma
        power = (along * along + across * across) ** beta
        weights = np.exp(-0.5 * power) if profile == "gaussian" else 1 / (1 + power)
        return exact.convolve_symmetric(image, weights)

    @staticmethod
    def margin(radius: int, **_: object) -> int:
        return radius


class SincFilter(Operator):
    """Cuts off frequencies above `cutoff` times the highest, alike in all directions."""

    cutoff = Uniform(0.3333, 1.0, limits=(0.05, 1))
    radius = _RADIUS

    @staticmethod
    def apply(image: Pixels, cutoff: float, radius: int) -> Pixels:
        from scipy.special import j1  # slow to import, and only needed here

        x = np.arange(-radius, radius + 1.0)
        phase = math.pi * cutoff * np.sqrt(x * x + x[:, None] ** 2)
        phase[radius, radius] = 1e-9  # J1(t) / t has a limit at 0
        return exact.convolve_symmetric(image, j1(phase) / phase)

    @staticmethod
    def margin(radius: int, **_: object) -> int:
        return radius


class Resize(Operator):
    """Resizes to `scale` times the size at which the recipe began.

    In this first version, which `realesrgan` draws, `cubic` stands for `aliased_cubic`.
    """

    scale = Uniform(0.25, 1.0, limits=(0.01, 2))
    kernel = Choice("area", "linear", "cubic")
    resizes = True

    @staticmethod
    def apply(image: Pixels, full_size: tuple[int, int], scale: float, kernel: str) -> Pixels:
        kernel = "aliased_cubic" if kernel == "cubic" else kernel
        return ResizeWithUsualKernels.apply(image, full_size, scale, kernel)

    @staticmethod
    def margin(**_: object) -> int:
        return 2


class ResizeWithUsualKernels(Resize, version=2):
    """Resizes to `scale` times the size at which the recipe began, as `exact.resize` does."""

    kernel = Choice("area", "linear", "cubic", also=("aliased_cubic",))

    @staticmethod
    def apply(image: Pixels, full_size: tuple[int, int], scale: float, kernel: str) -> Pixels:
        # The small addition keeps 96 × (1 / 3) from being rounded down to 31.
        size = tuple(max(int(side * scale + 1e-6), 1) for side in full_size)
        return image.copy() if size == image.shape[:2] else exact.resize(image, size, kernel)


_PHOTONS = 256


@functools.cache
def _poisson_table() -> np.ndarray:
    """For each of 256 levels, 256 equally likely errors, in sixteenths of a level."""
    errors = photon_counts(_PHOTONS) * 255 / _PHOTONS - np.arange(256)[:, None]
    return np.rint(errors * 16).astype(np.int16).ravel()


class PoissonNoise(Operator):
    """Adds `gain` times the shot noise of 256 photons: each channel's own, or luma's if `gray`."""

    gain = Uniform(0.05, 3.0, limits=(0, 16))
    gray = Choice(False, also=(True,))
    seed = Seed()

    @staticmethod
    def apply(image: Pixels, gain: float, gray: bool, seed: int) -> Pixels:
        def band(rows: slice) -> Pixels:
            levels = exact.luma(image[rows]) if gray else image[rows]
            index = levels.astype(np.uint16)
            index <<= 8
            index |= exact.random_values(seed, levels.shape, part=rows.start)
            errors = exact.look_up_wide(index, _poisson_table())
            return exact.blend(
                image[rows], 1.0, cv2.merge([errors] * 3) if gray else errors, gain / 16
            )

        return exact.in_bands(image, band)


class EdgeSharpen(Operator):
    """An unsharp mask that acts only near differences of over `threshold` levels from the blur."""

    amount = Uniform(0.5, 0.5, limits=(0, 7))
    sigma = Uniform(8.0, 8.0, limits=(0.3, 20))
    threshold = Uniform(10, 10, limits=(0, 255))

    @staticmethod
    def apply(image: Pixels, amount: float, sigma: float, threshold: int) -> Pixels:
        blurred = exact.gaussian_blur(image, sigma)
        sharp = exact.blend(image, 1 + amount, blurred, -amount)
        edges = (cv2.absdiff(image, blurred) > threshold) * np.uint8(255)
        share = exact.gaussian_blur(edges, sigma).astype(np.uint16)
        return ((sharp * share + image * (255 - share) + 127) // 255).astype(np.uint8)

    @staticmethod
    def margin(sigma: float, **_: object) -> int:
        return 2 * exact.gaussian_radius(sigma)
