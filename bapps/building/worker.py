"""What a worker process runs, on this machine or in a cluster."""

import functools
import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from bapps._support.own_folders import WORK_FOLDER
from bapps._support.parts import in_parts
from bapps.building.boxes import Boxes
from bapps.building.drawing import RowMaker
from bapps.building.plugins import unpack_user_code
from bapps.building.request import use_weights_of
from bapps.building.rows import batch_size
from bapps.building.sources.decoding import Picture, open_picture
from bapps.building.sources.examining import KEPT_FOLDER, kept_picture
from bapps.building.tasks import Task
from bapps.store.index import Shard
from bapps.store.record import Design, Record, Source
from bapps.store.shards import write_shard
from bapps.store.subsets import row_name
from distortions.spec import from_stored_spec

_MOST_STAND_INS = 8
"""How many sources are tried for a row, its own included."""


class Inputs(BaseModel):
    """All that tasks share. Workers read it from the output folder, once."""

    record: Record
    paths: dict[str, str]

    def to_json(self) -> str:
        signatures = {"pools": {"__all__": {"sources": {"__all__": {"signature"}}}}}
        record = self.record.model_dump(mode="json", exclude=signatures, exclude_defaults=True)
        # Unlike pydantic, `json` keeps a path that is not UTF-8.
        return json.dumps({"record": record, "paths": self.paths})


class RowBatch(NamedTuple):
    subset: str
    rows: Sequence[int]
    patches: dict[str, np.ndarray]
    provenance: list[str]


def run_task(root: Path, inputs_file: Path, user_code: bytes, task: Task) -> dict[str, Shard]:
    """Write a task's rows, and return each subset's shard."""
    unpack_user_code(user_code)
    shared = _load(root, inputs_file)
    record, writers = shared.inputs.record, {}
    with ExitStack() as shards:
        for segment in task.segments(record):
            subset, size = segment.subset, record.designs[segment.subset].size
            names = [row_name(row) for rows in task.rows(segment) for row in rows]
            writers[subset] = shards.enter_context(
                write_shard(root, subset, task.stem(segment), names, size)
            )
        for batch in _batches(shared, task):
            writers[batch.subset].append(batch.patches, batch.provenance)
    return {subset: writer.shard for subset, writer in writers.items()}


def make_rows(root: Path, inputs_file: Path, user_code: bytes, task: Task) -> list[RowBatch]:
    """A task's rows, which must be few, without writing them."""
    unpack_user_code(user_code)
    return list(_batches(_load(root, inputs_file), task))


class _Shared:
    """What a worker keeps from task to task."""

    def __init__(self, root: Path, inputs: Inputs) -> None:
        self.inputs, self.kept_pictures = inputs, root / WORK_FOLDER / KEPT_FOLDER
        self.maker = functools.cache(self._maker)

    def _maker(self, subset: str) -> RowMaker:
        design = self.inputs.record.designs[subset]
        distortion = None if design.distortion is None else from_stored_spec(design.distortion)
        return RowMaker(self.inputs.record.seed, subset, design, distortion)


@functools.lru_cache(maxsize=1)
def _load(root: Path, inputs_file: Path) -> _Shared:
    use_weights_of(root)
    return _Shared(root, Inputs.model_validate(json.loads(inputs_file.read_bytes())))


def _batches(shared: _Shared, task: Task) -> Iterator[RowBatch]:
    record = shared.inputs.record
    segments = task.segments(record)
    pictures = _Pictures(shared, task.pool, record.pools[task.pool].sources[: segments[0].slots])
    for slot in task.slots:
        for segment in segments:
            maker, rows = shared.maker(segment.subset), task.rows_of(segment, slot)
            step = max(batch_size(maker.design.size) // segment.run, 1) * segment.run
            for some in in_parts(rows, step):
                offers = pictures.offers(slot, maker.design, len(rows))
                yield RowBatch(segment.subset, some, *maker.make(some, offers))


class _Pictures:
    """Opens a pool's sources, one at a time."""

    def __init__(self, shared: _Shared, pool: str, sources: list[Source]) -> None:
        self._shared, self._pool, self._sources = shared, pool, sources
        self._latest: Picture | None = None
        self._blank: set[tuple[int, int, int]] = set()

    def offers(self, slot: int, design: Design, rows: int) -> Iterator[tuple[Picture, Boxes]]:
        """Where to cut a slot's rows, best first: its source, then the next ones that show more."""
        own = self._serving(slot)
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
            if not moving and (kept := kept_picture(self._shared.kept_pictures, source)):
                self._latest.adopt(kept)
        return self._latest

    def _fits(self, slot: int, design: Design) -> bool:
        largest = self._open(slot).scales(design)[0]
        return min(largest.width, largest.height) >= design.size

    def _shows_something(self, slot: int, design: Design) -> bool:
        key = slot, design.size, design.margin
        if key in self._blank or self._sources[slot].unusable or not self._fits(slot, design):
            return False
        if not self._open(slot).detailed_boxes(design).show_something:
            self._blank.add(key)
        return key not in self._blank

    def _serving(self, slot: int) -> int:
        """The slot itself or, if its source is unusable, the next one that is not."""
        count = len(self._sources)
        slots = ((slot + step) % count for step in range(count))
        return next(other for other in slots if not self._sources[other].unusable)
