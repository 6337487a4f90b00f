"""Images as endless canvases, of which each stage reads only the box that it needs.

Coordinates start at the image's centre. Sampling grids and noise are fixed to them, so a patch
comes out the same with any sufficient margin around it, and a large image can be done in tiles.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import product

import numpy as np

from distortions import Stream
from distortions.images import Pixels

Span = tuple[int, int]
"""The start and the end of a run of rows or columns."""
Canvas = Callable[[Span, Span], Pixels]
"""Gives the pixels of any rows and columns."""

TILE = 256


def mirrored(image: Pixels, origin: tuple[int, int] | None = None) -> Canvas:
    """The image, continued past its edges by reflection."""
    height, width = image.shape[:2]
    top, left = origin or (height // 2, width // 2)

    def read(rows: Span, columns: Span) -> Pixels:
        return image[_indices(rows, top, height)][:, _indices(columns, left, width)]

    return read


def random_canvas(photos: Sequence[Pixels], side: int, stream: Stream) -> Canvas:
    """A photo, flipped at random, with a random square of it at rows and columns 0 to `side`."""
    photo = stream.choice(photos)[:: stream.choice((1, -1)), :: stream.choice((1, -1))]
    top, left = (stream.integer(max(size - side, 0) + 1) for size in photo.shape[:2])
    return mirrored(photo, (top, left))


def _indices(span: Span, origin: int, size: int) -> slice | np.ndarray:
    start, end = span[0] + origin, span[1] + origin
    if start >= 0 and end <= size:
        return slice(start, end)
    folded = np.arange(start, end) % (2 * size)
    return np.minimum(folded, 2 * size - 1 - folded)


def widened(span: Span, by: int, grid: int = 1) -> Span:
    """The span with `by` more on each side, and then out to multiples of `grid`."""
    return (span[0] - by) // grid * grid, -((-span[1] - by) // grid) * grid


def cut(pixels: np.ndarray, held: tuple[Span, Span], rows: Span, columns: Span) -> np.ndarray:
    """Cut `rows` × `columns` from ...×H×W×C pixels that cover the box `held`."""
    (top, _), (left, _) = held
    return pixels[..., rows[0] - top : rows[1] - top, columns[0] - left : columns[1] - left, :]


def margin_of(reads: Callable[[Span], Span], period: int) -> int:
    """How far any one pixel reads, on a grid that repeats every `period` pixels."""
    spans = [reads((at, at + 1)) for at in range(period)]
    return max(max(at - start, end - 1 - at) for at, (start, end) in enumerate(spans))


def whole(image: Pixels, border: int = 0) -> tuple[Span, Span]:
    """The box of an image, less a border."""
    height, width = image.shape[:2]
    rows, columns = ((border - size // 2, size - size // 2 - border) for size in (height, width))
    return rows, columns


def tiles(rows: Span, columns: Span) -> Iterator[tuple[Span, Span]]:
    def pieces(start: int, end: int) -> list[Span]:
        return [(at, min(at + TILE, end)) for at in range(start, end, TILE)]

    return product(pieces(*rows), pieces(*columns))
