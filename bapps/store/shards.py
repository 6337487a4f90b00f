"""One immutable HDF5 file of rows.

It holds `name` and `provenance` (JSON) for each row, and a `uint8` N×H×W×3 array for each patch
column. The arrays are contiguous and uncompressed, so that readers can map them into memory.
"""

import functools
import mmap
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import xxhash

from bapps.store.files import atomic, sha256_of
from bapps.store.index import DIGEST_MODULUS, FORMAT_VERSION, Shard
from bapps.store.subsets import PIXEL_COLUMNS, folder_of, kind_of

# Each map holds a file descriptor, and a process may have as few as 256.
_MOST_OPEN_MAPS = min(8192, os.sysconf("SC_OPEN_MAX") // 2) if os.name == "posix" else 4096


def shard_path(subset: str, stem: str) -> str:
    return f"shards/{folder_of(subset)}/{stem}.h5"


def open_hdf5(path: Path, mode: str = "r") -> h5py.File:
    # Files are never changed in place, so no lock is needed; many cluster file systems have none.
    return h5py.File(path, mode, locking=False)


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
    shape: tuple[int, ...]
    offsets: list[int]


def read_layout(path: Path, subset: str) -> tuple[Layout, np.ndarray]:
    """The layout of a shard, and the names of its rows as UTF-8 bytes."""
    with open_hdf5(path) as file:
        offsets = [file[column].id.get_offset() for column in PIXEL_COLUMNS[kind_of(subset)]]
        return Layout(path, file["p0"].shape, offsets), file["name"][()].astype(bytes)


@functools.lru_cache(maxsize=_MOST_OPEN_MAPS)
def mapped(layout: Layout) -> list[np.ndarray]:
    """Each patch column as a read-only array over the file."""
    with layout.path.open("rb") as file:
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return [np.ndarray(layout.shape, np.uint8, memory, offset) for offset in layout.offsets]


def read_provenance(path: Path, positions: np.ndarray) -> np.ndarray:
    rising, order = np.unique(positions, return_inverse=True)  # As h5py wants them.
    with open_hdf5(path) as file:
        return file["provenance"].asstr()[rising][order]


def digest_of(file: h5py.File, subset: str) -> str:
    """Sum a hash of each row's id and pixels."""
    columns = [file[column] for column in PIXEL_COLUMNS[kind_of(subset)]]
    hashes = [xxhash.xxh3_128(subset.encode() + b"/" + name + b"\0") for name in file["name"][()]]
    step = max(1, 2**20 // int(np.prod(columns[0].shape[1:])))
    for column in columns:
        for start in range(0, len(hashes), step):
            for row, patch in enumerate(column[start : start + step], start):
                hashes[row].update(patch)
    return f"{sum(h.intdigest() for h in hashes) % DIGEST_MODULUS:032x}"


class ShardWriter:
    """Takes a shard's rows in any order. `shard` describes the file once `write_shard` ends."""

    shard: Shard

    def __init__(self, file: h5py.File, subset: str, names: Sequence[str], size: int) -> None:
        encoded = np.array([name.encode() for name in names])
        file.attrs.update(format_version=FORMAT_VERSION, subset=subset)
        file["name"] = encoded.astype(h5py.string_dtype("utf-8", encoded.itemsize))
        self.provenance = ["{}"] * len(names)
        """Each row's JSON, for the caller to fill in."""
        self._columns = {
            column: file.create_dataset(column, (len(names), size, size, 3), np.uint8)
            for column in PIXEL_COLUMNS[kind_of(subset)]
        }

    def put(self, column: str, start: int, patches: np.ndarray) -> None:
        """Store N×H×W×3 patches from row `start` on."""
        self._columns[column][start : start + len(patches)] = patches


@contextmanager
def write_shard(
    root: Path, subset: str, stem: str, names: Sequence[str], size: int
) -> Iterator[ShardWriter]:
    """Write the shard of the named rows. It gets its file name only when it is complete."""
    relative = shard_path(subset, stem)
    with atomic(root / relative, sync=False) as partial:
        with writing_hdf5(partial, root / relative) as file:
            writer = ShardWriter(file, subset, names, size)
            yield writer
            file.create_dataset("provenance", data=writer.provenance, dtype=h5py.string_dtype())
            digest = digest_of(file, subset)
        writer.shard = Shard(
            path=relative,
            rows=len(names),
            bytes=partial.stat().st_size,
            sha256=sha256_of(partial),
            digest=digest,
        )
