"""What a run is asked to build: a manifest or a record, with the command's options applied.

Each subset of a manifest becomes a `Design`. Presets and shipped manifests change from release to
release, so a subset keeps the design that it was begun with while its table stays as it was.
"""

import contextlib
import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import distortions
import generators
from bapps._support.documents import key_path
from bapps._support.errors import BappsError, unknown
from bapps._support.files import as_path, sha256_of, short_hash
from bapps.building.manifest import (
    MOST_ROWS,
    Manifest,
    ManifestLike,
    Origin,
    SubsetTable,
    open_manifest,
)
from bapps.building.plugins import load_plugins, use_weights_of
from bapps.store.index import Index
from bapps.store.record import NEWEST_DEFAULTS, RECORD_SETTINGS, Design, PatchChoice, Record
from bapps.store.subsets import Patterns, select, split_of
from distortions.registry import PRESETS
from distortions.spec import from_stored_spec, without_versions

_NOT_OF_THE_DESIGN = {"rows", "videos", "truth", "outputs", "pattern"}
_COMMON_KEYS = {"size", "patches", "scales", "grey"}
_KEYS_OF_FILES = ("zoo", "path", "network")
_MOST_ROWS_A_TILE = 16
"""More rows with the same photo and recipes would make a dataset monotonous."""


class Outputs(NamedTuple):
    """The folders of a subset whose sides the user has made already."""

    truth: Path
    methods: dict[str, Path]
    crop: bool
    pattern: str | None


@dataclass
class Request:
    record: Record
    """From a manifest, only the settings. When regenerating, the dataset's whole record."""
    rows: dict[str, int]
    photos: dict[str | None, list[Path]] = field(default_factory=dict)
    """Folders by split. Those under None are divided among the splits."""
    videos: dict[str | None, list[Path]] = field(default_factory=dict)
    """Videos and frame folders by subset. Those under None serve every other subset."""
    outputs: dict[str, Outputs] = field(default_factory=dict)
    weights: dict[str, list[Path]] = field(default_factory=dict)
    """By subset, the files of the user's own networks."""
    may_be_grey: list[str] = field(default_factory=list)
    """The new subsets for which the manifest does not state `grey`. Their photos decide."""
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
    """`begun` is the record of the dataset in the output folder, if any. Its defaults hold."""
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


def _from_manifest(
    manifest: Manifest, origin: Origin, begun: Record | None, only: Patterns
) -> Request:
    def at(folder: str) -> Path:
        return origin.home / as_path(folder)

    load_plugins(map(at, manifest.plugins))
    record = Record(**manifest.model_dump(include={*RECORD_SETTINGS, "splits"}))
    record.defaults = begun.defaults if begun else NEWEST_DEFAULTS
    request = Request(record, {name: table.rows for name, table in manifest.subsets.items()})
    if manifest.photos is not None:
        folders = manifest.photos if isinstance(manifest.photos, dict) else {None: manifest.photos}
        request.photos = {split: [at(folder)] for split, folder in folders.items()}
    wanted = select(manifest.subsets, only or "*")
    for name, table in manifest.subsets.items():
        if table.distortion is not None and name not in wanted:
            record.designs[name] = _outline_of(name, manifest, begun)
            continue
        design, request.weights[name] = _design_of(name, manifest, origin, begun)
        record.designs[name] = design
        if (grey := manifest.grey if table.grey is None else table.grey) is not None:
            design.grey = grey
        elif begun and name in begun.designs:
            design.grey = begun.designs[name].grey
        elif table.distortion is not None:
            request.may_be_grey.append(name)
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
            request.outputs[name] = Outputs(at(table.truth), methods, table.crop, table.pattern)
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
                distortion = _read_distortion(from_stored_spec, design.distortion, *where)
            except BappsError as error:
                raise BappsError(
                    f"{error} (a subset needs the weights of every network that it could draw, and "
                    "--plugin FILE for operators of your own)"
                ) from error
            request.weights[name] = generators.custom_weights(distortion)
    return request


