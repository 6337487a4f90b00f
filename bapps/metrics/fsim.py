"""FSIMc (Zhang, Zhang, Mou and Zhang, 2011), as the distance 1 − index.

Images are shrunk to about 256 pixels a side and taken to YIQ. At each pixel, the similarities of
phase congruency, of gradient magnitude and, to the power 0.03, of I and Q are multiplied. The index
is their mean, weighted by the larger phase congruency. On grey images it is plain FSIM.

>>> image = torch.rand(1, 3, 32, 32)
>>> FSIM("fsim", value_range=(0, 1))(image, image)
tensor([0.])
"""

import functools
import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bapps.metrics.base import Images, Similarity, Values
from bapps.metrics.filters import gradient_magnitude, length, shrink, similarity, yiq

Array = NDArray[np.floating]

WAVELENGTHS = (6, 12, 24, 48)
ORIENTATIONS = 4
RADIAL_SPREAD = math.log(0.55)
ANGULAR_SPREAD = math.pi / ORIENTATIONS / 1.2
# The Rayleigh mean plus two deviations, over Kovesi's empirical correction.
NOISE_MARGIN = (math.sqrt(math.pi / 2) + 2 * math.sqrt(2 - math.pi / 2)) / 1.7
CONGRUENCY_CONSTANT, GRADIENT_CONSTANT, CHROMA_CONSTANT = 0.85, 160, 200
CHROMA_POWER = 0.03
SCHARR = 3 / 16, 10 / 16
EPSILON = 1e-4
# Flat images have no phase congruency anywhere. This weights their pixels equally.
LEAST_WEIGHT = 1e-8


def _frequencies(size: int) -> Array:
    """Kovesi's grid, which reaches ±0.5 for odd sizes too."""
    return np.fft.fftfreq(size) * size / (size - size % 2)


def _filter_bank(height: int, width: int) -> tuple[Array, Array]:
    """Return the orientations×scales×H×W log-Gabor filters, and each orientation's noise gain."""
    vertical, horizontal = _frequencies(height)[:, None], _frequencies(width)
    radius = np.hypot(vertical, horizontal)
    scaled = np.maximum(radius, 1e-30) * np.array(WAVELENGTHS)[:, None, None]
    radial = np.exp(-(np.log(scaled) ** 2) / (2 * RADIAL_SPREAD**2)) / (1 + (radius / 0.45) ** 30)
    directions = np.arange(ORIENTATIONS)[:, None, None] * math.pi / ORIENTATIONS
    turn = (np.arctan2(-horizontal, vertical) - directions + math.pi) % math.tau - math.pi
    filters = np.exp(-(turn**2) / (2 * ANGULAR_SPREAD**2))[:, None] * radial

    # The median amplitude at the finest scale tells the noise power, and that the summed energy.
    finest = (filters[:, 0] ** 2).sum(axis=(1, 2))
    summed = (np.fft.ifft2(filters.sum(axis=1), norm="ortho").real ** 2).sum(axis=(1, 2))
    return filters / (height * width), NOISE_MARGIN * np.sqrt(summed / finest / math.log(2))


cached_filter_bank = functools.lru_cache(maxsize=4)(_filter_bank)


def off_phase(even: Values, odd: Values, all_even: Values, all_odd: Values) -> Values:
    """Return how far one scale's response is out of phase with the sum over all scales."""
    return abs(even * all_odd - odd * all_even)


def phase_energy(total: Values, all_off_phase: Values, epsilon: float) -> Values:
    """Return Kovesi's local energy, from the summed response's length and the summed deviations."""
    return (total * total - all_off_phase) / (total + epsilon)


def phase_congruency(luma: Tensor) -> Tensor:
    """Return Kovesi's phase congruency, from 0 to 1, of N×H×W planes on a scale of 255."""
    # The filters are NumPy's work, so that an exported graph holds them as constants.
    bank = _filter_bank if torch.compiler.is_compiling() else cached_filter_bank
    filters, noise_gains = (torch.as_tensor(a).to(luma) for a in bank(*map(int, luma.shape[1:])))
    centred = luma - luma.mean(dim=(1, 2), keepdim=True)
    spectrum = torch.view_as_real(torch.fft.fft2(centred))
    filtered = torch.view_as_complex(spectrum[:, None, None] * filters[..., None])
    even, odd = torch.view_as_real(torch.fft.ifft2(filtered, norm="forward")).unbind(dim=-1)
    amplitude = length(even, odd)
    all_even, all_odd = even.sum(dim=2), odd.sum(dim=2)
    deviations = off_phase(even, odd, all_even[:, :, None], all_odd[:, :, None]).sum(dim=2)
    energy = phase_energy(length(all_even, all_odd), deviations, EPSILON)
    noise = _median(amplitude[:, :, 0].flatten(2)) * noise_gains
    return (energy - noise[..., None, None]).relu_().sum(dim=1) / (
        amplitude.sum(dim=(1, 2)) + EPSILON
    )


def _median(values: Tensor) -> Tensor:
    """The lower median along the last axis."""
    middle = (int(values.shape[-1]) - 1) // 2
    return values.topk(middle + 1, largest=False).values[..., -1]  # ONNX has no median


def shrinking(side: int) -> int:
    """The whole factor that brings the shorter side nearest to 256 pixels."""
    return max(1, int(side / 256 + 0.5))


class FSIM(Similarity):
    min_size = 8
    chunk_pixels = 2**16

    def distances(self, images: Images) -> Tensor:
        factor = shrinking(min(images[0].shape[2:]))
        planes = torch.stack([yiq(shrink(batch, factor)) for batch in images])
        luma, chroma = planes[:, :, 0], planes[:, :, 1:]
        congruency = torch.stack([phase_congruency(batch) for batch in luma])
        slopes = gradient_magnitude(luma, *SCHARR)
        colour = torch.mul(*similarity(chroma[0], chroma[1:], CHROMA_CONSTANT).unbind(dim=2))
        # The real part of the power, as in the authors' code: the base may be negative.
        colour = colour.abs().clamp_min(1e-12) ** CHROMA_POWER * torch.where(
            colour < 0, math.cos(math.pi * CHROMA_POWER), 1.0
        )
        local = (
            similarity(congruency[0], congruency[1:], CONGRUENCY_CONSTANT)
            * similarity(slopes[0], slopes[1:], GRADIENT_CONSTANT)
            * colour
        )
        weights = torch.maximum(congruency[0], congruency[1:]) + LEAST_WEIGHT
        return ((1 - local) * weights).sum(dim=(2, 3)) / weights.sum(dim=(2, 3))
