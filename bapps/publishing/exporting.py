"""Writing a dataset in forms that need no code of ours to read. See docs/export.md."""

import os
import shutil
from pathlib import Path

from bapps._support.console import progress
from bapps._support.errors import BappsError, unknown
from bapps._support.files import atomic
from bapps._support.own_folders import EXPORT_FILE
from bapps._support.staging import staged_folder
from bapps.formats.description import MANIFEST_FILE, Export, describe
from bapps.store.folder import Store
from bapps.store.index import write_index

FORMATS = ("parquet", "folders")


def export(
    store: Store, out: str | os.PathLike[str], layout: str, workers: int | None = None
) -> Export:
    """Write a dataset into a new or empty folder, as `parquet` or as the official `folders`."""
    if layout not in FORMATS:
        raise BappsError(unknown("format", layout, FORMATS))
    if layout == "parquet":
        from bapps.formats.parquet import write_subset
    else:
        from bapps.formats.folders import write_subset

    description = describe(store, layout)
    total = sum(subset.rows for subset in description.subsets.values())
    with staged_folder(Path(out).expanduser()) as root:
        with progress("Exporting", total) as advance:
            for subset in description.subsets:
                for rows in write_subset(store, subset, description, root, workers):
                    advance(rows)
        for path in description.weights:
            with atomic(root / path, sync=False) as partial:
                shutil.copyfile(store.root / path, partial)
        # The list of skipped files is about the user's disk, not about the data.
        write_index(root / MANIFEST_FILE, store.index.model_copy(update={"skipped": []}))
        if layout == "parquet":
            from bapps.publishing.card import write_card

            description.card_files = write_card(store, description, root)
        (root / EXPORT_FILE).write_text(description.model_dump_json(indent=1) + "\n", "utf-8")
    return description
