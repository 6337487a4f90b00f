"""A participant's way through a study: joining, voting, leaving and coming back.

A session is dealt all its rows as it begins. Its length is then known, and cannot betray which
trials are sentinels. Its methods change the votes only inside the caller's transaction.
"""

import os
import random
import secrets
import sqlite3
import time
from collections.abc import Callable, Mapping, Sequence
from http import HTTPStatus
from pathlib import Path
from typing import Any

from bapps._support.errors import BappsError
from bapps._support.own_folders import INDEX_FILE
from bapps.store.index import Shape
from bapps.store.subsets import kind_of
from bapps.study import stimuli
from bapps.study.binding import RowsById, bind, check_pixels
from bapps.study.database import path_of, person_named, transaction
from bapps.study.plan import Plan
from bapps.study.queue import RowQueue
from bapps.study.screening import rescreen, screen
from bapps.study.settings import StudySettings
from bapps.study.stimuli import ANSWERS, ROW, choice_of

MEASUREMENTS = ("response_ms", "pixel_ratio", "scale", "first_ms", "gap_ms", "second_ms", "repeats")
NO_ROWS = "There is nothing for you to judge at the moment. Thank you for your interest."
SessionState = dict[str, Any]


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
        plan: Plan,
        settings: StudySettings,
        clock: Callable[[], float] = time.time,
        chance: random.Random | None = None,
    ) -> None:
        self.db, self.settings = db, settings
        self._root, self._plan, self._clock = root, plan.following(settings), clock
        self._chance = chance or random.SystemRandom()
        self._votes_file = path_of(root).stat()
        self._followed: tuple[int, ...] = ()
        self.follow_disk()
        self._plan.store(db)

    def follow_disk(self) -> None:
        """Take in new rows, imports and exclusions. Raise if votes could no longer be collected."""
        votes = path_of(self._root)
        if not (votes.exists() and os.path.samestat(votes.stat(), self._votes_file)):
            raise BappsError(f"{votes} was removed or replaced: start the server again")
        index = (self._root / INDEX_FILE).stat()
        (written_by_others,) = self.db.execute("PRAGMA data_version").fetchone()
        if (state := (index.st_ino, index.st_ctime_ns, written_by_others)) != self._followed:
            with transaction(self.db):
                self._read_dataset()
            self._followed = state

    def _read_dataset(self) -> None:
        dataset = RowsById(self._root)
        check_pixels(self.db, dataset)
        screen(self.db, self._plan.min_pass)
        by_subset = self._plan.rows(self.db, dataset)
        rows: dict[str, list[str]] = {}
        self.largest: dict[str, Shape] = {}
        """By kind: the greatest height and width of a patch."""
        for subset, ids in by_subset.items():
            kind, shape = kind_of(subset), dataset.store.index.subsets[subset].shape
            rows.setdefault(kind, []).extend(ids)
            self.largest[kind] = Shape(*map(max, shape, self.largest.get(kind, shape)))
        self.practice = {
            kind: stimuli.practice(dataset, kind, self.settings.protocol(kind).practice, rows[kind])
            for kind in rows
        }
        self._dataset, self._rows = dataset, rows
        self._queue = RowQueue(self.db, self._plan, by_subset)

    def served(self, kind: str | None) -> str:
        """The kind of study that a link means."""
        if kind and kind not in self._rows:
            raise Refusal(HTTPStatus.NOT_FOUND, "There is no such study. Please check the link.")
        return kind or min(self._rows)

    def is_idle(self) -> bool:
        return not self.db.execute("SELECT 1 FROM sessions WHERE state = 'open'").fetchone()

    def with_token(self, token: str) -> sqlite3.Row | None:
        return self.db.execute("SELECT * FROM sessions WHERE token = ?", [token]).fetchone()

    def resume(self, kind: str, name: str, assignment: str) -> SessionState | None:
        session = self.db.execute(
            """SELECT sessions.* FROM people JOIN sessions ON person = people.id
            WHERE name = ? AND kind = ? AND assignment = ? AND token IS NOT NULL""",
            [name, kind, assignment],
        ).fetchone()
        if session is None:
            return None
        self._hear_from(session)
        return self._state(session["token"])

    def length_for(self, kind: str, name: str) -> int:
        """How many trials a person would get if they joined now. This records nothing of them."""
        rows = len(self._rows_for(kind, name))
        return rows + self.settings.protocol(kind).sentinels_among(rows) if rows else 0

    def join(self, kind: str, name: str, assignment: str) -> SessionState:
        if state := self.resume(kind, name, assignment):
            return state
        if not (rows := self._rows_for(kind, name)):
            raise Refusal(HTTPStatus.CONFLICT, NO_ROWS)
        # The letter keeps a spreadsheet from reading a code such as 1234E567 as a number.
        code, person = f"C{secrets.token_hex(4).upper()}", person_named(self.db, name)
        session = self.db.execute(
            """INSERT INTO sessions (person, kind, assignment, token, code, state)
            VALUES (?, ?, ?, ?, ?, 'open') RETURNING *""",
            [person, kind, assignment, secrets.token_urlsafe(24), code],
        ).fetchone()
        count = self.settings.protocol(kind).sentinels_among(len(rows))
        self._deal(session, 0, rows, stimuli.sentinels(kind, count))
        return self._state(session["token"])

    def vote(
        self, token: str, number: int, answer: str, measured: Mapping[str, Any]
    ) -> SessionState:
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
        if self._hear_from(session) and trial["choice"] is None:
            self.db.execute(
                f"""UPDATE trials SET choice = ?, time = ?, {" = ?, ".join(MEASUREMENTS)} = ?
                WHERE session = ? AND number = ?""",
                [choice, self._clock(), *map(measured.get, MEASUREMENTS), session["id"], number],
            )
            advance = "UPDATE sessions SET answered = answered + 1 WHERE id = ? RETURNING total"
            if self.db.execute(advance, [session["id"]]).fetchone()["total"] == number + 1:
                self._set_state(session, "done")
        return self._state(token)

    def _rows_for(self, kind: str, name: str) -> list[str]:
        """The rows of a new session. Someone who was dropped gets none.

        Under a budget, nor does someone who left before being screened. Passing now would make
        their old votes count too, which the budget has no room for.
        """
        self._release_abandoned()
        known = self.db.execute(
            """SELECT id, excluded OR ((id, :kind) IN failing AND EXISTS (
                SELECT 1 FROM sessions WHERE person = people.id AND kind = :kind AND token NOTNULL
                AND (state = 'done' OR (state = 'away' AND answered AND :budget NOTNULL))
            )) FROM people WHERE name = :name""",
            {"kind": kind, "name": name, "budget": self._plan.budget},
        ).fetchone()
        person, is_refused = known or (None, False)
        return [] if is_refused else self._queue.draw(kind, person, self._plan.trials[kind])

    def _hear_from(self, session: sqlite3.Row) -> bool:
        """Note a request, and say whether the session goes on.

        Someone who was away keeps their current trial, and gets new rows. If the budget was spent
        meanwhile and has no room for their votes, they get their completion code at once.
        """
        if session["state"] != "away":
            seen = [self._clock(), session["id"]]
            self.db.execute("UPDATE sessions SET seen = ? WHERE id = ?", seen)
            return session["state"] == "open"
        self._release_abandoned()
        self._set_state(session, "open")
        if self._queue.budget_left() < 0:
            self._set_state(session, "done")
            return False
        removed = self.db.execute(
            "DELETE FROM trials WHERE session = ? AND number > ? RETURNING role, swapped",
            [session["id"], session["answered"]],
        ).fetchall()
        sentinels = [(role, swapped) for role, swapped in removed if role != ROW]
        rows = self._queue.draw(session["kind"], session["person"], len(removed) - len(sentinels))
        self._deal(session, session["answered"] + 1, rows, sentinels)
        return True

    def _deal(
        self,
        session: sqlite3.Row,
        start: int,
        rows: Sequence[str],
        sentinels: Sequence[tuple[str, bool]],
    ) -> None:
        # Sentinels are made from served rows. After a restart there may be none of this kind.
        sources = self._rows.get(session["kind"]) or [self._trial(session["id"], start - 1)["row"]]
        chance = self._chance
        trials = [(ROW, row, chance.random() < 0.5) for row in rows]
        trials += [(role, chance.choice(sources), swapped) for role, swapped in sentinels]
        chance.shuffle(trials)
        bind(self.db, self._dataset.hashes({row for _, row, _ in trials}))
        self.db.executemany(
            "INSERT INTO trials (session, number, role, row, swapped, seed) VALUES (?,?,?,?,?,?)",
            [
                (session["id"], number, *trial, chance.getrandbits(32))
                for number, trial in enumerate(trials, start)
            ],
        )
        self.db.execute(
            "UPDATE sessions SET total = ?, seen = ? WHERE id = ?",
            [start + len(trials), self._clock(), session["id"]],
        )
        self._queue.note_dealt(session["id"])
        self._queue.recount(session["person"])

    def _release_abandoned(self) -> None:
        idle = "SELECT * FROM sessions WHERE state = 'open' AND seen < ?"
        since = self._clock() - 60 * self._plan.abandon_minutes
        for session in self.db.execute(idle, [since]).fetchall():
            self._set_state(session, "away")
            # They never saw these rows, so another session of theirs may have them.
            self.db.execute(
                "UPDATE trials SET row = NULL WHERE session = ? AND number > ?",
                [session["id"], session["answered"]],
            )

    def _set_state(self, session: sqlite3.Row, state: str) -> None:
        """Screen the person anew, and let the queue follow.

        The session gets the completion code that is in force now, which a restart may have changed.
        """
        change = "UPDATE sessions SET state = ?, code = ifnull(?, code) WHERE id = ?"
        code = self.settings.fixed_code if state == "done" else None
        self.db.execute(change, [state, code, session["id"]])
        rescreen(self.db, session["person"], session["kind"], self._plan.min_pass)
        self._queue.recount(session["person"])

    def _trial(self, session: int, number: int) -> sqlite3.Row:
        query = "SELECT * FROM trials WHERE session = ? AND number = ?"
        return self.db.execute(query, [session, number]).fetchone()

    def _state(self, token: str) -> SessionState:
        session = self.with_token(token)
        assert session is not None
        earlier = self.db.execute(
            "SELECT DISTINCT code FROM sessions WHERE person = ? AND id != ? AND state = 'done'",
            [session["person"], session["id"]],
        )
        state = {key: session[key] for key in ("token", "answered", "total")}
        state["earlier_codes"] = [code for (code,) in earlier if code]
        if session["state"] == "done":
            code = self.settings.fixed_code or session["code"]
            completion = {"code": code, "url": self.settings.return_address(code)}
            return state | {"trial": None, "completion": completion}
        trial = self._trial(session["id"], session["answered"])
        what = (trial[column] for column in ("role", "row", "swapped", "seed"))
        shown = stimuli.show(self._dataset, *what)
        return state | {"trial": {"number": trial["number"], **shown}, "completion": None}
