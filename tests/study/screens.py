"""Reading a trial off a screenshot."""

import io

import numpy as np
from PIL import Image

KEYS = {"left": "ArrowLeft", "right": "ArrowRight", "same": "s", "different": "D"}
_SIZE, _GREY = 64, 128


def patches_on(screenshot, shape=(_SIZE, _SIZE)):
    """Find patches of a height and width on the screen, and check that their pixels are squares."""
    screen = np.array(Image.open(io.BytesIO(screenshot)).convert("RGB"))
    is_coloured = screen[..., 0] != screen[..., 2]
    rows = np.flatnonzero(is_coloured.mean(axis=1) > 0.15)
    if not len(rows):
        return []
    band = screen[rows[0] : rows[-1] + 1]
    scale, remainder = divmod(len(band), shape[0])
    columns = np.flatnonzero((band != _GREY).any(axis=(0, 2)))
    count, rest = divmod(len(columns), scale * shape[1])
    assert (remainder, rest) == (0, 0)
    patches = []
    for drawn in np.split(band[:, columns], count, axis=1):
        patches.append(drawn[::scale, ::scale])
        assert np.array_equal(drawn, patches[-1].repeat(scale, axis=0).repeat(scale, axis=1))
    return patches