def _design_of(
    subset: str, manifest: Manifest, origin: Origin, begun: Record | None
) -> tuple[Design, list[Path]]:
    """The subset's design, and the user's weights files that it needs."""
    stored = begun.designs.get(subset) if begun else None
    usual_patches = _usual_patches(begun)
    if begun and begun.defaults == 1:
        # If this fails, the subset asks for something that format version 1 did not have.
        with contextlib.suppress(BappsError):
            return _design(subset, manifest, origin, usual_patches, first_presets=True)
    design, weights = _design(subset, manifest, origin, usual_patches, first_presets=False)
    design.wording = _wording(subset, manifest, origin, design)
    if stored and design.wording and design.wording == stored.wording:
        return stored.model_copy(), weights
    if stored and without_versions(design.distortion) == without_versions(stored.distortion):
        design.distortion = stored.distortion  # Keep the operators' older versions.
    return design, weights


def _outline_of(subset: str, manifest: Manifest, begun: Record | None) -> Design:
    """Stands in for a subset that is not being built, so that its network need not be fetched.

    Its patch size still decides which photos are large enough.
    """
    if begun and subset in begun.designs:
        return begun.designs[subset]
    table = manifest.subsets[subset]
    size, patches = table.size or manifest.size, table.patches or manifest.patches
    patches = patches or _usual_patches(begun)
    return Design(pool=split_of(subset), size=size, margin=0, patches=patches, distortion={})


def _read_distortion(
    read: Callable[[object], distortions.Distortion], spec: object, where: object, *keys: str
) -> distortions.Distortion:
    """Read a spec. An error names the file, and the key at fault."""
    try:
        return read(spec)
    except ValueError as error:
        inner, reason = getattr(error, "path", ()), getattr(error, "reason", error)
        raise BappsError(f"{where}: {key_path(*keys, 'distortion', *inner)}: {reason}") from error


def _usual_patches(begun: Record | None) -> PatchChoice:
    return "uniform" if begun and begun.defaults == 1 else "detailed"


def _design(
    subset: str, manifest: Manifest, origin: Origin, patches: PatchChoice, *, first_presets: bool
) -> tuple[Design, list[Path]]:
    table, read = manifest.subsets[subset], distortions.from_spec
    if first_presets:
        from bapps.building import version_1

        changes = version_1.subsets_of_shipped(origin.shipped or "").get(subset)
        table = table.model_copy(update=changes)

        def read(spec: object) -> distortions.Distortion:
            return from_stored_spec(version_1.with_first_presets(spec))

    patches = table.patches or manifest.patches or patches
    design = Design(pool=subset, size=table.size or manifest.size, margin=0, patches=patches)
    if table.distortion is None:
        design.interpolation = table.interpolation and _methods(table, origin, subset)
        return design, []
    with contextlib.chdir(origin.home):
        distortion = _read_distortion(read, table.distortion, origin.name, "subsets", subset)
        weights = [file.absolute() for file in generators.custom_weights(distortion)]
    design.weights = sorted(map(sha256_of, weights))
    design.pool, design.margin = split_of(subset), table.margin
    design.distortion = distortion.spec()
    design.run = min(max((distortion.tile_side // design.size) ** 2, 1), _MOST_ROWS_A_TILE)
    if patches == "detailed":
        design.scales = table.scales or manifest.scales
    elif table.scales or (manifest.scales and not table.patches):
        raise BappsError(
            f"{origin.name}: {subset} has uniform patches, which are always at the photos' own "
            'size: leave out scales, or set patches = "detailed"'
        )
    return design, weights


def _methods(table: SubsetTable, origin: Origin, subset: str) -> list[str]:
    from generators.interpolation import METHODS

    where = f"{origin.name}: {key_path('subsets', subset, 'interpolation')}"
    methods = sorted(set(table.interpolation or ()))
    for method in methods:
        if method not in METHODS:
            raise BappsError(f"{where}: {unknown('method', method, METHODS)}")
    if len(methods) < 2:
        raise BappsError(f"{where}: needs two different methods")
    return methods


def _wording(subset: str, manifest: Manifest, origin: Origin, design: Design) -> str | None:
    """A hash of the subset's table, which shows on a later run that the user has not edited it.

    None if it names a file, network or preset of the user's, which can change under the same words.
    """
    table = manifest.subsets[subset].model_dump(exclude=_NOT_OF_THE_DESIGN, exclude_unset=True)
    common = manifest.model_dump(include=_COMMON_KEYS, exclude_unset=True)
    words = json.dumps(origin.shipped or [common, table], sort_keys=True, default=str)
    ours = ("distortions.", "generators.")
    presets = [name for name, make in PRESETS.items() if not make.__module__.startswith(ours)]
    if design.weights or any(f'"{word}"' in words for word in (*_KEYS_OF_FILES, *presets)):
        return None
    return short_hash(words, 16)
