"""The `modern` manifest: its strength beside real BAPPS, and its autoencoder against a plain loop.

The plain loop loads the model with diffusers. For each row it encodes the patch with 32 px of
context once, and decodes it for each side. Both run on one thread. The build is timed whole, from
reading the photos to writing the index; the loop only once its model is loaded and warm.
"""

import argparse
import tempfile
import time
import tomllib
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import bapps
from bapps.building.manifest import shipped_manifests
from bapps.reporting.reference import QUANTILES, real_strength
from benchmarks.harness import KODAK, table
from benchmarks.strength import FAINT, distances, triplets
from generators.modules.vae import coarsened

SUBSETS = tomllib.loads(shipped_manifests()["modern"].read_text("utf-8"))["subsets"]
LOOPED_ROWS = 3


def build(out: Path, subset: str, rows: int, photos: Path, workers: int | None) -> None:
    scale = rows / SUBSETS[subset]["rows"]
    bapps.build("modern", out, photos=photos, only=subset, scale=scale, workers=workers)


def plain_loop_rate() -> float:
    from diffusers import AutoencoderKL

    torch.set_num_threads(1)
    spec = SUBSETS["2afc/val/vae"]["distortion"]
    model = AutoencoderKL.from_pretrained(spec["model"], revision=spec["revision"])
    photo = torch.tensor(np.asarray(Image.open(KODAK / "kodim05.png"))).permute(2, 0, 1)
    seconds = []
    for row in range(LOOPED_ROWS):
        start = time.perf_counter()
        context = photo[None, :, :128, 128 * row : 128 * (row + 1)].contiguous() / 127.5 - 1
        with torch.no_grad():
            latents = model.encode(context).latent_dist.mean
            for step in (0.5, 1.0):
                model.decode(coarsened(latents, step))
        seconds.append(time.perf_counter() - start)
    return 1 / min(seconds)


def speed(rows: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        build(Path(folder) / "out", "2afc/val/vae", rows, KODAK, workers=1)
        ours = rows / (time.perf_counter() - start)
    theirs = plain_loop_rate()
    header = ["Rows", "Build, rows/s", "Plain loop, rows/s", "Ratio"]
    table("The autoencoder, one thread", header, [[rows, ours, theirs, ours / theirs]])


def strength(source: Path) -> None:
    lines = []
    for name in ("traditional", "cnn"):
        real = real_strength(f"2afc/val/{name}")
        lines.append([f"Real BAPPS `{name}`", "", *(f"{q:.3f}" for q in real.quantiles), ""])
    for subset in SUBSETS:
        name = subset.rpartition("/")[2]
        found = distances(triplets(source, name))
        quantiles = [f"{q:.3f}" for q in np.quantile(found, QUANTILES)]
        lines.append([f"`{name}`", len(found), *quantiles, f"{(found.max(1) < FAINT).mean():.1%}"])
    header = ["Subset", "Rows", *(f"{q:.0%}" for q in QUANTILES), "Both under .01"]
    table("Strength of `modern`", header, lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["speed", "strength"])
    parser.add_argument("--rows", type=int, default=192, help="of subsets with the autoencoder")
    parser.add_argument("--photos", type=Path, default=KODAK, help="for the strength")
    parser.add_argument("--keep", type=Path, help="a folder for the dataset, which may hold it")
    options = parser.parse_args()
    if options.only != "strength":
        speed(options.rows)
    if options.only != "speed":
        with tempfile.TemporaryDirectory() as folder:
            out = options.keep or Path(folder) / "out"
            for subset, settings in SUBSETS.items():
                rows = options.rows * (1 if "vae" in str(settings) else 5)
                build(out, subset, rows, options.photos, workers=None)
            strength(out)


if __name__ == "__main__":
    main()
