"""What a source holds, sorted on disk.

An archive gives its files in any order, and a shard needs whole rows. The catalogue takes each
part of a row as it comes, and gives the rows back by name, in the same memory for any number.
"""

import itertools
import sqlite3
from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from bapps._support.errors import BappsError
from bapps.store.labels import Labels

PROVENANCE = "provenance"


def label_part(label_set: str) -> str:
    return f"label:{label_set}"


class Catalog:
    """The parts of rows, in groups. A patch is a file's bytes or its path; a label is a number."""

    def __init__(self, path: Path) -> None:
        self._database = sqlite3.connect(path)
        self._database.executescript(
            """
            PRAGMA page_size = 16384;
            PRAGMA journal_mode = OFF;
            PRAGMA synchronous = OFF;
            CREATE TABLE parts (grp, name, part, origin, votes, content);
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
