"""Paths as users give them, writing a file whole or not at all, and hashing."""

import hashlib
import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import xxhash

PARTIAL = ".partial"

AnyPath = str | os.PathLike[str]
AnyPaths = AnyPath | Sequence[AnyPath]


def as_path(given: AnyPath) -> Path:
    """A path as a user may pass it, with `~` expanded."""
    # Path.expanduser would raise on an unknown user, where this leaves the path as it is.
    return Path(os.path.expanduser(given))  # noqa: PTH111


def as_paths(given: AnyPaths) -> list[Path]:
    """Like `as_path`, for one path or several."""
    many = [given] if isinstance(given, str | os.PathLike) else given
    return [as_path(path) for path in many]


def partial_beside(path: Path) -> Path:
    """A new hidden name under which to write `path`."""
    return path.with_name(f".{secrets.token_hex(6)}{PARTIAL}")


@contextmanager
def atomic(path: Path, *, sync: bool = True) -> Iterator[Path]:
    """Yield a path to write to. It replaces `path` only if the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = partial_beside(path)
    try:
        yield partial
        if sync:
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str, *, sync: bool = True) -> None:
    with atomic(path, sync=sync) as partial:
        partial.write_text(text, encoding="utf-8")


def xxh128_of(path: Path) -> str:
    """As `xxhsum -H2` gives it. It notices damage as surely as SHA-256, and is quicker."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def short_hash(text: str, digits: int) -> str:
    """The first hex digits of a text's SHA-256, as a name for it."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:digits]
