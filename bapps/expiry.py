"""Keeping the cache from growing without end."""

import contextlib
import hashlib
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from bapps.store.cache import cache_dir

UNUSED_DAYS = 30
_OWNER_FILE = "owner"


@contextmanager
def cache_entry(area: str, key: str, owner: Path | None = None) -> Iterator[Path]:
    """Yield a folder of the cache, to one caller at a time.

    The area's other entries go if they were not used for `UNUSED_DAYS`, or if their `owner`, the
    file or folder that they were made from, is gone.
    """
    entry = cache_dir() / area / hashlib.sha256(key.encode(errors="replace")).hexdigest()[:24]
    entry.parent.mkdir(parents=True, exist_ok=True)
    for other in entry.parent.iterdir():
        if other != entry and other.is_dir():
            with contextlib.suppress(filelock.Timeout, OSError), _lock(other, timeout=0):
                if _has_expired(other):
                    shutil.rmtree(other)
    with _lock(entry):
        entry.mkdir(exist_ok=True)
        (entry / _OWNER_FILE).write_bytes(bytes(owner.absolute()) if owner else b"")
        yield entry


def _lock(entry: Path, timeout: float = -1) -> filelock.BaseFileLock:
    return filelock.FileLock(entry.with_suffix(".lock"), timeout)


def _has_expired(entry: Path) -> bool:
    owner = (entry / _OWNER_FILE).read_bytes()
    unused = time.time() - (entry / _OWNER_FILE).stat().st_mtime
    return unused > UNUSED_DAYS * 86400 or not Path(os.fsdecode(owner) or ".").exists()
