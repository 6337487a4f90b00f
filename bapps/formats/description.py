"""`export.json`: what an export holds. With `manifest.json`, it lets an import restore it all."""

import re
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, field_validator

from bapps._support.documents import read_json, stored_as
from bapps._support.files import short_hash
from bapps._support.own_folders import EXPORT_FILE, MANIFEST_FILE, is_export
from bapps.formats.catalog import Catalog, label_part
from bapps.store.export_record import shareable_record, weights_of
from bapps.store.folder import Store
from bapps.store.index import WEIGHTS_FOLDER, Index
from bapps.store.labels import HUMAN, MODEL_PREFIX, Labels, is_by_model, label_sets, origin_of
from bapps.store.subsets import check_name, kind_of

EXPORT_VERSION = 1


class ExportedLabels(BaseModel):
    origin: str
    source: str
    rows: int
    column: str
    votes_column: str | None
    choice: dict[str, Any] | None = None
    """How the labelled rows were chosen: see `Labels.choice`."""


class ExportedSubset(BaseModel):
    config: str
    split: str
    rows: int
    labels: dict[str, ExportedLabels]
    files: dict[str, str] = {}
    """The SHA-256 of each Parquet file, by its path."""

    @field_validator("files")
    @classmethod
    def _stay_inside(cls, files: dict[str, str]) -> dict[str, str]:
        for path in files:
            if not path.startswith("data/") or ".." in PurePosixPath(path).parts or "\\" in path:
                raise ValueError(f"{path!r} is not under data/")
        return files


class Export(BaseModel):
    format: Literal["bapps-export"] = "bapps-export"
    format_version: int = EXPORT_VERSION
    layout: str
    fingerprint: str
    subsets: dict[str, ExportedSubset]
    weights: list[Annotated[str, Field(pattern=rf"^{WEIGHTS_FOLDER}/[^./\\][^/\\]*$")]] = []
    """The user's own generators, without which the manifest cannot regenerate the rows."""
    card_files: list[str] = []

    @field_validator("subsets")
    @classmethod
    def _well_named(cls, subsets: dict[str, ExportedSubset]) -> dict[str, ExportedSubset]:
        return {check_name(name): subset for name, subset in subsets.items()}

    def configs(self) -> list[dict[str, Any]]:
        """The `configs` of a dataset card. The first is the default."""
        splits: dict[str, list[dict[str, str]]] = {}
        for subset in self.subsets.values():
            files = {"split": subset.split, "path": f"{data_folder(subset)}/*.parquet"}
            splits.setdefault(subset.config, []).append(files)
        configs = [{"config_name": name, "data_files": files} for name, files in splits.items()]
        return [configs[0] | {"default": True}, *configs[1:]]

    def paths(self) -> list[str]:
        """Every file of a Parquet export, with those that describe the others last."""
        data = [path for subset in self.subsets.values() for path in subset.files]
        return [*data, *self.weights, *self.card_files, MANIFEST_FILE, EXPORT_FILE]


def withheld_weights(store: Store, export: Export) -> bool:
    """Whether regenerating the exported rows takes weights that the export leaves out."""
    designs = store.index.record.designs if store.index.record else {}
    needed = (weights_of(store, designs[name]) for name in export.subsets if name in designs)
    return any(path not in export.weights for paths in needed for path in paths.values())


def data_folder(subset: ExportedSubset) -> str:
    return f"data/{subset.config}/{subset.split}"


def manifest_of(store: Store) -> Index:
    """The index that travels with an export. The list of skipped files is private, and stays."""
    return store.selected_index().model_copy(
        update={"skipped": [], "record": shareable_record(store)}
    )


def describe(store: Store, manifest: Index, layout: str) -> Export:
    """An export's description, but for its files."""
    subsets = {}
    for subset, entry in manifest.subsets.items():
        kind, split, name = subset.split("/")
        subsets[subset] = ExportedSubset(
            config=f"{kind}-{_hub_name(name, r'[^a-z0-9_-]')}",
            split=_hub_name(split, r"[^a-z0-9_]|^all$"),  # `datasets` reserves "all".
            rows=entry.rows,
            labels={
                label_set: _describe_labels(store, subset, label_set)
                for label_set in label_sets(store.root, subset)
            },
        )
    designs = manifest.record.designs.values() if manifest.record else ()
    weights = {path for design in designs for path in weights_of(store, design).values()}
    return Export(
        layout=layout, fingerprint=manifest.fingerprint, subsets=subsets, weights=sorted(weights)
    )


def labels_in(catalog: Catalog, group: str, described: ExportedSubset) -> dict[str, Labels]:
    """An exported subset's label sets, once its rows are in the catalogue."""
    return {
        name: replace(catalog.labels(group, label_part(name), labels.source), choice=labels.choice)
        for name, labels in described.labels.items()
    }


def read_export(path: Path) -> Export | None:
    """The description in this file; None if there is no such file, or it is another program's."""
    if not is_export(path.parent):
        return None
    return stored_as(Export, read_json(path), path, EXPORT_VERSION)


def _describe_labels(store: Store, subset: str, label_set: str) -> ExportedLabels:
    labels = store.unlabelled(subset).checked_labels(label_set, subset)
    assert labels is not None
    suffix = "" if label_set == HUMAN else f":{label_set}"
    is_model = is_by_model(label_set)
    return ExportedLabels(
        origin=origin_of(label_set),
        source=labels.source,
        rows=store.count(subset, among=labels.names),
        choice=labels.choice,
        column=(
            f"model-labelled:{label_set.removeprefix(MODEL_PREFIX)}"
            if is_model
            else kind_of(subset).label + suffix
        ),
        votes_column=None if is_model else f"votes{suffix}",
    )


def _hub_name(name: str, refused: str) -> str:
    """A name that the Hub takes. A hash keeps apart the names that had to change."""
    if not re.search(refused, name):
        return name
    return f"{re.sub(refused, '_', name.lower())}_{short_hash(name, 6)}"
