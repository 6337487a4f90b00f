"""What the kernels know of a backbone: whether it is one of ours, unchanged, and its stages."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from bapps.metrics.base import Images
from bapps.metrics.dists import L2Pool, with_l2_pooling
from bapps.metrics.student import GREY, Student
from bapps.metrics.trunks import ARCHITECTURES, MEAN, STD, Backbone, Fire, Trunk, outline

BlueprintStage = tuple[nn.Conv2d, ...] | nn.MaxPool2d | L2Pool
"""A pooling layer, or convolutions of one input whose outputs are joined and pass a ReLU."""


class Blueprint(NamedTuple):
    """A backbone as a chain of stages, for images that are normalised by `mean` and `std`."""

    mean: Sequence[float]
    std: Sequence[float]
    stages: Sequence[BlueprintStage]
    taps: Sequence[int]
    """The number of stages before each tap."""
    channels: Sequence[int]

    def parameters(self) -> list[Tensor]:
        """The weights and the bias of each convolution, in order."""
        layers = [layer for stage in self.stages if isinstance(stage, tuple) for layer in stage]
        return [getattr(layer, name) for layer in layers for name in ("weight", "bias")]


def blueprint_of(backbone: Backbone, taps: Sequence[int]) -> Blueprint:
    """Describe a backbone that `known_build` accepts, up to the last of the numbered taps."""
    stages: list[Any] = []
    if isinstance(backbone, Trunk):
        mean, std, depths = MEAN, STD, []
        for position, layer in enumerate(backbone.features, start=1):
            if isinstance(layer, nn.Conv2d):
                stages.append((layer,))
            elif isinstance(layer, Fire):
                stages += [(layer.squeeze,), (layer.expand1x1, layer.expand3x3)]
            elif not isinstance(layer, nn.ReLU):
                stages.append(layer)
            if position in backbone.taps:
                depths.append(len(stages))
    else:
        assert isinstance(backbone, Student)
        stages = [(layer,) for layer in backbone.layers]
        mean, std, depths = (GREY, GREY, GREY), (1, 1, 1), [*range(1, len(stages) + 1)]
    chosen, channels = [depths[tap] for tap in taps], [backbone.channels[tap] for tap in taps]
    return Blueprint(mean, std, stages[: max(chosen)], chosen, channels)


def known_build(backbone: nn.Module) -> int | None:
    """Return a number for each of our backbones, and None for anything else.

    The backbone must equal one that is freshly built, in all but the values of its parameters. So
    no list of harmful changes is needed: any other layer, setting, hook or class is refused.
    """
    if type(backbone) not in (Trunk, Student):
        return None
    classes: set[type] = set()
    found = outline(backbone, classes)
    # Asked first, since a replaced `__init__` would change the fresh builds too.
    if not all(map(has_own_methods, classes)):
        return None
    return _known_builds().index(found) if found in _known_builds() else None


def has_own_methods(kind: type) -> bool:
    """Tell that each method of a class is a plain function from the class's own file."""
    return all(
        isinstance(value, FunctionType) and value.__globals__["__name__"] == kind.__module__
        for value in vars(kind).values()
        if callable(value) or isinstance(value, functools.partialmethod)
    )


def parameters_of(module: nn.Module) -> Iterator[Tensor]:
    """Like `module.parameters()`, whose slowness small calls would notice."""
    yield from (values for values in module._parameters.values() if values is not None)
    for child in module._modules.values():
        if child is not None:
            yield from parameters_of(child)


@functools.cache
def _known_builds() -> list[object]:
    with torch.device("meta"):
        builds = [*map(Trunk, ARCHITECTURES), with_l2_pooling(Trunk("vgg")), Student()]
    return [outline(build, set()) for build in builds]


def through_definition(
    definition: Callable[[Images], Sequence[Tensor]],
    tensors: Sequence[Tensor],
    needed: Sequence[bool],
    of_results: Sequence[Tensor],
    batch_count: int | None = None,
) -> list[Tensor | None]:
    """Return gradients that can be differentiated again, or that are batched, as no kernel's are.

    Args:
        definition: Maps the batches to the results, by torch's own operations.
        tensors: The batches, and then the parameters that `definition` uses.
        needed: For each of `tensors`, whether to return its gradient.
        of_results: The gradients of the results.
        batch_count: How many of `tensors` are batches; by default all.
    """
    again, count = torch.is_grad_enabled(), batch_count or len(tensors)
    with torch.enable_grad():
        # Views, so that a tensor which is passed as two batches gets a gradient for each.
        tensors = [*(batch.view_as(batch) for batch in tensors[:count]), *tensors[count:]]
        pairs = zip(definition(tensors[:count]), of_results, strict=True)
        results, given = zip(*(pair for pair in pairs if pair[0].requires_grad), strict=True)
        inputs = list(itertools.compress(tensors, needed))
        found = iter(torch.autograd.grad(results, inputs, given, create_graph=again))
    return [next(found) if need else None for need in needed]
