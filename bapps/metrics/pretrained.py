"""Finding, fetching and caching the ImageNet trunks.

A trunk is looked for in the folder `BAPPS_WEIGHTS`, then in the cache, then among torchvision's
own downloads. Only then is it fetched from its publisher, once.
"""

import hashlib
import io
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from _bapps_common.weights_files import read_torch_file, read_weights
from bapps._support.cache import cache_entry, keep_once, kept_path
from bapps._support.errors import BappsError
from bapps._support.files import as_path

State = dict[str, Tensor]

SHIPPED = Path(__file__).parent / "weights"
PREFIX = "features."


class WeightsUnavailable(BappsError):
    """A trunk is not on this machine, and could not be fetched."""


def _trunk_tensors(state: State) -> State:
    return {key: value for key, value in state.items() if key.startswith(PREFIX)}


def _decode_torch(data: bytearray) -> State:
    return _trunk_tensors(read_torch_file(io.BytesIO(data)))


def _decode_safetensors_start(data: bytearray) -> State:
    """Read the trunk from a safetensors file that is cut off after it."""
    start = 8 + int.from_bytes(data[:8], "little")
    body = memoryview(data)[start:]
    return {
        key: torch.frombuffer(body[slice(*entry["data_offsets"])], dtype=torch.float32)
        .view(entry["shape"])
        .clone()
        for key, entry in json.loads(data[8:start]).items()
        if key.startswith(PREFIX)
    }


class Publication(NamedTuple):
    url: str  # `{hub}` stands for the Hugging Face Hub, or the mirror in HF_ENDPOINT
    sha256: str  # or its first digits, where the publisher gives no more
    torchvision_file: str
    decode: Callable[[bytearray], State] = _decode_torch
    length: int | None = None  # of the start of the file, where the rest is not needed


SOURCES = {
    "alexnet": Publication(
        "https://download.pytorch.org/models/alexnet-owt-7be5be79.pth",
        "7be5be791159472b1fbf3c69796f7cb30dca7ad8466c2df70058c37116cdee02",
        "alexnet-owt-7be5be79.pth",
    ),
    "squeezenet1_1": Publication(
        "https://download.pytorch.org/models/squeezenet1_1-b8a52dc0.pth",
        "b8a52dc0",
        "squeezenet1_1-b8a52dc0.pth",
    ),
    "vgg16": Publication(
        "{hub}/timm/vgg16.tv_in1k/resolve/b8d8aa2dd860af9233c8c67385a8097fd6c35d3f"
        "/model.safetensors",
        "d7d175e1efcf3c245e9f8f2dd2643071784a0867e18e7ace320ddc2836fae3ff",
        "vgg16-397923af.pth",
        _decode_safetensors_start,
        58_861_562,
    ),
}


def _kept_name(trunk: str) -> str:
    return f"weights/{trunk}.safetensors"


def find_trunk(trunk: str) -> Path | None:
    """Return the file on this machine that holds a trunk's weights, if there is one."""
    downloaded = SOURCES[trunk].torchvision_file
    places = [kept_path(_kept_name(trunk)), Path(torch.hub.get_dir()) / "checkpoints" / downloaded]
    if folder := os.environ.get("BAPPS_WEIGHTS"):
        names = (f"{trunk}.safetensors", f"{trunk}.pth", downloaded)
        places = [as_path(folder) / name for name in names] + places
    return next((place for place in places if place.is_file()), None)


def trunk_file(trunk: str) -> Path:
    """Return the file that holds a trunk's weights, fetching it first if need be."""
    if found := find_trunk(trunk):
        return found
    try:
        return keep_once(_kept_name(trunk), lambda file: file.write_bytes(_fetch(trunk)))
    except (BappsError, OSError) as error:
        reason = str(error).partition("\n")[0] or type(error).__name__
        raise WeightsUnavailable(
            f"could not fetch the {trunk} weights ({reason}); put torchvision's {trunk}.pth or "
            f"{trunk}.safetensors in a folder, and name that folder in BAPPS_WEIGHTS"
        ) from error


def _fetch(trunk: str) -> bytes:
    """Download a trunk, check its hash, and return it in the safetensors format."""
    from huggingface_hub import constants, utils  # slow to import, and seldom needed

    from bapps._support.downloading import fetch

    source = SOURCES[trunk]
    url = source.url.format(hub=constants.ENDPOINT)
    if constants.HF_HUB_OFFLINE:
        raise BappsError("HF_HUB_OFFLINE is set")
    # A mirror of the Hub may ask for the user's token. No other host gets it.
    headers = utils.build_hf_headers() if source.url.startswith("{hub}") else {}
    with cache_entry("downloads", url) as folder:
        fetch(url, folder / trunk, length=source.length, headers=headers)
        data = bytearray((folder / trunk).read_bytes())
        (folder / trunk).unlink()
    if not hashlib.sha256(data).hexdigest().startswith(source.sha256):
        raise BappsError(f"{url} does not have the expected SHA-256")
    return safetensors.torch.save(source.decode(data))


def read_trunk(path: Path) -> State:
    """Read the `features.*` tensors of a weights file."""
    return _trunk_tensors(read_tensors(path))


def read_tensors(path: Path) -> State:
    """Read the named tensors of a safetensors or torch file. Nothing in the file is executed."""
    stored = read_weights(path, BappsError)
    return {key: value for key, value in stored.items() if isinstance(value, Tensor)}


def shipped(name: str) -> State:
    """Read one of the small weight files inside the package."""
    return safetensors.torch.load_file(SHIPPED / f"{name}.safetensors")


def misfit(state: State, expected: State) -> str | None:
    """Why these tensors cannot stand in for a network's own, if they cannot."""
    for key in (*expected, *state):
        if key not in state or key not in expected or state[key].shape != expected[key].shape:
            return f"{key} is missing, surplus or of another shape"
    return None
