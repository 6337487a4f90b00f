"""Views: the ways in which a patch can be resampled before it is scored.

The official files are nearest-neighbour enlargements to 256 px. The reference loader shrinks them
bilinearly, which blurs slightly, and published scores are of that view.
"""

import functools

import numpy as np

PATCH_SIZE = 64
"""The side of a patch of real BAPPS, in pixels."""
OFFICIAL_SIZE = 256
"""Its side in the official files."""
NATIVE = "native"
"""Pixels that were not resampled, or official ones whose enlargement was undone."""
PUBLISHED = "published"
"""Official pixels as the reference loader gives them: bilinear, 64 px."""

_WEIGHT_BITS = 22
"""Pillow's weights are integers, with this many bits after the point."""
_TRIANGLE = np.array([1, 3, 5, 7, 7, 5, 3, 1])
"""Bilinear shrinking to a quarter weighs eight pixels in these proportions."""


def enlarge(patch: np.ndarray, size: int = OFFICIAL_SIZE) -> np.ndarray:
    """Enlarge a square H×W×3 patch as the official files were."""
    source = _sources(len(patch), size)
    return patch.take(source, axis=1).take(source, axis=0)


def shrink(stored: np.ndarray, size: int) -> np.ndarray:
    """Undo `enlarge`."""
    places = np.rint(np.linspace(0, len(stored) - 1, size)).astype(np.intp)
    return stored.take(places, axis=0).take(places, axis=1)


def published(patches: np.ndarray) -> np.ndarray:
    """One native H×W×3 patch, or a stack of them, as the reference loader would give it.

    Enlarging and shrinking mixes each pixel with its two neighbours only. Doing just that gives
    Pillow's bytes, without making the enlargement.
    """
    *_, height, width, _ = patches.shape
    result = np.empty(patches.shape, np.uint8)
    for at in np.ndindex(patches.shape[:-3]):
        # Pillow resizes along the width, rounds, and then along the height.
        across = _mixed(patches[at].reshape(height, -1), _weights(width).repeat(3, axis=1), 3)
        down = _mixed(across.T, _weights(height), 1)
        result[at] = down.T.reshape(height, width, 3)
    return result


def _mixed(lines: np.ndarray, weights: np.ndarray, step: int) -> np.ndarray:
    """Mix each value of a line with those `step` places before and after it."""
    before, own, after = weights
    total = lines * own + 2 ** (_WEIGHT_BITS - 1)
    total[:, step:] += lines[:, :-step] * before[step:]
    total[:, :-step] += lines[:, step:] * after[:-step]
    return total >> _WEIGHT_BITS


@functools.cache
def _weights(side: int) -> np.ndarray:
    """3×side: for each pixel, the weights of the one before it, of itself and of the next."""
    sources, weights = _sources(side, 4 * side), np.zeros((3, side), np.int32)
    for pixel in range(side):
        enlarged = 4 * pixel - 2 + np.arange(len(_TRIANGLE))
        inside = (enlarged >= 0) & (enlarged < len(sources))
        shares = np.rint(_TRIANGLE[inside] / _TRIANGLE[inside].sum() * 2**_WEIGHT_BITS)
        np.add.at(weights[:, pixel], sources[enlarged[inside]] - pixel + 1, shares.astype(np.int32))
    return weights


def _sources(side: int, size: int) -> np.ndarray:
    """For each pixel along an enlarged side, the native one that it repeats."""
    return np.rint(np.arange(size) * (side - 1) / (size - 1)).astype(np.intp)
