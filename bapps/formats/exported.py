"""Reading back a Parquet export, from a folder or from the Hub."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image

from bapps._support.errors import BappsError
from bapps._support.files import sha256_of
from bapps._support.own_folders import EXPORT_FILE
from bapps.formats.catalog import PROVENANCE
from bapps.formats.description import MANIFEST_FILE, Export, ExportedSubset
from bapps.formats.folders import stored_size
from bapps.formats.pixels import Resampling, open_patch, shrink
from bapps.formats.source import Incoming, Job, Source, stamp_of
from bapps.store.index import Index, Subset, read_index
from bapps.store.subsets import kind_of
from bapps.store.views import NATIVE, enlarge


class ParquetExport(Source):
    manifest: Index

    def __init__(self, root: Path, export: Export, job: Job) -> None:
        self.root, self.export, self.job = root, export, job
        self.manifest = read_index(root / MANIFEST_FILE)
        if self.manifest.fingerprint != export.fingerprint:
            raise BappsError(f"{MANIFEST_FILE} and {EXPORT_FILE} in {root} are of different data")

    def subsets(self) -> list[str]:
        return list(self.export.subsets)

    def stamp(self, subset: str) -> str:
        described = self.export.subsets[subset]
        files = stamp_of(self.root / path for path in described.files)
        return f"{files} {described.model_dump_json()}"

    def read(self, subset: str) -> Incoming:
        described, group = self.export.subsets[subset], f"{self.root}/{subset}"
        names: list[str] = []
        for path, sha256 in described.files.items():
            with self.fetch(path) as file:
                if not file.is_file() or sha256_of(file) != sha256:
                    raise BappsError(
                        f"{self.name_of(path)} is missing, or is not the file that was exported"
                    )
                names += self._take(file, group, subset, described)
        labels = {
            name: self.job.catalog.labels(group, label_part(name), labels.source)
            for name, labels in described.labels.items()
        }
        entry, decode = restoring(self.manifest.subsets[subset], self.job.resampling)
        return Incoming(group, names, entry, decode, labels)

    def weights(self) -> Iterator[Path]:
        for path in self.export.weights:
            with self.fetch(path) as file:
                yield file

    @contextmanager
    def fetch(self, path: str) -> Iterator[Path]:
        yield self.root / path

    def name_of(self, path: str) -> str:
        return str(self.root / path)

    def _take(
        self, file: Path, group: str, subset: str, described: ExportedSubset
    ) -> Iterator[str]:
        """Put a file's rows in the catalogue, and yield their names."""
        import pyarrow.parquet as pq

        catalog = self.job.catalog
        with pq.ParquetFile(file) as parquet:
            for number in range(parquet.num_row_groups):
                for row in parquet.read_row_group(number, use_threads=False).to_pylist():
                    name = row["id"].removeprefix(f"{subset}/")
                    for column in kind_of(subset).columns:
                        catalog.add(group, name, column, row[column]["bytes"], row["id"])
                    catalog.add(group, name, PROVENANCE, row["provenance"])
                    for label_set, labels in described.labels.items():
                        if (value := row[labels.column]) is not None:
                            votes = row[labels.votes_column] if labels.votes_column else 0
                            catalog.add(group, name, label_part(label_set), value, votes=votes)
                    yield name


def label_part(label_set: str) -> str:
    return f"label:{label_set}"


def restoring(
    exported: Subset, asked: Resampling
) -> tuple[Subset, Callable[[bytes, str], np.ndarray]]:
    """An exported subset's new entry, and how to decode its patches.

    By default they come back as they were. Another size or filter treats them as official files.
    """
    size, resampling = exported.size, Resampling(asked.size or exported.size, asked.method)
    is_unchanged = resampling.side == size and asked.method in (None, "nearest")

    def decode(data: bytes, _: str) -> np.ndarray:
        patch = np.asarray(open_patch(data))
        if patch.shape[:2] not in {(side, side) for side in (size, stored_size(size))}:
            raise BappsError("it does not have the size that it was exported in")
        if is_unchanged:
            return patch if len(patch) == size else shrink(patch, size)
        stored = enlarge(patch, stored_size(size)) if len(patch) == size else patch
        return resampling.apply(Image.fromarray(stored))

    if is_unchanged:
        view = exported.view
    elif exported.view == NATIVE:
        view = resampling.official_view
    else:
        view = f"{exported.view}, then {resampling.filter}"
    return Subset(size=resampling.side, view=view, source=exported.source), decode
