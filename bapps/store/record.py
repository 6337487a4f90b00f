"""A dataset's record: with the same files, under any names, it regenerates every row.

It grows with the number of photos and of extensions, never with the number of rows.
"""

import json
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, Self

from pydantic import BaseModel, field_serializer

NEWEST_DEFAULTS = 2
RECORD_SETTINGS = ("seed", "max_side", "white", "group_scenes")
"""The keys of a manifest that hold for all of a dataset, and can never change."""
Aligned = Literal["colour", "colour and border"]


class Source(BaseModel):
    """What references are cut from: a photo, a ground-truth image, or a moment of a clip."""

    name: str
    """Its path below the folder that it was found in."""
    sha256: str
    others: dict[str, str] = {}
    """The hashes of each method's output, or of the frames `before` and `after`."""
    aligned: Aligned | None = None
    """In which respects the outputs are matched to their truth: see `bapps.photos.aligning`."""
    frame: int | None = None
    """Its place in a video."""
    signature: str | None = None
    """What it looks like: see `bapps.photos.signatures`. It never leaves the machine."""
    scene: str | None = None
    """Shared by the sources that show the same thing. They all serve one split."""
    plain: bool = False
    """Every patch of it is blank. Detailed subsets skip it, unless its whole pool is plain."""
    grey: bool = False
    """It has no colour."""
    unusable: str | None = None
    """Why it gives no rows. If it is already in a pool, its rows come from the next source."""

    @property
    def key(self) -> str:
        return self.key_of(self.sha256, self.frame)

    @property
    def has_landmarks(self) -> bool:
        """Whether its signature can match a crop or a burst. Those of format version 1 cannot."""
        return "." in (self.signature or "")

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


PatchChoice = Literal["detailed", "uniform"]
"""Scales and boxes with the detail of real BAPPS, or boxes anywhere at the photo's own size."""


class Design(BaseModel):
    """What decides a subset's pixels, beside the seed and the sources."""

    pool: str
    """The split's name, for photos. A subset with sources of its own has a pool of its own name."""
    size: int
    margin: int
    distortion: Any = None
    interpolation: list[str] | None = None
    patches: PatchChoice = "uniform"
    """Records of format version 1 lack this key, and all their patches are uniform."""
    scales: list[float] | None = None
    """The only scales of detailed patches, the largest first. Else each photo's size decides."""
    grey: bool = False
    """Whether the photo is made grey before it is distorted, and each side afterwards."""
    run: int = 1
    """How many consecutive rows share a photo, and one result of a model that sees it whole."""
    weights: list[str] | None = None
    """The hashes of the files in the dataset's `weights/` that it needs."""
    wording: str | None = None
    """A hash of the subset's manifest table. While that is unchanged, this design is kept."""

    @property
    def box_settings(self) -> tuple[Any, ...]:
        """Equal for the designs that choose among the same boxes of a photo."""
        return self.size, self.margin, *(self.scales or ())


