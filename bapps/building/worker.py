"""What a worker process runs, on this machine or in a cluster."""

import functools
import json
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from pydantic import BaseModel

import distortions
from bapps._support.errors import BappsError
from bapps.building.drawing import Boxes, RowMaker
from bapps.building.leakage import OtherSplits
from bapps.building.parcel import unpack_user_code
from bapps.building.pictures import Picture, open_picture
from bapps.building.request import use_weights_of
from bapps.building.rows import batch_size
from bapps.building.tasks import Task, row_name
from bapps.store.index import Shard
from bapps.store.record import Design, Record, Source
from bapps.store.shards import write_shard

_MOST_STAND_INS = 8
"""How many sources are tried for a row, its own included."""


class Inputs(BaseModel):
    """All that tasks share. Workers read it from the output folder, once."""

    record: Record
    paths: dict[str, str]

    def to_json(self) -> str:
        # Unlike pydantic, `json` keeps a path that is not UTF-8.
        return json.dumps({"record": self.record.model_dump(mode="json"), "paths": self.paths})


class Receipt(BaseModel):
    """What a task wrote, by subset, and the sources that it was first to decode, by slot."""

    shards: dict[str, Shard] = {}
    examined: dict[int, Source] = {}


def survey(source: Source, paths: dict[str, str], max_side: int | None, moving: bool) -> Source:
    """The source, with its signature or the reason that it is unusable."""
    try:
        source.signature = open_picture(source, paths, max_side, moving=moving).examine()
    except BappsError as error:
        source.unusable = str(error)
    return source


def run_task(root: Path, inputs_file: Path, user_code: bytes, task: Task) -> Receipt:
    unpack_user_code(user_code)
    shared = _load(root, inputs_file)
    record, receipt = shared.inputs.record, Receipt()
    segments = task.segments(record)
    sources = record.pools[task.pool].sources[: segments[0].slots]
    pictures = _Pictures(shared, task.pool, sources, receipt)
    with ExitStack() as shards:
        writers = {}
        for segment in segments:
            subset, size = segment.subset, record.designs[segment.subset].size
            names = [row_name(row) for rows in task.rows(segment) for row in rows]
            writers[subset] = shards.enter_context(
                write_shard(root, subset, task.stem(segment), names, size)
            )
        for slot in task.slots:
            for segment in segments:
                maker, rows = shared.maker(segment.subset), task.rows_of(segment, slot)
                step = max(batch_size(maker.design.size) // segment.run, 1) * segment.run
                for start in range(0, len(rows), step):
                    offers = pictures.offers(slot, maker.design, len(rows))
                    writers[segment.subset].append(*maker.make(rows[start : start + step], offers))
    receipt.shards = {subset: writer.shard for subset, writer in writers.items()}
    return receipt


class _Shared:
    """What a worker keeps from task to task."""

    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs
        self.other_splits = functools.cache(functools.partial(OtherSplits, inputs.record))
        self.maker = functools.cache(self._maker)

    def _maker(self, subset: str) -> RowMaker:
        design = self.inputs.record.designs[subset]
        distortion = None if design.distortion is None else distortions.from_spec(design.distortion)
        return RowMaker(self.inputs.record.seed, subset, design, distortion)


@functools.lru_cache(maxsize=1)
def _load(root: Path, inputs_file: Path) -> _Shared:
    use_weights_of(root)
    return _Shared(Inputs.model_validate(json.loads(inputs_file.read_bytes())))


class _Pictures:
    """Opens a pool's sources, one at a time."""

    def __init__(self, shared: _Shared, pool: str, sources: list[Source], receipt: Receipt) -> None:
        self._shared, self._pool, self._sources, self._receipt = shared, pool, sources, receipt
        self._latest: Picture | None = None
        self._blank: set[tuple[int, int, int]] = set()

    def offers(self, slot: int, design: Design, rows: int) -> Iterator[tuple[Picture, Boxes]]:
        """Where to cut a slot's rows, best first: its source, then the next ones that show more."""
        own = self._serving(slot)
        if not self._fits(own, design):
            raise BappsError(
                f"{self._sources[own].name} is part of this dataset, and smaller than the new "
                f"patches of {design.size} px: build those into another folder"
            )
        if design.patches == "uniform":
            self._open(own).expect(rows, design)
            yield self._open(own), self._open(own).uniform_boxes(design)
        for step in range(min(_MOST_STAND_INS, len(self._sources))):
            other = (own + step) % len(self._sources)
            if self._shows_something(other, design):
                yield self._open(other), self._open(other).detailed_boxes(design)
        if not self._shows_something(own, design):
            yield self._open(own), self._open(own).detailed_boxes(design)

    def _open(self, slot: int) -> Picture:
        source, inputs = self._sources[slot], self._shared.inputs
        if self._latest is None or self._latest.source is not source:
            self._latest = None  # Or two photos would be in memory at once.
            moving = inputs.record.is_moving(self._pool)
            self._latest = open_picture(source, inputs.paths, inputs.record.max_side, moving=moving)
        return self._latest

    def _fits(self, slot: int, design: Design) -> bool:
        largest = self._open(slot).scales(design)[0]
        return min(largest.width, largest.height) >= design.size

    def _shows_something(self, slot: int, design: Design) -> bool:
        key = slot, design.size, design.margin
        if key in self._blank or self._why_unusable(slot) or not self._fits(slot, design):
            return False
        if not self._open(slot).detailed_boxes(design).show_something:
            self._blank.add(key)
        return key not in self._blank

    def _serving(self, slot: int) -> int:
        """The slot itself or, if its source is unusable, the next one that is not."""
        for step in range(len(self._sources)):
            other = (slot + step) % len(self._sources)
            if not (reason := self._why_unusable(other)):
                return other
        raise BappsError(
            f"too few photos: none is usable for {self._pool} "
            f"({self._sources[other].name}: {reason})"
        )

    def _why_unusable(self, slot: int) -> str | None:
        source, examined = self._sources[slot], self._receipt.examined
        if source.signature is None and source.unusable is None and slot not in examined:
            try:
                signature = self._open(slot).examine()
                reason = self._shared.other_splits(self._pool).objection(signature)
            except BappsError as error:
                reason = str(error)
            found = {"unusable": reason} if reason else {"signature": signature}
            examined[slot] = source.model_copy(update=found)
        return examined.get(slot, source).unusable
