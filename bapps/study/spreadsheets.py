"""Votes to and from CSV, in the columns that the pwcmp toolbox recommends."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from bapps._support.errors import BappsError
from bapps._support.files import atomic
from bapps._support.tables import Record, Table, write_table
from bapps.store.folder import Store
from bapps.store.subsets import kind_of
from bapps.study.database import person_named
from bapps.study.labelling import COUNTED
from bapps.study.sessions import MEASUREMENTS

PWCMP_COLUMNS = ("observer", "session", "scene", "condition_1", "condition_2", "selection")
VOTE_COLUMNS = (*PWCMP_COLUMNS, "p1_first", *MEASUREMENTS)

_CHOICES = {"2afc": ("p0", "p1"), "jnd": ("different", "same")}
_ALIASES = {"participant": "observer", "id": "scene", "answer": "choice"}


def vote_rows(db: sqlite3.Connection, subsets: Sequence[str]) -> Iterator[Sequence[object]]:
    """The votes that count, with the conditions of a 2AFC trial as they stood from the left."""
    votes = db.execute(
        f"""SELECT pseudonym, s.id, kind, row, choice, swapped, {", ".join(MEASUREMENTS)}
        FROM {COUNTED} ORDER BY t.session, t.number"""
    )
    wanted = tuple(f"{subset}/" for subset in subsets)
    for pseudonym, session, kind, row, choice, swapped, *measured in votes:
        if row.startswith(wanted):
            order = (1, 0) if swapped or kind == "jnd" else (0, 1)
            conditions = (_CHOICES[kind][option] for option in order)
            yield pseudonym, session, row, *conditions, order.index(choice) + 1, swapped, *measured


def check_replaceable(path: Path, header: Sequence[str]) -> None:
    """An export may replace an earlier one of its kind, and nothing else."""
    if path.exists():
        with path.open("rb") as file:
            if file.readline(4096).strip() not in (b"", ",".join(header).encode()):
                raise BappsError(f"{path} exists and is not an earlier export: give a new name")


def save(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with atomic(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        write_table(file, header, rows)


def import_votes(db: sqlite3.Connection, store: Store, path: Path) -> tuple[int, int]:
    """Add a file's votes. Returns how many were new, and how many were present already."""
    table = Table(path, ["observer", "scene"], _ALIASES)
    is_pwcmp = set(PWCMP_COLUMNS[3:]) <= set(table.columns)
    if not is_pwcmp and "choice" not in table.columns:
        raise BappsError(
            f"{path} has no answers: it needs a column 'choice', "
            "or else 'condition_1', 'condition_2' and 'selection'"
        )
    subsets = [store.rows(subset) for subset in store.index.subsets]
    known = {row for rows in subsets for row in rows.ids(np.arange(len(rows)))}
    added = repeated = 0
    for record in table:
        if (row := record.text("scene")) not in known:
            example = subsets[0].ids([0])[0]
            raise record.fault(f"the dataset has no row {row!r}; its ids look like {example!r}")
        choice, swapped = _answer(record, kind_of(row), is_pwcmp)
        person = _observer(db, record)
        earlier = db.execute(
            """SELECT choice FROM trials t CROSS JOIN sessions s ON s.id = t.session
            WHERE t.row = ? AND t.role = 'row' AND s.person = ?""",
            [row, person],
        ).fetchone()
        if earlier is None:
            _add(db, person, _assignment(path.name), row, choice, swapped)
            added += 1
        elif earlier["choice"] == choice:
            repeated += 1
        else:
            raise record.fault(
                f"{record.text('observer')!r} has met {row} before, and did not give this answer: "
                "keep one vote, or give different people different names"
            )
    if not added + repeated:
        raise BappsError(f"{path} has a header and no votes")
    return added, repeated


def forget_import(db: sqlite3.Connection, file_name: str) -> int:
    """Remove the votes that came from files of this name, and return their number."""
    imported = "FROM sessions WHERE token IS NULL AND assignment = ?"
    name = [_assignment(file_name)]
    removed = db.execute(f"DELETE FROM trials WHERE session IN (SELECT id {imported})", name)
    if not removed.rowcount:
        raise BappsError(f"no votes were imported from a file named {file_name!r}")
    db.execute(f"DELETE {imported}", name)
    return removed.rowcount


def _assignment(file_name: str) -> str:
    return f"imported from {file_name}"


def _answer(record: Record, kind: str, is_pwcmp: bool) -> tuple[int, float | None]:
    """The choice, and whether p1 was on the left or came first, where the file says."""
    choices = _CHOICES[kind]
    allowed = " and ".join(choices)
    if not is_pwcmp:
        if (given := record.text("choice").casefold()) not in choices:
            raise record.fault(f"choice is {record.text('choice')!r}, and this row takes {allowed}")
        return choices.index(given), record.share("p1_first")
    conditions = [record.text(column).casefold() for column in ("condition_1", "condition_2")]
    if sorted(conditions) != sorted(choices):
        raise record.fault(f"the conditions are {conditions}, and this row takes {allowed}")
    # pwcmp's own scripts read a 0 in opposite ways.
    if (selection := record.count("selection")) not in (1, 2):
        raise record.fault(
            f"selection is {record.text('selection')!r}: write 1 for condition_1, 2 for condition_2"
        )
    return choices.index(conditions[selection - 1]), record.share("p1_first")


def _observer(db: sqlite3.Connection, record: Record) -> int:
    if not (name := record.text("observer")):
        raise record.fault("the observer is missing: every vote needs one")
    exported = db.execute("SELECT id FROM people WHERE pseudonym = ?", [name]).fetchone()
    return exported["id"] if exported else person_named(db, name)


def _add(
    db: sqlite3.Connection, person: int, origin: str, row: str, choice: int, swapped: float | None
) -> None:
    session = db.execute(
        """INSERT INTO sessions (person, kind, assignment, state, answered, total)
        VALUES (?, ?, ?, 'done', 1, 1)
        ON CONFLICT DO UPDATE SET answered = answered + 1, total = total + 1 RETURNING id, total""",
        [person, kind_of(row), origin],
    ).fetchone()
    db.execute(
        "INSERT INTO trials (session, number, role, row, swapped, choice) "
        "VALUES (?, ?, 'row', ?, ?, ?)",
        [session["id"], session["total"] - 1, row, swapped, choice],
    )
