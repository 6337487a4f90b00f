"""Rows as Arrow batches that `datasets` reads."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from bapps._support.threads import in_threads
from bapps.formats.encoding import Chunk, chunks_of, encode_png
from bapps.store.rows import Rows

IMAGE = pa.struct({"bytes": pa.binary(), "path": pa.string()})


def label_arrays(table: np.ndarray) -> tuple[pa.Array, pa.Array]:
    """The labels and vote counts of `Rows.table`, null where a row has no label."""
    unlabelled = np.isnan(table["label"])
    return pa.array(table["label"], mask=unlabelled), pa.array(table["votes"], mask=unlabelled)


def schema_of(rows: Rows, labels: Mapping[str, pa.Array]) -> pa.Schema:
    types = {"id": pa.string(), **dict.fromkeys(rows.columns, IMAGE)}
    types |= {column: values.type for column, values in labels.items()}
    types["provenance"] = pa.string()
    # Spelled out, because importing `datasets` takes as long as exporting thousands of rows.
    features = {
        column: {"_type": "Image"} if kind == IMAGE else {"_type": "Value", "dtype": _dtype(kind)}
        for column, kind in types.items()
    }
    return pa.schema(types, metadata={"huggingface": json.dumps({"info": {"features": features}})})


def batches_of(
    rows: Rows, labels: Mapping[str, pa.Array], workers: int | None = None
) -> Iterator[pa.RecordBatch]:
    """The rows in order, encoded on all cores. `labels` holds further columns, by name."""
    schema = schema_of(rows, labels)

    def encode(chunk: Chunk) -> pa.RecordBatch:
        span, provenance = chunk
        columns = {column: values[span[0] : span[-1] + 1] for column, values in labels.items()}
        columns["id"] = rows.ids(span)
        columns["provenance"] = provenance
        for column, patches in rows.pixels(span).items():
            columns[column] = [{"bytes": encode_png(patch)} for patch in patches]
        return pa.record_batch(columns, schema)

    return in_threads(encode, chunks_of(rows), workers)


def table_of(rows: Rows, labels: Mapping[str, pa.Array], images: Iterable[Any]) -> pa.Table:
    """The rows as one table. `images` has an Arrow array of `IMAGE` for each patch column."""
    columns = {"id": rows.ids(), "provenance": rows.provenance_json(np.arange(len(rows)))}
    columns.update(zip(rows.columns, images, strict=True), **labels)
    return pa.table(columns, schema_of(rows, labels))


def _dtype(kind: pa.DataType) -> str:
    return "float32" if kind == pa.float32() else str(kind)
