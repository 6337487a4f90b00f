"""`bapps export`: a dataset in forms that need no code of ours to read. See docs/export.md."""

import shutil
from pathlib import Path
from typing import Any

from bapps._support.console import note, progress
from bapps._support.errors import BappsError, unknown
from bapps._support.files import AnyPath, as_path, atomic
from bapps._support.own_folders import EXPORT_FILE, MANIFEST_FILE
from bapps._support.staging import staged_folder
from bapps.formats import folders, parquet
from bapps.formats.description import Export, describe, manifest_of, withheld_weights
from bapps.loading.opening import DatasetLike, open_store
from bapps.publishing.card import write_card
from bapps.store.folder import Store
from bapps.store.index import write_index
from bapps.store.subsets import Patterns

_WRITERS = {"parquet": parquet.write_subset, "folders": folders.write_subset}


class Exported:
    """A finished export. `bapps.load` and `bapps.import_dataset` take it, as they take its path."""

    def __init__(self, root: Path, description: Export) -> None:
        self.root, self.subsets = root, description.subsets
        self.format = description.layout

    def __fspath__(self) -> str:
        return str(self.root)

    def __repr__(self) -> str:
        subsets = self.subsets.values()
        lines = [f"Exported {sum(subset.rows for subset in subsets):,} rows to {self.root}"]
        if self.format == "parquet":
            lines.append(f"Configs: {', '.join(dict.fromkeys(s.config for s in subsets))}")
        return "\n".join(lines)


def export(
    source: DatasetLike,
    out: AnyPath,
    format: str = "parquet",
    workers: int | None = None,
    *,
    only: Patterns = "*",
) -> Exported:
    """Write a dataset, or a selection of its rows, with its labels and recipes.

    Args:
        source: A dataset, in any form that `load` takes.
        out: A new or empty folder. If the export fails, it stays as it was.
        format: `parquet`, the layout of the Hugging Face Hub; or `folders`, that of official BAPPS.
        workers: How many threads encode. By default one for each core.
        only: The subsets to write, as names or globs.

    Returns:
        The export, which `load` reads back.

    Example:
        >>> bapps.export("data", "shared", only="2afc/val")
        Exported 24 rows to shared
        Configs: 2afc-mix
    """
    if format not in _WRITERS:
        raise BappsError(unknown("format", format, _WRITERS))
    store, root = open_store(source, only).only(only), as_path(out)
    with staged_folder(root) as hidden:
        description = write_export(store, hidden, format, workers)
    return Exported(root, description)


def write_export(
    store: Store, root: Path, layout: str, workers: int | None, **card_options: Any
) -> Export:
    """Fill an empty folder. `card_options` are those of `write_card`."""
    manifest = manifest_of(store)
    description = describe(store, manifest, layout)
    with progress("Exporting", sum(map(store.count, description.subsets))) as advance:
        for subset in description.subsets:
            for rows in _WRITERS[layout](store, subset, description, root, workers):
                advance(rows)
    if withheld_weights(store, description):
        note(
            "the weights of networks that made none of these rows stay here: others can load the "
            "rows, but need those weights to regenerate them"
        )
    for path in description.weights:
        with atomic(root / path, sync=False) as partial:
            shutil.copyfile(store.root / path, partial)
    write_index(root / MANIFEST_FILE, manifest)
    if layout == "parquet":
        description.card_files = write_card(store, description, root, **card_options)
    (root / EXPORT_FILE).write_text(description.model_dump_json(indent=1) + "\n", "utf-8")
    return description
