"""The official layout: a folder of enlarged PNG files for each side, and one of labels."""

import json
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

import numpy as np

from bapps._support.console import note
from bapps._support.threads import in_threads
from bapps.formats.arrow import Step, encode_png, steps_of
from bapps.formats.description import Export
from bapps.store.folder import Store
from bapps.store.subsets import folder_of
from bapps.store.views import OFFICIAL_SIZE, PUBLISHED, enlarge

ROWS_FILE = "rows.jsonl"
"""What the layout has no place for: a line a row, with its provenance, label sets and votes."""
UNLABELLED = "unlabelled"
"""Holds a partly judged subset's other rows: existing scripts pair files with labels by order."""


def write_subset(
    store: Store, subset: str, export: Export, root: Path, workers: int | None
) -> Iterator[int]:
    """Write a subset's folder. Yields the rows done, step by step."""
    rows, folder = store.rows(subset), root / folder_of(subset)
    tables = {name: store.rows(subset, name).table for name in export.subsets[subset].labels}
    judged = ~np.isnan(rows.table["label"])
    aside = ~judged & judged.any()
    if aside.any():
        note(f"{subset}: {aside.sum():,} rows that nobody judged go under {UNLABELLED}/")
    if store.index.subsets[subset].view == PUBLISHED:
        note(f"{subset} holds the published view, which the reference loader would blur again")
    for column in rows.columns:
        (folder / column).mkdir(parents=True)
        if aside.any():
            (folder / UNLABELLED / column).mkdir(parents=True)
    if judged.any():
        (folder / rows.kind.label).mkdir()

    def write(step: Step) -> list[str]:
        span, texts = step
        pixels, lines = rows.pixels(span), []
        for offset, row in enumerate(span):
            name = rows.table["name"][row].decode()
            stem, home = _stem_of(name), folder / UNLABELLED if aside[row] else folder
            for column, patches in pixels.items():
                # Mode "x": names that differ only in case are one file on some systems.
                with (home / column / f"{stem}.png").open("xb") as file:
                    file.write(encode_png(enlarge(patches[offset], stored_size(rows.size))))
            if judged[row]:
                np.save(folder / rows.kind.label / f"{stem}.npy", rows.table["label"][[row]])
            labels = {
                label_set: {"value": float(table["label"][row]), "votes": int(table["votes"][row])}
                for label_set, table in tables.items()
                if not np.isnan(table["label"][row])
            }
            provenance = json.loads(texts[offset])
            lines.append(json.dumps({"name": name, "labels": labels, "provenance": provenance}))
        return lines

    with (folder / ROWS_FILE).open("w", encoding="utf-8") as listing:
        for lines in in_threads(write, steps_of(rows), workers):
            listing.writelines(line + "\n" for line in lines)
            yield len(lines)


def stored_size(size: int) -> int:
    return max(size, OFFICIAL_SIZE)


def _stem_of(name: str) -> str:
    """A row's name as that of a plain, visible file. `unquote` undoes it."""
    return quote(name, safe="").replace(".", "%2E")
