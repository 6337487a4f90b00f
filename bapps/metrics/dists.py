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

from bapps._support.ranges import ValueRange
from bapps.metrics.base import Images, Metric
from bapps.metrics.modes import at_least_single
from bapps.metrics.pretrained import shipped
from bapps.metrics.trunks import Trunk

CONSTANT = 1e-6
LONGEST_SHORT_SIDE = 256
TAPS = range(5)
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


def with_l2_pooling(vgg: Trunk) -> Trunk:
    """Replace a trunk's max pooling, in place."""
    for position, layer in enumerate(vgg.features):
        if isinstance(layer, nn.MaxPool2d):
            vgg.features[position] = L2Pool()
    return vgg


def statistics(a: Tensor, b: Tensor) -> Tensor:
    """Return N×2×3×C: the squared means of a − b, a and b, and then their variances."""
    a, b = at_least_single(a), at_least_single(b)
    terms = []
    for maps in (a - b, a, b):
        means = maps.mean(dim=(2, 3))
        variances = (maps - means[..., None, None]).square().mean(dim=(2, 3))
        terms.append(torch.stack([means.square(), variances], dim=1))
    return torch.stack(terms, dim=2)


class FullSizeDISTS(Metric):
    def __init__(self, name: str, value_range: ValueRange | None = None) -> None:
        super().__init__(name, value_range)
        self.backbone = with_l2_pooling(Trunk.pretrained("vgg"))
        published = shipped("dists")
        weights = torch.stack([published["alpha"], published["beta"]])
        self.weights = nn.Parameter(weights / weights.sum(), requires_grad=False)

    def distances(self, images: Images) -> Tensor:
        images = [self.resized(batch) for batch in images]
        taps = [images, *self.backbone.tapped(images, TAPS)]
        pairs = [
            torch.cat([statistics(tap[0], tap[side]) for tap in taps], dim=-1)
            for side in range(1, len(images))
        ]
        return self.joined(torch.stack(pairs))

    def resized(self, images: Tensor) -> Tensor:
        return images

    def joined(self, of_pairs: Tensor) -> Tensor:
        """Turn the K×N×2×3×C `statistics` of the images and all taps into K×N distances."""
        # 1 − (2xy + c) / (x² + y² + c) is (x − y)² / (x² + y² + c), which is exactly 0 where x = y.
        apart, first, second = of_pairs.unbind(dim=3)
        return (apart / (first + second + CONSTANT) * self.weights).sum(dim=(2, 3))


class DISTS(FullSizeDISTS):
    def resized(self, images: Tensor) -> Tensor:
        shorter = min(map(int, images.shape[2:]))
        if shorter <= LONGEST_SHORT_SIDE:
            return images
        factor = LONGEST_SHORT_SIDE / shorter
        return functional.interpolate(images, scale_factor=factor, mode="bilinear")
