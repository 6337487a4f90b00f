"""The degradation that Real-ESRGAN is trained on (Wang et al., 2021).

First come those of its stages that no other operator provides; they have physical parameters only.
The preset draws them with the ranges and chances of the authors' `train_realesrgan_x4plus.yml`.
"""

import functools
import math
from typing import Any, NamedTuple

import cv2
import numpy as np

from distortions import exact
from distortions.base import Distortion, Spec, checked_flag
from distortions.errors import inside
from distortions.images import Pixels
from distortions.operator import Operator
from distortions.operators.noise import photon_counts
from distortions.parameters import SEVERITY, Choice, Seed, Uniform
from distortions.recipe import Recipe, Step
from distortions.registry import OPERATORS
from distortions.stream import Stream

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


class _Round(NamedTuple):
    """The settings of one round of blur, resizing, noise and JPEG."""

    blur_chance: float
    largest_sigma: float
    up_down_keep: tuple[float, float, float]
    scales: tuple[float, float]
    largest_noise: float
    largest_poisson_gain: float


_FIRST = _Round(1.0, 3.0, (0.2, 0.7, 0.1), (0.15, 1.5), 30, 3.0)
_SECOND = _Round(0.8, 1.5, (0.3, 0.4, 0.3), (0.3, 1.2), 25, 2.5)
_SMALLEST_SIGMA = 0.2
_SINC_CHANCE, _FINAL_SINC_CHANCE, _GRAY_CHANCE = 0.1, 0.8, 0.4
# Each blur's profile, its largest beta (None: a plain Gaussian), and whether it is round.
_BLURS = {
    ("gaussian", None, True): 0.45,
    ("gaussian", None, False): 0.25,
    ("gaussian", 4.0, True): 0.12,
    ("gaussian", 4.0, False): 0.03,
    ("plateau", 2.0, True): 0.12,
    ("plateau", 2.0, False): 0.03,
}
_SMALLEST_BETA = {"gaussian": 0.5, "plateau": 1.0}


class Realesrgan(Distortion):
    """Two rounds of blur, resizing, noise and JPEG, and a sinc filter. It shrinks by `scale`.

    With `low_resolution` that small image is the result; otherwise it is enlarged again.
    Severity 1 is the published degradation, and a lower one weakens every stage.
    """

    name = "realesrgan"

    def __init__(self, severity: Any = 1.0, scale: int = 4, low_resolution: bool = False) -> None:
        with inside("severity"):
            self.severity, self._draw_severity = SEVERITY.given(severity)
        with inside("scale"):
            self.scale = Uniform(1, 8).check(scale)
        self.low_resolution = checked_flag("low_resolution", low_resolution)

    def spec(self) -> Spec:
        options = {"severity": self.severity, "scale": self.scale}
        return {"name": self.name, **options, "low_resolution": self.low_resolution}

    def draw(self, stream: Stream) -> Recipe:
        stages = _Stages(stream, self._draw_severity(stream, None))
        final = 1 / self.scale
        if not self.low_resolution:
            final = round(1 / stages.weakened(self.scale, 1), 4)

        stages.blur(_FIRST)
        stages.resize(stages.random_scale(_FIRST))
        stages.noise(_FIRST)
        stages.jpeg()

        stages.blur(_SECOND)
        stages.resize(round(final * stages.random_scale(_SECOND), 4))
        stages.noise(_SECOND)
        jpeg_is_last = stages.happens(0.5)
        if not jpeg_is_last:
            stages.jpeg()
        stages.resize(final)
        if stages.happens(_FINAL_SINC_CHANCE):
            stages.sinc(stages.radius(), 1 / 3)
        if jpeg_is_last:
            stages.jpeg()

        if not self.low_resolution:
            stages.add("resize", scale=1.0, kernel="cubic")
        return Recipe(tuple(stages.steps))


class _Stages:
    """Draws the steps of one recipe."""

    def __init__(self, stream: Stream, severity: float) -> None:
        self._stream, self._severity = stream, severity
        # The stages' damage adds up. Cubed, a severity is about as strong as any operator's.
        self._strength = severity * severity * severity
        self.steps: list[Step] = []

    def add(self, op: str, **values: Any) -> None:
        self.steps.append(Step(op, self._severity, OPERATORS[op].checked_values(values)))

    def happens(self, chance: float) -> bool:
        return self._stream.uniform() < chance

    def weakened(self, value: float, harmless: float) -> float:
        return round(harmless + (value - harmless) * self._strength, 4)

    def _between(self, low: float, high: float, harmless: float) -> float:
        return self.weakened(self._stream.uniform(low, high), harmless)

    def radius(self) -> int:
        """Of a kernel of 7 to 21 pixels."""
        return 3 + self._stream.integer(8)

    def blur(self, settings: _Round) -> None:
        if not self.happens(settings.blur_chance):
            return
        stream, radius = self._stream, self.radius()
        if self.happens(_SINC_CHANCE):
            self.sinc(radius, 1 / 3 if radius < 6 else 1 / 5)
            return
        profile, largest_beta, is_round = stream.choice(list(_BLURS), list(_BLURS.values()))
        sigmas = _SMALLEST_SIGMA, settings.largest_sigma, _SMALLEST_SIGMA
        sigma, beta = self._between(*sigmas), 1.0
        if largest_beta is not None:
            beta = stream.uniform(1, stream.choice((_SMALLEST_BETA[profile], largest_beta)))
        self.add(
            "shaped_blur",
            profile=profile,
            sigma=sigma,
            cross_sigma=sigma if is_round else self._between(*sigmas),
            angle=0 if is_round else round(stream.uniform(0, 180), 4),
            beta=round(beta, 4),
            radius=radius,
        )

    def sinc(self, radius: int, lowest_cutoff: float) -> None:
        self.add("sinc_filter", cutoff=self._between(lowest_cutoff, 1, 1), radius=radius)

    def random_scale(self, settings: _Round) -> float:
        smallest, largest = settings.scales
        return self._between(
            1, self._stream.choice((largest, smallest, 1), settings.up_down_keep), 1
        )

    def resize(self, scale: float) -> None:
        self.add("resize", scale=scale, kernel=self._stream.choice(("area", "linear", "cubic")))

    def noise(self, settings: _Round) -> None:
        shared = {"gray": self.happens(_GRAY_CHANCE), "seed": self._stream.seed()}
        if self.happens(0.5):
            self.add("gaussian_noise", sigma=self._between(1, settings.largest_noise, 0), **shared)
        else:
            gain = self._between(0.05, settings.largest_poisson_gain, 0)
            self.add("poisson_noise", gain=gain, **shared)

    def jpeg(self) -> None:
        self.add("jpeg", quality=round(self._between(30, 95, 100)))
