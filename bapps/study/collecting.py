"""Screening the participants, writing the labels, and saying how the study stands."""

import sqlite3
from collections.abc import Sequence
from dataclasses import astuple, dataclass, fields
from pathlib import Path

from bapps._support.console import note
from bapps._support.errors import BappsError
from bapps.store.folder import Store
from bapps.store.labels import HUMAN, Labels
from bapps.study import spreadsheets
from bapps.study.database import open_database, path_of, transaction
from bapps.study.labelling import agreement, tally, write_all
from bapps.study.screening import PASSING, screen
from bapps.study.settings import target_of


@dataclass(frozen=True)
class Progress:
    subset: str
    rows: int
    target: int
    labelled: int
    complete: int
    """Rows that have reached the target."""
    votes: int
    agreement: float | None


@dataclass(frozen=True)
class Participant:
    """One person in one kind of study."""

    observer: str
    participant: str
    """Their id on the recruiting platform: for paying them, and never for publication."""
    study: str
    votes: int
    sentinels: int
    pass_rate: float | None
    counted: bool
    completion_codes: str


@dataclass(frozen=True)
class Collection:
    labels: str
    min_pass: float
    subsets: list[Progress]
    participants: list[Participant]


PARTICIPANT_COLUMNS = [field.name for field in fields(Participant)]


def collect(
    root: Path,
    *,
    only: Sequence[str] = (),
    labels: str = HUMAN,
    min_pass: float | None = None,
    min_votes: int = 1,
    exclude: Sequence[str] = (),
    imports: Sequence[Path] = (),
    forget: Sequence[str] = (),
    export: Path | None = None,
    participants: Path | None = None,
) -> Collection:
    """Write the labels afresh from the raw votes. `min_pass` is the server's unless given."""
    store = Store(root)
    subsets = store.subsets(only or "*")
    if not imports and not path_of(store.root).exists():
        raise BappsError(f"{root} has no votes: run `bapps study serve`, or give --import FILE")
    for path, header in ((export, spreadsheets.VOTE_COLUMNS), (participants, PARTICIPANT_COLUMNS)):
        if path:
            spreadsheets.check_replaceable(path, header)
    if export and participants and export.resolve() == participants.resolve():
        raise BappsError("--export and --participants need a file each")
    with open_database(store.root) as db:
        if imports or forget:
            _change_imports(db, store, imports, forget)
        # One snapshot, so that labels, files and figures agree while votes keep coming.
        with transaction(db, write=False):
            served = db.execute("SELECT min_pass, votes FROM study").fetchone()
            min_pass = served["min_pass"] if min_pass is None else min_pass
            people = _screen(db, min_pass, exclude)
            tallies = {subset: tally(db, subset) for subset in subsets}
            write_all(store.root, labels, tallies, min_votes)
            if export:
                votes = spreadsheets.vote_rows(db, subsets)
                spreadsheets.save(export, spreadsheets.VOTE_COLUMNS, votes)
    if participants:
        spreadsheets.save(participants, PARTICIPANT_COLUMNS, map(astuple, people))
    progress = [_progress(store, s, tallies[s], served["votes"], min_votes) for s in subsets]
    return Collection(labels, min_pass, progress, people)


def _change_imports(
    db: sqlite3.Connection, store: Store, imports: Sequence[Path], forget: Sequence[str]
) -> None:
    """All of it happens, or none."""
    notes = []
    with transaction(db):
        for name in forget:
            notes.append(f"{name}: {spreadsheets.forget_import(db, Path(name).name):,} removed")
        for path in imports:
            added, repeated = spreadsheets.import_votes(db, store, path)
            notes.append(f"{path}: {added:,} votes imported, {repeated:,} present already")
    note("\n".join(notes))


def _screen(db: sqlite3.Connection, min_pass: float, exclude: Sequence[str]) -> list[Participant]:
    standings = screen(db, min_pass)
    for name in exclude:
        theirs = "FROM people JOIN sessions ON person = people.id WHERE ? IN (name, pseudonym)"
        if not db.execute(f"REPLACE INTO failing SELECT person, kind {theirs}", [name]).rowcount:
            raise BappsError(f"nobody is called {name!r}: --participants FILE lists everyone")
    people = db.execute(
        f"""SELECT person, pseudonym, name, kind, {PASSING} AS counted,
        group_concat(iif(state = 'done', code, NULL), ' ') AS codes,
        sum((SELECT count(choice) FROM trials WHERE session = s.id AND role = 'row')) AS votes
        FROM sessions s JOIN people p ON p.id = s.person GROUP BY person, kind"""
    )
    return [
        Participant(
            observer=person["pseudonym"],
            participant=person["name"],
            study=person["kind"],
            votes=person["votes"],
            sentinels=(standing := standings[person["person"], person["kind"]]).answered,
            pass_rate=standing.rate,
            counted=bool(person["counted"]),
            completion_codes=person["codes"] or "",
        )
        for person in people
    ]


def _progress(
    store: Store, subset: str, labels: Labels, votes: int | None, min_votes: int
) -> Progress:
    target = target_of(subset, votes)
    return Progress(
        subset=subset,
        rows=store.index.subsets[subset].rows,
        target=target,
        labelled=int((labels.votes >= min_votes).sum()),
        complete=int((labels.votes >= target).sum()),
        votes=int(labels.votes.sum()),
        agreement=agreement(labels),
    )
