"""Making stored rows again, to show that today's code still gives their pixels.

`bapps verify --replay` applies each row's stored recipes. A build that adds to a dataset draws
stored rows anew, since its new rows also depend on how the code draws.
"""

import contextlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import distortions
from bapps._support.console import progress
from bapps._support.errors import BappsError
from bapps._support.parts import in_parts
from bapps.building.plugins import UserCode
from bapps.building.rows import Renderer, batch_size, row_from
from bapps.building.sources.decoding import SourceFiles
from bapps.building.sources.finding import check_present
from bapps.building.sources.hashing import Scan
from bapps.building.worker import draw_again
from bapps.store.index import GENERATED, Index, Shard, Subset
from bapps.store.record import Design, Record, Source
from bapps.store.rows import Rows
from bapps.store.shards import open_hdf5
from bapps.store.subsets import SIDES
from bapps.store.views import NATIVE
from distortions import Recipe

_MOST_NAMED = 20
_ROWS_AN_OPERATOR = 2
_OPERATOR = re.compile(r'"(?:op|method|network)": ?"((?:[^"\\]|\\.)*)"')


class Drift(NamedTuple):
    """A stored patch that came out otherwise."""

    row: str
    column: str
    levels: int
    """The largest difference."""
    steps: tuple[str, ...]
    """The operators, or the method, that made the patch."""


class StoredShard(NamedTuple):
    root: Path
    subset: str
    design: Design
    shard: Shard

    def rows(self) -> Rows:
        entry = Subset(size=self.design.size, view=NATIVE, source=GENERATED, shards=[self.shard])
        return Rows(self.root, Index(subsets={self.subset: entry}), [self.subset])

    def provenance(self) -> dict[int, str]:
        """Each row's JSON, by the row's number."""
        with open_hdf5(self.root / self.shard.path) as file:
            return dict(
                zip(map(int, file["name"][()]), file["provenance"].asstr()[()], strict=True)
            )


def replay_rows(root: Path, index: Index, record: Record, scan: Scan, code: UserCode) -> list[str]:
    """Apply the recipes of every generated row again. Return what drifted, in words."""
    designs = {name: design for name, design in record.designs.items() if name in index.subsets}
    check_present(record.sources_of(designs), scan, "rows were cut from them")
    sources = {name: {s.key: s for s in pool.sources} for name, pool in record.pools.items()}
    files = SourceFiles.of(record, scan.paths)

    def call_for(stored: StoredShard) -> partial[list[Drift]]:
        keys = {_source_key(json.loads(text)) for text in stored.provenance().values()}
        used = {key: sources[stored.design.pool][key] for key in keys}
        return partial(_replay, stored, used, files.only(used.values()))

    shards = [
        StoredShard(root, name, design, shard)
        for name, design in designs.items()
        for shard in index.subsets[name].shards
    ]
    drifts: list[Drift] = []
    with progress("Replaying", sum(stored.shard.rows for stored in shards)) as advance:
        for stored, found in code.each(shards, call_for):
            drifts += found
            advance(stored.shard.rows)
    if not drifts:
        return []
    return [
        f"{len({drift.row for drift in drifts}):,} rows drifted, {_causes(drifts, record)}",
        *(
            f"{row} {column}: off by up to {levels} ({' > '.join(steps)})"
            for row, column, levels, steps in sorted(drifts)[:_MOST_NAMED]
        ),
    ]


def check_stored_rows(
    shards: Sequence[StoredShard], record: Record, inputs_file: Path, code: UserCode
) -> None:
    """Refuse to go on unless stored rows are still drawn and distorted as they were.

    A few rows of each operator are always made again, since a library may have changed. An edit
    can change one row alone, so if the user's code has changed, all rows that use it are made.
    """

    def check(chosen: list[tuple[StoredShard, list[int]]]) -> None:
        if not (total := sum(len(rows) for _, rows in chosen)):
            return
        drifts: list[Drift] = []
        with progress("Checking stored rows", total) as advance:
            for (_, rows), found in code.each(
                (each for each in chosen if each[1]),
                lambda each: partial(_redraw, inputs_file, *each),
            ):
                drifts += found
                advance(len(rows))
        if drifts:
            raise BappsError(
                f"{shards[0].root} was begun with other code, plugins, weights or libraries: "
                f"{len({drift.row for drift in drifts}):,} of {total:,} stored rows no longer come "
                f"out the same, such as {min(drifts).row}, {_causes(drifts, record)}. "
                "Restore them, or build into another folder"
            )

    check(list(_sample(shards)))
    # The hash is taken after the sample, which has made the workers import the user's files.
    current = code.hash
    check(
        [
            (stored, [row for row, text in stored.provenance().items() if code.names_in(text)])
            for stored in shards
            if stored.shard.code != current and code.names_in(json.dumps(stored.design.distortion))
        ]
    )


