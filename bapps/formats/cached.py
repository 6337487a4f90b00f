"""Importing on first use, for `bapps.load` and the commands that read a dataset."""

import os
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from bapps._support.cache import cache_entry
from bapps._support.files import write_text
from bapps.formats.merging import merging, note_skipped
from bapps.formats.opening import local_path, open_sources
from bapps.formats.run import by_name
from bapps.formats.source import Source
from bapps.store import integrity
from bapps.store.index import FORMAT_VERSION
from bapps.store.subsets import select


class _Seen(BaseModel):
    """The state of the source when it was imported."""

    subsets: dict[str, str] = {}
    """The stamp of each imported subset."""
    listings: dict[str, list[str]] = {}
    """The subsets of each archive, by its stamp."""

    def subsets_of(self, source: Source) -> list[str]:
        if (stamp := source.listing_stamp()) is None:
            return source.subsets()
        if stamp not in self.listings:
            self.listings[stamp] = source.subsets()
        return self.listings[stamp]


def cached_import(source: str | os.PathLike[str], subsets: str | Sequence[str] = "*") -> Path:
    """A dataset in the cache that holds these subsets as the source has them now.

    Callers that come at the same time wait for the first, which does the work.
    """
    path = local_path(source)
    key = f"{FORMAT_VERSION} {path or str(source).rstrip('/')}"
    with cache_entry("imported", key, path) as entry, merging(entry / "dataset") as merge:
        root, index, memory = merge.draft.root, merge.draft.index, entry / "seen.json"
        seen = _Seen.model_validate_json(memory.read_bytes()) if memory.exists() else _Seen()
        offered = by_name((s, seen.subsets_of(s)) for s in open_sources(source, merge.job))
        # Stamped before reading, so that a change made meanwhile is noticed next time.
        stamps = {name: offered[name].stamp(name) for name in select(offered, subsets)}
        gone = [name for name in index.subsets if name not in offered]
        stale = [
            name
            for name, stamp in stamps.items()
            if seen.subsets.get(name) != stamp
            or name not in index.subsets
            or integrity.faults(root, index.subsets[name].shards)
        ]
        if gone or stale:
            for name in gone + stale:
                merge.remove(name)
            for name in stale:
                merge.add(name, offered[name].read(name))
            merge.commit()
            seen.subsets |= stamps
            write_text(memory, seen.model_dump_json())
        note_skipped(index, list(stamps))
        return root
