"""A user's own backbone or feature distance, given as an object or as `file.py:Name`."""

import copy
from types import CellType, FunctionType
from typing import Any, TypeGuard

import torch
from torch import nn

from bapps._support.errors import BappsError
from bapps._support.user_code import load_callable
from bapps.metrics.backbones import is_reference, seeded, start_convolutions
from bapps.metrics.lpips import FeatureDistance
from bapps.metrics.trunks import Backbone

OwnBackbone = Backbone | FeatureDistance | str
# As transformers start their tokens and position tables.
_SPREAD_OF_LOOSE_PARAMETERS = 0.02


def is_own(given: object) -> TypeGuard[OwnBackbone]:
    """Tell the user's own code from a bundled name or a metric file."""
    return is_reference(given) if isinstance(given, str) else callable(given)


def own_metric(given: OwnBackbone, seed: int = 0) -> FeatureDistance:
    """Return a feature distance that is ours to change. `seed` serves a network that is built."""
    with seeded(seed):
        made: Any = load_callable(given) if isinstance(given, str) else given
        if callable(made) and not isinstance(made, nn.Module):  # a class, or a function
            made = made()
    if not isinstance(made, Backbone | FeatureDistance):
        raise BappsError(
            f"a {type(made).__name__} is no backbone: derive it from bapps.metrics.Backbone, "
            "state its `channels` and `min_size`, and return a list of feature maps"
        )
    metric = _copied(made) if isinstance(made, FeatureDistance) else FeatureDistance(_copied(made))
    if metric.name == "features":  # The default, which would not tell two of them apart.
        metric.name = type(metric.backbone if type(metric) is FeatureDistance else metric).__name__
    metric.precision = None
    return metric.cpu().eval()


@torch.no_grad()
def randomise(backbone: Backbone, seed: int) -> None:
    """Draw new weights for all of a backbone that is not frozen."""
    with seeded(seed):
        for layer in backbone.modules():
            trainable = [each for each in layer.parameters(recurse=False) if each.requires_grad]
            reset = getattr(layer, "reset_parameters", None)
            if trainable and reset:
                reset()
                continue
            for parameter in trainable:
                if parameter.min() < parameter.max():  # A constant has learnt nothing.
                    parameter.normal_(0, _SPREAD_OF_LOOSE_PARAMETERS)
        start_convolutions(backbone)


def _copied(module: Any) -> Any:
    """A deep copy, whose hooks collect features for the copy, and not for the original.

    `copy.deepcopy` shares functions, so each hook is given copies of the variables that it uses.
    """
    hooks = [
        hook
        for layer in module.modules()
        for hook in layer._forward_hooks.values()
        if isinstance(hook, FunctionType)
    ]
    copies: dict[int, Any] = {}
    for hook in hooks:
        cells = tuple(CellType() for _ in hook.__closure__ or ())
        copies[id(hook)] = FunctionType(hook.__code__, hook.__globals__, closure=cells)
    twin = copy.deepcopy(module, copies)
    for hook in hooks:
        new = copies[id(hook)]
        new.__defaults__ = copy.deepcopy(hook.__defaults__, copies)
        for old_cell, new_cell in zip(hook.__closure__ or (), new.__closure__ or (), strict=True):
            new_cell.cell_contents = copy.deepcopy(old_cell.cell_contents, copies)
    return twin
