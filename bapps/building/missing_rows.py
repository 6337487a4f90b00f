"""Building the rows that a dataset lacks, new or lost, so that an interrupted run can resume."""

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from pydantic import TypeAdapter

from bapps._support.console import progress
from bapps._support.errors import BappsError
from bapps._support.files import short_hash, write_text
from bapps.building.executors import Workers
from bapps.building.planning import Task, tasks_of
from bapps.building.plugins import UserCode
from bapps.building.replay import StoredShard, check_stored_rows, version_changes
from bapps.building.sources.finding import check_present
from bapps.building.sources.hashing import Scan
from bapps.building.worker import Inputs, run_task
from bapps.store import integrity
from bapps.store.drafts import Draft
from bapps.store.index import GENERATED, Shard, Subset
from bapps.store.record import Record
from bapps.store.shards import read_layout
from bapps.store.views import NATIVE

_RECEIPT = TypeAdapter(dict[str, Shard])


def unfinished_plan(draft: Draft) -> Record | None:
    path = draft.plan_file
    return Record.model_validate_json(path.read_bytes()) if path.exists() else None


@contextmanager
def forgetting_bad_input(draft: Draft) -> Iterator[None]:
    """Drop a new plan that fails on bad input before any shard, so its settings may change."""
    was_begun = any(draft.work.iterdir())
    try:
        yield
    except ValueError:
        if not was_begun and not any(draft.work.glob("*/*.json")):
            draft.abandon()
        raise


class Journal:
    """Keeps a plan in the work folder, with a receipt for each finished task: its shards."""

    def __init__(self, draft: Draft, inputs: Inputs) -> None:
        self._root = draft.root
        plan, text = inputs.record.model_dump_json(), inputs.to_json()
        self._folder = draft.work / _hash(plan)
        self.inputs_file = draft.work / f"inputs-{_hash(text)}.json"
        """Workers cache it by name, so its name follows its content."""
        write_text(self.inputs_file, text, sync=False)
        write_text(draft.plan_file, plan)

    def receipt(self, task: Task) -> dict[str, Shard] | None:
        """A task's shards by subset, if it has finished and they still hash right."""
        try:
            shards = _RECEIPT.validate_json(self._file(task).read_bytes())
        except (FileNotFoundError, ValueError):  # A power cut can leave it empty.
            return None
        damaged = any(integrity.fault_of(self._root, shard) for shard in shards.values())
        return None if damaged else shards

    def keep(self, task: Task, shards: dict[str, Shard]) -> None:
        write_text(self._file(task), _RECEIPT.dump_json(shards).decode(), sync=False)

    def forget(self) -> None:
        shutil.rmtree(self._folder)

    def _file(self, task: Task) -> Path:
        return self._folder / f"{_hash(repr(task))}.json"


