"""Reading tensors in the format that torch wrote before its zip archives.

The `lpips` package's weights and many published networks are in this format, and torch 2.16 no
longer reads it safely. A file is five pickles, then the bytes of each storage. None of the
functions that a pickle names is imported or called: the few that tensors need are replaced by ones
that only note their arguments.
"""

import pickle
from collections import OrderedDict
from typing import Any, BinaryIO, NamedTuple

import torch
from torch import Tensor

_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_TYPES = {
    "FloatStorage": torch.float32,
    "DoubleStorage": torch.float64,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


class _View(NamedTuple):
    """Where a tensor lies in a storage."""

    key: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Notes(pickle.Unpickler):
    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file, encoding="utf-8")  # Python 2 wrote many of these files.
        self.types: dict[str, torch.dtype] = {}

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if name in _TYPES:
            return _TYPES[name]
        if name in ("_rebuild_tensor", "_rebuild_tensor_v2"):
            return lambda *arguments: _View(*arguments[:4])
        if name == "_rebuild_parameter":
            return lambda view, *_: view
        raise pickle.UnpicklingError(f"{module}.{name} is no part of a tensor")

    def persistent_load(self, storage: Any) -> str:
        _, dtype, key, *_ = storage
        self.types[key] = dtype
        return key


def read_old_file(file: BinaryIO) -> Any:
    """Return what was saved: a `state_dict`, or a dict that holds some."""
    if _Notes(file).load() != _MAGIC_NUMBER:
        raise pickle.UnpicklingError("it is not a torch file")
    for _ in ("the format's version", "the writer's system"):
        _Notes(file).load()
    notes = _Notes(file)
    stored, storages = notes.load(), {}
    for key in _Notes(file).load():
        dtype, count = notes.types[key], int.from_bytes(file.read(8), "little")
        data = bytearray(file.read(count * dtype.itemsize))
        if len(data) != count * dtype.itemsize:
            raise EOFError("it is cut short")
        storages[key] = torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)
    return _with_tensors(stored, storages)


def _with_tensors(stored: Any, storages: dict[str, Tensor]) -> Any:
    if isinstance(stored, _View):
        return storages[stored.key].as_strided(stored.shape, stored.strides, stored.offset)
    if isinstance(stored, dict):
        # In place, since a `state_dict` carries its layers' versions as an attribute.
        stored.update({name: _with_tensors(part, storages) for name, part in stored.items()})
    return stored
