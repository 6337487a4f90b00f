"""Classical colourisation: spreading the hints on a grey image along similar luma.

A hint is any dot that is not grey. Sums are taken term by term in a fixed order, so their bits
depend neither on the CPU nor on how much of the image is given.
"""

from typing import Any

import numpy as np

from _bapps_common.compiled import compiled
from distortions import Choice, Uniform, exact
from distortions.images import Pixels
from generators.chroma import DOT, chroma_of, colored
from generators.corruptions import LEVELS, Corruption
from generators.solvers.base import Colorizer

_GUESSES = {"sepia": (11, -16), "foliage": (-7, -24), "sky": (-14, 20)}
"""The chromas that automatic colourisers settle on when they are unsure."""
_REACH = 64
_ONE = np.float32(1)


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
        guide, half_spacing = _guide(degraded), corruption.level / 2
        sums = np.zeros((3, *(side - 2 * _REACH for side in guide.shape)), np.float32)
        _blend(guide, _hints(degraded), np.float32(tolerance), np.float32(half_spacing**2), sums)
        return _painted(degraded, sums, 1e-4, fading, guess)


@compiled
def _blend(
    guide: np.ndarray, hints: np.ndarray, tolerance: float, half_weight: float, sums: np.ndarray
) -> None:
    """Add each hint to the `sums` near it. `half_weight` is the squared distance that halves it."""
    for row in range(hints.shape[1]):
        for column in range(hints.shape[2]):
            if not hints[2, row, column]:
                continue
            y, x = row * DOT + DOT // 2, column * DOT + DOT // 2
            left, right = max(x - 2 * _REACH, 0), min(x, sums.shape[2])
            red, blue, luma = hints[0, row, column], hints[1, row, column], guide[y, x]
            for down in range(max(y - 2 * _REACH, 0), min(y, sums.shape[1])):
                for across in range(np.uint32(left), np.uint32(right)):
                    squared = np.float32((down + _REACH - y) ** 2 + (across + _REACH - x) ** 2)
                    nearness = max(_ONE - squared / np.float32((_REACH - DOT) ** 2), np.float32(0))
                    weight = nearness * nearness / (_ONE + squared / half_weight)
                    weight *= _likeness(guide[down + _REACH, across + _REACH], luma, tolerance)
                    sums[0, down, across] += weight * red
                    sums[1, down, across] += weight * blue
                    sums[2, down, across] += weight


class HintDiffusion(_HintSpreader):
    """After Levin et al. (2004): colour flows between neighbours of similar luma.

    It fills an object up to its outline, and leaks out where that outline is weak.
    """

    @staticmethod
    def restore(
        degraded: Pixels, corruption: Corruption, tolerance: int, fading: float, guess: str
    ) -> Pixels:
        guide, steps = _guide(degraded), _REACH // DOT - 2
        cells = guide[DOT // 2 :: DOT, DOT // 2 :: DOT]
        flows = np.empty((3, 3, len(cells) - 2, cells.shape[1] - 2), np.float32)
        _likeness_to_neighbours(
            cells[1:-1, 1:-1].copy(), cells.copy(), 0, 1, np.float32(tolerance), flows
        )
        sums = _hints(degraded).astype(np.float64)
        # Each step moves colour by one cell, and leaves out the rim that it cannot complete.
        for step in range(steps):
            before, sums = sums, np.zeros((3, sums.shape[1] - 2, sums.shape[2] - 2))
            _add_neighbours(before, 0, 1, flows, step, sums)
        # Back from cells to pixels: each takes the colour of the cells that are like it.
        known = np.concatenate([sums / (sums[2] + 1e-12), cells[None, steps:-steps, steps:-steps]])
        fine = known.astype(np.float32).repeat(DOT, axis=1).repeat(DOT, axis=2)
        inner = guide[_REACH:-_REACH, _REACH:-_REACH].copy()
        weights = np.empty((3, 3, *inner.shape), np.float32)
        _likeness_to_neighbours(inner, fine[3], DOT + 1, DOT - 1, np.float32(tolerance), weights)
        spread = np.zeros((3, *inner.shape), np.float32)
        _add_neighbours(fine, DOT + 1, DOT - 1, weights, 0, spread)
        return _painted(degraded, spread, 1e-9, fading, guess)


@compiled
def _likeness_to_neighbours(
    lumas: np.ndarray,
    around: np.ndarray,
    first: int,
    gap: int,
    tolerance: float,
    result: np.ndarray,
) -> None:
    """Fill the 3×3×H×W `result` with how like each of `lumas` its nine neighbours are.

    They lie in `around`, `gap` apart, and the top left one is `first` further down and across.
    """
    for down in range(3):
        for across in range(3):
            for y in range(len(lumas)):
                near = around[y + first + down * gap, first + across * gap :]
                for x in range(lumas.shape[1]):
                    result[down, across, y, x] = _likeness(lumas[y, x], near[x], tolerance)


@compiled
def _add_neighbours(
    values: np.ndarray, first: int, gap: int, weights: np.ndarray, rim: int, sums: np.ndarray
) -> None:
    """Add to each of `sums` its nine neighbours in `values`, found by `first` and `gap` as above.

    `weights` is 3×3×H×W, and larger than `sums` by a `rim` on each side.
    """
    for down in range(3):
        for across in range(3):
            for channel in range(3):
                for y in range(sums.shape[1]):
                    near = values[channel, y + first + down * gap, first + across * gap :]
                    weight = weights[down, across, y + rim, rim:]
                    for x in range(sums.shape[2]):
                        sums[channel, y, x] += weight[x] * near[x]


def _guide(degraded: Pixels) -> np.ndarray:
    """Luma, a little blurred so that colour follows objects and not their grain."""
    return exact.gaussian_blur(exact.luma(degraded), 0.6).astype(np.float32)


def _hints(degraded: Pixels) -> np.ndarray:
    """For each cell of `DOT` pixels: its two chromas, and 1 if it is a hint."""
    chroma = chroma_of(np.ascontiguousarray(degraded[DOT // 2 :: DOT, DOT // 2 :: DOT]))
    return np.concatenate([chroma, chroma.any(axis=0, keepdims=True)])


@compiled
def _likeness(luma: float, other: float, tolerance: float) -> Any:
    """1 for equal lumas, and a quarter for lumas `tolerance` apart."""
    distance = (luma - other) / tolerance
    root = _ONE / (_ONE + distance * distance)
    return root * root


def _painted(degraded: Pixels, sums: np.ndarray, doubt: float, fading: float, guess: str) -> Pixels:
    """Colour all but the context, from weighted sums of chroma and the sum of their weights.

    The guess has the weight `doubt`, so it prevails where no hint reaches.
    """
    guessed = np.array(_GUESSES[guess], np.float32)[:, None, None]
    chroma = (sums[:2] + doubt * guessed) / (sums[2] + doubt)
    painted, inner = degraded.copy(), (slice(_REACH, -_REACH),) * 2
    painted[inner] = colored(exact.luma(degraded)[inner], chroma + fading * (guessed - chroma))
    return painted
