"""The paper's objective: a small network predicts the votes from the two distances.

The paper drops half of the squared feature differences, at each position and channel, before it
weights and averages them. That adds noise to a sum of thousands of terms, so the noise is close to
Gaussian, with a variance that is known. It is drawn as one number for each distance (Wang and
Manning's fast dropout, 2013). So two numbers for each channel say all that training needs of a
pair, and a frozen trunk has to see each row only once.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from bapps.metrics.backbones import seeded
from bapps.metrics.lpips import FeatureDistance

WIDTH = 32
RATIO_OFFSET = 0.1


def moments(metric: FeatureDistance, triplets: Sequence[Tensor]) -> Tensor:
    """Return N×2×2×channels: by side, each channel's difference and its variance under dropout."""
    return metric.moments(*triplets).transpose(0, 1)


def dropped_out(moments: Tensor, weights: Tensor, noise: Tensor) -> Tensor:
    """Return N×2 distances as dropout would leave them, given N×2 standard normal `noise`."""
    means, variances = moments.unbind(dim=2)
    # The offset keeps the gradient finite where two patches are identical.
    spread = (variances @ weights.square() + 1e-20).sqrt()
    return (means @ weights + noise * spread).clamp_min(0)


class Judge(nn.Module):
    """Maps N×2 distances to the log-odds that a person chooses p1.

    It starts out preferring the nearer side. A random start prefers the farther one half of the
    time, and a small dataset has too few steps to undo what the metric learns from that.
    """

    def __init__(self, seed: int) -> None:
        super().__init__()
        with seeded(seed):
            self.first, self.second = nn.Linear(5, WIDTH), nn.Linear(WIDTH, WIDTH)
            self.last = nn.Linear(WIDTH, 1)
        # Two units of each layer carry the difference of the ratios, one for each sign.
        signs = torch.tensor([[1.0, -1.0], [-1.0, 1.0]])
        with torch.no_grad():
            for layer in (self.first, self.second, self.last):
                layer.weight[:2] = layer.bias[:2] = 0
            self.first.weight[:2, 3:] = self.second.weight[:2, :2] = signs
            self.last.weight[:, :2] = signs[0]

    def forward(self, distances: Tensor) -> Tensor:
        ratios = distances / (distances.flip(1) + RATIO_OFFSET)
        hidden = torch.cat([distances, -distances.diff(), ratios], dim=1)
        for layer in (self.first, self.second):
            hidden = functional.leaky_relu(layer(hidden), 0.2)
        return self.last(hidden)[:, 0]

    def loss(self, distances: Tensor, judge: Tensor) -> Tensor:
        """The cross-entropy with the votes, summed over the rows."""
        return functional.binary_cross_entropy_with_logits(self(distances), judge, reduction="sum")
