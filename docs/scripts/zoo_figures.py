"""Rewrite the measured tables of docs/generators.md.

Run `python -m docs.scripts.zoo_figures KODAK DATASET`; that page says how to build the dataset.
"""

import re
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from skimage.metrics import peak_signal_noise_ratio as psnr

import bapps
import distortions
import generators
from bapps.reporting import reference
from bapps.reporting.census import beside_real, take_census
from bapps.store.folder import Store
from docs.scripts.operator_catalogue import table
from generators.canvas import mirrored, whole
from generators.networks.sampler import FIXED

PAGE = Path(__file__).parents[1] / "generators.md"
HELD_OUT = 6
ROWS = 2000


def restorers(photos):
    rows = []
    for generator in generators.read_zoo()[: len(FIXED)]:
        settings, scores = generator.settings, []
        if settings.task in ("autoencode", "colorize"):
            continue
        for seed, photo in enumerate(photos):
            corruption = generators.Corruption(settings.corruption, settings.level, seed)
            recipe = generators.Cnn(sha256=generator.sha256).draw_for(
                corruption, distortions.Stream()
            )
            given = corruption.full_size(mirrored(photo), *whole(photo))
            scores.append((psnr(photo, given), psnr(photo, recipe(photo))))
        before, after = np.mean(scores, axis=0)
        figures = f"{before:.2f}", f"{after:.2f}", f"{after - before:+.2f}"
        rows.append([f"`{generator.name}`", f"{settings.corruption} {settings.level}", *figures])
    return table(["Generator", "Input", "Input, dB", "Output, dB", "Gain"], rows)


def census():
    tasks = defaultdict(list)
    for generator in generators.read_zoo():
        tasks[generator.settings.task].append(generator)
    rows = []
    for task, members in sorted(tasks.items()):
        decibels = [member.record["psnr"] for member in members]
        rows.append([f"`{task}`", str(len(members)), f"{min(decibels):.1f}–{max(decibels):.1f}"])
    return table(["Task", "Generators", "PSNR on unseen photos, dB"], rows)


def strengths(dataset):
    counted = take_census(Store(dataset), ROWS)
    rows = [
        [label, *(f"{value:.3f}" for value in strength.quantiles), f"{strength.gap:.2f}"]
        for subset, (ours, real) in beside_real(counted).items()
        for label, strength in ((f"`{subset}`", ours), ("real BAPPS", real))
    ]
    return table(["Subset", *(f"{share:.0%}" for share in reference.QUANTILES), "Gap"], rows)


def main(kodak, dataset):
    unseen = [bapps.read_photo(path) for path in sorted(kodak.glob("*.png"))[-HELD_OUT:]]
    text = PAGE.read_text(encoding="utf-8")
    tables = {"census": census(), "restorers": restorers(unseen), "strengths": strengths(dataset)}
    for name, body in tables.items():
        marked = f"<!-- {name} -->\n{body}\n<!-- end -->"
        text = re.sub(rf"(?s)<!-- {name} -->.*?<!-- end -->", marked, text)
    PAGE.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
