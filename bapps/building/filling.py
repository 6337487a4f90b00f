"""Running the tasks whose shards a dataset lacks, and entering those in its index."""

from collections.abc import Iterator
from concurrent.futures import Executor, Future

from bapps._support.console import progress
from bapps._support.errors import BappsError
from bapps.building.executors import Workers
from bapps.building.journal import Journal
from bapps.building.parcel import pack_user_code
from bapps.building.tasks import Task, tasks_of
from bapps.building.versions import version_changes
from bapps.building.worker import Inputs, Receipt, run_task
from bapps.store import integrity
from bapps.store.drafts import Draft
from bapps.store.index import GENERATED, Subset
from bapps.store.record import Record
from bapps.store.shards import shard_path
from bapps.store.views import NATIVE


class Filling:
    def __init__(self, draft: Draft, record: Record) -> None:
        self._draft, self._record = draft, record
        subsets = draft.index.subsets
        self._shards = {
            name: {shard.path: shard for shard in subsets[name].shards} if name in subsets else {}
            for name in record.designs
        }
        every = [shard for shards in self._shards.values() for shard in shards.values()]
        self._damaged = integrity.faults(draft.root, every)
        self._repaired: set[str] = set()
        self._stored_rows = {name: subset.rows for name, subset in subsets.items()}

    def pools_with_work(self) -> set[str]:
        return {task.pool for task in self._lacking()}

    def run(self, workers: Workers, paths: dict[str, str]) -> None:
        if total := sum(self._count(task) for task in self._lacking()):
            self._run(workers, paths, total)
        for fault in self._damaged.keys() - self._repaired:
            raise BappsError(f"{self._damaged[fault]}; it was imported, so import it again")

    def _run(self, workers: Workers, paths: dict[str, str], total: int) -> None:
        journal = Journal(self._draft, Inputs(record=self._record, paths=paths))
        user_code = pack_user_code()

        def submit(executor: Executor, task: Task) -> Future:
            return executor.submit(run_task, self._draft.root, journal.job_file, user_code, task)

        with progress("Building rows", total) as advance:

            def unfinished() -> Iterator[Task]:
                for task in self._lacking():
                    if receipt := journal.receipt(task):
                        self._enter(task, receipt)
                        advance(self._count(task))
                    else:
                        yield task

            for task, done in workers.each(unfinished(), submit):
                self._enter(task, done.result())
                journal.keep(task, done.result())
                advance(self._count(task))
        for name, shards in self._shards.items():
            self._draft.index.subsets[name] = Subset(
                size=self._record.designs[name].size,
                view=NATIVE,
                source=GENERATED,
                shards=sorted(shards.values(), key=lambda shard: (len(shard.path), shard.path)),
            )

    def _lacking(self) -> Iterator[Task]:
        for task in tasks_of(self._record):
            subsets = tuple(
                segment.subset
                for segment in task.segments(self._record)
                if segment.start >= self._stored_rows.get(segment.subset, 0)
                or shard_path(segment.subset, task.stem(segment)) in self._damaged
            )
            if subsets:
                yield task._replace(subsets=subsets)

    def _count(self, task: Task) -> int:
        return sum(len(rows) for s in task.segments(self._record) for rows in task.rows(s))

    def _enter(self, task: Task, receipt: Receipt) -> None:
        for slot, source in receipt.examined.items():
            self._record.pools[task.pool].sources[slot] = source
        for subset, shard in receipt.shards.items():
            if self._shards[subset].get(shard.path, shard).digest != shard.digest:
                raise BappsError(
                    f"{shard.path} was rebuilt with other pixels than it had; "
                    + version_changes(self._record)
                )
            self._shards[subset][shard.path] = shard
            self._repaired.add(shard.path)
