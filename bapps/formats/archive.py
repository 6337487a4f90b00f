"""A `.tar.gz` of the official layout, read once from start to end."""

import functools
import gzip
import lzma
import tarfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from bapps._support.console import progress
from bapps._support.errors import BappsError
from bapps._support.own_folders import EXPORT_FILE, EXPORT_MARK
from bapps.formats.official import PARTS, OfficialLayout, by_subset, subset_named_after
from bapps.formats.reader import Incoming, stamp_of

SUFFIXES = (".tar.gz", ".tgz", ".tar", ".tar.bz2", ".tar.xz")
MOST_MEMBER_BYTES = 256 * 2**20


class DamagedArchive(BappsError):
    pass


class Archive(OfficialLayout):
    """No member is ever written under its own name: the bytes go to the catalogue."""

    def subsets(self) -> list[str]:
        return list(self._groups)

    def read(self, subset: str) -> Incoming:
        return self.incoming(self._groups[subset], subset)

    def stamp(self, subset: str) -> str:
        return self.listing_stamp()

    def listing_stamp(self) -> str:
        return stamp_of([self.path])

    @functools.cached_property
    def _groups(self) -> dict[str, str]:
        parts: dict[str, set[str]] = defaultdict(set)
        for member, data in _members(self.path):
            if member.name.rpartition("/")[2] == EXPORT_FILE and EXPORT_MARK in data:
                raise BappsError(f"{self.path} holds an export: unpack it, and import the folder")
            if not member.isdir() and (place := self._place_of(member.name)):
                parts[place[0]].add(place[1])
                self._take(place, member, data)
        found = (
            (subset_named_after(self._folders_of(group), held), group)
            for group, held in parts.items()
            if held & {"p0", "p1"}
        )
        return by_subset(found, self.path)

    def _folders_of(self, group: str) -> list[str]:
        """An archive that starts inside a subset lends it its own name."""
        return [self.path.name.partition(".")[0], *Path(group).relative_to(self.path).parts]

    def _place_of(self, member: str) -> tuple[str, str, str] | None:
        """A member's group, part and file name, if it belongs to a subset."""
        names = [name for name in member.split("/") if name not in ("", ".")]
        is_hidden = any(name.startswith((".", "__MACOSX")) for name in names)
        if is_hidden or len(names) < 2 or names[-2] not in PARTS:
            return None
        return "/".join([self.path.as_posix(), *names[:-2]]), names[-2], names[-1]

    def _take(self, place: tuple[str, str, str], member: tarfile.TarInfo, data: bytes) -> None:
        group, part, file = place
        origin = f"{member.name} in {self.path}"
        if member.isfile():
            self.add(group, part, file, data, origin)
        elif member.islnk() and (content := self._earlier(member.linkname)) is not None:
            self.context.catalog.add(group, file.rpartition(".")[0], part, content, origin)
        else:
            self.skip(group, f"{part}/{file}", "not a plain file")

    def _earlier(self, member: str) -> object:
        """What a hard link stands for: tar stores one for a file that it has met before."""
        if place := self._place_of(member):
            group, part, file = place
            return self.context.catalog.row(group, file.rpartition(".")[0]).get(part, ("", None))[1]
        return None


def _members(path: Path) -> Iterator[tuple[tarfile.TarInfo, bytes]]:
    """Each member, with its bytes if it is a plain file."""
    shown = 0
    try:
        with (
            path.open("rb") as file,
            tarfile.open(fileobj=file, errors="replace") as archive,
            progress(f"Reading {path.name} (MB)", path.stat().st_size // 10**6) as advance,
        ):
            while member := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]  # It would keep them all.
                if member.size > MOST_MEMBER_BYTES:
                    limit = f"{MOST_MEMBER_BYTES >> 20} MiB"
                    raise BappsError(f"{member.name} in {path} is over the limit of {limit}")
                content = archive.extractfile(member) if member.isfile() else None
                yield member, content.read() if content else b""
                if (megabytes := file.tell() // 10**6) > shown:
                    advance(megabytes - shown)
                    shown = megabytes
            # tarfile takes a damaged header for the end, and stops short of gzip's checksum.
            while rest := archive.fileobj.read(2**20):
                if rest.strip(b"\0"):
                    raise tarfile.ReadError("a header is unreadable")
    except (tarfile.TarError, gzip.BadGzipFile, EOFError, zlib.error, lzma.LZMAError) as error:
        raise DamagedArchive(
            f"{path} is damaged, cut short or not a tar archive: download it again"
        ) from error
