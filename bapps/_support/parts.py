"""Cutting a sequence into consecutive parts, to work on a bounded amount at a time."""

from collections.abc import Iterator
from typing import Any


def in_parts(items: Any, size: int) -> Iterator[Any]:
    """Slices of a list or an array, of `size` items but at least one. The last may be shorter.

    >>> list(in_parts("abcde", 2))
    ['ab', 'cd', 'e']
    """
    size = max(1, size)
    return (items[start : start + size] for start in range(0, len(items), size))
