"""Faster code that may stand in for a metric's definition, and the one table that says when.

A kernel is a function of a module and its batches, and returns what the method that it is listed
for would. It gets the batches as the caller gave them: whole, not empty, and not scaled. Each is
`uint8` or float32, holds N images or one, has 3 channels or 1, and may have any strides.
A metric's kernel returns None for values that it cannot take, and the next row then gets them.

A kernel runs only on what it knows: see `_known`. Everything else goes to the definition, as does
everything under `BAPPS_KERNELS=0`.
"""

import copy
import functools
import importlib
import itertools
import os
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from bapps.metrics import lpips
from bapps.metrics.base import Images, Metric, Precision
from bapps.metrics.dists import DISTS, FullSizeDISTS
from bapps.metrics.fsim import FSIM
from bapps.metrics.gmsd import GMSD
from bapps.metrics.kernels import cuda
from bapps.metrics.kernels.blueprint import has_own_methods, known_build, parameters_of
from bapps.metrics.l2 import L2, PSNR
from bapps.metrics.lpips import FeatureDistance
from bapps.metrics.modes import are_concrete, without_autocast
from bapps.metrics.ms_ssim import MSSSIM
from bapps.metrics.ssim import SSIM
from bapps.metrics.student import Student
from bapps.metrics.trunks import Trunk

ALL_GRADIENTS = frozenset({"images", "weights"})
# Half precision is widened to float32, as the definitions do.
_KNOWN_DTYPES = (torch.uint8, torch.float32, torch.float16, torch.bfloat16)
_TRIAL_SHAPE = (2, 3, 45, 50)


class Kernel(NamedTuple):
    classes: tuple[type, ...]
    """These exactly: a subclass may compute anything."""
    method: str
    device: str
    function: str
    """`module:name` within this package. It is imported when it is first used."""
    gradients: frozenset[str] = frozenset()
    """What it can differentiate: `images`, and `weights` for any parameter."""
    precision: Precision = "exact"
    suits: Callable[[Any, Images], bool] = lambda module, batches: True
    """Any further condition."""
    tolerance: tuple[float, float] | None = None
    """The error allowed in values and in gradients. If it is given, first use tries the kernel."""
    checks_values: bool = False
    """Whether it notices values out of range as it reads them, and then calls `metric.checked`."""


def _on_cpu(classes: tuple[type, ...], method: str, function: str, **options: Any) -> Kernel:
    options.setdefault("checks_values", True)
    return Kernel(classes, method, "cpu", f"cpu.{function}", **options)


def _in_triton(classes: tuple[type, ...], method: str, function: str, **options: Any) -> Kernel:
    row = Kernel(classes, method, "cuda", f"cuda.{function}", suits=cuda.runs_triton)
    return row._replace(tolerance=(1e-4, 1e-2), checks_values=True)._replace(**options)


def _one_dtype(_: Metric, batches: Images) -> bool:
    return len({batch.dtype == torch.uint8 for batch in batches}) == 1


def _in_one_part(_: Metric, batches: Images) -> bool:
    """The definition cuts larger images into parts, and the kernel of `tapped` serves each."""
    return batches[0].shape[2] * batches[0].shape[3] <= lpips.LARGEST_PART


def _equal_floats(_: nn.Module, batches: Images) -> bool:
    """No metric has checked the batches of a backbone."""
    shape = len(batches[0]), 3, *batches[0].shape[2:]
    return all(batch.shape == shape and batch.dtype == torch.float32 for batch in batches)


