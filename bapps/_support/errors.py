"""The error that bad input raises, and the wording that such errors share."""

import difflib
import importlib
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType


class BappsError(ValueError):
    """Input that cannot be used. The message names the cause and, where there is one, the fix."""


def unknown(what: str, given: str, choices: Iterable[str]) -> str:
    """Word the refusal of a name, with the nearest valid one or else all of them."""
    valid = sorted(choices)
    nearest = difflib.get_close_matches(given.lower(), valid, n=1, cutoff=0.5)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from: {', '.join(valid)}"
    return f"unknown {what} {given!r}; {hint}"


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import a module of an optional extra, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise BappsError(
            f"{purpose} needs the {extra!r} extra: run `pip install '.[{extra}]'` in the checkout"
        ) from error


def check_version(path: Path, version: object, newest: int) -> None:
    """Refuse a stored file unless its format version is from 1 to `newest`."""
    if version not in range(1, newest + 1):
        raise BappsError(
            f"{path} has format version {version}, and this release reads up to version {newest}: "
            "upgrade bapps"
        )
