"""The Hub's layout: Parquet files with PNG columns."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bapps._support.files import sha256_of
from bapps.formats.arrow import batch_rows, batches_of, label_arrays, schema_of, spans
from bapps.formats.description import Export, data_folder
from bapps.store.folder import Store

ROW_GROUPS_PER_FILE = 50
"""About 100 MB. The number is fixed so that added rows leave full files as they are."""


def write_subset(
    store: Store, subset: str, export: Export, root: Path, workers: int | None
) -> Iterator[int]:
    """Write a subset's files and list them in `export`. Yields the rows done, step by step."""
    rows, described = store.rows(subset), export.subsets[subset]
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
    entry, record = store.index.subsets[subset], store.index.record
    starts = {0} | {segment.start for segment in (record.segments(subset) if record else ())}
    for start, stop in itertools.pairwise([*sorted(starts), entry.rows]):
        for span in spans(stop - start, ROW_GROUPS_PER_FILE * batch_rows(entry.size)):
            yield start + span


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
