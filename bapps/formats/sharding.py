"""Decoding an incoming subset's images on all cores, into shards."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import PurePosixPath

import numpy as np

from bapps._support.console import progress
from bapps._support.errors import BappsError
from bapps._support.parts import in_parts
from bapps._support.threads import in_threads
from bapps.formats.catalog import PROVENANCE, ImageFile
from bapps.formats.reader import ImportContext, Incoming
from bapps.store.index import GENERATED, Shard
from bapps.store.shards import ShardWriter, is_worth_pooling, write_shard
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
            # Named by content, so a reader of an older index never finds other rows under a name.
            path = PurePosixPath(writer.shard.path).with_stem(f"import-{writer.shard.xxh128[:16]}")
            (context.scratch / writer.shard.path).rename(context.scratch / path)
            shards.append(writer.shard.model_copy(update={"path": str(path)}))
    return shards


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
    known: dict[str | int, tuple[int, str]] = {}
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
            advance((done + 1) * len(names) // len(known) - done * len(names) // len(known))
            yield image

    writer.pool(images(), np.array(numbers), provenance)
