"""Rewrite the tables of docs/distortions.md and its gallery from the registry.

Run `python -m docs.scripts.operator_catalogue` after adding or changing an operator.
"""

import re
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


def span(parameter):
    ends = [knots for knots in (parameter.knots, parameter.otherwise) if knots]
    return " or ".join(f"{knots[0]:g} → {knots[-1]:g}" for knots in ends)


def table(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def tables():
    operators = [OPERATORS[newest(name)] for name in shipped_names()]
    described = [
        [
            f"`{cls.name}`",
            cls.summary(),
            "; ".join(
                f"`{key}` {span(parameter)}"
                for key, parameter in cls.parameters.items()
                if isinstance(parameter, distortions.Graded)
            ),
        ]
        for cls in operators
    ]
    mapped = [[f"`{cls.name}`", *cls.aliases] for cls in operators if any(cls.aliases)]
    return {
        "operators": table(["Name", "What it does", "Severity 0 → 1"], described),
        "aliases": table(["Ours", "The paper", "KADID-10k", "TID2013", "ImageNet-C"], mapped),
    }


def updated(text):
    for name, body in tables().items():
        marked = f"<!-- {name} -->\n{body}\n<!-- end -->"
        text = re.sub(rf"(?s)<!-- {name} -->.*?<!-- end -->", marked, text)
    return text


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
