"""The official layout on disk, written and read: a folder of PNG files for each patch column."""

import dataclasses
import json
import os
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote, unquote

import numpy as np

from bapps._support.console import note
from bapps._support.errors import BappsError
from bapps._support.own_folders import EXPORT_FILE, MANIFEST_FILE
from bapps._support.threads import in_threads
from bapps.formats.catalog import PROVENANCE, label_part
from bapps.formats.description import Export, labels_in, read_export
from bapps.formats.encoding import Chunk, chunks_of, encode_png
from bapps.formats.official import OWN_FILES, PARTS, OfficialLayout, by_subset, subset_named_after
from bapps.formats.reader import Incoming, Intake, stamp_of
from bapps.formats.resampling import restoring, stored_size
from bapps.photos.own_pictures import marked_png
from bapps.store.folder import Store
from bapps.store.index import read_index
from bapps.store.labels import HUMAN, Labels
from bapps.store.subsets import folder_of
from bapps.store.views import PUBLISHED, enlarge

ROWS_FILE = "rows.jsonl"
"""What the layout has no place for: a line a row, with its hash, provenance, labels and votes."""
UNLABELLED = "unlabelled"
"""Holds a partly judged subset's other rows: existing scripts pair files with labels by order."""
_MOST_DEPTH = 5
_EXPORT_DEPTH = 3


def write_subset(
    store: Store, subset: str, export: Export, root: Path, workers: int | None
) -> Iterator[int]:
    """Write a subset's folder. Yields the rows done, step by step."""
    rows, folder = store.unlabelled(subset).with_labels(None), root / folder_of(subset)
    tables = {name: store.rows(subset, name).table for name in export.subsets[subset].labels}
    judged = ~np.isnan(rows.table["label"])
    aside = ~judged & judged.any()
    if aside.any():
        note(f"{subset}: {aside.sum():,} rows that nobody judged go under {UNLABELLED}/")
    if tables and not judged.any():
        note(
            f"{subset} gets no {rows.kind.label}/ folder, which is for the label set {HUMAN!r} "
            f"alone. Its labels {', '.join(tables)} are in {ROWS_FILE}"
        )
    if store.index.subsets[subset].view == PUBLISHED:
        note(f"{subset} holds the published view, which the reference loader would blur again")
    for column in rows.columns:
        (folder / column).mkdir(parents=True)
        if aside.any():
            (folder / UNLABELLED / column).mkdir(parents=True)
    if judged.any():
        (folder / rows.kind.label).mkdir()

    def write(chunk: Chunk) -> list[str]:
        span, texts = chunk
        pixels, hashes, lines = rows.pixels(span), rows.take(span).hashes(), []
        for offset, row in enumerate(span):
            name = rows.table["name"][row].decode()
            stem, home = _stem_of(name), folder / UNLABELLED if aside[row] else folder
            for column, patches in pixels.items():
                png = encode_png(enlarge(patches[offset], stored_size(rows.size)))
                # Mode "x": names that differ only in case are one file on some systems.
                with (home / column / f"{stem}.png").open("xb") as file:
                    file.write(marked_png(png))
            if judged[row]:
                np.save(folder / rows.kind.label / f"{stem}.npy", rows.table["label"][[row]])
            labels = {
                label_set: {"value": float(table["label"][row]), "votes": int(table["votes"][row])}
                for label_set, table in tables.items()
                if not np.isnan(table["label"][row])
            }
            line = {"name": name, "pixels": hashes[offset], "labels": labels}
            lines.append(json.dumps(line | {"provenance": json.loads(texts[offset])}))
        return lines

    with (folder / ROWS_FILE).open("w", encoding="utf-8") as listing:
        for lines in in_threads(write, chunks_of(rows), workers):
            listing.writelines(line + "\n" for line in lines)
            yield len(lines)


def _stem_of(name: str) -> str:
    """A row's name as that of a plain, visible file. `unquote` undoes it."""
    return quote(name, safe="").replace(".", "%2E")


def subset_folders(folder: Path, depth: int = _MOST_DEPTH) -> Iterator[Path]:
    """The folders at or under this one that hold a subset. Links are followed."""
    if (folder / "p0").is_dir() or (folder / "p1").is_dir():
        yield folder
    elif depth:
        with os.scandir(folder) as entries:
            names = sorted(entry.name for entry in entries if entry.is_dir())
        for name in names:
            if not name.startswith((".", "__MACOSX", "lost+found")):
                yield from subset_folders(folder / name, depth - 1)


