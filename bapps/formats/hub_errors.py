"""Saying why a request to the Hugging Face Hub failed, and outlasting the failures that pass."""

import http.client
import importlib
import json
import re
import time
from collections.abc import Callable
from typing import TypeVar

from huggingface_hub import get_session
from huggingface_hub.errors import HfHubHTTPError

from bapps._support.console import note
from bapps._support.errors import BappsError

_Result = TypeVar("_Result")

# The client's HTTP library, and so its error for a failed connection, differs by its version.
_HTTP = importlib.import_module(type(get_session()).__module__.partition(".")[0])
_NetworkError: type[Exception] = getattr(_HTTP, "TransportError", None) or _HTTP.RequestException

FAILURES = (_NetworkError, OSError, RuntimeError, json.JSONDecodeError)
"""What the client raises. In checking a card, it parses even an error page as JSON."""
_PAUSES = (1, 2, 4, 8)
_LONGEST_WAIT = 3600
# 412: the repository moved on since we looked, perhaps by a commit of ours whose answer was lost.
_PASSING = {408, 412, 429, 500, 502, 503, 504}
# Large files go through Xet, the Hub's storage. Its errors are plain ones, with the facts in words.
_XET_STATUS = re.compile(r"HTTP status \w+ error \((\d{3})")
_XET_REQUEST = re.compile("Request error|CAS (client|service) error", re.IGNORECASE)


class Failure:
    """What lies beneath an error of the client: an answer, a broken connection, or neither."""

    def __init__(self, error: BaseException) -> None:
        self.status: int | None = None
        self.reason: str | None = None
        """The server's own words."""
        self.is_of_xet = False
        self.is_broken_connection = isinstance(error, json.JSONDecodeError)
        self._error, self._asked_wait = error, 0
        cause: BaseException | None = error
        while cause and not self.status:
            if isinstance(cause, HfHubHTTPError) and cause.response is not None:
                self.status, self._asked_wait = cause.response.status_code, _asked_wait(cause)
                self.reason = (cause.server_message or "").partition("\n")[0]
            elif answer := _XET_STATUS.search(str(cause)):
                self.status, self.is_of_xet = int(answer[1]), True
            elif _is_connection(cause):
                self._error, self.is_broken_connection = cause, True
            cause = cause.__cause__

    def __str__(self) -> str:
        if self.status:
            server = "the Hub's storage (Xet)" if self.is_of_xet else "the Hub"
            reason = self.reason or http.client.responses.get(self.status, "")
            return f"{server} answered {self.status} ({reason})"
        if isinstance(self._error, json.JSONDecodeError):
            return "the Hub answered with an error page"
        words = str(self._error).partition("\n")[0] or type(self._error).__name__
        return f"the Hub could not be reached ({words})" if self.is_broken_connection else words

    def wait(self, earlier_failures: int) -> int | None:
        """The seconds until the next try, if there should be one."""
        # Xet's access tokens are short-lived, so even its refusals can pass.
        is_unanswered = self.is_broken_connection and not self.status
        may_pass = self.is_of_xet or self.status in _PASSING or is_unanswered
        if not may_pass or earlier_failures >= len(_PAUSES) or self._asked_wait > _LONGEST_WAIT:
            return None
        return max(_PAUSES[earlier_failures], self._asked_wait)


class Patience:
    """Tries again after each passing failure, until too many have come in a row."""

    def __init__(self, access: str) -> None:
        self._access = access
        """What the user's token must allow, as in "write to user/name"."""
        self.failures = 0

    def __call__(self, work: Callable[[], _Result]) -> _Result:
        while True:
            try:
                return work()
            except FAILURES as error:
                failure = Failure(error)
                if (wait := failure.wait(self.failures)) is None:
                    raise BappsError(f"{failure}{self._advice(failure)}") from error
                note(f"{failure}; trying again in {wait} s")
                self.failures += 1
                time.sleep(wait)

    def _advice(self, failure: Failure) -> str:
        if failure.is_of_xet:
            return "; run the same command again, or set HF_HUB_DISABLE_XET=1 to go without Xet"
        if failure.status in (402, 403, 413) and failure.reason:
            return ""  # Such as a full quota or a gate, which no login or second try would change.
        if failure.status in (401, 403):
            return f"; run `hf auth login`, or set HF_TOKEN, with a token that may {self._access}"
        return "; run the same command again to resume"


def _is_connection(error: BaseException) -> bool:
    is_plain = type(error) is ConnectionError or bool(_XET_REQUEST.search(str(error)))
    return is_plain or isinstance(error, _NetworkError)


def _asked_wait(error: HfHubHTTPError) -> int:
    """The seconds that the Hub asks a client to wait."""
    if (asked := error.response.headers.get("Retry-After", "")).isdigit():
        return int(asked)
    # As in `"api";r=0;t=55`: no request remains, until 55 seconds have passed.
    limit = re.search(r"r=0;\s*t=(\d+)", error.response.headers.get("RateLimit", ""))
    return int(limit[1]) if limit else 0
