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


def _powers(a: Tensor, b: Tensor) -> Tensor:
    """Return N×2×3×C: the squared means of a − b, a and b, and then their variances."""
    a, b = at_least_single(a), at_least_single(b)
    terms = []
    for maps in (a - b, a, b):
        means = maps.mean(dim=(2, 3))
        variances = (maps - means[..., None, None]).square().mean(dim=(2, 3))
        terms.append(torch.stack([means.square(), variances], dim=1))
    return torch.stack(terms, dim=2)


def _compiled_powers(a: Tensor, b: Tensor) -> Tensor:
    from bapps.metrics.fast import statistics  # late, because numba is slow to import

    return torch.from_numpy(statistics.powers(*(m.permute(0, 2, 3, 1).numpy() for m in (a, b))))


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
        taps = list(self.backbone.tapped(images))
        needs_gradient = any(maps.requires_grad for maps in taps[-1])
        is_compiled = self.backbone.blueprint_for(images) is not None and not needs_gradient
        of_features = _compiled_powers if is_compiled else _powers
        pairs = []
        for side in range(1, len(images)):
            of_taps = [of_features(tap[0], tap[side]) for tap in taps]
            pairs.append(torch.cat([_powers(images[0], images[side]), *of_taps], dim=-1))
        # 1 − (2xy + c) / (x² + y² + c) is (x − y)² / (x² + y² + c), which is exactly 0 where x = y.
        apart, first, second = torch.stack(pairs).unbind(dim=3)
        return (apart / (first + second + CONSTANT) * self.weights).sum(dim=(2, 3))


class DISTS(FullSizeDISTS):
    def distances(self, images: Images) -> Tensor:
        return super().distances([_shrunk(batch) for batch in images])
