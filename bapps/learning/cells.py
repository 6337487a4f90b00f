"""The feature distance as distillation needs it: of all three pairs, cell by cell, and quickly."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from bapps.metrics.blueprint import EPSILON
from bapps.metrics.trunks import Backbone

GRID = 4
# The reference with p0, the reference with p1, and p0 with p1.
PAIRS = ((1, -1, 0), (1, 0, -1), (0, 1, -1))


def cell_distances(backbone: Backbone, weights: Tensor, patches: list[Tensor]) -> Tensor:
    """Return N×3×K×GRID×GRID distances: by pair, and by column of the channels×K `weights`."""
    cells = []
    images = torch.cat(patches) / 255
    # `tapped` runs compiled loops, which pay for the frozen teacher and not for the small student.
    taps = backbone(images) if weights.requires_grad else [t for (t,) in backbone.tapped([images])]
    for tap, weight in zip(taps, weights.split(list(backbone.channels)), strict=True):
        local = LocalDistances.apply(tap.permute(0, 2, 3, 1).contiguous(), weight)
        down, across = (_averaging(length).to(local) for length in local.shape[1:3])
        cells.append(down.T @ local.permute(0, 3, 1, 2) @ across)
    return torch.stack(cells).sum(dim=0).unflatten(0, (3, -1)).transpose(0, 1)


def _averaging(length: int) -> Tensor:
    """Adaptive pooling as a length×GRID matrix. On Apple's GPUs, torch pools only even parts."""
    return functional.adaptive_avg_pool1d(torch.eye(length), GRID)


class LocalDistances(torch.autograd.Function):
    """Maps the 3N×h×w×C features of three stacked batches to their pairs' 3N×h×w×K distances.

    The gradient is spelt out, because autograd's own takes longer than the student's convolutions.
    """

    @staticmethod
    def forward(ctx: Any, features: Tensor, weights: Tensor) -> Tensor:
        lengths = torch.linalg.vector_norm(features, dim=-1, keepdim=True) + EPSILON
        unit = features / lengths
        gaps = (unit.new_tensor(PAIRS) @ unit.view(3, -1)).view_as(unit)
        squares = gaps.square()
        ctx.save_for_backward(lengths, unit, gaps, squares, weights)
        return squares @ weights

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        lengths, unit, gaps, squares, weights = ctx.saved_tensors
        gradient = gradient.contiguous()
        of_gaps = (gradient @ (2 * weights.T)).mul_(gaps)
        of_unit = (unit.new_tensor(PAIRS).T @ of_gaps.view(3, -1)).view_as(unit)
        # Scaling to unit length passes on only what is at right angles to the vector.
        along = torch.mul(of_unit, unit, out=of_gaps).sum(dim=-1, keepdim=True)
        of_features = of_unit.addcmul_(unit, along, value=-1).div_(lengths)
        return of_features, squares.flatten(0, 2).T @ gradient.flatten(0, 2)
