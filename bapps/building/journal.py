"""What an unfinished build keeps in its work folder, so that the same command resumes it."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import TypeAdapter

from bapps._support.files import short_hash, write_text
from bapps.building.tasks import Task
from bapps.building.worker import Inputs
from bapps.store.drafts import Draft
from bapps.store.index import Shard
from bapps.store.integrity import fault_of
from bapps.store.record import Record

_RECEIPT = TypeAdapter(dict[str, Shard])


def unfinished_plan(draft: Draft) -> Record | None:
    path = draft.plan_file
    return Record.model_validate_json(path.read_bytes()) if path.exists() else None


@contextmanager
def forgetting_bad_input(draft: Draft) -> Iterator[None]:
    """A plan that fails on bad input before its first shard must not bind the next run."""
    was_begun = any(draft.work.iterdir())
    try:
        yield
    except ValueError:
        if not was_begun and not any(draft.work.glob("*/*.json")):
            draft.abandon()
        raise


def write_inputs(draft: Draft, inputs: Inputs) -> Path:
    """Write the file that workers read. Its name follows its content, since they cache it."""
    text = inputs.to_json()
    path = draft.work / f"inputs-{_hash(text)}.json"
    write_text(path, text, sync=False)
    return path


class Journal:
    """A receipt for each finished task of one plan: the shards that it wrote, by subset."""

    def __init__(self, draft: Draft, inputs: Inputs) -> None:
        self._draft = draft
        plan = inputs.record.model_dump_json()
        self._folder = draft.work / _hash(plan)
        self.inputs_file = write_inputs(draft, inputs)
        write_text(draft.plan_file, plan)

    def receipt(self, task: Task) -> dict[str, Shard] | None:
        """A task's receipt, if it has one and its shards still hash right."""
        try:
            shards = _RECEIPT.validate_json(self._file(task).read_bytes())
        except (FileNotFoundError, ValueError):  # A power cut can leave it empty.
            return None
        damaged = any(fault_of(self._draft.root, shard) for shard in shards.values())
        return None if damaged else shards

    def keep(self, task: Task, shards: dict[str, Shard]) -> None:
        write_text(self._file(task), _RECEIPT.dump_json(shards).decode(), sync=False)

    def forget(self) -> None:
        shutil.rmtree(self._folder)

    def _file(self, task: Task) -> Path:
        return self._folder / f"{_hash(repr(task))}.json"


def _hash(text: str) -> str:
    return short_hash(text, 20)
