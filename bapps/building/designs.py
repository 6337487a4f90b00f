"""A manifest's subset, made into the design that the record keeps.

Presets and shipped manifests change from release to release. A subset keeps the design that it was
begun with for as long as the user asks for it in the same words.
"""

import contextlib
import json
from collections.abc import Callable
from pathlib import Path

import distortions
import generators
from bapps._support.documents import key_path
from bapps._support.errors import BappsError, unknown
from bapps._support.files import sha256_of, short_hash
from bapps.building.manifest import Manifest, Origin, SubsetTable
from bapps.building.tiles import rows_a_tile
from bapps.store.record import Design, PatchChoice, Record
from bapps.store.subsets import split_of
from distortions.registry import PRESETS
from distortions.spec import from_stored_spec, without_versions

_NOT_OF_THE_DESIGN = {"rows", "videos", "truth", "outputs"}
_KEYS_OF_FILES = ("zoo", "path", "network")


def design_of(
    subset: str, manifest: Manifest, origin: Origin, begun: Record | None
) -> tuple[Design, list[Path]]:
    """The subset's design, and the user's weights files that it needs."""
    stored = begun.designs.get(subset) if begun else None
    usual_patches = _usual_patches(begun)
    if begun and begun.defaults == 1:
        # If that fails, the subset asks for something newer than format version 1.
        with contextlib.suppress(BappsError):
            return _design(subset, manifest, origin, usual_patches, first_presets=True)
    design, weights = _design(subset, manifest, origin, usual_patches, first_presets=False)
    design.wording = _wording(subset, manifest, origin, design)
    if stored and design.wording and design.wording == stored.wording:
        return stored, weights
    if stored and without_versions(design.distortion) == without_versions(stored.distortion):
        design.distortion = stored.distortion  # Keep the operators' older versions.
    return design, weights


def outline_of(subset: str, manifest: Manifest, begun: Record | None) -> Design:
    """Stands in for a subset that is not being built, so that its network need not be fetched.

    Its patch size still decides which photos are large enough.
    """
    if begun and subset in begun.designs:
        return begun.designs[subset]
    table = manifest.subsets[subset]
    size, patches = table.size or manifest.size, table.patches or manifest.patches
    patches = patches or _usual_patches(begun)
    return Design(pool=split_of(subset), size=size, margin=0, patches=patches, distortion={})


def read_distortion(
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
        distortion = read_distortion(read, table.distortion, origin.name, "subsets", subset)
        weights = [file.absolute() for file in generators.custom_weights(distortion)]
    design.weights = sorted(map(sha256_of, weights))
    design.pool, design.margin = split_of(subset), table.margin
    design.distortion, design.run = distortion.spec(), rows_a_tile(distortion, design.size)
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
    """A hash of the subset's table. None if it names a file, network or preset of the user's."""
    table = manifest.subsets[subset].model_dump(exclude=_NOT_OF_THE_DESIGN, exclude_unset=True)
    common = manifest.model_dump(include={"size", "patches"}, exclude_unset=True)
    words = json.dumps(origin.shipped or [common, table], sort_keys=True, default=str)
    ours = ("distortions.", "generators.")
    presets = [name for name, make in PRESETS.items() if not make.__module__.startswith(ours)]
    if design.weights or any(f'"{word}"' in words for word in (*_KEYS_OF_FILES, *presets)):
        return None
    return short_hash(words, 16)
