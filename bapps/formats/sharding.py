"""Decoding a subset's rows on all cores, into shards."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from bapps._support.errors import BappsError
from bapps._support.threads import in_threads
from bapps.formats.catalog import PROVENANCE
from bapps.formats.source import Incoming, Job
from bapps.photos.reading import read_bytes
from bapps.store.index import Shard
from bapps.store.shards import write_shard
from bapps.store.subsets import kind_of

SHARD_PIXELS = 2048 * 64**2
"""Of each column: 75 MB of triplets in all."""
_TASK_PIXELS = 16 * 64**2

_Row = dict[str, tuple[str, Any]]


def write_shards(
    job: Job, subset: str, incoming: Incoming, names: Sequence[str], advance: Callable[[int], None]
) -> list[Shard]:
    """Write the named rows under the job's scratch folder."""
    size, columns = incoming.entry.size, kind_of(subset).columns

    def decode(rows: list[_Row]) -> tuple[dict[str, np.ndarray], list[str]]:
        patches = {c: np.stack([_patch(incoming, *row[c]) for row in rows]) for c in columns}
        return patches, [row[PROVENANCE][1] if PROVENANCE in row else "{}" for row in rows]

    shards = []
    for held in _in_parts(sorted(names, key=_row_order), SHARD_PIXELS // size**2):
        tasks = (
            [job.catalog.row(incoming.group, name) for name in part]
            for part in _in_parts(held, _TASK_PIXELS // size**2)
        )
        with write_shard(job.scratch, subset, "next", held, size) as writer:
            for patches, provenance in in_threads(decode, tasks, job.workers):
                writer.append(patches, provenance)
                advance(len(provenance))
        shards.append(_named_by_content(job.scratch, writer.shard))
    return shards


def _patch(incoming: Incoming, origin: str, content: bytes | str) -> np.ndarray:
    try:
        if isinstance(content, bytes):
            return incoming.decode(content, "")
        path = Path(content)
        return incoming.decode(read_bytes(path), path.suffix)
    except BappsError as error:
        raise BappsError(f"cannot read {origin}: {error}") from error


def _named_by_content(root: Path, shard: Shard) -> Shard:
    """So a reader of an older index can never find other rows under a name that it knows."""
    path = PurePosixPath(shard.path).with_stem(f"import-{shard.xxh128[:16]}")
    (root / shard.path).rename(root / path)
    return shard.model_copy(update={"path": str(path)})


def _row_order(name: str) -> tuple[int, str]:
    return len(name), name


def _in_parts(names: Sequence[str], step: int) -> Iterator[Sequence[str]]:
    step = max(1, step)
    return (names[start : start + step] for start in range(0, len(names), step))
