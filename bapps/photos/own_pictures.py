"""Marking the pictures that bapps writes, so that no build takes them for photos.

They show the rows of a dataset. Patches cut from them would carry one split into another.
"""

import zlib
from pathlib import Path

import numpy as np
from PIL import Image

NOT_A_PHOTO = "written by bapps, not a photo"
PNG_MARK = ("Software", "bapps")
"""The key and value of a text chunk. It must be the first that a PNG file is given."""

_CHUNK = b"tEXt" + "\0".join(PNG_MARK).encode()
_RECIPE_CHUNK = b'tEXtrecipe\0{"version"'
"""`bapps distort` begins its files with their recipe, which marks them as well."""
_PNG_HEADER_BYTES = 33

# Pillow's `save` drops metadata, so a sheet is marked in its pixels: by dashes along its top edge.
# They are too faint to see, but outlast JPEG and resizing.
_DASHES = np.array([255, 253], np.uint8)[np.unpackbits(np.frombuffer(b"bapps!", np.uint8))]
_DASH_HEIGHT = 8


def marked_png(data: bytes) -> bytes:
    """A PNG file's bytes, with `PNG_MARK` added."""
    chunk = (len(_CHUNK) - 4).to_bytes(4) + _CHUNK + zlib.crc32(_CHUNK).to_bytes(4)
    return data[:_PNG_HEADER_BYTES] + chunk + data[_PNG_HEADER_BYTES:]


def mark_sheet(sheet: Image.Image) -> None:
    """Draw the dashes into a contact sheet's top margin."""
    dashes = Image.fromarray(_DASHES[None])
    sheet.paste(dashes.resize((sheet.width, _DASH_HEIGHT), Image.Resampling.NEAREST))


def is_sheet(pixels: np.ndarray) -> bool:
    """Whether its top edge is white, and darker just where `mark_sheet` draws dashes."""
    edge = Image.fromarray(pixels[:1]).convert("L").resize((len(_DASHES), 1), Image.Resampling.BOX)
    levels = np.asarray(edge)[0]
    return levels.min() > 245 and np.ptp(levels) > 0 and np.corrcoef(levels, _DASHES)[0, 1] > 0.7


def is_our_file(path: Path, data: bytes) -> bool:
    """Whether a file is marked, or is a patch in the folder of an exported subset."""
    if _CHUNK in data[:256] or _RECIPE_CHUNK in data[:256]:
        return True
    is_patch = path.parent.name in ("ref", "p0", "p1")
    return is_patch and any((folder / "rows.jsonl").is_file() for folder in path.parents[1:3])
