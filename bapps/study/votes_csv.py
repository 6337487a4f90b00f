"""Votes to and from CSV.

An export has the columns that the pwcmp toolbox reads. An import takes those, or a table of
responses that names each row by its id or by its images' paths.
"""

import functools
import os
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple
from urllib.parse import unquote

from bapps._support.errors import BappsError
from bapps._support.files import AnyPath, as_path, atomic
from bapps._support.tables import Line, Table, write_table
from bapps.formats import responses
from bapps.formats.folders import UNLABELLED
from bapps.store.subsets import SIDES, Kind, kind_of
from bapps.study.binding import RowsById, bind, subset_of_id
from bapps.study.database import person_named
from bapps.study.plan import mark_as_listed
from bapps.study.screening import COUNTED_VOTES, LEAST_RESPONSE_MS
from bapps.study.sessions import MEASUREMENTS

# pwcmp calls "scene" whatever a pair of conditions is compared on: here, a row.
VOTE_COLUMNS = (
    *("observer", "session", "scene", "condition_A", "condition_B", "is_A_selected"),
    *("p1_first", *MEASUREMENTS, "pixels", "chosen", "not_sure"),
)
_ALIASES = {
    **responses.ALIASES,
    "participant": "observer",
    "worker": "observer",
    "condition_1": "condition_a",
    "condition_2": "condition_b",
    "selected_a": "is_a_selected",
}
# The prefix keeps a spreadsheet from reading a hash such as 1234e567 as a number.
_HASH_PREFIX = "xxh3:"
# An earlier export is known by its first columns, since later versions add more.
_TELLING_COLUMNS = 8


def vote_rows(db: sqlite3.Connection, subsets: Sequence[str]) -> Iterator[Sequence[object]]:
    """The votes that count, with the conditions of a 2AFC trial as they stood from the left."""
    picked = {subset for (subset,) in db.execute("SELECT subset FROM choices WHERE reach NOTNULL")}
    votes = db.execute(
        f"""SELECT pseudonym, s.id, row, choice, swapped,
            (SELECT hash FROM pixels WHERE pixels.row = t.row), {", ".join(MEASUREMENTS)}
        FROM {COUNTED_VOTES} ORDER BY t.session, t.number"""
    )
    turns: dict[str, int] = {}
    for pseudonym, session, row, choice, swapped, pixels, *measured in votes:
        if (subset := subset_of_id(row)) in subsets:
            kind, not_sure = kind_of(subset), choice == responses.UNDECIDED
            if not_sure:
                # pwcmp would count 0.5 as a whole vote for A. So such votes go to the two answers
                # in turn, within a row and from row to row.
                turns[row] = turns.get(row, len(turns)) + 1
                choice = turns[row] % 2
            first = int(bool(swapped) or kind is Kind.JND)
            answer = kind.answers[first], kind.answers[1 - first], choice if first else 1 - choice
            origin = _HASH_PREFIX + pixels, int(subset in picked)
            yield pseudonym, session, row, *answer, swapped, *measured, *origin, int(not_sure)


def replaceable(file: AnyPath | None, header: Sequence[str]) -> Path | None:
    """The path of a file to write. It may hold an earlier export of its kind, and nothing else."""
    if file is None:
        return None
    if (path := as_path(file).resolve()).exists():
        with path.open("rb") as present:
            first = present.readline(4096).decode(errors="replace").strip()
        if first and first.split(",")[:_TELLING_COLUMNS] != list(header[:_TELLING_COLUMNS]):
            raise BappsError(f"{file} exists and is not an earlier export: give a new name")
    return path


