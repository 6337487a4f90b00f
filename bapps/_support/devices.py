"""Where torch does its work."""

import torch

from _bapps_common.devices import usable_device
from bapps._support.errors import BappsError


def choose_device(name: str | None) -> torch.device:
    """The named device, once it has proved usable; or else CUDA where there is one."""
    return usable_device(name, BappsError)
