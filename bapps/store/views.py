"""The ways in which a patch can be resampled before it is scored.

The official files are nearest-neighbour enlargements to 256 px. The reference loader shrinks them
bilinearly, which blurs slightly, and published scores are of that view.
"""

import cv2
import numpy as np
from PIL import Image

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
    side = patches.shape[-2]
    # Pillow resizes along the width, rounds, and then along the height.
    columns = _blurred(cv2.transpose(patches.reshape(-1, side, 3)))
    rows = cv2.transpose(columns).reshape(-1, side, side, 3).swapaxes(0, 1)
    return _blurred(rows).swapaxes(0, 1).copy().reshape(patches.shape)


def _blurred(lines: np.ndarray) -> np.ndarray:
    """Enlarge and shrink along the first axis. All the rest passes as one wide grey image."""
    side = len(lines)
    stored = Image.fromarray(lines.reshape(side, -1).take(_sources(side, 4 * side), axis=0))
    shrunk = stored.resize((stored.width, side), Image.Resampling.BILINEAR)
    return np.asarray(shrunk).reshape(lines.shape)


def _sources(side: int, size: int) -> np.ndarray:
    """For each pixel along an enlarged side, the native one that it repeats."""
    return np.rint(np.arange(size) * (side - 1) / (size - 1)).astype(np.intp)
