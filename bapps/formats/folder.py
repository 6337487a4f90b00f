"""An official folder at any level, or one that `bapps export` wrote."""

import dataclasses
import json
import os
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from bapps._support.errors import BappsError
from bapps._support.own_folders import EXPORT_FILE
from bapps.formats.catalog import PROVENANCE
from bapps.formats.description import MANIFEST_FILE, read_export
from bapps.formats.exported import label_part, restoring
from bapps.formats.folders import ROWS_FILE, UNLABELLED
from bapps.formats.official import OWN_FILES, PARTS, OfficialLayout, by_subset, subset_of
from bapps.formats.source import Incoming, Job, stamp_of
from bapps.store.index import read_index
from bapps.store.labels import HUMAN, Labels
from bapps.store.subsets import folder_of

_MOST_DEPTH = 5
_EXPORT_DEPTH = 3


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
    def __init__(self, path: Path, job: Job) -> None:
        super().__init__(path, job)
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
        return self._exported.get(str(folder)) or subset_of(folder.parts, parts)

    def _files(self, group: str) -> Iterator[tuple[str, os.DirEntry[str]]]:
        for home in (Path(group), Path(group, UNLABELLED)):
            for part in sorted(PARTS):
                if (home / part).is_dir():
                    with os.scandir(home / part) as entries:
                        yield from ((part, e) for e in entries if not e.name.startswith("."))

    def _restore(self, subset: str, paired: Incoming) -> Incoming:
        """Add what the official layout cannot hold."""
        assert self.manifest is not None
        catalog, group = self.job.catalog, paired.group
        listing, names = Path(group, ROWS_FILE), set(paired.names)
        with listing.open("rb") as lines:
            for number, line in enumerate(lines, 1):
                try:
                    row = json.loads(line)
                    if (name := row["name"]) not in names:
                        continue
                    catalog.add(group, name, PROVENANCE, json.dumps(row["provenance"]))
                    for label_set, label in row["labels"].items():
                        value, votes = float(label["value"]), int(label["votes"])
                        catalog.add(group, name, label_part(label_set), value, votes=votes)
                except (ValueError, KeyError, TypeError) as error:
                    raise BappsError(f"{listing} is damaged at line {number}") from error
        labels = {
            name: catalog.labels(group, label_part(name), described.source)
            for name, described in self._export.subsets[subset].labels.items()
        }
        labels[HUMAN] = _as_in_files(paired.labels[HUMAN], labels.get(HUMAN))
        entry, decode = restoring(self.manifest.subsets[subset], self.job.resampling)
        return dataclasses.replace(paired, entry=entry, decode=decode, labels=labels)


def _as_in_files(files: Labels, listed: Labels | None) -> Labels:
    """People's labels. Label files that were edited since the export count, but lose the credit."""
    if listed is not None:
        kept = np.isin(listed.names, files.names)
        if np.array_equal(listed.values[kept], files.values):
            return Labels(files.names, files.values, listed.votes[kept], listed.source)
    return Labels(files.names, files.values, np.zeros_like(files.votes), OWN_FILES)
