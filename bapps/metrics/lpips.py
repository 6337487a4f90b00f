"""The distance between deep features (Zhang, Isola, Efros, Shechtman and Wang, 2018).

At each of a backbone's taps, every position's feature vector is scaled to unit length. Squared
differences are weighted by channel, averaged over space, and summed over the taps. With the
authors' channel weights this is LPIPS v0.1; with weights of 1 it is the uncalibrated distance.
"""

import copy
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from bapps._support.errors import BappsError
from bapps._support.ranges import ValueRange
from bapps.metrics.base import Images, Metric
from bapps.metrics.modes import at_least_single, is_recording
from bapps.metrics.pretrained import shipped
from bapps.metrics.trained_on import TrainedOn
from bapps.metrics.trunks import REACH, STRIDE, Backbone, Trunk

# Added to the length of a feature vector before dividing by it.
EPSILON = 1e-10
# In pixels. VGG's features take about a kilobyte for each pixel of a pair.
LARGEST_PART = 2**21


class FeatureDistance(Metric):
    """The LPIPS distance on any backbone.

    Args:
        backbone: The network whose features are compared. It is trained if its parameters say so.
        weights: One value for each channel of each tap, in order; by default all 1. They are
            frozen until `metric.weights.requires_grad_()` is called. With `taps`, they may cover
            all taps or only the chosen ones.
        taps: The numbers of the backbone's taps to compare, from 0; by default all.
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
        taps: Iterable[int] | None = None,
        name: str = "features",
        value_range: ValueRange | None = None,
    ) -> None:
        super().__init__(name, value_range)
        self.backbone = backbone.eval()
        self.min_size = backbone.min_size
        self.chunk_pixels = backbone.chunk_pixels
        every = range(len(backbone.channels))
        self.taps = tuple(every) if taps is None else _chosen(taps, len(every), name)
        """The numbers of the compared taps, in the backbone's order."""
        if weights is None:
            weights = torch.ones(sum(self.channels))
        elif weights.shape != (sum(self.channels),):
            if weights.shape != (sum(backbone.channels),):
                raise BappsError(
                    f"{name} needs one weight for each of its {sum(self.channels)} channels, "
                    f"not weights shaped {tuple(weights.shape)}"
                )
            by_tap = weights.split(list(backbone.channels))
            weights = torch.cat([by_tap[tap] for tap in self.taps])
        self.weights = nn.Parameter(weights, requires_grad=False)

    @property
    def channels(self) -> list[int]:
        """The number of channels of each compared tap. `weights` has one value for each."""
        return [self.backbone.channels[tap] for tap in self.taps]

    def with_taps(self, taps: Iterable[int]) -> Self:
        """Return the metric on some of these taps, with their weights and the same backbone."""
        taps = _chosen(taps, len(self.backbone.channels), self.name)
        by_tap = dict(zip(self.taps, self.weights.detach().split(self.channels), strict=True))
        if not by_tap.keys() >= set(taps):
            raise BappsError(
                f"{self.name} has weights for the taps {list(self.taps)} only, not {list(taps)}"
            )
        fewer = copy.copy(self)  # which keeps a subclass, with all that it holds
        for key, held in vars(self).items():
            if isinstance(held, dict):  # torch's tables of parameters, modules and hooks
                vars(fewer)[key] = held.copy()
        weights = torch.cat([by_tap[tap] for tap in taps])
        fewer.taps, fewer.weights = taps, nn.Parameter(weights, self.weights.requires_grad)
        if taps != self.taps:
            fewer.name = f"{self.name}[{','.join(map(str, taps))}]"
        return fewer

    def train(self, mode: bool = True) -> Self:
        """Keep the backbone's dropout and batch statistics fixed inside a model that trains."""
        super().train(mode)
        self.backbone.eval()
        return self

    def shaped(self, batches: Images) -> Images:
        self.trained_on.note_use()
        return super().shaped(batches)

    def layers(self, x: Tensor, y: Tensor) -> Tensor:
        """Return each tap's share of the distances: N×taps."""
        return self.computed("shares", (x, y))[0]

    def channel_differences(self, ref: Tensor, *others: Tensor) -> Tensor:
        """Return K×N×channels mean squared differences. Times `weights`, they are the distances."""
        return self.moments(ref, *others)[:, :, 0]

    def moments(self, ref: Tensor, *others: Tensor) -> Tensor:
        """Return K×N×2×channels: `channel_differences`, and their variances under dropout.

        That dropout is the paper's: half of the squared differences, before they are averaged.
        """
        return self.computed("channel_moments", (ref, *others))

    def distances(self, images: Images) -> Tensor:
        self.trained_on.note_use()
        return self.shares(images).sum(dim=-1)

    def shares(self, images: Images) -> Tensor:
        """Like `distances`, but tap by tap: K×N×taps."""
        return averaged(self.by_parts(self.local, images))

    def maps(self, images: Images) -> Tensor:
        return overlaid(self.by_parts(self.local, images), images[0].shape[-2:])

    def channel_moments(self, images: Images) -> Tensor:
        """`moments`, of images as `distances` takes them."""
        by_tap = []
        for tap in self.backbone.tapped(images, self.taps):
            squares = torch.stack(_squared_differences(tap)).flatten(2, 3)
            variances = squares.square().mean(dim=2) / squares.shape[2]
            by_tap.append(torch.stack([squares.mean(dim=2), variances], dim=2))
        return torch.cat(by_tap, dim=-1)

    def local(self, images: Images) -> list[Tensor]:
        """Return each tap's K×N×h×w distances."""
        taps = self.backbone.tapped(images, self.taps)
        return [
            torch.stack([(squares * weight).sum(dim=-1) for squares in _squared_differences(tap)])
            for tap, weight in zip(taps, self.weights.split(self.channels), strict=True)
        ]

    def is_large(self, images: Images) -> bool:
        """Tell whether `by_parts` would cut these images."""
        height, width = images[0].shape[2:]
        return not is_recording() and height * width > LARGEST_PART and self.backbone.can_be_cut()

    def by_parts(self, local: Callable[[Images], list[Tensor]], images: Images) -> list[Tensor]:
        """Return `local(images)`. Overlapping halves give the same distances in less memory."""
        if not self.is_large(images):
            return local(images)
        height, width = images[0].shape[2:]
        axis = 2 if height > width else 3
        cut = max(height, width) // (2 * STRIDE) * STRIDE
        before = self.by_parts(local, [x.tensor_split([cut + REACH], axis)[0] for x in images])
        after = self.by_parts(local, [x.tensor_split([cut - REACH], axis)[1] for x in images])
        strides = [s for tap, s in enumerate(self.backbone.strides or ()) if tap in self.taps]
        return [
            torch.cat([a.narrow(axis, 0, cut // s), b.tensor_split([REACH // s], axis)[1]], axis)
            for a, b, s in zip(before, after, strides, strict=True)
        ]


def averaged(local: Sequence[Tensor]) -> Tensor:
    """Turn each tap's K×N×h×w distances into the K×N×taps shares."""
    return torch.stack([tap.mean(dim=(2, 3)) for tap in local], dim=-1)


def overlaid(local: Sequence[Tensor], size: Sequence[int]) -> Tensor:
    """Turn each tap's K×N×h×w distances into one map of this height and width."""
    return torch.stack([functional.interpolate(tap, size, mode="bilinear") for tap in local]).sum(0)


def unit_vectors(maps: Tensor) -> Tensor:
    """Turn N×C×h×w features into N×h×w×C, with each position's vector scaled to unit length."""
    vectors = at_least_single(maps.permute(0, 2, 3, 1))
    return vectors / (torch.linalg.vector_norm(vectors, dim=-1, keepdim=True) + EPSILON)


def _squared_differences(tap: Images) -> list[Tensor]:
    """Compare features with the first of them: K times N×h×w×C."""
    first, *others = map(unit_vectors, tap)
    return [(other - first).square() for other in others]


def _chosen(taps: Iterable[int], count: int, name: str) -> tuple[int, ...]:
    """Sort the numbers of taps. As in a list, −1 is the last."""
    try:
        # True and False would pass for 1 and 0, though they are meant as a mask.
        numbers = [range(count)[count if isinstance(t, bool) else operator.index(t)] for t in taps]
    except (TypeError, IndexError):
        numbers = []
    if not numbers or len(set(numbers)) < len(numbers):
        raise BappsError(
            f"{name} has the taps 0 to {count - 1}: list some of them, each once, as in taps=[0]; "
            f"got {taps!r}"
        )
    return tuple(sorted(numbers))


def pretrained_distance(name: str, value_range: ValueRange | None = None) -> FeatureDistance:
    """Build `alex`, `vgg` or `squeeze`, with the authors' channel weights if prefixed `lpips-`."""
    trunk = name.removeprefix("lpips-")
    weights = None if trunk == name else shipped("lpips")[trunk]
    return FeatureDistance(Trunk.pretrained(trunk), weights, name=name, value_range=value_range)
