"""Rewrite the zoo's table in docs/generators.md, and print how much each restorer raises PSNR.

Run `python -m docs.scripts.zoo_figures KODAK`, where that folder holds the 24 Kodak photos.
"""

import re
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from skimage.metrics import peak_signal_noise_ratio as psnr

import bapps
import generators
from distortions import Stream
from docs.scripts.operator_catalogue import table
from generators.canvas import mirrored, whole

DOCS = Path(__file__).parents[1]
HELD_OUT = 6
BESIDE_RESTORERS = ["000-superres", "001-denoise", "002-deblur", "005-superres", "006-superres"]


def gains(photos):
    """Each network's PSNR, and that of its input, at the level that it was trained for."""
    zoo = [each for each in generators.read_zoo() if each.name in BESIDE_RESTORERS]
    rows = []
    for generator in (*generators.read_restorers(), *zoo):
        settings, scores = generator.settings, []
        network = generators.Cnn(sha256=generator.sha256)
        for seed, photo in enumerate(photos):
            corruption = generators.Corruption(settings.corruption, settings.level, seed)
            given = corruption.full_size(mirrored(photo), *whole(photo))
            restored = network.draw_for(corruption, Stream())(photo)
            scores.append((psnr(photo, given), psnr(photo, restored)))
        before, after = np.mean(scores, axis=0)
        given_as = f"{settings.corruption} {settings.level or ''}".strip()
        rows.append([f"`{generator.name}`", given_as, f"{before:.2f}", f"{after - before:+.2f}"])
    return table(["Network", "Input", "Input, dB", "Gain, dB"], rows)


def census():
    tasks = defaultdict(list)
    for generator in generators.read_zoo():
        tasks[generator.settings.task].append(generator)
    rows = []
    for task, members in sorted(tasks.items()):
        decibels = [member.record["psnr"] for member in members]
        rows.append([f"`{task}`", str(len(members)), f"{min(decibels):.1f}–{max(decibels):.1f}"])
    return table(["Task", "Generators", "PSNR on unseen photos, dB"], rows)


def rewrite(page, name, body):
    text, marked = page.read_text(encoding="utf-8"), f"<!-- {name} -->\n{body}\n<!-- end -->"
    page.write_text(re.sub(rf"(?s)<!-- {name} -->.*?<!-- end -->", marked, text), encoding="utf-8")


def main(kodak):
    unseen = [bapps.read_photo(path) for path in sorted(kodak.glob("*.png"))[-HELD_OUT:]]
    rewrite(DOCS / "generators.md", "census", census())
    print(gains(unseen))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
