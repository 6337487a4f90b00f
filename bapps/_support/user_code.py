"""Running the Python files and modules that a user names."""

import importlib
import runpy
import sys
from pathlib import Path
from typing import Any

from bapps._support.errors import BappsError, unknown


def run_file(path: Path) -> dict[str, Any]:
    """Run a Python file, and return what it defines. It can import the files beside it."""
    if not path.is_file():
        raise BappsError(f"there is no Python file {path}")
    _make_importable(path.absolute().parent)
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
