"""Classical colourisation: spreading the hints on a grey image along similar luma.

A hint is any dot that is not grey. Sums are taken term by term in a fixed order, so their bits
depend neither on the CPU nor on how much of the image is given.
"""

from itertools import product

import numpy as np

from distortions import Choice, Uniform, exact
from distortions.images import Pixels
from generators.chroma import DOT, chroma_of, colored
from generators.corruptions import LEVELS, Corruption
from generators.solvers.base import Colorizer

_GUESSES = {"sepia": (11, -16), "foliage": (-7, -24), "sky": (-14, 20)}
"""The chromas that automatic colourisers settle on when they are unsure."""
_REACH = 64


class _HintSpreader(Colorizer):
    """Lumas within about `tolerance` levels share colour.

    The result is mixed with the colour `guess`, of which `fading` is the share.
    """

    abstract = True
    corruption = Choice("hints")
    level = Uniform(24, 64, limits=LEVELS["hints"])
    tolerance = Uniform(8, 40, limits=(1, 255))
    fading = Uniform(0.0, 0.6, limits=(0, 1))
    guess = Choice(*_GUESSES)
    context, grid = _REACH, DOT


class HintBlending(_HintSpreader):
    """Joint bilateral upsampling (Kopf et al., 2007): the mean of near hints of similar luma.

    Colour jumps to any object of the same lightness, and bleeds where `tolerance` is large.
    """

    @staticmethod
    def restore(
        degraded: Pixels, corruption: Corruption, tolerance: int, fading: float, guess: str
    ) -> Pixels:
        guide, hints = _guide(degraded), _hints(degraded)
        inner = guide[_REACH:-_REACH, _REACH:-_REACH]
        sums = np.zeros((3, *inner.shape), np.float32)
        down, across = (np.arange(side, dtype=np.float32) + _REACH for side in inner.shape)
        for row, column in np.argwhere(hints[2]).tolist():
            y, x = row * DOT + DOT // 2, column * DOT + DOT // 2
            rows, columns = (slice(max(at - 2 * _REACH, 0), at) for at in (y, x))
            squared = np.square(down[rows, None] - y) + np.square(across[columns] - x)
            nearness = np.maximum(1 - squared / (_REACH - DOT) ** 2, 0)
            weight = nearness * nearness / (1 + squared / (corruption.level / 2) ** 2)
            weight *= _likeness(inner[rows, columns], guide[y, x], tolerance)
            sums[:, rows, columns] += weight * hints[:, row, column, None, None]
        return _painted(degraded, sums, 1e-4, fading, guess)


class HintDiffusion(_HintSpreader):
    """After Levin et al. (2004): colour flows between neighbours of similar luma.

    It fills an object up to its outline, and leaks out where that outline is weak.
    """

    @staticmethod
    def restore(
        degraded: Pixels, corruption: Corruption, tolerance: int, fading: float, guess: str
    ) -> Pixels:
        guide = _guide(degraded)
        cells, sums = guide[DOT // 2 :: DOT, DOT // 2 :: DOT], _hints(degraded).astype(np.float64)
        flows = [_likeness(cells[1:-1, 1:-1], each, tolerance) for each in _neighbours(cells)]
        # Each step moves colour by one cell, and leaves out the rim that it cannot complete.
        for _ in range(_REACH // DOT - 2):
            first, *others = map(np.multiply, flows, _neighbours(sums))
            sums = sum(others, first)
            flows = [flow[1:-1, 1:-1] for flow in flows]
        # Back from cells to pixels: each takes the colour of the cells that are like it.
        cells = cells[(slice(_REACH // DOT - 2, 2 - _REACH // DOT),) * 2]
        known = np.concatenate([sums / (sums[2] + 1e-12), cells[None]]).astype(np.float32)
        fine = known.repeat(DOT, axis=1).repeat(DOT, axis=2)
        inner = guide[_REACH:-_REACH, _REACH:-_REACH]
        spread = np.zeros((3, *inner.shape), np.float32)
        for top, left in product(range(DOT + 1, 3 * DOT, DOT - 1), repeat=2):
            near = fine[:, top : top + inner.shape[0], left : left + inner.shape[1]]
            spread += _likeness(inner, near[3], tolerance) * near[:3]
        return _painted(degraded, spread, 1e-9, fading, guess)


def _guide(degraded: Pixels) -> np.ndarray:
    """Luma, a little blurred so that colour follows objects and not their grain."""
    return exact.gaussian_blur(exact.luma(degraded), 0.6).astype(np.float32)


def _hints(degraded: Pixels) -> np.ndarray:
    """For each cell of `DOT` pixels: its two chromas, and 1 if it is a hint."""
    chroma = chroma_of(np.ascontiguousarray(degraded[DOT // 2 :: DOT, DOT // 2 :: DOT]))
    return np.concatenate([chroma, chroma.any(axis=0, keepdims=True)])


def _likeness(luma: np.ndarray, other: np.ndarray, tolerance: int) -> np.ndarray:
    """1 for equal lumas, and a quarter for lumas `tolerance` apart."""
    return np.square(1 / (1 + np.square((luma - other) / tolerance)))


def _neighbours(values: np.ndarray) -> list[np.ndarray]:
    """The 3×3 neighbours of every cell but those of the rim."""
    shifts = slice(None, -2), slice(1, -1), slice(2, None)
    return [values[..., rows, columns] for rows, columns in product(shifts, repeat=2)]


def _painted(degraded: Pixels, sums: np.ndarray, doubt: float, fading: float, guess: str) -> Pixels:
    """Colour all but the context, from weighted sums of chroma and the sum of their weights.

    The guess has the weight `doubt`, so it prevails where no hint reaches.
    """
    guessed = np.array(_GUESSES[guess], np.float32)[:, None, None]
    chroma = (sums[:2] + doubt * guessed) / (sums[2] + doubt)
    painted, inner = degraded.copy(), (slice(_REACH, -_REACH),) * 2
    painted[inner] = colored(exact.luma(degraded)[inner], chroma + fading * (guessed - chroma))
    return painted