class MissingRows:
    """The rows of a record that no sound shard of the draft holds."""

    def __init__(self, draft: Draft, record: Record) -> None:
        self._draft, self._record = draft, record
        stored = {name: draft.index.subsets.get(name) for name in record.designs}
        every = [shard for subset in stored.values() if subset for shard in subset.shards]
        damaged = integrity.faults(draft.root, every)
        self._shards: dict[str, list[Shard]] = {
            name: [shard for shard in subset.shards if shard.path not in damaged] if subset else []
            for name, subset in stored.items()
        }
        self._missing = record.model_copy(
            update={"rounds": [added.model_copy(deep=True) for added in record.rounds]}
        )
        """The record, with only the missing rows."""
        self._damaged = {
            name: subset
            for name, subset in stored.items()
            if subset and len(self._shards[name]) < len(subset.shards)
        }
        for name in record.designs:
            self._leave_out_stored_rows(name)

    def build(self, workers: Workers, scan: Scan) -> None:
        """Write their shards, and enter those in the draft's index."""
        root, designs = self._draft.root, self._record.designs
        if not (growing := [name for name in designs if self._missing.count(name)]):
            return
        code = UserCode(root, self._record, workers)
        own_code = {name: code.names_in(json.dumps(d.distortion)) for name, d in designs.items()}
        # A user's operator has one definition, so it is checked in subsets that get no rows too.
        needed = set().union(*(own_code[name] for name in growing))
        checked = [name for name in designs if name in growing or own_code[name] & needed]
        check_present(self._record.sources_of(checked), scan, "rows are cut from them")

        journal = Journal(self._draft, Inputs(record=self._missing, paths=scan.paths))
        tasks = self._unfinished_tasks(journal)
        stored = [StoredShard(root, n, designs[n], s) for n in checked for s in self._shards[n]]
        check_stored_rows(stored, self._record, journal.inputs_file, code)
        self._run(tasks, journal, code)
        current = code.hash
        for name in checked:
            self._draft.index.subsets[name] = self._entry(name, current if own_code[name] else None)
            if name in self._damaged and not self._is_repaired(name):
                journal.forget()  # Or a run with the right code would resume from these rows.
                raise BappsError(
                    f"the lost rows of {name} were rebuilt with other pixels than they had; "
                    + version_changes(self._record)
                )

    def _unfinished_tasks(self, journal: Journal) -> list[Task]:
        """Take the shards of the tasks that an earlier run finished, and return the others."""
        tasks = []
        for task in tasks_of(self._missing):
            if shards := journal.receipt(task):
                self._take(shards)
            else:
                tasks.append(task)
        return tasks

    def _run(self, tasks: Sequence[Task], journal: Journal, code: UserCode) -> None:
        run = partial(run_task, self._draft.root, journal.inputs_file)
        with progress("Building rows", sum(map(self._count, tasks))) as advance:
            for task, shards in code.each(tasks, lambda task: partial(run, task)):
                for shard in shards.values():
                    shard.code = code.hash
                self._take(shards)
                journal.keep(task, shards)
                advance(self._count(task))

    def _entry(self, subset: str, code_hash: str | None) -> Subset:
        shards = [shard.model_copy(update={"code": code_hash}) for shard in self._shards[subset]]
        shards.sort(key=lambda shard: (len(shard.path), shard.path))
        size = self._record.designs[subset].size
        return Subset(size=size, view=NATIVE, source=GENERATED, shards=shards)

    def _leave_out_stored_rows(self, subset: str) -> None:
        """Take them out of `_missing`. Shards are only read if they hold a part of a segment."""
        stored = self._stored_rows(subset)
        segments = [segment for segment in self._missing.segments(subset) if segment.start < stored]
        if subset in self._damaged or any(segment.stop > stored for segment in segments):
            held = {row for shard in self._shards[subset] for row in self._rows_in(subset, shard)}
            for segment in segments:
                segment.only = frozenset(segment.kept(range(segment.start, segment.stop))) - held
        else:
            for segment in segments:
                segment.only = frozenset()

    def _is_repaired(self, name: str) -> bool:
        """Whether the rows that were stored before add up to the digest that they had."""
        stored, before = self._stored_rows(name), self._damaged[name]
        old = [shard for shard in self._shards[name] if min(self._rows_in(name, shard)) < stored]
        return before.model_copy(update={"shards": old}).digest == before.digest

    def _stored_rows(self, subset: str) -> int:
        built = self._draft.index.record
        return built.rows(subset) if built else 0

    def _rows_in(self, subset: str, shard: Shard) -> list[int]:
        return read_layout(self._draft.root / shard.path, subset)[1].astype(int).tolist()

    def _count(self, task: Task) -> int:
        return sum(len(rows) for s in task.segments(self._missing) for rows in task.rows(s))

    def _take(self, shards: dict[str, Shard]) -> None:
        for subset, shard in shards.items():
            self._shards[subset].append(shard)


def _hash(text: str) -> str:
    return short_hash(text, 20)
