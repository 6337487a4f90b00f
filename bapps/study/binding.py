"""Votes belong to pixels: finding a row by its id, and making sure that it is still that row."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from bapps._support.cache import is_in_entry
from bapps._support.errors import BappsError
from bapps.loading.opening import DatasetLike, open_store
from bapps.store.folder import Store
from bapps.store.rows import Rows
from bapps.study.database import FOLDER


def folder_of_study(source: DatasetLike) -> Path:
    """The dataset's own folder, in which its votes are kept."""
    root = Store(source).root if isinstance(source, str | Path) else open_store(source).root
    if is_in_entry(root):
        raise BappsError(
            "this dataset was imported into the cache, where votes would not last: "
            "give it a folder of its own with `bapps import`"
        )
    return root


def subset_of_id(row: str) -> str:
    return "/".join(row.split("/")[:3])


class RowsById:
    """A dataset's rows by id, which unlike a position survives the dataset's growth."""

    def __init__(self, root: Path) -> None:
        self.store = Store(root)
        self._subsets: dict[str, tuple[Rows, dict[str, int]]] = {}

    def __contains__(self, row: str) -> bool:
        subset = subset_of_id(row)
        return subset in self.store.index.subsets and row in self._opened(subset)[1]

    def ids(self, subset: str) -> list[str]:
        return list(self._opened(subset)[1])

    def locate(self, row: str) -> tuple[Rows, int]:
        rows, positions = self._opened(subset_of_id(row))
        return rows, positions[row]

    def hashes(self, ids: Iterable[str]) -> dict[str, str]:
        """The hash of each row's pixels. An id that the dataset lacks is left out."""
        by_subset = defaultdict(list)
        for row in filter(self.__contains__, ids):
            by_subset[subset_of_id(row)].append(row)
        found: dict[str, str] = {}
        for subset, wanted in by_subset.items():
            rows, positions = self._opened(subset)
            hashes = rows.take([positions[row] for row in wanted]).hashes()
            found.update(zip(wanted, hashes.tolist(), strict=True))
        return found

    def no_such_row(self, row: str) -> str:
        example = self.ids(min(self.store.index.subsets))[0]
        return f"the dataset has no row {row!r}; its ids look like {example!r}"

    def _opened(self, subset: str) -> tuple[Rows, dict[str, int]]:
        if subset not in self._subsets:
            rows = self.store.unlabelled(subset)
            self._subsets[subset] = rows, {row: at for at, row in enumerate(rows.ids())}
        return self._subsets[subset]


def bind(db: sqlite3.Connection, hashes: dict[str, str]) -> None:
    """Note the pixels of rows that are about to be judged."""
    db.executemany("REPLACE INTO pixels VALUES (?, ?)", hashes.items())


def check_pixels(db: sqlite3.Connection, dataset: RowsById) -> None:
    """Refuse a dataset in which a row that was dealt or voted on is gone, or has other pixels.

    No pixel is read while the dataset keeps every shard that it had at the last check. Votes of
    format version 1 name no pixels, and are bound here to those that their rows have now.
    """
    subsets = dataset.store.index.subsets.values()
    present = {shard.digest for subset in subsets for shard in subset.shards}
    checked = {digest for (digest,) in db.execute("SELECT digest FROM shards")}
    if not checked or not checked <= present:
        used = (
            "SELECT DISTINCT row, hash FROM trials LEFT JOIN pixels USING (row) WHERE row NOTNULL"
        )
        stored = dict(db.execute(used).fetchall())
        now = dataset.hashes(stored)
        changed = [
            row for row, was in stored.items() if row not in now or was not in (None, now[row])
        ]
        if changed:
            raise BappsError(
                f"the votes in {dataset.store.root / FOLDER} are on other pixels than the dataset "
                f"now has: {len(changed):,} of their rows changed or are gone, such as "
                f"{min(changed)}. Restore the dataset that was judged, or move that folder away"
            )
        bind(db, now)
        db.execute("DELETE FROM shards")
    db.executemany("INSERT OR IGNORE INTO shards VALUES (?)", zip(present))
