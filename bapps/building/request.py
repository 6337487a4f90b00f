"""What a run is asked to build: a manifest or a record, with the command's options applied."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import generators
from bapps._support.errors import BappsError, unknown
from bapps._support.files import as_path
from bapps._support.user_code import run_file
from bapps.building.designs import design_of, outline_of, read_distortion
from bapps.building.manifest import MOST_ROWS, Manifest, ManifestLike, Origin, open_manifest
from bapps.store.index import WEIGHTS_FOLDER, Index
from bapps.store.record import NEWEST_DEFAULTS, Record
from bapps.store.subsets import Patterns, select
from distortions.spec import from_stored_spec


@dataclass
class Request:
    record: Record
    """From a manifest, only the settings. When regenerating, the dataset's whole record."""
    rows: dict[str, int]
    photos: dict[str | None, list[Path]] = field(default_factory=dict)
    """Folders by split. Those under None are divided among the splits."""
    videos: dict[str | None, list[Path]] = field(default_factory=dict)
    """Videos and frame folders by subset. Those under None serve every other subset."""
    outputs: dict[str, tuple[Path, dict[str, Path], bool]] = field(default_factory=dict)
    """By subset, the folder of ground truth, each method's folder, and whether to crop."""
    weights: dict[str, list[Path]] = field(default_factory=dict)
    """By subset, the files of the user's own networks."""
    original: Index | None = None
    """The dataset being regenerated."""


def read_request(
    manifest: ManifestLike,
    begun: Record | None = None,
    *,
    photos: Mapping[str | None, list[Path]] | None = None,
    videos: Sequence[Path] = (),
    scale: float = 1.0,
    seed: int | None = None,
    only: Patterns = (),
) -> Request:
    """`begun` is the record of the dataset that is built into, whose defaults then hold."""
    if not 0 < scale < math.inf:
        raise BappsError(f"the scale must be above 0, not {scale}")
    document, origin = open_manifest(manifest)
    if isinstance(document, Index):
        request = _from_record(document, origin)
    else:
        request = _from_manifest(document, origin, begun, only)
    if seed is not None:
        if request.original and seed != request.record.seed:
            raise BappsError(f"{origin.name} is a record of seed {request.record.seed}, not {seed}")
        request.record.seed = seed
    chosen = {name: request.rows[name] for name in select(request.rows, only or "*")}
    if max(chosen.values()) * scale > MOST_ROWS:
        raise BappsError(f"at scale {scale} a subset is over the limit of {MOST_ROWS:,} rows")
    request.rows = {name: max(1, round(rows * scale)) for name, rows in chosen.items()}
    request.photos = dict(photos or request.photos)
    request.videos = {None: list(videos)} if videos else request.videos
    splits = (begun.splits if begun else {}) | request.record.splits
    for split in request.photos:
        if split is not None and split not in splits:
            raise BappsError(f"photos: {unknown('split', split, splits)}")
    return request


def load_plugins(paths: Iterable[Path]) -> None:
    """Run the user's files, whose operators register themselves, and whose networks get known."""
    for path in paths:
        generators.add_network_makers(run_file(path))


def use_weights_of(root: Path) -> None:
    if (root / WEIGHTS_FOLDER).is_dir():
        generators.add_weights_folder(root.absolute() / WEIGHTS_FOLDER)


def _from_manifest(
    manifest: Manifest, origin: Origin, begun: Record | None, only: Patterns
) -> Request:
    def at(folder: str) -> Path:
        return origin.home / as_path(folder)

    load_plugins(map(at, manifest.plugins))
    record = Record(seed=manifest.seed, max_side=manifest.max_side, splits=manifest.splits)
    record.defaults = begun.defaults if begun else NEWEST_DEFAULTS
    request = Request(record, {name: table.rows for name, table in manifest.subsets.items()})
    if manifest.photos is not None:
        folders = manifest.photos if isinstance(manifest.photos, dict) else {None: manifest.photos}
        request.photos = {split: [at(folder)] for split, folder in folders.items()}
    wanted = select(manifest.subsets, only or "*")
    for name, table in manifest.subsets.items():
        if table.distortion is not None and name not in wanted:
            record.designs[name] = outline_of(name, manifest, begun)
            continue
        record.designs[name], request.weights[name] = design_of(name, manifest, origin, begun)
        if table.videos is not None:
            request.videos[name] = [at(table.videos)]
        if table.truth is not None:
            if isinstance(table.outputs, dict):
                methods = {method: at(folder) for method, folder in table.outputs.items()}
            else:
                methods = _folders_in(at(table.outputs), but=at(table.truth))
            if len(methods) < 2:
                raise BappsError(
                    f"outputs = {table.outputs!r} needs a folder for each of two or more methods"
                )
            request.outputs[name] = at(table.truth), methods, table.crop
    return request


def _folders_in(parent: Path, but: Path) -> dict[str, Path]:
    folders = (path for path in sorted(parent.glob("[!.]*")) if path.is_dir())
    return {folder.name: folder for folder in folders if folder.resolve() != but.resolve()}


def _from_record(index: Index, origin: Origin) -> Request:
    record = index.record
    if record is None:
        raise BappsError(f"{origin.name} has only imported subsets, which cannot be regenerated")
    request = Request(record, {name: record.rows(name) for name in record.designs}, original=index)
    use_weights_of(origin.home)
    for name, design in record.designs.items():
        if design.distortion is not None:
            where = origin.name, "record", "designs", name
            try:
                distortion = read_distortion(from_stored_spec, design.distortion, *where)
            except BappsError as error:
                raise BappsError(f"{error} (a custom operator needs --plugin FILE)") from error
            request.weights[name] = generators.custom_weights(distortion)
    return request
