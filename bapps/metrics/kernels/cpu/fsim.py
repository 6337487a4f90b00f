"""Phase congruency, and FSIM."""

import numpy as np
import scipy.fft
from numpy import float32
from torch import Tensor

from bapps.metrics import fsim as definition
from bapps.metrics.base import Images, Metric
from bapps.metrics.filters import YIQ
from bapps.metrics.fsim import (
    CHROMA_CONSTANT,
    CHROMA_POWER,
    CONGRUENCY_CONSTANT,
    EPSILON,
    GRADIENT_CONSTANT,
    LEAST_WEIGHT,
    SCHARR,
)
from bapps.metrics.kernels.cpu.gmsd import fill_slopes, similarity
from bapps.metrics.kernels.cpu.pixels import RawImages, loop, measured, read_shrunk
from bapps.metrics.kernels.cpu.sharing import share, thread_count

_off_phase, _phase_energy = loop(definition.off_phase), loop(definition.phase_energy)
_YIQ = 255 * np.array(YIQ)
# The pixels are those of each batch. Less at a time would stay in the CPU's cache, but the GIL is
# held for a moment around every Fourier transform.
_PIXELS_A_JOB, _ORIENTATIONS_AT_ONCE = 2**15, 2


def fsim(metric: Metric, batches: Images) -> Tensor:
    return measured(metric, batches, _distances)


