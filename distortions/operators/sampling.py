"""Too few samples. The result returns to full size, and is laid over the image with `opacity`."""

import math

import cv2

from distortions import exact
from distortions.images import Pixels, inner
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
    """Gives each square of `factor` pixels the chroma of its centre."""

    factor = Graded(2.0, 6, 12, 26, 64, limits=_FACTORS)

    @staticmethod
    def apply(image: Pixels, factor: float) -> Pixels:
        return exact.with_luma_of(image, Rescale.apply(image, factor, 1.0, "nearest", "nearest"))


class Demosaic(Operator):
    """Samples through a Bayer filter with cells of `pitch` pixels, and interpolates linearly."""

    pitch = Graded(1.0, 1, 1.2, 2, 4, limits=(1, 16))
    opacity = Graded(0.3, 0.7, 1, 1, 1, limits=(0, 1))

    @staticmethod
    def apply(image: Pixels, pitch: float, opacity: float) -> Pixels:
        scene = image if pitch == 1 else exact.shrunk(image, pitch, "linear")
        scene = cv2.copyMakeBorder(scene, 2, 2, 2, 2, cv2.BORDER_REFLECT_101)
        mosaic = cv2.extractChannel(scene, 1)
        mosaic[::2, ::2] = scene[::2, ::2, 0]
        mosaic[1::2, 1::2] = scene[1::2, 1::2, 2]
        developed = inner(cv2.cvtColor(mosaic, cv2.COLOR_BayerRGGB2RGB), 2)
        return exact.overlay(image, exact.resize(developed, image.shape, "linear"), opacity)

    @staticmethod
    def margin(pitch: float, **_: float) -> int:
        return math.ceil(2 * pitch)
