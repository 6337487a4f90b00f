"""Picking the rows that are worth votes, and remembering how they were picked."""

import json
import os
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from bapps._support.console import note
from bapps._support.errors import BappsError
from bapps._support.files import AnyPath, as_path
from bapps._support.tables import Table
from bapps.store.folder import Store
from bapps.store.subsets import Kind, kind_of
from bapps.study.binding import RowsById, subset_of_id
from bapps.study.plan import lot_of, without_labels

if TYPE_CHECKING:
    from bapps.evaluation.candidates import MetricLike

LISTED: dict[str, Any] = {"how": "list"}


class Picked(NamedTuple):
    """Some rows of one subset, and how they were picked."""

    ids: list[str]
    choice: dict[str, Any]


def listed(dataset: RowsById, rows: AnyPath | Iterable[str]) -> dict[str, Picked]:
    """By subset: the rows that a file or a list of ids names."""
    where = "rows"
    if isinstance(rows, str | os.PathLike):
        where, rows = str(rows), _read_ids(as_path(rows))
    picked: dict[str, Picked] = {}
    for row in dict.fromkeys(map(str, rows)):
        if row not in dataset:
            raise BappsError(f"{where}: {dataset.no_such_row(row)}")
        picked.setdefault(subset_of_id(row), Picked([], LISTED)).ids.append(row)
    if not picked:
        raise BappsError(f"{where} names no rows")
    return picked


def _read_ids(path: Path) -> list[str]:
    """Read a file with an id on each line, or a table with a column `id`."""
    lines = path.read_text(encoding="utf-8-sig", errors="replace").split("\n")
    ids = [line.strip().removeprefix('"').removesuffix('"') for line in lines if line.strip()]
    if not ids or ids[0].startswith(tuple(f"{kind}/" for kind in Kind)):
        return ids
    return [line.text("id") for line in Table(path, ["id"])]


def triplet_subsets(db: sqlite3.Connection, store: Store, only: Sequence[str]) -> list[str]:
    """The subsets on which to compare two metrics."""
    subsets = [s for s in store.subsets(only or "*") if kind_of(s) is Kind.TWO_AFC]
    if not subsets:
        raise BappsError("two metrics are compared on 2AFC rows, and these subsets have none")
    return subsets if only else without_labels(db, store, subsets)


def disputed(
    store: Store, subsets: Sequence[str], metrics: Sequence["MetricLike"], **options: Any
) -> dict[str, Picked]:
    """By subset: the triplets in which two metrics find different sides closer.

    `options` are those of `bapps.evaluation.disagreements`.
    """
    from bapps.evaluation import disagreements  # It needs torch, and a plain study does not.

    picked = {}
    for subset in subsets:
        rows = store.unlabelled(subset)
        positions, choice = disagreements(list(metrics), rows, **options)
        note(f"{subset}: the two metrics disagree on {len(positions):,} of {len(rows):,} rows")
        if len(positions):
            picked[subset] = Picked(rows.ids(positions), choice.model_dump())
    if not picked:
        raise BappsError("the two metrics agree on every row, so no vote could tell them apart")
    return picked


def remember(db: sqlite3.Connection, picked: Mapping[str, Picked], seed: int) -> tuple[int, ...]:
    """Store the picked rows, and return their entries in the table `choices`."""
    entries = []
    for subset, (ids, choice) in picked.items():
        entries.append(_entry(db, subset, choice, seed))
        db.execute("DELETE FROM chosen WHERE choice = ?", entries[-1:])
        db.executemany("INSERT INTO chosen VALUES (?, ?)", ((entries[-1], row) for row in ids))
    return tuple(entries)


def mark_as_listed(db: sqlite3.Connection, subset: str) -> None:
    """Note that a subset has votes on rows that were picked in some way elsewhere."""
    entry = _entry(db, subset, LISTED, seed=0)
    db.execute("UPDATE choices SET reach = ifnull(reach, 0) WHERE id = ?", [entry])


def samples_of(db: sqlite3.Connection, subset: str) -> list[Picked]:
    """Each way in which judged rows of a subset were picked, with the rows that it came to.

    Samples for the same comparison are joined, whatever their seeds and the order of the metrics.
    """
    samples: dict[str, Picked] = {}
    used = "SELECT id, description, seed, reach FROM choices WHERE subset = ? AND reach NOTNULL"
    for entry, description, seed, reach in db.execute(f"{used} ORDER BY id", [subset]).fetchall():
        choice = json.loads(description)
        unordered = str([sorted(v) if isinstance(v, list) else v for v in choice.values()])
        chosen = db.execute("SELECT row FROM chosen WHERE choice = ?", [entry])
        sample = samples.setdefault(unordered, Picked([], choice))
        sample.ids.extend(row for (row,) in chosen if lot_of(row, seed) <= reach)
    return list(samples.values())


def _entry(db: sqlite3.Connection, subset: str, choice: dict[str, Any], seed: int) -> int:
    return db.execute(
        """INSERT INTO choices (subset, description, seed) VALUES (?, ?, ?)
        ON CONFLICT DO UPDATE SET seed = seed RETURNING id""",
        [subset, json.dumps(choice, sort_keys=True), seed],
    ).fetchone()["id"]
