"""Which rows still want votes, and which of them are dealt next.

The queue is a temporary table, worked out from the trials whenever the server starts. So it cannot
drift from the votes in a crash, and it follows a changed target, threshold or dataset.

Each row has a `target` number of votes; the number that it has or is `promised`; and a `lot`, a
random number that orders the rows that are otherwise equal.
"""

import heapq
import itertools
import math
import sqlite3
from collections.abc import Iterator, Mapping, Sequence

from bapps.store.subsets import kind_of
from bapps.study.plan import Plan, lot_of
from bapps.study.screening import AWAITS_SCREENING, COUNTS
from bapps.study.settings import target_of

# The votes that count, and those that will if the people now at work finish and pass.
_PROMISED = f"""promised = (
    SELECT count(*) FROM trials t JOIN sessions s ON s.id = t.session
    WHERE t.row = queue.row AND t.role = 'row'
    AND ({COUNTS} OR {AWAITS_SCREENING} OR (s.state = 'open' AND t.choice ISNULL))
)"""


class RowQueue:
    def __init__(self, db: sqlite3.Connection, plan: Plan, rows: Mapping[str, Sequence[str]]):
        """Take in the rows to judge, by subset. Call `screen` first."""
        self._db, self._plan = db, plan
        db.execute("DROP TABLE IF EXISTS temp.queue")
        db.execute(
            """CREATE TEMP TABLE queue (
                row TEXT PRIMARY KEY, subset TEXT, kind TEXT, target INT, lot INT, promised INT
            ) WITHOUT ROWID"""
        )
        for subset, ids in rows.items():
            alike = subset, kind_of(subset), target_of(subset, plan.votes)
            entries = ((row, *alike, lot_of(row, plan.seed)) for row in ids)
            db.executemany("INSERT INTO queue VALUES (?, ?, ?, ?, ?, 0)", entries)
        self._recount("SELECT row FROM trials WHERE role = 'row'")
        # Without a budget, the rows furthest from their target go first: left to the end, they
        # would each need several more people, with few rows to give them.
        self._order = (
            "promised DESC, lot" if plan.is_in_order else "kind, target - promised DESC, lot"
        )
        db.execute(f"CREATE INDEX temp.wanting ON queue ({self._order}) WHERE promised < target")
        db.execute("CREATE INDEX temp.begun ON queue (promised) WHERE promised > 0")

    def draw(self, kind: str, person: int | None, count: int) -> list[str]:
        """The next rows of a kind, up to `count`, that are new to a person."""
        met = self._db.execute(
            """SELECT t.row FROM sessions s JOIN trials t ON t.session = s.id
            WHERE s.person = ? AND s.kind = ? AND t.role = 'row'""",
            [person, kind],
        )
        seen = {row for (row,) in met}
        fresh = (row for row, its, _ in self._in_order(kind) if its == kind and row not in seen)
        return list(itertools.islice(fresh, count))

    def note_dealt(self, session: int) -> None:
        """Record the highest lot that was dealt: the rows up to it are a comparison's sample."""
        dealt = "SELECT row FROM trials WHERE session = ? AND role = 'row'"
        begun = f"SELECT ifnull(max(lot), 0) FROM queue WHERE promised = 0 AND row IN ({dealt})"
        self._db.executemany(
            f"UPDATE choices SET reach = max(ifnull(reach, 0), ({begun})) WHERE id = ?",
            [(session, choice) for choice in self._plan.choices],
        )

    def recount(self, person: int) -> None:
        """Count the promised votes again, on every row that a person was dealt."""
        theirs = "SELECT row FROM sessions s JOIN trials t ON t.session = s.id WHERE person = ?"
        self._recount(f"{theirs} AND role = 'row'", person)

    def budget_left(self) -> float:
        if self._plan.budget is None:
            return math.inf
        spent = "SELECT total(promised) FROM queue WHERE promised > 0"
        return self._plan.budget - self._db.execute(spent).fetchone()[0]

    def sessions_needed(self) -> dict[str, int]:
        """By kind: how many more people must finish a session, beside those now at work."""
        wanted: dict[str, list[int]] = {}
        for _, kind, votes in self._in_order():
            wanted.setdefault(kind, []).append(votes)
        return {kind: self._sessions_for(wanted[kind], self._plan.trials[kind]) for kind in wanted}

    def _sessions_for(self, wanted: list[int], trials: int) -> int:
        if not self._plan.is_in_order:
            return max(math.ceil(sum(wanted) / trials), *wanted)
        # A session has `trials` places. A row holds one of them for as many sessions as it wants
        # votes, and the next row then takes the place that is free first.
        places = [0] * trials
        for votes in wanted:
            heapq.heapreplace(places, places[0] + votes)
        return max(places)

    def _in_order(self, kind: str | None = None) -> Iterator[tuple[str, str, int]]:
        """Rows in the order of dealing, each with its kind and the votes that it may still get.

        With a `kind`, rows of the other kind come only if they are begun, since the budget must
        keep room to finish those.
        """
        room = self.budget_left()
        ours = "(kind = ? OR promised > 0)" if self._plan.is_in_order else "kind = ?"
        for row, its, wanted in self._db.execute(
            f"""SELECT row, kind, target - promised FROM queue
            WHERE promised < target AND {ours if kind else "? ISNULL"} ORDER BY {self._order}""",
            [kind],
        ):
            if room <= 0:
                return
            yield row, its, int(min(wanted, room))
            room -= wanted

    def _recount(self, rows: str, *parameters: int) -> None:
        # New lots keep the same rows from always meeting the same people.
        lot = "lot" if self._plan.is_in_order else "random() & 0x7FFFFFFFFFFFFFFF"
        self._db.execute(
            f"UPDATE queue SET {_PROMISED}, lot = {lot} WHERE row IN ({rows})", parameters
        )
