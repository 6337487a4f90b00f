"""Decoding a subset's rows on all cores, into shards."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from bapps._support.errors import BappsError
from bapps._support.parts import in_parts
from bapps._support.threads import in_threads
from bapps.formats.catalog import PROVENANCE
from bapps.formats.reader import Decode, Incoming, Intake
from bapps.photos.reading import read_bytes
from bapps.store.index import Shard
from bapps.store.shards import write_shard
from bapps.store.subsets import kind_of

SHARD_PIXELS = 2048 * 64**2
"""Pixels of one column in a shard. A shard of triplets has three, so about 75 MB."""
_TASK_PIXELS = 16 * 64**2
_REMEMBERED_PIXELS = 2**24
"""50 MB of decoded files."""

_Row = dict[str, tuple[str, Any]]


def write_shards(
    intake: Intake,
    subset: str,
    incoming: Incoming,
    decode_file: Decode,
    names: Sequence[str],
    advance: Callable[[int], None],
) -> list[Shard]:
    """Write the named rows under the import's scratch folder."""
    size, columns = incoming.entry.size, kind_of(subset).columns

    # The rows of a table often share their images.
    @functools.lru_cache(maxsize=max(1, _REMEMBERED_PIXELS // size**2))
    def from_file(path: str) -> np.ndarray:
        return decode_file(read_bytes(Path(path)), Path(path).suffix)

    def patch(origin: str, content: bytes | str) -> np.ndarray:
        try:
            return from_file(content) if isinstance(content, str) else decode_file(content, "")
        except BappsError as error:
            raise BappsError(f"cannot read {origin}: {error}") from error

    def decode(rows: list[_Row]) -> tuple[dict[str, np.ndarray], list[str]]:
        patches = {c: np.stack([patch(*row[c]) for row in rows]) for c in columns}
        return patches, [row[PROVENANCE][1] if PROVENANCE in row else "{}" for row in rows]

    shards = []
    for held in in_parts(sorted(names, key=_row_order), SHARD_PIXELS // size**2):
        tasks = (
            [intake.catalog.row(incoming.group, name) for name in part]
            for part in in_parts(held, _TASK_PIXELS // size**2)
        )
        with write_shard(intake.scratch, subset, "next", held, size) as writer:
            for patches, provenance in in_threads(decode, tasks, intake.workers):
                writer.append(patches, provenance)
                advance(len(provenance))
        shards.append(named_by_content(intake.scratch, writer.shard))
    return shards


def named_by_content(root: Path, shard: Shard) -> Shard:
    """So a reader of an older index can never find other rows under a name that it knows."""
    path = PurePosixPath(shard.path).with_stem(f"import-{shard.xxh128[:16]}")
    (root / shard.path).rename(root / path)
    return shard.model_copy(update={"path": str(path)})


def _row_order(name: str) -> tuple[int, str]:
    return len(name), name