def _distances(images: list[RawImages], count: int) -> np.ndarray:
    sides = images[0].height, images[0].width
    factor = definition.shrinking(min(sides))
    height, width = (-(-side // factor) for side in sides)
    filters, gains = (part.astype(float32) for part in definition.cached_filter_bank(height, width))
    found = np.empty((len(images) - 1, count))
    step = max(1, min(_PIXELS_A_JOB // (height * width), count // thread_count()))

    def work(first: int) -> None:
        rows = len(images), min(step, count - first)
        planes = np.zeros((*rows, 4, height + 2, width + 2), float32)
        luma = np.empty((*rows, height, width), float32)
        for batch, pixels in enumerate(images):
            _fill_planes(pixels, first, factor, planes[batch], luma[batch])
        congruency = _congruency(luma.reshape(-1, height, width), filters, gains)
        _compare(planes, congruency.reshape(luma.shape), found, first)

    share(work, range(0, count, step))
    return found


def _congruency(luma: np.ndarray, filters: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Return the N×pixels phase congruency of centred planes."""
    spectra = scipy.fft.fft2(luma)
    count, pixels = len(luma), luma[0].size
    responses = np.empty((_ORIENTATIONS_AT_ONCE, count, *filters.shape[1:]), np.complex64)
    energies, finest = np.empty((2, len(filters), count, pixels), float32)
    amplitudes = np.zeros((count, pixels), float32)
    for first in range(0, len(filters), len(responses)):
        _filter(spectra, filters[first:], responses)
        parts = scipy.fft.ifft2(responses, norm="forward", overwrite_x=True).view(float32)
        parts = parts.reshape(*parts.shape[:3], -1)
        _add_orientations(parts, energies[first:], finest[first:], amplitudes)
    finest.partition((pixels - 1) // 2)
    _divide_energies(energies, finest[..., (pixels - 1) // 2] * gains[:, None], amplitudes)
    return amplitudes


@loop
def _fill_planes(
    pixels: RawImages, first: int, factor: int, planes: np.ndarray, luma: np.ndarray
) -> None:
    """Write Y, I, Q and Y's gradient magnitude with a border of zeros, and Y less its mean."""
    _, height, width = luma.shape
    for number in range(len(planes)):
        for channel in range(3):
            read_shrunk(pixels, first + number, _YIQ[channel], factor, planes[number, channel])
        plane, total = planes[number, 0], 0.0
        fill_slopes(plane, SCHARR[0], SCHARR[1], planes[number, 3])
        for value in plane.ravel():
            total += value
        mean = float32(total / (height * width))
        for line in range(height):
            for at in range(width):
                luma[number, line, at] = plane[line + 1, at + 1] - mean


@loop
def _filter(spectra: np.ndarray, filters: np.ndarray, out: np.ndarray) -> None:
    for orientation, number in np.ndindex(out.shape[:2]):
        given = spectra[number].ravel().view(float32)
        for scale in range(filters.shape[1]):
            gains = filters[orientation, scale].ravel()
            target = out[orientation, number, scale].ravel().view(float32)
            for at in range(len(gains)):
                real, imaginary = np.uintp(2 * at), np.uintp(2 * at + 1)
                target[real] = given[real] * gains[at]
                target[imaginary] = given[imaginary] * gains[at]


@loop
def _add_orientations(
    parts: np.ndarray, energy: np.ndarray, finest: np.ndarray, amplitude: np.ndarray
) -> None:
    """`parts` is by orientation, image and scale, and holds pairs of an even and an odd part."""
    pixels = energy.shape[2]
    for orientation, number in np.ndindex(parts.shape[:2]):
        all_even, all_odd, deviations = np.zeros((3, pixels), float32)
        lengths, summed = finest[orientation, number], amplitude[number]
        # The finest scale comes last, and so stays in `lengths`.
        for scale in range(parts.shape[2] - 1, -1, -1):
            pairs = parts[orientation, number, scale]
            for at in range(pixels):
                even, odd = pairs[np.uintp(2 * at)], pairs[np.uintp(2 * at + 1)]
                all_even[at] += even
                all_odd[at] += odd
                lengths[at] = np.sqrt(even * even + odd * odd)
                summed[at] += lengths[at]
        for scale in range(parts.shape[2]):
            pairs = parts[orientation, number, scale]
            for at in range(pixels):
                even, odd = pairs[np.uintp(2 * at)], pairs[np.uintp(2 * at + 1)]
                deviations[at] += _off_phase(even, odd, all_even[at], all_odd[at])
        out = energy[orientation, number]
        for at in range(pixels):
            total = np.sqrt(all_even[at] * all_even[at] + all_odd[at] * all_odd[at])
            out[at] = _phase_energy(total, deviations[at], float32(EPSILON))


@loop
def _divide_energies(energies: np.ndarray, noise: np.ndarray, amplitudes: np.ndarray) -> None:
    """Replace the amplitudes by the phase congruency."""
    orientations, count, pixels = energies.shape
    for number in range(count):
        above_noise = np.zeros(pixels, float32)
        for orientation in range(orientations):
            energy, threshold = energies[orientation, number], noise[orientation, number]
            for at in range(pixels):
                above_noise[at] += np.maximum(energy[at] - threshold, float32(0))
        for at in range(pixels):
            amplitudes[number, at] = above_noise[at] / (amplitudes[number, at] + float32(EPSILON))


@loop
def _compare(planes: np.ndarray, congruency: np.ndarray, found: np.ndarray, first: int) -> None:
    """Both arrays are by batch, and then by image."""
    _, count, height, width = congruency.shape
    for pair in range(len(found) * count):
        other, number = divmod(pair, count)
        x, y = planes[0, number], planes[other + 1, number]
        x_congruency, y_congruency = congruency[0, number], congruency[other + 1, number]
        total = weights = 0.0
        for line in range(1, height + 1):
            for at in range(1, width + 1):
                of_x, of_y = x_congruency[line - 1, at - 1], y_congruency[line - 1, at - 1]
                colour = similarity(x[1, line, at], y[1, line, at], float(CHROMA_CONSTANT))
                colour *= similarity(x[2, line, at], y[2, line, at], float(CHROMA_CONSTANT))
                local = similarity(of_x, of_y, CONGRUENCY_CONSTANT)
                local *= similarity(x[3, line, at], y[3, line, at], float(GRADIENT_CONSTANT))
                local *= abs(float32(colour)) ** float32(CHROMA_POWER)
                if colour < 0:
                    local *= np.cos(np.pi * CHROMA_POWER)
                weight = max(of_x, of_y) + LEAST_WEIGHT
                total, weights = total + (1 - local) * weight, weights + weight
        found[other, first + number] = np.maximum(0, total / weights)
