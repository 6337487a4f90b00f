import csv
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import bapps
from bapps import BappsError
from bapps.evaluation import row_distances
from bapps.store.folder import Store
from bapps.store.labels import HUMAN, Labels
from tests.evaluation.conftest import gap, greys

TRADITIONAL = "2afc/val/traditional"


@pytest.fixture
def traditional(flat):
    return bapps.load(flat, TRADITIONAL, value_range=(0, 255))


@pytest.fixture
def relabelled(flat, tmp_path):
    """Give the first two traditional rows a further label set, and load with it."""

    def load(label_set, source="test data"):
        root = shutil.copytree(flat, tmp_path / "copy")
        labels = Labels(np.array([b"000000", b"000001"]), np.array([0.1, 0.3]), np.zeros(2), source)
        Store(root).write_labels(label_set, TRADITIONAL, labels)
        return bapps.load(root, TRADITIONAL, labels=label_set, value_range=(0, 255))

    return load


def test_the_papers_table(flat):
    result = bapps.evaluate("l2", bapps.load(flat, "2afc/*"), bapps.load(flat, "jnd/*"))
    scores = {score.subset: score for score in result.scores}
    assert scores[TRADITIONAL].score == pytest.approx(0.7)
    assert scores["jnd/val/cnn"].score == pytest.approx(5 / 6)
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


def test_a_papers_mean_needs_all_its_subsets(flat):
    result = bapps.evaluate("l2", bapps.load(flat, ["2afc/val/c*"]))
    assert [mean.subset for mean in result.means] == ["2afc/val mean (of 2)"]
    assert result.score() == pytest.approx(0.375)


def test_a_score_does_not_depend_on_what_else_is_scored(flat, traditional):
    (alone,) = bapps.evaluate("l2", traditional).scores
    assert alone in bapps.evaluate(["ssim", "l2"], bapps.load(flat, "2afc/val")).scores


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


def test_a_selection_is_measured_in_its_order_and_scored_alone(traditional):
    assert row_distances(gap, traditional.select([3, 0, 3])).tolist() == [[2, 3], [1, 9], [2, 3]]
    assert row_distances("l2", traditional.select([])).shape == (0, 2)
    assert bapps.evaluate("l2", traditional.select([0, 1])).score() == pytest.approx(0.9)


def test_one_vote_says_nothing_about_the_ceiling(flat, tmp_path):
    store = Store(shutil.copytree(flat, tmp_path / "copy"))

    def ceilings(values, votes):
        labels = Labels(
            store.rows(TRADITIONAL).table["name"], *map(np.array, (values, votes)), "test data"
        )
        store.write_labels(HUMAN, TRADITIONAL, labels)
        return [(c.score, c.rows) for c in bapps.evaluate("l2", store, only=TRADITIONAL).ceilings]

    assert ceilings([0, 1, 1, 0], [1, 1, 1, 1]) == ceilings([0, 1, 1, 0], [0, 0, 0, 0]) == []
    assert ceilings([0, 1, 1, 0.5], [1, 1, 2, 2]) == [(0.75, 2)]


def test_a_jnd_subset_without_a_same_vote_has_an_empty_cell(make_store, tmp_path):
    pairs = {"p0": greys([0, 0]), "p1": greys([1, 2])}
    subsets = {"jnd/val/a": pairs | {"same": [0, 0]}, "jnd/val/b": pairs | {"same": [1, 0]}}
    result = bapps.evaluate(["l2", "psnr"], make_store(tmp_path, subsets))
    assert [score.score for score in result.scores + result.means] == [None, None, 1, 1, None, None]
    assert result.comparisons[0].difference is None
    assert 'jnd/val/a: no pair was called "same"' in str(result)
    with pytest.raises(BappsError, match="no pair was called"):
        result.score("jnd/val/a", "l2")


def test_a_notebook_shows_names_as_text(traditional):
    assert "<td>&lt;b&gt;</td>" in bapps.evaluate({"<b>": "l2"}, traditional)._repr_html_()


def scales_in_place(x, y):
    return gap(x.sub_(50), y.sub_(50))


@pytest.mark.parametrize(
    "function",
    [
        gap,
        scales_in_place,
        lambda x, y: gap(x, y).view(-1, 1, 1, 1),
        lambda x, y: gap(x, y).tolist(),
        lambda x, y: gap(x, y).mean().item(),
    ],
)
def test_any_callable_is_a_metric(traditional, function):
    assert row_distances(function, traditional).tolist() == [[1, 9], [9, 1], [5, 5], [2, 3]]


def test_a_fault_in_a_metric_keeps_its_traceback_and_names_the_metric(traditional):
    with pytest.raises(RuntimeError, match=r"(?s)size of tensor.*The metric mine was given"):
        bapps.evaluate({"mine": lambda x, y: x - y[..., 1:]}, traditional)


