"""The HTTP interface: the page's files, and three calls."""

from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from bapps.study.commits import GroupCommit
from bapps.study.limits import TOO_MANY, LimitRequests, RateLimit, address_of, token_of
from bapps.study.screening import LEAST_RESPONSE_MS
from bapps.study.sessions import NO_ROWS, Refusal, Sessions

MOST_BODY_BYTES = 4096
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}

_Id = Annotated[str, Field(max_length=200, pattern=r"^[^\x00-\x1f]*$")]
_Measurement = Annotated[float, Field(ge=0, le=1e12)] | None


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


def make_app(sessions: Sessions, on_idle: Callable[[], None]) -> FastAPI:
    """Every route is a coroutine, so that one thread owns the database.

    `on_idle` is called when the last person at work has finished.
    """
    settings = sessions.settings
    saved = GroupCommit(sessions.db, sessions.follow_disk)
    joins = RateLimit(settings.joins_per_minute)
    page = {
        file.name: (file.read_bytes(), media_type)
        for suffix, media_type in _MEDIA_TYPES.items()
        for file in Path(__file__).with_name("page").glob(f"*{suffix}")
    }
    # The page asks whether the return address is up before it leaves for it.
    back = urlsplit(settings.completion_url or "")
    policy = "default-src 'self'; img-src data:; base-uri 'none'; connect-src 'self' "
    policy += f"{back.scheme}:" if back.scheme else ""
    page_headers = _HEADERS | {"Content-Security-Policy": policy.strip()}
    app = FastAPI(debug=False, openapi_url=None, max_body_size=MOST_BODY_BYTES)
    app.add_middleware(
        LimitRequests, per_minute=settings.requests_per_minute, is_known=sessions.with_token
    )

    @app.exception_handler(Refusal)
    async def refuse(_: Request, refusal: Refusal) -> Response:
        return _json({"detail": str(refusal)}, refusal.status)

    @app.exception_handler(RequestValidationError)
    async def refuse_malformed(_: Request, error: RequestValidationError) -> Response:
        fault = error.errors()[0]
        return _json({"detail": f"{fault['loc'][-1]}: {fault['msg']}"}, HTTPStatus.BAD_REQUEST)

    @app.post("/api/vote")
    async def vote(body: Vote, request: Request) -> Response:
        token, measured = token_of(request), body.model_dump()
        state = await saved(lambda: sessions.vote(token, body.trial, body.answer, measured))
        if state["completion"] and sessions.is_idle():
            on_idle()
        return _json(state)

    @app.post("/api/join")
    async def join(body: Join, request: Request) -> Response:
        if body.consent and not joins.allows(address_of(request)):
            raise Refusal(HTTPStatus.TOO_MANY_REQUESTS, TOO_MANY)
        enter = sessions.join if body.consent else sessions.resume
        who = body.participant, body.assignment
        return _json(await saved(lambda: enter(sessions.served(body.study), *who)))

    @app.get("/api/study")
    async def describe(study: str | None = None, participant: _Id = "") -> Response:
        return _json(await saved(lambda: _describe(sessions, sessions.served(study), participant)))

    @app.get("/{name:path}")
    async def page_file(name: str) -> Response:
        name = name or "index.html"
        if name not in page:
            raise Refusal(HTTPStatus.NOT_FOUND, "There is no such page.")
        content, media_type = page[name]
        return Response(content, headers=page_headers, media_type=media_type)

    return app


def _describe(sessions: Sessions, kind: str, participant: str) -> dict[str, object]:
    """All that the page needs to tell someone before they consent."""
    protocol, trials = sessions.settings.protocol(kind), sessions.length_for(kind, participant)
    return {
        **sessions.settings.model_dump(include={"title", "consent", "display_size"}),
        **protocol.model_dump(include={"instructions", "exposure_ms", "gap_ms"}),
        "kind": kind,
        "size": sessions.sizes[kind],
        "trials": trials,
        "minutes": protocol.minutes_for(trials),
        "no_rows": NO_ROWS,
        "least_response_ms": LEAST_RESPONSE_MS,
        "practice": sessions.practice[kind],
    }


def _json(content: object, status: int = HTTPStatus.OK) -> Response:
    return JSONResponse(content, status, _HEADERS)
