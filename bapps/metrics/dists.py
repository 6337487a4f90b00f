"""DISTS (Ding, Ma, Wang and Simoncelli, 2020): deep image structure and texture similarity.

The image and five taps of VGG16, with L2 pooling in place of max pooling, are compared channel by
channel through their global statistics. With the authors' weights a and b, which sum to 1:

    1 − Σ a (2 μx μy + c) / (μx² + μy² + c) − Σ b (2 σxy + c) / (σx² + σy² + c).

`dists` first shrinks images until their shorter side is at most 256 pixels, as the authors' scripts
do. That is done bilinearly and without antialiasing, which reproduces their published values.
`dists-full` leaves the size alone, as their PyTorch module does.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from bapps.metrics.base import Images, Metric, ValueRange
from bapps.metrics.blueprint import L2Pool
from bapps.metrics.modes import at_least_single
from bapps.metrics.pretrained import shipped
from bapps.metrics.trunks import Trunk

CONSTANT = 1e-6
LONGEST_SHORT_SIDE = 256


def _shrunk(images: Tensor) -> Tensor:
    shorter = min(map(int, images.shape[2:]))
    if shorter <= LONGEST_SHORT_SIDE:
        return images
    factor = LONGEST_SHORT_SIDE / shorter
    return functional.interpolate(images, scale_factor=factor, mode="bilinear")


def _dissimilarities(features: Images) -> Tensor:
    """Return K×N×2×C: 1 minus the similarity of texture, and of structure."""
    features = [at_least_single(maps) for maps in features]
    means = [maps.mean(dim=(2, 3), keepdim=True) for maps in features]
    centred = [maps - mean for maps, mean in zip(features, means, strict=True)]

    def gaps(parts: Images) -> Tensor:
        first, *others = (part.square().mean(dim=(2, 3)) for part in parts)
        apart = [(part - parts[0]).square().mean(dim=(2, 3)) for part in parts[1:]]
        return torch.stack(apart) / (first + torch.stack(others) + CONSTANT)

    return torch.stack([gaps(means), gaps(centred)], dim=2)


class FullSizeDISTS(Metric):
    def __init__(self, name: str, value_range: ValueRange | None = None) -> None:
        super().__init__(name, value_range)
        self.backbone = Trunk.pretrained("vgg")
        for position, layer in enumerate(self.backbone.features):
            if isinstance(layer, nn.MaxPool2d):
                self.backbone.features[position] = L2Pool()
        published = shipped("dists")
        weights = torch.stack([published["alpha"], published["beta"]])
        self.weights = nn.Parameter(weights / weights.sum(), requires_grad=False)

    def distances(self, images: Images) -> Tensor:
        terms = [_dissimilarities(tap) for tap in (images, *self.backbone.tapped(images))]
        return (torch.cat(terms, dim=-1) * self.weights).sum(dim=(2, 3))


class DISTS(FullSizeDISTS):
    def distances(self, images: Images) -> Tensor:
        return super().distances([_shrunk(batch) for batch in images])
