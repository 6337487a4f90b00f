"""Telling whether two files are copies of one photo: re-encoded, resized, turned or mirrored."""

import base64
from collections.abc import Sequence

import numpy as np
from PIL import Image

from bapps.photos.photo import Photo

_SIDE = 16
_MOST_GRADIENT_ERROR = 0.1
"""Of the two miniatures' gradient energy: about a correlation of 0.9."""
_MOST_MEAN_DIFFERENCE = 32
"""In grey levels. A copy that lost its colour profile is lighter or darker, but not by this."""


def signature(photo: Photo) -> str:
    """A 16×16 grey miniature, as text that has no slash and so cannot pass for a path."""
    grey = Image.fromarray(photo.thumbnail(4 * _SIDE)).convert("L").reduce(4)
    return base64.urlsafe_b64encode(grey.tobytes()).decode()


def is_blank(signed: str) -> bool:
    return len(set(base64.urlsafe_b64decode(signed))) == 1


class Gallery:
    """Signatures to look a photo up in."""

    def __init__(self, signatures: Sequence[str]) -> None:
        self._miniatures = _miniatures(signatures)
        self._gradients = [(g, (g * g).sum(1)) for g in _gradients(self._miniatures)]

    def find(self, signed: str) -> int | None:
        """The position of the first signature that shows the same photo."""
        miniature = _miniatures([signed])[0]
        turns = np.stack([np.rot90(m, k) for m in (miniature, miniature.T) for k in range(4)])
        alike = np.ones((len(self._miniatures), len(turns)), bool)
        # Across and down are tested apart, or all photos with a horizon would look alike.
        for (known, known_energy), given in zip(self._gradients, _gradients(turns), strict=True):
            energy = known_energy[:, None] + (given * given).sum(1)
            rounding = given.shape[1]
            alike &= energy - 2 * known @ given.T <= _MOST_GRADIENT_ERROR * energy + rounding
        for position, turn in zip(*np.nonzero(alike), strict=True):
            if np.abs(self._miniatures[position] - turns[turn]).mean() < _MOST_MEAN_DIFFERENCE:
                return int(position)
        return None


def _miniatures(signatures: Sequence[str]) -> np.ndarray:
    levels = np.frombuffer(b"".join(map(base64.urlsafe_b64decode, signatures)), np.uint8)
    return levels.reshape(-1, _SIDE, _SIDE).astype(np.int16)


def _gradients(miniatures: np.ndarray) -> list[np.ndarray]:
    # Sums of 240 squares of whole numbers below 256 are exact in float32, on every machine.
    steps = (np.diff(miniatures, axis=axis).astype(np.float32) for axis in (1, 2))
    return [step.reshape(-1, _SIDE * (_SIDE - 1)) for step in steps]
