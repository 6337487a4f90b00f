"""The distance between deep features (Zhang, Isola, Efros, Shechtman and Wang, 2018).

At each of a backbone's taps, every position's feature vector is scaled to unit length. Squared
differences are weighted by channel, averaged over space, and summed over the taps. With the
authors' channel weights this is LPIPS v0.1; with weights of 1 it is the uncalibrated distance.

>>> image = torch.rand(2, 3, 32, 32)
>>> FeatureDistance(Trunk("alex"), value_range=(0, 1)).layers(image, image).shape
torch.Size([2, 5])
"""

from collections.abc import Iterator, Sequence
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from bapps.metrics.base import Images, Metric, ValueRange
from bapps.metrics.modes import at_least_single, is_recording
from bapps.metrics.pretrained import shipped
from bapps.metrics.trunks import REACH, STRIDE, Backbone, Trunk

EPSILON = 1e-10
# In pixels. VGG's features take about a kilobyte for each pixel of a pair.
LARGEST_PART = 2**21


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
        self.chunk_pixels = backbone.chunk_pixels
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

    def distances(self, images: Images) -> Tensor:
        return self._layers(images).sum(dim=-1)

    def maps(self, images: Images) -> Tensor:
        size = images[0].shape[-2:]
        taps = [functional.interpolate(tap, size, mode="bilinear") for tap in self._local(images)]
        return torch.stack(taps).sum(dim=0)

    def squared_differences(self, images: Images) -> Iterator[Tensor]:
        """For images as `distances` takes them, yield each tap's K×N×h×w×C squared differences."""
        for tap in self.backbone.tapped(images):
            yield torch.stack(_squared_differences([maps.permute(0, 2, 3, 1) for maps in tap]))

    def _local(self, images: Images) -> list[Tensor]:
        """Return each tap's K×N×h×w distances. Overlapping halves give the same in less memory."""
        height, width = images[0].shape[2:]
        strides = self.backbone.strides
        if not strides or is_recording() or height * width <= LARGEST_PART:
            return list(self._local_at_once(images))
        axis = 2 if height > width else 3
        cut = max(height, width) // (2 * STRIDE) * STRIDE
        before = self._local([batch.tensor_split([cut + REACH], axis)[0] for batch in images])
        after = self._local([batch.tensor_split([cut - REACH], axis)[1] for batch in images])
        return [
            torch.cat([a.narrow(axis, 0, cut // s), b.tensor_split([REACH // s], axis)[1]], axis)
            for a, b, s in zip(before, after, strides, strict=True)
        ]

    def _local_at_once(self, images: Images) -> Iterator[Tensor]:
        weights = self.weights.split(list(self.backbone.channels))
        for tap, weight in zip(self.backbone.tapped(images), weights, strict=True):
            squares = _squared_differences([maps.permute(0, 2, 3, 1) for maps in tap])
            yield torch.stack([(values * weight).sum(dim=-1) for values in squares])

    def _layers(self, images: Images) -> Tensor:
        return torch.stack([tap.mean(dim=(2, 3)) for tap in self._local(images)], dim=-1)

    def _channel_differences(self, images: Images) -> Tensor:
        return torch.cat([tap.mean(dim=(2, 3)) for tap in self.squared_differences(images)], dim=-1)


def _squared_differences(features: Sequence[Tensor]) -> list[Tensor]:
    """Compare channels-last features with the first of them, each scaled to unit length."""
    first, *others = (
        maps / (torch.linalg.vector_norm(maps, dim=-1, keepdim=True) + EPSILON)
        for maps in map(at_least_single, features)
    )
    return [(other - first).square() for other in others]


def pretrained_distance(name: str, value_range: ValueRange | None = None) -> FeatureDistance:
    """Build `alex`, `vgg` or `squeeze`, with the authors' channel weights if prefixed `lpips-`."""
    trunk = name.removeprefix("lpips-")
    weights = None if trunk == name else shipped("lpips")[trunk]
    return FeatureDistance(Trunk.pretrained(trunk), weights, name=name, value_range=value_range)