class Folder(OfficialLayout):
    def __init__(self, path: Path, intake: Intake) -> None:
        super().__init__(path, intake)
        self._exported: dict[str, str] = {}
        """The subsets of the export that this folder is, or is part of, by group."""
        self._descriptions: list[Path] = []
        self._weights: list[Path] = []
        for root in [path, *path.parents][: _EXPORT_DEPTH + 1]:
            if (export := read_export(root / EXPORT_FILE)) and export.layout == "folders":
                self._export, self.manifest = export, read_index(root / MANIFEST_FILE)
                self._exported = {str(root / folder_of(name)): name for name in export.subsets}
                self._descriptions = [root / EXPORT_FILE, root / MANIFEST_FILE]
                self._weights = [root / file for file in export.weights]
                break
        self._groups = by_subset(((self._name(f), str(f)) for f in subset_folders(path)), path)

    def subsets(self) -> list[str]:
        return list(self._groups)

    def stamp(self, subset: str) -> str:
        group = self._groups[subset]
        files = stamp_of(entry.path for _, entry in self._files(group))
        return f"{files} {stamp_of([*self._descriptions, Path(group, ROWS_FILE)])}"

    def read(self, subset: str) -> Incoming:
        group = self._groups[subset]
        for part, entry in self._files(group):
            if entry.is_file():
                self.add(group, part, entry.name, entry.path, entry.path)
            else:
                self.skip(group, f"{part}/{entry.name}", "not a file")
        if group in self._exported:
            return self._restore(subset, self.pair(group, subset, expects_labels=False))
        return self.pair(group, subset)

    def weights(self) -> Iterator[Path]:
        return iter(self._weights)

    def row_name(self, group: str, stem: str) -> str:
        return unquote(stem) if group in self._exported else stem

    def _name(self, folder: Path) -> str:
        parts = [part for part in PARTS if (folder / part).is_dir()]
        return self._exported.get(str(folder)) or subset_named_after(folder.parts, parts)

    def _files(self, group: str) -> Iterator[tuple[str, os.DirEntry[str]]]:
        for home in (Path(group), Path(group, UNLABELLED)):
            for part in sorted(PARTS):
                if (home / part).is_dir():
                    with os.scandir(home / part) as entries:
                        yield from ((part, e) for e in entries if not e.name.startswith("."))

    def _restore(self, subset: str, paired: Incoming) -> Incoming:
        """Add what the official layout cannot hold."""
        assert self.manifest is not None
        catalog, group = self.intake.catalog, paired.group
        listing, names = Path(group, ROWS_FILE), set(paired.names)
        hashes: dict[bytes, str] = {}
        with listing.open("rb") as lines:
            for number, line in enumerate(lines, 1):
                try:
                    row = json.loads(line)
                    if (name := row["name"]) not in names:
                        continue
                    catalog.add(group, name, PROVENANCE, json.dumps(row["provenance"]))
                    if "pixels" in row:
                        hashes[name.encode()] = row["pixels"]
                    for label_set, label in row["labels"].items():
                        value, votes = float(label["value"]), int(label["votes"])
                        catalog.add(group, name, label_part(label_set), value, votes=votes)
                except (ValueError, KeyError, TypeError) as error:
                    raise BappsError(f"{listing} is damaged at line {number}") from error
        labels = labels_in(catalog, group, self._export.subsets[subset])
        labels[HUMAN] = _as_in_files(paired.labels[HUMAN], labels.get(HUMAN))
        exported = self.manifest.subsets[subset]
        entry, decode = restoring(exported, self.intake.resampling)
        if (entry.size, entry.view) == (exported.size, exported.view):
            labels = {name: _with_hashes(each, hashes) for name, each in labels.items()}
        return dataclasses.replace(paired, entry=entry, pixels=decode, labels=labels)


def _as_in_files(files: Labels, listed: Labels | None) -> Labels:
    """People's labels. Label files that were edited since the export count, but lose the credit."""
    if listed is not None:
        kept = np.isin(listed.names, files.names)
        if np.array_equal(listed.values[kept], files.values):
            return dataclasses.replace(
                listed, names=files.names, values=files.values, votes=listed.votes[kept]
            )
    return Labels(files.names, files.values, np.zeros_like(files.votes), OWN_FILES)


def _with_hashes(labels: Labels, hashes: dict[bytes, str]) -> Labels:
    """Hold exported labels to the pixels that they were exported with, should a patch be edited."""
    if labels.source == OWN_FILES or not hashes.keys() >= set(labels.names.tolist()):
        return labels
    return dataclasses.replace(labels, pixels=np.array([hashes[n] for n in labels.names], "U16"))
