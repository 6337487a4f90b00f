"""Subset names, such as `2afc/val/cnn`, and what they say of their rows."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from urllib.parse import quote

from bapps._support.errors import BappsError, unknown

PIXEL_COLUMNS = {"2afc": ("ref", "p0", "p1"), "jnd": ("p0", "p1")}
LABEL_COLUMN = {"2afc": "judge", "jnd": "same"}


def check_name(subset: str) -> str:
    parts = subset.split("/")
    if len(parts) != 3 or {"", ".", ".."} & set(parts):
        raise BappsError(f"a subset is named KIND/SPLIT/NAME, as in 2afc/val/cnn, not {subset!r}")
    if parts[0] not in PIXEL_COLUMNS:
        raise BappsError(unknown("kind of subset", parts[0], PIXEL_COLUMNS))
    return subset


def kind_of(subset: str) -> str:
    """`2afc` or `jnd`."""
    return subset.split("/")[0]


def split_of(subset: str) -> str:
    return subset.split("/")[1]


def folder_of(subset: str) -> str:
    """The name as a relative path that every file system takes."""
    return quote(check_name(subset))


def select(subsets: Iterable[str], patterns: str | Sequence[str]) -> list[str]:
    """The subsets that match a name, a glob or a parent such as `2afc/val`. Each must match."""
    names = sorted(subsets)
    chosen: set[str] = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        below = pattern.rstrip("/") + "/*"
        found = [n for n in names if n == pattern] or [
            n for n in names if fnmatchcase(n, pattern) or fnmatchcase(n, below)
        ]
        if not found:
            raise BappsError(unknown("subset", pattern, names))
        chosen.update(found)
    return sorted(chosen)
