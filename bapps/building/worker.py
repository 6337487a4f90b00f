"""What a worker process runs to make rows, on this machine or in a cluster."""

import functools
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from bapps._support.own_folders import WORK_FOLDER
from bapps._support.parts import in_parts
from bapps.building.drawing import RowMaker
from bapps.building.planning import Task
from bapps.building.rows import batch_size
from bapps.building.sources.boxes import Boxes
from bapps.building.sources.decoding import Picture, SourceFiles
from bapps.building.sources.examining import KEPT_FOLDER, kept_picture
from bapps.store.index import Shard
from bapps.store.record import Design, Record, Segment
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
    rows: Sequence[int]
    patches: dict[str, np.ndarray]
    provenance: list[str]


def run_task(root: Path, inputs_file: Path, task: Task) -> dict[str, Shard]:
    """Write a task's rows, and return each subset's shard."""
    build = _load(root, inputs_file)
    segments, writers = task.segments(build.record), {}
    cutter = _Cutter(build, task.pool, segments[0].slots)
    with ExitStack() as shards:
        for segment in segments:
            subset, size = segment.subset, build.record.designs[segment.subset].size
            names = [row_name(row) for rows in task.rows(segment) for row in rows]
            # A shard is named after its first row.
            writers[subset] = shards.enter_context(write_shard(root, subset, names[0], names, size))
        for slot in task.slots:
            for segment in segments:
                for batch in cutter.batches(segment, slot, task.rows_of(segment, slot)):
                    writers[segment.subset].append(batch.patches, batch.provenance)
    return {subset: writer.shard for subset, writer in writers.items()}


def draw_again(
    root: Path, inputs_file: Path, subset: str, rows: Sequence[int]
) -> Iterator[RowBatch]:
    """Some rows of a subset, by number, as `run_task` would make them now."""
    build = _load(root, inputs_file)
    for segment in build.record.segments(subset):
        cutter = _Cutter(build, build.record.designs[subset].pool, segment.slots)
        by_slot = defaultdict(list)
        for row in sorted(row for row in rows if segment.start <= row < segment.stop):
            by_slot[segment.slot_of(row)].append(row)
        for slot, some in by_slot.items():
            yield from cutter.batches(segment, slot, some)


class _Build:
    """What a worker keeps from task to task."""

    def __init__(self, root: Path, inputs: Inputs) -> None:
        self.record, self.files = inputs.record, SourceFiles.of(inputs.record, inputs.paths)
        self.kept_pictures = root / WORK_FOLDER / KEPT_FOLDER
        self.maker = functools.cache(self._maker)

    def _maker(self, subset: str) -> RowMaker:
        design = self.record.designs[subset]
        distortion = None if design.distortion is None else from_stored_spec(design.distortion)
        return RowMaker(self.record.seed, subset, design, distortion)


@functools.lru_cache(maxsize=1)
def _load(root: Path, inputs_file: Path) -> _Build:
    return _Build(root, Inputs.model_validate(json.loads(inputs_file.read_bytes())))


class _Cutter:
    """Makes rows from the first `slots` sources of a pool, with one of them open at a time."""

    def __init__(self, build: _Build, pool: str, slots: int) -> None:
        self._build, self._is_moving = build, build.record.is_moving(pool)
        self._sources = build.record.pools[pool].sources[:slots]
        self._latest: Picture | None = None
        self._blank: set[tuple[int, tuple]] = set()

    def batches(self, segment: Segment, slot: int, rows: Sequence[int]) -> Iterator[RowBatch]:
        maker = self._build.maker(segment.subset)
        step = max(batch_size(maker.design.size) // segment.run, 1) * segment.run
        for some in in_parts(rows, step):
            yield RowBatch(some, *maker.make(some, self._pictures(slot, maker.design, len(rows))))

    def _pictures(self, slot: int, design: Design, rows: int) -> Iterator[tuple[Picture, Boxes]]:
        """Pictures for a slot's rows: its own, then the next ones; last its own, even if blank."""
        own = self._first_usable(slot)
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
        source = self._sources[slot]
        if self._latest is None or self._latest.source is not source:
            self._latest = None  # Or two photos would be in memory at once.
            self._latest = self._build.files.open(source, is_moving=self._is_moving)
            if not self._is_moving and (kept := kept_picture(self._build.kept_pictures, source)):
                self._latest.adopt(kept)
        return self._latest

    def _fits(self, slot: int, design: Design) -> bool:
        return min(self._open(slot).scales(design)[0].size) >= design.size

    def _shows_something(self, slot: int, design: Design) -> bool:
        key = slot, design.box_settings
        if key in self._blank or self._sources[slot].unusable or not self._fits(slot, design):
            return False
        if not self._open(slot).detailed_boxes(design).show_something:
            self._blank.add(key)
        return key not in self._blank

    def _first_usable(self, slot: int) -> int:
        """The slot itself or, if its source is unusable, the next one that is not."""
        count = len(self._sources)
        slots = ((slot + step) % count for step in range(count))
        return next(other for other in slots if not self._sources[other].unusable)
