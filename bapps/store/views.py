"""The ways in which a patch can be resampled before it is scored.

The official files are nearest-neighbour enlargements to 256 px. The reference loader shrinks them
bilinearly, which blurs slightly, and published scores are of that view.
"""

import numpy as np

PATCH_SIZE = 64
"""The side of a patch of real BAPPS, in pixels."""
OFFICIAL_SIZE = 256
"""Its side in the official files."""
NATIVE = "native"
"""Pixels as they were distorted: generated rows, and official ones imported with `nearest`."""
PUBLISHED = "published"
"""Official pixels as the reference loader gives them: bilinear, 64 px."""


def enlarge(patch: np.ndarray, size: int = OFFICIAL_SIZE) -> np.ndarray:
    """Enlarge a square H×W×3 patch as the official files were."""
    source = _sources(len(patch), size)
    return patch.take(source, axis=1).take(source, axis=0)


def published(patches: np.ndarray) -> np.ndarray:
    """Native patches as the reference loader would give them, had they been official files.

    Takes one H×W×3 patch, or a stack of them.
    """
    from bapps.store.published_view import blurred  # Late, because numba is slow to import.

    side = patches.shape[-2]
    sources = tuple(_sources(side, 4 * side).tolist())
    return blurred(patches.reshape(-1, side, side, 3), sources).reshape(patches.shape)


def _sources(side: int, size: int) -> np.ndarray:
    """For each pixel along an enlarged side, the native one that it repeats."""
    return np.rint(np.arange(size) * (side - 1) / (size - 1)).astype(np.intp)
