"""What every export does with rows: reading them in chunks, and encoding patches as PNG."""

from collections.abc import Iterator

import cv2
import numpy as np

from bapps._support.parts import in_parts
from bapps._support.threads import in_threads
from bapps.store.index import Shape
from bapps.store.rows import Rows

Chunk = tuple[np.ndarray, list[str]]
"""The positions of some rows, and their provenance as JSON."""
_BATCHES_PER_READ = 50
# A third of the time of Pillow's default, for files 2% larger.
_PNG_SETTINGS = [
    *(cv2.IMWRITE_PNG_COMPRESSION, 1),
    *(cv2.IMWRITE_PNG_STRATEGY, cv2.IMWRITE_PNG_STRATEGY_RLE),
]
if hasattr(cv2, "IMWRITE_PNG_FILTER"):  # Since OpenCV 4.12.
    _PNG_SETTINGS += [cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_PAETH]


def encode_png(patch: np.ndarray) -> bytes:
    return cv2.imencode(".png", cv2.cvtColor(patch, cv2.COLOR_RGB2BGR), _PNG_SETTINGS)[1].tobytes()


def batch_rows(shape: Shape) -> int:
    """100 rows of 64 px, the Hub's advice for a row group of images, or as many pixels."""
    return max(1, 100 * 64**2 // shape.area)


def chunks_of(rows: Rows) -> Iterator[Chunk]:
    """Each batch's positions, with its provenance as JSON."""
    step = batch_rows(rows.shape)
    # Neighbouring rows lie in different shards, so provenance is read for many batches at once.
    for window in in_parts(np.arange(len(rows)), _BATCHES_PER_READ * step):
        texts = rows.provenance_json(window)
        yield from zip(in_parts(window, step), in_parts(texts, step), strict=True)


def distinct_pngs(rows: Rows, workers: int | None = None) -> tuple[Iterator[bytes], np.ndarray]:
    """Each image that these rows show, encoded once; and, rows×columns, the number of each."""
    distinct, numbers = np.unique(rows.addresses.ravel(), return_inverse=True)
    pngs = in_threads(lambda one: encode_png(rows.read(one)[0]), in_parts(distinct, 1), workers)
    return pngs, numbers.reshape(rows.addresses.shape)
