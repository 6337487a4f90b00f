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
from bapps.formats.reader import ImportContext, Incoming, stamp_of
from bapps.formats.resampling import as_exported, as_in_folders
from bapps.photos.own_pictures import marked_png
from bapps.store.folder import Store
from bapps.store.index import read_index
from bapps.store.labels import HUMAN, Labels
from bapps.store.subsets import folder_of, kind_of
from bapps.store.views import PUBLISHED

ROWS_FILE = "rows.jsonl"
"""What the layout has no place for: a line a row, with its hash, provenance, labels and votes."""
UNLABELLED = "unlabelled"
"""Holds a partly judged subset's other rows: existing scripts pair files with labels by order."""
_MOST_DEPTH = 5
"""How far below the given folder subsets are looked for."""
_EXPORT_DEPTH = 3
"""How far a subset's folder lies below the top of its export."""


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

    def file_of(row: int, part: str, suffix: str = ".png") -> Path:
        home = folder / UNLABELLED if aside[row] else folder
        return home / part / (_stem_of(rows.table["name"][row].decode()) + suffix)

    # An image is written for the first patch that shows it. The others become links to that file.
    _, firsts, numbers = np.unique(rows.addresses.ravel(), return_index=True, return_inverse=True)
    numbers = numbers.reshape(rows.addresses.shape)
    is_first = np.isin(np.arange(numbers.size), firsts).reshape(numbers.shape)

    def write(chunk: Chunk) -> tuple[np.ndarray, list[str]]:
        span, texts = chunk
        patches = rows.read(rows.addresses[span][is_first[span]])
        for (at, column), patch in zip(np.argwhere(is_first[span]), patches, strict=True):
            # Mode "x": names that differ only in case are one file on some systems.
            with file_of(span[at], rows.columns[column]).open("xb") as file:
                file.write(marked_png(encode_png(as_in_folders(patch))))
        lines = []
        for row, pixels, text in zip(span, rows.take(span).hashes(), texts, strict=True):
            if judged[row]:
                np.save(file_of(row, rows.kind.label, ".npy"), rows.table["label"][[row]])
            labels = {
                label_set: {"value": float(table["label"][row]), "votes": int(table["votes"][row])}
                for label_set, table in tables.items()
                if not np.isnan(table["label"][row])
            }
            line = {"name": rows.table["name"][row].decode(), "pixels": pixels, "labels": labels}
            lines.append(json.dumps(line | {"provenance": json.loads(text)}) + "\n")
        return span, lines

    with (folder / ROWS_FILE).open("w", encoding="utf-8") as listing:
        for span, lines in in_threads(write, chunks_of(rows), workers):
            for at, column in np.argwhere(~is_first[span]):
                number = numbers[span[at], column]
                row, first_column = divmod(firsts[number], len(rows.columns))
                original = file_of(row, rows.columns[first_column])
                if not _link(original, file_of(span[at], rows.columns[column])):
                    # Later patches of this image link to the copy.
                    firsts[number] = span[at] * len(rows.columns) + column
            listing.writelines(lines)
            yield len(lines)


def _link(original: Path, new: Path) -> bool:
    """Make a hard link. Copy instead, and return False, where the file can have no more links."""
    try:
        new.hardlink_to(original)
    except OSError:
        with new.open("xb") as file:
            file.write(original.read_bytes())
        return False
    return True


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
    def __init__(self, path: Path, context: ImportContext) -> None:
        super().__init__(path, context)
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
        linked: dict[tuple[int, int], str] = {}
        for part, entry in self._files(group):
            if not entry.is_file():
                self.skip(group, f"{part}/{entry.name}", "not a file")
                continue
            path = entry.path
            # An export links the files of one image. Giving them one path lets them be pooled.
            if group in self._exported and (stat := Path(path).stat()).st_nlink > 1:
                path = linked.setdefault((stat.st_dev, stat.st_ino), path)
            self.add(group, part, entry.name, path, entry.path)
        return (self._restore if group in self._exported else self.incoming)(group, subset)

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

    def _restore(self, group: str, subset: str) -> Incoming:
        """An exported subset, with what the official layout cannot hold."""
        assert self.manifest is not None
        paired, skipped = self.pair(group, subset, expects_labels=False)
        catalog, listing, names = self.context.catalog, Path(group, ROWS_FILE), set(paired)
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
        in_files = catalog.labels(group, kind_of(subset).label, OWN_FILES)
        labels[HUMAN] = _as_in_files(in_files, labels.get(HUMAN))
        exported = self.manifest.subsets[subset]
        entry, decode = as_exported(self.context.resampling, exported)
        if (entry.size, entry.view) == (exported.size, exported.view):
            labels = {name: _with_hashes(each, hashes) for name, each in labels.items()}
        return Incoming(group, paired, entry, decode, labels, skipped)


def _as_in_files(files: Labels, listed: Labels | None) -> Labels:
    """People's labels, as the label files have them. Edited files lose the exported credit."""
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
