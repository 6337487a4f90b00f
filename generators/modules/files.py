"""Reading a user's weights without running any code that the file holds."""

import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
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


def weights_for(module: Any, path: Path) -> dict[str, Any]:
    """The part of a checkpoint that has the module's keys, such as `state_dict` or `module.`."""
    tensors = dict(_flattened(read_tensors(path)))
    shapes = {key: tensor.shape for key, tensor in module.state_dict().items()}
    matches = Counter(
        key[:start]
        for key, tensor in tensors.items()
        for start in (0, *(at + 1 for at, letter in enumerate(key) if letter == "."))
        if shapes.get(key[start:]) == tensor.shape
    )
    prefixes = [prefix for prefix in matches if matches[prefix] == max(matches.values())]
    # BasicSR saves the last step's weights beside their running mean, which is what it publishes.
    if {prefix.partition(".")[0] for prefix in prefixes} == {"params", "params_ema"}:
        prefixes = [prefix for prefix in prefixes if prefix.startswith("params_ema")]
    if len(prefixes) > 1:
        places = " and ".join(repr(prefix.rstrip(".")) for prefix in prefixes)
        raise SpecError(f"{path} has weights that fit under {places}: save one of them by itself")
    prefix = prefixes[0] if prefixes else ""
    return {key[len(prefix) :]: value for key, value in tensors.items() if key.startswith(prefix)}


def _flattened(stored: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in stored.items() if isinstance(stored, Mapping) else enumerate(stored):
        if isinstance(value, Mapping | list | tuple):
            yield from _flattened(value, f"{prefix}{key}.")
        elif hasattr(value, "shape"):
            yield f"{prefix}{key}", value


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
