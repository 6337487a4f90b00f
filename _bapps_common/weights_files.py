"""Reading a file of weights without running any code that it holds."""

import io
import pickletools
import zipfile
from pathlib import Path
from typing import Any, BinaryIO

import safetensors.torch
import torch

_OLD_FORMAT_MARK = 0x1950A86A20F9469CFC6C


def is_safetensors(path: Path) -> bool:
    """Tell by the content, whatever the suffix: the header's length, then its opening brace."""
    with path.open("rb") as file:
        return file.read(9)[8:] == b"{"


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


def read_torch_file(file: BinaryIO) -> dict[str, Any]:
    """Read the dict that `torch.save` wrote, in any version of torch. A list gets keys from "0"."""
    is_zip_archive = file.read(2) == b"PK"
    file.seek(0)
    stored = torch.load(file if is_zip_archive else _repacked(file), "cpu", weights_only=True)
    if isinstance(stored, list | tuple):
        return {str(at): item for at, item in enumerate(stored)}
    if not isinstance(stored, dict):
        raise TypeError(f"it holds a {type(stored).__name__}, and no dict")
    return stored


def _repacked(file: BinaryIO) -> BinaryIO:
    """Put a file from before torch 1.6 into a zip archive, which is all that 2.16 reads safely.

    The `lpips` package's weights and many published networks are such files. One holds five
    pickles, then the bytes of each storage. The pickles' instructions are listed, but never run.
    """
    mark, _version, _system, saved, keys = (list(pickletools.genops(file)) for _ in range(5))
    if _OLD_FORMAT_MARK not in (value for _, value, _ in mark):
        raise ValueError("it is not a torch file")
    storages_start = file.tell()
    file.seek(0)
    pickles, item_sizes = bytearray(file.read(storages_start)), {}
    for key, storage_type, last_field in reversed(_storages(saved)):
        item_sizes[key] = torch.serialization.StorageType(storage_type).dtype.itemsize
        del pickles[last_field]  # Always None. The zip format has no such field.
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("old/version", "3")
        archive.writestr("old/data.pkl", pickles[saved[0][2] :])
        for key in (value for _, value, _ in keys if isinstance(value, str)):
            size = int.from_bytes(file.read(8), "little") * item_sizes[key]
            if len(data := file.read(size)) < size:
                raise EOFError("it is cut short")
            archive.writestr(f"old/data/{key}", data)
    packed.seek(0)
    return packed


def _storages(instructions: list[Any]) -> list[tuple[str, str, int]]:
    """Each storage that a pickle names: its key, its type, and where its last field stands."""
    found, values, remembered = [], list[Any](), {}
    for instruction, value, position in instructions:
        if instruction.name.endswith("PUT"):
            remembered[value] = values[-1][0]
        elif instruction.name == "BINPERSID":  # It follows six fields, and the tuple of them.
            (storage_type, _), (key, _), _device, _length, (_, last_field) = values[-6:-1]
            found.append((key, storage_type.split()[-1], last_field))
        else:
            is_recalled = instruction.name.endswith("GET")
            values.append((remembered[value] if is_recalled else value, position))
    return found