def save(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with atomic(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        write_table(file, header, rows)


def import_votes(
    db: sqlite3.Connection,
    dataset: RowsById,
    subsets: Sequence[str],
    path: Path,
    choice_is_worse: bool,
) -> str:
    """Add a file's votes, and say how many were new. Images' paths are looked up in `subsets`."""
    table = Table(path, ["observer"], _ALIASES)
    columns = set(table.columns)
    answers = {responses.CHOICE, "is_a_selected", "selection"} & columns
    if len(answers) > 1:
        raise BappsError(f"{path} has answers in {' and '.join(sorted(answers))}: remove one")
    if not answers:
        raise BappsError(
            f"{path} has no answers: it needs a column 'choice', "
            "or else 'condition_A', 'condition_B' and 'is_A_selected'"
        )
    if not {"scene", "id"} & columns and not columns >= set(SIDES):
        raise BappsError(
            f"{path} names no rows: it needs their ids in a column 'scene', "
            "or their images' paths in 'ref', 'left' and 'right'"
        )
    by_files = _RowsByFiles(dataset, subsets, path.parent) if columns >= set(SIDES) else None
    met: dict[tuple[int, str], list[_Vote]] = defaultdict(list)
    for line in table:
        row, swapped = by_files.find(line) if by_files else (_id_in(line), None)
        if row not in dataset:
            raise line.fault(dataset.no_such_row(row))
        kind = kind_of(row)
        if choice_is_worse and kind is Kind.JND:
            raise line.fault(f"{row} has no worse side, so --choice-is-worse cannot apply")
        choice = _choice(line, kind)
        choice = kind.swapped(choice) if bool(swapped) != choice_is_worse else choice
        placed = line.share("p1_first") if swapped is None else swapped
        ms = line.number("response_ms")
        is_hasty = kind is Kind.TWO_AFC and ms is not None and ms < LEAST_RESPONSE_MS
        met[_observer(db, line), row].append(_Vote(line, choice, placed, is_hasty))
    if not met:
        raise BappsError(f"{path} has a header and no votes")
    hashes = dataset.hashes({row for _, row in met})
    bind(db, hashes)
    added, picked = 0, set()
    for (person, row), votes in met.items():
        for line, *_ in votes:
            if line.text("pixels").casefold() not in ("", _HASH_PREFIX + hashes[row]):
                raise line.fault(
                    f"this vote is on other pixels than {row} has here: "
                    "import it into the dataset that was judged"
                )
        for vote in _new_among(db, person, row, votes):
            _add(db, person, row, vote, _assignment(path.name))
            added += 1
            if _is_pwcmp(vote.line) and vote.line.share("chosen"):
                picked.add(subset_of_id(row))
    for subset in picked:
        mark_as_listed(db, subset)
    return _account_of(path, [vote for votes in met.values() for vote in votes], added)


def forget_import(db: sqlite3.Connection, file_name: str) -> str:
    """Remove the votes that came from files of this name, and say how many they were."""
    imported = "FROM sessions WHERE token IS NULL AND assignment = ?"
    name = [_assignment(file_name)]
    removed = db.execute(f"DELETE FROM trials WHERE session IN (SELECT id {imported})", name)
    if not removed.rowcount:
        raise BappsError(f"no votes were imported from a file named {file_name!r}")
    db.execute(f"DELETE {imported}", name)
    return f"{file_name}: {removed.rowcount:,} removed"


def _account_of(path: Path, votes: list["_Vote"], added: int) -> str:
    said = [f"{path}: {added:,} votes imported, {len(votes) - added:,} present already"]
    if unchecked := sum(not vote.line.text("pixels") for vote in votes):
        said.append(f"{unchecked:,} have no hash of their pictures, and were matched by name only")
    if hasty := sum(vote.is_hasty for vote in votes):
        said.append(f"{hasty:,} came within {LEAST_RESPONSE_MS} ms, and do not count")
    return "; ".join(said)


def _assignment(file_name: str) -> str:
    """The name of the session that holds one person's votes from a file."""
    return f"imported from {file_name}"


class _Vote(NamedTuple):
    line: Line
    choice: float
    swapped: float | None
    """Whether the row's p1 stood on the left, if the file tells."""
    is_hasty: bool


class _RowsByFiles:
    """Finds a row by its images: those that it was imported from, or those of a folder export."""

    def __init__(self, dataset: RowsById, subsets: Sequence[str], folder: Path) -> None:
        self._folder, self._rows = folder, defaultdict(list)
        for subset in subsets:
            rows = dataset.store.unlabelled(subset)
            for row, told in zip(rows.ids(), rows.each_provenance(), strict=True):
                if files := told.get("files"):
                    names = [files[column] for column in rows.columns]
                    self._rows[responses.either_way(names)].append((row, names))
        self._known = {name for names in self._rows for name in names}
        self._name_of = functools.cache(self._look_for)

    def find(self, line: Line) -> tuple[str, bool]:
        """A line's row, and whether the line has its sides the other way round."""
        cells = [line.text(column) for column in Kind.TWO_AFC.columns if line.text(column)]
        names = list(map(self._name_of, cells))
        found = [(row, names != ours) for row, ours in self._rows[responses.either_way(names)]]
        found = found or _exported_as(cells)
        if len(found) > 1:
            found = [each for each in found if each[0] == _id_in(line)] or found
        if len(found) > 1:
            raise line.fault(
                f"both {found[0][0]} and {found[1][0]} have these images: "
                "choose a subset with --only, or give the row's id in a column 'scene'"
            )
        if not found:
            raise line.fault(f"no row of the dataset has the images {', '.join(cells)}")
        return found[0]

    def _look_for(self, cell: str) -> str:
        """The longest end of a path that a row knows: this table may lie in another folder."""
        parts = PurePath(os.path.normpath(self._folder.absolute() / cell.replace("\\", "/"))).parts
        ends = ("/".join(parts[start:]) for start in range(len(parts)))
        return next((end for end in ends if end in self._known), "")


def _exported_as(cells: Sequence[str]) -> list[tuple[str, bool]]:
    """The row, if these paths are its files in a folder export: `<subset>/<column>/<name>.png`."""
    rows, columns = set(), []
    for cell in cells:
        path = PurePath(cell.replace("\\", "/").replace(f"/{UNLABELLED}/", "/"))
        rows.add(unquote("/".join([*path.parts[-5:-2], path.stem])))
        columns.append(path.parent.name)
    if len(rows) == 1 and responses.either_way(columns) in (kind.columns for kind in Kind):
        return [(rows.pop(), columns[-1] == "p0")]
    return []


def _id_in(line: Line) -> str:
    return line.text("scene") or line.text("id")


def _is_pwcmp(line: Line) -> bool:
    return responses.CHOICE not in line.cells


def _choice(line: Line, kind: Kind) -> float:
    if not _is_pwcmp(line):
        return responses.vote_of(line, kind)
    if line.share("not_sure"):
        return responses.UNDECIDED
    conditions = [line.text(column).casefold() for column in ("condition_a", "condition_b")]
    if sorted(conditions) != sorted(kind.answers):
        allowed = " and ".join(kind.answers)
        raise line.fault(f"the conditions are {conditions}, and this row takes {allowed}")
    if "selection" in line.cells:
        # pwcmp's earlier format. Its own scripts read a 0 there in opposite ways.
        if (selection := line.count("selection")) not in (1, 2):
            raise line.fault(
                f"selection is {line.text('selection')!r}: "
                "write 1 for condition_1, 2 for condition_2"
            )
        return kind.answers.index(conditions[selection - 1])
    if (is_first := line.share("is_a_selected")) not in (0, responses.UNDECIDED, 1):
        raise line.fault(f"is_A_selected is {line.text('is_a_selected')!r}: write 1 or 0")
    return is_first if conditions[0] == kind.answers[1] else 1 - is_first


def _observer(db: sqlite3.Connection, line: Line) -> int:
    if not (name := line.text("observer")):
        raise line.fault("the observer is missing: every vote needs one")
    exported = db.execute("SELECT id FROM people WHERE pseudonym = ?", [name]).fetchone()
    return exported["id"] if exported else person_named(db, name)


def _new_among(db: sqlite3.Connection, person: int, row: str, votes: list[_Vote]) -> list[_Vote]:
    """Those of a file's votes by one person on one row that the study does not have yet."""
    stored = db.execute(
        """SELECT choice FROM trials t CROSS JOIN sessions s ON s.id = t.session
        WHERE t.row = ? AND t.role = 'row' AND t.choice NOTNULL AND s.person = ?""",
        [row, person],
    )
    unmatched, new = Counter(choice for (choice,) in stored), []
    for vote in votes:
        if unmatched[vote.choice]:
            unmatched[vote.choice] -= 1
        else:
            new.append(vote)
    if new and unmatched.total():
        raise new[0].line.fault(
            f"{new[0].line.text('observer')!r} has met {row} before, and gave another answer. "
            "If they met it again, import one file with both answers. "
            "If this file corrects an earlier one, take that back with --forget"
        )
    return new


def _add(db: sqlite3.Connection, person: int, row: str, vote: _Vote, origin: str) -> None:
    how = vote.swapped, vote.line.number("response_ms")
    session = db.execute(
        """INSERT INTO sessions (person, kind, assignment, state, answered, total)
        VALUES (?, ?, ?, 'done', 1, 1)
        ON CONFLICT DO UPDATE SET answered = answered + 1, total = total + 1 RETURNING id, total""",
        [person, kind_of(row), origin],
    ).fetchone()
    db.execute(
        "INSERT INTO trials (session, number, role, row, choice, swapped, response_ms) "
        "VALUES (?, ?, 'row', ?, ?, ?, ?)",
        [session["id"], session["total"] - 1, row, vote.choice, *how],
    )
