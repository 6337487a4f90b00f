"""What a study asks for: which rows, how they were picked, and how many votes they are to get."""

import json
import os
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, Self

import xxhash
from pydantic import BaseModel, Field

from bapps._support.console import note
from bapps._support.errors import BappsError
from bapps._support.files import AnyPath, as_path
from bapps._support.tables import Table
from bapps.store.folder import Store
from bapps.store.labels import HUMAN, read_labels
from bapps.store.subsets import Kind
from bapps.study.binding import RowsById, subset_of_id
from bapps.study.database import label_source, transaction
from bapps.study.settings import StudySettings, read_settings

if TYPE_CHECKING:
    from bapps.evaluation.candidates import MetricLike

LISTED: dict[str, Any] = {"how": "list"}
"""The `Labels.choice` of rows that a researcher listed, which need not be a random sample."""
_DEFAULTS = read_settings(None)


class Picked(NamedTuple):
    """Some rows of one subset, and how they were picked."""

    ids: list[str]
    choice: dict[str, Any]


class Plan(BaseModel, frozen=True):
    """The server stores its plan with the votes, so that `status` and `collect` follow it too."""

    only: tuple[str, ...] = ()
    choices: tuple[int, ...] = ()
    """Entries of the table `choices`. If there are any, only their rows are served."""
    is_sample: bool = False
    """The rows must be begun in their seeded order, so that any first part is a fair sample."""
    budget: Annotated[int, Field(ge=1)] | None = None
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    votes: int | None = None
    min_pass: float = _DEFAULTS.min_pass
    abandon_minutes: float = _DEFAULTS.abandon_minutes
    trials: dict[str, int] = {kind: _DEFAULTS.protocol(kind).trials for kind in Kind}

    @classmethod
    def stored(cls, db: sqlite3.Connection) -> Self:
        return cls.model_validate_json(db.execute("SELECT plan FROM study").fetchone()[0])

    def store(self, db: sqlite3.Connection) -> None:
        db.execute("UPDATE study SET plan = ?", [self.model_dump_json()])

    def following(self, settings: StudySettings) -> Self:
        shared = settings.model_dump(include={"votes", "min_pass", "abandon_minutes"})
        trials = {kind: settings.protocol(kind).trials for kind in Kind}
        return self.model_copy(update=shared | {"trials": trials})

    def serving(self, db: sqlite3.Connection, picked: Mapping[str, Picked]) -> Self:
        """Store the picked rows, and return the plan that serves only those, if there are any."""
        entries = []
        with transaction(db):
            for subset, (ids, choice) in picked.items():
                entries.append(entry := _entry(db, subset, choice, self.seed))
                db.execute("DELETE FROM chosen WHERE choice = ?", [entry])
                db.executemany("INSERT INTO chosen VALUES (?, ?)", ((entry, row) for row in ids))
        is_sample = any(each.choice != LISTED for each in picked.values())
        return self.model_copy(update={"choices": tuple(entries), "is_sample": is_sample})

    @property
    def is_in_order(self) -> bool:
        """Whether rows are finished one after another, or else all advance together."""
        return self.is_sample or self.budget is not None

    def rows(self, db: sqlite3.Connection, dataset: RowsById) -> dict[str, list[str]]:
        """The ids of the rows to judge, by subset."""
        if not self.choices:
            subsets = dataset.store.subsets(self.only or "*")
            wanting = subsets if self.only else without_labels(db, dataset.store, subsets)
            return {subset: dataset.ids(subset) for subset in wanting}
        found: dict[str, list[str]] = {}
        for choice in self.choices:
            chosen = "SELECT subset, row FROM choices JOIN chosen ON choice = id WHERE id = ?"
            for subset, row in db.execute(chosen, [choice]):
                if row in dataset:
                    found.setdefault(subset, []).append(row)
        return found


def lot_of(row: str, seed: int) -> int:
    """A seeded random number for a row. Sorting by it gives an order that new rows do not upset."""
    return xxhash.xxh3_64_intdigest(row.encode(), seed) >> 1  # SQLite's integers are signed.


def without_labels(db: sqlite3.Connection, store: Store, subsets: Sequence[str]) -> list[str]:
    """Spend no votes on subsets that came with people's labels, unless there are no others."""
    lacking = [s for s in subsets if not other_source(store, HUMAN, s, label_source(db))]
    return lacking or list(subsets)


def other_source(store: Store, label_set: str, subset: str, source: str) -> str | None:
    """Where a subset's present labels come from, if not from `source`."""
    present = read_labels(store.root, label_set, subset)
    return present.source if present and present.source != source else None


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
    subsets = Kind.TWO_AFC.among(store.subsets(only or "*"))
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
        picked[subset] = Picked(rows.ids(positions), choice.model_dump())
    if not (count := sum(len(each.ids) for each in picked.values())):
        raise BappsError("the two metrics agree on every row, so no vote could tell them apart")
    note(f"The two metrics disagree on {count:,} of {sum(map(store.count, subsets)):,} rows.")
    return picked


def mark_as_listed(db: sqlite3.Connection, subset: str) -> None:
    """Note that a subset has votes on rows that were picked in some way elsewhere."""
    entry = _entry(db, subset, LISTED, seed=0)
    db.execute("UPDATE choices SET reach = ifnull(reach, 0) WHERE id = ?", [entry])


def samples_of(db: sqlite3.Connection, subset: str) -> list[Picked]:
    """Each way in which rows of a subset were picked, with those of them that were dealt.

    Samples for the same comparison are joined, whatever their seeds and the order of the metrics.
    A comparison also lists all subsets that it was `served` on, since a small budget leaves some
    without a vote, and `eval` estimates the difference on all of them.
    """
    samples: dict[object, Picked] = {}
    served: dict[object, dict[str, list[int]]] = {}
    used = (
        "SELECT id, subset, description, seed, reach FROM choices WHERE reach NOTNULL ORDER BY id"
    )
    for entry, its_subset, description, seed, reach in db.execute(used).fetchall():
        choice, key = json.loads(description), None
        if choice != LISTED:
            metrics, counts = frozenset(choice["metrics"]), [choice["rows"], choice["eligible"]]
            choice["served"] = served.setdefault(metrics, {})
            choice["served"][its_subset], key = counts, (metrics, *counts)
        if its_subset == subset and choice.get("eligible") != 0:
            chosen = db.execute("SELECT row FROM chosen WHERE choice = ?", [entry])
            dealt = [row for (row,) in chosen if lot_of(row, seed) <= reach]
            samples[key] = Picked(samples[key].ids + dealt if key in samples else dealt, choice)
    return list(samples.values())


def _entry(db: sqlite3.Connection, subset: str, choice: dict[str, Any], seed: int) -> int:
    """The id of this way of picking rows in the table `choices`, to which it is added if new."""
    return db.execute(
        """INSERT INTO choices (subset, description, seed) VALUES (?, ?, ?)
        ON CONFLICT DO UPDATE SET seed = seed RETURNING id""",
        [subset, json.dumps(choice, sort_keys=True), seed],
    ).fetchone()["id"]
