"""The classical metrics beside piq and torchmetrics, in float32 and without autograd.

Every contender gets the same Kodak patches and the same threads. Peers get
floats that were prepared beforehand and run at several batch sizes, of which the best counts. Ours
gets `uint8` and converts it inside the timing. Contenders take turns, and the best of three rounds
counts. Before any timing, values must agree.
Names on the command line select metrics.
"""

import functools
import sys
from collections.abc import Callable

import numpy as np
import piq
import torch
from torch import Tensor
from torchmetrics.functional import image as torchmetrics

import bapps
from bapps.metrics import Metric
from benchmarks.harness import KODAK, race, table

Peer = Callable[[Tensor, Tensor], Tensor]

# The largest is also the number of rows. The peers' MS-SSIM refuses 64 px.
BATCH_SIZES = {
    "ssim": (20, 100, 400),
    "fsim": (4, 20, 100),
    "gmsd": (20, 100, 400),
    "psnr": (20, 100, 400),
}


def images(count: int, size: int) -> Tensor:
    """A reference and two noisy copies: 3×count×3×size×size."""
    stream = np.random.default_rng(0)
    photos = [bapps.read_photo(path) for path in sorted(KODAK.glob("*.png"))[:4]]
    corners = stream.integers(512 - size + 1, size=(count, 2))
    ref = np.stack([photos[i % 4][y : y + size, x : x + size] for i, (y, x) in enumerate(corners)])
    noisy = [np.clip(ref + stream.normal(0, sigma, ref.shape), 0, 255) for sigma in (0, 5, 15)]
    return torch.from_numpy(np.stack(noisy).astype(np.uint8)).permute(0, 1, 4, 2, 3).contiguous()


def in_batches(peer: Peer, size: int, ref: Tensor, *others: Tensor) -> Tensor:
    pairs = (
        pair for other in others for pair in zip(ref.split(size), other.split(size), strict=True)
    )
    return torch.cat([peer(*pair).flatten() for pair in pairs])


def contest(
    ours: Metric, peers: dict[str, Peer], sides: Tensor, batch_sizes: tuple[int, ...]
) -> list[object]:
    floats = sides / 255
    run_ours = functools.partial(ours.triplet if len(sides) == 3 else ours, *sides)
    expected = torch.cat(run_ours()) if len(sides) == 3 else run_ours()
    contenders: dict[str, Callable[[], object]] = {"ours": run_ours}
    for name, peer in peers.items():
        # torchmetrics pads the border where SSIM's definition crops it.
        tolerance = 0.05 if name == "torchmetrics" and "ssim" in ours.name else 1e-3
        given = peer(floats[0, :1], floats[1, :1]).flatten()
        torch.testing.assert_close(given, expected[:1], atol=tolerance, rtol=0)
        for size in batch_sizes:
            contenders[f"{name}, batch {size}"] = functools.partial(in_batches, peer, size, *floats)
    seconds = race(contenders)
    own, count = seconds.pop("ours"), sides.shape[1]
    best = min(seconds, key=seconds.__getitem__)
    return [ours.name, count / own, best, count / seconds[best], f"{seconds[best] / own:.1f}×"]


def classical_peers() -> dict[str, dict[str, Peer]]:
    each = {"reduction": "none", "data_range": 1.0}
    their_ssim = torchmetrics.structural_similarity_index_measure
    their_ms_ssim = torchmetrics.multiscale_structural_similarity_index_measure
    return {
        "ssim": {
            "piq": lambda x, y: 1 - piq.ssim(x, y, downsample=False, **each),
            "torchmetrics": lambda x, y: 1 - their_ssim(x, y, **each),
        },
        "fsim": {"piq": lambda x, y: 1 - piq.fsim(x, y, **each)},
        "gmsd": {"piq": lambda x, y: piq.gmsd(x, y, **each)},
        "psnr": {
            "piq": lambda x, y: -piq.psnr(x, y, **each),
            "torchmetrics": lambda x, y: (
                -torchmetrics.peak_signal_noise_ratio(x, y, dim=(1, 2, 3), **each)
            ),
        },
        "ms-ssim": {
            "piq": lambda x, y: 1 - piq.multi_scale_ssim(x, y, **each),
            "torchmetrics": lambda x, y: 1 - their_ms_ssim(x, y, **each),
        },
    }


@torch.no_grad()
def main(*names: str) -> None:
    patches, large = images(400, 64), images(1, 512)[:2]
    pairs, singles = [], []
    for name in names or (*BATCH_SIZES, "ms-ssim"):
        ours, peers = bapps.metric(name), classical_peers()[name]
        if sizes := BATCH_SIZES.get(name):
            pairs.append(contest(ours, peers, patches[:2, : max(sizes)], sizes))
        singles.append(contest(ours, peers, large, (1,)))

    header = ["Metric", "bapps, a second", "Fastest peer", "Peer, a second", "Ratio"]
    threads = f"threads: {torch.get_num_threads()}"
    table(f"Other metrics, 64 px pairs ({threads})", header, pairs)
    table(f"Single pairs, 512 px ({threads})", header, singles)


if __name__ == "__main__":
    main(*sys.argv[1:])
