"""The GPU's benchmark on tiny CPU inputs, so that it does not first run where it is needed."""

import pytest
import torch

from bapps.metrics import Trunk
from benchmarks import cuda
from tests.metrics.conftest import random_trunk


@pytest.mark.parametrize(
    ("part", "works"),
    [
        ("networks", [("alex", "loss", 2, (32, 32)), ("alex", "exact", 2, (32, 32), "", 3)]),
        ("classical", [("ssim", "loss", 2, (16, 16)), ("gmsd", "exact", 1, (16, 16))]),
        ("training", [("alex", "scratch", 2, (32, 32), "", 3)]),
    ],
)
def test_each_part_prints_a_line_for_each_work(shared, monkeypatch, capsys, part, works):
    monkeypatch.setenv("BAPPS_KERNELS", "0")
    monkeypatch.setattr(Trunk, "pretrained", random_trunk)
    works = [cuda.Work(*work) for work in works]
    with torch.compiler.set_stance("force_eager"):  # Compiling the peers takes long.
        cuda.PARTS[part](cuda.Bench(torch.device("cpu"), repeats=1), works)
    printed = capsys.readouterr()
    assert all(f"| {work} | " in printed.out for work in works)
    assert all(
        line.startswith("fused-ssim") for line in printed.err.splitlines() if "failed" in line
    )
