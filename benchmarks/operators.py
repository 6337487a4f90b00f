"""Every operator against the fastest of albumentations, kornia and torchvision.

One thread, CPU time, one image a call, on a Kodak photo at 64 and 1024 px. Each call draws its
parameters and applies them. A peer gets the image in its own type (array, uint8 tensor or float
tensor), converted outside the timing. After a first call, contenders within 3× of the fastest
peer take turns, and the best round counts.

The settings are the same on both sides wherever both have them. Rows marked ≈ are the peer's
transform for the same kind of damage, by another formula. Names on the command line select rows.
"""

import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial

import cv2
import numpy as np
import torch
from threadpoolctl import threadpool_limits

import distortions
from benchmarks.harness import KODAK, race, table
from benchmarks.operator_peers import matches

SIZES = (64, 1024)
# One operator for each compiled loop, and for each table that is made on first use.
FIRST_CALLS = [
    ("pixelate", 64),
    ("motion_blur", 64),
    ("cnn", 64),
    ("pink_noise", 64),
    ("gaussian_noise", 64),
]


def photo(size):
    image = cv2.imread(
        str(KODAK / sorted(p.name for p in KODAK.glob("*.png"))[4]), cv2.IMREAD_COLOR_RGB
    )
    return np.tile(image, (3, 2, 1))[200 : 200 + size, 200 : 200 + size].copy()


def bound(transform, image):
    """The library's name, and a call of the transform on the input that it is made for."""
    library = type(transform).__module__.partition(".")[0]
    if type(transform).__name__ == "ImageCompression":
        # It hands its array to OpenCV, which takes blue first. This is then the same picture.
        image = image[..., ::-1].copy()
    if library == "albumentations":
        return library, partial(transform, image=image)
    tensor = torch.from_numpy(image).permute(2, 0, 1).contiguous()
    return library, partial(transform, tensor[None] / 255 if library == "kornia" else tensor)


def repeat(call, times):
    for _ in range(times):
        call()


def seconds(ours, peers, size):
    """The time of one call of ours, and the fastest peer's name and time."""
    calls = dict(enumerate([ours, *(call for _, call in peers)]))
    first = race(calls, rounds=2 if size < 256 else 1, clock=time.process_time)
    fastest = min(list(first.values())[1:], default=0)
    close = [key for key in calls if key == 0 or first[key] <= 3 * fastest]
    times = {key: math.ceil(0.015 / first[key]) for key in close}
    best = race(
        {key: partial(repeat, calls[key], times[key]) for key in close},
        rounds=5 if max(first[key] for key in close) < 0.1 else 1,
        clock=time.process_time,
    )
    each = {key: best[key] / times[key] for key in close}
    own = each.pop(0)
    winner = min(each, key=each.get, default=None)
    return (own, None, None) if winner is None else (own, peers[winner - 1][0], each[winner])


def first_calls(name, size):
    """Seconds of a new process's first call: with no compiled code kept yet, and then with it."""
    code = (
        "import time, numpy, distortions;"
        f"recipe = distortions.get({name!r}, 0.5).sample(0);"
        f"image = numpy.zeros(({size}, {size}, 3), 'uint8');"
        "start = time.perf_counter(); recipe(image); print(time.perf_counter() - start)"
    )
    with tempfile.TemporaryDirectory() as cache:
        command, env = [sys.executable, "-c", code], os.environ | {"NUMBA_CACHE_DIR": cache}
        return [float(subprocess.check_output(command, env=env)) for _ in range(2)]


def traditional_row(image):
    """Microseconds that this package takes for one triplet of 64 px, by part, as in a build."""
    preset, rows = distortions.get("traditional"), 1000

    def draw():
        return [side for row in range(rows) for side in preset.draw_pair(distortions.Stream(row))]

    recipes = draw()
    margins = [recipe.margin for recipe in recipes]
    cuts = [image[: 64 + 2 * margin, : 64 + 2 * margin].copy() for margin in margins]
    parts = {
        "drawing": draw,
        "margins and JSON": lambda: [(recipe.margin, recipe.to_json()) for recipe in recipes],
        "applying": lambda: distortions.apply_many(recipes, cuts, margins),
    }
    return {
        part: taken / rows * 1e6 for part, taken in race(parts, clock=time.process_time).items()
    }


def main():
    warnings.simplefilter("ignore")
    cv2.setNumThreads(1)
    torch.set_num_threads(1)
    threadpool_limits(1)
    chosen = sys.argv[1:] or distortions.names()
    rows, ratios = {}, {}
    for size in SIZES:
        image = photo(size)
        for match in matches(size):
            if match.name in chosen:
                ours = partial(distortions.get(match.name, **match.settings), image)
                own, peer, theirs = seconds(ours, [bound(p, image) for p in match.peers], size)
                rows.setdefault(match.label, [match.label]).extend([own * 1e6, peer, theirs / own])
                ratios.setdefault(size, []).append((theirs / own, match.same))
    columns = [f"{size} px: {what}" for size in SIZES for what in ("µs", "fastest peer", "ratio")]
    table("Operators against peers", ["operator", *columns], rows.values())
    summary = [
        [
            f"{size} px",
            statistics.geometric_mean(ratio for ratio, _ in found),
            statistics.geometric_mean([ratio for ratio, same in found if same] or [math.nan]),
            min(found)[0],
        ]
        for size, found in ratios.items()
    ]
    table("Operators in all", ["size", "geometric mean", "without ≈ rows", "lowest"], summary)

    matched = {match.name for match in matches(SIZES[0])}
    alone = [
        [
            name,
            *(
                seconds(partial(distortions.get(name, 0.5), photo(n)), [], n)[0] * 1e6
                for n in SIZES
            ),
        ]
        for name in chosen
        if name not in matched
    ]
    table(
        "Operators with no peer, at severity 0.5", ["operator", "64 px: µs", "1024 px: µs"], alone
    )
    row = traditional_row(photo(256))
    table("A traditional triplet, in µs", list(row), [row.values()])
    firsts = [[f"{n}, {size} px", *first_calls(n, size)] for n, size in FIRST_CALLS if n in chosen]
    table("The first call in a process", ["operator", "first ever: s", "later: s"], firsts)


if __name__ == "__main__":
    main()
