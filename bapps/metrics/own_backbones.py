"""A user's own backbone or feature distance, given as an object or as `file.py:Name`."""

import contextlib
import copy
from types import CellType, FunctionType, MethodType
from typing import Any, TypeGuard

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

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
        metric.name = class_name(metric)
    metric.precision = None
    return metric.cpu().eval()


def class_name(metric: FeatureDistance) -> str:
    """The name of the class that the user wrote: the metric's, or else its backbone's."""
    return type(metric.backbone if type(metric) is FeatureDistance else metric).__name__


@torch.no_grad()
def randomise(metric: FeatureDistance, seed: int) -> None:
    """Draw new weights for all of a metric that is not frozen."""
    with seeded(seed):
        for layer in metric.modules():
            trainable = [each for each in layer.parameters(recurse=False) if each.requires_grad]
            reset = getattr(layer, "reset_parameters", None)
            if trainable and reset:
                reset()
                continue
            for parameter in trainable:
                if parameter.min() < parameter.max():  # A constant has learnt nothing.
                    parameter.normal_(0, _SPREAD_OF_LOOSE_PARAMETERS)
        start_convolutions(metric.backbone)


@torch.no_grad()
def _copied(module: Any) -> Any:
    """A deep copy that neither calls nor changes the original.

    `copy.deepcopy` shares functions. So a hook or a lambda that was written in `__init__` would
    still refer to the original's layers and lists, and is made again for the copy.
    """
    copies: dict[int, Any] = {}  # By the id of each original object.
    with _WithoutHistory():
        twin = copy.deepcopy(module, copies)
    for part in [part for key, part in copies.items() if key != id(copies)]:
        table: Any = vars(part) if isinstance(part, nn.Module) else part
        entries: Any = ()
        if isinstance(table, dict | list):
            entries = table.items() if isinstance(table, dict) else enumerate(table)
        for key, held in list(entries):
            if isinstance(held, FunctionType | MethodType):
                table[key] = _for_the_copy(held, copies)
    for ours, theirs in zip(twin.parameters(), module.parameters(), strict=True):
        ours.requires_grad_(theirs.requires_grad)  # TorchScript's copies lose this.
    return twin


def _for_the_copy(held: Any, copies: dict[int, Any]) -> Any:
    """The copy of an object, if it has one. A local function gets the copies of what it uses."""
    if id(held) in copies:
        return copies[id(held)]
    if isinstance(held, MethodType):
        function, owner = (_for_the_copy(part, copies) for part in (held.__func__, held.__self__))
        return MethodType(function, owner)
    if not isinstance(held, FunctionType) or "<locals>" not in held.__code__.co_qualname:
        return held
    old_cells = held.__closure__ or ()
    cells = tuple(copies.setdefault(id(cell), CellType()) for cell in old_cells)
    new = copies[id(held)] = FunctionType(held.__code__, held.__globals__, closure=cells)
    copies[id(copies)].append(held)  # As `deepcopy` does, so that no other object gets its id.
    for old_cell, cell in zip(old_cells, cells, strict=True):
        with contextlib.suppress(ValueError):  # The variable has no value yet.
            cell.cell_contents = _for_the_copy(old_cell.cell_contents, copies)
    new.__defaults__ = tuple(_for_the_copy(each, copies) for each in held.__defaults__ or ())
    keywords = held.__kwdefaults__ or {}
    new.__kwdefaults__ = {key: _for_the_copy(each, copies) for key, each in keywords.items()}
    vars(new).update(vars(held))
    return new


class _WithoutHistory(TorchFunctionMode):
    """Copies tensors that autograd computed, such as a hook's last features. torch would refuse."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **(kwargs or {}))