def test_a_module_is_scored_in_eval_mode_and_left_as_it_was(traditional):
    class Dropping(nn.Dropout):
        def forward(self, x, y):
            return super().forward(gap(x, y))

    module = Dropping(p=1)
    assert bapps.evaluate(module, traditional).score() == pytest.approx(0.7)
    assert module.training


def test_a_similarity_can_be_declared(traditional):
    def likeness(x, y):
        return 1 / (1 + gap(x, y))

    result = bapps.evaluate(["l2", likeness], traditional, higher_is_closer=True)
    assert [score.score for score in result.scores] == pytest.approx([0.7, 0.7])


def test_a_stated_direction_overrides_the_trial_with_a_warning(traditional, capsys):
    assert bapps.evaluate(gap, traditional, higher_is_closer=True).score() == pytest.approx(0.3)
    assert "gap is stated to be a similarity, yet damage raises" in capsys.readouterr().err


def test_later_metrics_are_tested_against_the_first(traditional):
    def backwards(x, y):
        return -gap(x, y)

    backwards.higher_is_closer = False
    result = bapps.evaluate({"good": gap, "bad": backwards}, traditional)
    (test,) = result.comparisons
    assert (test.metric, test.baseline, test.difference) == ("bad", "good", pytest.approx(-0.4))
    assert result.compare("good", "bad")[0].difference == pytest.approx(0.4)


def test_a_models_labels_are_called_so_and_have_no_human_ceiling(relabelled):
    result = bapps.evaluate("l2", relabelled("model:ssim"))
    (score,) = result.scores
    assert (score.labels, score.origin, score.rows) == ("model:ssim", "model-labelled", 2)
    assert score.score == pytest.approx(0.6)
    assert "model-labelled" in str(result)
    assert "human" not in str(result)
    assert result.ceilings == []
    assert result.best_possible[0].score == pytest.approx((0.9 + 0.7) / 2)
    assert "best possible  80.0" in str(result)


@pytest.mark.parametrize(
    ("metric", "label_set", "source"),
    [
        ("L2", "model:l2", "l2"),
        ({"renamed": gap}, "model:my_module:gap", "gap"),
        ("l2", "model:renamed", "renamed, fingerprint 1af433044924ffff7e8f7cc20000"),
    ],
)
def test_a_metric_is_not_scored_against_its_own_labels(relabelled, metric, label_set, source):
    with pytest.raises(BappsError, match="'s own"):
        bapps.evaluate(metric, relabelled(label_set, source))


def test_unlabelled_rows_are_never_scored(flat):
    with pytest.raises(BappsError, match=r"unlabelled.*bapps study"):
        bapps.evaluate("l2", bapps.load(flat, "2afc/train/mix"))


@pytest.mark.parametrize(
    ("metric", "options", "message"),
    [
        (lambda x, y: gap(x, y) + 0 / (gap(x, y) - 5), {}, f"NaN on row {TRADITIONAL}/000002"),
        (lambda x, y: gap(x, y) * torch.nan, {}, "NaN in its trial"),
        (lambda x, y: 0 * gap(x, y), {}, "a distance or a similarity"),
        (lambda x, y: torch.ones(len(x), 2), {}, "gave 2 values for a batch of 1"),
        (lambda x, y: None, {}, "returned nothing"),
        (["l2", "L2"], {}, "two metrics are called l2"),
        ("l2", {"higher_is_closer": True}, "lower is closer"),
        ("l2", {"device": "abacus"}, "device 'abacus'"),
        ("no_such_module:f", {}, "cannot import no_such_module"),
        ("math:hypott", {}, "did you mean 'hypot'"),
        (3, {}, "not int"),
    ],
)
def test_bad_metrics_are_refused_with_the_cause(traditional, metric, options, message):
    with pytest.raises(BappsError, match=message):
        bapps.evaluate(metric, traditional, **options)


def test_rows_that_are_not_square_and_reuse_their_images_are_measured_once_a_pair(tmp_path):
    random, measured = np.random.default_rng(0), []
    images = random.integers(256, size=(4, 160, 240, 3), dtype=np.uint8)
    lines = ["ref,p0,p1,judge"]
    for number, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / f"{number}.png")
    rows = random.integers(4, size=(60, 3))
    lines += ["{}.png,{}.png,{}.png,1".format(*row) for row in rows]
    (tmp_path / "rows.csv").write_text("\n".join(lines))
    store = bapps.import_dataset(tmp_path / "rows.csv", tmp_path / "data")

    def counted(x, y):
        measured.extend([x.shape[2:]] * len(x))
        return gap(x, y)

    expected = np.abs(images[rows[:, 1:]].astype(int) - images[rows[:, :1]]).mean(axis=(2, 3, 4))
    found = row_distances(counted, store, value_range=(0, 255))
    np.testing.assert_allclose(found, expected, rtol=1e-5)
    assert measured.count((160, 240)) == 16
    result = bapps.evaluate(gap, store, value_range=(0, 1))
    assert result.score() == pytest.approx(bapps.score_2afc(*expected.T, np.ones(60)))
    assert result.failures().show(2).width > 0
