"""The kernels of the metrics that have a network.

Each returns None if a pixel is NaN or far outside its range, or if float16 has overflowed. The
definition then gives the right value, NaN with NaN gradients, or its refusal.
"""

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from bapps.metrics import lpips
from bapps.metrics.base import OVERSHOOT, Images
from bapps.metrics.dists import TAPS, FullSizeDISTS, statistics
from bapps.metrics.kernels.blueprint import blueprint_of
from bapps.metrics.kernels.cuda.network import Flag, Run
from bapps.metrics.lpips import FeatureDistance
from bapps.metrics.trunks import Trunk

# How far from the middle of their range the kernels follow the pixels of a network in training, in
# widths of that range. Noise of that size takes AlexNet and VGG to 2,000; float16 holds 65,504.
WILDEST = 4.0


def shares(metric: FeatureDistance, batches: Images, is_exact: bool = True) -> Tensor | None:
    """Return the K×N×taps shares."""
    if torch.is_grad_enabled() and metric.weights.requires_grad:
        if (of_channels := moments(metric, batches, is_exact)) is None:
            return None
        weighted = (of_channels[:, :, 0] * metric.weights).split(metric.channels, dim=-1)
        return torch.stack([tap.sum(dim=-1) for tap in weighted], dim=-1)
    if metric.is_large(batches):
        return _from_local(metric, batches, is_exact, lpips.averaged)
    run = _run(metric, batches, "lpips", is_exact, metric.shares)
    return _unless_void(run, metric.in_chunks(run.summary, batches))


def maps(metric: FeatureDistance, batches: Images, is_exact: bool = True) -> Tensor | None:
    """Return the K×N×H×W local distances."""
    size = batches[0].shape[2:]
    return _from_local(metric, batches, is_exact, lambda local: lpips.overlaid(local, size))


def moments(metric: FeatureDistance, batches: Images, is_exact: bool = True) -> Tensor | None:
    """Return the K×N×2×channels moments."""
    run = _run(metric, batches, "moments", is_exact, metric.channel_moments)
    return _unless_void(run, metric.in_chunks(run.summary, batches))


def dists(metric: FullSizeDISTS, batches: Images, is_exact: bool = True) -> Tensor | None:
    """Return the K×N distances."""

    def in_torch(images: Images) -> list[Tensor]:
        by_tap = []
        for ref, *others in metric.backbone.tapped_by_forward(images, TAPS):
            a, b = torch.broadcast_tensors(ref.double(), torch.stack(others).double())
            by_tap.append(torch.stack([a, b, a * a, b * b, (a - b) ** 2], dim=2).mean(dim=(4, 5)))
        return [torch.cat(by_tap, dim=-1)]

    readings = [(0.0, 1.0, WILDEST)] * len(batches)
    blueprint = blueprint_of(metric.backbone, TAPS)
    run = Run(blueprint, "powers", None, is_exact, readings, _flag(metric, batches), in_torch)

    def of_chunk(chunk: Images) -> Tensor:
        images = [metric.resized(batch) for batch in metric.scaled(chunk)]
        a, b, aa, bb, gap = run.summary(images).unbind(dim=2)
        squared_means = torch.stack([a - b, a, b], dim=2).square()
        variances = torch.stack([gap, aa, bb], dim=2) - squared_means
        of_taps = torch.stack([squared_means, variances], dim=2).float()
        of_pixels = torch.stack([statistics(images[0], other) for other in images[1:]])
        return metric.joined(torch.cat([of_pixels, of_taps], dim=-1))

    return _unless_void(run, metric.in_chunks(of_chunk, batches))


fast_shares = functools.partial(shares, is_exact=False)
fast_maps = functools.partial(maps, is_exact=False)
fast_moments = functools.partial(moments, is_exact=False)
fast_dists = functools.partial(dists, is_exact=False)


def _from_local(
    metric: FeatureDistance,
    batches: Images,
    is_exact: bool,
    finish: Callable[[Sequence[Tensor]], Tensor],
) -> Tensor | None:
    """Finish each tap's K×N×h×w distances, for which large images can be cut into parts."""

    def flat(images: Images) -> Tensor:
        return torch.cat([tap.flatten(2) for tap in metric.local(images)], dim=-1)

    run = _run(metric, batches, "lpips", is_exact, flat)._replace(is_local=True)

    def local(parts: Images) -> list[Tensor]:
        sizes = run.tap_sizes(parts)
        by_tap = run.summary(parts).split([height * width for height, width in sizes], dim=-1)
        return [tap.unflatten(-1, size) for tap, size in zip(by_tap, sizes, strict=True)]

    result = metric.in_chunks(lambda chunk: finish(metric.by_parts(local, chunk)), batches)
    return _unless_void(run, result)


def _run(
    metric: FeatureDistance,
    batches: Images,
    kind: str,
    is_exact: bool,
    definition: Callable[[Images], Tensor],
) -> Run:
    readings = []
    for batch in batches:
        low, high = map(float, metric.range_of(batch))
        readings.append((low, high, WILDEST if batch.requires_grad else 0.5 + OVERSHOOT))
    return Run(
        blueprint_of(metric.backbone, metric.taps),
        kind,
        None if kind == "moments" else metric.weights.detach().contiguous(),
        is_exact,
        readings,
        _flag(metric, batches),
        lambda chunk: [definition(metric.scaled(chunk))],
    )


def _flag(metric: FeatureDistance | FullSizeDISTS, batches: Images) -> Flag:
    # The features of `mini` come near float16's limit even for pixels within their range.
    return Flag(batches[0], pixels_decide=isinstance(metric.backbone, Trunk))


def _unless_void(run: Run, result: Tensor) -> Tensor | None:
    return None if run.flag.is_set() else result
