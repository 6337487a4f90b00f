"""Noise, and what removing it leaves. Unless an operator says otherwise, `sigma` is in levels."""

import functools
import math

import cv2
import numpy as np

from distortions import exact
from distortions.images import Pixels, inner
from distortions.operator import Aliases, Operator
from distortions.parameters import Choice, Graded, Seed, Uniform

_SIGMAS = (0, 255)


class GaussianNoise(Operator):
    """Adds white Gaussian noise: to each channel its own, or the same to all if `gray`."""

    aliases = Aliases(
        "Gaussian white noise", "white noise", "additive Gaussian noise", "Gaussian noise"
    )
    sigma = Graded(2.5, 6, 10.5, 19, 45, limits=_SIGMAS)
    gray = Choice(False, also=(True,))
    seed = Seed()

    @staticmethod
    def apply(image: Pixels, sigma: float, gray: bool, seed: int) -> Pixels:
        return exact.add_white_noise(image, seed, sigma, gray)


class UniformNoise(Operator):
    """Adds white noise that is spread evenly within ± `amplitude`."""

    aliases = Aliases("uniform white noise")
    amplitude = Graded(4.3, 10, 18, 33, 78, limits=(0, 255))
    seed = Seed()

    @staticmethod
    def apply(image: Pixels, amplitude: float, seed: int) -> Pixels:
        gain = round(amplitude * 16) / 2048

        def band(rows: slice) -> Pixels:
            values = exact.random_values(seed, image[rows].shape, part=rows.start)
            return exact.blend(image[rows], 1.0, values, gain, -127.5 * gain)

        return exact.in_bands(image, band)


class ColoredNoise(Operator):
    """Adds Gaussian noise of power 1 / f^`exponent`, from violet (-2) to brown (2)."""

    aliases = Aliases("Gaussian coloured noise")
    sigma = Graded(2.3, 5.5, 10, 18, 42, limits=_SIGMAS)
    exponent = Choice(-2.0, -1.5, -0.5, 0.5, 1.5, 2.0, also=(-1.0, 0.0, 1.0))
    seed = Seed()

    @staticmethod
    def apply(image: Pixels, sigma: float, exponent: float, seed: int) -> Pixels:
        field = exact.spectral(seed, image.shape, exact.power_law, exponent)
        return exact.add_noise(image, field, sigma)


class PinkNoise(Operator):
    """Adds Gaussian noise whose power falls as 1 / f."""

    aliases = Aliases("Gaussian pink noise")
    sigma = Graded(1.9, 4.3, 8, 15, 36, limits=_SIGMAS)
    seed = Seed()

    @staticmethod
    def apply(image: Pixels, sigma: float, seed: int) -> Pixels:
        return ColoredNoise.apply(image, sigma, 1.0, seed)


class BlueNoise(Operator):
    """Adds Gaussian noise whose power rises with f."""

    aliases = Aliases("Gaussian blue noise")
    sigma = Graded(3.0, 7, 13, 23, 50, limits=_SIGMAS)
    seed = Seed()

    @staticmethod
    def apply(image: Pixels, sigma: float, seed: int) -> Pixels:
        return ColoredNoise.apply(image, sigma, -1.0, seed)


def _above(frequency: np.ndarray, cutoff: float) -> np.ndarray:
    return (frequency > cutoff).astype(np.float64)


class HighFrequencyNoise(Operator):
    """Adds Gaussian noise with no power under 0.33 cycles per pixel."""

    aliases = Aliases(tid="high frequency noise")
    sigma = Graded(4.0, 10, 17, 29, 60, limits=_SIGMAS)
    seed = Seed()

    @staticmethod
    def apply(image: Pixels, sigma: float, seed: int) -> Pixels:
        return exact.add_noise(image, exact.spectral(seed, image.shape, _above, 0.33), sigma)


class CorrelatedNoise(Operator):
    """Adds white Gaussian noise that was averaged over squares of `grain` pixels."""

    aliases = Aliases(tid="spatially correlated noise")
    sigma = Graded(1.5, 3.6, 6.5, 12, 30, limits=_SIGMAS)
    grain = Uniform(2, 4, limits=(2, 8))
    seed = Seed()

    @staticmethod
    def apply(image: Pixels, sigma: float, grain: int, seed: int) -> Pixels:
        height, width = image.shape[:2]
        field = exact.white(seed, (height + 2 * grain, width + 2 * grain, 3))
        sums = inner(cv2.boxFilter(field, -1, (grain, grain), normalize=False), grain)
        return exact.add_noise(image, sums, sigma / grain)


class ChromaNoise(Operator):
    """Adds white Gaussian noise to the colour components, and keeps luma."""

    aliases = Aliases(
        kadid="white noise in colour component", tid="additive noise in colour components"
    )
    sigma = Graded(4.0, 10, 18, 32, 75, limits=_SIGMAS)
    seed = Seed()

    @staticmethod
    def apply(image: Pixels, sigma: float, seed: int) -> Pixels:
        return exact.with_luma_of(image, exact.add_white_noise(image, seed, sigma))


class Checkerboard(Operator):
    """Adds and subtracts `amplitude` in alternate squares of `cell` pixels."""

    aliases = Aliases("checkerboard")
    amplitude = Graded(2.0, 6, 12, 24, 60, limits=(0, 255))
    cell = Uniform(1, 4, limits=(1, 64))

    @staticmethod
    def apply(image: Pixels, amplitude: float, cell: int) -> Pixels:
        height, width = image.shape[:2]
        stripe = (b"\0" * 3 * cell + b"\2" * 3 * cell) * (width // (2 * cell) + 2)
        period = stripe[: 3 * width] * cell + stripe[3 * cell : 3 * (cell + width)] * cell
        board = np.frombuffer(period * (height // (2 * cell) + 1), np.uint8, image.size)
        return exact.blend(image, 1.0, board.reshape(image.shape), amplitude, -amplitude)


class ImpulseNoise(Operator):
    """Sets about `share` of the values to 0 or 255."""

    aliases = Aliases(kadid="impulse noise", tid="impulse noise", imagenet_c="impulse noise")
    share = Graded(0.0001, 0.0011, 0.005, 0.018, 0.08, limits=(0, 0.9))
    seed = Seed()

    @staticmethod
    def apply(image: Pixels, share: float, seed: int) -> Pixels:
        # More places are drawn than should change, because some are drawn twice.
        throws = math.ceil(-math.log1p(-share) * image.size)
        words = exact.random_values(seed, (throws,), np.uint64)
        places = ((words >> 32) * image.size >> 32).view(np.int64)
        result = image.copy()
        result.put(places, (words.astype(np.uint8) & 1) * 255)
        return result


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
