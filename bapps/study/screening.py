"""Whose votes count. The server and `collect` judge by the same rule."""

import sqlite3
from collections import defaultdict
from dataclasses import dataclass, field
from statistics import fmean

from bapps.study.stimuli import RIGHT_CHOICE


@dataclass
class Standing:
    """How one person did on the sentinels of one kind of study."""

    dealt: int = 0
    results: dict[str, list[bool]] = field(default_factory=lambda: defaultdict(list))
    """Right or wrong, by type of sentinel."""

    @property
    def answered(self) -> int:
        return sum(map(len, self.results.values()))

    @property
    def rate(self) -> float | None:
        """The mean over the types. Pooled, always saying "same" would score 32 of 40."""
        return round(fmean(map(fmean, self.results.values())), 9) if self.results else None

    def passes(self, min_pass: float) -> bool:
        """Someone who has sentinels to come and has answered none is not trusted yet."""
        return not self.dealt or (self.rate or 0) >= min_pass


def standing_of(db: sqlite3.Connection, person: int, kind: str) -> Standing:
    standing = Standing()
    sentinels = db.execute(
        """SELECT role, choice FROM sessions JOIN trials ON session = sessions.id
        WHERE person = ? AND kind = ? AND role != 'row'""",
        [person, kind],
    )
    for role, choice in sentinels:
        standing.dealt += 1
        if choice is not None:
            standing.results[role].append(choice == RIGHT_CHOICE[role])
    return standing


def screen(db: sqlite3.Connection, min_pass: float) -> dict[tuple[int, str], Standing]:
    """Fill the temporary table `failing` with everyone whose votes do not count."""
    everyone = db.execute("SELECT DISTINCT person, kind FROM sessions").fetchall()
    standings = {(person, kind): standing_of(db, person, kind) for person, kind in everyone}
    db.execute("DROP TABLE IF EXISTS temp.failing")
    db.execute("CREATE TEMP TABLE failing (person INTEGER, kind TEXT, PRIMARY KEY (person, kind))")
    failing = (key for key, standing in standings.items() if not standing.passes(min_pass))
    db.executemany("INSERT INTO failing VALUES (?, ?)", failing)
    return standings


def rescreen(db: sqlite3.Connection, person: int, kind: str, min_pass: float) -> bool:
    """Bring one person's entry in `failing` up to date, and say whether it changed."""
    if standing_of(db, person, kind).passes(min_pass):
        change = "DELETE FROM failing WHERE person = ? AND kind = ?"
    else:
        change = "INSERT OR IGNORE INTO failing VALUES (?, ?)"
    return db.execute(change, [person, kind]).rowcount > 0


PASSING = "NOT EXISTS (SELECT 1 FROM failing f WHERE f.person = s.person AND f.kind = s.kind)"
"""An SQL condition on the session `s`."""
