import csv
import shutil

import numpy as np
import pytest
import torch
from torch import nn

import bapps
from bapps import BappsError
from bapps.evaluation import row_distances
from bapps.store.folder import Store
from bapps.store.labels import Labels

TRADITIONAL = "2afc/val/traditional"


def gap(x, y):
    return (x.float() - y.float()).abs().mean(dim=(1, 2, 3))


@pytest.fixture
def traditional(judged):
    return bapps.load(judged, TRADITIONAL)


@pytest.fixture
def relabelled(judged, tmp_path):
    """Give the first two traditional rows a further label set, and load with it."""

    def load(label_set, source="test data"):
        root = shutil.copytree(judged, tmp_path / "copy")
        labels = Labels(np.array([b"000000", b"000001"]), np.array([0.1, 0.3]), np.zeros(2), source)
        Store(root).write_labels(label_set, TRADITIONAL, labels)
        return bapps.load(root, TRADITIONAL, labels=label_set)

    return load


def test_the_papers_table(judged):
    result = bapps.evaluate("l2", bapps.load(judged, "2afc/*"), bapps.load(judged, "jnd/*"))
    scores = {score.subset: score for score in result.scores}
    assert scores[TRADITIONAL].score == pytest.approx(0.7)
    assert scores["jnd/val/cnn"].score == pytest.approx(5 / 6)
    assert all(0 <= score.low <= score.score <= score.high <= 1 for score in scores.values())
    assert {mean.subset: mean.score for mean in result.means} == pytest.approx(
        {
            "2afc/val mean (distortions)": 0.6,
            "2afc/val mean (algorithms)": 0.25,
            "2afc/val mean (of 6)": 2.2 / 6,
        }
    )
    ceilings = {ceiling.subset: ceiling.score for ceiling in result.ceilings}
    assert ceilings[TRADITIONAL] == pytest.approx((1 + 0.68 + 1 + 0.5) / 4)
    assert "jnd/val/cnn" not in ceilings
    assert result.unlabelled == {"2afc/train/mix": 3}
    assert "3 of 2afc/train/mix" in str(result)
    with pytest.raises(BappsError, match="no common mean"):
        result.score()


def test_a_papers_mean_needs_all_its_subsets(judged):
    result = bapps.evaluate("l2", bapps.load(judged, ["2afc/val/c*"]))
    assert [mean.subset for mean in result.means] == ["2afc/val mean (of 2)"]
    assert result.score() == pytest.approx(0.375)


def test_a_score_does_not_depend_on_what_else_is_scored(judged, traditional):
    (alone,) = bapps.evaluate("l2", traditional).scores
    assert alone in bapps.evaluate(["ssim", "l2"], bapps.load(judged, "2afc/val")).scores


def test_the_official_sample_gives_its_published_distances(shared, tmp_path, monkeypatch):
    monkeypatch.setenv("BAPPS_CACHE", str(tmp_path))
    dataset = bapps.load(shared / "data" / "bapps-sample")
    with (shared / "data" / "bapps-sample.csv").open() as file:
        published = {f"2afc/val/{row['subset']}/{row['id']}": row for row in csv.DictReader(file)}
    rows = [published[row_id] for row_id in dataset[:]["id"]]

    def column(name):
        return [[float(row[f"{name}_d{side}"]) for side in (0, 1)] for row in rows]

    assert len(rows) == 24
    np.testing.assert_allclose(4 * row_distances("l2", dataset), column("mse"), rtol=1e-4)
    np.testing.assert_allclose(
        row_distances("lpips-alex", dataset), column("lpips_alex"), atol=6e-4
    )
    assert {score.view for score in bapps.evaluate("l2", dataset).scores} == {"published"}


def test_chosen_rows_come_in_the_order_asked(traditional):
    assert row_distances(gap, traditional, [3, 0, 3]).tolist() == [[2, 3], [1, 9], [2, 3]]
    assert row_distances("l2", traditional, []).shape == (0, 2)


def scales_in_place(x, y):
    return gap(x.sub_(50), y.sub_(50))


@pytest.mark.parametrize(
    "function",
    [
        gap,
        scales_in_place,
        lambda x, y: (x.maximum(y) - x.minimum(y)).float().mean(dim=(1, 2, 3)),
        lambda x, y: (x.float().sub_(y) * 1).abs().mean(dim=(1, 2, 3)),
        lambda x, y: gap(x, y).view(-1, 1, 1, 1),
        lambda x, y: gap(x, y).tolist(),
        lambda x, y: gap(x, y).mean().item(),
    ],
)
def test_any_callable_is_a_metric(traditional, function):
    assert row_distances(function, traditional).tolist() == [[1, 9], [9, 1], [5, 5], [2, 3]]


