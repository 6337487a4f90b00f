"""LPIPS and DISTS beside `lpips`, torchmetrics, ONNX Runtime and OpenVINO, all in float32.

Every contender gets the same crops of CID22 photos, the same trunk weights and as many threads.
SqueezeNet has the same random trunk on all sides. Peers get floats that were prepared beforehand,
and the runtimes a model exported for that very shape. Patches run at two batch sizes, of which the
peer's better one counts. Our values must match torch's to 1e-5 before any timing. Contenders take
turns, and the best of three rounds counts.

    python -m benchmarks.metrics [PART...] [METRIC...] [busy] [avx2]
    python -m benchmarks.metrics cuda

The parts are `triplets`, `pairs`, `loss` and `first-call`. With `busy`, another process keeps one
core busy throughout. With `avx2`, every contender is held to AVX2; ONNX Runtime has no such switch,
and is left out. `cuda` runs the contests of `benchmarks.cuda` instead.
"""

import contextlib
import functools
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from unittest import mock

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

import bapps
from bapps.metrics import FeatureDistance, Metric, Trunk
from bapps.metrics.pretrained import shipped
from benchmarks.feature_peers import Peer, in_runtimes, reference_dists, reference_lpips
from benchmarks.harness import SETTLING_SECONDS, SHARED, busy_core, race, run, table

LPIPS = ("lpips-alex", "lpips-vgg", "lpips-squeeze")
# Of 64 px patches: the two batch sizes of the peers. The larger is also the number of rows.
PATCH_BATCHES = {"lpips-alex": (20, 100), "lpips-vgg": (4, 20), "lpips-squeeze": (10, 100)}
# Images in a batch of the loss, by their side.
LOSS_BATCHES = {64: 16, 256: 2}
# Quick work is repeated until a round takes this many seconds.
SHORTEST_ROUND = 0.15
AVX2 = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "NUMBA_CPU_NAME": "znver3",
    "NUMBA_CPU_FEATURES": "+avx2,+fma",
}
PEERS = ("lpips or torchmetrics", "OpenVINO", "ONNX Runtime")
Line = list[object]


class ShrinkingDISTS(nn.Module):
    """torchmetrics' network, which leaves the shrinking to its caller, for images on [-1, 1]."""

    def __init__(self) -> None:
        super().__init__()
        self.network = reference_dists(Trunk.pretrained("vgg"))

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        pair = (nn.functional.interpolate(side, 256, mode="bilinear") / 2 + 0.5 for side in (x, y))
        return self.network(*pair, require_grad=True)


@functools.cache
def contestants(name: str) -> tuple[Metric, nn.Module]:
    """Our metric, and its peer in torch."""
    if name == "dists":
        return bapps.metric(name, (-1, 1)), ShrinkingDISTS()
    net = name.removeprefix("lpips-")
    trunk = bapps.metric("random-squeeze").backbone if net == "squeeze" else Trunk.pretrained(net)
    ours = FeatureDistance(trunk, shipped("lpips")[net], name=name, value_range=(-1, 1))
    peer = reference_lpips(net, trunk).requires_grad_(False)
    return ours, peer


def crops(count: int, size: int) -> Tensor:
    """References and two noisy copies, as 3×count×3×size×size `uint8`."""
    stream = np.random.default_rng(0)
    paths = sorted((SHARED / "data" / "cid22").iterdir())[:8]
    photos = [np.array(Image.open(path).convert("RGB")) for path in paths]
    corners = enumerate(stream.integers(512 - size + 1, size=(count, 2)))
    ref = np.stack([photos[i % len(photos)][y : y + size, x : x + size] for i, (y, x) in corners])
    noisy = [np.clip(ref + stream.normal(0, sigma, ref.shape), 0, 255) for sigma in (0, 5, 15)]
    sides = torch.from_numpy(np.stack(noisy).astype(np.uint8))
    return sides.permute(0, 1, 4, 2, 3).contiguous()


def seconds_a_call(contenders: dict[str, Callable[[], Tensor]]) -> dict[str, float]:
    """Check that the contenders agree, then race them."""

    def repeated(work: Callable[[], Tensor], times: int) -> None:
        for _ in range(times):
            work()

    expected, times = next(iter(contenders.values()))().flatten(), {}
    for name, work in contenders.items():
        # The runtimes' DISTS is itself up to 2e-4 from the same module's value in float64.
        tolerance = 1e-5 if name.partition(",")[0] not in PEERS[1:] else 1e-3
        start = time.perf_counter()
        torch.testing.assert_close(work().flatten(), expected, atol=tolerance, rtol=0)
        if time.perf_counter() - start < 2 * SHORTEST_ROUND:  # a first call is slower
            start = time.perf_counter()
            repeated(work, 1)
        times[name] = math.ceil(SHORTEST_ROUND / (time.perf_counter() - start))
    rounds = {name: functools.partial(repeated, contenders[name], times[name]) for name in times}
    best = race(rounds, pause=SETTLING_SECONDS)
    return {name: best[name] / times[name] for name in best}


