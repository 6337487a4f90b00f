"""Contact sheets: pictures of rows with their captions, and how a notebook shows them."""

import base64
import html
import io
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont

from bapps.loading.examples import Example
from bapps.photos.own_pictures import mark_sheet
from bapps.store.index import Shape
from bapps.store.labels import HUMAN
from bapps.store.subsets import SIDES

MOST_SUBSETS = 16
_CELL = 128
_GUTTER, _MARGIN, _HEADING, _LINE, _LINES = 4, 20, 26, 13, 3
_BAND = _HEADING + _CELL + _LINES * _LINE + 12
_ROWS_ACROSS = 3
_INK, _GREY, _GREEN, _RED = "#1c2127", "#b4b9bf", "#137a3a", "#c62828"


class Picks(NamedTuple):
    """The side that a metric found closer in each triplet, for a sheet to set against the label."""

    metric: str
    sides: Mapping[str, str]
    """`p0` or `p1`, by row id."""


def contact_sheet(bands: Mapping[str, Sequence[Example]], across: int) -> bytes:
    """A PNG file: each heading over as many of its rows as fit the width of `across` triplets."""
    shown = list(bands.items())[:MOST_SUBSETS]
    sheet = _blank(across * _row_width(3), len(shown))
    for number, (heading, rows) in enumerate(shown):
        top = _MARGIN + number * _BAND
        _write(sheet, (_MARGIN, top), heading, size=16, width=sheet.width - 2 * _MARGIN)
        for place, row in enumerate(rows):
            left = _MARGIN + place * _row_width(len(row.patches))
            if left + _row_width(len(row.patches)) <= sheet.width:
                _draw_row(sheet, row, left, top + _HEADING, {})
    return _as_png(sheet)


def sheet_of_rows(
    rows: Sequence[Example], label_name: str, origin: str, picks: Picks | None = None
) -> Image.Image:
    """Every row under its id and its label. With `picks`, the chosen sides are marked instead."""
    width = _row_width(len(rows[0].patches) if rows else 1)
    sheet = _blank(min(len(rows), _ROWS_ACROSS) * width, math.ceil(len(rows) / _ROWS_ACROSS))
    for number, row in enumerate(rows):
        line, place = divmod(number, _ROWS_ACROSS)
        left, top = _MARGIN + place * width, _MARGIN + line * _BAND
        _write(sheet, (left, top - 2), row.id, size=12, width=width - _MARGIN)
        marks = _marks(row, origin, picks) if picks else {}
        if row.label is not None and not marks:
            label = f"{label_name} {row.label:.2f} ({origin})"
            _write(sheet, (left, top + _LINE - 1), label, size=11, width=width - _MARGIN)
        _draw_row(sheet, row, left, top + _HEADING, marks)
    return sheet


def _marks(row: Example, origin: str, picks: Picks) -> dict[str, tuple[str, str]]:
    """The words and the colour for the side that the label prefers, and for the metric's."""
    marks = {picks.sides[row.id]: (picks.metric, _RED)} if row.id in picks.sides else {}
    if row.label is not None and row.label != 0.5:
        judges = "people" if origin == HUMAN else "model"
        votes = f" of {row.votes}" if row.votes else ""
        share = max(row.label, 1 - row.label)
        marks[SIDES[row.label > 0.5]] = f"{judges} {share:.0%}{votes}", _GREEN
    return marks


def as_html(text: str, picture: Image.Image | None) -> str:
    """Text over a picture, for a notebook."""
    markup = f"<pre>{html.escape(text)}</pre>"
    if picture is not None:
        data = base64.b64encode(_as_png(picture)).decode()
        markup += f'<img src="data:image/png;base64,{data}" alt="The first rows">'
    return markup


def _blank(width: int, bands: int) -> Image.Image:
    sheet = Image.new("RGB", (width + _MARGIN, bands * _BAND + _MARGIN), "white")
    mark_sheet(sheet)
    return sheet


def _as_png(sheet: Image.Image) -> bytes:
    encoded = io.BytesIO()
    sheet.save(encoded, "PNG", compress_level=3)
    return encoded.getvalue()


def _row_width(patches: int) -> int:
    return patches * (_CELL + _GUTTER) + _MARGIN


def _draw_row(
    sheet: Image.Image, row: Example, left: int, top: int, marks: Mapping[str, tuple[str, str]]
) -> None:
    for column, pixels in row.patches.items():
        patch = Image.fromarray(pixels.repeat(row.zoom, axis=0).repeat(row.zoom, axis=1))
        # Shrinking a large patch would hide its distortion, so its centre is shown instead.
        width, height = min(patch.width, _CELL), min(patch.height, _CELL)
        x, y = (patch.width - width) // 2, (patch.height - height) // 2
        # A frame lies outside the pixels. It sets a white patch off from the sheet.
        tag, colour = marks.get(column, ("", _GREY))
        rim = 2 if tag else 1
        frame = left - rim, top - rim, left + width + rim - 1, top + height + rim - 1
        ImageDraw.Draw(sheet).rectangle(frame, colour)
        _write(sheet, (left, top - _LINE - 2), tag, size=11, width=_CELL, colour=colour)
        sheet.paste(patch.crop((x, y, x + width, y + height)), (left, top))
        is_cut = (width, height) != patch.size
        lines = row.caption(column) + [f"centre of {Shape(*pixels.shape[:2])}"] * is_cut
        for number, line in enumerate(lines[:_LINES]):
            _write(sheet, (left, top + height + 2 + number * _LINE), line, size=11, width=_CELL)
        left += _CELL + _GUTTER


def _write(
    sheet: Image.Image, at: tuple[int, int], text: str, size: int, width: int, colour: str = _INK
) -> None:
    font = ImageFont.load_default(size)
    text = " ".join(text.replace("×", "x").split())[:200]  # The font lacks that sign.
    # Cut from the middle, since a step's severity is at the end.
    while font.getlength(text) > width:
        text = f"{text[:-8]}…{text[-5:]}"
    ImageDraw.Draw(sheet).text(at, text, fill=colour, font=font)
