import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import bapps
from bapps import BappsError
from bapps.evaluation.labelling import label, soft_labels
from bapps.metrics import FeatureDistance
from bapps.metrics.backbones import untrained
from bapps.metrics.metric_file import save_metric
from bapps.store.folder import Store
from bapps.store.labels import Labels, read_labels
from bapps.store.subsets import Kind
from tests.evaluation.conftest import RELEASE_2, Lp, gap


@pytest.fixture
def root(tmp_path, make_store, make_triplets):
    triplets = make_triplets(25)
    pairs = {"p0": triplets["ref"], "p1": triplets["p1"]}
    return make_store(tmp_path / "data", {"2afc/val/a": triplets, "jnd/val/a": pairs}).root


def test_on_lpips_scale_labels_follow_the_curve_fitted_to_people():
    d0, d1 = np.array([0.02, 0.1, 0.3]), np.array([0.4, 0.1, 0.05])
    expected = 1 / (1 + ((d1 + 0.01) / (d0 + 0.01)) ** 1.52)
    for unit in (1, 1e-4, 50):
        np.testing.assert_allclose(
            soft_labels(unit * np.column_stack([d0, d1]), Kind.TWO_AFC), expected
        )


@given(arrays(float, (6, 2), elements=st.integers(-40, 40)))
def test_labels_take_the_metrics_side(distances):
    sides = np.sign(soft_labels(distances, Kind.TWO_AFC) - 0.5)
    np.testing.assert_array_equal(sides, np.sign(distances[:, 0] - distances[:, 1]))


def test_the_command_writes_labels_that_are_served_only_by_name(cli, root):
    printed = cli("label", root, "-m", "l2", "-m", "ssim").stderr
    assert "--labels model:l2 or --labels model:ssim" in printed
    assert len(bapps.load(root, "2afc", labels="model:ssim").labelled()) == 25
    assert "judge" not in bapps.load(root, "2afc")[0]
    assert "model-labelled" in str(bapps.info(root))

    rows = bapps.load(root, "2afc", labels="model:l2")[:]
    d0, d1 = (((rows[p].float() - rows["ref"]) ** 2).mean(dim=(1, 2, 3)) for p in ("p0", "p1"))
    assert ((rows["judge"] > 0.5) == (d1 < d0)).all()
    assert ((rows["judge"] > 0) & (rows["judge"] < 1)).all()
    same = bapps.load(root, "jnd", labels="model:l2")[:]["same"]
    assert (same[d1.argsort()].diff() < 0).all()
    assert (same > 0.5).sum() == 7


def test_a_metric_is_not_scored_against_its_own_labels_under_any_name(root, tmp_path):
    save_metric(FeatureDistance(untrained("mini")), tmp_path / "a.safetensors", {})
    shutil.copy(tmp_path / "a.safetensors", tmp_path / "b.safetensors")
    dataset = bapps.load(root, "2afc", labels=label(root, tmp_path / "a.safetensors")[0])
    for name in ("a.safetensors", "b.safetensors"):
        with pytest.raises(BappsError, match="own"):
            bapps.evaluate(tmp_path / name, dataset)
    assert bapps.evaluate("l2", dataset).scores[0].origin == "model-labelled"

    save_metric(FeatureDistance(untrained("mini", seed=1)), tmp_path / "a.safetensors", {})
    with pytest.raises(BappsError, match="from other weights"):
        label(root, bapps.metric(tmp_path / "a.safetensors"))


def test_labelling_again_fills_in_new_rows_and_keeps_the_old(root):
    (label_set,) = label(root, "l2", only="2afc")
    first = read_labels(root, label_set, "2afc/val/a")
    assert read_labels(root, label_set, "jnd/val/a") is None
    fewer = Labels(first.names[:5], np.full(5, 0.25), first.votes[:5], first.source)
    Store(root).write_labels(label_set, "2afc/val/a", fewer)
    label(root, bapps.metric("l2"))
    # On a GPU, the last bits of a distance depend on the size of its batch.
    expected = pytest.approx([0.25] * 5 + [*first.values[5:]], abs=1e-5)
    assert read_labels(root, label_set, "2afc/val/a").values.tolist() == expected


def test_labelling_a_selection_keeps_the_labels_of_other_rows(root):
    dataset = bapps.load(root, "2afc")
    label(dataset.select([0, 1, 2]), "l2")
    label(dataset.select([2, 7]), "l2")
    labelled = bapps.load(root, "2afc", labels="model:l2").labelled()
    assert labelled[:]["id"] == dataset[[0, 1, 2, 7]]["id"]


def test_another_callable_cannot_take_over_a_name(root):
    for _ in range(2):
        assert label(root, {"mine": torch.nn.L1Loss()}, value_range=(0, 1)) == ["model:mine"]
    with pytest.raises(BappsError, match="other code"):
        label(root, {"mine": torch.nn.MSELoss()}, value_range=(0, 1))


def test_metrics_that_differ_in_a_setting_are_told_apart(root):
    label(root, Lp(1))
    with pytest.raises(BappsError, match="other code"):
        label(root, Lp(8))
    dataset = bapps.load(root, "2afc", labels="model:lp", value_range=(0, 255))
    assert bapps.evaluate(Lp(8), dataset).scores[0].rows == 25
    for author in (Lp(1), gap, lambda x, y: 1 - 3 * gap(x, y)):
        with pytest.raises(BappsError, match="own"):
            bapps.evaluate({"other": author}, dataset)


AUTHORS = {"l2": "l2", "psnr": "psnr", "ssim": "ssim", "mini": "mini", "lp": Lp(1), "mine": gap}


@pytest.mark.parametrize("only", ["2afc", "jnd"])
@pytest.mark.parametrize("name", AUTHORS)
def test_labels_of_release_0_2_know_their_author_and_are_extended(name, only, tmp_path):
    root, author = shutil.copytree(RELEASE_2, tmp_path / "data"), AUTHORS[name]
    before = bapps.load(root, only, labels=f"model:{name}", value_range=(0, 1))
    with pytest.raises(BappsError, match="own"):
        bapps.evaluate({"renamed": lambda x, y: measured_by(author, x, y)}, before)
    assert bapps.evaluate({"other": Lp(8)}, before).scores[0].rows == 12
    with pytest.raises(BappsError, match="other code"):
        label(before, {name: Lp(8)})

    label(before, {name: author})
    after = bapps.load(root, only, labels=f"model:{name}").to_pandas().label
    assert after.notna().all()
    assert after[:12].tolist() == before.to_pandas().label[:12].tolist()


def measured_by(author, x, y):
    return gap(x, y) if callable(author) else bapps.metric(author, value_range=(0, 1))(x, y)


def test_labels_of_release_0_1_know_their_author(tmp_path):
    root = shutil.copytree(Path(__file__).parents[1] / "store/version_1", tmp_path / "data")
    dataset = bapps.load(root, "2afc", labels="model:l2")
    with pytest.raises(BappsError, match="own"):
        bapps.evaluate(torch.nn.MSELoss(), dataset, value_range=(0, 255))
    with pytest.raises(BappsError, match="other code"):
        label(root, {"l2": "ssim"})
    assert label(root, "l2") == ["model:l2"]
