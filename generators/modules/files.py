"""Reading a user's weights without running any code that the file holds."""

import tempfile
from functools import cache
from pathlib import Path
from typing import Any

from distortions import SpecError


def existing_file(path: str | Path) -> Path:
    file = Path(str(path)).expanduser()
    if not file.is_file():
        raise SpecError(f"there is no file {path}")
    return file


def read_tensors(path: Path) -> dict[str, Any]:
    """The contents of a safetensors file, or of a torch checkpoint of tensors alone."""
    from _bapps_common.weights_files import read_weights  # It imports torch, which is slow.

    return read_weights(path, SpecError)


def fill(module: Any, tensors: dict[str, Any], where: object) -> Any:
    """The module in float32 with exactly these weights, so that none stays random."""
    try:
        module.load_state_dict(tensors, assign=True)
    except (RuntimeError, TypeError) as error:
        reason = " ".join(str(error).split())[:300]
        raise SpecError(f"the weights in {where} do not fit the network: {reason}") from error
    return module.float().eval()


@cache
def temporary_folder() -> tempfile.TemporaryDirectory[str]:
    """Holds weights until a dataset copies them. It is deleted when the program ends."""
    return tempfile.TemporaryDirectory(prefix="bapps-weights-")
