"""Damage to scattered squares. `density` counts them per 64×64 pixels."""

import math

import cv2
import numpy as np

from distortions import exact
from distortions.images import Pixels, mirrored
from distortions.operator import Aliases, Operator
from distortions.parameters import Graded, Seed, Uniform


def _squares(image: Pixels, density: float, size: int, seed: int) -> list[list[int]]:
    """The top, the left and 32 random bits of each square."""
    height, width = image.shape[:2]
    count = math.ceil(density * height * width / 4096)
    spans = np.array([max(height - size, 0) + 1, max(width - size, 0) + 1, 1 << 32], np.uint64)
    return (exact.random_values(seed, (count, 3), np.uint32) * spans >> 32).tolist()


class ColorBlocks(Operator):
    """Paints squares of `size` pixels in random colours, with `opacity`."""

    aliases = Aliases(kadid="colour block", tid="local block-wise distortions")
    density = Graded(1.0, 1, 1, 3, 6, limits=(0, 64))
    size = Graded(4, 4, 4, 6, 12, limits=(1, 1000))
    opacity = Graded(0.15, 0.42, 1, 1, 1, limits=(0, 1))
    seed = Seed()

    @staticmethod
    def apply(image: Pixels, density: float, size: int, opacity: float, seed: int) -> Pixels:
        painted = image.copy()
        for top, left, bits in _squares(image, density, size, seed):
            cv2.rectangle(painted, (left, top, size, size), tuple(bits.to_bytes(4, "big")), -1)
        return exact.overlay(image, painted, opacity)


class DisplacedPatches(Operator):
    """Replaces squares of `size` pixels with others from up to `distance` away."""

    aliases = Aliases(kadid="non-eccentricity patch", tid="non-eccentricity pattern noise")
    density = Graded(2.0, 6, 12, 24, 60, limits=(0, 64))
    size = Uniform(8, 8, limits=(1, 1000))
    distance = Graded(2, 6, 10, 14, 24, limits=(1, 1000))
    seed = Seed()

    @staticmethod
    def apply(image: Pixels, density: float, size: int, distance: int, seed: int) -> Pixels:
        padded = mirrored(image, distance)
        result, span = image.copy(), 2 * distance + 1
        for top, left, bits in _squares(image, density, size, seed):
            # Any offset but the middle one, which would change nothing.
            down, right = divmod((span * span // 2 + 1 + bits % (span * span - 1)) % span**2, span)
            square = result[top : top + size, left : left + size]
            top, left = top + down, left + right
            square[:] = padded[top : top + square.shape[0], left : left + square.shape[1]]
        return result

    @staticmethod
    def margin(distance: int, **_: float) -> int:
        return distance
