"""The kernels of the metrics that have a network: tensors in and out, as one step of autograd."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from _bapps_common.lanes import Floats
from bapps._support.ranges import ValueRange
from bapps.metrics.base import Images
from bapps.metrics.dists import TAPS, FullSizeDISTS, statistics
from bapps.metrics.kernels.blueprint import blueprint_of, through_definition
from bapps.metrics.kernels.cpu import comparison, memory
from bapps.metrics.kernels.cpu.network import Maps, Network, run
from bapps.metrics.kernels.cpu.sharing import Step, thread_count
from bapps.metrics.lpips import FeatureDistance
from bapps.metrics.modes import are_concrete
from bapps.metrics.trunks import Backbone

Tap = Sequence[Floats]
"""One N×H×W×C array for each batch."""
Outs = Sequence[Floats | None]
"""Room for a tap's gradients, with None for a batch that needs none."""

# A network with up to so many weights, as AlexNet has, has little work for each pixel. So its
# chunks grow with the threads, up to `MOST_GROWTH` times their size for two.
FEW_WEIGHTS, MOST_GROWTH = 2**22, 4


def shares(metric: FeatureDistance, batches: Images) -> Tensor:
    if not (torch.is_grad_enabled() and metric.weights.requires_grad):
        return _compared(metric, batches, _Shares, metric.shares)
    weighted = moments(metric, batches)[:, :, 0] * metric.weights
    return torch.stack([tap.sum(dim=-1) for tap in weighted.split(metric.channels, -1)], dim=-1)


def moments(metric: FeatureDistance, batches: Images) -> Tensor:
    return _compared(metric, batches, _Moments, metric.channel_moments)


def tapped(backbone: Backbone, images: Images, taps: Sequence[int]) -> list[Images]:
    def definition(batches: Images) -> list[Tensor]:
        return [*itertools.chain(*backbone.tapped_by_forward(batches, taps))]

    network = _network(backbone, taps, images)
    features = _Call(network, [(0, 1)] * len(images), definition)(_Features(network), images)
    if network.is_stale:
        return tapped(backbone, images, taps)
    return [features[at : at + len(images)] for at in range(0, len(features), len(images))]


def dists(metric: FullSizeDISTS, batches: Images) -> Tensor:
    def of_chunk(chunk: Images) -> Tensor:
        images = [metric.resized(batch) for batch in metric.scaled(chunk)]
        taps = tapped(metric.backbone, images, TAPS)
        pairs = []
        for side in range(1, len(images)):
            of_taps = [comparison.statistics(tap[0], tap[side]) for tap in taps]
            pairs.append(torch.cat([statistics(images[0], images[side]), *of_taps], dim=-1))
        return metric.joined(torch.stack(pairs))

    return metric.in_chunks(of_chunk, batches)


def _network(backbone: Backbone, taps: Sequence[int], batches: Images) -> Network:
    blueprint, (height, width) = blueprint_of(backbone, taps), batches[0].shape[2:]
    goes_back = torch.is_grad_enabled() and _need_gradients(*batches, *blueprint.parameters())
    return Network(blueprint, height, width, goes_back)


def _need_gradients(*tensors: Tensor) -> bool:
    return any(tensor.requires_grad for tensor in tensors)


