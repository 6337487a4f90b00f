"""The error that bad input raises, and the wording that such errors share."""

from pathlib import Path
from types import ModuleType

from _bapps_common.refusals import import_extra
from _bapps_common.refusals import unknown as unknown


class BappsError(ValueError):
    """Input that cannot be used. The message names the cause and, where there is one, the fix."""


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import a module of an optional extra, or say how to install it."""
    return import_extra(module, extra, purpose, BappsError)


def check_version(path: Path, version: object, newest: int) -> None:
    """Refuse a stored file unless its format version is from 1 to `newest`."""
    if version not in range(1, newest + 1):
        raise BappsError(
            f"{path} has format version {version}, and this release reads up to version {newest}: "
            "upgrade bapps"
        )
