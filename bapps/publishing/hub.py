"""Talking to one dataset repository, and outlasting the Hub's passing failures."""

import http.client
import json
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.errors import HfHubHTTPError, RepositoryNotFoundError
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils import validate_repo_id

from bapps._support.console import note
from bapps._support.errors import BappsError
from bapps.formats.hub import network_error
from bapps.publishing.changes import Commit, Remote
from bapps.publishing.ledger import LEDGER_FILE, Ledger

T = TypeVar("T")

FAILURES = (network_error(), OSError, RuntimeError, json.JSONDecodeError)
"""What the client raises. It wraps the failure of a file's upload in a `RuntimeError`, and when it
has the Hub check a card, it parses even a gateway's error page as JSON."""
_PAUSES = (1, 2, 4, 8)
_LONGEST_WAIT = 3600
_TIMEOUT_SECONDS = 20
# 412: the repository moved on since we looked, perhaps by a commit of ours whose answer was lost.
_PASSING = {408, 412, 429, 500, 502, 503, 504}


class Repository:
    def __init__(self, name: str) -> None:
        if name.count("/") != 1:
            raise BappsError(f"a repository is named user/name, not {name!r}")
        try:
            validate_repo_id(name)
        except ValueError as error:
            raise BappsError(str(error)) from error
        self.name = name
        self._api = HfApi(library_name="bapps")
        self.url = f"{self._api.endpoint}/datasets/{name}"
        self._failures = 0

    def look(self) -> Remote:
        try:
            info = self._api.dataset_info(self.name, timeout=_TIMEOUT_SECONDS)
        except RepositoryNotFoundError:
            return Remote()
        tree = self._api.list_repo_tree(
            self.name, repo_type="dataset", revision=info.sha, recursive=True
        )
        files = {entry.path: entry for entry in tree if isinstance(entry, RepoFile)}
        ledger = self._ledger(info.sha) if LEDGER_FILE in files else Ledger()
        return Remote(True, bool(info.private), info.sha, files, ledger)

    def create(self, public: bool) -> None:
        self._api.create_repo(self.name, repo_type="dataset", private=not public, exist_ok=True)

    def make_public(self) -> None:
        self._api.update_repo_settings(self.name, repo_type="dataset", private=False)

    def commit(self, commit: Commit, parent: str | None, message: str) -> str:
        """Return the new head. The client skips large files that the Hub already stores."""
        operations: list[CommitOperationAdd | CommitOperationDelete] = [
            *(CommitOperationAdd(path, file.path) for path, file in commit.send.items()),
            *(CommitOperationDelete(path, is_folder=False) for path in commit.delete),
            CommitOperationAdd(LEDGER_FILE, commit.ledger.model_dump_json(indent=1).encode()),
        ]
        try:
            made = self._api.create_commit(
                self.name,
                operations,
                repo_type="dataset",
                commit_message=message,
                parent_commit=parent,
            )
        except ValueError as error:
            if isinstance(error, FAILURES):
                raise
            raise BappsError(f"the Hub refused the upload: {error}") from error
        self._failures = 0
        return made.oid

    def patiently(self, work: Callable[[], T]) -> T:
        """Run `work` again after each passing failure, until too many came with no commit."""
        while True:
            try:
                return work()
            except FAILURES as error:
                cause = _root(error)
                wait = _wait(cause, self._failures)
                if wait is None:
                    raise BappsError(f"{explain(cause)}; {self._advice(cause)}") from error
                note(f"{explain(cause)}; trying again in {wait} s")
                self._failures += 1
                time.sleep(wait)

    def _ledger(self, revision: str | None) -> Ledger:
        with tempfile.TemporaryDirectory() as folder:
            path = self._api.hf_hub_download(
                self.name, LEDGER_FILE, repo_type="dataset", revision=revision, cache_dir=folder
            )
            return Ledger.read(Path(path))

    def _advice(self, cause: BaseException) -> str:
        if _status(cause) in (401, 403):
            return (
                f"run `hf auth login`, or set HF_TOKEN, with a token that may write to {self.name}"
            )
        return "run the same command again to resume"


def explain(error: BaseException) -> str:
    """One line on why a request failed."""
    cause = _root(error)
    if isinstance(cause, HfHubHTTPError):
        phrase = http.client.responses.get(cause.response.status_code, "")
        reason = (cause.server_message or phrase).partition("\n")[0]
        return f"the Hub answered {_status(cause)} ({reason})"
    if isinstance(cause, json.JSONDecodeError):
        return "the Hub answered with an error page"
    reason = str(cause).partition("\n")[0] or type(cause).__name__
    return f"the Hub could not be reached ({reason})" if _is_network(cause) else reason


def _root(error: BaseException) -> BaseException:
    """The answer or the network failure that lies beneath the client's wrappers."""
    cause: BaseException | None = error
    while cause and not isinstance(cause, HfHubHTTPError | network_error()):
        cause = cause.__cause__
    return cause or error


def _status(cause: BaseException) -> int | None:
    return cause.response.status_code if isinstance(cause, HfHubHTTPError) else None


def _is_network(cause: BaseException) -> bool:
    is_broken = isinstance(cause, network_error() | json.JSONDecodeError)
    return (is_broken and _status(cause) is None) or type(cause) is ConnectionError


def _wait(cause: BaseException, failures: int) -> int | None:
    """The seconds until the next try, if there should be one."""
    if failures >= len(_PAUSES) or not (_is_network(cause) or _status(cause) in _PASSING):
        return None
    wait = _PAUSES[failures]
    if isinstance(cause, HfHubHTTPError):
        # As in `"api";r=0;t=55`: no request remains, until 55 seconds have passed.
        limit = re.search(r"r=0;\s*t=(\d+)", cause.response.headers.get("RateLimit", ""))
        if (asked := cause.response.headers.get("Retry-After", "")).isdigit():
            wait = max(wait, int(asked))
        elif limit:
            wait = max(wait, int(limit[1]))
    return wait if wait <= _LONGEST_WAIT else None
