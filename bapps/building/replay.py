"""Recomputing stored rows from their provenance."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, Future
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from bapps._support.console import progress
from bapps._support.parts import in_parts
from bapps.building.executors import Workers
from bapps.building.plugins import pack_user_code, unpack_user_code
from bapps.building.request import load_plugins, use_weights_of
from bapps.building.rows import Renderer, Side, batch_size, row_from
from bapps.building.sources.decoding import open_picture
from bapps.building.sources.finding import check_present
from bapps.building.sources.hashing import Scan
from bapps.building.versions import version_changes
from bapps.store.folder import Store
from bapps.store.index import Shard
from bapps.store.record import Design, Record, Source
from bapps.store.shards import open_hdf5
from bapps.store.subsets import SIDES, kind_of
from distortions import Recipe

_MOST_NAMED = 20


class Drift(NamedTuple):
    row: str
    column: str
    levels: int
    steps: tuple[str, ...]


def replay_store(store: Store, scan: Scan, plugins: Sequence[Path], workers: Workers) -> list[str]:
    """What drifted, in words."""
    record = store.index.record
    assert record is not None
    load_plugins(plugins)
    subsets = [name for name in record.designs if name in store.index.subsets]
    needed = (s for name in subsets for s in record.pools[record.designs[name].pool].sources)
    check_present(needed, scan, "rows were cut from them")
    user_code = pack_user_code(record)
    sources = {name: {s.key: s for s in pool.sources} for name, pool in record.pools.items()}

    def submit(executor: Executor, item: tuple[str, Shard]) -> Future:
        subset, shard = item
        design = record.designs[subset]
        used = {key: sources[design.pool][key] for key in _by_source(store.root / shard.path)}
        paths = {sha256: scan.paths[sha256] for source in used.values() for sha256 in source.hashes}
        where = store.root, subset, shard
        return executor.submit(_replay, *where, design, record.max_side, used, paths, user_code)

    shards = [(name, shard) for name in subsets for shard in store.index.subsets[name].shards]
    drifts: list[Drift] = []
    total = sum(shard.rows for _, shard in shards)
    with progress("Replaying", total) as advance:
        for (_, shard), done in workers.each(shards, submit):
            drifts += done.result()
            advance(shard.rows)
    return list(_describe(sorted(drifts), record))


def _describe(drifts: list[Drift], record: Record) -> Iterator[str]:
    if drifts:
        suspects = Counter(step for drift in drifts for step in set(drift.steps)).most_common(5)
        through = ", ".join(f"{step} ({count})" for step, count in suspects)
        rows = len({drift.row for drift in drifts})
        yield f"{rows:,} rows drifted, most often through {through}; {version_changes(record)}"
    for drift in drifts[:_MOST_NAMED]:
        yield f"{drift.row} {drift.column}: off by up to {drift.levels} ({' > '.join(drift.steps)})"


def _by_source(path: Path) -> dict[str, dict[int, dict[str, Any]]]:
    """A shard's provenance, by source and position."""
    rows: dict[str, dict[int, dict[str, Any]]] = defaultdict(dict)
    with open_hdf5(path) as file:
        for position, row in enumerate(map(json.loads, file["provenance"][()])):
            rows[Source.key_of(row["photo_sha256"], row.get("frame"))][position] = row
    return rows


def _replay(
    root: Path,
    subset: str,
    shard: Shard,
    design: Design,
    max_side: int | None,
    sources: dict[str, Source],
    paths: dict[str, str],
    user_code: bytes,
) -> list[Drift]:
    unpack_user_code(user_code)
    use_weights_of(root)
    drifts, step = [], batch_size(design.size)
    with open_hdf5(root / shard.path) as file:
        for key, stored in _by_source(root / shard.path).items():
            picture = open_picture(sources[key], paths, max_side, moving=bool(design.interpolation))
            picture.expect(len(stored), design)
            for positions in in_parts(list(stored), step):
                rows = [row_from(stored[position], picture, design) for position in positions]
                replayed = Renderer(picture, design).patches(rows)
                for column in kind_of(subset).columns:
                    pixels = file[column][positions], replayed[("ref", *SIDES).index(column)]
                    for position, row, old, new in zip(positions, rows, *pixels, strict=True):
                        side = row.sides[SIDES.index(column)] if column in SIDES else "decoding"
                        if levels := _drift(side, old, new):
                            name = f"{subset}/{file['name'][position].decode()}"
                            drifts.append(Drift(name, column, levels, _steps(side)))
    return drifts


def _drift(side: Side, stored: np.ndarray, again: np.ndarray) -> int:
    """The largest difference in levels; but 0 within the tolerance of an inexact recipe."""
    levels = int(cv2.norm(stored, again, cv2.NORM_INF))
    return 0 if levels and isinstance(side, Recipe) and side.agrees(stored, again) else levels


def _steps(side: Side) -> tuple[str, ...]:
    if isinstance(side, str):
        return (side,)
    return tuple(step.op for step in side.steps) or ("decoding",)
