"""LPIPS as a loss by torch's own operations, for GPUs on which the Triton kernels cannot run.

It leaves TF32 as the caller has set it, as the `lpips` package does, in all layers but the first.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from bapps.metrics.base import Images
from bapps.metrics.kernels.cuda import is_recent
from bapps.metrics.lpips import FeatureDistance, unit_vectors
from bapps.metrics.modes import without_tf32
from bapps.metrics.trunks import MEAN, STD, Trunk


def shares(metric: FeatureDistance, batches: Images) -> Tensor:
    """Return the K×N×taps shares."""
    # Each batch passes alone, and a tap at a time, so that little is kept of the target.
    streams = [_tapped(metric, images) for images in metric.scaled(batches)]
    by_tap = []
    for weights in metric.weights.split(metric.channels):
        first, *others = (unit_vectors(next(stream)) for stream in streams)
        means = torch.stack([(other - first).square().mean(dim=(1, 2)) for other in others])
        by_tap.append((means * weights).sum(dim=-1))
    return torch.stack(by_tap, dim=-1)


def _tapped(metric: FeatureDistance, images: Tensor) -> Iterator[Tensor]:
    trunk = metric.backbone
    assert isinstance(trunk, Trunk)
    mean, std = images.new_tensor([MEAN, STD])[..., None, None]
    first, *rest = trunk.features
    with without_tf32(images.device):  # Rounding the pixels would cause most of the error.
        maps = first(((images - mean) / std).contiguous())
    if is_recent(maps.device):  # Only tensor cores gain from it.
        maps = maps.contiguous(memory_format=torch.channels_last)
    depths = [trunk.taps[tap] for tap in metric.taps]
    for depth, layer in enumerate(rest, start=2):
        maps = layer(maps)
        if depth in depths:
            yield maps