def library_versions() -> dict[str, str]:
    """Of the libraries that a dataset's bytes depend on."""
    versions = distortions.codec_versions()
    for package in ("bapps", "pillow-heif", "rawpy", "simplejpeg"):
        with contextlib.suppress(PackageNotFoundError):
            versions[package] = version(package)
    return versions


def version_changes(record: Record) -> str:
    """The likely causes of pixels that differ from a record's."""
    from generators.interpolation import OPTICAL_FLOW

    now = library_versions()
    changes = {
        f"{library} was {then}, and is {now[library]}"
        for added in record.rounds
        for library, then in added.libraries.items()
        if now.get(library, then) != then
    }
    causes = sorted(changes) or ["no recorded library has changed, so check any plugin"]
    for name, design in record.designs.items():
        if OPTICAL_FLOW.intersection(design.interpolation or ()):
            causes.append(f"{name} uses optical flow, whose pixels can differ on another CPU")
    return "; ".join(causes)


def _causes(drifts: Sequence[Drift], record: Record) -> str:
    suspects = Counter(step for drift in sorted(drifts) for step in dict.fromkeys(drift.steps))
    through = ", ".join(f"{step} ({count})" for step, count in suspects.most_common(5))
    return f"most often through {through}; {version_changes(record)}"


def _sample(shards: Sequence[StoredShard]) -> Iterator[tuple[StoredShard, list[int]]]:
    """Each subset's first rows with each operator. They are cut from few photos."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for stored in shards:
        seen, rows = counts[stored.subset], []
        for row, text in stored.provenance().items():
            operators = set(_OPERATOR.findall(text))
            if any(seen[operator] < _ROWS_AN_OPERATOR for operator in operators):
                seen.update(operators)
                rows.append(row)
        yield stored, rows


def _source_key(provenance: Mapping[str, Any]) -> str:
    return Source.key_of(provenance["photo_sha256"], provenance.get("frame"))


def _replay(stored: StoredShard, sources: Mapping[str, Source], files: SourceFiles) -> list[Drift]:
    rows, design = stored.rows(), stored.design
    drifts: list[Drift] = []
    provenance = list(rows.each_provenance())
    by_source = defaultdict(list)
    for position, told in enumerate(provenance):
        by_source[_source_key(told)].append(position)
    for key, every in by_source.items():
        picture = files.open(sources[key], is_moving=bool(design.interpolation))
        picture.expect(len(every), design)
        renderer = Renderer(picture, design)
        for positions in in_parts(every, batch_size(design.size)):
            made = renderer.patches([row_from(provenance[at], picture, design) for at in positions])
            drifts += _drifts(rows, positions, dict(zip(("ref", *SIDES), made, strict=True)))
    return drifts


def _redraw(inputs_file: Path, stored: StoredShard, numbers: Sequence[int]) -> list[Drift]:
    rows = stored.rows()
    position_of = {int(name): position for position, name in enumerate(rows.table["name"])}
    return [
        drift
        for batch in draw_again(stored.root, inputs_file, stored.subset, numbers)
        for drift in _drifts(rows, [position_of[row] for row in batch.rows], batch.patches)
    ]


def _drifts(rows: Rows, positions: list[int], made: Mapping[str, np.ndarray]) -> Iterator[Drift]:
    """The stored patches that differ from those just made, by more than their recipe allows."""
    for column, patches in rows.pixels(positions).items():
        unequal = np.flatnonzero((patches != made[column]).any(axis=(1, 2, 3))).tolist()
        places = [positions[at] for at in unequal]
        for at, row, told in zip(unequal, rows.ids(places), rows.provenance(places), strict=True):
            old, new, side = patches[at], made[column][at], told.get(column, {})
            if not _is_within_tolerance(side, old, new):
                steps = [step["op"] for step in side.get("steps", ())]
                levels = int(np.abs(old.astype(np.int16) - new).max())
                yield Drift(row, column, levels, tuple(steps or [side.get("method", "decoding")]))


def _is_within_tolerance(side: dict[str, Any], old: np.ndarray, new: np.ndarray) -> bool:
    try:
        return Recipe.from_json(side).agrees(old, new)
    except distortions.SpecError:  # It is no recipe, or has values that its operator now refuses.
        return False
