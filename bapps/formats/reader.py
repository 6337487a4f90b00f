"""What the reader of every format gives to an import."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from bapps.formats.catalog import Catalog
from bapps.formats.resampling import Decode, Resampling
from bapps.store.index import Index, Shard, Skipped, Subset
from bapps.store.labels import Labels


@dataclass(frozen=True)
class ImportContext:
    """The catalogue, the scratch folder and the options that the readers of one import share."""

    catalog: Catalog
    scratch: Path
    resampling: Resampling = field(default_factory=Resampling)
    min_votes: int | None = None
    choice_is_worse: bool = False
    workers: int | None = None


@dataclass
class Incoming:
    """A subset that has been read, and is not yet in the dataset."""

    group: str
    """Where its rows are in the catalogue."""
    names: list[str]
    entry: Subset
    """Its entry in the index, as yet without shards."""
    decode: Decode
    labels: dict[str, Labels]
    skipped: list[Skipped] = field(default_factory=list)
    """With paths that start inside the subset's folder."""
    written: dict[str, Shard] = field(default_factory=dict)
    """Its shards, by the name of their first row, if they were written as the rows came."""


class Reader(ABC):
    manifest: Index | None = None
    """The index of the dataset that this source was exported from."""

    @abstractmethod
    def read(self, subset: str) -> Incoming: ...

    def subsets(self) -> list[str]:
        """The subsets that the source holds."""
        return []

    def stamp(self, subset: str) -> str:
        """Text that changes whenever the subset does, and is quick to get. The cache goes by it."""
        return ""

    def listing_stamp(self) -> str | None:
        """Likewise for `subsets`, where asking for them is slow."""
        return None

    def weights(self) -> Iterator[Path]:
        """The generators' files that `manifest` needs. Each may last only until the next."""
        return iter(())


def stamp_of(paths: Iterable[str | Path]) -> str:
    """A hash of the files' names, sizes and times, in any order."""
    total = 0
    for path in paths:
        try:
            stat = os.stat(path)  # noqa: PTH116 (making a Path of each of 600,000 files is slow)
        except FileNotFoundError:
            continue
        facts = f"{path} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
        total += int.from_bytes(hashlib.blake2b(os.fsencode(facts), digest_size=16).digest())
    return f"{total:x}"
