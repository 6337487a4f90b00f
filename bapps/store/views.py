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
    source = np.rint(np.arange(size) * (len(patch) - 1) / (size - 1)).astype(np.intp)
    return patch.take(source, axis=1).take(source, axis=0)


def published(patch: np.ndarray) -> np.ndarray:
    """A native patch as the reference loader would give it, had it been an official file."""
    stored = Image.fromarray(enlarge(patch, 4 * len(patch)))
    return np.array(stored.resize(patch.shape[:2], Image.Resampling.BILINEAR))
