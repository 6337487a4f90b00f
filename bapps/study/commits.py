"""Holding each reply back until its change is on disk."""

import asyncio
import sqlite3
from collections.abc import Callable
from http import HTTPStatus
from typing import Any, TypeVar

from bapps._support.console import note
from bapps._support.errors import BappsError
from bapps.study.database import transaction
from bapps.study.sessions import Refusal

Result = TypeVar("Result")

_UNSAVED = HTTPStatus.SERVICE_UNAVAILABLE, "Your answer could not be saved yet."
_STOPPED = (
    HTTPStatus.GONE,
    "The study has stopped, because its pictures were changed or removed. "
    "Reload this page later, or tell the researcher.",
)


class GroupCommit:
    """Requests that arrive together share one transaction, so a slow disk is waited for once."""

    def __init__(self, db: sqlite3.Connection, check: Callable[[], None]) -> None:
        """`check` runs before and after each transaction. If it raises, all are refused."""
        self._db, self._check, self._last_error = db, check, ""
        self._waiting: list[tuple[Callable[[], Any], asyncio.Future[Any]]] = []

    async def __call__(self, change: Callable[[], Result]) -> Result:
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._commit)
        reply = loop.create_future()
        self._waiting.append((change, reply))
        if isinstance(outcome := await reply, Exception):
            raise outcome
        return outcome

    def _commit(self) -> None:
        batch, self._waiting = self._waiting, []
        try:
            self._check()
            with transaction(self._db):
                outcomes = [self._attempt(change) for change, _ in batch]
            self._check()
        except (sqlite3.Error, BappsError, OSError) as error:
            if str(error) != self._last_error:
                note(f"error: votes are being refused: {error}")
            self._last_error = str(error)
            reason = _UNSAVED if isinstance(error, sqlite3.Error) else _STOPPED
            outcomes = [Refusal(*reason) for _ in batch]
        for (_, reply), outcome in zip(batch, outcomes, strict=True):
            if not reply.cancelled():
                reply.set_result(outcome)

    def _attempt(self, change: Callable[[], Any]) -> Any:
        """The change's result, or its error: one that fails is undone alone."""
        self._db.execute("SAVEPOINT request")
        try:
            outcome = change()
        except (sqlite3.Error, BappsError, OSError):
            raise  # The fault is not this request's, and SQLite may have rolled back them all.
        except Exception as error:
            self._db.execute("ROLLBACK TO request")
            outcome = error
        self._db.execute("RELEASE request")
        return outcome
