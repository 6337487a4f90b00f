"""Noticing a missing, cut or altered shard before any row of it is served.

Hashing every shard on every load would take seconds a subset. So the cache remembers the size,
times and inode of each file that hashed right, and a file is hashed again when those change.
"""

import contextlib
import hashlib
import json
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bapps._support.cache import cache_dir
from bapps._support.errors import BappsError
from bapps._support.files import write_text, xxh128_of
from bapps.store.index import Shard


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
    with ThreadPoolExecutor() as threads:
        found = list(threads.map(lambda shard: fault_of(root, shard), changed))
    trust(root, [shard for shard, fault in zip(changed, found, strict=True) if not fault])
    return {shard.path: fault for shard, fault in zip(changed, found, strict=True) if fault}


def check(root: Path, shards: Iterable[Shard]) -> None:
    for fault in faults(root, shards).values():
        raise BappsError(f"{fault}; restore it, or build or import the dataset again")


def trust(root: Path, shards: list[Shard]) -> None:
    """Remember that these files hash right as they are now."""
    if shards:
        seen = _recall(root) | {shard.path: _stamp(root, shard) for shard in shards}
        with contextlib.suppress(OSError):  # Without a cache, the next load hashes again.
            write_text(_memory(root), json.dumps(seen), sync=False)


def _stamp(root: Path, shard: Shard) -> str:
    try:
        stat = (root / shard.path).stat()
    except FileNotFoundError:
        return "missing"
    return f"{shard.xxh128} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns} {stat.st_ino}"


def _memory(root: Path) -> Path:
    return cache_dir() / "checked" / f"{hashlib.sha256(bytes(root.resolve())).hexdigest()}.json"


def _recall(root: Path) -> dict[str, str]:
    try:
        return json.loads(_memory(root).read_bytes())
    except (OSError, ValueError):
        return {}
