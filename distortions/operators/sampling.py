"""Too few samples. The result returns to full size, and is laid over the image with `opacity`."""

import math

import cv2
import numpy as np

from distortions import exact
from distortions.images import Pixels, inner, mirrored
from distortions.operator import Aliases, Operator
from distortions.parameters import Choice, Graded

_FACTORS = (1, 64)


class Pixelate(Operator):
    """Replaces squares of `factor` pixels with their mean."""

    aliases = Aliases(kadid="pixelate", imagenet_c="pixelate")
    factor = Graded(1.5, 2, 2.5, 4, 8, limits=_FACTORS)
    opacity = Graded(0.3, 0.75, 1, 1, 1, limits=(0, 1))

    @staticmethod
    def apply(image: Pixels, factor: float, opacity: float) -> Pixels:
        return Rescale.apply(image, factor, opacity, "area", "nearest")


class Rescale(Operator):
    """Shrinks by `factor` with the kernel `down`, and enlarges again with `up`."""

    factor = Graded(1.2, 1.5, 2.1, 3.2, 7, limits=_FACTORS)
    opacity = Graded(0.35, 0.8, 1, 1, 1, limits=(0, 1))
    down = Choice("area", "linear", "cubic", "lanczos", also=("nearest",))
    up = Choice("linear", "cubic", "lanczos", also=("area", "nearest"))

    @staticmethod
    def apply(image: Pixels, factor: float, opacity: float, down: str, up: str) -> Pixels:
        small = exact.shrunk(image, factor, down)
        return exact.overlay(image, exact.resize(small, image.shape, up), opacity)

    @staticmethod
    def margin(factor: float, **_: object) -> int:
        return math.ceil(2 * factor)


class ChromaSubsampling(Operator):
    """Gives each square of `factor` pixels the chroma of its centre, rounded to `step` levels."""

    factor = Graded(2.0, 8, 20, 28, 40, limits=_FACTORS)
    # Subsampling alone never gets gross: a patch has only so much chroma to lose.
    step = Graded(1, 1, 1, 40, 128, limits=(1, 128))

    @staticmethod
    def apply(image: Pixels, factor: float, step: int) -> Pixels:
        rounded = np.minimum((np.arange(256) + step // 2) // step * step, 255)
        samples = exact.curve(exact.shrunk(image, factor, "nearest"), rounded)
        return exact.with_luma_of(image, exact.resize(samples, image.shape, "nearest"))

    @staticmethod
    def margin(factor: float, **_: int) -> int:
        return int(factor // 2)


class Demosaic(Operator):
    """Samples through a Bayer filter with cells of `pitch` pixels, and interpolates linearly."""

    pitch = Graded(1.0, 1, 1.2, 2, 4, limits=(1, 16))
    opacity = Graded(0.3, 0.7, 1, 1, 1, limits=(0, 1))

    @staticmethod
    def apply(image: Pixels, pitch: float, opacity: float) -> Pixels:
        seen = image if pitch == 1 else exact.shrunk(image, pitch, "linear")
        seen = mirrored(seen, 2)
        mosaic = cv2.extractChannel(seen, 1)
        mosaic[::2, ::2] = seen[::2, ::2, 0]
        mosaic[1::2, 1::2] = seen[1::2, 1::2, 2]
        developed = inner(cv2.cvtColor(mosaic, cv2.COLOR_BayerRGGB2RGB), 2)
        return exact.overlay(image, exact.resize(developed, image.shape, "linear"), opacity)

    @staticmethod
    def margin(pitch: float, **_: float) -> int:
        return math.ceil(2 * pitch)
