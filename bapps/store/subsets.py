"""Subset names, such as `2afc/val/cnn`, and what they say of their rows."""

from collections.abc import Iterable, Sequence
from enum import StrEnum
from fnmatch import fnmatchcase
from typing import Any, Self, TypeVar
from urllib.parse import quote

from bapps._support.errors import BappsError, unknown

Patterns = str | Sequence[str]
"""Names of subsets, parents such as `2afc/val`, or globs."""
SIDES = ("p0", "p1")
"""The two patches of a row that people choose between (2AFC) or compare (JND)."""
_Number = TypeVar("_Number", int, float)


class Kind(StrEnum):
    """The two kinds of row, and the facts that differ between them.

    In 2AFC (two-alternative forced choice) people say which of two sides is closer to a reference.
    In JND (just-noticeable difference) they say whether two sides are the same.
    """

    # A member's value as a string, and then the facts that `__init__` names.
    TWO_AFC = "2afc", "triplets", ("ref",), "judge", SIDES, ("d0", "d1")
    JND = "jnd", "pairs", (), "same", ("different", "same"), ("d",)

    def __new__(cls, value: str, *_facts: object) -> Self:
        kind = str.__new__(cls, value)
        kind._value_ = value
        return kind

    def __init__(self, _value: str, *facts: Any) -> None:
        noun, references, label, answers, distance_names = facts
        self.noun: str = noun
        """What messages call such rows."""
        self.references: tuple[str, ...] = references
        """The columns that are shown beside the sides, undistorted."""
        self.columns = (*references, *SIDES)
        """The patches of a row, in stored order."""
        self.shown = (SIDES[0], *references, SIDES[1])
        """The same, in the order that people see."""
        self.originals = references or SIDES
        """The columns that may hold the undistorted patch."""
        self.answers: tuple[str, str] = answers
        self.label: str = label
        """The name of a row's label: the share of people who gave the second of `answers`."""
        first, *others = self.columns
        self.distances: dict[str, tuple[str, str]] = {
            name: (first, other) for name, other in zip(distance_names, others, strict=True)
        }
        """The name of each distance that a metric gives for a row, and the columns it compares."""
        self.distorted_sides = len(others)
        """How many of the two sides a build distorts."""

    def among(self, subsets: Iterable[str]) -> list[str]:
        """The subsets of this kind."""
        return [subset for subset in subsets if kind_of(subset) is self]

    def swapped(self, label: _Number) -> _Number:
        """What a label or an answer (0 or 1) becomes when the two sides change places."""
        return 1 - label if self.answers == SIDES else label


def check_name(subset: str) -> str:
    parts = subset.split("/")
    if len(parts) != 3 or {"", ".", ".."} & set(parts) or "\0" in subset:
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
