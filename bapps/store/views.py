"""The ways in which a patch can be resampled before it is scored.

The official files are nearest-neighbour enlargements to 256 px. The reference loader shrinks them
bilinearly, which blurs slightly, and published scores are of that view.
"""

import numpy as np
from PIL import Image

OFFICIAL_SIZE = 256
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
    side = patches.shape[-2]
    # Pillow resizes along the width, rounds, and then along the height. One axis at a time, a whole
    # stack can pass as one long image.
    for axis in (-2, -3):
        lines = np.moveaxis(patches, axis, 0)
        stored = Image.fromarray(lines.reshape(side, -1, 3).take(_sources(side, 4 * side), axis=0))
        shrunk = stored.resize((stored.width, side), Image.Resampling.BILINEAR)
        patches = np.moveaxis(np.asarray(shrunk).reshape(lines.shape), 0, axis)
    return patches.copy()


def _sources(side: int, size: int) -> np.ndarray:
    """For each pixel along an enlarged side, the native one that it repeats."""
    return np.rint(np.arange(size) * (side - 1) / (size - 1)).astype(np.intp)
