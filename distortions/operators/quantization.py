"""Fewer levels, or fewer colours."""

import numpy as np
from PIL import Image

from distortions import exact
from distortions.images import Pixels
from distortions.operator import Aliases, Operator
from distortions.parameters import Graded

_LEVELS = np.arange(256)


def _sample(image: Pixels, side: int) -> Pixels:
    """About `side` × `side` pixels from all over the image."""
    height, width = image.shape[:2]
    return exact.resize(image, (min(height, side), min(width, side)), "nearest")


class Posterize(Operator):
    """Keeps the top `bits` of each value."""

    bits = Graded(6, 1, limits=(1, 7))

    @staticmethod
    def apply(image: Pixels, bits: int) -> Pixels:
        return image & (256 - (256 >> bits))


class Quantization(Operator):
    """Keeps `levels` values, fitted to the image's histogram by Lloyd's method."""

    aliases = Aliases(kadid="quantisation", tid="quantisation noise")
    levels = Graded(16, 8, 5, 3, 2, limits=(2, 128))

    @staticmethod
    def apply(image: Pixels, levels: int) -> Pixels:
        counts = np.bincount(_sample(image, 256).ravel(), minlength=256)
        present = counts.nonzero()[0]
        weights = counts + 2**-10  # no class is empty, and sums stay exact
        below = np.concatenate([[0], weights.cumsum()])
        moment = np.concatenate([[0], (weights * _LEVELS).cumsum()])
        low = min(present[0], 256 - levels)
        edges = low + np.arange(levels + 1) * max(present[-1] + 1 - low, levels) // levels
        edges[0], edges[-1] = 0, 256
        for _ in range(4):
            mass, total = below[edges], moment[edges]
            means = (total[1:] - total[:-1]) / np.maximum(mass[1:] - mass[:-1], 1e-9)
            table = means.repeat(edges[1:] - edges[:-1])
            edges[1:-1] = (means[1:] + means[:-1]) / 2 + 1
        return exact.curve(image, table)


def _to_palette(image: Pixels, colors: int, dither: Image.Dither) -> Pixels:
    palette = Image.fromarray(_sample(image, 32)).quantize(colors, Image.Quantize.MEDIANCUT)
    return np.array(Image.fromarray(image).quantize(palette=palette, dither=dither).convert("RGB"))


class ColorQuantization(Operator):
    """Keeps a palette of `colors`, chosen by median cut."""

    aliases = Aliases(kadid="colour quantisation")
    colors = Graded(128, 20, 8, 4, 2, limits=(2, 256))

    @staticmethod
    def apply(image: Pixels, colors: int) -> Pixels:
        return _to_palette(image, colors, Image.Dither.NONE)


class ColorDither(Operator):
    """Keeps a palette of `colors`, with Floyd–Steinberg dither."""

    aliases = Aliases(kadid="colour quantisation", tid="colour quantisation with dither")
    colors = Graded(100, 20, 8, 4, 2, limits=(2, 256))

    @staticmethod
    def apply(image: Pixels, colors: int) -> Pixels:
        return _to_palette(image, colors, Image.Dither.FLOYDSTEINBERG)
