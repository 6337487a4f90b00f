"""Training on people's votes: `lin`, `tune` and `scratch` beside the paper's loop on `lpips`.

The data is Lagunas and others' (2019): which of two rendered materials looks more like a third?
Both sides train AlexNet with the paper's defaults on the same rows of the train split, and are
scored on the val split. With all rows that takes hours on a CPU, so `python -m benchmarks` leaves
it out. Run `python -m benchmarks.materials --help`.
"""

import itertools
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Annotated

import lpips
import numpy as np
import torch
import typer

import bapps
from bapps._support.devices import choose_device
from bapps.learning.loop import PAPER, Settings
from bapps.learning.split import labelled_split
from bapps.learning.training import MODES, PAPER_RATE
from benchmarks.harness import SHARED, table
from benchmarks.learning import COLUMNS, papers_loop, peer

UNTRAINED = ("l2", "ssim", "lpips-alex", "alex")


def by_lpips(rows: bapps.Dataset, mode: str, seed: int, folder: Path) -> lpips.LPIPS:
    torch.manual_seed(seed)
    device = choose_device(None)
    net = peer(mode).to(device)
    # The rows share 100 images. Each is kept once, and a row holds their numbers.
    hashes = np.array([rows.rows.hashes([column]) for column in COLUMNS])
    _, first, numbers = np.unique(hashes, return_index=True, return_inverse=True)
    images = torch.stack([rows[int(at % len(rows))][COLUMNS[at // len(rows)]] for at in first])
    scaled = net.scaling_layer(images.to(device) / 127.5 - 1)
    # A frozen trunk gives an image the same features in every step, so those are kept too.
    taps = net.net(scaled) if mode == "lin" else None
    trunk, scaling = net.net.forward, net.scaling_layer.forward
    net.scaling_layer.forward = lambda batch: batch
    net.net.forward = lambda batch: [tap[batch] for tap in taps] if taps else trunk(scaled[batch])
    columns = dict(zip(COLUMNS, torch.from_numpy(numbers.reshape(3, -1)), strict=True))
    columns["judge"] = torch.from_numpy(rows.rows.table["label"].copy())
    papers_loop(net, {k: v.to(device) for k, v in columns.items()}, PAPER.epochs, PAPER_RATE)
    net.net.forward, net.scaling_layer.forward = trunk, scaling
    return net


def by_bapps(rows: bapps.Dataset, mode: str, seed: int, folder: Path) -> Path:
    # Validation only draws the learning curve, so a few rows will do.
    sources = [rows, bapps.load(folder / "data", "2afc/val").select(range(10))]
    out = folder / f"{mode}-{seed}.safetensors"
    return bapps.train(sources, out, mode=mode, settings=Settings(seed=seed)).path


SIDES = (by_lpips, by_bapps)


def trained_score(
    folder: Path, held_out: list[str], count: int | None, seed: int, mode: str, side: int
) -> float:
    rows = bapps.load(folder / "data", "2afc/train")
    if mode != "lin":
        rows = rows.select(np.random.default_rng(0).permutation(len(rows))[:count])
    metric = SIDES[side](rows, mode, seed, folder)
    score = 100 * bapps.evaluate(metric, bapps.load(folder / "data").select(held_out)).score()
    print(
        f"{SIDES[side].__name__}, {mode}, {len(rows):,} rows, seed {seed}: {score:.2f}", flush=True
    )
    return score


def run(
    seeds: int = 1,
    processes: int = 1,
    tuning_rows: Annotated[
        int | None, typer.Option(help="Train tune and scratch on only this many rows.")
    ] = None,
) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        store = bapps.import_dataset(SHARED / "data/materials/materials.csv", folder / "data")
        # The val split, less any row that the train split holds too.
        (held_out,) = labelled_split(store).held_out.parts
        print(bapps.evaluate(UNTRAINED, bapps.Dataset(held_out)), flush=True)
        with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
            futures = [
                pool.submit(trained_score, folder, held_out.ids(), tuning_rows, *each)
                for each in itertools.product(range(seeds), MODES, range(len(SIDES)))
            ]
            scores = np.reshape([future.result() for future in futures], (seeds, len(MODES), -1))
    lines = [
        [mode, f"{theirs:.1f}", f"{ours:.1f}", f"{ours - theirs:+.1f}"]
        for mode, (theirs, ours) in zip(MODES, scores.mean(axis=0), strict=True)
    ]
    header = ["Mode", "Paper's loop", "bapps", "Difference"]
    table(
        f"2AFC on {len(held_out):,} held-out rows of the materials data, in percent", header, lines
    )


if __name__ == "__main__":
    typer.run(run)
