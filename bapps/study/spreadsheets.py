"""Votes to and from CSV, in the columns that the pwcmp toolbox reads."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from bapps._support.errors import BappsError
from bapps._support.files import AnyPath, as_path, atomic
from bapps._support.tables import Line, Table, write_table
from bapps.store.subsets import Kind, kind_of
from bapps.study.binding import RowsById, bind, subset_of_id
from bapps.study.choosing import mark_as_listed
from bapps.study.database import person_named
from bapps.study.screening import COUNTED_VOTES
from bapps.study.sessions import MEASUREMENTS

# pwcmp calls "scene" whatever a pair of conditions is compared on: here, a row.
VOTE_COLUMNS = (
    *("observer", "session", "scene", "condition_A", "condition_B", "is_A_selected"),
    *("p1_first", *MEASUREMENTS, "pixels", "chosen"),
)
_ALIASES = {
    "participant": "observer",
    "id": "scene",
    "answer": "choice",
    "condition_1": "condition_a",
    "condition_2": "condition_b",
    "selected_a": "is_a_selected",
}
# It keeps a spreadsheet from reading a hash such as 1234e567 as a number.
_HASH_PREFIX = "xxh3:"
# Of the votes and of the participants, by their second column.
_VERSION_1_HEADERS = {
    "session": "observer,session,scene,condition_1,condition_2,selection,p1_first,"
    "response_ms,pixel_ratio,scale,first_ms,gap_ms,second_ms",
    "participant": "observer,participant,study,votes,sentinels,pass_rate,counted,completion_codes",
}


def vote_rows(db: sqlite3.Connection, subsets: Sequence[str]) -> Iterator[Sequence[object]]:
    """The votes that count, with the conditions of a 2AFC trial as they stood from the left."""
    picked = {subset for (subset,) in db.execute("SELECT subset FROM choices WHERE reach NOTNULL")}
    votes = db.execute(
        f"""SELECT pseudonym, s.id, row, choice, swapped,
            (SELECT hash FROM pixels WHERE pixels.row = t.row), {", ".join(MEASUREMENTS)}
        FROM {COUNTED_VOTES} ORDER BY t.session, t.number"""
    )
    for pseudonym, session, row, choice, swapped, pixels, *measured in votes:
        if (subset := subset_of_id(row)) in subsets:
            kind = kind_of(subset)
            first = int(bool(swapped) or kind is Kind.JND)
            answer = kind.answers[first], kind.answers[1 - first], int(choice == first)
            origin = _HASH_PREFIX + pixels, int(subset in picked)
            yield pseudonym, session, row, *answer, swapped, *measured, *origin


def replaceable(file: AnyPath | None, header: Sequence[str]) -> Path | None:
    """The path of a file to write. It may hold an earlier export of its kind, and nothing else."""
    if file is None:
        return None
    if (path := as_path(file).resolve()).exists():
        with path.open("rb") as present:
            first = present.readline(4096).decode(errors="replace").strip()
        if first not in ("", ",".join(header), _VERSION_1_HEADERS[header[1]]):
            raise BappsError(f"{file} exists and is not an earlier export: give a new name")
    return path


def save(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with atomic(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        write_table(file, header, rows)


def import_votes(db: sqlite3.Connection, dataset: RowsById, path: Path) -> str:
    """Add a file's votes, and say how many were new."""
    table = Table(path, ["observer", "scene"], _ALIASES)
    if not {"choice", "is_a_selected", "selection"} & set(table.columns):
        raise BappsError(
            f"{path} has no answers: it needs a column 'choice', "
            "or else 'condition_A', 'condition_B' and 'is_A_selected'"
        )
    hashes = dataset.hashes({line.text("scene") for line in table})
    bind(db, hashes)
    added = repeated = unchecked = 0
    picked = set()
    for line in table:
        if (row := line.text("scene")) not in hashes:
            raise line.fault(dataset.no_such_row(row))
        if line.text("pixels").casefold() not in ("", _HASH_PREFIX + hashes[row]):
            raise line.fault(
                f"this vote is on other pixels than {row} has here: "
                "import it into the dataset that was judged"
            )
        unchecked += not line.text("pixels")
        if _add_if_new(db, line, row, _assignment(path.name)):
            added += 1
            if line.share("chosen"):
                picked.add(subset_of_id(row))
        else:
            repeated += 1
    if not added + repeated:
        raise BappsError(f"{path} has a header and no votes")
    for subset in picked:
        mark_as_listed(db, subset)
    told = f"{path}: {added:,} votes imported, {repeated:,} present already"
    return f"{told}; {unchecked:,} name no pixels, and were matched by id" if unchecked else told


