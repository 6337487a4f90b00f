"""What no trial can show of a metric: the range of its pixels, and where the reference goes.

Both are known for four libraries. Those are recognised by name, so none has to be installed.
"""

import contextlib
import copy
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from bapps._support.errors import BappsError
from bapps._support.ranges import ValueRange

Function = Callable[[Tensor, Tensor], Any]
UNIT, SIGNED = (0.0, 1.0), (-1.0, 1.0)
_REFERENCE_LAST = ("piq", "pyiqa", "torchmetrics")
_LIBRARIES = ("lpips", *_REFERENCE_LAST)
# The grey levels of two flat images, which lie within every usual range.
_PROBES = (0.25, 0.625)


class Convention(NamedTuple):
    """How to call a metric."""

    call: Function
    """Takes the references first."""
    value_range: ValueRange | None
    """None where the user has to state it."""
    is_of_a_library: bool


def convention_of(function: Any) -> Convention:
    """The convention of a library's metric, or of a callable that states its own range."""
    library = _library_of(function.func if isinstance(function, partial) else function)
    call = function
    if library == "lpips" and getattr(function, "spatial", False):
        call = partial(_mean_of_map, function)
    elif library == "torchmetrics" and isinstance(function, nn.Module):
        call = _stateless(function)
    elif library == "pyiqa" and getattr(function, "metric_mode", "FR") != "FR":
        raise BappsError(
            f"pyiqa's {function.metric_name} uses no reference, so it gives no distance between "
            "two images: choose a full-reference (FR) metric"
        )
    call = _swapped(call) if library in _REFERENCE_LAST else call
    return Convention(call, _range_of(function), library is not None)


def convention_inside(wrapper: nn.Module, device: torch.device) -> Convention | None:
    """The convention of the library's metric to which a module hands its pixels unchanged.

    One call shows whether it does. A module that converts them first has a range of its own.
    """
    images = [torch.full((1, 3, 64, 64), level, device=device) for level in _PROBES]
    ranges, in_order, returned = set(), [], None

    def record(part: nn.Module, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        given = [a for a in (*args, *kwargs.values()) if isinstance(a, Tensor)]
        levels = tuple(round(float(batch.median()), 4) for batch in given[:2])
        if tuple(sorted(levels)) == _PROBES:
            rescales = _library_of(part) == "lpips" and (kwargs.get("normalize") or any(args[3:]))
            ranges.add(UNIT if rescales else tuple(_range_of(part) or ()))
        output = forward(*args, **kwargs)
        if levels == _PROBES and not kwargs and _library_of(part) in _REFERENCE_LAST:
            in_order.append(output)
        return output

    with contextlib.ExitStack() as stack:
        parts = dict.fromkeys(_parts_with_a_range(wrapper))
        for part in parts:
            stack.enter_context(_forward_replaced(part, partial(record, part, part.forward)))
        # These images may be too small for it. Any other fault shows again in the trial.
        with contextlib.suppress(Exception):
            returned = wrapper(*images) if parts else None
    if len(ranges) != 1:
        return None
    # A wrapper that adds nothing, such as `torch.compile`, takes the reference where its part does.
    adds_nothing = any(output is returned for output in in_order)
    low, high = ranges.pop()
    return Convention(_swapped(wrapper) if adds_nothing else wrapper, (low, high), True)


@contextlib.contextmanager
def _forward_replaced(module: nn.Module, forward: Callable[..., Any]) -> Iterator[None]:
    """A hook would miss a direct call of `forward`, which many users of `lpips` write."""
    attributes = vars(module)
    before, attributes["forward"] = attributes.get("forward"), forward
    try:
        yield
    finally:
        del attributes["forward"]
        if before:
            attributes["forward"] = before


def _parts_with_a_range(module: nn.Module) -> Iterator[nn.Module]:
    for part in module.children():
        # Outside `torchmetrics.image` any range would do, so it says nothing about the wrapper.
        home = type(part).__module__
        is_generic = home.startswith("torchmetrics") and not home.startswith("torchmetrics.image")
        yield from [part] if _range_of(part) and not is_generic else _parts_with_a_range(part)


def _library_of(given: Any) -> str | None:
    homes = [getattr(kind, "__module__", None) or "" for kind in (given, *type(given).mro())]
    # A subclass of torchmetrics' base class is the user's own metric, on a range of their choice.
    packages = {home.partition(".")[0] for home in homes if home != "torchmetrics.metric"}
    if not hasattr(given, "metric_mode"):  # Only what pyiqa's `create_metric` makes is uniform.
        packages.discard("pyiqa")
    return next((name for name in _LIBRARIES if name in packages), None)


def _range_of(given: Any) -> ValueRange | None:
    if stated := getattr(given, "value_range", None):
        return stated
    match _library_of(given):
        case "lpips":
            return SIGNED
        case "piq":
            return 0, getattr(given, "data_range", 1)
        case "pyiqa":
            return UNIT
        case "torchmetrics" if isinstance(given, nn.Module):
            return _torchmetrics_range(given)
    return None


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


def _swapped(function: Function) -> Function:
    return lambda ref, other: function(other, ref)


def _mean_of_map(function: Function, ref: Tensor, other: Tensor) -> Tensor:
    return function(ref, other).mean(dim=(2, 3))


def _stateless(given: nn.Module) -> Function:
    """Each call adds to a torchmetrics module's running state, so a copy of it is called."""
    module: Any = copy.deepcopy(given).eval()
    # SSIM would take the range from each batch's values, which gives NaN where those are flat.
    if getattr(module, "data_range", 0) is None:
        module.data_range = UNIT

    def call(other: Tensor, ref: Tensor) -> Tensor:
        module.reset()
        value = module.to(ref.device)(other, ref)
        return value[0] if isinstance(value, tuple) else value

    return call
