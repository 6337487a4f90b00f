"""Writing into a folder: one command at a time, and never over other people's files."""

import contextlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from bapps._support.errors import BappsError
from bapps._support.files import PARTIAL

LOCK_FILE = ".bapps-lock"
_HARMLESS = {".DS_Store", "Thumbs.db", "desktop.ini", "lost+found", LOCK_FILE, PARTIAL}


def check_new(path: Path) -> None:
    """Refuse to write a file where there is one."""
    if path.exists():
        raise BappsError(f"{path} already exists: give another name, or remove it")


def check_empty(folder: Path) -> None:
    """Refuse anything but a new or empty folder."""
    if folder.exists() and not folder.is_dir():
        raise BappsError(f"{folder} is a file: give a new or empty folder")
    if others := {path.name for path in folder.glob("*")} - _HARMLESS:
        raise BappsError(
            f"{folder} holds other files, such as {min(others)}: give a new or empty folder"
        )


@contextmanager
def locked_folder(folder: Path, if_busy: str | None = None) -> Iterator[Path]:
    """Make the folder if need be, and be its only writer. A new one that stays empty is removed.

    If another command holds the folder, this one is refused at once, in the words `if_busy`.
    """
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / LOCK_FILE)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        message = if_busy or f"another bapps command is writing to {folder}: wait for it"
        raise BappsError(message) from None
    try:
        yield folder
    finally:
        with contextlib.suppress(OSError):  # Windows refuses, and removes the file on release.
            (folder / LOCK_FILE).unlink()
        lock.release()
        if is_new:
            with contextlib.suppress(OSError):  # It is not empty.
                folder.rmdir()


@contextmanager
def scratch_folder(folder: Path) -> Iterator[Path]:
    """An empty folder that lasts as long as the block. The caller must hold a lock over it."""
    shutil.rmtree(folder, ignore_errors=True)  # What a killed command left.
    folder.mkdir()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def staged_folder(out: Path) -> Iterator[Path]:
    """Fill a new or empty folder whole or not at all.

    The block writes into a hidden folder inside `out`, whose contents move up when it ends.
    """
    check_empty(out)
    with locked_folder(out), scratch_folder(out / PARTIAL) as hidden:
        yield hidden
        for path in list(hidden.iterdir()):
            path.rename(out / path.name)
