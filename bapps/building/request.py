"""What a run is asked to build: a manifest or a record, with the command's options applied."""

import contextlib
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import distortions
import generators
from bapps._support.documents import key_path
from bapps._support.errors import BappsError, unknown
from bapps._support.own_folders import INDEX_FILE
from bapps._support.user_code import run_file
from bapps.building.drawing import rows_a_tile
from bapps.building.manifest import MOST_ROWS, SubsetTable, find_manifest, read_manifest
from bapps.store.index import WEIGHTS_FOLDER, Index, read_index
from bapps.store.record import Design, Record
from bapps.store.subsets import select, split_of


@dataclass
class Request:
    record: Record
    """The settings alone; from a dataset's record, its sources and rounds too."""
    rows: dict[str, int]
    photos: dict[str | None, list[Path]] = field(default_factory=dict)
    """Folders by split. Those under None are divided among the splits."""
    videos: dict[str | None, list[Path]] = field(default_factory=dict)
    """Videos and frame folders by subset. Those under None serve every other subset."""
    outputs: dict[str, tuple[Path, dict[str, Path]]] = field(default_factory=dict)
    """By subset, the folder of ground truth and each method's folder."""
    weights: set[Path] = field(default_factory=set)
    patches_unstated: set[str] = field(default_factory=set)
    """The subsets that choose patches as the dataset does, if there is one already."""
    original: Index | None = None
    """The dataset being regenerated."""


def read_request(
    manifest: str | Path,
    photos: Mapping[str | None, list[Path]],
    videos: Sequence[Path],
    scale: float,
    seed: int | None,
    only: Sequence[str],
) -> Request:
    if not 0 < scale < math.inf:
        raise BappsError(f"the scale must be above 0, not {scale}")
    path = find_manifest(manifest)
    request = _from_record(path) if path.is_dir() or path.suffix == ".json" else _from_toml(path)
    if seed is not None:
        if request.original and seed != request.record.seed:
            raise BappsError(f"{path} is a record of seed {request.record.seed}, not {seed}")
        request.record.seed = seed
    chosen = select(request.rows, only or "*")
    request.rows = {name: max(1, round(request.rows[name] * scale)) for name in chosen}
    if max(request.rows.values()) > MOST_ROWS:
        raise BappsError(f"at scale {scale} a subset is over the limit of {MOST_ROWS:,} rows")
    request.photos = dict(photos) or request.photos
    request.videos = {None: list(videos)} if videos else request.videos
    for split in request.photos:
        if split is not None and split not in request.record.splits:
            raise BappsError(f"photos: {unknown('split', split, request.record.splits)}")
    return request


def load_plugins(paths: Iterable[Path]) -> None:
    """Run the user's files, whose classes register themselves."""
    for path in paths:
        run_file(path)


def _from_toml(path: Path) -> Request:
    manifest, home = read_manifest(path), path.absolute().parent

    def at(folder: str) -> Path:
        return home / Path(folder).expanduser()

    load_plugins(map(at, manifest.plugins))
    record = Record(seed=manifest.seed, max_side=manifest.max_side, splits=manifest.splits)
    request = Request(record, {name: table.rows for name, table in manifest.subsets.items()})
    if manifest.photos is not None:
        folders = manifest.photos if isinstance(manifest.photos, dict) else {None: manifest.photos}
        request.photos = {split: [at(folder)] for split, folder in folders.items()}
    for name, table in manifest.subsets.items():
        design = Design(pool=name, size=table.size or manifest.size, margin=0)
        design.patches = table.patches or manifest.patches or "detailed"
        if not (table.patches or manifest.patches):
            request.patches_unstated.add(name)
        record.designs[name] = design
        if table.distortion is not None:
            with contextlib.chdir(home):
                distortion = _distortion(table.distortion, path, "subsets", name)
                request.weights |= {
                    file.absolute() for file in generators.custom_weights(distortion)
                }
            design.pool, design.margin, design.distortion = (
                split_of(name),
                table.margin,
                distortion.spec(),
            )
            design.run = rows_a_tile(distortion, design.size)
        elif table.truth is not None:
            request.outputs[name] = at(table.truth), _method_folders(table, home)
        else:
            design.interpolation = _interpolation(table, path, name)
            if table.videos is not None:
                request.videos[name] = [at(table.videos)]
    return request


def _from_record(path: Path) -> Request:
    path = path / INDEX_FILE if path.is_dir() else path
    if not path.is_file():
        raise BappsError(f"{path.parent} is no manifest, and no finished dataset")
    index = read_index(path)
    record = index.record
    if record is None:
        raise BappsError(f"{path} has only imported subsets, which cannot be regenerated")
    rows = {name: record.rows(name) for name in record.designs}
    request = Request(record, rows, original=index)
    use_weights_of(path.parent)
    for name, design in record.designs.items():
        if design.distortion is not None:
            try:
                distortion = _distortion(design.distortion, path, "record", "designs", name)
            except BappsError as error:
                raise BappsError(f"{error} (a custom operator needs --plugin FILE)") from error
            request.weights |= set(generators.custom_weights(distortion))
    return request


def use_weights_of(root: Path) -> None:
    if (root / WEIGHTS_FOLDER).is_dir():
        generators.add_weights_folder(root.absolute() / WEIGHTS_FOLDER)


def _distortion(spec: object, path: Path, *keys: str) -> distortions.Distortion:
    try:
        return distortions.from_spec(spec)
    except ValueError as error:
        inner, reason = getattr(error, "path", ()), getattr(error, "reason", error)
        raise BappsError(f"{path}: {key_path(*keys, 'distortion', *inner)}: {reason}") from error


def _interpolation(table: SubsetTable, path: Path, subset: str) -> list[str]:
    from generators.interpolation import METHODS

    where = f"{path}: {key_path('subsets', subset, 'interpolation')}"
    methods = sorted(set(table.interpolation or ()))
    for method in methods:
        if method not in METHODS:
            raise BappsError(f"{where}: {unknown('method', method, METHODS)}")
    if len(methods) < 2:
        raise BappsError(f"{where}: needs two different methods")
    return methods


def _method_folders(table: SubsetTable, home: Path) -> dict[str, Path]:
    if isinstance(table.outputs, dict):
        folders = {
            method: home / Path(given).expanduser() for method, given in table.outputs.items()
        }
    else:
        parent = home / Path(table.outputs).expanduser()
        truth = (home / Path(table.truth or "").expanduser()).resolve()
        found = (f for f in sorted(parent.glob("[!.]*")) if f.is_dir() and f.resolve() != truth)
        folders = {folder.name: folder for folder in found}
    if len(folders) < 2:
        raise BappsError(
            f"outputs = {table.outputs!r} needs a folder for each of two or more methods"
        )
    return folders
