"""Whatever a user offers as a metric, made to look alike. Every command resolves metrics here."""

import copy
import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bapps._support.console import note
from bapps._support.devices import choose_device
from bapps._support.errors import BappsError
from bapps._support.files import AnyPath
from bapps._support.ranges import ValueRange, check_range
from bapps._support.user_code import load_callable
from bapps.evaluation.conventions import (
    UNIT,
    Convention,
    Function,
    convention_inside,
    convention_of,
    unwrapped,
)
from bapps.evaluation.scores import Floats, as_floats
from bapps.evaluation.trial import Shape, Trial, run_trial, without_compiling
from bapps.metrics import Backbone, FeatureDistance, Metric, metric
from bapps.metrics.backbones import is_reference


@dataclass(repr=False)
class Candidate:
    """A named metric on a device, with the range that it takes and the direction of its values.

    Example:
        >>> candidate(torch.nn.L1Loss()).within((0, 1)).value_range
        (0, 1)
    """

    name: str
    function: Function
    """The metric as it was given, or as its name resolved."""
    device: torch.device
    call: Function
    value_range: ValueRange | None
    higher_is_closer: bool | None
    """None until the trial has shown it, unless it was stated."""
    pair_by_pair: bool = False
    """Whether it has shown that it gives one value for a whole batch, as losses do."""
    _trial: Trial | None = None

    def __repr__(self) -> str:
        return f"Candidate({self.name!r}, on {self.device})"

    @property
    def is_ours(self) -> bool:
        """Whether it is a plain `Metric`, which takes `uint8` batches of any length."""
        return isinstance(self.function, Metric) and not _has_own_call(self.function)

    def within(self, value_range: ValueRange | None) -> "Candidate":
        """The metric with this range, unless it has its own. A range is never assumed."""
        check_range(value_range)
        if self.is_ours or self.value_range:
            return self
        if value_range is None:
            raise BappsError(
                f"the range of pixel values that {self.name} expects is unknown, and is never "
                "guessed: add value_range=(0, 1) to this call, or --value-range 0 1 to the "
                "command. Write (-1, 1) or (0, 255) if it expects those"
            )
        return replace(self, value_range=value_range)

    def trial(self, shape: Shape | None = None) -> Trial:
        """What the metric shows on a photo. It is tried once, before it measures anything else.

        `shape` is that of the images to come, for a metric that takes no others.
        """
        if self._trial is None:
            trial = run_trial(self.name, lambda x, y: self._values(x, y)[:, 0], shape)
            self.higher_is_closer, self._trial = self._direction(trial), trial
        return self._trial

    def distances(self, *images: Tensor) -> Floats:
        """Return the N×K distances from the first batch to the others. Lower is closer.

        The batches are N×3×H×W, of `uint8` or of floats on [0, 1].
        """
        self.trial((images[0].shape[-2], images[0].shape[-1]))
        values = self._values(*images)
        return -values if self.higher_is_closer else values

    def on_unit_range(self) -> Metric:
        """Our own metric, sharing its weights, but taking floats on [0, 1]."""
        assert isinstance(self.function, Metric)
        return _on_unit_range(self.function)

    def _direction(self, trial: Trial) -> bool:
        seen, stated = trial.higher_is_closer, self.higher_is_closer
        if stated is None:
            if seen is None and not isinstance(self.function, Metric):
                raise BappsError(
                    f"{self.name} could be a distance or a similarity, since damage to a photo "
                    "neither raises its values nor lowers them: give it the attribute "
                    "higher_is_closer, True or False"
                )
            return bool(seen)
        if seen not in (None, stated):
            said, moves = ("similarity", "raises") if stated else ("distance", "lowers")
            note(f"warning: {self.name} is stated to be a {said}, yet damage {moves} its values")
        return stated

    @torch.no_grad()
    def _values(self, *images: Tensor) -> Floats:
        first, *rest = (batch.to(self.device) for batch in images)
        with _in_eval_mode(self.function):
            if self.is_ours:
                return self.on_unit_range().compare(first, *rest).T.cpu().double().numpy()
            return np.column_stack([self._call(first, other) for other in rest])

    def _call(self, x: Tensor, y: Tensor) -> Floats:
        if self.pair_by_pair and len(x) > 1:
            return np.concatenate([*map(self._call, x.split(1), y.split(1))])
        assert self.value_range, "`within` comes first"
        try:
            returned = self.call(_in_range(x, self.value_range), _in_range(y, self.value_range))
        except Exception as error:
            error.add_note(
                f"The metric {self.name} was given two batches shaped {tuple(x.shape)}, of floats "
                f"in {self.value_range}."
            )
            raise
        if returned is None:
            raise BappsError(f"{self.name} returned nothing; return one distance for each pair")
        try:
            values = as_floats(returned)
        except (TypeError, ValueError) as error:
            raise BappsError(
                f"{self.name} returned a {type(returned).__name__}; return one number for each pair"
            ) from error
        if len(values) == 1 < len(x):
            self.pair_by_pair = True
            return self._call(x, y)
        if len(values) != len(x):
            raise BappsError(
                f"{self.name} gave {len(values)} values for a batch of {len(x)}; return one for "
                "each pair"
            )
        return values