def in_batches(peer: Peer, size: int, ref: Tensor, *others: Tensor) -> Tensor:
    pairs = (zip(ref.split(size), other.split(size), strict=True) for other in others)
    return torch.cat([peer(*pair).flatten() for side in pairs for pair in side])


@torch.no_grad()
def contest(name: str, sides: Tensor, batch_sizes: tuple[int, ...]) -> Line:
    """Compare the first of `sides` with the others."""
    ours, module = contestants(name)
    floats, count = sides / 127.5 - 1, sides.shape[1]
    contenders = {"uint8": lambda: ours.compare(*sides), "floats": lambda: ours.compare(*floats)}
    for size in batch_sizes:
        runtimes = in_runtimes(module, *floats[:2, :size])
        if AVX2.items() <= os.environ.items():
            runtimes.pop("ONNX Runtime", None)
        for peer_name, peer in {PEERS[0]: module, **runtimes}.items():
            contenders[f"{peer_name}, {size}"] = functools.partial(in_batches, peer, size, *floats)
    rates: dict[str, float] = {}
    for label, seconds in seconds_a_call(contenders).items():
        who = label.partition(",")[0]
        rates[who] = max(rates.get(who, 0), count / seconds)
    own = [rates.pop("uint8"), rates.pop("floats")]
    ratio = f"{min(own) / max(rates.values()):.1f}×"
    return [name, sides.shape[-1], *own, *(rates.get(peer, "–") for peer in PEERS), ratio]


def triplets(names: list[str]) -> None:
    sizes = PATCH_BATCHES
    lines = [contest(n, crops(max(sizes[n]), 64), sizes[n]) for n in names if n in sizes]
    table("LPIPS triplets a second", CONTEST_HEADER, lines)


def pairs(names: list[str]) -> None:
    lines = [contest(n, crops(1, size)[:2], (1,)) for n in names for size in (256, 512)]
    table("Single pairs a second", CONTEST_HEADER, lines)


def loss(names: list[str]) -> None:
    def step(metric: nn.Module, output: Tensor, target: Tensor) -> Tensor:
        distances = metric(output, target)
        torch.autograd.grad(distances.mean(), output)
        return distances.detach()

    lines = []
    for name in (name for name in names if name in LPIPS):
        ours, theirs = contestants(name)
        for size, count in LOSS_BATCHES.items():
            target, output, _ = crops(count, size) / 127.5 - 1
            steps = {
                label: functools.partial(step, metric, output.clone().requires_grad_(), target)
                for label, metric in (("bapps", ours), ("lpips", theirs))
            }
            own, peer = seconds_a_call(steps).values()
            lines.append([name, size, count, 1000 * own, 1000 * peer, f"{peer / own:.1f}×"])
    header = ["Metric", "Pixels", "Batch", "bapps", "lpips", "Ratio"]
    table("As a loss: milliseconds forward and backward", header, lines)


FIRST_CALL = """
import sys, time, torch, bapps
metric, images = bapps.metric(sys.argv[1]), torch.randint(256, (2, 8, 3, 64, 64)).byte()
for _ in range(2):
    start = time.perf_counter()
    metric(*images)
    print(time.perf_counter() - start)
"""


def first_call(names: list[str]) -> None:
    lines = []
    for name in (name.replace("lpips-squeeze", "random-squeeze") for name in names):
        with (
            tempfile.TemporaryDirectory() as cache,
            mock.patch.dict(os.environ, NUMBA_CACHE_DIR=cache),
        ):
            cold, warm = (run(sys.executable, "-c", FIRST_CALL, name) for _ in range(2))
        lines.append([name, float(cold.output.split()[0]), *map(float, warm.output.split())])
    header = ["Metric", "First on a machine", "First in a process", "Later"]
    table("Seconds for a call on 8 pairs of 64 px", header, lines)


CONTEST_HEADER = ["Metric", "Pixels", "bapps, uint8", "bapps, floats", *PEERS, "Worst ratio"]
PARTS = {"triplets": triplets, "pairs": pairs, "loss": loss, "first-call": first_call}


def again_with_avx2(benchmark: str, words: Sequence[str]) -> None:
    """Start a new process, because the libraries read their switches when they are imported."""
    rest = [word for word in words if word != "avx2"]
    command = [sys.executable, "-m", f"benchmarks.{benchmark}", *rest]
    subprocess.run(command, env=os.environ | AVX2, check=True)


def main(*words: str) -> None:
    if "cuda" in words:
        rest = [word for word in words if word != "cuda"]
        sys.exit(subprocess.call([sys.executable, "-m", "benchmarks.cuda", *rest]))
    if "avx2" in words:
        again_with_avx2("metrics", words)
        return
    names = [name for name in (*LPIPS, "dists") if name in words] or [*LPIPS, "dists"]
    with busy_core() if "busy" in words else contextlib.nullcontext():
        for part in [part for part in PARTS if part in words] or PARTS:
            PARTS[part](names)


if __name__ == "__main__":
    main(*sys.argv[1:])
