"""`bapps.build`: plan a dataset, run the tasks that it lacks, and write its index."""

import math
import shutil
import warnings
from collections.abc import Mapping

import distortions
from bapps._support.console import note
from bapps._support.errors import BappsError
from bapps._support.files import AnyPath, AnyPaths, as_path, as_paths, sha256_of
from bapps._support.staging import scratch_folder
from bapps.building import planning
from bapps.building.executors import checked_device, cluster_workers, local_workers
from bapps.building.manifest import ManifestLike
from bapps.building.missing_rows import MissingRows, forgetting_bad_input, unfinished_plan
from bapps.building.plugins import load_plugins, use_weights_of
from bapps.building.replay import library_versions, version_changes
from bapps.building.request import Request, read_request
from bapps.building.sources.decoding import longest_unhalved_side
from bapps.building.sources.dividing import add_sources
from bapps.building.sources.examining import KEPT_FOLDER, Examiner
from bapps.building.sources.finding import find_sources
from bapps.building.sources.hashing import Scan
from bapps.store.drafts import Draft, claim
from bapps.store.folder import Store
from bapps.store.index import Skipped
from bapps.store.record import Record
from bapps.store.subsets import Patterns, folder_of, kind_of
from distortions.spec import from_stored_spec
from generators.modules.placement import Placement

_PROVENANCE_BYTES = 1024


def build(
    manifest: ManifestLike,
    out: AnyPath,
    *,
    photos: AnyPaths | Mapping[str | None, AnyPaths] = (),
    videos: AnyPaths = (),
    scale: float = 1.0,
    seed: int | None = None,
    only: Patterns = (),
    plugins: AnyPaths = (),
    workers: int | None = None,
    scheduler: str | None = None,
    device: str | None = None,
) -> Store:
    """Build a dataset from photos; or resume, extend or repair the one in `out`.

    Args:
        manifest: What to build: a TOML file, the name of a shipped one, or a dict with the same
            keys. A dataset or an export is regenerated: give its path, its `hf://` address, or
            what `build` or `load` returned.
        out: A new or empty folder, or a dataset's.
        photos: Folders to divide among the splits, or a mapping from split to folders. By default
            the manifest's, or else eight photos that scikit-image ships.
        videos: Videos or folders of frames, for subsets of frame interpolation.
        scale: Multiplies every row count.
        seed: Replaces the manifest's.
        only: Names or globs of the subsets to build.
        plugins: Python files that define operators.
        workers: How many local processes; by default one a core.
        scheduler: The address of a Dask scheduler, to run there instead.
        device: Where floating-point networks run, such as "cpu" or "cuda:1". By default on a GPU
            if there is one, where all local workers share one copy of each.

    Returns:
        The dataset, which `bapps.load` and every other function take.

    Example:
        >>> manifest = {"subsets": {"2afc/val/jpeg": {"rows": 12, "distortion": "jpeg"}}}
        >>> len(bapps.load(bapps.build(manifest, "out", photos="photos", workers=1)))
        12
    """
    folders = photos if isinstance(photos, Mapping) else {None: photos} if photos else {}
    # On a cluster this process only tries the networks, and its machine may have no GPU.
    placement = Placement("cpu" if scheduler else checked_device(device))
    with placement.applied(), claim(as_path(out)) as draft, forgetting_bad_input(draft):
        load_plugins(as_paths(plugins))
        built, unfinished = draft.index.record, unfinished_plan(draft)
        request = read_request(
            manifest,
            unfinished or built,
            photos={split: as_paths(places) for split, places in folders.items()},
            videos=as_paths(videos),
            scale=scale,
            seed=seed,
            only=only,
        )
        _check_compatible(draft, request, built, unfinished)
        record, scan = planning.starting_point(built, request), Scan(request.record.max_side)
        spare_bytes = _spare_bytes(draft, request, record)
        use_weights_of(draft.root)
        _check_operators(request, record)
        with (
            scratch_folder(draft.work / KEPT_FOLDER) as kept,
            cluster_workers(scheduler) if scheduler else local_workers(workers) as running,
        ):
            examiner = Examiner(record, scan, running, unfinished)
            examiner.keep_pictures(kept, spare_bytes)
            _plan(request, record, examiner, scan)
            if not any(earlier.photos() for earlier in (built, unfinished) if earlier):
                _note_shrinking(
                    request, record, scan
                )  # Once for a dataset: large photos are usual.
            _keep_weights(request, record, draft)
            MissingRows(draft, record).build(running.with_networks(record, device), scan)
        _finish(draft, record, scan)
    placement.run(lambda: _compare_with_original(request, draft))
    return Store(draft.root)


def _check_compatible(
    draft: Draft, request: Request, built: Record | None, unfinished: Record | None
) -> None:
    for record in filter(None, (built, unfinished)):
        if changes := list(record.differences(request.record)):
            raise BappsError(
                f"{draft.root} was built with other settings: {'; '.join(changes[:5])}. "
                "Restore them, or build into another folder"
            )
    for name in request.rows:
        if name in draft.index.subsets and not (built and built.rows(name)):
            raise BappsError(
                f"{draft.root} has an imported subset {name}: leave it out with --only, or give "
                "the generated one another name"
            )


