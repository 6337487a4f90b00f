"""Whatever a user offers as a metric, made to look alike."""

import importlib
import inspect
import os
import runpy
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bapps.errors import BappsError, unknown
from bapps.evaluation.scores import Floats, as_floats
from bapps.metrics import Metric, metric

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
    def distances(self, first: Tensor, *others: Tensor) -> Floats:
        """Return the N×K distances from the first batch to each of the others. Lower is closer."""
        first, *rest = (batch.to(self.device) for batch in (first, *others))
        if isinstance(self.function, Metric):
            measure = self.function.triplet if len(rest) == 2 else self.function
            values = measure(first, *rest)
            return np.column_stack([as_floats(v) for v in (values if len(rest) == 2 else [values])])
        with _in_eval_mode(self.function):
            values = np.column_stack([self._call(first, other) for other in rest])
        return -values if self.higher_is_closer else values

    def _call(self, x: Tensor, y: Tensor) -> Floats:
        try:
            values = as_floats(self.function(x.clone(), y.clone()))  # it may scale them in place
        except Exception as error:  # the user's own code, which can raise anything
            raise BappsError(
                f"{self.name} failed on two {x.dtype} batches shaped {tuple(x.shape)} "
                f"({_reason(error)}); to get floats, state a value range"
            ) from error
        if len(values) == len(x):
            return values
        if len(values) == 1:  # it reduces over the batch, as losses do
            return np.concatenate([self._call(a[None], b[None]) for a, b in zip(x, y, strict=True)])
        raise BappsError(
            f"{self.name} gave {len(values)} values for {len(x)} pairs; return one for each pair"
        )


MetricLike = str | os.PathLike[str] | Function | Candidate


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
    if isinstance(given, str) and ":" in given and not Path(given).exists():
        name, function = given, _imported(given)
    elif isinstance(given, str | os.PathLike):
        function = metric(given)
        name = function.name
        device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    elif callable(given):
        function = given
        name = str(getattr(given, "name", getattr(given, "__name__", type(given).__name__)))
    else:
        raise BappsError(f"a metric is a name, a path or a callable, not {type(given).__name__}")
    flipped = higher_is_closer or getattr(function, "higher_is_closer", False)
    place = _place(function, device)
    return Candidate(name, function, place, flipped and not isinstance(function, Metric))


def _place(function: Function, device: str | None) -> torch.device:
    if device is None:
        weights = function.state_dict().values() if isinstance(function, nn.Module) else ()
        return next((w.device for w in weights if isinstance(w, Tensor)), torch.device("cpu"))
    try:
        place = torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise BappsError(f"cannot use the device {device!r} ({_reason(error)})") from error
    if isinstance(function, nn.Module):
        function.to(place)
    return place


def _imported(reference: str) -> Function:
    home, _, name = reference.rpartition(":")
    is_file = home.endswith(".py")
    # As `python file.py` or `python -m module` would, but last, so that it hides nothing of ours.
    sys.path.append(str(Path(home).absolute().parent if is_file else Path.cwd()))
    try:
        members = runpy.run_path(home) if is_file else vars(importlib.import_module(home))
        found = members.get(name)
        function = found() if inspect.isclass(found) else found
    except Exception as error:  # the user's own code, which can raise anything
        raise BappsError(f"cannot load {reference} ({_reason(error)})") from error
    if not callable(function):
        choices = [key for key, value in members.items() if callable(value) and key[0] != "_"]
        raise BappsError(f"{home}: {unknown('function', name, choices)}")
    return function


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
