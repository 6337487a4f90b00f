"""Chroma: how far a pixel's red and blue lie above its luma, in levels.

Each operation here is one IEEE 754 addition, product or quotient per pixel. Unlike a sum over many
values, those give the same bits on every CPU.
"""

import numpy as np

from distortions import exact
from distortions.images import Pixels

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
