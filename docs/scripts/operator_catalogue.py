"""Rewrite the table of docs/distortions.md and its gallery from the registry.

Run `python -m docs.scripts.operator_catalogue` after adding or changing an operator.
"""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import skimage.data
from PIL import Image, ImageDraw

import distortions
from distortions.registry import OPERATORS, newest, shipped_names

PAGE = Path(__file__).parents[1] / "distortions.md"
GALLERY = PAGE.parent / "images" / "distortions.webp"
SEVERITIES = (0.25, 0.6, 1.0)
SIDE, CAPTION, GAP, COLUMNS = 64, 14, 8, 5


def table(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def other_names(cls):
    """Its names in other collections, after their initials. The same name is not repeated."""
    initials = defaultdict(str)
    for initial, name in zip("PKTC", cls.aliases, strict=True):
        if name:
            is_ours = name.lower().replace("colour", "color") == cls.name.replace("_", " ")
            initials["" if is_ours else name] += initial
    return "; ".join(f"**{where}** {name}".strip() for name, where in initials.items())


def updated(text):
    rows = [
        [f"`{name}`", cls.summary(), other_names(cls)]
        for name in shipped_names()
        for cls in [OPERATORS[newest(name)]]
    ]
    body = table(["Name", "What it does", "Elsewhere"], rows)
    return re.sub(r"(?s)(?<=<!-- operators -->\n).*?(?=\n<!-- end -->)", body, text)


def gallery():
    context = np.asarray(Image.fromarray(skimage.data.stereo_motorcycle()[0]).reduce(2))[
        50:178, 150:278
    ]
    patch = (slice(32, 96),) * 2
    strips = {"original": [context[patch]]} | {
        name: [distortions.get(name, level)(context, seed=2)[patch] for level in SEVERITIES]
        for name in shipped_names()
    }
    width, height = SIDE * len(SEVERITIES) + GAP, SIDE + CAPTION + GAP
    sheet = Image.new("RGB", (COLUMNS * width, -(-len(strips) // COLUMNS) * height), "white")
    for index, (name, patches) in enumerate(strips.items()):
        left, top = index % COLUMNS * width, index // COLUMNS * height
        ImageDraw.Draw(sheet).text((left, top), name, "black")
        for place, pixels in enumerate(patches):
            sheet.paste(Image.fromarray(pixels), (left + place * SIDE, top + CAPTION))
    return sheet


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
    gallery().save(GALLERY, quality=95, method=6)
