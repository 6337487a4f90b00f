"""Training on people's votes: how many rows buy how much, at the default rate and the paper's.

The data is Lagunas and others' (2019): which of two rendered materials looks more like a third?
AlexNet is trained on some rows of the train split, at 64 px, and scored on the val split. That
takes ten minutes on a CPU, so `python -m benchmarks` leaves it out. Run
`python -m benchmarks.materials --help`.
"""

import functools
import tempfile
from pathlib import Path
from typing import Annotated

import lpips
import numpy as np
import torch
import typer

import bapps
from bapps._support.devices import choose_device
from bapps.learning.loop import PAPER
from bapps.learning.split import labelled_split
from bapps.learning.training import MODES, PAPER_RATE
from benchmarks.harness import SHARED, table
from benchmarks.learning import COLUMNS, papers_loop, peer

UNTRAINED = ("l2", "ssim", "lpips-alex", "alex")


def by_lpips(rows: bapps.Dataset, mode: str, folder: Path) -> lpips.LPIPS:
    torch.manual_seed(0)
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


def by_bapps(rows: bapps.Dataset, mode: str, folder: Path, rate: float | None = None) -> Path:
    # Validation only draws the learning curve, so a few rows will do.
    sources = [rows, bapps.load(folder / "data", "2afc/val").select(range(10))]
    out = folder / f"{mode}-{len(rows)}-{rate}.safetensors"
    return bapps.train(sources, out, mode=mode, rate=rate).path


def run(
    rows: Annotated[list[int], typer.Option(help="Training rows.")] = [300, 1000, 5000],  # noqa: B006
    modes: Annotated[list[str], typer.Option("--mode")] = [*MODES],  # noqa: B006
    with_lpips: Annotated[bool, typer.Option(help="Also run the paper's loop on lpips.")] = False,
) -> None:
    sides = {"Default": by_bapps, "Paper's rate": functools.partial(by_bapps, rate=PAPER_RATE)}
    sides |= {"Paper's loop": by_lpips} if with_lpips else {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        store = bapps.import_dataset(
            SHARED / "data/materials/materials.csv", folder / "data", size=64
        )
        # The val split, less any row that the train split holds too.
        held_out = bapps.Dataset(labelled_split(store).held_out.parts[0])
        print(bapps.evaluate(UNTRAINED, held_out), flush=True)
        training = bapps.load(store, "2afc/train")
        order = np.random.default_rng(0).permutation(len(training))

        def line(count: int, mode: str) -> list[object]:
            chosen = training.select(order[:count])
            metrics = (side(chosen, mode, folder) for side in sides.values())
            scores = (bapps.evaluate(metric, held_out).score() for metric in metrics)
            votes = int(chosen.to_pandas().votes.sum())
            return [len(chosen), votes, mode, *(f"{100 * score:.1f}" for score in scores)]

        table(
            f"2AFC on {len(held_out):,} held-out rows of the materials data, in percent",
            ["Rows", "Votes", "Mode", *sides],
            [line(count, mode) for count in rows for mode in modes],
        )


if __name__ == "__main__":
    typer.run(run)