def _spare_bytes(draft: Draft, request: Request, record: Record) -> int:
    """What will be free on the disk after the build. It is an error if that is nothing."""
    needed = 0
    for name, rows in request.rows.items():
        patches = len(kind_of(name).columns) * 3 * record.designs[name].size ** 2
        written = sum(
            path.stat().st_size for path in (draft.root / "shards" / folder_of(name)).glob("*.h5")
        )
        count = record.count(name) + max(0, rows - record.rows(name))
        if name not in draft.index.subsets or count > draft.index.subsets[name].rows:
            needed += max(0, count * (patches + _PROVENANCE_BYTES) - written)
    if needed > (free := shutil.disk_usage(draft.root).free):
        raise BappsError(
            f"too little disk space in {draft.root}: the build needs {needed / 1e6:,.0f} MB more, "
            f"and {free / 1e6:,.0f} MB are free"
        )
    return free - needed


def _check_operators(request: Request, record: Record) -> None:
    """Refuse libraries with which the shipped operators give other bytes than everywhere else."""
    specs = (record.designs[name].distortion for name in request.rows)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            distortions.check_known_bytes(*(from_stored_spec(spec) for spec in specs if spec))
        except distortions.SpecError as error:
            raise BappsError(str(error)) from error
    for warning in caught:
        note(f"warning: {warning.message}")


def _plan(request: Request, record: Record, examiner: Examiner, scan: Scan) -> None:
    """Bring the record up to the request."""
    found = find_sources(request, record, scan)
    if any(rows > record.rows(name) for name, rows in request.rows.items()):
        add_sources(record, found, request.record.splits, examiner, scan)
        _follow_grey_photos(request, record)
        planning.add_round(record, request.rows, library_versions(), scan)
    elif not request.original:
        note(
            "The dataset has all of these rows. New photos join when --scale or a subset adds rows."
        )
    record.designs = {name: design for name, design in record.designs.items() if record.rows(name)}


def _follow_grey_photos(request: Request, record: Record) -> None:
    """Keep the sides of grey photos grey, unless the manifest says otherwise."""
    undecided = [name for name in request.may_be_grey if name in request.rows]
    photos = record.photos()
    grey = sum(photo.grey for photo in photos)
    if undecided and 0 < grey == len(photos):
        note("All photos are grey, so both sides are kept grey. grey = false allows colour.")
        for name in undecided:
            record.designs[name].grey = True
    elif undecided and grey > len(photos) / 2:
        note(
            f"{grey:,} of {len(photos):,} photos are grey, and distortions may colour them. To "
            "keep all rows grey, set grey = true in the manifest, and build into a new folder."
        )
    for name in list(request.rows):
        if record.designs[name].grey and _only_colourises(record.designs[name].distortion):
            note(f"{name} is left out, since grey pictures have no colour to restore.")
            del request.rows[name]
    if not request.rows:
        raise BappsError("there is nothing to build in grey: use colour photos, or grey = false")


def _only_colourises(spec: object) -> bool:
    """Whether it is the problem `color`, or a choice among several of those."""
    if not isinstance(spec, dict):
        return False
    choices = spec.get("one_of")
    return all(map(_only_colourises, choices)) if choices else spec.get("name") == "color"


def _note_shrinking(request: Request, record: Record, scan: Scan) -> None:
    designs, photos = (record.designs[name] for name in request.rows), record.photos()
    halving = [d for d in designs if d.distortion and d.patches == "detailed" and not d.scales]
    longest = min(map(longest_unhalved_side, halving), default=math.inf)
    # A picture just at the limit, such as a screenshot of 720p, is still shrunk for many rows.
    large = sum(scan.shorter_sides.get(photo.sha256, 0) >= longest for photo in photos)
    if large > 0.9 * len(photos) and not request.original:
        note(
            f"{large:,} of {len(photos):,} pictures are large, so patches are cut from shrunk "
            "copies, which suits photos. For screenshots, drawings or text, set scales = [1] in "
            "the manifest, and build into a new folder."
        )


def _keep_weights(request: Request, record: Record, draft: Draft) -> None:
    """Copy the weights of the user's networks into the dataset."""
    for path in {path for name in record.designs for path in request.weights.get(name, ())}:
        draft.keep_weights(path, f"{sha256_of(path)}{path.suffix}")


def _finish(draft: Draft, record: Record, scan: Scan) -> None:
    """Write the index, with the record and the files that were skipped."""
    passed_over = [
        Skipped(path=s.name, reason=s.unusable)
        for _, s in record.sources()
        if s.name and s.unusable
    ]
    if draft.index.record != record:
        draft.index.record = record
        draft.index.libraries |= library_versions()
        draft.index.skipped = list(
            dict.fromkeys([*draft.index.skipped, *scan.skipped, *passed_over])
        )
    draft.commit()


def _compare_with_original(request: Request, draft: Draft) -> None:
    """Check that a regenerated dataset has the pixels of the one whose record it followed."""
    if request.original is None:
        return
    for name in request.rows.keys() & request.original.subsets.keys() & draft.index.subsets.keys():
        theirs, ours = request.original.subsets[name], draft.index.subsets[name]
        if theirs.rows != ours.rows or theirs.digest == ours.digest:
            continue
        spec = request.record.designs[name].distortion
        if not spec or not any(_is_inexact(leaf) for leaf in from_stored_spec(spec).leaves()):
            raise BappsError(
                f"{name} was built, but its pixels differ from the record's; "
                + version_changes(request.record)
            )
        note(
            f"warning: {name} runs a floating-point network, and its bytes differ from the "
            "original's. `bapps verify ORIGINAL --replay` checks that they are within tolerance."
        )


def _is_inexact(leaf: distortions.Distortion) -> bool:
    return getattr(leaf, "float_tolerance", 0) > 0
