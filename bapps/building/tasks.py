"""Dividing a record's rows into tasks. A task writes one shard for each subset of its pool."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bapps._support.parts import in_parts
from bapps.store.record import Record, Segment
from bapps.store.subsets import row_name

_MOST_PIXELS = 2048 * 64 * 64
_LEAST_ROWS = 256
_MOST_SOURCES = 64
_LEAST_TASKS = 16
_MOST_SUBSETS = 32
"""A task holds a file open for each of its subsets, and a process may be allowed only 256."""


class Task(NamedTuple):
    """The rows of some sources; or, if one source has too many, a part of its rows."""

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

    def stem(self, segment: Segment) -> str:
        """A shard is named after its first row."""
        return row_name(self.rows(segment)[0][0])


def tasks_of(record: Record) -> Iterator[Task]:
    """The same tasks whatever the number of workers, so that any run can resume any other."""
    for number, added in enumerate(record.rounds):
        for pool in sorted({record.designs[segment.subset].pool for segment in added.segments}):
            segments = [s for s in added.segments if record.designs[s.subset].pool == pool]
            subsets = tuple(segment.subset for segment in segments)
            slots, rows = segments[0].slots, sum(s.stop - s.start for s in segments)
            size = max(record.designs[segment.subset].size for segment in segments)
            per_task = max(1, min(_MOST_PIXELS // size**2, max(_LEAST_ROWS, rows // _LEAST_TASKS)))
            group = max(1, min(per_task * slots // rows, _MOST_SOURCES, slots // _LEAST_TASKS))
            parts = math.ceil(rows / slots / per_task)
            for first in range(0, slots, group):
                for part in range(parts):
                    sources = range(first, min(first + group, slots))
                    for some in in_parts(subsets, _MOST_SUBSETS):
                        task = Task(number, pool, sources, part, parts, some)
                        if task.segments(record):
                            yield task
