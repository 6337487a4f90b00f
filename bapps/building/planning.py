"""Planning new rows: which source each is cut from, and which task makes it."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bapps._support.errors import BappsError
from bapps._support.parts import in_parts
from bapps.building.request import Request
from bapps.building.sources.dividing import SHARED_FRAME_ADVICE
from bapps.building.sources.hashing import Scan
from bapps.store.record import Design, Pool, Record, Round, Segment
from bapps.store.subsets import split_of

_MOST_TASK_PIXELS = 2048 * 64 * 64
_LEAST_TASK_ROWS = 256
_MOST_TASK_SOURCES = 64
_LEAST_TASKS = 16
_MOST_TASK_SUBSETS = 32
"""A task holds a file open for each of its subsets, and a process may be allowed only 256."""


def starting_point(built: Record | None, request: Request) -> Record:
    """The record that this run adds to: the folder's own, or a longer one being regenerated."""
    stored = {name: built.rows(name) for name in built.designs} if built else {}
    rows = {
        name: max(request.rows.get(name, 0), stored.get(name, 0)) for name in request.record.designs
    }
    asked = request.record.up_to(rows)
    if built is None:
        return asked
    is_longer = any(asked.rows(name) > stored.get(name, 0) for name in asked.designs)
    continues = is_longer and _continues(asked, built, stored)
    record = asked if continues else built.model_copy(deep=True)
    record.designs, record.splits = built.designs | asked.designs, built.splits | asked.splits
    return record


def _continues(longer: Record, shorter: Record, rows: dict[str, int]) -> bool:
    """Whether `longer` begins with the sources of `shorter`, and with its `rows`."""

    def keys(record: Record, pool: str) -> list[str]:
        return [source.key for source in record.pools.get(pool, Pool(split="")).sources]

    start = longer.up_to(rows)
    return all(start.segments(name) == shorter.segments(name) for name in rows) and all(
        keys(longer, name)[: len(pool.sources)] == keys(shorter, name)
        for name, pool in shorter.pools.items()
    )


def add_round(record: Record, rows: dict[str, int], libraries: dict[str, str], scan: Scan) -> None:
    """Plan the rows that each subset lacks."""
    segments = list(_segments(record, rows, scan))
    if segments:
        record.rounds.append(Round(segments=segments, libraries=libraries))


def _segments(record: Record, rows: dict[str, int], scan: Scan) -> Iterator[Segment]:
    for subset, stop in rows.items():
        start, design = record.rows(subset), record.designs[subset]
        if stop <= start:
            continue
        pool = record.pools.get(design.pool, Pool(split=""))
        segment = Segment(
            subset=subset,
            start=start,
            stop=stop,
            slots=len(pool.sources),
            offset=0,
            run=design.run,
            without=_passed_over(pool, design, scan),
        )
        if not segment.turns:
            raise BappsError(_too_few(record, subset, scan))
        if earlier := record.segments(subset):
            segment.offset = _offset_after(earlier[-1], segment)
        yield segment


def _passed_over(pool: Pool, design: Design, scan: Scan) -> list[int]:
    """The slots that give this subset no rows, so that the others share those evenly."""
    least_side = design.size / max(design.scales or [1])
    fit = {
        slot
        for slot, source in enumerate(pool.sources)
        if not source.unusable and scan.shorter_sides.get(source.sha256, least_side) >= least_side
    }
    if design.patches == "detailed":
        fit = {slot for slot in fit if not pool.sources[slot].plain} or fit
    return [slot for slot in range(len(pool.sources)) if slot not in fit]


def _offset_after(last: Segment, segment: Segment) -> int:
    """The `Segment.offset` of rows that follow those of `last`.

    With the same sources it stays, so that growing a dataset equals building it at once. If there
    are new sources, the first new row is cut from the first of those.
    """
    if (last.slots, last.without) == (segment.slots, segment.without):
        return last.offset
    return (segment.turn_of(last.slots) - segment.start // segment.run) % segment.turns


def _too_few(record: Record, subset: str, scan: Scan) -> str:
    design, split = record.designs[subset], split_of(subset)
    if design.interpolation:
        return f"{subset} has no usable clip, and each split needs its own{scan.first_skipped()}"
    if design.pool == subset:
        return f"{subset} has no usable source{scan.first_skipped()}"
    if any(not source.unusable for source in record.pools[split].sources):
        at = f", at the scale {design.scales[0]:g}," if design.scales else ""
        return (
            f"every photo of {split} is{at} smaller than the {design.size} px patches of {subset}"
        )
    if not (photos := record.photos()):
        return f"there are no usable photos{scan.first_skipped()}"
    scenes = len({photo.scene or photo.sha256 for photo in photos})
    return (
        f"too few photos: {len(photos)} usable, of {scenes} different scenes, and none is left for "
        f"{split}. A scene serves one split for good, so add photos{scan.first_skipped()}"
        + (f". {SHARED_FRAME_ADVICE}" if scenes < len(photos) or scan.has_skipped_scenes else "")
    )


class Task(NamedTuple):
    """The rows of some sources; or, if one source has too many, a part of its rows.

    It writes one shard for each of its subsets.
    """

    round: int
    pool: str
    slots: range
    part: int
    parts: int
    subsets: tuple[str, ...]

    def segments(self, record: Record) -> list[Segment]:
        every = record.rounds[self.round].segments
        return [
            segment for segment in every if segment.subset in self.subsets and self.rows(segment)
        ]

    def rows_of(self, segment: Segment, slot: int) -> Sequence[int]:
        rows = segment.rows_of(slot)
        runs = -(-len(rows) // segment.run)
        start, stop = (runs * part // self.parts for part in (self.part, self.part + 1))
        return segment.kept(rows[start * segment.run : stop * segment.run])

    def rows(self, segment: Segment) -> list[Sequence[int]]:
        return [rows for slot in self.slots if (rows := self.rows_of(segment, slot))]


def tasks_of(record: Record) -> Iterator[Task]:
    """The same tasks whatever the number of workers, so that any run can resume any other."""
    for number, added in enumerate(record.rounds):
        for pool in sorted({record.designs[segment.subset].pool for segment in added.segments}):
            segments = [s for s in added.segments if record.designs[s.subset].pool == pool]
            subsets = tuple(segment.subset for segment in segments)
            slots, rows = segments[0].slots, sum(s.stop - s.start for s in segments)
            size = max(record.designs[segment.subset].size for segment in segments)
            wanted = max(_LEAST_TASK_ROWS, rows // _LEAST_TASKS)
            per_task = max(1, min(_MOST_TASK_PIXELS // size**2, wanted))
            group = max(1, min(per_task * slots // rows, _MOST_TASK_SOURCES, slots // _LEAST_TASKS))
            parts = math.ceil(rows / slots / per_task)
            for first in range(0, slots, group):
                for part in range(parts):
                    sources = range(first, min(first + group, slots))
                    for some in in_parts(subsets, _MOST_TASK_SUBSETS):
                        task = Task(number, pool, sources, part, parts, some)
                        if task.segments(record):
                            yield task
