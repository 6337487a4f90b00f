"""Manifests: the TOML files that say what to build."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator

from bapps._support.documents import read_toml, validated
from bapps._support.errors import BappsError, unknown
from bapps._support.files import AnyPath, as_path
from bapps._support.own_folders import INDEX_FILE, MANIFEST_FILE, is_export
from bapps.store.export_record import shareable_record
from bapps.store.folder import Store
from bapps.store.index import Index, read_index
from bapps.store.record import PatchChoice
from bapps.store.rows import Rows
from bapps.store.subsets import check_name, split_of
from distortions import Distortion

MOST_ROWS = 10**10

Size = Annotated[int, Field(ge=8, le=4096)]
Share = Annotated[float, Field(gt=0, allow_inf_nan=False)]


def _checked_scales(scales: list[float]) -> list[float]:
    if not scales or not all(0 < scale <= 1 and math.frexp(scale)[0] == 0.5 for scale in scales):
        raise ValueError("must list some of 1, 0.5, 0.25 and so on, since photos are only halved")
    return sorted(set(scales), reverse=True)


Scales = Annotated[list[float], AfterValidator(_checked_scales)]

ManifestLike = Any
"""A file's path, a shipped name, a dict of the same keys, or a dataset to regenerate."""


class Origin(NamedTuple):
    """Where a manifest came from."""

    name: str
    """For messages."""
    home: Path
    """Its paths start here."""
    shipped: str | None = None


class _ManifestTable(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class SubsetTable(_ManifestTable):
    rows: int = Field(gt=0, le=MOST_ROWS)
    size: Size | None = None
    patches: PatchChoice | None = None
    scales: Scales | None = None
    grey: bool | None = None
    distortion: Any = None
    margin: int = Field(80, ge=0, le=512)
    interpolation: list[str] | None = Field(None, min_length=2)
    videos: str | None = None
    truth: str | None = None
    outputs: Any = None
    crop: bool = False
    pattern: str | None = None

    @field_validator("outputs")
    @classmethod
    def _folders(cls, outputs: Any) -> Any:
        return _check_folders(outputs, "method")

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if [self.distortion, self.interpolation, self.outputs].count(None) != 2:
            raise ValueError("needs exactly one of the keys distortion, interpolation and outputs")
        if (self.truth is None) != (self.outputs is None):
            raise ValueError("the keys truth and outputs go together")
        if (self.crop or self.pattern) and self.outputs is None:
            raise ValueError(f"the key {'crop' if self.crop else 'pattern'} goes with outputs")
        if self.scales and self.distortion is None:
            raise ValueError("the key scales goes with distortion: other sources are never halved")
        if self.videos is not None and self.interpolation is None:
            raise ValueError("the key videos goes with interpolation")
        return self


class Manifest(_ManifestTable):
    seed: int = 0
    size: Size = 64
    patches: PatchChoice | None = None
    scales: Scales | None = None
    grey: bool | None = None
    white: int | None = Field(None, ge=255, le=65535)
    group_scenes: bool = True
    photos: Any = None
    max_side: int | None = Field(None, ge=8, lt=2**63)
    plugins: list[str] = []
    splits: dict[str, Share] = {}
    subsets: dict[str, SubsetTable] = Field(min_length=1)

    @field_validator("photos")
    @classmethod
    def _folders(cls, photos: Any) -> Any:
        return _check_folders(photos, "split")

    @model_validator(mode="after")
    def _splits_cover_subsets(self) -> Self:
        splits = {name: split_of(check_name(name)) for name in self.subsets}
        named = sorted({splits[n] for n, t in self.subsets.items() if t.distortion is not None})
        self.splits = self.splits or {split: usual_share(split) for split in named or ["val"]}
        for name, table in self.subsets.items():
            if table.distortion is not None and split_of(name) not in self.splits:
                raise ValueError(
                    f'subsets."{name}": {unknown("split", split_of(name), self.splits)}'
                )
        return self


def _check_folders(folders: Any, key: str) -> Any:
    values = folders.values() if isinstance(folders, dict) else [folders]
    if not all(isinstance(value, str) for value in values):
        raise ValueError(f"must be a folder, or a table with a folder for each {key}")
    return folders


def shipped_manifests() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    # A wheel has them inside the package; a checkout, beside it.
    folder = (
        package / "manifests" if (package / "manifests").is_dir() else package.parent / "manifests"
    )
    return {path.stem: path for path in folder.glob("*.toml")}


def usual_share(split: str) -> float:
    """The paper took 5,000 photos for training and 1,000 for validation."""
    return 5 if split == "train" else 1


def open_manifest(given: ManifestLike) -> tuple[Manifest | Index, Origin]:
    """Read what says which rows to build: a manifest, or the index of a dataset to regenerate."""
    if isinstance(given, Mapping):
        origin = Origin("the manifest", Path.cwd())
        return validated(Manifest, _as_in_toml(given), origin.name), origin
    if isinstance(given, Store) or not isinstance(given, str | os.PathLike):
        store = _store_of(given)
        index = store.selected_index()
        if store.selection or (index.record and index.record.designs.keys() - index.subsets.keys()):
            index.record = shareable_record(store)
        return index.model_copy(deep=True), Origin(str(store.root), store.root)
    path = _find(given)
    shipped = path.stem if path in shipped_manifests().values() else None
    origin = Origin(str(path), path.absolute().parent, shipped)
    if path.suffix == ".json":
        return read_index(path), origin
    return validated(Manifest, read_toml(path), path), origin


def _find(name: AnyPath) -> Path:
    if str(name).startswith("hf://"):
        from bapps.formats.hub import fetch_manifest  # The Hub's client is slow to import.

        return fetch_manifest(str(name))
    path, shipped = as_path(name), shipped_manifests()
    if path.is_file():
        return path
    if str(name) in shipped:
        return shipped[str(name)]
    if path.is_dir():
        index = path / (MANIFEST_FILE if is_export(path) else INDEX_FILE)
        if not index.is_file():
            raise BappsError(f"{path} is no manifest, and no finished dataset")
        return index
    if path.suffix or len(path.parts) > 1:
        raise BappsError(f"there is no manifest {name}")
    raise BappsError(unknown("manifest", str(name), shipped))


def _store_of(given: Any) -> Store:
    if isinstance(given, Store):
        return given
    if not isinstance(getattr(given, "rows", None), Rows):
        raise BappsError(
            f"a manifest is a path, a shipped name, a dict or a dataset, not {type(given).__name__}"
        )
    return Store.of(given.rows)


def _as_in_toml(value: Any) -> Any:
    """A manifest that was written in Python, with only the types that a file could hold."""
    if isinstance(value, Mapping):
        return {key: _as_in_toml(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_as_in_toml(part) for part in value]
    if isinstance(value, Distortion):
        return value.spec()
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return os.fspath(value) if isinstance(value, os.PathLike) else value
