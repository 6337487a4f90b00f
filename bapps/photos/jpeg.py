"""Decoding JPEG: at a reduced size, which is quicker, and with damage noticed.

Pillow silences libjpeg's warnings, which are the only sign that the middle of a file is missing or
overwritten. simplejpeg reports them, and gives the same pixels.
"""

import re

import numpy as np
import simplejpeg
from PIL import Image

from bapps._support.errors import BappsError

MOST_FACTOR = 8
"""libjpeg can shrink by up to this while it decodes."""

_SPACE_OF_MODE = {"L": "GRAY", "RGB": "RGB", "CMYK": "CMYK"}
_STRAY_BYTES = re.compile(r"(\d+) extraneous bytes before marker 0x(..)")
_MOST_STRAY_BYTES = 16
"""Some cameras leave a few unused bytes after the pixels of a sound file."""


def decode_jpeg(image: Image.Image, data: bytes, factor: int, lenient: bool) -> np.ndarray:
    """The samples of an opened JPEG, smaller by a `factor` of 1, 2, 4 or 8."""
    # Asked for the full size of a tiny image, simplejpeg may shrink it and round the size back up.
    width, height = (-(-side // factor) if factor > 1 else 0 for side in image.size)
    try:
        samples = simplejpeg.decode_jpeg(
            data, _SPACE_OF_MODE[image.mode], min_width=width, min_height=height
        )
    except ValueError as warning:
        if not lenient and _means_damage(str(warning), data):
            raise BappsError(f"the file is damaged or cut short ({warning})") from None
        # simplejpeg also stops at harmless oddities, and at rare chroma layouts.
        image.draft(None, (image.width // factor, image.height // factor))
        return np.asarray(image)
    # Files store CMYK inverted.
    return 255 - samples if image.mode == "CMYK" else samples


def _means_damage(warning: str, data: bytes) -> bool:
    stray = _STRAY_BYTES.search(warning)
    if stray is None:
        return warning.startswith("Corrupt JPEG data")
    count, marker = int(stray[1]), int(stray[2], 16)
    follows_pixels = 0xD0 <= marker <= 0xDA or marker == 0xC4
    is_padding = marker == 0xD9 and data.endswith(bytes(count) + b"\xff\xd9")
    return follows_pixels and count > _MOST_STRAY_BYTES and not is_padding
