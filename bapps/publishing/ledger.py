"""The ledger: a file in the repository that lists what bapps wrote there.

Every commit updates it, so whenever an upload stops, it tells our files from everyone else's.
"""

import hashlib
from pathlib import Path
from typing import Self

from huggingface_hub import RepoFile
from pydantic import BaseModel, ValidationError

from bapps._support.errors import BappsError, check_version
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


class _Versioned(BaseModel):
    format_version: int = FORMAT_VERSION


class Ledger(_Versioned):
    license: str | None = None
    hdf5: bool = False
    files: dict[str, Content] = {}

    @classmethod
    def parse(cls, text: bytes) -> Self:
        try:
            version = _Versioned.model_validate_json(text).format_version
            check_version(Path(LEDGER_FILE), version, FORMAT_VERSION)
            return cls.model_validate_json(text)
        except ValidationError as error:
            raise BappsError(
                f"the repository's {LEDGER_FILE} is damaged: restore it from its history"
            ) from error

    def wrote(self, file: RepoFile) -> bool:
        """Whether the file is ours, and nobody has changed it since."""
        if (written := self.files.get(file.path)) is None:
            return False
        # Xet-only repositories list no hash that can be computed here.
        return written.size == file.size if file.xet_hash and not file.lfs else written.is_in(file)
