"""The cache: where things that can be made again are kept, until they go unused."""

import contextlib
import json
import platform
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from _bapps_common.cache_dir import cache_dir
from bapps._support.files import atomic, short_hash, write_text

UNUSED_DAYS = 30
ORPHANED_DAYS = 1
_OWNER_FILE, _SWEPT_FILE = "owner", "swept"
_SWEEP_SECONDS = 3600


def entry_path(area: str, key: str) -> Path:
    """Where `cache_entry` keeps an entry, for a look that needs no lock."""
    return cache_dir() / area / short_hash(key, 24)


def is_in_entry(path: Path) -> bool:
    """Whether a path lies in an entry of the cache, and so goes when that expires."""
    entries = (folder for folder in path.parents if folder.parent.parent == cache_dir().absolute())
    return any((entry / _OWNER_FILE).exists() for entry in entries)


@contextmanager
def cache_entry(area: str, key: str, owner: Path | None = None) -> Iterator[Path]:
    """Yield a folder of the cache, to one caller at a time.

    The area's other entries go if they were not used for `UNUSED_DAYS`; or for `ORPHANED_DAYS`
    if their `owner`, the absolute path that they were made from, is gone.
    """
    entry = entry_path(area, key)
    entry.parent.mkdir(parents=True, exist_ok=True)
    _remove_expired(entry)
    with _lock(entry):
        entry.mkdir(exist_ok=True)
        write_text(entry / _OWNER_FILE, json.dumps([platform.node(), str(owner or "")]), sync=False)
        yield entry


def kept_path(name: str) -> Path:
    """The place of a file that never expires, since a machine may be offline when it needs it."""
    return cache_dir() / name


def keep_once(name: str, write: Callable[[Path], object]) -> Path:
    """Have `write` make the file at `kept_path(name)`, unless another process does so first."""
    target = kept_path(name)
    target.parent.mkdir(parents=True, exist_ok=True)
    with _lock(target):
        if not target.exists():
            with atomic(target) as partial:
                write(partial)
    return target


def _remove_expired(in_use: Path) -> None:
    """Only once an hour, since this looks at every entry, and there may be thousands."""
    swept = in_use.with_name(_SWEPT_FILE)
    if swept.exists() and time.time() < swept.stat().st_mtime + _SWEEP_SECONDS:
        return
    swept.touch()
    for other in in_use.parent.iterdir():
        # An entry that is locked or half made is in use.
        with contextlib.suppress(filelock.Timeout, OSError, ValueError):
            if other != in_use and other.is_dir() and _has_expired(other):
                with _lock(other, timeout=0):
                    shutil.rmtree(other)


def _lock(entry: Path, timeout: float = -1) -> filelock.BaseFileLock:
    return filelock.FileLock(entry.with_suffix(".lock"), timeout)


def _has_expired(entry: Path) -> bool:
    unused_days = (time.time() - (entry / _OWNER_FILE).stat().st_mtime) / 86400
    host, owner = json.loads((entry / _OWNER_FILE).read_bytes())
    # A cluster's nodes share the cache, but cannot see each other's disks.
    is_orphan = owner and host == platform.node() and not Path(owner).exists()
    return unused_days > (ORPHANED_DAYS if is_orphan else UNUSED_DAYS)