def forget_import(db: sqlite3.Connection, file_name: str) -> str:
    """Remove the votes that came from files of this name, and say how many they were."""
    imported = "FROM sessions WHERE token IS NULL AND assignment = ?"
    name = [_assignment(file_name)]
    removed = db.execute(f"DELETE FROM trials WHERE session IN (SELECT id {imported})", name)
    if not removed.rowcount:
        raise BappsError(f"no votes were imported from a file named {file_name!r}")
    db.execute(f"DELETE {imported}", name)
    return f"{file_name}: {removed.rowcount:,} removed"


def _assignment(file_name: str) -> str:
    return f"imported from {file_name}"


def _choice(line: Line, kind: Kind) -> int:
    allowed = " and ".join(kind.answers)
    if "condition_a" not in line.cells:
        if (given := line.text("choice").casefold()) not in kind.answers:
            raise line.fault(f"choice is {line.text('choice')!r}, and this row takes {allowed}")
        return kind.answers.index(given)
    conditions = [line.text(column).casefold() for column in ("condition_a", "condition_b")]
    if sorted(conditions) != sorted(kind.answers):
        raise line.fault(f"the conditions are {conditions}, and this row takes {allowed}")
    if "selection" in line.cells:
        # pwcmp's earlier format. Its own scripts read a 0 there in opposite ways.
        if (selection := line.count("selection")) not in (1, 2):
            raise line.fault(
                f"selection is {line.text('selection')!r}: "
                "write 1 for condition_1, 2 for condition_2"
            )
        return kind.answers.index(conditions[selection - 1])
    if (is_first := line.share("is_a_selected")) not in (0, 1):
        raise line.fault(f"is_A_selected is {line.text('is_a_selected')!r}: write 1 or 0")
    return kind.answers.index(conditions[0 if is_first else 1])


def _observer(db: sqlite3.Connection, line: Line) -> int:
    if not (name := line.text("observer")):
        raise line.fault("the observer is missing: every vote needs one")
    exported = db.execute("SELECT id FROM people WHERE pseudonym = ?", [name]).fetchone()
    return exported["id"] if exported else person_named(db, name)


def _add_if_new(db: sqlite3.Connection, line: Line, row: str, origin: str) -> bool:
    choice, person = _choice(line, kind_of(row)), _observer(db, line)
    earlier = db.execute(
        """SELECT choice FROM trials t CROSS JOIN sessions s ON s.id = t.session
        WHERE t.row = ? AND t.role = 'row' AND s.person = ?""",
        [row, person],
    ).fetchone()
    if earlier and earlier["choice"] != choice:
        raise line.fault(
            f"{line.text('observer')!r} has met {row} before, and did not give this answer: "
            "keep one vote, or give different people different names"
        )
    if earlier:
        return False
    how = line.share("p1_first"), line.number("response_ms")
    session = db.execute(
        """INSERT INTO sessions (person, kind, assignment, state, answered, total)
        VALUES (?, ?, ?, 'done', 1, 1)
        ON CONFLICT DO UPDATE SET answered = answered + 1, total = total + 1 RETURNING id, total""",
        [person, kind_of(row), origin],
    ).fetchone()
    db.execute(
        "INSERT INTO trials (session, number, role, row, choice, swapped, response_ms) "
        "VALUES (?, ?, 'row', ?, ?, ?, ?)",
        [session["id"], session["total"] - 1, row, choice, *how],
    )
    return True
