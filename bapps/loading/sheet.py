"""The contact sheet: one PNG with a band of rows for each subset."""

import io
from collections.abc import Mapping, Sequence

from PIL import Image, ImageDraw, ImageFont

from bapps.loading.examples import Example

MOST_SUBSETS = 16
_CELL = 128
_GUTTER, _MARGIN, _HEADING, _LINE, _LINES = 4, 20, 26, 13, 3
_BAND = _HEADING + _CELL + _LINES * _LINE + 12


def contact_sheet(bands: Mapping[str, Sequence[Example]], across: int) -> bytes:
    """Draw each heading over as many of its rows as fit the width of `across` triplets."""
    shown = list(bands.items())[:MOST_SUBSETS]
    width = across * _row_width(3) + _MARGIN
    sheet = Image.new("RGB", (width, len(shown) * _BAND + _MARGIN), "white")
    for number, (heading, rows) in enumerate(shown):
        top = _MARGIN + number * _BAND
        _write(sheet, (_MARGIN, top), heading, size=16, width=width - 2 * _MARGIN)
        for place, row in enumerate(rows):
            left = _MARGIN + place * _row_width(len(row.patches))
            if left + _row_width(len(row.patches)) <= width:
                _draw_row(sheet, row, left, top + _HEADING)
    encoded = io.BytesIO()
    sheet.save(encoded, "PNG", compress_level=3)
    return encoded.getvalue()


def _row_width(patches: int) -> int:
    return patches * (_CELL + _GUTTER) + _MARGIN


def _draw_row(sheet: Image.Image, row: Example, left: int, top: int) -> None:
    for column, pixels in row.patches.items():
        patch = Image.fromarray(pixels.repeat(row.zoom, axis=0).repeat(row.zoom, axis=1))
        # Shrinking a large patch would hide its distortion, so its centre is shown instead.
        cut = max(0, patch.width - _CELL) // 2
        side = min(patch.width, _CELL)
        sheet.paste(patch.crop((cut, cut, cut + side, cut + side)), (left, top))
        for number, line in enumerate(row.caption(column)[:_LINES]):
            _write(sheet, (left, top + _CELL + 2 + number * _LINE), line, size=11, width=_CELL)
        left += _CELL + _GUTTER


def _write(sheet: Image.Image, at: tuple[int, int], text: str, size: int, width: int) -> None:
    font = ImageFont.load_default(size)
    text = " ".join(text.split())[:200]
    # Cut from the middle, since a step's severity is at the end.
    while font.getlength(text) > width:
        text = f"{text[:-8]}…{text[-5:]}"
    ImageDraw.Draw(sheet).text(at, text, fill="#1c2127", font=font)
