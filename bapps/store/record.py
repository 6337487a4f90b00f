"""A dataset's record: with the same files, under any names, it regenerates every row.

It grows with the number of photos and of extensions, never with the number of rows.
"""

import json
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel


class Source(BaseModel):
    """What references are cut from: a photo, a ground-truth image, or a moment of a clip."""

    name: str
    """Its path below the folder that it was found in."""
    sha256: str
    others: dict[str, str] = {}
    """The hashes of each method's output, or of the frames `before` and `after`."""
    frame: int | None = None
    """Its place in a video."""
    signature: str | None = None
    """Known once it was decoded: see `bapps.photos.likeness`."""
    unusable: str | None = None
    """Why it was passed over. The next source of its pool serves its rows."""

    @property
    def key(self) -> str:
        return self.key_of(self.sha256, self.frame)

    @property
    def hashes(self) -> tuple[str, ...]:
        """Of every file that it is decoded from."""
        return self.sha256, *self.others.values()

    @staticmethod
    def key_of(sha256: str, frame: int | None) -> str:
        return sha256 if frame is None else f"{sha256}@{frame}"


class Pool(BaseModel):
    """Sources in a fixed order, which is only ever appended to."""

    split: str
    sources: list[Source] = []


class Design(BaseModel):
    """What decides a subset's pixels, beside the seed and the sources."""

    pool: str
    """The split's name, for photos. A subset with sources of its own has a pool of its own name."""
    size: int
    margin: int
    distortion: Any = None
    interpolation: list[str] | None = None


class Segment(BaseModel):
    """Rows `start` to `stop` of a subset, which take turns on the pool's first `slots` sources."""

    subset: str
    start: int
    stop: int
    slots: int
    offset: int

    def rows_of(self, slot: int) -> range:
        return range(
            self.start + (slot - self.offset - self.start) % self.slots, self.stop, self.slots
        )


class Round(BaseModel):
    """The rows that one run added."""

    segments: list[Segment]
    libraries: dict[str, str]


class Record(BaseModel):
    seed: int
    max_side: int | None = None
    splits: dict[str, float] = {}
    designs: dict[str, Design] = {}
    pools: dict[str, Pool] = {}
    rounds: list[Round] = []

    def segments(self, subset: str | None = None) -> list[Segment]:
        every = (segment for added in self.rounds for segment in added.segments)
        return [segment for segment in every if subset in (None, segment.subset)]

    def rows(self, subset: str) -> int:
        return sum(segment.stop - segment.start for segment in self.segments(subset))

    def sources(self) -> Iterator[tuple[Pool, Source]]:
        return ((pool, source) for pool in self.pools.values() for source in pool.sources)

    def is_moving(self, pool: str) -> bool:
        return pool in self.designs and self.designs[pool].interpolation is not None

    def differences(self, asked: "Record") -> Iterator[str]:
        """The settings that would change existing rows."""
        yield from _differences("seed", self.seed, asked.seed)
        yield from _differences("max_side", self.max_side, asked.max_side)
        for name in sorted(self.designs.keys() & asked.designs.keys()):
            old, new = (record.designs[name].model_dump(mode="json") for record in (self, asked))
            yield from _differences(name, old, new)


def _differences(where: str, old: Any, new: Any) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _differences(f"{where}.{key}", old.get(key), new.get(key))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for position, pair in enumerate(zip(old, new, strict=True)):
            yield from _differences(f"{where}[{position}]", *pair)
    elif old != new:
        yield f"{where} was {_brief(old)}, and is now {_brief(new)}"


def _brief(value: Any) -> str:
    text = "unset" if value is None else json.dumps(value)
    return text if len(text) <= 60 else text[:57] + "..."
