import numpy as np
import pytest
import torch

import bapps
from bapps.evaluation import row_distances
from bapps.learning import distillation
from bapps.learning.distillation import GRID, _averaging, cell_distances, distil, fidelity
from bapps.learning.loop import Settings
from bapps.learning.muon import orthogonalised
from bapps.metrics import FeatureDistance
from bapps.metrics.backbones import untrained
from bapps.metrics.metric_file import save_metric
from tests.triplets import as_batch


def test_fidelity_of_known_distances():
    student, teacher = np.array([[[1.0, 2], [3, 4]], [[10, 20], [40, 30]]])
    # Spearman's formula: 1 - 6 (1 + 1) / (4 (16 - 1)).
    expected = {"rows": 2, "rank_correlation": 0.8, "same_side": 0.5}
    assert fidelity(student, teacher) == pytest.approx(expected)


def test_cells_average_to_each_taps_distance_of_each_pair(make_triplets):
    metric = FeatureDistance(untrained("mini"))
    ref, p0, p1 = map(as_batch, make_triplets(2, size=64).values())
    by_tap = torch.block_diag(*metric.weights.split(metric.backbone.channels)).T
    cells = cell_distances(metric, by_tap, [ref, p0, p1])
    expected = [metric.layers(*pair) for pair in ((ref, p0), (ref, p1), (p0, p1))]
    torch.testing.assert_close(cells.mean(dim=(3, 4)), torch.stack(expected, dim=1))


@pytest.mark.parametrize("size", [(3, 7), (15, 8)])
def test_uneven_cells_are_those_of_adaptive_pooling(size):
    maps = torch.rand(2, *size, generator=torch.Generator().manual_seed(0))
    expected = torch.nn.functional.adaptive_avg_pool2d(maps, GRID)
    torch.testing.assert_close(_averaging(size[0]).T @ maps @ _averaging(size[1]), expected)


def test_orthogonalising_evens_out_singular_values():
    random = torch.Generator().manual_seed(0)
    matrix = torch.linspace(1, 10, 8)[:, None] * torch.randn(8, 40, generator=random)
    assert torch.linalg.cond(matrix) > 8 > 2 > torch.linalg.cond(orthogonalised(matrix))


def test_a_student_learns_its_teacher(tmp_path, make_store, make_triplets, monkeypatch):
    monkeypatch.setenv("BAPPS_CACHE", str(tmp_path / "cache"))
    subsets = {"2afc/train/a": make_triplets(100), "2afc/val/a": make_triplets(50, seed=1)}
    root = make_store(tmp_path / "data", subsets, shard_rows=100).root
    teacher = FeatureDistance(untrained("mini", seed=1)).requires_grad_(False)
    save_metric(teacher, tmp_path / "teacher", {})
    options = {"teacher": str(tmp_path / "teacher"), "settings": Settings(14, 10, rate=0.03)}
    record = distil(root, tmp_path / "student", **options)

    unseen = bapps.load(root, "2afc/val")
    ours, theirs = (row_distances(metric, unseen) for metric in (tmp_path / "student", teacher))
    found = fidelity(ours, theirs)
    assert found["rank_correlation"] > max(0.9, record["curve"][0]["score"] + 0.05)
    assert np.median(ours / theirs) == pytest.approx(1, abs=0.2)
    assert record["fidelity"] == {"2afc/val/a": pytest.approx(found, abs=1e-3)}

    asked = []
    real = distillation._teacher_cells
    monkeypatch.setattr(distillation, "_teacher_cells", lambda *a: asked.append(a) or real(*a))
    distil(root, tmp_path / "another", **options | {"settings": Settings(1, 50)})
    assert [len(patches[0]) for *_, patches in asked] == [1]  # only to learn the shape
