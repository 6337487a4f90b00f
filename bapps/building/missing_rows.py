"""Building the rows that a dataset lacks, new or lost, and entering their shards in its index."""

from concurrent.futures import Executor, Future

from bapps._support.console import progress
from bapps._support.errors import BappsError
from bapps.building.executors import Workers
from bapps.building.journal import Journal
from bapps.building.plugins import pack_user_code, source_hash
from bapps.building.proving import prove
from bapps.building.sources.finding import check_present
from bapps.building.sources.hashing import Scan
from bapps.building.tasks import Task, tasks_of
from bapps.building.versions import version_changes
from bapps.building.worker import Inputs, run_task
from bapps.store import integrity
from bapps.store.drafts import Draft
from bapps.store.index import GENERATED, Shard, Subset
from bapps.store.record import Record
from bapps.store.shards import read_layout
from bapps.store.views import NATIVE


class Filling:
    def __init__(self, draft: Draft, record: Record) -> None:
        self._draft, self._record = draft, record
        stored = {name: draft.index.subsets.get(name) for name in record.designs}
        every = [shard for subset in stored.values() if subset for shard in subset.shards]
        damaged = integrity.faults(draft.root, every)
        self._shards: dict[str, list[Shard]] = {
            name: [shard for shard in subset.shards if shard.path not in damaged] if subset else []
            for name, subset in stored.items()
        }
        self._lacking = record.model_copy(
            update={"rounds": [added.model_copy(deep=True) for added in record.rounds]}
        )
        """The record, with only the rows that no sound shard holds."""
        self._repairs = {
            name: subset
            for name, subset in stored.items()
            if subset and len(self._shards[name]) < len(subset.shards)
        }
        for name in record.designs:
            self._leave_out_stored_rows(name)

    def rows_to_build(self) -> dict[str, int]:
        counts = {name: self._lacking.count(name) for name in self._record.designs}
        return {name: count for name, count in counts.items() if count}

    def run(self, workers: Workers, scan: Scan) -> None:
        rows = self.rows_to_build()
        if not rows:
            return
        pools = sorted({self._record.designs[name].pool for name in rows})
        sources = (source for pool in pools for source in self._record.pools[pool].sources)
        check_present(sources, scan, "rows are cut from them")
        journal = Journal(self._draft, Inputs(record=self._lacking, paths=scan.paths))
        user_code, tasks = pack_user_code(self._record), []
        for task in tasks_of(self._lacking):
            if shards := journal.receipt(task):
                self._enter(shards)
            else:
                tasks.append(task)
        prove(self._draft, self._record, self._shards, list(rows), workers, scan)

        def submit(executor: Executor, task: Task) -> Future:
            return executor.submit(run_task, self._draft.root, journal.inputs_file, user_code, task)

        codes = {name: source_hash(self._record.designs[name]) for name in rows}
        with progress("Building rows", sum(map(self._count, tasks))) as advance:
            for task, done in workers.each(tasks, submit):
                shards = {name: _made_by(s, codes[name]) for name, s in done.result().items()}
                self._enter(shards)
                journal.keep(task, shards)
                advance(self._count(task))
        for name in rows:
            proved = (_made_by(shard, codes[name]) for shard in self._shards[name])
            shards_in_order = sorted(proved, key=lambda s: (len(s.path), s.path))
            size = self._record.designs[name].size
            subset = Subset(size=size, view=NATIVE, source=GENERATED, shards=shards_in_order)
            if name in self._repairs and not self._is_repaired(name, subset):
                journal.forget()  # Or a run with the right code would resume from these rows.
                raise BappsError(
                    f"the lost rows of {name} were rebuilt with other pixels than they had; "
                    + version_changes(self._record)
                )
            self._draft.index.subsets[name] = subset

    def _leave_out_stored_rows(self, subset: str) -> None:
        stored = self._stored_rows(subset)
        segments = [segment for segment in self._lacking.segments(subset) if segment.start < stored]
        if subset in self._repairs or any(segment.stop > stored for segment in segments):
            held = {row for shard in self._shards[subset] for row in self._rows_in(subset, shard)}
            for segment in segments:
                segment.only = frozenset(segment.kept(range(segment.start, segment.stop))) - held
        else:
            for segment in segments:
                segment.only = frozenset()

    def _is_repaired(self, name: str, subset: Subset) -> bool:
        """Whether the rows that were stored before add up to the digest that they had."""
        stored = self._stored_rows(name)
        old = [shard for shard in subset.shards if min(self._rows_in(name, shard)) < stored]
        return subset.model_copy(update={"shards": old}).digest == self._repairs[name].digest

    def _stored_rows(self, subset: str) -> int:
        built = self._draft.index.record
        return built.rows(subset) if built else 0

    def _rows_in(self, subset: str, shard: Shard) -> list[int]:
        return read_layout(self._draft.root / shard.path, subset)[1].astype(int).tolist()

    def _count(self, task: Task) -> int:
        return sum(len(rows) for s in task.segments(self._lacking) for rows in task.rows(s))

    def _enter(self, shards: dict[str, Shard]) -> None:
        for subset, shard in shards.items():
            self._shards[subset].append(shard)


def _made_by(shard: Shard, code: str | None) -> Shard:
    return shard.model_copy(update={"code": code})
