"""Which files a command wrote. It may replace or delete only those, and those in the index.

Two datasets may keep their shards in one folder, through links, so a file's place proves nothing.
Each file gets a note in the work folder before it is written, by whichever process writes it.
"""

from pathlib import Path

from bapps._support.errors import BappsError
from bapps._support.files import short_hash, write_text
from bapps._support.own_folders import INDEX_FILE, WORK_FOLDER
from bapps.store import integrity
from bapps.store.index import Shard, read_index

_NOTES = f"{WORK_FOLDER}/written"


def note(root: Path, path: str) -> None:
    """Remember that this dataset is about to write the file at `path`, below `root`."""
    write_text(_note_of(root, path), path, sync=False)


def noted(root: Path) -> set[str]:
    """The files that were written since the last commit, also by a command that was killed."""
    paths = (file.read_text(encoding="utf-8") for file in (root / _NOTES).glob("[!.]*"))
    return {path for path in paths if _note_of(root, path).exists()}  # A power cut empties notes.


def place_shard(root: Path, finished: Path, shard: Shard) -> None:
    """Give a finished file its place among the dataset's shards."""
    target = root / shard.path
    if target.exists() and not integrity.fault_of(root, shard):
        return  # The very same bytes are there already.
    if target.exists() and not _is_ours(root, shard.path):
        raise BappsError(
            f"{target} is in the way, and this dataset did not write it: if another dataset shares "
            "that folder, give each a folder of its own; otherwise remove the file"
        )
    note(root, shard.path)
    target.parent.mkdir(parents=True, exist_ok=True)
    finished.replace(target)


def _is_ours(root: Path, path: str) -> bool:
    if _note_of(root, path).exists():
        return True
    return (root / INDEX_FILE).exists() and path in read_index(root / INDEX_FILE).shard_paths()


def _note_of(root: Path, path: str) -> Path:
    return root / _NOTES / short_hash(path, 24)