@pytest.mark.parametrize(
    "wraps",
    [
        lambda x, y: (x - y).abs(),
        lambda x, y: x.sub_(y),
        lambda x, y: torch.subtract(x, y),
        lambda x, y: 50 - y,
        lambda x, y: x * y,
        lambda x, y: y**2,
        lambda x, y: nn.functional.l1_loss(x, y, reduction="none"),
    ],
)
def test_uint8_arithmetic_that_wraps_around_is_refused(traditional, wraps):
    with pytest.raises(BappsError, match=r"wrapped around.*--value-range"):
        bapps.evaluate(lambda x, y: wraps(x, y).float().mean(dim=(1, 2, 3)), traditional)


def test_a_callable_gets_the_datasets_range_and_ours_need_none(judged):
    floats = bapps.load(judged, TRADITIONAL, value_range=(-1, 1))
    assert row_distances(nn.L1Loss(), floats)[0] == pytest.approx([2 / 255, 18 / 255], rel=1e-4)
    assert bapps.evaluate(bapps.metric("l2"), floats).score() == pytest.approx(0.7)


def test_a_module_is_scored_in_eval_mode_and_left_as_it_was(traditional):
    class Dropping(nn.Dropout):
        def forward(self, x, y):
            return super().forward(gap(x, y))

    module = Dropping(p=1)
    assert bapps.evaluate(module, traditional).score() == pytest.approx(0.7)
    assert module.training


def test_a_similarity_can_be_declared(traditional):
    def likeness(x, y):
        return 1 / gap(x, y)

    result = bapps.evaluate(["l2", likeness], traditional, higher_is_closer=True)
    assert [score.score for score in result.scores] == pytest.approx([0.7, 0.7])
    likeness.higher_is_closer = True
    assert bapps.evaluate(likeness, traditional).score() == pytest.approx(0.7)


def test_later_metrics_are_tested_against_the_first(traditional):
    result = bapps.evaluate({"good": gap, "bad": lambda x, y: -gap(x, y)}, traditional)
    (test,) = result.comparisons
    assert (test.metric, test.baseline, test.difference) == ("bad", "good", pytest.approx(-0.4))
    assert test.p == pytest.approx(0.5, abs=0.04)  # two rows differ, both the same way
    assert result.compare("good", "bad")[0].difference == pytest.approx(0.4)


def test_a_models_labels_are_called_so_and_have_no_human_ceiling(relabelled):
    result = bapps.evaluate("l2", relabelled("model:ssim"))
    (score,) = result.scores
    assert (score.labels, score.origin, score.rows) == ("model:ssim", "model-labelled", 2)
    assert score.score == pytest.approx(0.6)
    assert "model-labelled" in str(result)
    assert "human" not in str(result)


@pytest.mark.parametrize(
    ("metric", "label_set", "source"),
    [
        ("L2", "model:l2", "l2"),
        ({"renamed": gap}, "model:my_module:gap", "gap"),
        ("l2", "model:renamed", f"renamed, fingerprint {bapps.metric('l2').fingerprint()}"),
    ],
)
def test_a_metric_is_not_scored_against_its_own_labels(relabelled, metric, label_set, source):
    with pytest.raises(BappsError, match="'s own"):
        bapps.evaluate(metric, relabelled(label_set, source))


def test_unlabelled_rows_are_never_scored(judged):
    with pytest.raises(BappsError, match=r"unlabelled.*bapps study"):
        bapps.evaluate("l2", bapps.load(judged, "2afc/train/mix"))


@pytest.mark.parametrize(
    ("metric", "options", "message"),
    [
        (lambda x, y: 0 / (gap(x, y) - 5), {}, f"NaN on row {TRADITIONAL}/000002"),
        (lambda x, y: torch.ones(len(x), 2), {}, "gave 8 values for 4 pairs"),
        (lambda x, y: (x - y).mean(), {}, "torch.uint8 batches.*--value-range"),
        (lambda x, y: None, {}, "returned nothing"),
        (["l2", "L2"], {}, "two metrics are called l2"),
        ("l2", {"higher_is_closer": True}, "lower is closer"),
        ("l2", {"device": "abacus"}, "device 'abacus'"),
        ("no_such_module:f", {}, "cannot load no_such_module:f"),
        ("math:hypott", {}, "did you mean 'hypot'"),
        (3, {}, "not int"),
    ],
)
def test_bad_metrics_are_refused_with_the_cause(traditional, metric, options, message):
    with pytest.raises(BappsError, match=message):
        bapps.evaluate(metric, traditional, **options)
