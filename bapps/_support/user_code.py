"""Running the Python files and modules that a user names, and hashing those that are loaded."""

import functools
import importlib
import runpy
import site
import sys
import sysconfig
from pathlib import Path
from types import ModuleType
from typing import Any

from bapps._support.errors import BappsError, unknown
from bapps._support.files import sha256_of, short_hash

_OUR_PACKAGES = ("bapps", "distortions", "generators", "_bapps_common")

# The hash that each file had when `run_file` last ran it.
_files_run: dict[Path, str] = {}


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


def loaded_file_hashes() -> set[str]:
    """A hash of each file that this process has run or imported, and that pip did not install."""
    hashes: set[str | None] = set(_files_run.values())
    for name, module in list(sys.modules.items()):
        if isinstance(module, ModuleType) and name.partition(".")[0] not in _OUR_PACKAGES:
            members = object.__getattribute__(module, "__dict__")  # It may be a lazy module.
            if isinstance(file := members.get("__file__"), str):
                hashes.add(_hash_of_own(file, id(members.get("__spec__"))))
    return {each for each in hashes if each}


def installed_packages_hash() -> str:
    """It changes with any installed package, since each lists its files' hashes in `RECORD`."""
    records = (file for folder in _installed() for file in folder.glob("*.dist-info/RECORD"))
    return short_hash(" ".join(sorted(map(sha256_of, records))), 16)


@functools.cache
def _hash_of_own(file: str, _import_id: int) -> str | None:
    """Once for each import, since a later edit changes the file but not the code that runs."""
    path = Path(file).resolve()
    return sha256_of(path) if _installed().isdisjoint(path.parents) and path.is_file() else None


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
