"""Before rows are added to a dataset: proof that today's code still gives the rows that it has.

Some stored rows are drawn and made again, enough to pass through every operator. An edited plugin,
other weights or another version of a library would otherwise put two definitions under one name.
An edit may change only a few rows, so after one, all rows of the user's operators are made again.
"""

import functools
import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

import distortions
from bapps._support.console import progress
from bapps._support.errors import BappsError
from bapps.building.executors import Workers
from bapps.building.journal import write_inputs
from bapps.building.plugins import pack_user_code, source_hash, user_operators
from bapps.building.sources.finding import check_present
from bapps.building.sources.hashing import Scan
from bapps.building.tasks import Task, tasks_of
from bapps.building.versions import version_changes
from bapps.building.worker import Inputs, RowBatch, make_rows
from bapps.store.drafts import Draft
from bapps.store.index import Shard
from bapps.store.record import Record
from bapps.store.shards import open_hdf5
from bapps.store.subsets import SIDES, kind_of, row_name
from distortions import Recipe

_ROWS_AN_OPERATOR = 2
_ROWS_A_USERS_OPERATOR = 32
"""More, since no known bytes guard it, and a file or a library that it uses may have changed."""
_OPERATOR = re.compile(rb'"(?:op|method)": ?"((?:[^"\\]|\\.)*)"')
# Each of a user's networks has its own code, though all are the operator `module`.
_NETWORK = re.compile(rb'"network":"[^"]*","sha256":"\w+"')


class _Stored(NamedTuple):
    shard: Path
    position: int


def prove(
    draft: Draft,
    record: Record,
    shards: Mapping[str, Sequence[Shard]],
    growing: Sequence[str],
    workers: Workers,
    scan: Scan,
) -> None:
    """Refuse unless a sample of the rows in `shards` comes out as it is stored."""
    sample = dict(_sample(draft.root, record, shards, growing))
    if not sample:
        return
    again = record.up_to({subset: record.rows(subset) for subset, _ in sample})
    for segment in again.segments():
        rows = (row for subset, row in sample if subset == segment.subset)
        segment.only = frozenset(row for row in rows if segment.start <= row < segment.stop)
    sources = (s for design in again.designs.values() for s in record.pools[design.pool].sources)
    check_present(sources, scan, "their rows show whether your operators have changed")
    inputs_file = write_inputs(draft, Inputs(record=again, paths=scan.paths))
    user_code = pack_user_code(record)

    def submit(executor: Executor, task: Task) -> Future:
        return executor.submit(make_rows, draft.root, inputs_file, user_code, task)

    changed: dict[str, list[str]] = {}
    with progress("Checking stored rows", len(sample)) as advance:
        for _, done in workers.each(tasks_of(again), submit):
            for batch in done.result():
                changed.update(_changed_rows(batch, sample))
                advance(len(batch.rows))
    if changed:
        suspects = Counter(cause for causes in changed.values() for cause in set(causes))
        through = ", ".join(sorted(suspects, key=lambda cause: (-suspects[cause], cause))[:3])
        raise BappsError(
            f"{draft.root} was begun with other code, plugins, weights or libraries: "
            f"{len(changed)} of {len(sample)} stored rows no longer come out the same, such as "
            f"{min(changed)}, most often through {through}; {version_changes(record)}. "
            "Restore them, or build into another folder"
        )


def _sample(
    root: Path, record: Record, shards: Mapping[str, Sequence[Shard]], growing: Sequence[str]
) -> Iterator[tuple[tuple[str, int], _Stored]]:
    """The first rows with each operator. Those lie in the first shards, so few photos are decoded.

    A subset that does not grow is sampled for the user's operators that it shares with the others.
    """
    users = {operator.name for operator in distortions.custom_operators()}
    shared = {op.name for subset in growing for op in user_operators(record.designs[subset])}
    for subset, stored in shards.items():
        counts: Counter[str] = Counter()
        code = source_hash(record.designs[subset])
        for shard in stored if subset in growing or shared else ():
            with open_hdf5(root / shard.path) as file:
                names, provenance = file["name"][()], file["provenance"][()]
            for position, text in enumerate(provenance):
                used = {name.decode() for name in _OPERATOR.findall(text) + _NETWORK.findall(text)}
                used = used if subset in growing else used & shared
                # A row with a tile takes seconds, and any change to its model shows in it.
                most: float = _ROWS_AN_OPERATOR if b'"tile"' in text else _ROWS_A_USERS_OPERATOR
                most = most if shard.code == code else math.inf
                if any(counts[op] < (most if op in users else _ROWS_AN_OPERATOR) for op in used):
                    counts.update(used)
                    yield (subset, int(names[position])), _Stored(root / shard.path, position)


def _changed_rows(
    batch: RowBatch, sample: Mapping[tuple[str, int], _Stored]
) -> Iterator[tuple[str, list[str]]]:
    """The id of each row that differs from the stored one, and the operators that may be why."""
    with ExitStack() as files:
        opened = functools.cache(lambda shard: files.enter_context(open_hdf5(shard)))
        for at, row in enumerate(batch.rows):
            shard, position = sample[batch.subset, row]
            made = {column: batch.patches[column][at] for column in kind_of(batch.subset).columns}
            if causes := _causes(opened(shard), position, made):
                yield f"{batch.subset}/{row_name(row)}", causes


def _causes(shard: h5py.File, position: int, made: Mapping[str, np.ndarray]) -> list[str]:
    """The operators of a stored row's sides that differ from those just made."""
    told = json.loads(shard["provenance"][position])
    old = {column: shard[column][position] for column in made}
    differing = [side for side in SIDES if not _agree(told[side], old[side], made[side])]
    if not differing and "ref" in made and not np.array_equal(old["ref"], made["ref"]):
        return ["decoding"]
    return [cause for side in differing for cause in _operators(told[side])]


def _agree(told: dict[str, Any], old: np.ndarray, new: np.ndarray) -> bool:
    if np.array_equal(old, new):
        return True
    try:
        return Recipe.from_json(told).agrees(old, new)
    except distortions.SpecError:  # A method's picture, or values that its operator now refuses.
        return False


def _operators(told: dict[str, Any]) -> list[str]:
    return [step["op"] for step in told.get("steps", ())] or [told.get("method", "decoding")]
