"""How strong the distortions are: LPIPS-Alex in the published view, beside real BAPPS.

64 px patches are cut at seeded random places, with the context that a build gives them. The
photos are Kodak's unless folders are named on the command line. The real quantiles are estimates
for `2afc/val/traditional`, from the triplets whose distances are public.
"""

import sys

import numpy as np
import torch

import bapps
import distortions
from bapps.photos.finding import find_photos, sample_photos
from bapps.reporting.reference import QUANTILES, real_strength
from bapps.store.views import published
from benchmarks.harness import KODAK, table
from distortions.images import inner

REAL = real_strength("2afc/val/traditional").quantiles
SEVERITIES = (0, 0.25, 0.5, 0.75, 1)
SIZE, CONTEXT = 64, 32


def cut_scenes(paths, count):
    """About `count` patches with their context, as many from each photo."""
    stream, side, scenes = distortions.Stream("scenes"), SIZE + 2 * CONTEXT, []
    for photo in map(bapps.read_photo, paths):
        for _ in range(-(-count // len(paths))):
            top, left = (stream.integer(length - side + 1) for length in photo.shape[:2])
            scenes.append(photo[top : top + side, left : left + side].copy())
    return scenes


def viewed(patches):
    return torch.from_numpy(np.stack([published(patch) for patch in patches])).permute(0, 3, 1, 2)


def distances(metric, distortion, scenes):
    recipes = [distortion.sample(seed=row) for row in range(len(scenes))]
    margins = [min(recipe.margin, CONTEXT) for recipe in recipes]
    cuts = [inner(scene, CONTEXT - margin) for scene, margin in zip(scenes, margins, strict=True)]
    references = [inner(scene, CONTEXT) for scene in scenes]
    return metric(
        viewed(references), viewed(distortions.apply_many(recipes, cuts, margins))
    ).numpy()


def ladder(metric, name, scenes):
    return [float(distances(metric, distortions.get(name, s), scenes).mean()) for s in SEVERITIES]


def main():
    metric = bapps.metric("lpips-alex")
    sources = {str(folder): find_photos(folder) for folder in sys.argv[1:]} or {
        "Kodak": find_photos(KODAK),
        "scikit-image": sample_photos(),
    }
    rows = [["real BAPPS", "", *REAL]]
    for label, paths in sources.items():
        scenes = cut_scenes(paths, 2400)
        for preset in ("traditional", "traditional_jnd", "extended"):
            found = distances(metric, distortions.get(preset), scenes)
            rows.append([preset, label, *(f"{x:.3f}" for x in np.quantile(found, QUANTILES))])
    table("Mixtures", ["distortion", "photos", *(f"{q:.0%}" for q in QUANTILES)], rows)
    scenes = cut_scenes(next(iter(sources.values())), 48)
    means = [
        [name, *(f"{x:.3f}" for x in ladder(metric, name, scenes))] for name in distortions.names()
    ]
    table("Mean distance by severity", ["operator", *SEVERITIES], means)


if __name__ == "__main__":
    main()
