"""The feature distance as distillation needs it: of all three pairs, cell by cell."""

import torch
from torch import Tensor
from torch.nn import functional

from bapps.metrics.lpips import FeatureDistance, unit_vectors

GRID = 4
# The reference with p0, the reference with p1, and p0 with p1.
PAIRS = ((1, -1, 0), (1, 0, -1), (0, 1, -1))


def cell_distances(metric: FeatureDistance, weights: Tensor, patches: list[Tensor]) -> Tensor:
    """Return N×3×K×GRID×GRID distances: by pair, and by column of the channels×K `weights`."""
    cells, images = [], torch.cat(patches) / 255
    # Kernels pay for the frozen teacher. For the small student, torch's own backward is faster.
    tapped = metric.backbone.tapped_by_forward if weights.requires_grad else metric.backbone.tapped
    taps = tapped([images], metric.taps)
    for (tap,), weight in zip(taps, weights.split(metric.channels), strict=True):
        units = unit_vectors(tap)
        gaps = units.new_tensor(PAIRS) @ units.reshape(3, -1)
        local = gaps.square().view_as(units) @ weight
        down, across = (_averaging(length).to(local) for length in local.shape[1:3])
        cells.append(down.T @ local.permute(0, 3, 1, 2) @ across)
    return torch.stack(cells).sum(dim=0).unflatten(0, (3, -1)).transpose(0, 1)


def _averaging(length: int) -> Tensor:
    """Adaptive pooling as a length×GRID matrix. On Apple's GPUs, torch pools only even parts."""
    return functional.adaptive_avg_pool1d(torch.eye(length), GRID)
