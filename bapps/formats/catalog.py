"""What a source holds, sorted on disk.

An archive gives its files in any order, and a shard needs whole rows. The catalogue takes each
part of a row as it comes, and gives the rows back by name, in the same memory for any number.
"""

import itertools
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import xxhash

from bapps._support.errors import BappsError
from bapps.photos.reading import read_bytes
from bapps.store.labels import Labels

PROVENANCE = "provenance"
_Decoded = TypeVar("_Decoded")


def label_part(label_set: str) -> str:
    return f"label:{label_set}"


class ImageFile(NamedTuple):
    origin: str
    """What a message calls it."""
    content: str | bytes
    """Its path, or its bytes."""

    def read(self, decode: Callable[[bytes, str], _Decoded]) -> _Decoded:
        """Call `decode` with the file's bytes and suffix. An error names the file."""
        try:
            if isinstance(self.content, bytes):
                return decode(self.content, "")
            return decode(read_bytes(Path(self.content)), Path(self.content).suffix)
        except BappsError as error:
            raise BappsError(f"cannot read {self.origin}: {error}") from error


class Catalog:
    """The parts of rows, in groups.

    A label is a number. A patch is the path of an image file, or the number that `keep` gave it.
    """

    def __init__(self, path: Path) -> None:
        self._database = sqlite3.connect(path)
        self._database.executescript(
            """
            PRAGMA page_size = 16384;
            PRAGMA journal_mode = OFF;
            PRAGMA synchronous = OFF;
            CREATE TABLE parts (grp, name, part, origin, votes, content);
            CREATE TABLE kept (number INTEGER PRIMARY KEY, hash UNIQUE, data);
            CREATE UNIQUE INDEX by_row ON parts (grp, name, part);
            """
        )

    def close(self) -> None:
        self._database.close()

    def add(
        self, group: str, name: str, part: str, content: object, origin: str = "", votes: int = 0
    ) -> None:
        """`origin` is what a message calls the part."""
        entry = (group, name, part, origin, votes, content)
        try:
            self._database.execute("INSERT INTO parts VALUES (?, ?, ?, ?, ?, ?)", entry)
        except sqlite3.IntegrityError:
            first = self.row(group, name)[part][0]
            raise BappsError(f"row {name!r} is given twice: by {first} and by {origin}") from None

    def row(self, group: str, name: str) -> dict[str, tuple[str, Any]]:
        """Each part's origin and content."""
        query = "SELECT part, origin, content FROM parts WHERE grp = ? AND name = ?"
        found = self._database.execute(query, (group, name))
        return {part: (origin, content) for part, origin, content in found}

    def keep(self, data: bytes | memoryview, *, once: bool = False) -> int:
        """Store an image's bytes under a number. With `once`, equal bytes get the same number."""
        key = xxhash.xxh3_128_digest(data) if once else None
        known = self._database.execute("SELECT number FROM kept WHERE hash = ?", (key,)).fetchone()
        insert = "INSERT INTO kept VALUES (NULL, ?, ?)"
        return known[0] if known else self._database.execute(insert, (key, data)).lastrowid or 0

    def image(self, origin: str, content: str | int) -> ImageFile:
        """The image that a part stands for. Unlike the catalogue, it can go to another thread."""
        if isinstance(content, str):
            return ImageFile(origin, content)
        found = self._database.execute("SELECT data FROM kept WHERE number = ?", (content,))
        return ImageFile(origin, found.fetchone()[0])

    def count_images(self, group: str, columns: Sequence[str]) -> tuple[int, int]:
        """How many different images a group's rows show, and how many patches they have."""
        where = f"grp = ? AND part IN ({', '.join('?' * len(columns))})"
        query = f"SELECT count(DISTINCT content), count(*) FROM parts WHERE {where}"
        return self._database.execute(query, (group, *columns)).fetchone()

    def contents(self, group: str) -> Iterator[tuple[str, set[str]]]:
        """Each row's name, with the parts that it has."""
        query = "SELECT name, part FROM parts WHERE grp = ? ORDER BY name"
        for name, parts in itertools.groupby(
            self._database.execute(query, (group,)), itemgetter(0)
        ):
            yield name, {part for _, part in parts}

    def labels(self, group: str, part: str, source: str) -> Labels:
        """The rows that have this part, with its values and votes."""
        where = "FROM parts WHERE grp = ? AND part = ? ORDER BY name"
        names = self._database.execute(f"SELECT name {where}", (group, part))
        numbers = np.fromiter(
            self._database.execute(f"SELECT content, votes {where}", (group, part)), "f4, i4"
        )
        encoded = np.array([name.encode() for (name,) in names], bytes)
        return Labels(encoded, numbers["f0"], numbers["f1"], source)

    def drop(self, group: str, name: str) -> None:
        self._database.execute("DELETE FROM parts WHERE grp = ? AND name = ?", (group, name))
