"""What no trial can show of a metric: the range of its pixels, and where the reference goes.

Both are known for four libraries. Those are recognised by name, so none has to be installed.
"""

import contextlib
import copy
from collections.abc import Callable, Iterator
from functools import partial, partialmethod
from typing import Any, NamedTuple

import numpy as np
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
    library = _library_of(unwrapped(function))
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
    # A subclass may convert the pixels in a `forward` of its own: `convention_inside` tells.
    is_changed = library and isinstance(function, nn.Module) and _has_own_forward(function)
    value_range = getattr(function, "value_range", None) if is_changed else _range_of(function)
    return Convention(call, value_range, library is not None)


def convention_inside(wrapper: Any, usual: Convention, device: torch.device) -> Convention:
    """The convention of the library's metric to which a module hands its pixels unchanged.

    One call shows whether it does. A module that converts them first has a range of its own, and
    keeps the `usual` convention. `wrapper` may also be a `partial` of a module.
    """
    # By id, since the hash of a torchmetrics module changes with each call.
    parts = {id(part): part for part in _parts_with_a_range(unwrapped(wrapper))}
    images = [torch.full((1, 3, 64, 64), level, device=device) for level in _PROBES]
    ranges, in_order, returned = set(), [], None

    def record(part: Any, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        given = [a for a in (*args, *kwargs.values()) if isinstance(a, Tensor)][:2]
        # Whether each of the two batches still has each grey level, after any padding or resizing.
        has = np.array([[bool(((x - p).abs() < 1e-4).any()) for p in _PROBES] for x in given])
        output = forward(part, *args, **kwargs)
        if id(part) in parts and len(has) == 2 and has.any(axis=0).all():
            rescales = _library_of(part) == "lpips" and (kwargs.get("normalize") or any(args[3:]))
            ranges.add(UNIT if rescales else tuple(_range_of(part) or ()))
            if has[0, 0] and not kwargs and _library_of(part) in _REFERENCE_LAST:
                in_order.append(output)
        return output

    with contextlib.ExitStack() as stack:
        # A hook would miss `super().forward`, and the `part.forward` that many users write.
        for kind in {*map(_class_with_forward, parts.values())}:
            forward = vars(kind)["forward"]
            stack.callback(setattr, kind, "forward", forward)
            kind.forward = partialmethod(record, forward)
        # These images may be too small for it. Any other fault shows again in the trial.
        with contextlib.suppress(Exception):
            returned = wrapper(*images) if parts else None
    if len(ranges) != 1:
        return usual
    # A wrapper that adds nothing, such as `torch.compile`, takes the reference where its part does.
    adds_nothing = any(output is returned for output in in_order)
    low, high = ranges.pop()
    return Convention(_swapped(wrapper) if adds_nothing else usual.call, (low, high), True)


def unwrapped(function: Any) -> Any:
    return function.func if isinstance(function, partial) else function


def _parts_with_a_range(module: nn.Module) -> Iterator[nn.Module]:
    # Outside `torchmetrics.image` any range would do, so it says nothing about a wrapper.
    home = type(module).__module__
    is_generic = home.startswith("torchmetrics") and not home.startswith("torchmetrics.image")
    if _range_of(module) and not is_generic:
        yield module
    else:
        for part in module.children():
            yield from _parts_with_a_range(part)


def _class_with_forward(module: nn.Module) -> Any:
    """The library's class whose `forward` a module inherits or extends; or else the nearest."""
    kinds = [kind for kind in type(module).__mro__ if "forward" in vars(kind)]
    return next((k for k in kinds if k.__module__.partition(".")[0] in _LIBRARIES), kinds[0])


def _has_own_forward(module: nn.Module) -> bool:
    return type(module).forward is not _class_with_forward(module).forward


def _library_of(given: Any) -> str | None:
    homes = [getattr(kind, "__module__", None) or "" for kind in (given, *type(given).__mro__)]
    # A subclass of torchmetrics' base class is the user's own metric, on a range of their choice.
    packages = {home.partition(".")[0] for home in homes if home != "torchmetrics.metric"}
    if not hasattr(given, "metric_mode"):  # Only what pyiqa's `create_metric` makes is uniform.
        packages.discard("pyiqa")
    return next((name for name in _LIBRARIES if name in packages), None)


def _range_of(given: Any) -> ValueRange | None:
    if stated := getattr(given, "value_range", None):
        return stated
    if isinstance(given, partial) and _library_of(given.func) == "piq":
        return (0, top) if (top := given.keywords.get("data_range")) else None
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
