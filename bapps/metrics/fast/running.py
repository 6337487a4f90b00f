"""Running a network on tensors, as one step of autograd."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from _bapps_common.lanes import Floats
from bapps._support.ranges import ValueRange
from bapps.metrics.base import Images
from bapps.metrics.blueprint import Blueprint
from bapps.metrics.fast.memory import empty, zeros
from bapps.metrics.fast.network import Maps, Network
from bapps.metrics.fast.summaries import TapSummary
from bapps.metrics.modes import are_concrete


class Run(NamedTuple):
    """A network, what to keep of its taps, and the range of each batch of images."""

    blueprint: Blueprint
    summary: TapSummary
    ranges: Sequence[ValueRange]
    in_torch: Callable[[Images], Sequence[Tensor]]
    """Gives the same results by torch's own operations, for derivatives that the loops lack."""

    def __call__(self, batches: Images) -> Sequence[Tensor]:
        """Return the summary's tensors."""
        batches = [batch if batch.dtype == torch.uint8 else batch.float() for batch in batches]
        weights = self.blueprint.parameters() if torch.is_grad_enabled() else []
        if not (weights and any(tensor.requires_grad for tensor in (*batches, *weights))):
            return _Pass(self, batches, [False] * len(batches)).forward(batches)[0]
        # A single image that receives a gradient is repeated, and autograd sums over the copies.
        count, trains = max(map(len, batches)), any(tensor.requires_grad for tensor in weights)
        batches = [b.expand(count, -1, -1, -1) if trains or b.requires_grad else b for b in batches]
        return _Differentiable.apply(self, *batches, *weights)


class _Pass:
    """One run on a stack of batches. The `wanted` ones come first: only they go backward."""

    def __init__(self, run: Run, batches: Images, wanted: Sequence[bool]) -> None:
        self.run, self.wanted = run, wanted
        height, width = batches[0].shape[2:]
        self.network = Network(run.blueprint, height, width, goes_back=any(wanted))
        self.order = sorted(range(len(batches)), key=lambda index: not wanted[index])
        self.places, start = [slice(0)] * len(batches), 0
        for index in self.order:
            self.places[index] = slice(start, start + len(batches[index]))
            start = self.places[index].stop

    def forward(self, batches: Images) -> tuple[tuple[Tensor, ...], Maps]:
        """Return the summary's tensors, and the maps that a backward pass needs."""
        pixels = [batches[index].numpy(force=True) for index in self.order]
        ranges = [self.run.ranges[index] for index in self.order]
        kept = range(len(self.network.shapes)) if any(self.wanted) else self.run.blueprint.taps
        maps = self.network.forward(pixels, ranges, kept)
        return tuple(map(torch.from_numpy, self.run.summary.forward(self._taps(maps)))), maps

    def backward(self, maps: Maps, of_results: Sequence[Tensor], depths: Iterable[int]) -> Maps:
        """Return the wanted batches' gradients at the taps, and at these depths."""
        taps, shapes = self.run.blueprint.taps, self.network.shapes
        images = max(place.stop for place in itertools.compress(self.places, self.wanted))
        gradients = {depth: empty(images, *shapes[depth]) for depth in taps}
        outs = [
            [out if wanted else None for out, wanted in zip(tap, self.wanted, strict=True)]
            for tap in self._taps(gradients)
        ]
        given = [gradient.numpy(force=True) for gradient in of_results]
        self.run.summary.backward(self._taps(maps), given, outs)
        gradients |= {depth: zeros(images, *shapes[depth]) for depth in depths if depth not in taps}
        self.network.backward(maps, gradients)
        return gradients

    def of_batch(self, index: int, gradients: Maps) -> Tensor:
        """Return a batch's gradient. If the batch is grey, autograd sums the three channels."""
        factors, _ = self.network.scaling(self.run.ranges[index])
        normalised = gradients[0][self.places[index]].transpose(0, 3, 1, 2)
        return torch.from_numpy(np.multiply(normalised, factors[:, None, None], order="C"))

    def _taps(self, maps: Maps) -> list[list[Floats]]:
        return [[maps[depth][place] for place in self.places] for depth in self.run.blueprint.taps]


class _Differentiable(torch.autograd.Function):
    """Takes a `Run`, its batches, and its blueprint's parameters."""

    @staticmethod
    def forward(ctx: Any, run: Run, *tensors: Tensor) -> tuple[Tensor, ...]:
        count, needed = len(run.ranges), ctx.needs_input_grad[1:]
        wanted = [need or any(needed[count:]) for need in needed[:count]]
        ctx.this_pass = _Pass(run, tensors[:count], wanted)
        results, maps = ctx.this_pass.forward(tensors[:count])
        # As tensors, so that autograd frees the maps when it is done with them.
        ctx.save_for_backward(*tensors, *map(torch.from_numpy, maps.values()))
        return results

    @staticmethod
    def backward(ctx: Any, *of_results: Tensor) -> tuple[Tensor | None, ...]:
        this_pass, needed, saved = ctx.this_pass, ctx.needs_input_grad[1:], ctx.saved_tensors
        if torch.is_grad_enabled() or not are_concrete(*of_results):
            return None, *_through_torch(this_pass.run, saved[: len(needed)], needed, of_results)

        maps = dict(enumerate(kept.numpy(force=True) for kept in saved[len(needed) :]))
        count = len(this_pass.wanted)
        trains = any(needed[count:])
        depths = range(0 if any(needed[:count]) else 1, len(maps) if trains else 1)
        gradients = this_pass.backward(maps, of_results, depths)
        of_batches = [this_pass.of_batch(i, gradients) if needed[i] else None for i in range(count)]
        if trains:
            return None, *of_batches, *this_pass.network.of_parameters(maps, gradients)
        return None, *of_batches, *[None] * (len(needed) - count)


def _through_torch(
    run: Run, tensors: Sequence[Tensor], needed: Sequence[bool], of_results: Sequence[Tensor]
) -> list[Tensor | None]:
    """Return gradients that can be differentiated again, or that are batched."""
    again, count = torch.is_grad_enabled(), len(run.ranges)
    with torch.enable_grad():
        # Views, so that a tensor which is passed as two batches gets a gradient for each.
        tensors = [*(batch.view_as(batch) for batch in tensors[:count]), *tensors[count:]]
        pairs = zip(run.in_torch(tensors[:count]), of_results, strict=True)
        results, given = zip(*(pair for pair in pairs if pair[0].requires_grad), strict=True)
        inputs = list(itertools.compress(tensors, needed))
        found = iter(torch.autograd.grad(results, inputs, given, create_graph=again))
    return [next(found) if need else None for need in needed]
