"""What a backbone's torch modules share with the compiled loops that stand in for them."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from bapps.metrics.modes import at_least_single

# Added to the length of a feature vector before LPIPS divides by it.
EPSILON = 1e-10
HANN = (0.25, 0.5, 0.25)
# Keeps the gradient of L2 pooling's root finite.
LEAST_POWER = 1e-12


class L2Pool(nn.Module):
    """The pooling of DISTS: the root of the mean square under a 3×3 Hann window."""

    kernel_size, stride, padding, ceil_mode = 3, 2, 1, False

    def forward(self, maps: Tensor) -> Tensor:
        squares, channels = at_least_single(maps).square(), int(maps.shape[1])
        hann = squares.new_tensor(HANN)
        window = torch.outer(hann, hann).repeat(channels, 1, 1, 1)
        power = functional.conv2d(squares, window, None, self.stride, self.padding, groups=channels)
        return (power + LEAST_POWER).sqrt().to(maps.dtype)


BlueprintStage = tuple[nn.Conv2d, ...] | nn.MaxPool2d | L2Pool
"""A pooling layer, or convolutions of one input whose outputs are joined and pass a ReLU."""


class Blueprint(NamedTuple):
    """A backbone as a chain of stages, for images that are normalised by `mean` and `std`."""

    mean: Sequence[float]
    std: Sequence[float]
    stages: Sequence[BlueprintStage]
    taps: Sequence[int]  # the number of stages before each tap

    def parameters(self) -> list[Tensor]:
        """The weights and the bias of each convolution, in order."""
        layers = [layer for stage in self.stages if isinstance(stage, tuple) for layer in stage]
        return [getattr(layer, name) for layer in layers for name in ("weight", "bias")]
