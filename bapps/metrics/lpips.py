"""The distance between deep features (Zhang, Isola, Efros, Shechtman and Wang, 2018).

At each of a backbone's taps, every position's feature vector is scaled to unit length. Squared
differences are weighted by channel, averaged over space, and summed over the taps. With the
authors' channel weights this is LPIPS v0.1; with weights of 1 it is the uncalibrated distance.
"""

from collections.abc import Iterable
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from bapps._support.ranges import ValueRange
from bapps.metrics.base import Images, Metric
from bapps.metrics.blueprint import EPSILON
from bapps.metrics.modes import are_concrete, at_least_single, is_recording
from bapps.metrics.pretrained import shipped
from bapps.metrics.trained_on import TrainedOn
from bapps.metrics.trunks import REACH, STRIDE, Backbone, Trunk

# In pixels. VGG's features take about a kilobyte for each pixel of a pair.
LARGEST_PART = 2**21


class FeatureDistance(Metric):
    """The LPIPS distance on any backbone.

    Args:
        backbone: The network whose features are compared. It is trained if its parameters say so.
        weights: One value for each channel of each tap, in order; by default all 1. They are
            frozen until `metric.weights.requires_grad_()` is called.
        name: What tables and error messages call the metric.
        value_range: The `(low, high)` of float images.

    Example:
        >>> image = torch.rand(2, 3, 32, 32)
        >>> FeatureDistance(Trunk("alex"), value_range=(0, 1)).layers(image, image).shape
        torch.Size([2, 5])
    """

    trained_on = TrainedOn()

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

    def shaped(self, batches: Images) -> Images:
        self.trained_on.note_use()
        return super().shaped(batches)

    def compare(self, ref: Tensor, *others: Tensor) -> Tensor:
        if type(self).distances is not FeatureDistance.distances:  # a subclass has its own
            return super().compare(ref, *others)
        return self.in_chunks(self._shares, self.checked((ref, *others))).sum(dim=-1)

    def layers(self, x: Tensor, y: Tensor) -> Tensor:
        """Return each tap's share of the distances: N×taps."""
        return self.in_chunks(self._shares, self.checked((x, y)))[0]

    def channel_differences(self, ref: Tensor, *others: Tensor) -> Tensor:
        """Return K×N×channels mean squared differences. Times `weights`, they are the distances."""
        return self.moments(ref, *others)[:, :, 0]

    def moments(self, ref: Tensor, *others: Tensor) -> Tensor:
        """Return K×N×2×channels: `channel_differences`, and their variances under dropout.

        That dropout is the paper's: half of the squared differences, before they are averaged.
        """
        return self.in_chunks(self._moments, self.checked((ref, *others)))

    def distances(self, images: Images) -> Tensor:
        self.trained_on.note_use()
        return _means(self._local(images)).sum(dim=-1)

    def maps(self, images: Images) -> Tensor:
        size = images[0].shape[-2:]
        taps = [functional.interpolate(tap, size, mode="bilinear") for tap in self._local(images)]
        return torch.stack(taps).sum(dim=0)

    def _shares(self, batches: Images) -> Tensor:
        """Return the K×N×taps shares of checked batches."""
        fixed = are_concrete(self.weights) and not self.weights.requires_grad
        blueprint = self.backbone.blueprint_for(batches) if fixed else None
        if blueprint is None or self._is_large(batches):
            return _means(self._local(self.scaled(batches)))
        from bapps.metrics.fast import running, summaries  # late, because numba is slow to import

        def in_torch(batches: Images) -> list[Tensor]:
            local = self._weighted(self.backbone.tapped_by_torch(self.scaled(batches)))
            return [_means(local)]

        summary = summaries.Shares(self.backbone.channels, self.weights.numpy())
        run = running.Run(blueprint, summary, [*map(self.range_of, batches)], in_torch)
        return run(batches)[0]

    def _moments(self, batches: Images) -> Tensor:
        def in_torch(batches: Images) -> list[Tensor]:
            taps = self.backbone.tapped_by_torch(self.scaled(batches))
            return [torch.cat([*map(_tap_moments, taps)], dim=-1)]

        blueprint = self.backbone.blueprint_for(batches)
        if blueprint is None:
            return in_torch(batches)[0]
        from bapps.metrics.fast import running, summaries

        summary = summaries.Moments(self.backbone.channels)
        run = running.Run(blueprint, summary, [*map(self.range_of, batches)], in_torch)
        return run(batches)[0]

    def _is_large(self, images: Images) -> bool:
        height, width = images[0].shape[2:]
        return bool(self.backbone.strides) and not is_recording() and height * width > LARGEST_PART

    def _local(self, images: Images) -> list[Tensor]:
        """Return each tap's K×N×h×w distances. Overlapping halves give the same in less memory."""
        if not self._is_large(images):
            return self._weighted(self.backbone.tapped(images))
        height, width = images[0].shape[2:]
        axis = 2 if height > width else 3
        cut = max(height, width) // (2 * STRIDE) * STRIDE
        before = self._local([batch.tensor_split([cut + REACH], axis)[0] for batch in images])
        after = self._local([batch.tensor_split([cut - REACH], axis)[1] for batch in images])
        return [
            torch.cat([a.narrow(axis, 0, cut // s), b.tensor_split([REACH // s], axis)[1]], axis)
            for a, b, s in zip(before, after, self.backbone.strides or (), strict=True)
        ]

    def _weighted(self, taps: Iterable[Images]) -> list[Tensor]:
        weights = self.weights.split(list(self.backbone.channels))
        return [
            torch.stack([(squares * weight).sum(dim=-1) for squares in _squared_differences(tap)])
            for tap, weight in zip(taps, weights, strict=True)
        ]


def _means(local: Iterable[Tensor]) -> Tensor:
    return torch.stack([tap.mean(dim=(2, 3)) for tap in local], dim=-1)


def _tap_moments(tap: Images) -> Tensor:
    squares = torch.stack(_squared_differences(tap)).flatten(2, 3)
    variances = squares.square().mean(dim=2) / squares.shape[2]
    return torch.stack([squares.mean(dim=2), variances], dim=2)


def _squared_differences(tap: Images) -> list[Tensor]:
    """Compare features with the first of them, each scaled to unit length: K times N×h×w×C."""
    first, *others = (
        maps / (torch.linalg.vector_norm(maps, dim=-1, keepdim=True) + EPSILON)
        for maps in (at_least_single(batch.permute(0, 2, 3, 1)) for batch in tap)
    )
    return [(other - first).square() for other in others]


def pretrained_distance(name: str, value_range: ValueRange | None = None) -> FeatureDistance:
    """Build `alex`, `vgg` or `squeeze`, with the authors' channel weights if prefixed `lpips-`."""
    trunk = name.removeprefix("lpips-")
    weights = None if trunk == name else shipped("lpips")[trunk]
    return FeatureDistance(Trunk.pretrained(trunk), weights, name=name, value_range=value_range)
