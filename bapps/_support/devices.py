"""Where torch does its work."""

import torch

from bapps._support.errors import BappsError


def choose_device(name: str | None) -> torch.device:
    """The named device, once it has proved usable; or else CUDA where there is one."""
    if name is None:
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).partition("\n")[0]
        raise BappsError(f"cannot use the device {name!r} ({reason}): try cpu") from error