def _compared(
    metric: FeatureDistance,
    batches: Images,
    summary: type["_Moments"],
    definition: Callable[[Images], Tensor],
) -> Tensor:
    network = _network(metric.backbone, metric.taps, batches)
    ranges = [metric.range_of(batch) for batch in batches]
    call = _Call(network, ranges, lambda chunk: [definition(metric.scaled(chunk))])
    weights = np.ascontiguousarray(metric.weights.numpy(force=True))
    is_light = sum(branch.weights.size for _, branch in network.branches) <= FEW_WEIGHTS
    growth = min(max(1, thread_count() // 2), MOST_GROWTH) if is_light else 1
    result = metric.in_chunks(
        lambda chunk: call(summary(network, weights, chunk), chunk)[0],
        batches,
        growth * metric.chunk_pixels,
    )
    if network.has_strayed:
        metric.checked(batches)
    return _compared(metric, batches, summary, definition) if network.is_stale else result


class _Features:
    """What a pass keeps of its taps: here the features, tap by tap and then batch by batch."""

    def __init__(self, network: Network) -> None:
        self.channels, self.kept = network.blueprint.channels, network.blueprint.taps
        self.found: dict[int, Tap] = {}

    def forward(self, number: int, tap: Tap) -> Iterator[Step]:
        self.found[number] = tap
        yield from ()

    def results(self) -> list[Floats]:
        """Hand over the results. Autograd could not free them if they were held here too."""
        taps = ((self.found.pop(number), count) for number, count in enumerate(self.channels))
        return [maps[..., :count].transpose(0, 3, 1, 2) for tap, count in taps for maps in tap]

    def backward(self, number: int, tap: Tap, given: list[Floats], outs: Outs) -> Iterator[Step]:
        for gradient, out in zip(given[number * len(tap) :], outs, strict=False):
            if out is not None:
                out[..., : gradient.shape[1]] = gradient.transpose(0, 2, 3, 1)
                out[..., gradient.shape[1] :] = 0
        yield from ()


class _Moments:
    """Like `_Features`, for the K×N×2×channels of `FeatureDistance.moments`."""

    kept = ()

    def __init__(self, network: Network, weights: Floats, batches: Images) -> None:
        self.firsts = [0, *itertools.accumulate(network.blueprint.channels)]
        self.weights = weights.reshape(self.firsts[-1])
        pairs = len(batches) - 1, max(map(len, batches))
        self.moments = memory.empty(*pairs, 2, self.firsts[-1])
        self.shares = np.empty((*pairs, 1, len(self.firsts) - 1), np.float32)

    def channels(self, number: int) -> slice:
        return slice(self.firsts[number], self.firsts[number + 1])

    def forward(self, number: int, tap: Tap) -> Iterator[Step]:
        outs = self.moments, self.shares
        return comparison.forward(tap, number, self.channels(number), self.weights, *outs)

    def results(self) -> list[Floats]:
        return [self.moments]

    def backward(self, number: int, tap: Tap, given: list[Floats], outs: Outs) -> Iterator[Step]:
        return comparison.backward(tap, given[0][..., self.channels(number)], outs)


class _Shares(_Moments):
    """The K×N×taps shares of the distances, under fixed channel weights."""

    def results(self) -> list[Floats]:
        return [self.shares[:, :, 0]]

    def backward(self, number: int, tap: Tap, given: list[Floats], outs: Outs) -> Iterator[Step]:
        of_means = given[0][:, :, number, None, None] * self.weights[self.channels(number)]
        return comparison.backward(tap, of_means, outs)


class _Call(NamedTuple):
    network: Network
    ranges: Sequence[ValueRange]
    definition: Callable[[Images], Sequence[Tensor]]
    """Gives the same results by torch's own operations, for derivatives that the loops lack."""

    def __call__(self, summary: _Features | _Moments, batches: Images) -> Sequence[Tensor]:
        weights = self.network.blueprint.parameters() if torch.is_grad_enabled() else []
        if not (weights and _need_gradients(*batches, *weights)):
            return _Pass(self, summary, batches, [False] * len(batches)).forward(batches)[0]
        # A single image that receives a gradient is repeated, and autograd sums over the copies.
        count, trains = max(map(len, batches)), _need_gradients(*weights)
        batches = [b.expand(count, -1, -1, -1) if trains or b.requires_grad else b for b in batches]
        wanted = [trains or batch.requires_grad for batch in batches]
        return _Differentiable.apply(_Pass(self, summary, batches, wanted), *batches, *weights)


class _Pass:
    """One run on a stack of batches. The `wanted` ones come first: only they go backward."""

    def __init__(
        self, call: _Call, summary: _Features | _Moments, batches: Images, wanted: Sequence[bool]
    ) -> None:
        self.call, self.network, self.summary, self.wanted = call, call.network, summary, wanted
        self.order = sorted(range(len(batches)), key=lambda index: not wanted[index])
        self.places, start = [slice(0)] * len(batches), 0
        for index in self.order:
            self.places[index] = slice(start, start + len(batches[index]))
            start = self.places[index].stop

    def forward(self, batches: Images) -> tuple[tuple[Tensor, ...], Maps]:
        """Return the summary's tensors, and the maps that a backward pass needs."""
        pixels = [batches[index].numpy(force=True) for index in self.order]
        ranges = [self.call.ranges[index] for index in self.order]
        kept = range(len(self.network.shapes)) if any(self.wanted) else self.summary.kept
        maps = self.network.room(sum(map(len, pixels)), kept)

        def at_tap(number: int) -> Iterator[Step]:
            return self.summary.forward(number, self._tap(maps, number))

        run(self.network.forward(pixels, ranges, maps, at_tap), self.network.checks())
        return tuple(map(torch.from_numpy, self.summary.results())), maps

    def backward(self, maps: Maps, given: list[Floats], to_images: bool, trains: bool) -> Maps:
        """Return the wanted batches' gradients. Unless it `trains`, only the images' are kept."""
        taps = self.network.blueprint.taps
        images = max(place.stop for place in itertools.compress(self.places, self.wanted))
        gradients = self.network.room(images, range(len(maps)) if trains else taps)
        steps: list[Step] = []
        for number in range(len(taps)):
            rooms = zip(self._tap(gradients, number), self.wanted, strict=True)
            outs = [out if wanted else None for out, wanted in rooms]
            steps += self.summary.backward(number, self._tap(maps, number), given, outs)
        run([*steps, *self.network.backward(maps, gradients, to_images)], backward=True)
        return gradients

    def of_batch(self, index: int, gradients: Maps) -> Tensor:
        """Return a batch's gradient. If the batch is grey, autograd sums the three channels."""
        factors = self.network.scaling(self.call.ranges[index])[0]
        normalised = gradients[0][self.places[index]].transpose(0, 3, 1, 2)
        return torch.from_numpy(np.multiply(normalised, factors[:, None, None], order="C"))

    def _tap(self, maps: Maps, number: int) -> Tap:
        return [maps[self.network.blueprint.taps[number]][place] for place in self.places]


class _Differentiable(torch.autograd.Function):
    """Takes a `_Pass`, its batches, and its blueprint's parameters."""

    @staticmethod
    def forward(ctx: Any, this_pass: _Pass, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.this_pass = this_pass
        results, maps = this_pass.forward(tensors[: len(this_pass.wanted)])
        # As tensors, so that autograd frees the maps when it is done with them.
        ctx.save_for_backward(*tensors, *map(torch.from_numpy, maps))
        return results

    @staticmethod
    def backward(ctx: Any, *of_results: Tensor) -> tuple[Tensor | None, ...]:
        this_pass, needed, saved = ctx.this_pass, ctx.needs_input_grad[1:], ctx.saved_tensors
        count, tensors = len(this_pass.wanted), saved[: len(needed)]
        if torch.is_grad_enabled() or not are_concrete(*of_results):
            definition = this_pass.call.definition
            return None, *through_definition(definition, tensors, needed, of_results, count)

        # A hook for saved tensors may have stored them in another layout or precision.
        maps = [kept.float().contiguous().numpy(force=True) for kept in saved[len(needed) :]]
        given, trains = [slope.numpy(force=True) for slope in of_results], any(needed[count:])
        gradients = this_pass.backward(maps, given, any(needed[:count]), trains)
        of_batches = [this_pass.of_batch(i, gradients) if needed[i] else None for i in range(count)]
        if trains:
            return None, *of_batches, *this_pass.network.of_parameters(maps, gradients)
        return None, *of_batches, *[None] * (len(needed) - count)
