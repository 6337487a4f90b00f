"""Draw the gallery of docs/generators.md: `python -m docs.scripts.zoo_gallery`."""

from pathlib import Path

import numpy as np
import skimage.data
from PIL import Image, ImageDraw

import generators

GALLERY = Path(__file__).parents[1] / "images" / "generators.webp"
SIDE, MARGIN, CAPTION, GAP, COLUMNS = 64, 48, 14, 6, 7


def main():
    context = SIDE + 2 * MARGIN
    canvases = [
        skimage.data.astronaut()[30 : 30 + context, 140 : 140 + context],
        skimage.data.stereo_motorcycle()[0][130 : 130 + context, 330 : 330 + context],
    ]
    zoo = sorted(generators.read_zoo(), key=lambda each: (each.settings.task, -each.record["psnr"]))
    strips = {"original": canvases} | {
        generator.name: [generators.Cnn(sha256=generator.sha256)(s, seed=0) for s in canvases]
        for generator in zoo
    }
    width, height = SIDE * len(canvases) + GAP, SIDE + CAPTION + GAP
    sheet = Image.new("RGB", (COLUMNS * width, -(-len(strips) // COLUMNS) * height), "white")
    for index, (name, images) in enumerate(strips.items()):
        left, top = index % COLUMNS * width, index // COLUMNS * height
        ImageDraw.Draw(sheet).text((left, top), name, "black")
        strip = np.hstack([image[MARGIN:-MARGIN, MARGIN:-MARGIN] for image in images])
        sheet.paste(Image.fromarray(strip), (left, top + CAPTION))
    sheet.save(GALLERY, quality=95, method=6)


if __name__ == "__main__":
    main()
