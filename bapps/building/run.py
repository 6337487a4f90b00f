"""`bapps.build`: plan a dataset, run the tasks that it lacks, and write its index."""

import functools
import os
import shutil
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor, Future
from pathlib import Path

from bapps._support.console import note, progress
from bapps._support.errors import BappsError
from bapps._support.files import sha256_of
from bapps.building import planning, worker
from bapps.building.executors import Workers, cluster_workers, local_workers
from bapps.building.filling import Filling
from bapps.building.gathering import check_present, gather
from bapps.building.journal import forgetting_bad_input, unfinished_plan
from bapps.building.request import Request, load_plugins, read_request
from bapps.building.scanning import Scan
from bapps.building.versions import library_versions, version_changes
from bapps.store.drafts import Draft, claim
from bapps.store.folder import Store
from bapps.store.index import Skipped
from bapps.store.record import Record, Source
from bapps.store.subsets import folder_of, kind_of

Place = str | os.PathLike[str]
Places = Place | Sequence[Place]

_PROVENANCE_BYTES = 1024


def build(
    manifest: Place,
    out: Place,
    *,
    photos: Places | Mapping[str | None, Places] = (),
    videos: Places = (),
    scale: float = 1.0,
    seed: int | None = None,
    only: str | Sequence[str] = (),
    plugins: Places = (),
    workers: int | None = None,
    scheduler: str | None = None,
    fork: bool = False,
) -> Store:
    """Build a dataset; or resume, extend or repair the one in `out`.

    Args:
        manifest: A TOML file, the name of a shipped one, or a dataset to regenerate.
        out: A new or empty folder, or a dataset's.
        photos: Folders to divide among the splits, or a mapping from split to folders.
        videos: Videos or frame folders, for subsets of frame interpolation.
        scale: Multiplies every row count.
        seed: Replaces the manifest's.
        only: Names or globs of the subsets to build.
        plugins: Python files that define operators.
        workers: How many local processes; by default one a core.
        scheduler: The address of a Dask scheduler, to run there instead.
        fork: Starts workers half a second sooner. Only for a process that has done nothing yet.
    """
    load_plugins(_paths(plugins))
    folders = photos if isinstance(photos, Mapping) else {None: photos} if photos else {}
    request = read_request(
        Path(manifest),
        {split: _paths(places) for split, places in folders.items()},
        _paths(videos),
        scale,
        seed,
        [only] if isinstance(only, str) else only,
    )
    with claim(Path(out).expanduser()) as draft, forgetting_bad_input(draft):
        built, unfinished = draft.index.record, unfinished_plan(draft)
        if begun := built or unfinished:
            for name in request.patches_unstated:
                first = next(iter(begun.designs.values()))
                request.record.designs[name].patches = begun.designs.get(name, first).patches
        _check_compatible(draft, request, [built, unfinished])
        record = planning.starting_point(built, request)
        _check_disk(draft, request, record)
        with cluster_workers(scheduler) if scheduler else local_workers(workers, fork) as running:
            scan = _plan(request, record, unfinished, running)
            filling = Filling(draft, record)
            check_present(record, filling.pools_with_work(), scan)
            _keep_weights(request, draft)
            filling.run(running, scan.paths)
        _finish(draft, record, scan)
    _compare_with_original(request, draft)
    return Store(draft.root)


def _paths(places: Places) -> list[Path]:
    many = [places] if isinstance(places, str | os.PathLike) else places
    return [Path(place).expanduser() for place in many]


def _check_compatible(draft: Draft, request: Request, earlier: Sequence[Record | None]) -> None:
    for record in filter(None, earlier):
        if changes := list(record.differences(request.record)):
            raise BappsError(
                f"{draft.root} was built with other settings: {'; '.join(changes[:5])}. "
                "Restore them, or build into another folder"
            )
    for name in request.rows:
        if name in draft.index.subsets and not (earlier[0] and earlier[0].rows(name)):
            raise BappsError(
                f"{draft.root} has an imported subset {name}: leave it out with --only, or give "
                "the generated one another name"
            )


def _check_disk(draft: Draft, request: Request, record: Record) -> None:
    needed = 0
    for name, rows in request.rows.items():
        patches = len(kind_of(name).columns) * 3 * record.designs[name].size ** 2
        written = sum(
            path.stat().st_size for path in (draft.root / "shards" / folder_of(name)).glob("*.h5")
        )
        if name not in draft.index.subsets or rows > draft.index.subsets[name].rows:
            needed += max(0, rows * (patches + _PROVENANCE_BYTES) - written)
    if needed > (free := shutil.disk_usage(draft.root).free):
        raise BappsError(
            f"too little disk space in {draft.root}: the build needs {needed / 1e6:,.0f} MB more, "
            f"and {free / 1e6:,.0f} MB are free"
        )


def _plan(request: Request, record: Record, unfinished: Record | None, workers: Workers) -> Scan:
    """Bring the record up to the request."""
    scan = Scan(record.max_side)
    found = gather(request, record, scan)
    if any(rows > record.rows(name) for name, rows in request.rows.items()):
        known = {s.key: s.signature for _, s in unfinished.sources()} if unfinished else {}
        planning.enrol(
            record, found, functools.partial(_survey, record, known, scan, workers), scan
        )
        planning.add_round(record, request.rows, library_versions(), scan)
    elif not request.original:
        note(
            "The dataset has all of these rows. New photos join when --scale or a subset adds rows."
        )
    record.designs = {name: design for name, design in record.designs.items() if record.rows(name)}
    return scan


def _survey(
    record: Record,
    known: Mapping[str, str | None],
    scan: Scan,
    workers: Workers,
    pool: str,
    sources: Sequence[Source],
) -> None:
    def submit(executor: Executor, source: Source) -> Future:
        paths = {sha256: scan.paths[sha256] for sha256 in source.hashes}
        return executor.submit(
            worker.survey, source, paths, record.max_side, record.is_moving(pool)
        )

    for source in sources:
        source.signature = known.get(source.key)
    unseen = [source for source in sources if source.signature is None]
    with progress(f"Examining {pool}", len(unseen)) as advance:
        for source, done in workers.each(unseen, submit):
            source.signature, source.unusable = done.result().signature, done.result().unusable
            advance(1)


def _keep_weights(request: Request, draft: Draft) -> None:
    for path in request.weights:
        draft.keep_weights(path, f"{sha256_of(path)}{path.suffix}")


def _finish(draft: Draft, record: Record, scan: Scan) -> None:
    passed_over = [
        Skipped(path=s.name, reason=s.unusable) for _, s in record.sources() if s.unusable
    ]
    if draft.index.record != record:
        draft.index.record = record
        draft.index.libraries |= library_versions()
        draft.index.skipped = list(
            dict.fromkeys([*draft.index.skipped, *scan.skipped, *passed_over])
        )
    draft.commit()


def _compare_with_original(request: Request, draft: Draft) -> None:
    if request.original is None:
        return
    for name in request.rows:
        theirs, ours = request.original.subsets[name], draft.index.subsets[name]
        if theirs.rows == ours.rows and theirs.digest != ours.digest:
            raise BappsError(
                f"{name} was built, but its pixels differ from the record's; "
                + version_changes(request.record)
            )
