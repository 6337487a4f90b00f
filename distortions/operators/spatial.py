"""Pixels in the wrong place. Distances are in pixels, angles in degrees."""

import functools
import math
from typing import ClassVar

import cv2
import numpy as np

from distortions import exact
from distortions.images import Pixels
from distortions.operator import Aliases, Operator
from distortions.parameters import Graded, Seed, Uniform
from distortions.stream import Stream


class _Offset(Operator):
    angle = Uniform(0.0, 360.0)

    @staticmethod
    def margin(distance: float, **_: float) -> int:
        return math.ceil(distance)


class Shift(_Offset):
    """Moves the image by `distance` towards `angle`, to the nearest whole pixel."""

    aliases = Aliases("shift")
    distance = Graded(1.0, 3.5, 8, 15, 30, limits=(0, 1000))

    @staticmethod
    def apply(image: Pixels, distance: float, angle: float) -> Pixels:
        x, y = exact.polar(distance, angle)
        return exact.translate(image, round(x), round(y))


class Ghosting(_Offset):
    """Lays a copy with `opacity` over the image, moved by `distance` towards `angle`."""

    aliases = Aliases("ghosting")
    distance = Graded(1.0, 2, 4, 10, 28, limits=(0, 1000))
    opacity = Graded(0.15, 0.3, 0.45, 0.5, 0.5, limits=(0, 1))

    @staticmethod
    def apply(image: Pixels, distance: float, angle: float, opacity: float) -> Pixels:
        return exact.overlay(image, Shift.apply(image, distance, angle), opacity)


class ChromaticAberration(_Offset):
    """Moves red by `distance` towards `angle`, and blue the opposite way."""

    aliases = Aliases("chromatic aberration", "colour shift", "chromatic aberrations")
    distance = Graded(0.25, 0.65, 1.3, 4, 16, limits=(0, 1000))

    @staticmethod
    def apply(image: Pixels, distance: float, angle: float) -> Pixels:
        x, y = exact.polar(distance, angle)
        red, green, blue = cv2.split(image)
        return cv2.merge([exact.translate(red, x, y), green, exact.translate(blue, -x, -y)])


@functools.lru_cache(maxsize=1024)
def _strains(strain: float, seed: int) -> list[float]:
    """A random 2×2 matrix whose Frobenius norm is `strain`."""
    stream = Stream(seed)
    xx, xy, yx, yy = entries = [stream.uniform(-1, 1) for _ in range(4)]
    size = strain / math.sqrt(xx * xx + xy * xy + yx * yx + yy * yy)
    return [entry * size for entry in entries]


class Affine(Operator):
    """Turns, scales and shears about the centre: by a random matrix `strain` from the identity."""

    aliases = Aliases("affine warp")
    strain = Graded(0.012, 0.1, 0.26, 0.5, 0.9, limits=(0, 1))
    seed = Seed()

    @staticmethod
    def apply(image: Pixels, strain: float, seed: int) -> Pixels:
        xx, xy, yx, yy = _strains(strain, seed)
        return exact.warp_affine(image, 1 + xx, xy, yx, 1 + yy)

    @staticmethod
    def margin(strain: float, seed: int) -> int:
        # The reach grows with the image: this is how far a 64 px patch reads beyond its sides.
        xx, xy, yx, yy = _strains(strain, seed)
        return math.ceil(32 * max(xx + abs(xy), yy + abs(yx), 0)) + 1


class Homography(Operator):
    """Swings the side at `angle` towards the viewer, enlarging the centre by the share `tilt`."""

    aliases = Aliases("homography")
    tilt = Graded(0.008, 0.065, 0.22, 0.52, 1.4, limits=(0, 4))
    angle = Uniform(0.0, 360.0)

    @staticmethod
    def apply(image: Pixels, tilt: float, angle: float) -> Pixels:
        x, y = exact.polar(1.0, angle)
        gain = tilt / (abs(x) + abs(y))
        return exact.warp_perspective(image, x * gain, y * gain)


class _GridWarp(Operator):
    kernel: ClassVar[str]
    # The deviation of the grid's values for each pixel of `distance`.
    gain: ClassVar[float] = 1.0
    seed = Seed()

    @classmethod
    def apply(cls, image: Pixels, distance: float, spacing: int, seed: int) -> Pixels:
        field = exact.smooth_field(seed, image.shape, spacing, cls.kernel)
        return exact.displace(image, field, distance * cls.gain / exact.UNIT)

    @staticmethod
    def margin(distance: float, **_: float) -> int:
        return math.ceil(2 * distance)


class LinearWarp(_GridWarp):
    """Moves points `spacing` apart by about `distance`, and interpolates linearly between them."""

    aliases = Aliases("linear warp")
    kernel = "linear"
    distance = Graded(0.2, 1.3, 3.4, 7, 14, limits=(0, 100))
    spacing = Uniform(16, 32, limits=(2, 1024))


class CubicWarp(_GridWarp):
    """Moves points `spacing` apart by about `distance`, and bends smoothly between them."""

    aliases = Aliases("cubic warp")
    kernel = "cubic"
    distance = Graded(0.2, 1.3, 3.4, 7, 14, limits=(0, 100))
    spacing = LinearWarp.spacing


class ElasticWarp(_GridWarp):
    """Moves pixels by about `distance`, along noise smoothed by a Gaussian of `spacing`."""

    aliases = Aliases(imagenet_c="elastic transform")
    kernel = "gaussian"
    gain = 3.545  # smoothing divides the deviation by 2√π
    distance = Graded(0.13, 0.65, 1.5, 3.2, 8, limits=(0, 100))
    spacing = Uniform(3, 6, limits=(1, 256))


class Jitter(Operator):
    """Reads each pixel from its own random spot, up to `distance` away in x and in y."""

    aliases = Aliases(kadid="jitter")
    distance = Graded(0.22, 0.65, 1.15, 2.2, 7, limits=(0, 100))
    seed = Seed()

    @staticmethod
    def apply(image: Pixels, distance: float, seed: int) -> Pixels:
        field = exact.random_values(seed, (2, *image.shape[:2]), np.int8) | 1
        return exact.displace(image, field, distance / 128)

    @staticmethod
    def margin(distance: float, **_: float) -> int:
        return math.ceil(distance)