_FEATURES = (FeatureDistance,)
_DISTS = (DISTS, FullSizeDISTS)
_IMAGES = frozenset({"images"})
# Rounding moves some features across a ReLU's zero, so gradients agree far less than values.
_FAST: dict[str, Any] = {"precision": "fast", "gradients": ALL_GRADIENTS, "tolerance": (3e-3, 0.5)}
# The first row that fits is used.
TABLE = (
    _in_triton((L2,), "distances", "pixels:l2"),
    _in_triton((PSNR,), "distances", "pixels:psnr"),
    _in_triton((GMSD,), "distances", "pixels:gmsd"),
    _in_triton((SSIM,), "distances", "ssim:ssim", gradients=_IMAGES),
    _in_triton((MSSSIM,), "distances", "ssim:ms_ssim", gradients=_IMAGES),
    _in_triton(_FEATURES, "shares", "features:fast_shares", **_FAST),
    _in_triton(_FEATURES, "shares", "features:shares"),
    _in_triton(_FEATURES, "maps", "features:fast_maps", **_FAST | {"gradients": _IMAGES}),
    _in_triton(_FEATURES, "maps", "features:maps"),
    _in_triton(_FEATURES, "channel_moments", "features:fast_moments", **_FAST),
    _in_triton(_FEATURES, "channel_moments", "features:moments"),
    _in_triton(_DISTS, "distances", "features:fast_dists", **_FAST, checks_values=False),
    _in_triton(_DISTS, "distances", "features:dists", checks_values=False),
    Kernel(
        _FEATURES, "shares", "cuda", "cuda.plain:shares", ALL_GRADIENTS, "fast", cuda.is_trunk_loss
    ),
    _on_cpu((L2,), "distances", "l2:mean_squares", suits=_one_dtype),
    _on_cpu((PSNR,), "distances", "l2:psnr", suits=_one_dtype),
    _on_cpu((SSIM,), "distances", "ssim:ssim"),
    _on_cpu((MSSSIM,), "distances", "ssim:ms_ssim"),
    _on_cpu((GMSD,), "distances", "gmsd:gmsd"),
    _on_cpu((FSIM,), "distances", "fsim:fsim"),
    _on_cpu(_FEATURES, "shares", "features:shares", gradients=ALL_GRADIENTS, suits=_in_one_part),
    _on_cpu(_FEATURES, "channel_moments", "features:moments", gradients=ALL_GRADIENTS),
    _on_cpu(_DISTS, "distances", "features:dists", checks_values=False),
    _on_cpu(
        (Trunk, Student), "tapped", "features:tapped", gradients=ALL_GRADIENTS, suits=_equal_floats
    ),
)

# Whether a kernel passed its trial, by all that decides which of its code runs. A device on which
# one has failed is a key too.
_verdicts: dict[object, bool] = {}


def stand_in(module: Any, method: str, batches: Images) -> Callable[..., Any] | None:
    """Return a kernel for `module`'s method, as a function of these batches, if one may serve."""
    if (type(module), method) == (FeatureDistance, "distances"):
        shares = stand_in(module, "shares", batches)
        return shares and (lambda batches: shares(batches).sum(dim=-1))
    device, kind = batches[0].device, type(module)
    wanted = method, device.type
    rows = [row for row in TABLE if kind in row.classes and (row.method, row.device) == wanted]
    if not rows or _is_switched_off(device) or not (known := _known(module, batches)):
        return None
    asked = getattr(module, "precision", "exact") or ("fast" if known.gradients else "exact")
    fitting = (
        row
        for row in rows
        if known.gradients <= row.gradients and row.precision in (asked, "exact")
        if row.suits(module, batches) and _has_passed(row, module, batches, known)
    )
    if (first := next(fitting, None)) is None:
        return None

    def faster(batches: Images, *arguments: object) -> Any:
        for row in itertools.chain([first], fitting):
            if (result := _run(row, module, batches, *arguments)) is not None:
                return result
        definition = getattr(module, method)
        return module.in_chunks(lambda c: definition(module.scaled(c)), module.checked(batches))

    return faster


def _is_switched_off(device: torch.device) -> bool:
    if device.type == "cpu" and os.environ.get("NUMBA_DISABLE_JIT", "0") not in ("", "0"):
        return True
    return os.environ.get("BAPPS_KERNELS") == "0"


class _Known(NamedTuple):
    build: int | None
    """Which of our backbones the module has, if any."""
    gradients: frozenset[str]
    """Those that the call needs."""


