"""Talking to one dataset repository on the Hub."""

import tempfile
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, get_session
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, validate_repo_id

from bapps._support.errors import BappsError
from bapps.formats.hub_errors import FAILURES, Failure, Patience
from bapps.publishing.changes import LEDGER_FILE, Commit, Ledger, Remote

_TIMEOUT_SECONDS = 20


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
        self.patiently = Patience(f"write to {name}")

    def look(self) -> Remote:
        try:
            info = self._api.dataset_info(self.name, timeout=_TIMEOUT_SECONDS)
        except GatedRepoError:
            raise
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
        except FAILURES as error:
            if (failure := Failure(error)).is_of_xet and failure.status in (401, 403):
                self._check_may_upload()
            raise
        except ValueError as error:
            raise BappsError(f"the Hub refused the upload: {error}") from error
        self.patiently.failures = 0
        return made.oid

    def _check_may_upload(self) -> None:
        """Ask for leave to upload, as Xet does. Xet drops a refusal's reason, such as a quota."""
        address = f"{self._api.endpoint}/api/datasets/{self.name}/xet-write-token/main"
        answer = get_session().get(address, headers=build_hf_headers(), timeout=_TIMEOUT_SECONDS)
        hf_raise_for_status(answer)

    def _ledger(self, revision: str | None) -> Ledger:
        with tempfile.TemporaryDirectory() as folder:
            path = self._api.hf_hub_download(
                self.name, LEDGER_FILE, repo_type="dataset", revision=revision, cache_dir=folder
            )
            return Ledger.read(Path(path))
