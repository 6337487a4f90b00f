"""Phase congruency, and FSIM."""

from typing import NamedTuple

import numpy as np
import scipy.fft
from numpy import float32

from bapps.metrics import formulas
from bapps.metrics.cores import share
from bapps.metrics.fused import RawImages
from bapps.metrics.fused.gmsd import fill_slopes, similarity
from bapps.metrics.fused.reading import loop, read_shrunk

_off_phase, _phase_energy = loop(formulas.off_phase), loop(formulas.phase_energy)
# Pixels of the planes that are filtered at a time, so that their responses stay in the CPU's cache.
_PIXELS_AT_ONCE = 2**14


class Constants(NamedTuple):
    """The numbers of the definition in `metrics.fsim`."""

    corner: float
    middle: float
    congruency: float
    gradient: float
    chroma: float
    chroma_power: float
    epsilon: float
    least_weight: float


def distances(
    images: list[RawImages],
    count: int,
    factor: int,
    yiq: np.ndarray,
    bank: tuple[np.ndarray, np.ndarray],
    constants: Constants,
) -> np.ndarray:
    """Return the K×N distances. `bank` has the filters, and each orientation's noise gain."""
    filters, noise_gains = (part.astype(float32) for part in bank)
    found, step = np.empty((len(images) - 1, count)), max(1, _PIXELS_AT_ONCE // filters[0, 0].size)

    def features(pixels: RawImages, first: int) -> tuple[np.ndarray, np.ndarray]:
        height, width = filters.shape[2:]
        planes = np.zeros((min(step, count - first), 4, height + 2, width + 2), float32)
        _fill_planes(pixels, first, yiq, factor, constants, planes)
        return planes, _congruency(planes[:, 0, 1:-1, 1:-1], filters, noise_gains, constants)

    def work(first: int) -> None:
        of_reference = features(images[0], first)
        for other, row in zip(images[1:], found, strict=True):
            _compare(*of_reference, *features(other, first), constants, row[first:])

    share(work, range(0, count, step))
    return found


def _congruency(
    luma: np.ndarray, filters: np.ndarray, noise_gains: np.ndarray, constants: Constants
) -> np.ndarray:
    spectra = scipy.fft.fft2(luma - luma.mean(axis=(1, 2), keepdims=True))
    count, pixels = len(luma), luma[0].size
    energies, amplitudes = np.zeros((2, count, pixels), float32)
    energy, finest = np.empty((2, count, pixels), float32)
    for of_scales, gain in zip(filters, noise_gains, strict=True):
        responses = scipy.fft.ifft2(spectra[:, None] * of_scales, norm="forward", overwrite_x=True)
        parts = responses.view(float32).reshape(count, len(of_scales), -1)
        _add_orientation(parts, float32(constants.epsilon), energy, finest, amplitudes)
        finest.partition((pixels - 1) // 2)
        energies += np.maximum(energy - gain * finest[:, (pixels - 1) // 2, None], 0)
    return (energies / (amplitudes + constants.epsilon)).reshape(luma.shape)


@loop
def _fill_planes(
    pixels: RawImages,
    first: int,
    yiq: np.ndarray,
    factor: int,
    constants: Constants,
    out: np.ndarray,
) -> None:
    """Y, I, Q and the gradient magnitude of Y, each with a border of zeros."""
    for number in range(len(out)):
        for channel in range(3):
            read_shrunk(pixels, first + number, yiq[channel], factor, out[number, channel])
        fill_slopes(out[number, 0], constants.corner, constants.middle, out[number, 3])


@loop
def _add_orientation(
    parts: np.ndarray, epsilon: float, energy: np.ndarray, finest: np.ndarray, amplitude: np.ndarray
) -> None:
    """`parts` has each image's and scale's responses, as pairs of the even and the odd part."""
    pixels = energy.shape[1]
    for number in range(len(parts)):
        all_even, all_odd, deviations = np.zeros((3, pixels), float32)
        lengths, summed = finest[number], amplitude[number]
        # The finest scale comes last, and so stays in `lengths`.
        for scale in range(parts.shape[1] - 1, -1, -1):
            pairs = parts[number, scale]
            for at in range(pixels):
                even, odd = pairs[np.uintp(2 * at)], pairs[np.uintp(2 * at + 1)]
                all_even[at] += even
                all_odd[at] += odd
                lengths[at] = np.sqrt(even * even + odd * odd)
                summed[at] += lengths[at]
        for scale in range(parts.shape[1]):
            pairs = parts[number, scale]
            for at in range(pixels):
                even, odd = pairs[np.uintp(2 * at)], pairs[np.uintp(2 * at + 1)]
                deviations[at] += _off_phase(even, odd, all_even[at], all_odd[at])
        for at in range(pixels):
            total = np.sqrt(all_even[at] * all_even[at] + all_odd[at] * all_odd[at])
            energy[number, at] = _phase_energy(total, deviations[at], epsilon)


@loop
def _compare(
    x: np.ndarray,
    x_congruency: np.ndarray,
    y: np.ndarray,
    y_congruency: np.ndarray,
    constants: Constants,
    found: np.ndarray,
) -> None:
    power = float32(constants.chroma_power)
    for number in range(len(x)):
        total = weights = 0.0
        for line, at in np.ndindex(x_congruency.shape[1:]):
            a, b = x[number, :, line + 1, at + 1], y[number, :, line + 1, at + 1]
            first, second = x_congruency[number, line, at], y_congruency[number, line, at]
            colour = similarity(a[1], b[1], constants.chroma)
            colour *= similarity(a[2], b[2], constants.chroma)
            local = similarity(first, second, constants.congruency)
            local *= similarity(a[3], b[3], constants.gradient) * abs(float32(colour)) ** power
            if colour < 0:
                local *= np.cos(np.pi * constants.chroma_power)
            weight = max(first, second) + constants.least_weight
            total, weights = total + (1 - local) * weight, weights + weight
        found[number] = np.maximum(0, total / weights)
