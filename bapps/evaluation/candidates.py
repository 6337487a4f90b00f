"""Whatever a user offers as a metric, made to look alike."""

import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bapps._support.devices import choose_device
from bapps._support.errors import BappsError
from bapps._support.user_code import load_callable
from bapps.evaluation.scores import Floats, as_floats
from bapps.evaluation.wrapping import RefuseWrapping
from bapps.metrics import Metric, metric
from bapps.metrics.backbones import is_backbone
from bapps.metrics.base import ValueRange, check_range

Function = Callable[[Tensor, Tensor], Any]


@dataclass(frozen=True)
class Candidate:
    """A named metric on a device."""

    name: str
    function: Function
    device: torch.device
    higher_is_closer: bool = False

    @property
    def is_ours(self) -> bool:
        """Whether it is a `Metric`, which takes `uint8` batches of any length."""
        return isinstance(self.function, Metric)

    @torch.no_grad()
    def distances(self, *images: Tensor, value_range: ValueRange | None = None) -> Floats:
        """Return the N×K distances from the first `uint8` batch to the others. Lower is closer.

        With `value_range`, a user's callable is given floats.
        """
        check_range(value_range)
        first, *rest = (batch.to(self.device) for batch in images)
        if isinstance(self.function, Metric):
            ours = self.function.chunked(self.function.distances, first, *rest)
            return ours.T.cpu().double().numpy()
        with _in_eval_mode(self.function):
            values = np.column_stack([self._call(first, other, value_range) for other in rest])
        return -values if self.higher_is_closer else values

    def _call(self, x: Tensor, y: Tensor, value_range: ValueRange | None) -> Floats:
        x_copy, y_copy = (_copy_in_range(batch, value_range) for batch in (x, y))
        try:
            with nullcontext() if value_range else RefuseWrapping():
                returned = self.function(x_copy, y_copy)  # it may alter them in place
            values = as_floats(returned)
        except Exception as error:  # the user's own code, which can raise anything
            hint = "" if value_range else "; for floats, give --value-range or load's value_range"
            raise BappsError(
                f"{self.name} failed on two {x_copy.dtype} batches shaped {tuple(x.shape)} "
                f"({_reason(error)}){hint}"
            ) from error
        if returned is None:
            raise BappsError(f"{self.name} returned nothing; return one distance for each pair")
        if len(values) == len(x):
            return values
        if len(values) == 1:  # it reduces over the batch, as losses do
            pairs = zip(x.split(1), y.split(1), strict=True)
            return np.concatenate([self._call(a, b, value_range) for a, b in pairs])
        raise BappsError(
            f"{self.name} gave {len(values)} values for {len(x)} pairs; return one for each pair"
        )


MetricLike = str | os.PathLike[str] | Function | Candidate
Metrics = MetricLike | Sequence[MetricLike] | Mapping[str, MetricLike]


def candidate(
    given: MetricLike, *, higher_is_closer: bool = False, device: str | None = None
) -> Candidate:
    """Take a metric's name, a trained file, `module:function`, `file.py:function` or a callable.

    `higher_is_closer`, as an argument or as an attribute of the callable, applies to a user's own
    metric only. By default a metric built here runs on CUDA where there is one, a module where its
    weights are, and a function on the CPU.
    """
    if isinstance(given, Candidate):
        return given
    function: Function
    if isinstance(given, str) and _is_reference(given):
        name, function = given, _imported(given)
    elif isinstance(given, str | os.PathLike):
        function = metric(given)
        name = function.name
        device = str(choose_device(device))
    elif callable(given):
        name, function = name_of(given), given
    else:
        raise BappsError(f"a metric is a name, a path or a callable, not {type(given).__name__}")
    flipped = higher_is_closer or getattr(function, "higher_is_closer", False)
    place = _place(function, device)
    return Candidate(name, function, place, flipped and not isinstance(function, Metric))


def name_of(function: Function) -> str:
    return str(getattr(function, "name", getattr(function, "__name__", type(function).__name__)))


def named_candidates(
    metrics: Metrics, higher_is_closer: bool = False, device: str | None = None
) -> list[Candidate]:
    """Take one metric, a list of them, or a dict that names them. The names must differ."""
    resolve = functools.partial(candidate, higher_is_closer=higher_is_closer, device=device)
    if isinstance(metrics, Mapping):
        chosen = [replace(resolve(given), name=name) for name, given in metrics.items()]
    elif isinstance(metrics, Sequence) and not isinstance(metrics, str):
        chosen = [resolve(given) for given in metrics]
    else:
        chosen = [resolve(metrics)]
    names = [each.name for each in chosen]
    if not names:
        raise BappsError("give at least one metric")
    for name in names:
        if names.count(name) > 1:
            raise BappsError(f"two metrics are called {name}: drop one, or rename it")
    if higher_is_closer and all(each.is_ours for each in chosen):
        raise BappsError("higher-is-closer is for your own metric: in all of ours, lower is closer")
    return chosen


def _is_reference(name: str) -> bool:
    is_spelled_so = ":" in name and name.rpartition(":")[2].isidentifier()
    return is_spelled_so and not is_backbone(name) and not Path(name).exists()


def _place(function: Function, device: str | None) -> torch.device:
    if device is None:
        weights = function.state_dict().values() if isinstance(function, nn.Module) else ()
        return next((w.device for w in weights if isinstance(w, Tensor)), torch.device("cpu"))
    place = choose_device(device)
    if isinstance(function, nn.Module):
        function.to(place)
    return place


def _imported(reference: str) -> Function:
    found = load_callable(reference)
    return found() if isinstance(found, type) else found


def _copy_in_range(batch: Tensor, value_range: ValueRange | None) -> Tensor:
    copy = batch.clone(memory_format=torch.contiguous_format)
    if value_range is None:
        return copy
    low, high = value_range
    return copy / (255 / (high - low)) + low


def _reason(error: Exception) -> str:
    return f"{type(error).__name__}: " + str(error).partition("\n")[0]


@contextmanager
def _in_eval_mode(function: Function) -> Iterator[None]:
    modules = function.modules() if isinstance(function, nn.Module) else ()
    training = [module for module in modules if module.training]
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.training = True
