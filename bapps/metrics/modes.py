"""How torch is running a call, and the settings that keep the result exact.

torch has no public way to ask whether a transform or a mode is active, or whether a tensor has
memory of its own. So `are_concrete` uses private names, which the tests of each transform guard.
"""

import threading
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext


def is_recording() -> bool:
    """Tell whether the call is being turned into a graph: by compile, export, ONNX or a trace."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing()


def are_concrete(*tensors: Tensor) -> bool:
    """Tell whether these tensors hold plain numbers, which code outside torch may read.

    They do not while a graph is recorded, inside `vmap` and the rest of `torch.func`, under forward
    differentiation, or in a mode that intercepts operations. There, only torch's own operations
    give the right result.
    """
    if is_recording() or torch._C._are_functorch_transforms_active():
        return False
    # The one mode that changes no value is that of `torch.set_default_device`.
    if any(type(mode) is not DeviceContext for mode in _get_current_function_mode_stack()):
        return False
    return not torch._C._len_torch_dispatch_stack() and all(
        type(tensor) in (Tensor, torch.nn.Parameter)
        and torch._C._has_storage(tensor)
        and not tensor.is_meta
        and forward_ad.unpack_dual(tensor).tangent is None
        for tensor in tensors
    )


def at_least_single(values: Tensor) -> Tensor:
    """Widen half precision, in which squares overflow and small constants vanish, to float32."""
    return values if values.dtype == torch.float64 else values.float()


class _WithoutTF32:
    """Switches off cuDNN's default, which rounds a convolution's inputs to 10 bits.

    The setting belongs to the whole process, so the last thread to leave restores it.
    """

    def __init__(self) -> None:
        self.lock, self.users, self.before = threading.Lock(), 0, ""
        cudnn: Any = torch.backends.cudnn
        self.setting = cudnn.conv

    def __enter__(self) -> None:
        with self.lock:
            if not self.users:
                self.before, self.setting.fp32_precision = self.setting.fp32_precision, "ieee"
            self.users += 1

    def __exit__(self, *error: object) -> None:
        with self.lock:
            self.users -= 1
            if not self.users:
                self.setting.fp32_precision = self.before


_without_tf32 = _WithoutTF32()


def without_tf32(device: torch.device) -> AbstractContextManager[object]:
    """Keep convolutions on this device in float32. A recorded graph cannot hold that setting."""
    return _without_tf32 if device.type == "cuda" and not is_recording() else nullcontext()


def without_autocast(device: torch.device) -> AbstractContextManager[object]:
    """Switch off autocast, if it is on."""
    is_on = device.type != "meta" and torch.is_autocast_enabled(device.type)
    return torch.autocast(device.type, enabled=False) if is_on else nullcontext()
