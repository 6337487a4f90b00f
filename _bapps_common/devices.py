"""Where torch does its work."""

from typing import Any


def usable_device(name: Any, refusal: type[Exception]) -> Any:
    """The named `torch.device`, once it has proved usable; or else CUDA where there is one."""
    import torch

    if name is None:
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:  # A build without CUDA asserts.
        reason = str(error).partition("\n")[0]
        raise refusal(f"cannot use the device {name!r} ({reason}): try cpu") from error
