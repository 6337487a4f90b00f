"""Fields of random values. Gaussian ones are int16, with a standard deviation of `UNIT`."""

import functools
import math
import threading
from collections.abc import Callable
from hashlib import blake2b
from statistics import NormalDist

import cv2
import numpy as np

from distortions.exact.grid import in_bands
from distortions.exact.pointwise import blend, look_up_wide
from distortions.images import Pixels
from distortions.stream import Stream

UNIT = 256
Shape = tuple[int, ...]


class _Bits(threading.local):
    """Seeding a new bit generator takes longer than noising a patch, so each thread keeps one."""

    def __init__(self) -> None:
        self.generator = np.random.SFC64(0)


_bits = _Bits()


def random_values(seed: int, shape: Shape, dtype: type = np.uint8, part: int = 0) -> np.ndarray:
    """Evenly spread integers, independent for each `part`. NumPy keeps these raw bits stable."""
    generator, state = _bits.generator, blake2b(b"%d %d" % (seed, part), digest_size=32).digest()
    generator.state = {
        "bit_generator": "SFC64",
        "state": {"state": np.frombuffer(state, "<u8")},
        "has_uint32": 0,
        "uinteger": 0,
    }
    count = math.prod(shape)
    words = generator.random_raw(-(-count * np.dtype(dtype).itemsize // 8))
    return words.view(dtype)[:count].reshape(shape)


def normal_quantiles(count: int) -> np.ndarray:
    """The midpoints of `count` equally likely slices of the standard normal distribution."""
    quantile = NormalDist().inv_cdf
    lower = np.array([quantile((rank + 0.5) / count) for rank in range(count // 2)])
    return np.concatenate([lower, -lower[::-1]])


@functools.cache
def _normal_table() -> np.ndarray:
    return np.rint(normal_quantiles(1 << 16) * UNIT).astype(np.int16)


def white(seed: int, shape: Shape, part: int = 0) -> np.ndarray:
    ranks = random_values(seed, (1, math.prod(shape)), np.uint16, part)
    return look_up_wide(ranks, _normal_table()).reshape(shape)


def normal(seed: int, shape: Shape) -> np.ndarray:
    """White noise as float32, with a standard deviation of 1."""
    return white(seed, shape) * np.float32(1 / UNIT)


def add_noise(image: Pixels, field: np.ndarray, sigma: float) -> Pixels:
    """Add `sigma` levels of a field: an int16 one, or one from `normal`."""
    if field.dtype.kind == "f":
        field = np.rint(field * UNIT).astype(np.int16)
    return blend(image, 1.0, field, sigma / UNIT)


def add_white_noise(image: Pixels, seed: int, sigma: float, gray: bool = False) -> Pixels:
    def band(rows: slice) -> Pixels:
        part = image[rows]
        field = white(seed, part.shape[:2] if gray else part.shape, rows.start)
        return add_noise(part, cv2.merge([field] * 3) if gray else field, sigma)

    return in_bands(image, band)


# These share no factor, so the sum of two tiles repeats only after 33,600 pixels.
_TILE_SIDES = (192, 175)
Spectrum = Callable[[np.ndarray, float], np.ndarray]


@functools.cache
def _white_spectrum(side: int) -> tuple[np.ndarray, np.ndarray]:
    """The transform of a tile of white noise, and its magnitudes."""
    transform = np.fft.rfft2(white(side, (3, side, side)).astype(np.float64))
    return transform, np.abs(transform) + 1e-9


@functools.lru_cache(maxsize=64)
def _tile(side: int, spectrum: Spectrum, shape: float) -> np.ndarray:
    """A periodic field with half the variance, laid twice each way so that patches are slices."""
    frequency = np.hypot(np.fft.fftfreq(side)[:, None], np.fft.rfftfreq(side))
    frequency[0, 0] = 1
    gain = np.sqrt(spectrum(frequency, shape))
    gain[0, 0] = 0
    # Every image reuses this tile, so only its phases are random, and its spectrum is exact.
    phases, magnitudes = _white_spectrum(side)
    field = np.fft.irfft2(phases * (gain / magnitudes), (side, side))
    field *= UNIT / math.sqrt(2) / field.std()
    return np.tile(np.dstack(list(np.rint(field).astype(np.int16))), (2, 2, 1))


def spectral(
    seed: int, size: Shape, spectrum: Spectrum, shape: float, origin: tuple[int, int] = (0, 0)
) -> np.ndarray:
    """H×W×3 Gaussian noise whose power is `spectrum(cycles per pixel, shape)`.

    It is the sum of two tiles at random offsets, which spares a Fourier transform per image.
    So its spectrum holds down to 1/192 cycles a pixel, and it is correlated at the tiles' sides.
    The field is endless, and the result is its box with the (top, left) corner `origin`.
    """
    stream, (height, width) = Stream(seed), size[:2]
    layers = []
    for side in _TILE_SIDES:
        top, left = divmod(stream.integer(side * side), side)
        layer = _tile(side, spectrum, shape)[
            (top + origin[0]) % side :, (left + origin[1]) % side :
        ]
        if max(height, width) > side:
            layer = layer[: min(side, height), : min(side, width)]
            below, beside = height - layer.shape[0], width - layer.shape[1]
            layer = cv2.copyMakeBorder(layer, 0, below, 0, beside, cv2.BORDER_WRAP)
        layers.append(layer[:height, :width])
    return cv2.add(layers[0], layers[1])


def power_law(frequency: np.ndarray, exponent: float) -> np.ndarray:
    return frequency**-exponent
