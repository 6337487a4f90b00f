"""What differs between the files to publish and a repository, and the commits that settle it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from huggingface_hub.hf_api import RepoFile

from bapps._support.errors import BappsError
from bapps.publishing.card import CARD_FILE
from bapps.publishing.ledger import LEDGER_FILE, Content, Ledger

SPARE_CARD_FILE = "README.bapps.md"
"""Where the card goes when the README is someone else's."""
# The Hub advises at most 100 files a commit, and the ledger is one.
_FILES_A_COMMIT = 99
_MADE_BY_THE_HUB = {".gitattributes"}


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
