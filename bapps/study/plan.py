"""What a study asks for: which rows, how many votes on each, and how many in all."""

import sqlite3
from collections.abc import Sequence
from typing import Annotated, Self

import xxhash
from pydantic import BaseModel, Field

from bapps.store.folder import Store
from bapps.store.labels import HUMAN, read_labels
from bapps.store.subsets import Kind
from bapps.study.binding import RowsById
from bapps.study.database import label_source
from bapps.study.settings import StudySettings, read_settings

_DEFAULTS = read_settings(None)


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
    """A row's place in the seeded order. It does not depend on the other rows."""
    return xxhash.xxh3_64_intdigest(row.encode(), seed) >> 1  # SQLite's integers are signed.


def without_labels(db: sqlite3.Connection, store: Store, subsets: Sequence[str]) -> list[str]:
    """Spend no votes on subsets that came with people's labels, unless there are no others."""
    lacking = [s for s in subsets if not other_source(store, HUMAN, s, label_source(db))]
    return lacking or list(subsets)


def other_source(store: Store, label_set: str, subset: str, source: str) -> str | None:
    """Where a subset's present labels come from, if not from `source`."""
    present = read_labels(store.root, label_set, subset)
    return present.source if present and present.source != source else None
