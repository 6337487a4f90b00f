"""Subset names, such as `2afc/val/cnn`, and what they say of their rows."""

from collections.abc import Iterable, Sequence
from enum import StrEnum
from fnmatch import fnmatchcase
from urllib.parse import quote

from bapps._support.errors import BappsError, unknown

Patterns = str | Sequence[str]
"""Names of subsets, parents such as `2afc/val`, or globs."""
SIDES = ("p0", "p1")
"""The two patches of a row that people choose between (2AFC) or compare (JND)."""


class Kind(StrEnum):
    """The two kinds of row, with all that differs between them."""

    TWO_AFC = "2afc"
    """Two-alternative forced choice: which of two sides is closer to the reference?"""
    JND = "jnd"
    """Just-noticeable difference: are the two sides the same?"""

    @property
    def has_reference(self) -> bool:
        return self is Kind.TWO_AFC

    @property
    def columns(self) -> tuple[str, ...]:
        """The patches of a row. Distances are measured from the first to each of the others."""
        return ("ref", *SIDES) if self.has_reference else SIDES

    @property
    def label(self) -> str:
        """The name of a row's label: the share of people who gave the second of `answers`."""
        return "judge" if self.has_reference else "same"

    @property
    def answers(self) -> tuple[str, str]:
        return SIDES if self.has_reference else ("different", "same")


def check_name(subset: str) -> str:
    parts = subset.split("/")
    if len(parts) != 3 or {"", ".", ".."} & set(parts):
        raise BappsError(f"a subset is named KIND/SPLIT/NAME, as in 2afc/val/cnn, not {subset!r}")
    if parts[0] not in list(Kind):
        raise BappsError(unknown("kind of subset", parts[0], map(str, Kind)))
    return subset


def kind_of(subset: str) -> Kind:
    return Kind(subset.partition("/")[0])


def split_of(subset: str) -> str:
    return subset.split("/")[1]


def row_name(number: int) -> str:
    """The name of a row that has only a number."""
    return f"{number:06d}"


def folder_of(subset: str) -> str:
    """The name as a relative path that every file system takes."""
    return quote(check_name(subset))


def select(subsets: Iterable[str], patterns: Patterns) -> list[str]:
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
