"""What an unfinished build keeps in its work folder, so that the same command resumes it."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bapps._support.files import write_text
from bapps.building.tasks import Task
from bapps.building.worker import Inputs, Receipt
from bapps.store.drafts import Draft
from bapps.store.integrity import fault_of
from bapps.store.record import Record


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


class Journal:
    """A receipt for each finished task of one plan."""

    def __init__(self, draft: Draft, inputs: Inputs) -> None:
        self._draft = draft
        plan = inputs.record.model_dump_json()
        self._folder = draft.work / _hash(plan)
        text = inputs.to_json()
        self.job_file = draft.work / f"job-{_hash(text)}.json"
        write_text(self.job_file, text, sync=False)
        write_text(draft.plan_file, plan)

    def receipt(self, task: Task) -> Receipt | None:
        """A task's receipt, if it has one and its shards still hash right."""
        try:
            receipt = Receipt.model_validate_json(self._file(task).read_bytes())
        except (FileNotFoundError, ValueError):  # A power cut can leave it empty.
            return None
        damaged = any(fault_of(self._draft.root, shard) for shard in receipt.shards.values())
        return None if damaged else receipt

    def keep(self, task: Task, receipt: Receipt) -> None:
        write_text(self._file(task), receipt.model_dump_json(), sync=False)

    def _file(self, task: Task) -> Path:
        return self._folder / f"{_hash(repr(task))}.json"


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:20]
