"""A dataset's folder: opening it to read, and claiming it to write."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from bapps._support.errors import BappsError
from bapps._support.files import PARTIAL
from bapps._support.own_folders import INDEX_FILE, WORK_FOLDER, is_store
from bapps.store import integrity
from bapps.store.index import WEIGHTS_FOLDER, Index, read_index, write_index
from bapps.store.subsets import select

if TYPE_CHECKING:
    from bapps.store.rows import Rows

_LOCK_FILE = ".bapps-lock"
_LEFT_BY_SYSTEMS = {".DS_Store", "Thumbs.db", "desktop.ini", "lost+found"}


class Store:
    """A finished dataset."""

    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.root = Path(root).expanduser().absolute()
        if not self.root.is_dir():
            raise BappsError(f"there is no folder {root}")
        if not is_store(self.root):
            raise BappsError(f"{root} is not a bapps dataset: make one with `build` or `import`")
        if not (self.root / INDEX_FILE).is_file():
            raise BappsError(f"{root} is unfinished: run the command that began it again")
        self.index = read_index(self.root / INDEX_FILE)

    def subsets(self, patterns: str | Sequence[str] = "*") -> list[str]:
        return select(self.index.subsets, patterns)

    def rows(self, patterns: str | Sequence[str] = "*", labels: str | None = None) -> "Rows":
        """The rows of the matching subsets, with the named labels or else people's."""
        from bapps.store.rows import Rows

        return Rows(self.root, self.index, self.subsets(patterns), labels)


class Draft:
    """A folder being written. Add to `index`, then `commit`; until then readers see the old one."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.work = root / WORK_FOLDER
        """For what a resumed run needs. `commit` removes it."""
        self.plan_file = self.work / "plan.json"
        """Present while a build is unfinished."""
        self.index = read_index(root / INDEX_FILE) if (root / INDEX_FILE).exists() else Index()
        self._earlier = self._shard_paths()

    def commit(self) -> None:
        self.index.subsets = dict(sorted(self.index.subsets.items()))
        write_index(self.root / INDEX_FILE, self.index)
        shards = [shard for subset in self.index.subsets.values() for shard in subset.shards]
        integrity.trust(self.root, [shard for shard in shards if shard.path not in self._earlier])
        self._keep_only(self._shard_paths())

    def abandon(self) -> None:
        """Go back to the dataset as it was, or to an empty folder."""
        self._keep_only(self._earlier)
        if not (self.root / INDEX_FILE).exists():
            for folder in ("shards", WEIGHTS_FOLDER):
                shutil.rmtree(self.root / folder, ignore_errors=True)

    def _keep_only(self, shard_paths: set[str]) -> None:
        _remove_partial_shards(self.root)
        for path in (self.root / "shards").rglob("*.h5"):
            if path.relative_to(self.root).as_posix() not in shard_paths:
                path.unlink()
        shutil.rmtree(self.work)

    def _shard_paths(self) -> set[str]:
        return {shard.path for subset in self.index.subsets.values() for shard in subset.shards}


def check_writable(root: Path) -> None:
    """Refuse a place that holds anything but a dataset."""
    if root.exists() and not root.is_dir():
        raise BappsError(f"{root} is a file: give a new or empty folder")
    if (root / INDEX_FILE).exists():
        read_index(root / INDEX_FILE)
    elif not is_store(root):
        for other in sorted({p.name for p in root.glob("*")} - _LEFT_BY_SYSTEMS - {_LOCK_FILE}):
            raise BappsError(
                f"{root} holds other files, such as {other}: give a new or empty folder"
            )


@contextmanager
def claim(root: Path) -> Iterator[Draft]:
    """Become the one writer of a new, empty or dataset folder."""
    import filelock

    check_writable(root)
    root = root.absolute()
    is_new = not root.exists()
    root.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(root / _LOCK_FILE)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise BappsError(f"another bapps command is writing to {root}: wait for it") from None
    try:
        (root / WORK_FOLDER).mkdir(exist_ok=True)
        _remove_partial_shards(root)
        yield Draft(root)
    finally:
        _remove_if_empty(root / WORK_FOLDER)
        lock.release()
        if not is_store(root):
            (root / _LOCK_FILE).unlink(missing_ok=True)
            if is_new:
                _remove_if_empty(root)


def _remove_partial_shards(root: Path) -> None:
    for partial in (root / "shards").rglob(f".*{PARTIAL}"):
        partial.unlink(missing_ok=True)


def _remove_if_empty(folder: Path) -> None:
    # Shards without an index need the work folder beside them, to mark them as ours.
    unmarked = (folder.parent / "shards").exists() and not (folder.parent / INDEX_FILE).exists()
    if folder.is_dir() and not any(folder.iterdir()) and not unmarked:
        folder.rmdir()
