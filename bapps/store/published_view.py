"""The blur of the published view, as one compiled loop that gives Pillow's bytes.

Enlarging by repetition and shrinking bilinearly mixes each pixel with its two neighbours only.
"""

import functools

import numpy as np

from _bapps_common.compiled import compiled

_BITS = 22
"""Pillow's weights are integers, with this many bits after the point."""
_TRIANGLE = np.array([1, 3, 5, 7, 7, 5, 3, 1])
"""Bilinear shrinking to a quarter weighs eight pixels in these proportions."""


def blurred(patches: np.ndarray, sources: tuple[int, ...]) -> np.ndarray:
    """Blur N×S×S×3 patches. `sources` gives the pixel that each of 4×S enlarged ones repeats."""
    lines = np.ascontiguousarray(patches).reshape(*patches.shape[:2], 3 * patches.shape[2])
    out = np.empty_like(lines)
    _blur(lines, np.repeat(_weights(sources), 3, axis=1), out)
    return out.reshape(patches.shape)


@functools.cache
def _weights(sources: tuple[int, ...]) -> np.ndarray:
    """3×S: for each pixel, the weights of the one before it, of itself and of the one after it."""
    weights = np.zeros((3, len(sources) // 4), np.int32)
    for pixel in range(weights.shape[1]):
        enlarged = 4 * pixel - 2 + np.arange(len(_TRIANGLE))
        inside = (enlarged >= 0) & (enlarged < len(sources))
        shares = np.rint(_TRIANGLE[inside] / _TRIANGLE[inside].sum() * 2**_BITS).astype(np.int32)
        np.add.at(weights[:, pixel], np.take(sources, enlarged[inside]) - pixel + 1, shares)
    return weights


@compiled
def _mixed(before: int, own: int, after: int, weights: np.ndarray, at: int) -> int:
    total = weights[0, at] * before + weights[1, at] * own + weights[2, at] * after
    return np.int32(total + 2 ** (_BITS - 1)) >> _BITS  # type: ignore[return-value]


@compiled
def _blur(patches: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    _, side, length = patches.shape
    # Each has a border of zeros, one pixel wide, whose weight is 0.
    line, across = np.zeros(length + 6, np.uint8), np.zeros((side + 2, length), np.uint8)
    for number in range(len(patches)):
        # Pillow resizes along the width, rounds, and then along the height.
        for y in range(side):
            for at in range(length):
                line[at + 3] = patches[number, y, at]
            for at in range(length):
                across[y + 1, at] = _mixed(line[at], line[at + 3], line[at + 6], weights, at)
        for y in range(side):
            above, own, below, target = across[y], across[y + 1], across[y + 2], out[number, y]
            for at in range(length):
                target[at] = _mixed(above[at], own[at], below[at], weights, 3 * y)