class Segment(BaseModel):
    """Rows `start` to `stop` of a subset, spread evenly over the pool's first `slots` sources.

    A slot is a source's position in its pool.
    """

    subset: str
    start: int
    stop: int
    slots: int
    offset: int
    """Row `n` is cut from source `(n // run + offset) % turns`, among those that get rows."""
    run: int = 1
    """How many consecutive rows go to one source: see `Design.run`."""
    without: list[int] = []
    """The slots that get no rows, in rising order."""
    only: frozenset[int] | None = None
    """The rows that exist, if the dataset is a selection from another."""

    @field_serializer("only")
    def _in_order(self, only: frozenset[int] | None) -> list[int] | None:
        return None if only is None else sorted(only)

    @property
    def turns(self) -> int:
        """How many sources share the rows."""
        return self.slots - len(self.without)

    @property
    def count(self) -> int:
        """How many of its rows exist."""
        return len(self.kept(range(self.start, self.stop)))

    def turn_of(self, slot: int) -> int:
        """How many of the slots before this one get rows."""
        return slot - bisect_left(self.without, slot)

    def slot_of(self, row: int) -> int:
        """The slot whose source a row is cut from."""
        turn = (row // self.run + self.offset) % self.turns
        return bisect_left(range(self.slots), turn + 1, key=lambda slot: self.turn_of(slot + 1))

    def rows_of(self, slot: int) -> Sequence[int]:
        """The rows that are cut from a slot's source, before `kept` selects from them."""
        turn = self.turn_of(slot)
        if turn == self.turn_of(slot + 1):
            return range(0)
        first_run = self.start // self.run
        first_run += (turn - self.offset - first_run) % self.turns
        starts = range(first_run * self.run, self.stop, self.turns * self.run)
        if self.run == 1:
            return starts
        rows = (row for start in starts for row in range(start, start + self.run))
        return [row for row in rows if self.start <= row < self.stop]

    def kept(self, rows: Sequence[int]) -> Sequence[int]:
        if self.only is None:
            return rows
        return [row for row in rows if row in self.only] if self.only else []


class Round(BaseModel):
    """The rows that one run added."""

    segments: list[Segment]
    libraries: dict[str, str]


class Record(BaseModel):
    seed: int
    defaults: int = 1
    """The format version that the dataset was begun in, whose defaults it keeps."""
    max_side: int | None = None
    white: int | None = None
    """The sample that stands for white in 16-bit files, if it is not 65,535."""
    group_scenes: bool = True
    """If false, each file is a scene of its own, whatever it looks like."""
    splits: dict[str, float] = {}
    designs: dict[str, Design] = {}
    pools: dict[str, Pool] = {}
    rounds: list[Round] = []

    def segments(self, subset: str | None = None) -> list[Segment]:
        every = (segment for added in self.rounds for segment in added.segments)
        return [segment for segment in every if subset in (None, segment.subset)]

    def rows(self, subset: str) -> int:
        """How many rows of a subset were drawn. A selection holds fewer."""
        return max((segment.stop for segment in self.segments(subset)), default=0)

    def count(self, subset: str) -> int:
        """How many rows of a subset exist."""
        return sum(segment.count for segment in self.segments(subset))

    def up_to(self, rows: Mapping[str, int]) -> Self:
        """A copy with only these subsets, and no more than their first so many rows."""
        record = self.model_copy(deep=True)
        record.designs = {name: design for name, design in record.designs.items() if name in rows}
        for added in record.rounds:
            for segment in added.segments:
                segment.stop = min(segment.stop, rows.get(segment.subset, 0))
            added.segments = [segment for segment in added.segments if segment.start < segment.stop]
        record.rounds = [added for added in record.rounds if added.segments]
        return record

    def sources(self) -> Iterator[tuple[Pool, Source]]:
        return ((pool, source) for pool in self.pools.values() for source in pool.sources)

    def sources_of(self, subsets: Iterable[str]) -> Iterator[Source]:
        pools = sorted({self.designs[subset].pool for subset in subsets})
        return (source for pool in pools for source in self.pools[pool].sources)

    def photos(self) -> list[Source]:
        """The usable photos of all splits."""
        pools = (pool for name, pool in self.pools.items() if name in self.splits)
        return [source for pool in pools for source in pool.sources if not source.unusable]

    def is_moving(self, pool: str) -> bool:
        return pool in self.designs and self.designs[pool].interpolation is not None

    def differences(self, asked: "Record") -> Iterator[str]:
        """The settings that would change existing rows."""
        for key in RECORD_SETTINGS:
            yield from _differences(key, getattr(self, key), getattr(asked, key))
        for name in sorted(self.designs.keys() & asked.designs.keys()):
            designs = self.designs[name], asked.designs[name]
            old, new = (
                design.model_dump(mode="json", exclude={"weights", "wording"}) for design in designs
            )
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
