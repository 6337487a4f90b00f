"""What differs between the files to publish and a repository, and the commits that settle it.

The ledger is a file in the repository that lists what bapps wrote there. Every commit updates it,
so whenever an upload stops, it tells our files from everyone else's.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

from huggingface_hub.hf_api import RepoFile
from pydantic import BaseModel

from bapps._support.documents import read_json, stored_as
from bapps._support.errors import BappsError
from bapps._support.files import sha256_of
from bapps.publishing.card import CARD_FILE

LEDGER_FILE = ".bapps-published.json"
FORMAT_VERSION = 1
SPARE_CARD_FILE = "README.bapps.md"
"""Where the card goes when the README is someone else's."""
# The Hub advises at most 100 files a commit, and the ledger is one.
_FILES_A_COMMIT = 99
# The Hub keeps larger files outside Git, and names them by their SHA-256.
_LARGEST_GIT_FILE = 10 * 2**20
_MADE_BY_THE_HUB = {".gitattributes"}


class Content(BaseModel):
    """What the Hub may know a file's bytes by."""

    size: int
    sha256: str
    git_ids: list[str] = []

    @classmethod
    def of(cls, path: Path) -> Self:
        size = path.stat().st_size
        if size > _LARGEST_GIT_FILE:
            return cls(size=size, sha256=sha256_of(path))
        blob = b"blob %d\0" % size + path.read_bytes()
        git_ids = [hashlib.new(name, blob).hexdigest() for name in ("sha1", "sha256")]
        return cls(size=size, sha256=sha256_of(path), git_ids=git_ids)

    def is_in(self, file: RepoFile) -> bool:
        return file.lfs.sha256 == self.sha256 if file.lfs else file.blob_id in self.git_ids


class Ledger(BaseModel):
    format_version: int = FORMAT_VERSION
    license: str | None = None
    hdf5: bool = False
    files: dict[str, Content] = {}

    @classmethod
    def read(cls, path: Path) -> Self:
        return stored_as(cls, read_json(path), Path(LEDGER_FILE), FORMAT_VERSION)

    def wrote(self, file: RepoFile) -> bool:
        """Whether the file is ours, and nobody has changed it since."""
        if (written := self.files.get(file.path)) is None:
            return False
        # Xet-only repositories list no hash that can be computed here.
        is_xet_only = getattr(file, "xet_hash", None) and not file.lfs  # Older clients lack it.
        return written.size == file.size if is_xet_only else written.is_in(file)


class LocalFile(NamedTuple):
    path: Path
    content: Content


@dataclass(frozen=True)
class Remote:
    """A repository at one commit. The defaults describe one that does not exist."""

    exists: bool = False
    private: bool = True
    head: str | None = None
    files: dict[str, RepoFile] = field(default_factory=dict)
    ledger: Ledger = field(default_factory=Ledger)

    def foreign(self) -> list[str]:
        """The files that someone else wrote or changed."""
        others = {path for path, file in self.files.items() if not self.ledger.wrote(file)}
        return sorted(others - _MADE_BY_THE_HUB - {LEDGER_FILE})

    def holds(self, path: str, content: Content) -> bool:
        if (file := self.files.get(path)) is None:
            return False
        return content.is_in(file) or (
            self.ledger.wrote(file) and self.ledger.files[path] == content
        )


class Commit(NamedTuple):
    send: dict[str, LocalFile]
    delete: list[str]
    ledger: Ledger


@dataclass(frozen=True)
class Changes:
    send: dict[str, LocalFile]
    delete: list[str]
    unchanged: list[str]
    left_alone: list[str]

    @classmethod
    def between(cls, files: dict[str, LocalFile], remote: Remote) -> "Changes":
        foreign = remote.foreign()
        if CARD_FILE in foreign:
            files = {SPARE_CARD_FILE if path == CARD_FILE else path: f for path, f in files.items()}
        send = {path: file for path, file in files.items() if not remote.holds(path, file.content)}
        if in_the_way := send.keys() & set(foreign):
            raise BappsError(
                f"the repository's {min(in_the_way)} was not written by bapps, or was changed "
                "since: remove it there, or publish under another name"
            )
        stale = remote.files.keys() & remote.ledger.files.keys() - files.keys() - set(foreign)
        return cls(send, sorted(stale), sorted(files.keys() - send.keys()), foreign)

    def commits(self, remote: Remote, ledger: Ledger) -> Iterator[Commit]:
        """Each with the ledger as it stands afterwards.

        New data goes first. What replaces, describes or deletes comes last, and in one commit
        where it fits, so that readers meanwhile see the earlier dataset whole. The client's
        `upload_folder` cannot do this: it forms its own batches, which could not carry the ledger.
        """
        order = sorted(self.send, key=lambda path: ("/" not in path, path in remote.files, path))
        paths = order + self.delete
        for stop in reversed(range(len(paths), 0, -_FILES_A_COMMIT)):
            batch = paths[max(0, stop - _FILES_A_COMMIT) : stop]
            send = {path: self.send[path] for path in batch if path in self.send}
            written = {path: held for path, held in ledger.files.items() if path not in batch}
            written |= {path: file.content for path, file in send.items()}
            ledger = ledger.model_copy(update={"files": dict(sorted(written.items()))})
            yield Commit(send, [path for path in batch if path not in send], ledger)
