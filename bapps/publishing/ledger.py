"""The ledger: a file in the repository that lists what bapps wrote there.

Every commit updates it, so whenever an upload stops, it tells our files from everyone else's.
"""

import hashlib
from pathlib import Path
from typing import Self

from huggingface_hub.hf_api import RepoFile
from pydantic import BaseModel

from bapps._support.documents import read_json, stored_as
from bapps._support.files import sha256_of

LEDGER_FILE = ".bapps-published.json"
FORMAT_VERSION = 1
# The Hub keeps larger files outside Git, and names them by their SHA-256.
_LARGEST_GIT_FILE = 10 * 2**20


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
