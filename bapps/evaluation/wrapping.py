"""Catching `uint8` arithmetic that wraps around, as in `(x - y).abs()` on raw patches."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

# As functions, methods and operators, in place or reflected.
_ARITHMETIC = re.compile(
    r"_*[ir]?(add|sub|subtract|mul|multiply|pow|square|neg|l1_loss|mse_loss)_*"
)


def _is_bytes(value: object) -> bool:
    return isinstance(value, Tensor) and value.dtype == torch.uint8


class RefuseWrapping(TorchFunctionMode):
    """Repeats arithmetic on bytes with wide integers, and raises if the results differ."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        if not (any(map(_is_bytes, args)) and _ARITHMETIC.fullmatch(name)) or "out" in kwargs:
            return func(*args, **kwargs)
        # Copies, since the operation may be in place.
        wide = [a.long() if _is_bytes(a) else a.clone() if torch.is_tensor(a) else a for a in args]
        result = func(*args, **kwargs)
        is_integer = isinstance(result, Tensor) and not result.is_floating_point()
        if is_integer and (result != func(*wide, **kwargs)).any():
            raise OverflowError(f"{name.strip('_')} of uint8 values wrapped around")
        return result
