"""One immutable HDF5 file of rows.

It holds `name` and `provenance` (JSON) for each row, and a `uint8` N×H×W×3 array for each patch
column. The arrays are contiguous and uncompressed, so that readers can map them into memory.
"""

import functools
import mmap
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import xxhash

from bapps._support.files import partial_beside, xxh128_of
from bapps.store import ownership
from bapps.store.index import DIGEST_MODULUS, Shard
from bapps.store.subsets import folder_of, kind_of

FORMAT_VERSION = 1

# Each map holds a file descriptor, and a process may have as few as 256.
_MOST_OPEN_MAPS = min(8192, os.sysconf("SC_OPEN_MAX") // 2) if os.name == "posix" else 4096


def shard_path(subset: str, stem: str) -> str:
    return f"shards/{folder_of(subset)}/{stem}.h5"


def open_hdf5(path: Path, mode: str = "r") -> h5py.File:
    # Files are never changed in place, so no lock is needed; many cluster file systems have none.
    # HDF5 refuses to open a file twice with different locking, unless the drivers differ. So
    # reading through `stdio` lets the user keep a shard open in plain h5py.
    return h5py.File(path, mode, locking=False, driver="stdio" if mode == "r" else None)


@contextmanager
def writing_hdf5(path: Path, shown: Path) -> Iterator[h5py.File]:
    """A new file. If the disk fills, the error says so plainly."""
    try:
        with open_hdf5(path, "w") as file:
            yield file
    except (OSError, RuntimeError) as error:
        # HDF5 gives the cause in its text alone, and on closing not even as an OSError.
        if number := re.search(r"errno = (\d+)", str(error)):
            raise OSError(
                f"cannot write {shown}: {os.strerror(int(number[1]))}; "
                "once there is room, the same command resumes"
            ) from error
        raise


@dataclass(frozen=True, eq=False)
class Layout:
    """Where a shard's pixels lie in its file."""

    path: Path
    offsets: list[int]
    """Of each patch column's first byte."""


def read_layout(path: Path, subset: str) -> tuple[Layout, np.ndarray]:
    """The layout of a shard, and the names of its rows as UTF-8 bytes."""
    with open_hdf5(path) as file:
        offsets = [file[column].id.get_offset() for column in kind_of(subset).columns]
        return Layout(path, offsets), file["name"][()].astype(bytes)


@functools.lru_cache(maxsize=_MOST_OPEN_MAPS)
def mapped(layout: Layout) -> memoryview:
    """The shard's whole file, read-only."""
    with layout.path.open("rb") as file:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def read_provenance(path: Path, positions: np.ndarray) -> np.ndarray:
    rising, order = np.unique(positions, return_inverse=True)  # As h5py wants them.
    with open_hdf5(path) as file:
        return file["provenance"].asstr()[rising][order]


def digest_of(subset: str, names: Iterable[bytes], columns: Sequence[np.ndarray]) -> int:
    """Sum a hash of each row's id and pixels."""
    total = 0
    for name, *patches in zip(names, *columns, strict=True):
        row = xxhash.xxh3_128(subset.encode() + b"/" + name + b"\0")
        for patch in patches:
            row.update(patch)
        total += row.intdigest()
    return total % DIGEST_MODULUS


class ShardWriter:
    """Takes a shard's rows in order. `shard` describes the file once `write_shard` ends."""

    shard: Shard

    def __init__(self, file: h5py.File, subset: str, names: Sequence[str], size: int) -> None:
        self._subset, self._names = subset, np.array([name.encode() for name in names])
        file.attrs.update(format_version=FORMAT_VERSION, subset=subset)
        file["name"] = self._names.astype(h5py.string_dtype("utf-8", self._names.itemsize))
        self._columns = {
            column: file.create_dataset(column, (len(names), size, size, 3), np.uint8)
            for column in kind_of(subset).columns
        }
        self.provenance: list[str] = []
        self.digest = 0

    def append(self, patches: Mapping[str, np.ndarray], provenance: Iterable[str] = ()) -> None:
        """Add rows: N×H×W×3 patches for each column, and each row's JSON if it has any."""
        columns = [np.ascontiguousarray(patches[name], np.uint8) for name in self._columns]
        rows = slice(len(self.provenance), len(self.provenance) + len(columns[0]))
        for stored, column in zip(self._columns.values(), columns, strict=True):
            stored[rows] = column
        self.provenance += list(provenance) or ["{}"] * len(columns[0])
        self.digest += digest_of(self._subset, self._names[rows], columns)


@contextmanager
def write_shard(
    root: Path, subset: str, stem: str, names: Sequence[str], size: int
) -> Iterator[ShardWriter]:
    """Write the shard of the named rows. It gets its file name only when it is complete."""
    relative = shard_path(subset, stem)
    partial = partial_beside(root / relative)
    ownership.note(root, partial.relative_to(root).as_posix())
    partial.parent.mkdir(parents=True, exist_ok=True)
    try:
        with writing_hdf5(partial, root / relative) as file:
            writer = ShardWriter(file, subset, names, size)
            yield writer
            file.create_dataset("provenance", len(names), h5py.string_dtype(), writer.provenance)
        writer.shard = Shard(
            path=relative,
            rows=len(names),
            bytes=partial.stat().st_size,
            xxh128=xxh128_of(partial),
            digest=f"{writer.digest % DIGEST_MODULUS:032x}",
        )
        ownership.place_shard(root, partial, writer.shard)
    finally:
        partial.unlink(missing_ok=True)
