"""Training on people's votes: `lin`, `tune` and `scratch` beside the paper's loop on `lpips`.

The data is Lagunas and others' (2019): which of two rendered materials looks more like a third?
Both sides train AlexNet with the paper's defaults on the train split, and are scored on the same
held-out rows. That takes hours on a CPU, so `python -m benchmarks` leaves it out:

    python -m benchmarks.materials [SEEDS] [PROCESSES]
"""

import itertools
import multiprocessing
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch

import bapps
from bapps._support.devices import choose_device
from bapps.learning.split import labelled_split
from bapps.learning.training import MODES, PAPER
from benchmarks.harness import SHARED, table
from benchmarks.learning import COLUMNS, papers_loop, peer

UNTRAINED = ("l2", "ssim", "lpips-alex", "alex")
SIDES = ("lpips", "bapps")


def held_out(root: Path) -> bapps.Dataset:
    """The val split, less any row that the train split holds too."""
    return bapps.Dataset(labelled_split(root).held_out.parts[0])


def trained_score(root: Path, seed: int, mode: str, side: str) -> float:
    if side == "bapps":
        out = root.with_name(f"{mode}-{seed}.safetensors")
        metric = bapps.train(root, out, mode=mode, settings=bapps.learning.loop.Settings(seed=seed))
    else:
        torch.manual_seed(seed)
        device, batch = choose_device(None), bapps.load(root, "2afc/train", value_range=(-1, 1))[:]
        metric = peer(mode).to(device)
        rows = {column: batch[column].to(device) for column in (*COLUMNS, "judge")}
        papers_loop(metric, rows, PAPER.epochs, PAPER.rate)
    score = 100 * bapps.evaluate(metric, held_out(root)).score()
    print(f"{side}, {mode}, seed {seed}: {score:.2f}", flush=True)
    return score


def run(seeds: int = 2, processes: int = 1) -> None:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder, "materials")
        bapps.import_dataset(SHARED / "data" / "materials" / "materials.csv", root)
        with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
            runs = itertools.product(range(seeds), MODES, SIDES)
            futures = [pool.submit(trained_score, root, *each) for each in runs]
            print(bapps.evaluate(UNTRAINED, held_out(root)), flush=True)
            scores = np.reshape([future.result() for future in futures], (seeds, len(MODES), 2))
    lines = [
        [
            mode,
            *(", ".join(f"{s:.1f}" for s in side) for side in both),
            f"{np.diff(both.mean(1))[0]:+.1f}",
        ]
        for mode, both in zip(MODES, scores.transpose(1, 2, 0), strict=True)
    ]
    header = ["Mode", "Paper's loop, by seed", "bapps, by seed", "Difference of the means"]
    table("2AFC on the held-out rows of the materials data, in percent", header, lines)


if __name__ == "__main__":
    run(*map(int, sys.argv[1:]))
