"""Noticing a missing, cut or altered shard before any row of it is served.

Hashing every shard on every load would take seconds a subset. So the cache remembers the size,
times and inode of each file that hashed right, and a file is hashed again when those change.
"""

import contextlib
import json
import os
from collections.abc import Iterable
from pathlib import Path

from bapps._support.cache import cache_entry, entry_path
from bapps._support.errors import BappsError
from bapps._support.files import write_text, xxh128_of
from bapps._support.threads import in_threads
from bapps.store.index import Shard

_AREA, _SEEN_FILE = "checked", "seen.json"


def fault_of(root: Path, shard: Shard) -> str | None:
    """What is wrong with a shard's file, found by hashing it."""
    path = root / shard.path
    if not path.is_file():
        return f"shard {path} is missing"
    if (size := path.stat().st_size) != shard.bytes:
        return f"shard {path} has {size} bytes instead of {shard.bytes}"
    if xxh128_of(path) != shard.xxh128:
        return f"shard {path} was altered: its hash differs from the index's"
    return None


def faults(root: Path, shards: Iterable[Shard]) -> dict[str, str]:
    """The faults by shard path. Only files that changed since they were last seen are hashed."""
    seen = _recall(root)
    changed = [shard for shard in shards if seen.get(shard.path) != _stamp(root, shard)]
    found = list(in_threads(lambda shard: fault_of(root, shard), changed))
    trust(root, [shard for shard, fault in zip(changed, found, strict=True) if not fault])
    return {shard.path: fault for shard, fault in zip(changed, found, strict=True) if fault}


class Watch:
    """Holds a reader to the shards that it opened, for as long as it reads them."""

    def __init__(self, root: Path, shards: list[Shard]) -> None:
        self._root, self._shards = root, shards
        self._paths = [str(root / shard.path) for shard in shards]
        self._states = [_state_of(path) for path in self._paths]
        if found := faults(root, shards):
            raise BappsError(
                f"{min(found.values())}; restore it, or build or import the dataset again"
            )

    def check(self, numbers: Iterable[int]) -> None:
        """Refuse to read on if one of these shards, by its place in the list, was replaced."""
        for number in numbers:
            if (state := _state_of(self._paths[number])) != self._states[number]:
                if fault := fault_of(self._root, self._shards[number]):
                    raise BappsError(
                        f"{self._root} changed after it was opened ({fault}): load it again"
                    )
                self._states[number] = state


def trust(root: Path, shards: list[Shard]) -> None:
    """Remember that these files hash right as they are now."""
    if shards:
        seen = _recall(root) | {shard.path: _stamp(root, shard) for shard in shards}
        # Without a cache, the next load hashes again.
        with contextlib.suppress(OSError), cache_entry(_AREA, _key(root), root) as folder:
            write_text(folder / _SEEN_FILE, json.dumps(seen), sync=False)


def _state_of(path: str) -> tuple[int, ...]:
    """What changes whenever the file does."""
    try:
        stat = os.stat(path)  # noqa: PTH116 (this runs for every batch, and a Path is slower)
    except FileNotFoundError:
        return ()
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino


def _stamp(root: Path, shard: Shard) -> str:
    return f"{shard.xxh128} {_state_of(str(root / shard.path))}"


def _key(root: Path) -> str:
    return str(root.resolve())


def _recall(root: Path) -> dict[str, str]:
    try:
        return json.loads((entry_path(_AREA, _key(root)) / _SEEN_FILE).read_bytes())
    except (OSError, ValueError):
        return {}
