"""A shard: one immutable HDF5 file of rows.

It holds `name` and `provenance` (JSON) for each row, and the pixels as `uint8` N×H×W×3 arrays,
contiguous and uncompressed so that readers can map them into memory. A plain shard has an array for
each patch column. A pooled shard, for rows that reuse their images, has each image once in
`images`, and in `image_numbers` the ones that each row shows.
"""

import functools
import math
import mmap
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xxhash

from bapps._support.files import partial_beside, xxh128_of
from bapps.store import ownership
from bapps.store.index import DIGEST_MODULUS, Shape, Shard
from bapps.store.subsets import folder_of, kind_of

_PLAIN_VERSION, _POOLED_VERSION = 1, 2
_LEAST_SAVED_BYTES = 10**7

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


def is_worth_pooling(images: int, uses: int, shape: Shape) -> bool:
    """Whether to keep each image once. Other programs read a plain shard more easily."""
    return 2 * images <= uses and (uses - images) * 3 * shape.area >= _LEAST_SAVED_BYTES


def read_layout(path: Path, subset: str) -> tuple[np.ndarray, np.ndarray]:
    """Where in the file each patch starts (rows×columns), and the rows' names as UTF-8 bytes."""
    with open_hdf5(path) as file:
        names = file["name"][()].astype(bytes)
        if "images" in file:
            arrays, numbers = [file["images"]], file["image_numbers"][()].astype(np.int64)
        else:
            arrays = [file[column] for column in kind_of(subset).columns]
            numbers = np.arange(len(names))[:, None]
        offsets = [array.id.get_offset() for array in arrays]
        return offsets + numbers * math.prod(arrays[0].shape[1:]), names


@dataclass(frozen=True, eq=False)
class OpenShard:
    """One reader's hold on a shard. A later reader of the same path gets a map of its own."""

    path: Path


@functools.lru_cache(maxsize=_MOST_OPEN_MAPS)
def mapped(shard: OpenShard) -> memoryview:
    """The shard's whole file, read-only."""
    with shard.path.open("rb") as file:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def read_provenance(path: Path, positions: np.ndarray) -> np.ndarray:
    rising, order = np.unique(positions, return_inverse=True)  # As h5py wants them.
    is_one_run = rising[-1] - rising[0] < len(rising)  # which h5py reads faster as a slice
    with open_hdf5(path) as file:
        chosen = slice(rising[0], rising[-1] + 1) if is_one_run else rising
        return file["provenance"].asstr()[chosen][order]


def digest_of(subset: str, names: Iterable[bytes], columns: Sequence[Iterable[Any]]) -> int:
    """Sum a hash of each row's id and pixels. `columns` gives the patches of each patch column."""
    total = 0
    for name, *patches in zip(names, *columns, strict=True):
        row = xxhash.xxh3_128(subset.encode() + b"/" + name + b"\0")
        for patch in patches:
            row.update(patch)
        total += row.intdigest()
    return total % DIGEST_MODULUS


def content_fault(root: Path, subset: str, shard: Shard, shape: Shape) -> str | None:
    """How a shard's arrays differ from what the index says of them, if they do."""
    path, columns = root / shard.path, kind_of(subset).columns
    expected: dict[str, tuple[int, ...]] = {"name": (shard.rows,), "provenance": (shard.rows,)}
    with open_hdf5(path) as file:
        if "images" in file:
            pixels = {"images": (len(file["images"]), *shape, 3)}
            expected["image_numbers"] = shard.rows, len(columns)
        else:
            pixels = dict.fromkeys(columns, (shard.rows, *shape, 3))
        for name, dimensions in (expected | pixels).items():
            if name not in file or file[name].shape != dimensions:
                return f"shard {path} has no column {name} of shape {dimensions}"
            if name in pixels and file[name].dtype != np.uint8:
                return f"shard {path} holds {name} as {file[name].dtype}, not uint8"
    if _stored_digest(path, subset, shape) != int(shard.digest, 16):
        return f"shard {path} holds other rows than the fingerprint counts"
    return None


def _stored_digest(path: Path, subset: str, shape: Shape) -> int:
    starts, names = read_layout(path, subset)
    length = 3 * shape.area
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        columns = [(data[start : start + length] for start in column) for column in starts.T]
        return digest_of(subset, names, columns)


class ShardWriter:
    """Takes a shard's rows in order. `shard` describes the file once `write_shard` ends."""

    shard: Shard

    def __init__(self, file: h5py.File, subset: str, names: Sequence[str], shape: Shape) -> None:
        self._file, self._subset, self._shape = file, subset, shape
        self._names = np.array([name.encode() for name in names])
        file.attrs.update(format_version=_PLAIN_VERSION, subset=subset)
        file["name"] = self._names.astype(h5py.string_dtype("utf-8", self._names.itemsize))
        self.provenance: list[str] = []
        self.digest: int | None = 0
        """None for a pooled shard, whose rows can be hashed only once it has all its images."""

    def append(self, patches: Mapping[str, np.ndarray], provenance: Iterable[str] = ()) -> None:
        """Add rows: N×H×W×3 patches for each column, and each row's JSON if it has any."""
        columns = [np.ascontiguousarray(patches[name], np.uint8) for name in self._columns]
        rows = slice(len(self.provenance), len(self.provenance) + len(columns[0]))
        for stored, column in zip(self._columns.values(), columns, strict=True):
            stored[rows] = column
        self.provenance += list(provenance) or ["{}"] * len(columns[0])
        self.digest = (self.digest or 0) + digest_of(self._subset, self._names[rows], columns)

    def pool(
        self, images: Iterable[np.ndarray], numbers: np.ndarray, provenance: list[str]
    ) -> None:
        """Add all rows at once. `numbers` (rows×columns) says which of `images` each shows."""
        self._file.attrs["format_version"] = _POOLED_VERSION
        self._file.create_dataset("image_numbers", data=numbers, dtype=np.int32)
        stored = self._pixel_array("images", numbers.max() + 1)
        for number, image in enumerate(images):
            stored[number] = image
        self.provenance, self.digest = provenance, None

    @functools.cached_property
    def _columns(self) -> dict[str, h5py.Dataset]:
        columns = kind_of(self._subset).columns
        return {column: self._pixel_array(column, len(self._names)) for column in columns}

    def _pixel_array(self, name: str, count: int) -> h5py.Dataset:
        return self._file.create_dataset(name, (count, *self._shape, 3), np.uint8)


@contextmanager
def write_shard(
    root: Path, subset: str, stem: str, names: Sequence[str], size: int | Shape
) -> Iterator[ShardWriter]:
    """Write the shard of the named rows. It gets its file name only when it is complete."""
    relative, shape = shard_path(subset, stem), Shape.of(size)
    partial = partial_beside(root / relative)
    ownership.note(root, partial.relative_to(root).as_posix())
    partial.parent.mkdir(parents=True, exist_ok=True)
    try:
        with writing_hdf5(partial, root / relative) as file:
            writer = ShardWriter(file, subset, names, shape)
            yield writer
            file.create_dataset("provenance", len(names), h5py.string_dtype(), writer.provenance)
        digest = _stored_digest(partial, subset, shape) if writer.digest is None else writer.digest
        writer.shard = Shard(
            path=relative,
            rows=len(names),
            bytes=partial.stat().st_size,
            xxh128=xxh128_of(partial),
            digest=f"{digest % DIGEST_MODULUS:032x}",
            pooled=writer.digest is None,
        )
        ownership.place_shard(root, partial, writer.shard)
    finally:
        partial.unlink(missing_ok=True)
