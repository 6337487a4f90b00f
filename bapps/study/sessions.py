"""A participant's way through a study: joining, voting, leaving and coming back.

A session is dealt all its rows as it begins. Its length is then known, and cannot betray which
trials are sentinels. Every method must run inside a transaction.
"""

import random
import secrets
import sqlite3
import time
from collections.abc import Callable, Mapping, Sequence
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import quote

from bapps._support.own_folders import INDEX_FILE
from bapps.store.folder import Store
from bapps.store.subsets import kind_of
from bapps.study.database import person_named
from bapps.study.pool import Pool
from bapps.study.screening import PASSING, rescreen, screen
from bapps.study.settings import Settings, target_of
from bapps.study.stimuli import ANSWERS, ROW, Stimuli, choice_of, sentinel_roles

MEASUREMENTS = ("response_ms", "pixel_ratio", "scale", "first_ms", "gap_ms", "second_ms")
State = dict[str, Any]

_NO_ROWS = "There is nothing for you to judge at the moment. Thank you for your interest."
_chance = random.SystemRandom()


class Refusal(Exception):
    """A request that cannot be met, worded for the participant."""

    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


class Sessions:
    def __init__(
        self,
        db: sqlite3.Connection,
        root: Path,
        choose_subsets: Callable[[Store], list[str]],
        settings: Settings,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.db, self.settings = db, settings
        self._root, self._choose_subsets, self._clock = root, choose_subsets, clock
        db.execute("UPDATE study SET min_pass = ?, votes = ?", [settings.min_pass, settings.votes])
        screen(db, settings.min_pass)
        self._pool = Pool(db)
        self._read_dataset()

    def _read_dataset(self) -> None:
        written = self._index_written()
        stimuli = Stimuli(Store(self._root))
        subsets = self._choose_subsets(stimuli.store)
        rows: dict[str, list[str]] = {}
        for subset in subsets:
            ids = stimuli.ids(subset)
            rows.setdefault(kind_of(subset), []).extend(ids)
            self._pool.add(subset, ids, target_of(subset, self.settings.votes))
        self._pool.recount_all()
        self._stimuli, self._rows, self._written, self.subsets = stimuli, rows, written, subsets
        self.practice = {
            kind: stimuli.practice(kind, self.settings.protocol(kind).practice, rows[kind])
            for kind in rows
        }

    def _index_written(self) -> int:
        return (self._root / INDEX_FILE).stat().st_mtime_ns

    def follow_dataset(self) -> None:
        """Take in the rows that a build has added since the last look."""
        if self._index_written() != self._written:
            self._read_dataset()

    def served(self, kind: str | None) -> str:
        """The kind of study that a link means."""
        if kind and kind not in self._rows:
            raise Refusal(HTTPStatus.NOT_FOUND, "There is no such study. Please check the link.")
        return kind or min(self._rows)

    def with_token(self, token: str) -> sqlite3.Row | None:
        return self.db.execute("SELECT * FROM sessions WHERE token = ?", [token]).fetchone()

    def resume(self, kind: str, name: str, assignment: str) -> State | None:
        session = self.db.execute(
            """SELECT sessions.* FROM people JOIN sessions ON person = people.id
            WHERE name = ? AND kind = ? AND assignment = ? AND token IS NOT NULL""",
            [name, kind, assignment],
        ).fetchone()
        if session is None:
            return None
        self._hear_from(session)
        return self._state(session["token"])

    def join(self, kind: str, name: str, assignment: str) -> State:
        if state := self.resume(kind, name, assignment):
            return state
        self._release_abandoned()
        person, protocol = person_named(self.db, name), self.settings.protocol(kind)
        has_failed = self.db.execute(
            f"""SELECT 1 FROM sessions s WHERE person = ? AND kind = ?
            AND state = 'done' AND token IS NOT NULL AND NOT {PASSING}""",
            [person, kind],
        ).fetchone()
        rows = [] if has_failed else self._pool.draw(kind, person, protocol.trials)
        if not rows:
            raise Refusal(HTTPStatus.CONFLICT, _NO_ROWS)
        # The letter keeps a spreadsheet from reading a code such as 1234E567 as a number.
        code = self.settings.completion_code or f"C{secrets.token_hex(4).upper()}"
        session = self.db.execute(
            """INSERT INTO sessions (person, kind, assignment, token, code, state)
            VALUES (?, ?, ?, ?, ?, 'open') RETURNING *""",
            [person, kind, assignment, secrets.token_urlsafe(24), code],
        ).fetchone()
        self._deal(session, 0, rows, sentinel_roles(kind, protocol.sentinels_among(len(rows))))
        return self._state(session["token"])

    def vote(self, token: str, number: int, answer: str, measured: Mapping[str, Any]) -> State:
        """Record the answer to a session's current trial. Sending it again changes nothing."""
        if (session := self.with_token(token)) is None:
            raise Refusal(HTTPStatus.UNAUTHORIZED, "This session is unknown. Please reload.")
        answers = ANSWERS[session["kind"]]
        if answer not in answers:
            raise Refusal(HTTPStatus.BAD_REQUEST, f"The answer must be {' or '.join(answers)}.")
        if number > session["answered"] or number >= session["total"]:
            raise Refusal(HTTPStatus.CONFLICT, "That is not your current trial.")
        trial = self._trial(session["id"], number)
        choice = choice_of(session["kind"], answer, trial["swapped"])
        if trial["choice"] not in (None, choice):
            raise Refusal(HTTPStatus.CONFLICT, "That trial has an answer already.")
        self._hear_from(session)
        if trial["choice"] is None:
            self.db.execute(
                f"""UPDATE trials SET choice = ?, time = ?, {" = ?, ".join(MEASUREMENTS)} = ?
                WHERE session = ? AND number = ?""",
                [choice, self._clock(), *map(measured.get, MEASUREMENTS), session["id"], number],
            )
            advance = "UPDATE sessions SET answered = answered + 1 WHERE id = ? RETURNING total"
            if self.db.execute(advance, [session["id"]]).fetchone()["total"] == number + 1:
                self._close(session, "done")
        return self._state(token)

    def _hear_from(self, session: sqlite3.Row) -> None:
        """Note a sign of life. Who was away keeps the trial on their screen, and gets new rows."""
        if session["state"] != "away":
            seen = [self._clock(), session["id"]]
            self.db.execute("UPDATE sessions SET seen = ? WHERE id = ?", seen)
            return
        self._release_abandoned()
        removed = self.db.execute(
            "DELETE FROM trials WHERE session = ? AND number > ? RETURNING role",
            [session["id"], session["answered"]],
        ).fetchall()
        sentinels = [role for (role,) in removed if role != ROW]
        rows = self._pool.draw(session["kind"], session["person"], len(removed) - len(sentinels))
        self._deal(session, session["answered"] + 1, rows, sentinels)

    def _deal(
        self, session: sqlite3.Row, start: int, rows: Sequence[str], sentinels: Sequence[str]
    ) -> None:
        # A session outlives a restart that serves other subsets, so there may be no other rows.
        sources = self._rows.get(session["kind"]) or [self._trial(session["id"], start - 1)["row"]]
        plan = [(ROW, row) for row in rows] + [(s, _chance.choice(sources)) for s in sentinels]
        _chance.shuffle(plan)
        self.db.executemany(
            "INSERT INTO trials (session, number, role, row, swapped, seed) "
            "VALUES (?, ?, ?, ?, random() & 1, random() & 0xFFFFFFFF)",
            [(session["id"], number, *trial) for number, trial in enumerate(plan, start)],
        )
        self.db.execute(
            "UPDATE sessions SET state = 'open', total = ?, seen = ? WHERE id = ?",
            [start + len(plan), self._clock(), session["id"]],
        )
        self._pool.recount(session["id"])

    def _release_abandoned(self) -> None:
        idle = "SELECT * FROM sessions WHERE state = 'open' AND seen < ?"
        since = self._clock() - 60 * self.settings.abandon_minutes
        for session in self.db.execute(idle, [since]).fetchall():
            self._close(session, "away")
            # They never saw these rows, so another session of theirs may have them.
            self.db.execute(
                "UPDATE trials SET row = NULL WHERE session = ? AND number > ?",
                [session["id"], session["answered"]],
            )

    def _close(self, session: sqlite3.Row, state: str) -> None:
        """Give the pool back the rows that went unanswered, and all of them if the person fails."""
        self.db.execute("UPDATE sessions SET state = ? WHERE id = ?", [state, session["id"]])
        who, affected = (session["person"], session["kind"]), [session]
        if rescreen(self.db, *who, self.settings.min_pass):
            theirs = "SELECT id FROM sessions WHERE person = ? AND kind = ?"
            affected = self.db.execute(theirs, who).fetchall()
        for each in affected:
            self._pool.recount(each["id"])

    def _trial(self, session: int, number: int) -> sqlite3.Row:
        query = "SELECT * FROM trials WHERE session = ? AND number = ?"
        return self.db.execute(query, [session, number]).fetchone()

    def _state(self, token: str) -> State:
        session = self.with_token(token)
        assert session is not None
        state = {key: session[key] for key in ("token", "answered", "total")}
        if session["state"] == "done":
            return state | {"trial": None, "completion": self._completion(session["code"])}
        trial = self._trial(session["id"], session["answered"])
        shown = self._stimuli.show(trial["role"], trial["row"], trial["swapped"], trial["seed"])
        return state | {"trial": {"number": trial["number"], **shown}, "completion": None}

    def _completion(self, code: str) -> dict[str, str | None]:
        url = self.settings.completion_url
        return {"code": code, "url": url and url.replace("{code}", quote(code, safe=""))}
