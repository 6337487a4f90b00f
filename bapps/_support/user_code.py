"""Running the Python files and modules that a user names, and hashing the files that they use."""

import functools
import importlib.util
import os
import runpy
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from bapps._support.errors import BappsError, unknown
from bapps._support.files import sha256_of, short_hash

_OUR_PACKAGES = ("bapps", "distortions", "generators", "_bapps_common")

# The hash that each file had when `run_file` last ran it.
_files_run: dict[Path, str] = {}
_files_read: set[str] = set()
_is_noting = ContextVar("is_noting", default=False)


def run_file(path: Path) -> dict[str, Any]:
    """Run a Python file, and return what it defines. It can import the files beside it."""
    if not path.is_file():
        raise BappsError(f"there is no Python file {path}")
    _make_importable(path.absolute().parent)
    _files_run[path.resolve()] = sha256_of(path)
    # Under a name that cannot be imported, its classes travel to workers by value.
    return runpy.run_path(str(path), run_name=f"bapps_plugin_{path.stem}")


def load_callable(reference: str) -> Any:
    """Return the function or class that `module:name` or `file.py:name` stands for."""
    home, _, name = reference.rpartition(":")
    members = run_file(Path(home)) if home.endswith(".py") else _import(home)
    if not callable(members.get(name)):
        choices = [key for key, value in members.items() if callable(value) and key[0] != "_"]
        raise BappsError(f"{home}: {unknown('function', name, choices)}")
    return members[name]


def user_file_hashes() -> set[str]:
    """A hash of each file that this process has run, imported or noted, unless pip installed it."""
    hashes: set[str | None] = set(_files_run.values())
    for name, module in list(sys.modules.items()):
        if isinstance(module, ModuleType) and name.partition(".")[0] not in _OUR_PACKAGES:
            members = object.__getattribute__(module, "__dict__")  # It may be a lazy module.
            if isinstance(file := members.get("__file__"), str):
                hashes.add(_hash_of_own(file, id(members.get("__spec__"))))
    for file in list(_files_read):
        with suppress(ValueError):  # An import opens a module's compiled form, if it has one.
            file = importlib.util.source_from_cache(file)
        with suppress(OSError):
            hashes.add(_hash_of_own(file, Path(file).stat().st_mtime_ns))
    return {each for each in hashes if each}


@contextmanager
def noting_files_read() -> Iterator[None]:
    """Note each file that the user's code opens for reading, such as a table or a texture."""
    _watch_opening()
    token = _is_noting.set(True)
    try:
        yield
    finally:
        _is_noting.reset(token)


def installed_packages_hash() -> str:
    """It changes with any installed package, since each lists its files' hashes in `RECORD`."""
    records = (file for folder in _installed() for file in folder.glob("*.dist-info/RECORD"))
    return short_hash(" ".join(sorted(map(sha256_of, records))), 16)


@functools.cache
def _hash_of_own(file: str, _version: int) -> str | None:
    """None for an installed file. Each version is hashed once: a module's lasts until a reload."""
    return sha256_of(Path(file)) if not _is_installed(file) and Path(file).is_file() else None


@functools.cache
def _watch_opening() -> None:
    """Once in a process, since an audit hook cannot be removed."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and _is_noting.get():
            file, _, flags = arguments
            only_reads = not flags & (os.O_WRONLY | os.O_RDWR)
            if only_reads and not isinstance(file, int) and _is_users_call(sys._getframe(1)):
                _files_read.add(str(Path(os.fsdecode(file)).absolute()))

    sys.addaudithook(hook)


def _is_users_call(frame: FrameType | None) -> bool:
    """Whether the nearest caller that is no library is the user's code, and not ours."""
    while frame:
        if str(frame.f_globals.get("__name__")).partition(".")[0] in _OUR_PACKAGES:
            return False
        if not _is_installed(frame.f_code.co_filename):
            return True
        frame = frame.f_back
    return False


@functools.cache
def _is_installed(file: str) -> bool:
    """Whether it belongs to Python, to an installed package or to the running system."""
    is_system = file.startswith(("<frozen ", "/proc/", "/sys/"))
    return is_system or not _installed().isdisjoint(Path(file).resolve().parents)


@functools.cache
def _installed() -> set[Path]:
    """The folders of Python itself, and of installed packages and their commands."""
    own = (sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "scripts"))
    return {
        Path(each).resolve() for each in (*own, *site.getsitepackages(), site.getusersitepackages())
    }


def _import(module: str) -> dict[str, Any]:
    _make_importable(Path.cwd())
    try:
        return vars(importlib.import_module(module))
    except ModuleNotFoundError as error:
        raise BappsError(f"cannot import {module}: {error}") from error


def _make_importable(folder: Path) -> None:
    # Last on the path, so that a user's `generators.py` does not hide ours.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
