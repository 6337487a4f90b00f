"""Rows as PNG files, and as Arrow batches that `datasets` reads."""

import json
from collections.abc import Iterator, Mapping

import cv2
import numpy as np
import pyarrow as pa

from bapps._support.threads import in_threads
from bapps.store.rows import Rows

Step = tuple[np.ndarray, list[str]]
IMAGE = pa.struct({"bytes": pa.binary(), "path": pa.string()})
_BATCHES_PER_LOOK = 50
# A third of the time of Pillow's default, for files 2% larger.
_PNG_SETTINGS = [
    *(cv2.IMWRITE_PNG_COMPRESSION, 1),
    *(cv2.IMWRITE_PNG_STRATEGY, cv2.IMWRITE_PNG_STRATEGY_RLE),
    *(cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_PAETH),
]


def encode_png(patch: np.ndarray) -> bytes:
    return cv2.imencode(".png", cv2.cvtColor(patch, cv2.COLOR_RGB2BGR), _PNG_SETTINGS)[1].tobytes()


def batch_rows(size: int) -> int:
    """100 rows of 64 px, the Hub's advice for a row group of images, or as many pixels."""
    return max(1, 100 * 64**2 // size**2)


def spans(count: int, step: int) -> list[np.ndarray]:
    return [np.arange(start, min(start + step, count)) for start in range(0, count, step)]


def steps_of(rows: Rows) -> Iterator[Step]:
    """Each batch's positions, with its provenance as JSON."""
    step = batch_rows(rows.size)
    # Neighbouring rows lie in different shards, so one look into each serves many batches.
    for window in spans(len(rows), _BATCHES_PER_LOOK * step):
        texts = rows.provenance_json(window)
        for start in range(0, len(window), step):
            yield window[start : start + step], texts[start : start + step]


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

    def encode(step: Step) -> pa.RecordBatch:
        span, provenance = step
        columns = {column: values[span[0] : span[-1] + 1] for column, values in labels.items()}
        columns["id"] = rows.ids(span)
        columns["provenance"] = provenance
        for column, patches in rows.pixels(span).items():
            columns[column] = [{"bytes": encode_png(patch)} for patch in patches]
        return pa.record_batch(columns, schema)

    return in_threads(encode, steps_of(rows), workers)


def _dtype(kind: pa.DataType) -> str:
    return "float32" if kind == pa.float32() else str(kind)