MetricLike = AnyPath | Function | Candidate
Metrics = MetricLike | Sequence[MetricLike] | Mapping[str, MetricLike]


def candidate(
    given: MetricLike, *, higher_is_closer: bool = False, device: str | None = None
) -> Candidate:
    """Resolve a metric, in any form that `evaluate` takes.

    Args:
        given: A name, a trained file, `module:function`, `file.py:function` or a callable.
        higher_is_closer: Overrides the trial, for a callable of your own: it is a similarity.
        device: By default a metric built here runs on CUDA where there is one, a module where its
            weights are, and a function on the CPU.

    Returns:
        The metric, ready to measure once its range is known: see `Candidate.within`.

    Example:
        >>> candidate("ssim", device="cpu")
        Candidate('ssim', on cpu)
    """
    if isinstance(given, Candidate):
        return given
    function: Any
    if isinstance(given, str) and is_reference(given):
        name, function = given, _as_metric(load_callable(given))
    elif isinstance(given, str | os.PathLike):
        function = metric(given)
        name, device = function.name, str(choose_device(device))
    elif callable(given):
        name, function = name_of(given), _as_metric(given)
    else:
        raise BappsError(f"a metric is a name, a path or a callable, not {type(given).__name__}")
    place, usual = _place(function, device), convention_of(function)
    if isinstance(function, Metric):
        if _has_own_call(function) and not usual.value_range:
            usual = Convention(lambda x, y: _on_unit_range(function)(x, y), UNIT, False)
    elif isinstance(module := unwrapped(function), nn.Module) and not usual.value_range:
        with torch.no_grad(), _in_eval_mode(module), without_compiling():
            usual = convention_inside(function, usual, place)
    check_range(usual.value_range)
    direction = getattr(function, "higher_is_closer", None)
    if direction is None and _is_bundled(function):
        direction = False
    elif direction is None and higher_is_closer and not usual.is_of_a_library:
        direction = True
    return Candidate(name, function, place, usual.call, usual.value_range, direction)


def _as_metric(given: Any) -> Any:
    """Build a class, compare a backbone's features, and take a module for its `forward`."""
    found = given() if isinstance(given, type) else given
    if isinstance(found, Backbone):
        return FeatureDistance(found, name=name_of(found))
    owner = getattr(found, "__self__", None)
    is_its_call = isinstance(owner, nn.Module) and found in (owner.forward, owner.__call__)
    return owner if is_its_call else found


def name_of(function: Function) -> str:
    names = (getattr(function, key, None) for key in ("name", "metric_name", "__name__"))
    return next((name for name in names if isinstance(name, str)), type(function).__name__)


def named_candidates(
    metrics: Metrics, higher_is_closer: bool = False, device: str | None = None
) -> list[Candidate]:
    """Resolve one metric, a list of them, or a dict that names them. The names must differ."""
    resolve = functools.partial(candidate, higher_is_closer=higher_is_closer, device=device)
    if isinstance(metrics, Mapping):
        chosen = [replace(resolve(given), name=name) for name, given in metrics.items()]
    elif isinstance(metrics, Sequence) and not isinstance(metrics, str):
        chosen = [resolve(given) for given in metrics]
    else:
        chosen = [resolve(metrics)]
    names = [each.name for each in chosen]
    if not names:
        raise BappsError("give at least one metric, as in -m ssim")
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise BappsError(f"two metrics are called {twice}: drop one, or name them in a dict")
    if higher_is_closer and all(each.higher_is_closer is False for each in chosen):
        raise BappsError(
            f"higher-is-closer is for your own metric: in {', '.join(names)}, lower is closer"
        )
    return chosen


def _is_bundled(function: Any) -> bool:
    is_ours = isinstance(function, Metric) and type(function).__module__.startswith("bapps.")
    return is_ours and not _has_own_call(function)


def _has_own_call(metric: Metric) -> bool:
    """Whether a call may give other values than `compare` does. The call is what gets scored."""
    has_hooks = metric._forward_hooks or metric._forward_pre_hooks
    return bool(has_hooks) or getattr(metric.forward, "__func__", None) is not Metric.forward


def _on_unit_range(metric: Metric) -> Metric:
    shallow = copy.copy(metric)
    shallow.value_range = UNIT
    return shallow


def _place(function: Function, device: str | None) -> torch.device:
    if device is None:
        weights = function.state_dict().values() if isinstance(function, nn.Module) else ()
        return next((w.device for w in weights if isinstance(w, Tensor)), torch.device("cpu"))
    place = choose_device(device)
    if isinstance(function, nn.Module):
        function.to(place)
    return place


def _in_range(batch: Tensor, value_range: ValueRange) -> Tensor:
    """A new, contiguous batch of floats, which the metric may alter in place."""
    (low, high), top = value_range, 255 if batch.dtype == torch.uint8 else 1
    return (batch.contiguous() / (top / (high - low)) + low).clamp_(low, high)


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
