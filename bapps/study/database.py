"""`study/votes.sqlite`: who took part, what each was shown, and what they answered.

It holds recruiting platforms' participant ids, so nothing that is exported or published reads it.
It holds no network address. Its write-ahead log does not work on a network file system.
"""

import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from bapps._support.errors import BappsError, check_version

FOLDER = "study"
_VERSION_1 = """
CREATE TABLE study (
    id TEXT NOT NULL,
    min_pass REAL NOT NULL,
    votes INTEGER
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
    choice INTEGER,                 -- 1 for p1 or "same", 0 for the opposite, 0.5 if not sure
    time REAL,
    response_ms REAL,
    pixel_ratio REAL,
    scale INTEGER,
    first_ms REAL,
    gap_ms REAL,
    second_ms REAL,
    PRIMARY KEY (session, number)
) WITHOUT ROWID;
CREATE INDEX trials_of_rows ON trials (row) WHERE role = 'row';
INSERT INTO study VALUES (lower(hex(randomblob(4))), 0.8, NULL)
"""
_VERSION_2 = """
ALTER TABLE study ADD COLUMN plan TEXT;  -- what was last served, as a `Plan` in JSON
UPDATE study SET plan = json_object('min_pass', min_pass, 'votes', votes);
ALTER TABLE study DROP COLUMN min_pass;
ALTER TABLE study DROP COLUMN votes;
ALTER TABLE people ADD COLUMN excluded INTEGER NOT NULL DEFAULT 0;
ALTER TABLE trials ADD COLUMN repeats INTEGER;  -- how often a JND pair had to be begun again
CREATE TABLE pixels (               -- what each row looked like when it was dealt or imported
    row TEXT PRIMARY KEY,
    hash TEXT NOT NULL
) WITHOUT ROWID;
CREATE TABLE shards (digest TEXT PRIMARY KEY) WITHOUT ROWID;  -- where those pixels were found
CREATE TABLE choices (              -- each way in which rows of a subset were picked for judging
    id INTEGER PRIMARY KEY,
    subset TEXT NOT NULL,
    description TEXT NOT NULL,      -- JSON, as a label file keeps it
    seed INTEGER NOT NULL,
    reach INTEGER,                  -- the highest `plan.lot_of` dealt so far, if any was
    UNIQUE (subset, description, seed)
);
CREATE TABLE chosen (
    choice INTEGER NOT NULL REFERENCES choices,
    row TEXT NOT NULL,
    PRIMARY KEY (choice, row)
) WITHOUT ROWID
"""
# A new file goes through every step, and an older one through those that it lacks.
_STEPS = (_VERSION_1, _VERSION_2)
FORMAT_VERSION = len(_STEPS)


def path_of(root: Path) -> Path:
    return root / FOLDER / "votes.sqlite"


@contextmanager
def open_database(root: Path) -> Iterator[sqlite3.Connection]:
    """Open a dataset's votes, or start them. A commit returns once it is on disk."""
    path = path_of(root)
    path.parent.mkdir(mode=0o700, exist_ok=True)
    with _connected(path, path.as_uri()) as db:
        # In WAL mode, `collect` reads while the server writes.
        for pragma in ("journal_mode = WAL", "synchronous = FULL", "fullfsync = ON"):
            db.execute(f"PRAGMA {pragma}")
        _upgrade(db, path)
        yield db


@contextmanager
def snapshot(root: Path) -> Iterator[sqlite3.Connection]:
    """A copy of the votes in memory, as they stand now. Nothing on disk is touched."""
    path = path_of(root)
    # A plain read-only connection would still make or rewrite the log's two files. Where there is
    # no log, nobody has the votes open.
    has_log = path.with_name(f"{path.name}-shm").exists()
    options = "mode=ro&readonly_shm=1" if has_log else "immutable=1"
    if not has_log and path.with_name(f"{path.name}-wal").exists():
        options = "mode=ro"  # The folder was copied without the log's index, which must be remade.
    with _connected(path, ":memory:") as copy:
        if path.exists():
            with _connected(path, f"{path.as_uri()}?{options}") as stored:
                stored.backup(copy)
        _upgrade(copy, path)
        yield copy


@contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE")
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


@contextmanager
def _connected(path: Path, uri: str) -> Iterator[sqlite3.Connection]:
    try:
        # The server's thread takes over the connection that was prepared for it.
        db = sqlite3.connect(
            uri, timeout=30, isolation_level=None, check_same_thread=False, uri=True
        )
        with closing(db):
            db.row_factory = sqlite3.Row
            yield db
    except sqlite3.Error as error:
        raise BappsError(f"cannot use {path}: {error}") from error


def _version(db: sqlite3.Connection) -> int:
    return db.execute("PRAGMA user_version").fetchone()[0]


def _upgrade(db: sqlite3.Connection, path: Path) -> None:
    if _version(db) < FORMAT_VERSION:
        with transaction(db):
            for step in _STEPS[_version(db) :]:  # Another command may have got here first.
                for statement in step.split(";"):  # `executescript` would end the transaction.
                    db.execute(statement)
            db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
    check_version(path, _version(db), FORMAT_VERSION)
