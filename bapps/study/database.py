"""`study/votes.sqlite`: who took part, what each was shown, and what they answered.

It holds recruiting platforms' participant ids, so nothing that is exported or published reads it.
"""

import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from bapps._support.errors import BappsError, check_version
from bapps.study.settings import MIN_PASS

FORMAT_VERSION = 1
FOLDER = "study"
_SCHEMA = """
CREATE TABLE study (
    id TEXT NOT NULL,
    min_pass REAL NOT NULL,         -- as last served
    votes INTEGER                   -- likewise, or NULL for the paper's targets
);
CREATE TABLE people (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,      -- from the link, or from an imported file
    pseudonym TEXT NOT NULL UNIQUE
);
CREATE TABLE sessions (
    id INTEGER PRIMARY KEY,
    person INTEGER NOT NULL REFERENCES people,
    kind TEXT NOT NULL,
    assignment TEXT NOT NULL,
    token TEXT UNIQUE,              -- NULL for imported votes
    code TEXT,
    state TEXT NOT NULL,            -- open, away or done
    answered INTEGER NOT NULL DEFAULT 0,
    total INTEGER NOT NULL DEFAULT 0,
    seen REAL,                      -- Unix time of the last request
    UNIQUE (person, kind, assignment)
);
CREATE INDEX open_sessions ON sessions (seen) WHERE state = 'open';
CREATE TABLE trials (
    session INTEGER NOT NULL REFERENCES sessions,
    number INTEGER NOT NULL,
    role TEXT NOT NULL,             -- `row`, or a type of sentinel
    row TEXT,                       -- the row judged, or the one that a sentinel is made from
    swapped INTEGER,                -- 1 if p1 was on the left, or came first
    seed INTEGER,                   -- of a sentinel's noise
    choice INTEGER,                 -- 1 for p1 or "same", 0 for p0 or "different"
    time REAL,
    response_ms REAL,
    pixel_ratio REAL,
    scale INTEGER,
    first_ms REAL,
    gap_ms REAL,
    second_ms REAL,
    PRIMARY KEY (session, number)
) WITHOUT ROWID;
CREATE INDEX trials_of_rows ON trials (row) WHERE role = 'row'
"""


def path_of(root: Path) -> Path:
    return root / FOLDER / "votes.sqlite"


@contextmanager
def open_database(root: Path) -> Iterator[sqlite3.Connection]:
    """Open a dataset's votes, or start them. A commit returns once it is on disk."""
    path = path_of(root)
    path.parent.mkdir(mode=0o700, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, isolation_level=None, timeout=30)) as db:
            db.row_factory = sqlite3.Row
            # In WAL mode, `collect` reads while the server writes.
            for pragma in ("journal_mode = WAL", "synchronous = FULL", "fullfsync = ON"):
                db.execute(f"PRAGMA {pragma}")
            if not _version(db):
                _create(db)
            check_version(path, _version(db), FORMAT_VERSION)
            yield db
    except sqlite3.Error as error:
        raise BappsError(f"cannot use {path}: {error}") from error


@contextmanager
def transaction(db: sqlite3.Connection, *, write: bool = True) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
    with db:
        yield


def person_named(db: sqlite3.Connection, name: str) -> int:
    """A person's id. Their pseudonym is random, so it cannot be traced back without this file."""
    if known := db.execute("SELECT id FROM people WHERE name = ?", [name]).fetchone():
        return known["id"]
    insert = "INSERT INTO people (name, pseudonym) VALUES (?, ?) RETURNING id"
    return db.execute(insert, [name, f"obs-{secrets.token_hex(6)}"]).fetchone()["id"]


def label_source(db: sqlite3.Connection) -> str:
    """What this study's labels are signed with, so that it overwrites no other study's."""
    return f"the votes of study {db.execute('SELECT id FROM study').fetchone()[0]}"


def _version(db: sqlite3.Connection) -> int:
    return db.execute("PRAGMA user_version").fetchone()[0]


def _create(db: sqlite3.Connection) -> None:
    with transaction(db):
        if _version(db):  # Another command got here first.
            return
        for statement in _SCHEMA.split(";"):  # `executescript` would end the transaction.
            db.execute(statement)
        db.execute("INSERT INTO study VALUES (?, ?, NULL)", [secrets.token_hex(4), MIN_PASS])
        db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
