"""Limits on how often the server may be asked."""

import time
from collections import Counter
from collections.abc import Callable

from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

TOO_MANY = "Too many requests. Please wait a minute."
_SECONDS = 60


class RateLimit:
    """So many a minute for each key. Counts last only that minute, so memory stays bounded."""

    def __init__(self, per_minute: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._per_minute, self._clock = per_minute, clock
        self._began = clock()
        self._counts: Counter[str] = Counter()

    def allows(self, key: str) -> bool:
        if self._clock() - self._began >= _SECONDS:
            self._began, self._counts = self._clock(), Counter()
        self._counts[key] += 1
        return self._counts[key] <= self._per_minute


def address_of(request: HTTPConnection) -> str:
    return request.client.host if request.client else ""


def token_of(request: HTTPConnection) -> str:
    return request.headers.get("authorization", "").removeprefix("Bearer ")


class LimitRequests:
    """Counts by session where there is one, so that a classroom can share an address."""

    def __init__(self, app: ASGIApp, per_minute: int, is_known: Callable[[str], object]) -> None:
        self._app, self._limit, self._is_known = app, RateLimit(per_minute), is_known

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = HTTPConnection(scope)
        token = token_of(request)
        if self._limit.allows(token if self._is_known(token) else address_of(request)):
            await self._app(scope, receive, send)
        else:
            await JSONResponse({"detail": TOO_MANY}, 429)(scope, receive, send)
