"""Which rows still want votes.

The pool is a temporary table, worked out from the trials whenever the server starts. So it cannot
drift from the votes in a crash, and it follows a changed target, threshold or dataset.
"""

import sqlite3
from collections.abc import Iterable

from bapps.store.subsets import kind_of
from bapps.study.screening import PASSING

# A row is spoken for by a vote that counts, and by any trial of a session under way.
_RECOUNT = f"""
UPDATE pool SET lot = random(), wanted = target - (
    SELECT count(*) FROM trials t JOIN sessions s ON s.id = t.session
    WHERE t.row = pool.row AND t.role = 'row'
    AND (s.state = 'open' OR (t.choice IS NOT NULL AND {PASSING}))
)"""


class Pool:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        db.execute(
            """CREATE TEMP TABLE pool (
                row TEXT PRIMARY KEY, kind TEXT, target INTEGER, wanted INTEGER, lot INTEGER
            ) WITHOUT ROWID"""
        )
        db.execute("CREATE INDEX temp.queue ON pool (kind, wanted DESC, lot)")

    def add(self, subset: str, rows: Iterable[str], target: int) -> None:
        """Take in the rows that are new. Call `recount_all` afterwards."""
        self._db.executemany(
            "INSERT OR IGNORE INTO pool VALUES (?1, ?2, ?3, ?3, random())",
            ((row, kind_of(subset), target) for row in rows),
        )

    def draw(self, kind: str, person: int, count: int) -> list[str]:
        """Up to `count` rows that are new to a person.

        Those furthest from their target go first: left to the end, they would each need several
        more people, with few rows to give them.
        """
        drawn = self._db.execute(
            """SELECT row FROM pool WHERE kind = ?1 AND wanted > 0 AND row NOT IN (
                SELECT t.row FROM sessions s JOIN trials t ON t.session = s.id
                WHERE s.person = ?2 AND s.kind = ?1 AND t.role = 'row' AND t.row IS NOT NULL
            ) ORDER BY wanted DESC, lot LIMIT ?3""",
            [kind, person, count],
        )
        return [row for (row,) in drawn]

    def recount(self, session: int) -> None:
        rows = "SELECT row FROM trials WHERE session = ? AND role = 'row'"
        self._db.execute(f"{_RECOUNT} WHERE row IN ({rows})", [session])

    def recount_all(self) -> None:
        self._db.execute(f"{_RECOUNT} WHERE row IN (SELECT row FROM trials WHERE role = 'row')")
