"""The distance between deep features (Zhang, Isola, Efros, Shechtman and Wang, 2018).

At each of a backbone's taps, every position's feature vector is scaled to unit length. Squared
differences are weighted by channel, averaged over space, and summed over the taps. With the
authors' channel weights this is LPIPS v0.1; with weights of 1 it is the uncalibrated distance.

>>> image = torch.rand(2, 3, 32, 32)
>>> FeatureDistance(Trunk("alex"), value_range=(0, 1)).layers(image, image).shape
torch.Size([2, 5])
"""

from collections.abc import Iterator
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from bapps.metrics.base import Metric, ValueRange
from bapps.metrics.pretrained import shipped
from bapps.metrics.trunks import Backbone, Trunk

EPSILON = 1e-10


class FeatureDistance(Metric):
    """The feature distance on any backbone.

    `weights` holds one value for each channel of each tap, in order, and is frozen until
    `weights.requires_grad_()` is called. The backbone is trained if its parameters say so.
    """

    def __init__(
        self,
        backbone: Backbone,
        weights: Tensor | None = None,
        *,
        name: str = "features",
        value_range: ValueRange | None = None,
    ) -> None:
        super().__init__(name, value_range)
        self.backbone = backbone.eval()
        self.min_size = backbone.min_size
        start = torch.ones(sum(backbone.channels)) if weights is None else weights
        self.weights = nn.Parameter(start, requires_grad=False)

    def train(self, mode: bool = True) -> Self:
        """Keep the backbone's dropout and batch statistics fixed inside a model that trains."""
        super().train(mode)
        self.backbone.eval()
        return self

    def layers(self, x: Tensor, y: Tensor) -> Tensor:
        """Return each tap's share of the distances: N×taps."""
        return self.chunked(self._layers, x, y)[0]

    def channel_differences(self, ref: Tensor, *others: Tensor) -> Tensor:
        """Return K×N×channels mean squared differences. Times `weights`, they are the distances."""
        return self.chunked(self._channel_differences, ref, *others)

    def distances(self, images: Tensor) -> Tensor:
        return self._layers(images).sum(dim=-1)

    def maps(self, images: Tensor) -> Tensor:
        size = images.shape[-2:]
        taps = self._weighted(images)
        return torch.stack(
            [functional.interpolate(tap, size, mode="bilinear") for tap in taps]
        ).sum(0)

    def squared_differences(self, images: Tensor) -> Iterator[Tensor]:
        """For images as `distances` takes them, yield each tap's K×N×h×w×C squared differences."""
        for tap in self.backbone(images.flatten(0, 1)):
            features = tap.permute(0, 2, 3, 1).unflatten(0, images.shape[:2])
            unit = features / (torch.linalg.vector_norm(features, dim=-1, keepdim=True) + EPSILON)
            yield (unit[1:] - unit[0]).square()

    def _weighted(self, images: Tensor) -> Iterator[Tensor]:
        weights = self.weights.split(list(self.backbone.channels))
        return map(torch.matmul, self.squared_differences(images), weights)

    def _layers(self, images: Tensor) -> Tensor:
        return torch.stack([tap.mean(dim=(2, 3)) for tap in self._weighted(images)], dim=-1)

    def _channel_differences(self, images: Tensor) -> Tensor:
        return torch.cat([tap.mean(dim=(2, 3)) for tap in self.squared_differences(images)], dim=-1)


def pretrained_distance(name: str, value_range: ValueRange | None = None) -> FeatureDistance:
    """Build `alex`, `vgg` or `squeeze`, with the authors' channel weights if prefixed `lpips-`."""
    trunk = name.removeprefix("lpips-")
    weights = None if trunk == name else shipped("lpips")[trunk]
    return FeatureDistance(Trunk.pretrained(trunk), weights, name=name, value_range=value_range)
