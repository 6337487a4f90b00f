"""The HTTP interface: the page's files, three calls, and limits on how often they may be made.

`GET /api/study` describes the study. `POST /api/join` and `POST /api/vote` reply with the session's
state, once it is on disk. A refusal has a `detail` and one of these statuses: 400 malformed, 401
unknown token, 404 no such study, 409 no rows left or not the current trial, 410 the dataset
changed, 413 too large, 429 too many requests, 503 not saved.
"""

import sqlite3
import time
from collections import Counter
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import HTTPConnection, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from bapps._support.console import note
from bapps._support.errors import BappsError
from bapps.study.database import transaction
from bapps.study.screening import LEAST_RESPONSE_MS
from bapps.study.sessions import NO_ROWS, Refusal, Sessions
from bapps.study.stimuli import size_of

_MOST_BODY_BYTES = 4096
_RATE_SECONDS = 60
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_TOO_MANY = "Too many requests. Please wait a minute."
_STOPPED = (
    "The study has stopped, because its pictures were changed or removed. "
    "Reload this page later, or tell the researcher."
)

_Id = Annotated[str, Field(max_length=200, pattern=r"^[^\x00-\x1f]*$")]
_Measurement = Annotated[float, Field(ge=0, le=1e12)] | None


class Visit(BaseModel):
    participant: _Id = ""
    study: str | None = None


class Join(BaseModel):
    participant: Annotated[_Id, Field(min_length=1)]
    study: str | None = None
    assignment: _Id = ""
    consent: bool = False
    """Without it, a session is resumed but none is begun."""


class Vote(BaseModel):
    trial: Annotated[int, Field(ge=0)]
    answer: str
    response_ms: _Measurement = None
    pixel_ratio: _Measurement = None
    scale: _Measurement = None
    first_ms: _Measurement = None
    gap_ms: _Measurement = None
    second_ms: _Measurement = None
    repeats: _Measurement = None


def make_app(sessions: Sessions, on_idle: Callable[[], None]) -> Starlette:
    """Every route is a coroutine, so that one thread owns the database.

    `on_idle` is called when the last person at work has finished.
    """
    joins, errors_told = RateLimit(sessions.settings.joins_per_minute), set[str]()
    page = {
        file.name: (file.read_bytes(), media_type)
        for suffix, media_type in _MEDIA_TYPES.items()
        for file in Path(__file__).with_name("page").glob(f"*{suffix}")
    }

    def saved(change: Callable[[], Any]) -> Any:
        """The result of a change, once it is on disk and the dataset is known to be unchanged."""
        try:
            sessions.follow_disk()
            with transaction(sessions.db):
                result = change()
            sessions.follow_disk()
        except (sqlite3.Error, BappsError, OSError) as error:
            if str(error) not in errors_told:
                errors_told.add(str(error))
                note(f"error: votes are being refused: {error}")
            if isinstance(error, sqlite3.Error):
                unsaved = "Your answer could not be saved yet."
                raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, unsaved) from error
            raise Refusal(HTTPStatus.GONE, _STOPPED) from error
        return result

    async def vote(request: Request) -> Response:
        body, token = Vote.model_validate_json(await request.body()), _token_of(request)
        state = saved(lambda: sessions.vote(token, body.trial, body.answer, body.model_dump()))
        if state["completion"] and sessions.is_idle():
            on_idle()
        return _json(state)

    async def join(request: Request) -> Response:
        body = Join.model_validate_json(await request.body())
        if body.consent and not joins.allows(_address_of(request)):
            raise Refusal(HTTPStatus.TOO_MANY_REQUESTS, _TOO_MANY)
        enter = sessions.join if body.consent else sessions.resume
        who = body.participant, body.assignment
        return _json(saved(lambda: enter(sessions.served(body.study), *who)))

    async def describe(request: Request) -> Response:
        visit = Visit.model_validate(dict(request.query_params))
        return _json(saved(lambda: _describe(sessions, visit)))

    async def page_file(request: Request) -> Response:
        if (name := request.path_params["name"] or "index.html") not in page:
            raise Refusal(HTTPStatus.NOT_FOUND, "There is no such page.")
        content, media_type = page[name]
        return Response(content, headers=_HEADERS, media_type=media_type)

    return Starlette(
        routes=[
            Route("/api/vote", vote, methods=["POST"]),
            Route("/api/join", join, methods=["POST"]),
            Route("/api/study", describe),
            Route("/{name:path}", page_file),
        ],
        middleware=[
            Middleware(_LimitRequests, sessions),
            Middleware(RequestBodyLimitMiddleware, _MOST_BODY_BYTES),
        ],
        exception_handlers={Refusal: _refuse, ValidationError: _refuse_malformed},
    )


class RateLimit:
    """So many a minute for each key. Counts last only that minute, so memory stays bounded."""

    def __init__(self, per_minute: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._per_minute, self._clock = per_minute, clock
        self._began = clock()
        self._counts: Counter[str] = Counter()

    def allows(self, key: str) -> bool:
        if self._clock() - self._began >= _RATE_SECONDS:
            self._began, self._counts = self._clock(), Counter()
        self._counts[key] += 1
        return self._counts[key] <= self._per_minute


class _LimitRequests:
    """Counts by session where there is one, so that a classroom can share an address."""

    def __init__(self, app: ASGIApp, sessions: Sessions) -> None:
        self._app, self._sessions = app, sessions
        self._limit = RateLimit(sessions.settings.requests_per_minute)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = HTTPConnection(scope)
        token = _token_of(request)
        if self._limit.allows(token if self._sessions.with_token(token) else _address_of(request)):
            await self._app(scope, receive, send)
        else:
            await _json({"detail": _TOO_MANY}, HTTPStatus.TOO_MANY_REQUESTS)(scope, receive, send)


def _describe(sessions: Sessions, visit: Visit) -> dict[str, object]:
    """All that the page needs to tell someone before they consent."""
    kind = sessions.served(visit.study)
    protocol = sessions.settings.protocol(kind)
    trials = sessions.length_for(kind, visit.participant)
    return {
        **sessions.settings.model_dump(include={"title", "consent", "display_size"}),
        **protocol.model_dump(include={"instructions", "exposure_ms", "gap_ms"}),
        "kind": kind,
        "size": size_of(sessions.largest[kind]),
        "trials": trials,
        "minutes": protocol.minutes_for(trials),
        "no_rows": NO_ROWS,
        "least_response_ms": LEAST_RESPONSE_MS,
        "practice": sessions.practice[kind],
    }


async def _refuse(_: Request, refusal: Any) -> Response:
    return _json({"detail": str(refusal)}, refusal.status)


async def _refuse_malformed(_: Request, error: Any) -> Response:
    fault = error.errors()[0]
    field = fault["loc"][-1] if fault["loc"] else "body"
    return _json({"detail": f"{field}: {fault['msg']}"}, HTTPStatus.BAD_REQUEST)


def _json(content: object, status: int = HTTPStatus.OK) -> Response:
    return JSONResponse(content, status, _HEADERS)


def _address_of(request: HTTPConnection) -> str:
    return request.client.host if request.client else ""


def _token_of(request: HTTPConnection) -> str:
    return request.headers.get("authorization", "").removeprefix("Bearer ")
