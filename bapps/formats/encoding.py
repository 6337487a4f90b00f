"""What every export does with rows: reading them in chunks, and encoding patches as PNG."""

import functools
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
_REMEMBERED_PIXELS = 2**26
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


class ReusedImages:
    """Encodes the images of rows that share them, each once for as long as memory allows."""

    def __init__(self, rows: Rows) -> None:
        def png_at(address: int) -> bytes:
            return encode_png(rows.read(np.array(address)))

        self._png_at = functools.lru_cache(_REMEMBERED_PIXELS // rows.shape.area)(png_at)

    def pngs_of(self, part: Rows, workers: int | None = None) -> tuple[Iterator[bytes], np.ndarray]:
        """Each image that some of the rows show; and, rows×columns, the number of each."""
        distinct, numbers = np.unique(part.addresses.ravel(), return_inverse=True)
        pngs = in_threads(self._png_at, distinct.tolist(), workers)
        return pngs, numbers.reshape(part.addresses.shape)
