"""What a run of the network keeps of its taps, and how a gradient of that returns to them.

A tap is given as one N×H×W×C array for each batch. `outs` has the same form and receives the
gradients, with `None` for a batch that needs none.
"""

import itertools
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from _bapps_common.lanes import Floats
from bapps.metrics.fast import comparison
from bapps.metrics.fast.comparison import Outs, Taps


class TapSummary(Protocol):
    def forward(self, taps: Taps) -> list[Floats]: ...

    def backward(self, taps: Taps, gradients: Sequence[Floats], outs: Outs) -> None: ...


class Features:
    """The features themselves, as N×C×H×W: tap by tap, and within a tap batch by batch."""

    def __init__(self, channels: Sequence[int]) -> None:
        self.channels = channels

    def forward(self, taps: Taps) -> list[Floats]:
        pairs = zip(taps, self.channels, strict=True)
        return [maps[..., :count].transpose(0, 3, 1, 2) for tap, count in pairs for maps in tap]

    def backward(self, taps: Taps, gradients: Sequence[Floats], outs: Outs) -> None:
        for gradient, out in zip(gradients, itertools.chain(*outs), strict=True):
            if out is not None:
                out[..., : gradient.shape[1]] = gradient.transpose(0, 2, 3, 1)
                out[..., gradient.shape[1] :] = 0


class Moments:
    """The K×N×2×channels of `FeatureDistance.moments`."""

    def __init__(self, channels: Sequence[int]) -> None:
        self.channels = channels
        self.firsts = np.cumsum([0, *channels[:-1]])

    def forward(self, taps: Taps) -> list[Floats]:
        sums = zip(comparison.power_sums(taps), self.channels, strict=True)
        joined = np.concatenate([values[..., :count] for values, count in sums], axis=-1)
        return [joined / self._divisors(taps)]

    def backward(self, taps: Taps, gradients: Sequence[Floats], outs: Outs) -> None:
        of_sums = np.split(gradients[0] / self._divisors(taps), self.firsts[1:], axis=-1)
        comparison.set_gradients(taps, of_sums, outs)

    def _divisors(self, taps: Taps) -> Floats:
        pixels = np.array([tap[0].shape[1] * tap[0].shape[2] for tap in taps], np.float32)
        return np.array([pixels, pixels**2]).repeat(self.channels, axis=1)


class Shares(Moments):
    """The K×N×taps shares of the distances, under fixed channel weights."""

    def __init__(self, channels: Sequence[int], weights: Floats) -> None:
        super().__init__(channels)
        self.weights = weights

    def forward(self, taps: Taps) -> list[Floats]:
        (moments,) = super().forward(taps)
        return [np.add.reduceat(moments[:, :, 0] * self.weights, self.firsts, axis=-1)]

    def backward(self, taps: Taps, gradients: Sequence[Floats], outs: Outs) -> None:
        of_means = gradients[0].repeat(self.channels, axis=-1) * self.weights
        super().backward(taps, [np.stack([of_means, np.zeros_like(of_means)], axis=2)], outs)
