"""Reading a trial off a screenshot."""

import io

import numpy as np
from PIL import Image

KEYS = {"left": "ArrowLeft", "right": "ArrowRight", "same": "s", "different": "D"}
_SIZE, _GREY = 64, 128


def patches_on(screenshot):
    """Find the patches on the screen, and check that their pixels are whole, sharp squares."""
    screen = np.array(Image.open(io.BytesIO(screenshot)).convert("RGB"))
    is_coloured = screen[..., 0] != screen[..., 2]
    rows = np.flatnonzero(is_coloured.mean(axis=1) > 0.15)
    if not len(rows):
        return []
    band = screen[rows[0] : rows[-1] + 1]
    scale, remainder = divmod(len(band), _SIZE)
    columns = np.flatnonzero((band != _GREY).any(axis=(0, 2)))
    assert (remainder, len(columns) % len(band)) == (0, 0)
    patches = []
    for drawn in np.split(band[:, columns], len(columns) // len(band), axis=1):
        patches.append(drawn[::scale, ::scale])
        assert np.array_equal(drawn, patches[-1].repeat(scale, axis=0).repeat(scale, axis=1))
    return patches
