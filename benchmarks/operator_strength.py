"""How strong each operator is at each severity: its mean LPIPS-Alex, in the published view.

64 px patches are cut at seeded random places, with the context that a build gives them. The
photos are Kodak's unless a folder is named on the command line.
"""

import sys

import numpy as np
import torch

import bapps
import distortions
from bapps.photos.finding import find_photos
from bapps.store.views import published
from benchmarks.harness import KODAK, table
from distortions.images import inner

SEVERITIES = (0, 0.25, 0.5, 0.75, 1)
SIZE, CONTEXT = 64, 32


def cut_contexts(paths, count):
    """About `count` patches with their context, as many from each photo."""
    stream, side, contexts = distortions.Stream("contexts"), SIZE + 2 * CONTEXT, []
    for photo in map(bapps.read_photo, paths):
        for _ in range(-(-count // len(paths))):
            top, left = (stream.integer(length - side + 1) for length in photo.shape[:2])
            contexts.append(photo[top : top + side, left : left + side].copy())
    return contexts


def viewed(patches):
    return torch.from_numpy(np.stack([published(patch) for patch in patches])).permute(0, 3, 1, 2)


def distances(metric, distortion, contexts):
    recipes = [distortion.sample(seed=row) for row in range(len(contexts))]
    margins = [min(recipe.margin, CONTEXT) for recipe in recipes]
    cuts = [
        inner(context, CONTEXT - margin) for context, margin in zip(contexts, margins, strict=True)
    ]
    references = [inner(context, CONTEXT) for context in contexts]
    return metric(
        viewed(references), viewed(distortions.apply_many(recipes, cuts, margins))
    ).numpy()


def ladder(metric, name, contexts):
    return [float(distances(metric, distortions.get(name, s), contexts).mean()) for s in SEVERITIES]


def main():
    metric = bapps.metric("lpips-alex")
    contexts = cut_contexts(find_photos(sys.argv[1] if sys.argv[1:] else KODAK), 48)
    means = {name: ladder(metric, name, contexts) for name in distortions.names()}
    spread = np.quantile(list(means.values()), [0, 0.5, 1], axis=0)
    means |= zip(["Faintest", "Median", "Strongest"], spread, strict=True)
    rows = [[name, *(f"{x:.3f}" for x in each)] for name, each in means.items()]
    table("Mean distance by severity", ["operator", *SEVERITIES], rows)


if __name__ == "__main__":
    main()
