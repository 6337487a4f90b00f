"""`correlate` beside a plain loop over `lpips`, on 360 images of TID2013, and its memory.

Both read the same BMP files, use LPIPS-Alex with as many threads, and end with the SRCC, on which
they must agree. Each runs once, after a first call on one pair. For memory, the command runs on
those images and on ten times as many: links to them, with 150 for each reference.

    python -m benchmarks.correlate [speed] [memory]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from scipy.stats import spearmanr

import bapps
from bapps.formats.rated import Rating, read_rated
from bapps.metrics import Trunk
from benchmarks.feature_peers import reference_lpips
from benchmarks.harness import BAPPS, SHARED, needed, race, run, table


@torch.no_grad()
def plain_loop(network: torch.nn.Module, ratings: list[Rating]) -> list[float]:
    def read(path: Path) -> torch.Tensor:
        return torch.from_numpy(np.array(Image.open(path))).permute(2, 0, 1)[None] / 127.5 - 1

    return [float(network(read(each.reference), read(each.distorted))) for each in ratings]


def speed(folder: Path) -> None:
    ratings, found = read_rated(folder).ratings, {}
    ours, theirs = bapps.metric("lpips-alex"), reference_lpips("alex", Trunk.pretrained("alex"))
    correlate = bapps.correlate  # Its module loads now, outside the timing.

    def with_lpips() -> None:
        scores = [-each.score for each in ratings]
        found["A loop over `lpips`"] = spearmanr(plain_loop(theirs, ratings), scores).statistic

    def with_bapps() -> None:
        found["`bapps.correlate`"] = correlate(ours, folder, device="cpu").correlations[0].srcc

    plain_loop(theirs, ratings[:1])
    bapps.distance(*ratings[0][:2], ours, device="cpu")
    seconds = race({"A loop over `lpips`": with_lpips, "`bapps.correlate`": with_bapps}, rounds=1)
    if np.ptp([*found.values()]) > 1e-4:
        sys.exit(f"The SRCCs differ: {found}")
    slowest = seconds["A loop over `lpips`"]
    lines = ([name, f"{found[name]:.4f}", time, slowest / time] for name, time in seconds.items())
    table(f"LPIPS-Alex on {len(ratings)} rated images", ["", "SRCC", "seconds", "speed"], lines)


def memory(folder: Path) -> None:
    ratings, lines = read_rated(folder).ratings, []
    for copies in (1, 10):
        rows = ["reference,distorted,score,type"]
        for copy in range(copies):
            for each in ratings:
                link = folder / f"{copies}-{copy}-{each.distorted.name}"
                link.hardlink_to(each.distorted)
                rows.append(f"{each.reference},{link},{each.score},{each.type}")
        (scores := folder / f"{copies}.csv").write_text("\n".join(rows))
        cost = run(*BAPPS, "correlate", scores, "-m", "lpips-alex", "--device", "cpu")
        lines.append([len(rows) - 1, cost.seconds, cost.peak_mb])
    table("`bapps correlate -m lpips-alex`", ["images", "seconds", "peak MB"], lines)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        script = needed(SHARED / "data" / "rated" / "make_tid2013.py")
        subprocess.run([sys.executable, script, folder], check=True)
        for part in (speed, memory):
            if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
                part(Path(folder))


if __name__ == "__main__":
    main()
