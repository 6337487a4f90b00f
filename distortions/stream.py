"""Counter-based random numbers that depend on their key alone."""

import operator
import struct
from bisect import bisect_right
from collections.abc import Sequence
from hashlib import blake2b
from itertools import accumulate
from typing import TypeVar

from distortions.errors import SpecError

T = TypeVar("T")
_unpack = struct.Struct("<8Q").unpack


class Stream:
    """Random numbers that depend on their key alone.

    Block `n` is the BLAKE2b hash of the key and `n`, so that neither a library's version nor
    another stream can change a draw.

    Args:
        key: Integers and strings, such as a seed, a subset and a row.

    Example:
        >>> distortions.Stream(7, "val", 3).uniform() == distortions.Stream(7, "val", 3).uniform()
        True
    """

    __slots__ = ("_block", "_key", "_words")

    def __init__(self, *key: int | str) -> None:
        try:
            parts = [str(part) if isinstance(part, str) else operator.index(part) for part in key]
        except TypeError:
            raise SpecError(f"a seed is made of integers and strings, not {key!r}") from None
        self._key = ascii(parts).encode()
        self._block = 0
        self._words: list[int] = []

    def _word(self) -> int:
        if not self._words:
            self._words = list(_unpack(blake2b(b"%b%d" % (self._key, self._block)).digest()))
            self._block += 1
        return self._words.pop()

    def uniform(self, low: float = 0.0, high: float = 1.0) -> float:
        return low + (high - low) * ((self._word() >> 11) / 9007199254740992)

    def integer(self, n: int) -> int:
        """One of 0 to `n` - 1."""
        return self._word() * operator.index(n) >> 64

    def seed(self) -> int:
        """48 bits: too many to repeat within a dataset, few enough for any JSON reader."""
        return self._word() >> 16

    def choice(self, options: Sequence[T], weights: Sequence[float] | None = None) -> T:
        if weights is None:
            return options[self.integer(len(options))]
        ends = list(accumulate(weights))
        return options[bisect_right(ends, self.uniform(0.0, ends[-1]), 0, len(ends) - 1)]
