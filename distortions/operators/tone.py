"""Changes of brightness and contrast."""

import math

import cv2
import numpy as np

from distortions import exact
from distortions.images import Pixels
from distortions.operator import Aliases, Operator
from distortions.parameters import Graded, Seed

_LEVELS = np.arange(256.0)
_LOGARITHMS = np.r_[-np.inf, np.log(_LEVELS[1:] / 255)]
_LOG_WHITE = np.full(256, math.log(255))  # NumPy adds an array sooner than a Python number.


class LightnessShift(Operator):
    """Adds `levels` to every channel."""

    aliases = Aliases("lightness shift", "mean shift", "mean shift", "brightness")
    levels = Graded(8, 30, 60, 100, 150, signed=True, limits=(-255, 255))

    @staticmethod
    def apply(image: Pixels, levels: int) -> Pixels:
        return exact.add_levels(image, [levels] * 3)


class Contrast(Operator):
    """Scales the distance from mid-grey by `factor`."""

    aliases = Aliases("contrast", "contrast change", "contrast change", "contrast")
    factor = Graded(0.92, 0.75, 0.55, 0.35, 0.2, otherwise=(1.08, 1.35, 1.8, 3, 6), limits=(0, 8))

    @staticmethod
    def apply(image: Pixels, factor: float) -> Pixels:
        return exact.scale(image, factor, 128 * (1 - factor))


class Gamma(Operator):
    """Raises values, on a scale of 0 to 1, to the power `gamma`."""

    gamma = Graded(1.1, 1.35, 1.8, 2.6, 4, otherwise=(0.9, 0.7, 0.5, 0.3, 0.15), limits=(0.02, 20))

    @staticmethod
    def apply(image: Pixels, gamma: float) -> Pixels:
        return exact.curve(image, np.exp(_LOGARITHMS * gamma + _LOG_WHITE))


def _bend(image: Pixels, slope: float) -> Pixels:
    return exact.curve(image, _LEVELS * slope / (1 + _LEVELS * ((slope - 1) / 255)))


class Brighten(Operator):
    """Lifts shadows by `gain`, on a curve that keeps black and white."""

    aliases = Aliases(kadid="brighten")
    gain = Graded(1.15, 1.6, 2.6, 5, 14, limits=(1, 100))

    @staticmethod
    def apply(image: Pixels, gain: float) -> Pixels:
        return _bend(image, gain)


class Darken(Operator):
    """Divides shadows by `loss`, on a curve that keeps black and white."""

    aliases = Aliases(kadid="darken")
    loss = Graded(1.15, 1.6, 2.6, 5, 14, limits=(1, 100))

    @staticmethod
    def apply(image: Pixels, loss: float) -> Pixels:
        return _bend(image, 1 / loss)


class Fog(Operator):
    """Veils the image with uneven white; `density` is the mean share of the veil."""

    aliases = Aliases(imagenet_c="fog")
    density = Graded(0.04, 0.12, 0.25, 0.45, 0.75, limits=(0, 1))
    seed = Seed()

    @staticmethod
    def apply(image: Pixels, density: float, seed: int) -> Pixels:
        height, width = image.shape[:2]
        clouds = exact.spectral(seed, (height // 4 + 2, width // 4 + 2), exact.power_law, 3.0)
        clouds = cv2.extractChannel(clouds, 0)
        unevenness = 150 * density * (1 - density) / exact.UNIT
        clear = exact.blend(clouds, unevenness, clouds, 0.0, 256 * (1 - density))
        clear = cv2.cvtColor(exact.resize(clear, image.shape, "linear"), cv2.COLOR_GRAY2RGB)
        shade = cv2.multiply(cv2.bitwise_not(image), clear, dst=clear, scale=1 / 256)
        return cv2.bitwise_not(shade, dst=shade)
