"""Chroma, and hints: dots of colour on a grey image, as a person might place to guide a colouriser.

Chroma is how far a pixel's red and blue lie above its luma, in levels. Each operation on it is one
IEEE 754 addition, product or quotient per pixel, which gives the same bits on every CPU.
"""

from functools import lru_cache
from itertools import product

import numpy as np

from distortions import Stream, exact
from distortions.images import Pixels
from generators.canvas import Span, widened

LUMA_WEIGHTS = (0.299, 0.587, 0.114)
"""BT.601's, for red, green and blue."""


def chroma_of(pixels: Pixels) -> np.ndarray:
    """2×H×W float32: red less luma, and blue less luma."""
    return np.moveaxis(pixels, -1, 0)[::2] - exact.luma(pixels).astype(np.float32)


def colored(luma: np.ndarray, chroma: np.ndarray) -> Pixels:
    """RGB pixels of this luma. Chroma is reduced where sRGB has no room for it."""
    red, blue = chroma.astype(np.float32)
    green = (red * LUMA_WEIGHTS[0] + blue * LUMA_WEIGHTS[2]) / -LUMA_WEIGHTS[1]
    grey, offsets = luma.astype(np.float32), np.stack([red, green, blue])
    rise, fall = np.maximum(offsets.max(axis=0), 0.25), np.maximum(-offsets.min(axis=0), 0.25)
    share = np.minimum(np.minimum((255 - grey) / rise, grey / fall), 1)
    return np.dstack(list(np.rint(grey + share * offsets).astype(np.uint8)))


DOT = 4
"""The side of a hint, in pixels. Hints lie on a grid of this step."""
_SLIP = 6
"""A hint takes its colour from up to this many pixels away, which may be another object."""
_WARMTH_ERROR, _TINT_ERROR = 84, 34
"""The largest errors in a hint's colour, in levels: orange to blue, and green to magenta."""


def hint_reads(span: Span) -> Span:
    """The clean pixels that the hints in a span depend on."""
    return widened(widened(span, 0, DOT), _SLIP)


def with_hints(clean: Pixels, held: tuple[Span, Span], spacing: int, seed: int) -> Pixels:
    """Grey pixels, with a hint somewhere in each square of `spacing` pixels.

    `clean` covers the box `held` of a canvas, and that box comes from `hint_reads`.
    """
    luma = exact.luma(clean)
    hinted = np.dstack([luma] * 3)
    starts, ends = np.transpose(held)
    squares = product(*(range(start // spacing, end // spacing + 1) for start, end in held))
    draws = np.array([_hint(seed, each, spacing) for each in squares])
    corners, slips, errors = draws[:, :2] - starts, draws[:, 2:4], draws[:, 4:]
    inside = ((corners >= _SLIP) & (corners + DOT + _SLIP <= ends - starts)).all(axis=1)
    if inside.any():
        corners, seen = corners[inside], (corners + slips + DOT // 2)[inside]
        chroma = chroma_of(clean[None, seen[:, 0], seen[:, 1]])[:, 0] + errors[inside].T
        rows, columns = corners.T[..., None] + np.divmod(np.arange(DOT * DOT)[None], DOT)
        hinted[rows, columns] = colored(luma[rows, columns], chroma[..., None])
    return hinted


@lru_cache(maxsize=8192)  # Both sides of a triplet have the same hints.
def _hint(seed: int, square: tuple[int, ...], spacing: int) -> tuple[int, ...]:
    """A hint's top and left, how far down and across it slips, and its error in chroma."""
    stream = Stream("hint", seed, *square)
    corner = [(at * spacing + stream.integer(spacing)) // DOT * DOT for at in square]
    slip = [stream.integer(2 * _SLIP + 1) - _SLIP for _ in square]
    size = stream.uniform() * stream.uniform()  # most hints are nearly right
    warmth, tint = (size * stream.uniform(-most, most) for most in (_WARMTH_ERROR, _TINT_ERROR))
    return *corner, *slip, round(tint + 0.7 * warmth), round(tint - warmth)
