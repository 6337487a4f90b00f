"""The cache: where things that can be made again are kept, until they go unused."""

import contextlib
import hashlib
import json
import os
import platform
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock
import platformdirs

from bapps._support.files import write_text

UNUSED_DAYS = 30
ORPHANED_DAYS = 1
_OWNER_FILE = "owner"


def cache_dir() -> Path:
    """`BAPPS_CACHE`, or else the user's cache folder. It may not exist yet."""
    return Path(os.environ.get("BAPPS_CACHE") or platformdirs.user_cache_dir("bapps"))


@contextmanager
def cache_entry(area: str, key: str, owner: Path | None = None) -> Iterator[Path]:
    """Yield a folder of the cache, to one caller at a time.

    The area's other entries go if they were not used for `UNUSED_DAYS`; or for `ORPHANED_DAYS`
    if their `owner`, the absolute path that they were made from, is gone.
    """
    entry = cache_dir() / area / hashlib.sha256(key.encode(errors="replace")).hexdigest()[:24]
    entry.parent.mkdir(parents=True, exist_ok=True)
    for other in entry.parent.iterdir():
        if other != entry and other.is_dir():
            with (
                contextlib.suppress(filelock.Timeout, OSError, ValueError),
                _lock(other, timeout=0),
            ):
                if _has_expired(other):
                    shutil.rmtree(other)
    with _lock(entry):
        entry.mkdir(exist_ok=True)
        write_text(entry / _OWNER_FILE, json.dumps([platform.node(), str(owner or "")]), sync=False)
        yield entry


def _lock(entry: Path, timeout: float = -1) -> filelock.BaseFileLock:
    return filelock.FileLock(entry.with_suffix(".lock"), timeout)


def _has_expired(entry: Path) -> bool:
    unused_days = (time.time() - (entry / _OWNER_FILE).stat().st_mtime) / 86400
    host, owner = json.loads((entry / _OWNER_FILE).read_bytes())
    # A cluster's nodes share the cache, but cannot see each other's disks.
    is_orphan = owner and host == platform.node() and not Path(owner).exists()
    return unused_days > (ORPHANED_DAYS if is_orphan else UNUSED_DAYS)
