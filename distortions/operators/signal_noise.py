"""Noise that depends on the image, and what removing noise leaves."""

import functools

import cv2
import numpy as np

from distortions import exact
from distortions.images import Pixels
from distortions.operator import Aliases, Operator
from distortions.parameters import Graded, Seed


class MultiplicativeNoise(Operator):
    """Multiplies each value by 1 plus Gaussian noise of deviation `sigma`."""

    aliases = Aliases(
        kadid="multiplicative noise",
        tid="multiplicative Gaussian noise",
        imagenet_c="speckle noise",
    )
    sigma = Graded(0.023, 0.054, 0.1, 0.18, 0.42, limits=(0, 2))
    seed = Seed()

    @staticmethod
    def apply(image: Pixels, sigma: float, seed: int) -> Pixels:
        def band(rows: slice) -> Pixels:
            part = image[rows]
            return _add_scaled(part, exact.white(seed, part.shape, rows.start), part, sigma)

        return exact.in_bands(image, band)


def _add_scaled(image: Pixels, field: np.ndarray, levels: Pixels, gain: float) -> Pixels:
    """Add noise whose deviation is `gain` times each value's entry in `levels`."""
    sixteenths = cv2.multiply(field, levels.astype(np.int16), scale=1 / 16)
    return exact.blend(image, 1.0, sixteenths, gain * 16 / exact.UNIT)


class MaskedNoise(Operator):
    """Adds Gaussian noise of `gain` times the local contrast, so that texture hides it."""

    aliases = Aliases(tid="masked noise")
    gain = Graded(0.25, 0.6, 1, 1.75, 4.2, limits=(0, 7))
    seed = Seed()

    @staticmethod
    def apply(image: Pixels, gain: float, seed: int) -> Pixels:
        span = cv2.morphologyEx(exact.luma(image), cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
        contrast = cv2.cvtColor(exact.gaussian_blur(span, 1.0), cv2.COLOR_GRAY2RGB)
        return _add_scaled(image, exact.white(seed, image.shape), contrast, gain / 2)

    @staticmethod
    def margin(**_: float) -> int:
        return 4


_FEW_PHOTONS = 30


def photon_counts(photons: int) -> np.ndarray:
    """For each of 256 levels, 256 equally likely counts, where white's mean is `photons`."""
    mean = np.arange(256)[:, None] * photons / 255
    z = exact.normal_quantiles(256)
    # The Cornish–Fisher expansion serves where counts are high; low ones are summed term by term.
    counts = np.floor(mean + np.sqrt(mean) * z + (z * z - 1) / 6 + 0.5)
    low = mean[mean[:, 0] < _FEW_PHOTONS]
    ratios = np.hstack([np.exp(-low), low / np.arange(1, 2 * _FEW_PHOTONS)])
    for level, cumulative in enumerate(ratios.cumprod(axis=1).cumsum(axis=1)):
        counts[level] = cumulative.searchsorted((np.arange(256) + 0.5) / 256)
    return counts


@functools.lru_cache(maxsize=256)
def _shot_table(photons: int) -> np.ndarray:
    return np.rint(np.minimum(photon_counts(photons) * 255 / photons, 255)).astype(np.uint8).ravel()


class ShotNoise(Operator):
    """Poisson noise, with white at `photons`, taken to four significant bits."""

    aliases = Aliases(imagenet_c="shot noise")
    photons = Graded(3200, 640, 200, 64, 14, limits=(1, 100_000))
    seed = Seed()

    @staticmethod
    def apply(image: Pixels, photons: int, seed: int) -> Pixels:
        step = 1 << max(photons.bit_length() - 4, 0)
        table = _shot_table(round(photons / step) * step)

        def band(rows: slice) -> Pixels:
            part = image[rows]
            index = part.astype(np.uint16)
            index <<= 8
            index |= exact.random_values(seed, part.shape, part=rows.start)
            return exact.look_up_wide(index, table)

        return exact.in_bands(image, band)


class Denoise(Operator):
    """Adds Gaussian noise of `sigma` levels, then removes it with a bilateral filter."""

    aliases = Aliases(kadid="denoise", tid="image denoising")
    sigma = Graded(1.0, 3, 9, 22, 65, limits=(0.5, 100))
    seed = Seed()

    @staticmethod
    def apply(image: Pixels, sigma: float, seed: int) -> Pixels:
        return exact.bilateral(exact.add_white_noise(image, seed, sigma), 2.0, 2.5 * sigma)

    @staticmethod
    def margin(**_: float) -> int:
        return 4
