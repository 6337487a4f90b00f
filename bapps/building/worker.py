"""What a worker process runs, on this machine or in a cluster."""

import functools
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from pydantic import BaseModel

import distortions
from bapps._support.errors import BappsError
from bapps.building.leakage import OtherSplits
from bapps.building.request import use_weights_of
from bapps.building.rows import RowMaker, area_cut
from bapps.building.scenes import Scene, open_scene
from bapps.building.tasks import Task, row_name
from bapps.store.index import Shard
from bapps.store.record import Record, Source
from bapps.store.shards import write_shard


class Job(BaseModel):
    """All that tasks share. Workers read it from the output folder, once."""

    record: Record
    paths: dict[str, str]


class Receipt(BaseModel):
    """What a task wrote, by subset, and the sources that it was first to decode, by slot."""

    shards: dict[str, Shard] = {}
    examined: dict[int, Source] = {}


def survey(source: Source, paths: dict[str, str], max_side: int | None, moving: bool) -> Source:
    """The source, with its signature or the reason that it is unusable."""
    try:
        source.signature = open_scene(source, paths, max_side, moving=moving, rough=True).examine()
    except BappsError as error:
        source.unusable = str(error)
    return source


def run_task(
    root: Path, job_file: Path, operators: Sequence[type[distortions.Operator]], task: Task
) -> Receipt:
    for operator in operators:
        distortions.register(operator)
    shared = _load(root, job_file)
    record, receipt = shared.job.record, Receipt()
    segments = task.segments(record)
    sources = record.pools[task.pool].sources[: segments[0].slots]
    scenes = _Scenes(shared, task.pool, sources, receipt)
    with ExitStack() as shards:
        writers, makers = {}, {}
        for segment in segments:
            subset, design = segment.subset, record.designs[segment.subset]
            names = [row_name(row) for rows in task.rows(segment) for row in rows]
            writers[subset] = writer = shards.enter_context(
                write_shard(root, subset, task.stem(segment), names, design.size)
            )
            distortion = shared.distortion(subset) if design.distortion is not None else None
            makers[subset] = RowMaker(record.seed, subset, design, distortion, writer, scenes.open)
        for slot in task.slots:
            work = {s.subset: rows for s in segments if (rows := task.rows_of(s, slot))}
            if work:
                designs = [(record.designs[subset], len(rows)) for subset, rows in work.items()]
                scene = scenes.serving(slot, max(design.size for design, _ in designs))
                scene.expect(sum(area_cut(rows, design.size) for design, rows in designs))
                for subset, rows in work.items():
                    makers[subset].add(rows, scene)
                del scene  # Or two photos would be in memory at once.
        for maker in makers.values():
            maker.flush()
    receipt.shards = {subset: writer.shard for subset, writer in writers.items()}
    return receipt


class _Shared:
    """What a worker keeps from task to task."""

    def __init__(self, job: Job) -> None:
        self.job = job
        record = job.record
        self.other_splits = functools.cache(functools.partial(OtherSplits, record))
        self.distortion = functools.cache(
            lambda subset: distortions.from_spec(record.designs[subset].distortion)
        )


@functools.lru_cache(maxsize=1)
def _load(root: Path, job_file: Path) -> _Shared:
    use_weights_of(root)
    return _Shared(Job.model_validate_json(job_file.read_bytes()))


class _Scenes:
    """Opens a pool's sources, one at a time."""

    def __init__(self, shared: _Shared, pool: str, sources: list[Source], receipt: Receipt) -> None:
        self._shared, self._job, self._sources, self._receipt = shared, shared.job, sources, receipt
        self._pool = pool
        self._latest: Scene | None = None

    def open(self, source: Source) -> Scene:
        if self._latest is None or self._latest.source is not source:
            record, self._latest = self._job.record, None
            self._latest = open_scene(
                source, self._job.paths, record.max_side, moving=record.is_moving(self._pool)
            )
        return self._latest

    def serving(self, slot: int, size: int) -> Scene:
        """The slot's source or, if that proves unusable, the next one that is not."""
        for step in range(len(self._sources)):
            place = (slot + step) % len(self._sources)
            source = self._sources[place]
            if source.signature is None and source.unusable is None:
                self._examine(place)
            if self._receipt.examined.get(place, source).unusable is None:
                return self._large_enough(source, size)
        last = self._receipt.examined.get(place, source)
        raise BappsError(
            f"too few photos: none is usable for {self._pool} ({last.name}: {last.unusable})"
        )

    def _examine(self, place: int) -> None:
        source = self._sources[place]
        if place not in self._receipt.examined:
            try:
                signature = self.open(source).examine()
                reason = self._shared.other_splits(self._pool).objection(signature)
            except BappsError as error:
                reason = str(error)
            found = {"unusable": reason} if reason else {"signature": signature}
            self._receipt.examined[place] = source.model_copy(update=found)

    def _large_enough(self, source: Source, size: int) -> Scene:
        scene = self.open(source)
        if min(scene.photo.width, scene.photo.height) < size:
            raise BappsError(
                f"{source.name} is part of this dataset, and smaller than the new patches of "
                f"{size} px: build those into another folder"
            )
        return scene
