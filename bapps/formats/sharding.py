"""Putting incoming rows into shards: from the catalogue on all cores, or as they come."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath

import numpy as np
import xxhash

from bapps._support.console import progress
from bapps._support.errors import BappsError
from bapps._support.parts import in_parts
from bapps._support.threads import in_threads
from bapps.formats.catalog import PROVENANCE, ImageFile
from bapps.formats.reader import ImportContext, Incoming
from bapps.store.index import GENERATED, Shape, Shard
from bapps.store.shards import ShardWriter, is_worth_pooling, open_hdf5, write_shard
from bapps.store.subsets import kind_of

SHARD_PIXELS = 2048 * 64**2
"""Pixels of one column in a plain shard. A shard of triplets has three, so about 75 MB."""
_TASK_PIXELS = 16 * 64**2
_REMEMBERED_PIXELS = 2**24
"""50 MB of decoded files."""
_NO_PROVENANCE = "", "{}"


def write_shards(
    context: ImportContext, subset: str, incoming: Incoming, names: Sequence[str]
) -> list[Shard]:
    """Write the named rows under the import's scratch folder.

    Rows that reuse their images get one pooled shard, however many they are, so that no image is
    stored twice. Generated rows never do, since replaying them reads plain shards.
    """
    if incoming.written:
        return [incoming.written[name] for name in names if name in incoming.written]
    shape, columns = incoming.entry.shape, kind_of(subset).columns
    images, uses = context.catalog.count_images(incoming.group, columns)
    is_pooled = incoming.entry.source != GENERATED and is_worth_pooling(images, uses, shape)
    needed = min(images if is_pooled else uses, len(names) * len(columns)) * 3 * shape.area
    if needed > (free := shutil.disk_usage(context.scratch).free):
        raise BappsError(
            f"{subset} needs {needed / 1e9:,.1f} GB at {shape}, and the output's disk has "
            f"{free / 1e9:,.1f} GB free: take fewer subsets with --only, or a smaller --size"
        )
    fill, rows_a_shard = (_pool, len(names)) if is_pooled else (_append, SHARD_PIXELS // shape.area)
    shards = []
    with progress(subset, len(names)) as advance:
        for held in in_parts(sorted(names, key=lambda name: (len(name), name)), rows_a_shard):
            with write_shard(context.scratch, subset, "next", held, shape) as writer:
                fill(writer, context, incoming, columns, held, advance)
            shards.append(_named_by_content(context.scratch, writer.shard))
    return shards


def _named_by_content(scratch: Path, shard: Shard) -> Shard:
    """Rename a shard, so that a reader of an older index never finds other rows under a name."""
    path = PurePosixPath(shard.path).with_stem(f"import-{shard.xxh128[:16]}")
    (scratch / shard.path).rename(scratch / path)
    return shard.model_copy(update={"path": str(path)})


def _append(
    writer: ShardWriter,
    context: ImportContext,
    incoming: Incoming,
    columns: Sequence[str],
    names: Sequence[str],
    advance: Callable[[int], None],
) -> None:
    """Fill a plain shard."""
    catalog, area = context.catalog, incoming.entry.shape.area
    remembered: dict[str, np.ndarray] = {}  # Rows often share files, and decoding can be slow.
    Task = tuple[list[list[ImageFile]], list[str]]

    def gather(part: Sequence[str]) -> Task:
        rows = [catalog.row(incoming.group, name) for name in part]
        files = [[catalog.image(*row[column]) for row in rows] for column in columns]
        return files, [row.get(PROVENANCE, _NO_PROVENANCE)[1] for row in rows]

    def decode(file: ImageFile) -> np.ndarray:
        if isinstance(file.content, bytes):
            return file.read(incoming.decode)
        if (patch := remembered.get(file.content)) is None:
            if len(remembered) * area > _REMEMBERED_PIXELS:
                remembered.clear()
            patch = remembered[file.content] = file.read(incoming.decode)
        return patch

    def stack(task: Task) -> tuple[dict[str, np.ndarray], list[str]]:
        patches = (np.stack([decode(file) for file in files]) for files in task[0])
        return dict(zip(columns, patches, strict=True)), task[1]

    tasks = map(gather, in_parts(names, _TASK_PIXELS // area))
    for patches, provenance in in_threads(stack, tasks, context.workers):
        writer.append(patches, provenance)
        advance(len(provenance))


def _pool(
    writer: ShardWriter,
    context: ImportContext,
    incoming: Incoming,
    columns: Sequence[str],
    names: Sequence[str],
    advance: Callable[[int], None],
) -> None:
    """Fill a pooled shard."""
    known: dict[str | int, tuple[int, str]] = {}  # Each image's number and origin, by its content.
    numbers, provenance = [], []
    for name in names:
        row = context.catalog.row(incoming.group, name)
        parts = (row[column] for column in columns)
        numbers.append([known.setdefault(held, (len(known), origin))[0] for origin, held in parts])
        provenance.append(row.get(PROVENANCE, _NO_PROVENANCE)[1])

    def images() -> Iterator[np.ndarray]:
        files = (context.catalog.image(origin, held) for held, (_, origin) in known.items())
        decoded = in_threads(lambda file: file.read(incoming.decode), files, context.workers)
        for done, image in enumerate(decoded):
            # The progress bar counts rows, so each image moves it by an equal share of them.
            advance((done + 1) * len(names) // len(known) - done * len(names) // len(known))
            yield image

    writer.pool(images(), np.array(numbers), provenance)


class ShardStream:
    """Takes decoded rows one at a time, without knowing how many will come.

    They go straight into plain shards. If they turn out to reuse their images, they all move to the
    catalogue, which holds each image once, and `write_shards` pools them from there.
    """

    def __init__(self, context: ImportContext, subset: str, shape: Shape, held: set[str]) -> None:
        """Rows whose names are in `held` get shards of their own, to compare with the dataset."""
        self._context, self._subset, self._shape, self._held = context, subset, shape, held
        self._columns = kind_of(subset).columns
        # For the new rows and for the held ones: the next shard's pixels, and provenance by name.
        dimensions = len(self._columns), max(1, SHARD_PIXELS // shape.area), *shape, 3
        self._pixels = [np.empty(dimensions, np.uint8) for _ in range(2)]
        self._waiting: list[dict[str, str]] = [{}, {}]
        self._written: dict[str, Shard] = {}
        self._image_hashes: set[int] = set()
        self._uses = 0
        self._is_pooling = False

    def add(self, name: str, patches: Sequence[np.ndarray], provenance: str) -> None:
        """`patches` are contiguous and H×W×3. They are copied, so the caller may use them again."""
        if self._is_pooling:
            self._catalogue(name, patches, provenance)
            return
        is_held = name in self._held
        pixels, waiting = self._pixels[is_held], self._waiting[is_held]
        for column, patch in enumerate(patches):
            pixels[column, len(waiting)] = patch
        waiting[name] = provenance
        if len(waiting) == pixels.shape[1]:
            self._flush(pixels, waiting)
        self._image_hashes.update(xxhash.xxh3_64_intdigest(patch.data) for patch in patches)
        self._uses += len(patches)
        if is_worth_pooling(len(self._image_hashes), self._uses, self._shape):
            self._start_pooling()

    def finish(self) -> dict[str, Shard]:
        """What `Incoming.written` holds: nothing, if the rows are in the catalogue."""
        for pixels, waiting in zip(self._pixels, self._waiting, strict=True):
            if waiting:
                self._flush(pixels, waiting)
        return self._written

    def decode(self, data: bytes, _suffix: str) -> np.ndarray:
        return np.frombuffer(data, np.uint8).reshape(*self._shape, 3)

    def _flush(self, pixels: np.ndarray, waiting: dict[str, str]) -> None:
        scratch, names = self._context.scratch, list(waiting)
        patches = dict(zip(self._columns, pixels[:, : len(names)], strict=True))
        with write_shard(scratch, self._subset, "next", names, self._shape) as writer:
            writer.append(patches, waiting.values())
        self._written[names[0]] = _named_by_content(scratch, writer.shard)
        waiting.clear()

    def _start_pooling(self) -> None:
        for shard in self.finish().values():
            path = self._context.scratch / shard.path
            with open_hdf5(path) as file:
                texts = (file[key].asstr()[()] for key in ("name", "provenance"))
                columns = (file[column][()] for column in self._columns)
                for name, provenance, *patches in zip(*texts, *columns, strict=True):
                    self._catalogue(name, patches, provenance)
            path.unlink()
        self._written, self._is_pooling = {}, True

    def _catalogue(self, name: str, patches: Sequence[np.ndarray], provenance: str) -> None:
        catalog = self._context.catalog
        for column, patch in zip(self._columns, patches, strict=True):
            catalog.add(self._subset, name, column, catalog.keep(patch.data, once=True))
        catalog.add(self._subset, name, PROVENANCE, provenance)
