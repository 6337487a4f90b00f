"""Reading a file of weights without running any code that it holds."""

from pathlib import Path
from typing import Any, BinaryIO

import safetensors.torch
import torch

from _bapps_common.old_torch_files import read_old_file


def is_safetensors(path: Path) -> bool:
    """Tell by the content, whatever the suffix: the header's length, then its opening brace."""
    with path.open("rb") as file:
        return file.read(9)[8:] == b"{"


def read_torch_file(file: BinaryIO) -> dict[str, Any]:
    """Read the dict that `torch.save` wrote, in any version of torch."""
    is_zip_archive = file.read(2) == b"PK"
    file.seek(0)
    stored = torch.load(file, "cpu", weights_only=True) if is_zip_archive else read_old_file(file)
    if not isinstance(stored, dict):
        raise TypeError(f"it holds a {type(stored).__name__}, and no dict")
    return stored


def read_weights(path: Path, refusal: type[Exception]) -> dict[str, Any]:
    """Read a safetensors file, or a torch checkpoint of tensors and plain values."""
    as_safetensors = is_safetensors(path)
    try:
        if as_safetensors:
            return safetensors.torch.load_file(path)
        with path.open("rb") as file:
            return read_torch_file(file)
    except Exception as error:  # Readers raise errors of every type on damaged bytes.
        raise refusal(
            f"{path} is damaged, or is not a plain file of tensors: fetch it again, or save its "
            "state_dict as safetensors"
        ) from error
