"""Judging generators by what they do to a fixed set of patches."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from distortions import Stream
from distortions.images import Pixels
from generators.canvas import random_canvas
from generators.corruptions import Corruption
from generators.networks.exact import ExactNetwork
from generators.networks.settings import GeneratorSettings

SPAN = (0, 64)
LEAST_CHANGE = 0.5
"""Below this RMS difference from its input, in levels, a network is the identity."""
LEAST_CONTRAST = 0.2
"""Below this share of the patches' contrast, its output is constant."""
LEAST_NOVELTY = 0.225
"""Two networks are near-duplicates if they differ by less than this share of their error."""


def rms(first: np.ndarray, second: np.ndarray) -> float:
    return math.sqrt(np.square(first.astype(np.float32) - second).mean(dtype=np.float64))


def psnr(first: np.ndarray, second: np.ndarray) -> float | None:
    """In decibels; None for equal images, since JSON has no infinity."""
    error = rms(first, second)
    return round(20 * math.log10(255 / error), 2) if error else None


class Probe:
    def __init__(self, photos: Sequence[Pixels], patches: int = 48) -> None:
        stream = Stream("probe")
        self._canvases = [random_canvas(photos, SPAN[1], stream) for _ in range(patches)]
        self.clean = np.stack([canvas(SPAN, SPAN) for canvas in self._canvases])

    def corrupted(self, settings: GeneratorSettings, span: tuple[int, int] = SPAN) -> np.ndarray:
        return np.stack(
            [
                Corruption(settings.corruption, settings.level, seed).full_size(canvas, span, span)
                for seed, canvas in enumerate(self._canvases)
            ]
        )

    def outputs(self, settings: GeneratorSettings, network: ExactNetwork) -> np.ndarray:
        inputs = self.corrupted(settings, network.reads(SPAN))
        return np.concatenate([network(patch[None], SPAN, SPAN) for patch in inputs])

    def fault(
        self, settings: GeneratorSettings, outputs: np.ndarray, others: Iterable[np.ndarray]
    ) -> str | None:
        """Why a network is of no use beside the others, if it is of none."""
        if min(rms(outputs, self.corrupted(settings)), rms(outputs, self.clean)) < LEAST_CHANGE:
            return "it copies its input"
        if outputs.std(axis=(0, 1, 2)).max() <= LEAST_CONTRAST * self.clean.std():
            return "its output is constant"
        near = LEAST_NOVELTY * rms(outputs, self.clean)
        if any(rms(outputs, other) < near for other in others):
            return "it repeats another generator"
        return None
