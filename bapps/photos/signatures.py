"""A photo's signature, and whether two signatures show the same scene.

The miniature recognises copies, even of a smooth or squashed picture. The landmarks recognise
crops, other exposures, and other shots from about the same place.
"""

import base64
from typing import NamedTuple, Self

import numpy as np
from PIL import Image

from bapps.photos.landmarks import LANDMARK, find_landmarks, overlap

SIDE = 16
_WORKING_SIDE = 256
_MOST_GRADIENT_ERROR = 0.1
"""Of the two miniatures' gradient energy: about a correlation of 0.9."""
_MOST_MEAN_DIFFERENCE = 32
"""In grey levels. A copy that lost its colour profile is lighter or darker, but not by this."""


class Signature(NamedTuple):
    miniature: np.ndarray
    """16×16 grey levels."""
    landmarks: np.ndarray | None
    """None in datasets of format version 1, which kept the miniature alone."""

    @classmethod
    def of(cls, pixels: np.ndarray) -> Self:
        """The signature of an H×W×3 picture."""
        grey = Image.fromarray(pixels).convert("L")
        grey = grey.reduce(max(1, min(grey.size) // _WORKING_SIDE))
        miniature = grey.resize((SIDE, SIDE), Image.Resampling.BOX)
        return cls(np.asarray(miniature), find_landmarks(grey))

    @classmethod
    def from_text(cls, text: str) -> Self:
        miniature, has_landmarks, landmarks = text.partition(".")
        return cls(
            np.frombuffer(base64.urlsafe_b64decode(miniature), np.uint8).reshape(SIDE, SIDE),
            np.frombuffer(base64.urlsafe_b64decode(landmarks), LANDMARK) if has_landmarks else None,
        )

    def to_text(self) -> str:
        parts = (part.tobytes() for part in self if part is not None)
        return ".".join(base64.urlsafe_b64encode(part).decode() for part in parts)

    @property
    def is_blank(self) -> bool:
        return not np.ptp(self.miniature)

    def shows_same_scene(self, other: "Signature", turn: int) -> bool:
        """Whether `other` matches once it is given one of `landmarks.TURNS`."""
        mirrored = other.miniature[:: -1 if turn & 2 else 1, :: -1 if turn & 1 else 1]
        if _are_copies(self.miniature, mirrored.T if turn & 4 else mirrored):
            return True
        if self.landmarks is None or other.landmarks is None:
            return False
        return overlap(self.landmarks, other.landmarks, turn)


def _are_copies(*miniatures: np.ndarray) -> bool:
    pair = np.array(miniatures, np.int32)[:, 1:-1, 1:-1]  # Without any frame.
    if np.abs(pair[0] - pair[1]).mean() >= _MOST_MEAN_DIFFERENCE:
        return False
    # Across and down are tested apart, or all photos with a horizon would look alike.
    for axis in (1, 2):
        gradients = np.diff(pair, axis=axis)
        rounding = gradients[0].size
        error = np.square(gradients[0] - gradients[1]).sum()
        if error > _MOST_GRADIENT_ERROR * np.square(gradients).sum() + rounding:
            return False
    return True
