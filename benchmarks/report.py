"""The report's time, memory and size, at ten and a hundred times the rows.

Each dataset has four subsets of 64 px triplets cut from the Kodak photos, in shards of 1,000 rows,
with a recipe and a label on every row. `bapps report` runs as a fresh process with l2, ssim and
lpips-alex; the time includes starting it. The smallest dataset is as large as the report's sample.
"""

import json
import os
import tempfile
from pathlib import Path

import numpy as np

import bapps
import distortions
from bapps.store.drafts import claim
from bapps.store.index import Subset
from bapps.store.labels import HUMAN, Labels
from bapps.store.shards import write_shard
from benchmarks.harness import BAPPS, KODAK, run, table

SUBSETS = ("2afc/train/traditional", "2afc/train/mix", "2afc/val/traditional", "2afc/val/mix")
SHARD_ROWS = 1000
METRICS = ("-m", "l2", "-m", "ssim", "-m", "lpips-alex")


def one_shard() -> tuple[dict[str, np.ndarray], list[str]]:
    photos = [bapps.read_photo(path) for path in sorted(KODAK.glob("*.png"))]
    corners = np.random.default_rng(0).integers(448, size=(SHARD_ROWS, 2))
    refs = [photos[n % len(photos)][y : y + 64, x : x + 64] for n, (y, x) in enumerate(corners)]
    traditional = distortions.get("traditional")
    recipes = [traditional.sample(seed=seed) for seed in range(2 * SHARD_ROWS)]
    sides = {"p0": recipes[:SHARD_ROWS], "p1": recipes[SHARD_ROWS:]}
    pixels = {side: np.stack(distortions.apply_many(drawn, refs)) for side, drawn in sides.items()}
    provenance = [
        json.dumps({side: json.loads(drawn[row].to_json()) for side, drawn in sides.items()})
        for row in range(SHARD_ROWS)
    ]
    return pixels | {"ref": np.stack(refs)}, provenance


def write(root: Path, rows: int, pixels: dict[str, np.ndarray], provenance: list[str]) -> None:
    names = [f"{row:06d}" for row in range(rows // len(SUBSETS))]
    shares = np.random.default_rng(0).integers(6, size=len(names)) / 5
    labels = Labels(np.array(names, bytes), shares, np.full(len(names), 5), "random test data")
    with claim(root) as draft:
        for subset in SUBSETS:
            entry = draft.index.subsets[subset] = Subset(size=64, view="native", source="test")
            for start in range(0, len(names), SHARD_ROWS):
                held = names[start : start + SHARD_ROWS]
                with write_shard(root, subset, str(start), held, 64) as writer:
                    first = {column: patches[: len(held)] for column, patches in pixels.items()}
                    writer.append(first, provenance[: len(held)])
                entry.shards.append(writer.shard)
            draft.store.write_labels(HUMAN, subset, labels)
        draft.commit()


def child_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def main() -> None:
    shard, results = one_shard(), []
    for rows in (2_000, 20_000, 200_000):
        with tempfile.TemporaryDirectory() as folder:
            root, page = Path(folder) / "dataset", Path(folder) / "report.html"
            write(root, rows, *shard)
            before = child_seconds()
            cost = run(*BAPPS, "report", root, "-o", page, *METRICS)
            size = page.stat().st_size / 1e6
            results.append((rows, cost.seconds, child_seconds() - before, cost.peak_mb, size))
    table("The report", ("Rows", "Seconds", "CPU seconds", "Peak memory, MB", "Page, MB"), results)


if __name__ == "__main__":
    main()
