"""The Hub's layout, written and read: Parquet files with PNG columns."""

import functools
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bapps._support.errors import BappsError
from bapps._support.files import sha256_of
from bapps._support.own_folders import EXPORT_FILE, MANIFEST_FILE
from bapps._support.parts import in_parts
from bapps.formats.arrow import IMAGE, batches_of, label_arrays, schema_of, table_of
from bapps.formats.catalog import PROVENANCE, label_part
from bapps.formats.description import Export, ExportedSubset, data_folder, labels_in
from bapps.formats.encoding import ReusedImages, batch_rows
from bapps.formats.reader import ImportContext, Incoming, Reader, stamp_of
from bapps.formats.resampling import as_exported
from bapps.store.folder import Store
from bapps.store.index import Index, read_index
from bapps.store.rows import Rows
from bapps.store.subsets import kind_of

ROW_GROUPS_PER_FILE = 50
"""About 100 MB. The number is fixed so that added rows leave full files as they are."""
_MOST_COLUMN_BYTES = 160 * 10**6
"""Of one column's pixels in a pooled file. Each file holds the images anew, so longer files make a
smaller export. But `datasets` decodes a whole row group, with each image as often as it is used."""


def write_subset(
    store: Store, subset: str, export: Export, root: Path, workers: int | None
) -> Iterator[int]:
    """Write a subset's files and list them in `export`. Yields the rows done, step by step."""
    rows, described = store.unlabelled(subset), export.subsets[subset]
    labels = _label_columns(store, subset, export)
    write, rows_a_file = _write_plain, ROW_GROUPS_PER_FILE * batch_rows(rows.shape)
    if rows.reuse_images():
        rows_a_file = _MOST_COLUMN_BYTES // (3 * rows.shape.area)
        write = functools.partial(_write_pooled, ReusedImages(rows))
    (root / data_folder(described)).mkdir(parents=True)
    for number, span in enumerate(_file_spans(store, subset, rows_a_file)):
        path = f"{data_folder(described)}/{number:05d}.parquet"
        file_labels = {column: values.take(span) for column, values in labels.items()}
        yield from write(root / path, rows.take(span), file_labels, workers)
        described.files[path] = sha256_of(root / path)


def _write_plain(
    path: Path, rows: Rows, labels: dict[str, pa.Array], workers: int | None
) -> Iterator[int]:
    """A file of small row groups, as the Hub's viewer likes them."""
    with _writer(path, rows, labels, use_dictionary=False) as writer:
        for batch in batches_of(rows, labels, workers):
            writer.write_batch(batch)
            yield len(batch)


def _write_pooled(
    reused: ReusedImages, path: Path, rows: Rows, labels: dict[str, pa.Array], workers: int | None
) -> Iterator[int]:
    """A file of one large row group, in which Parquet's dictionary holds each image once a column.

    Readers see the same columns as in a plain file.
    """
    pngs, numbers = reused.pngs_of(rows, workers)
    images = [pa.array([{"bytes": png}], IMAGE) for png in pngs]
    # A chunk for each row repeats an image without copying it.
    columns = (pa.chunked_array([images[number] for number in column]) for column in numbers.T)
    dictionaries = {
        "use_dictionary": [f"{column}.bytes" for column in rows.columns],
        "dictionary_pagesize_limit": 2 * _MOST_COLUMN_BYTES,
    }
    with _writer(path, rows, labels, **dictionaries) as writer:
        writer.write_table(table_of(rows, labels, columns), row_group_size=len(rows))
    yield len(rows)


def _writer(
    path: Path, rows: Rows, labels: dict[str, pa.Array], **options: Any
) -> pq.ParquetWriter:
    return pq.ParquetWriter(
        path,
        schema_of(rows, labels),
        compression=dict.fromkeys(["id", "provenance"], "zstd"),
        write_statistics=["id", *labels],
        write_page_index=True,
        **options,
    )


def _file_spans(store: Store, subset: str, most: int) -> Iterator[np.ndarray]:
    """The rows of each file. A build that added rows starts a new one, leaving the others alone."""
    record = None if subset in store.selection else store.index.record
    counts = (segment.count for segment in (record.segments(subset) if record else ()))
    ends = {0, *itertools.accumulate(counts), store.count(subset)}
    for start, stop in itertools.pairwise(sorted(ends)):
        yield from in_parts(np.arange(start, stop), most)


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

    def __init__(self, root: Path, export: Export, context: ImportContext) -> None:
        self.root, self.export, self.context = root, export, context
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
        labels = labels_in(self.context.catalog, group, described)
        entry, decode = as_exported(self.context.resampling, self.manifest.subsets[subset])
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
        catalog, shape = self.context.catalog, self.manifest.subsets[subset].shape
        with pq.ParquetFile(file) as parquet:
            for batch in parquet.iter_batches(batch_rows(shape), use_threads=False):
                for row in batch.to_pylist():
                    name = row["id"].removeprefix(f"{subset}/")
                    for column in kind_of(subset).columns:
                        image = catalog.keep(row[column]["bytes"], once=True)
                        catalog.add(group, name, column, image, row["id"])
                    catalog.add(group, name, PROVENANCE, row["provenance"])
                    for label_set, labels in described.labels.items():
                        if (value := row[labels.column]) is not None:
                            votes = row[labels.votes_column] if labels.votes_column else 0
                            catalog.add(group, name, label_part(label_set), value, votes=votes)
                    yield name
