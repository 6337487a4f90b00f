"""Training against the paper's loop written on `lpips` modules, and `mini` against `lpips`.

Both sides train AlexNet with the paper's recipe on the same generated triplets, model-labelled by
SSIM. Ours is timed as a whole: it loads the trunk, reads and hashes the rows, validates after every
epoch, and saves its state and its result. The paper's loop is timed for its training steps alone,
on float tensors that are already in memory, and without the gradients of the input that the
authors' trainer also computes. `benchmarks.materials` compares how well the two learn.

`python -m benchmarks.learning imitation` measures how closely `mini` follows its teacher instead.
"""

import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import lpips
import torch

import bapps
from bapps.evaluation import row_distances
from bapps.learning.distillation import fidelity
from bapps.learning.loop import Settings
from bapps.learning.training import PAPER_RATE
from bapps.metrics import Trunk
from benchmarks.harness import KODAK, SHARED, race, table

MANIFEST = """
[subsets."2afc/train/traditional"]
rows = 400
distortion = "traditional"

[subsets."2afc/val/traditional"]
rows = 50
distortion = "traditional"
"""
# `lin` saves most from its second epoch on. The others cost the same in every epoch.
EPOCHS = {"lin": 10, "tune": 4, "scratch": 4}
LABELS = "model:ssim"
COLUMNS = ("ref", "p0", "p1")


def peer(mode: str) -> lpips.LPIPS:
    with warnings.catch_warnings(action="ignore"):
        net = lpips.LPIPS(pretrained=False, pnet_rand=True, pnet_tune=mode != "lin", verbose=False)
    if mode != "scratch":
        weights = Trunk.pretrained("alex").parameters()
        for theirs, ours in zip(net.net.parameters(), weights, strict=True):
            theirs.data.copy_(ours)
    return net


def papers_loop(net: lpips.LPIPS, rows: dict[str, torch.Tensor], epochs: int, rate: float) -> None:
    ranking = lpips.BCERankingLoss().to(rows["judge"].device)
    trained = [p for p in (*net.parameters(), *ranking.parameters()) if p.requires_grad]
    optimizer = torch.optim.Adam(trained, rate, betas=(0.5, 0.999))
    net.train()
    for epoch in range(epochs):
        optimizer.param_groups[0]["lr"] = rate * min(1, 2 * (1 - epoch / epochs))
        for batch in torch.randperm(len(rows["judge"])).split(50):
            ref, p0, p1 = (rows[column][batch] for column in COLUMNS)
            signed = 2 * rows["judge"][batch].view(-1, 1, 1, 1) - 1
            optimizer.zero_grad()
            ranking(net(ref, p0), net(ref, p1), signed).backward()
            optimizer.step()
            for layer in net.lins:
                layer.model[-1].weight.data.clamp_(min=0)


def training() -> None:
    header = ["Mode", "Epochs", "Paper's loop (s)", "bapps (s)", "Ratio"]
    table("Training AlexNet on 400 triplets", header, timed_modes())


def timed_modes() -> Iterator[list[object]]:
    with tempfile.TemporaryDirectory() as folder:
        manifest, root = Path(folder, "manifest.toml"), Path(folder, "data")
        manifest.write_text(MANIFEST)
        bapps.label(bapps.build(manifest, root, photos=KODAK), "ssim")
        dataset = bapps.load(root, "2afc/train", labels=LABELS, value_range=(-1, 1))
        rows = dataset[:]
        # So that neither side pays for the first use of an optimizer or of a compiled loop.
        papers_loop(peer("tune"), dataset[:2], 1, PAPER_RATE)
        bapps.train(
            dataset.select(range(8)), Path(folder, "first"), mode="tune", settings=Settings(1)
        )
        for mode, epochs in EPOCHS.items():
            net, start = peer(mode), time.perf_counter()
            papers_loop(net, rows, epochs, PAPER_RATE)
            middle = time.perf_counter()
            options = {"labels": LABELS, "settings": Settings(epochs), "device": "cpu"}
            bapps.train(root, Path(folder, mode), mode=mode, **options)
            theirs, ours = middle - start, time.perf_counter() - middle
            yield [mode, epochs, theirs, ours, f"{theirs / ours:.2f}×"]


@torch.no_grad()
def mini() -> None:
    student, net = bapps.metric("mini"), peer("lin").eval()
    patches = torch.randint(256, (3, 500, 3, 64, 64), dtype=torch.uint8)
    batches = list(zip(*(side.split(50) for side in patches), strict=True))
    floats = [[side / 127.5 - 1 for side in batch] for batch in batches]
    seconds = race(
        {
            "lpips, AlexNet": lambda: [(net(ref, p0), net(ref, p1)) for ref, p0, p1 in floats],
            "mini": lambda: [student.triplet(*batch) for batch in batches],
        },
        rounds=5,
    )
    slowest = seconds["lpips, AlexNet"]
    lines = [[name, 500 / taken, f"{slowest / taken:.1f}×"] for name, taken in seconds.items()]
    table("`mini`, in batches of 50 triplets", ["Metric", "Triplets/s", "Ratio"], lines)


def imitation() -> None:
    with tempfile.TemporaryDirectory() as folder:
        photos, root = Path(folder, "photos"), Path(folder, "data")
        photos.mkdir()
        for photo in sorted(KODAK.glob("*.png"))[18:]:
            (photos / photo.name).symlink_to(photo)
        store = bapps.build("mini", root, photos={"val": photos}, only="2afc/val/*", workers=1)
        datasets = {subset: bapps.load(root, subset) for subset in store.subsets()}
        datasets["real BAPPS triplets"] = bapps.load(SHARED / "data" / "bapps-sample")
        lines = [
            [
                name,
                *fidelity(row_distances("mini", rows), row_distances("lpips-vgg", rows)).values(),
            ]
            for name, rows in datasets.items()
        ]
    header = ["Rows", "Triplets", "Rank correlation", "Same side"]
    table("`mini` against lpips-vgg, on photos that it has not seen", header, lines)


PARTS = {"training": training, "mini": mini, "imitation": imitation}


def main(*names: str) -> None:
    for name in names or ("training", "mini"):
        PARTS[name]()


if __name__ == "__main__":
    main(*sys.argv[1:])
