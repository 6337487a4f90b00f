"""The Hub's layout, written and read: Parquet files with PNG columns."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bapps._support.errors import BappsError
from bapps._support.files import sha256_of
from bapps._support.own_folders import EXPORT_FILE, MANIFEST_FILE
from bapps._support.parts import in_parts
from bapps.formats.arrow import batches_of, label_arrays, schema_of
from bapps.formats.catalog import PROVENANCE, label_part
from bapps.formats.description import Export, ExportedSubset, data_folder, labels_in
from bapps.formats.encoding import batch_rows
from bapps.formats.reader import Incoming, Intake, Reader, stamp_of
from bapps.formats.resampling import restoring
from bapps.store.folder import Store
from bapps.store.index import Index, read_index
from bapps.store.subsets import kind_of

ROW_GROUPS_PER_FILE = 50
"""About 100 MB. The number is fixed so that added rows leave full files as they are."""


def write_subset(
    store: Store, subset: str, export: Export, root: Path, workers: int | None
) -> Iterator[int]:
    """Write a subset's files and list them in `export`. Yields the rows done, step by step."""
    rows, described = store.unlabelled(subset), export.subsets[subset]
    labels = _label_columns(store, subset, export)
    schema = schema_of(rows, labels)
    texts = ["id", "provenance"]
    (root / data_folder(described)).mkdir(parents=True)
    for number, span in enumerate(_file_spans(store, subset)):
        path = f"{data_folder(described)}/{number:05d}.parquet"
        with pq.ParquetWriter(
            root / path,
            schema,
            compression=dict.fromkeys(texts, "zstd"),
            use_dictionary=False,
            write_statistics=["id", *labels],
            write_page_index=True,
        ) as writer:
            file_labels = {column: values.take(span) for column, values in labels.items()}
            for batch in batches_of(rows.take(span), file_labels, workers):
                writer.write_batch(batch)
                yield len(batch)
        described.files[path] = sha256_of(root / path)


def _file_spans(store: Store, subset: str) -> Iterator[np.ndarray]:
    """The rows of each file. A build that added rows starts a new one, leaving the others alone."""
    entry = store.index.subsets[subset]
    record = None if subset in store.selection else store.index.record
    counts = (segment.count for segment in (record.segments(subset) if record else ()))
    ends = {0, *itertools.accumulate(counts), store.count(subset)}
    for start, stop in itertools.pairwise(sorted(ends)):
        yield from in_parts(np.arange(start, stop), ROW_GROUPS_PER_FILE * batch_rows(entry.size))


def _label_columns(store: Store, subset: str, export: Export) -> dict[str, pa.Array]:
    """Every label set of the subset's config, whose splits must have the same columns."""
    own = export.subsets[subset]
    sets = {
        name: labels
        for sibling in export.subsets.values()
        if sibling.config == own.config
        for name, labels in sibling.labels.items()
    }
    columns = {}
    for name, labels in sorted(sets.items()):
        values, votes = (
            label_arrays(store.rows(subset, name).table)
            if name in own.labels
            else (pa.nulls(own.rows, pa.float32()), pa.nulls(own.rows, pa.int32()))
        )
        columns[labels.column] = values
        if labels.votes_column:
            columns[labels.votes_column] = votes
    return columns


class ParquetExport(Reader):
    manifest: Index

    def __init__(self, root: Path, export: Export, intake: Intake) -> None:
        self.root, self.export, self.intake = root, export, intake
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
        labels = labels_in(self.intake.catalog, group, described)
        entry, decode = restoring(self.manifest.subsets[subset], self.intake.resampling)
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
        catalog = self.intake.catalog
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
