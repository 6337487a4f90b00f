"""What a metric expects and what its values mean, where it says so or its library is known.

The libraries are recognised by name, so none of them has to be installed.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from bapps._support.errors import BappsError
from bapps._support.ranges import ValueRange

Function = Callable[[Tensor, Tensor], Any]
UNIT, SIGNED = (0.0, 1.0), (-1.0, 1.0)
# piq's functions are similarities, but for these. Its modules are all losses.
_PIQ_DISTANCES = {"gmsd", "multi_scale_gmsd", "mdsi"}


@dataclass(frozen=True)
class Convention:
    """How to call a metric. None stands for what the user has to state."""

    call: Function
    """Takes the references first."""
    value_range: ValueRange | None = None
    higher_is_closer: bool | None = None


def convention_of(function: Function) -> Convention:
    """Read a metric's convention. Its own attributes count before its library's habits."""
    homes = [getattr(kind, "__module__", None) or "" for kind in (function, *type(function).mro())]
    # A subclass of torchmetrics' base class is the user's own metric, on a range of their choice.
    libraries = {home.partition(".")[0] for home in homes if home != "torchmetrics.metric"}
    known = next((read for name, read in _LIBRARIES.items() if name in libraries), Convention)
    usual, declared = known(function), _declared_direction(function)
    return Convention(
        usual.call,
        getattr(function, "value_range", None) or usual.value_range,
        usual.higher_is_closer if declared is None else declared,
    )


def _declared_direction(function: Function) -> bool | None:
    """Read our attribute, torchmetrics' or pyiqa's."""
    for name in ("higher_is_closer", "higher_is_better", "lower_better"):
        if (said := getattr(function, name, None)) is not None:
            return bool(said) != (name == "lower_better")
    return None


def _lpips(module: Any) -> Convention:
    if getattr(module, "spatial", False):
        return Convention(lambda ref, other: module(ref, other).mean(dim=(2, 3)), SIGNED, False)
    return Convention(module, SIGNED, False)


def _piq(given: Any) -> Convention:
    is_similarity = not isinstance(given, torch.nn.Module) and given.__name__ not in _PIQ_DISTANCES
    value_range = (0, getattr(given, "data_range", 1))
    return Convention(lambda ref, other: given(other, ref), value_range, is_similarity)


def _pyiqa(module: Any) -> Convention:
    if not hasattr(module, "metric_mode"):  # A bare network, and not from `create_metric`.
        return Convention(module)
    if module.metric_mode != "FR":
        raise BappsError(
            f"pyiqa's {module.metric_name} uses no reference, so it gives no distance between two "
            "images: choose a full-reference (FR) metric"
        )
    return Convention(lambda ref, other: module(other, ref), UNIT)


def _torchmetrics(given: Any) -> Convention:
    if not isinstance(given, torch.nn.Module):  # Its functions declare no range and no direction.
        return Convention(lambda ref, other: given(other, ref))
    # Each call adds to a module's running state, so the user's own module is never called.
    module: Any = copy.deepcopy(given).eval()
    # SSIM would take the range from each batch's values, which gives NaN where those are flat.
    if getattr(module, "data_range", 0) is None:
        module.data_range = UNIT

    def call(ref: Tensor, other: Tensor) -> Tensor:
        module.reset()
        value = module.to(ref.device)(other, ref)
        return value[0] if isinstance(value, tuple) else value

    return Convention(call, _torchmetrics_range(module))


def _torchmetrics_range(module: Any) -> ValueRange:
    kinds, width = {k.__name__ for k in type(module).mro()}, getattr(module, "data_range", None)
    if "LearnedPerceptualImagePatchSimilarity" in kinds and not module.normalize:
        return SIGNED
    if "VisualInformationFidelity" in kinds:  # Its noise variance is in 8-bit levels.
        return 0, 255
    if width is None:
        return UNIT
    # PSNR keeps the ends of a range only in the function that clamps to them.
    if clamp := getattr(module, "clamping_fn", None):
        low, high = clamp(torch.tensor([-torch.inf, torch.inf])).tolist()
        return low, high
    return width if isinstance(width, tuple) else (0, float(width))


_LIBRARIES: dict[str, Callable[[Any], Convention]] = {
    "lpips": _lpips,
    "piq": _piq,
    "pyiqa": _pyiqa,
    "torchmetrics": _torchmetrics,
}