def _known(module: nn.Module, batches: Images) -> _Known | None:
    """Describe a call, if the module is as we built it, and all tensors are plain and alike."""
    backbone = module if type(module) in (Trunk, Student) else module._modules.get("backbone")
    build = None if backbone is None else known_build(backbone)
    if backbone is not None and build is None:
        return None
    parameters = list(parameters_of(module))
    least: Any = type(module) if backbone is None else backbone
    is_known = (
        has_own_methods(type(module))
        and not any(map(callable, vars(module).values()))  # a method replaced on this one module
        # torch has no public way to see the hooks that are registered for all modules.
        and (backbone is None or not nn.modules.module._has_any_global_hook())
        and are_concrete(*batches, *parameters)
        and len({tensor.device for tensor in (*batches, *parameters)}) == 1
        and all(values.dtype == torch.float32 for values in parameters)
        and all(
            batch.dtype in _KNOWN_DTYPES and batch.ndim == 4 and batch.numel() for batch in batches
        )
        and min(batches[0].shape[2:]) >= least.min_size
    )
    if not is_known:
        return None
    tensors = {"images": batches, "weights": parameters} if torch.is_grad_enabled() else {}
    needed = (name for name, each in tensors.items() if any(t.requires_grad for t in each))
    return _Known(build, frozenset(needed))


@functools.cache
def _home(module: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{module}")


def _run(row: Kernel, module: Any, batches: Images, *arguments: object) -> Any:
    home, name = row.function.split(":")
    kernel = getattr(_home(home), name)
    batches = [batch if batch.dtype == torch.uint8 else batch.float() for batch in batches]
    with without_autocast(batches[0].device):
        return kernel(module, batches if row.checks_values else module.checked(batches), *arguments)


def _has_passed(row: Kernel, metric: Any, batches: Images, known: _Known) -> bool:
    """Try a kernel that asks for it, once. Warn of the first failure on each device."""
    if row.tolerance is None:
        return True
    device = batches[0].device
    key = row, type(metric), device, known
    if key not in _verdicts:
        try:
            # A checkpoint around the caller must not count the tensors that the trial saves.
            with torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda saved: saved):
                _try(row, metric, batches, known.gradients)
        except torch.OutOfMemoryError:
            raise  # It says nothing about the kernel.
        except Exception as error:  # A compiler or a driver may raise anything.
            is_first = device not in _verdicts
            _verdicts[key] = _verdicts[device] = False
            reason = str(error).strip().partition("\n")[0] or type(error).__name__
            text = f"{metric.name} runs without its kernel on {device}, and so more slowly"
            if is_first:
                warnings.warn(f"{text}: {reason}", RuntimeWarning, stacklevel=1)
        else:
            _verdicts[key] = True
    return _verdicts[key]


@torch.inference_mode(False)
def _try(row: Kernel, metric: Metric, like: Images, gradients: frozenset[str]) -> None:
    """Raise unless a kernel agrees with the definition in float64, on small images."""
    assert row.tolerance is not None
    seeded: dict[str, Any] = {"generator": torch.Generator().manual_seed(0), "device": "cpu"}
    base = torch.rand(_TRIAL_SHAPE, **seeded)
    images = [0.7 * base + 0.3 * torch.rand(_TRIAL_SHAPE, **seeded) for _ in like]

    def outcome(device: torch.device | str, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        twin = copy.deepcopy(metric).to(device, dtype)
        twin.value_range = 0, 1
        batches = [
            image.to(device, dtype, copy=True).requires_grad_(batch.requires_grad)
            for image, batch in zip(images, like, strict=True)
        ]
        with torch.set_grad_enabled(bool(gradients)):
            if dtype == torch.float64:
                values = getattr(twin, row.method)(batches)
            else:
                values = _run(row, twin, batches)
        if values is None:
            raise ArithmeticError("it gives no finite values")
        inputs = [t for t in (*batches, *twin.parameters()) if gradients and t.requires_grad]
        slopes = [values.new_zeros(1)]
        if values.requires_grad:
            slopes += torch.autograd.grad(values.sum(), inputs, materialize_grads=True)
        joined = torch.cat([slope.flatten() for slope in slopes])
        return values.detach().cpu().double(), joined.cpu().double()

    values, slopes = outcome(like[0].device, torch.float32)
    true_values, true_slopes = outcome("cpu", torch.float64)
    of_values, of_slopes = row.tolerance
    if not torch.allclose(values, true_values, of_values, of_values):
        error = (values - true_values).abs().max()
        raise ArithmeticError(f"its values are {error:.1e} from those of the definition")
    if not (slopes - true_slopes).norm() <= of_slopes * true_slopes.norm():
        raise ArithmeticError("its gradients differ from those of the definition")
