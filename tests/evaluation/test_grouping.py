"""Scores by distortion and by severity, on a built dataset with scripted votes."""

import json

import numpy as np
import pytest

import bapps
from bapps import BappsError
from bapps.evaluation import row_distances
from bapps.store.labels import HUMAN, Labels
from tests.triplets import built

SUBSET = "2afc/val/a"


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    distortion = '{one_of = ["jpeg", "gaussian_blur", "shift"]}'
    store = built(tmp_path_factory.mktemp("grouping"), 60, distortion)
    votes = np.random.default_rng(0).integers(6, size=60) / 5
    labels = Labels(store.rows().table["name"], votes, np.full(60, 5), "scripted votes")
    store.write_labels(HUMAN, SUBSET, labels)
    return bapps.load(store)


def score(metric, dataset, mask):
    return bapps.score_2afc(*row_distances(metric, dataset)[mask].T, dataset[:]["judge"][mask])


def test_a_row_counts_for_each_operator_on_either_side(dataset):
    result, table = bapps.evaluate(["l2", "ssim"], dataset, by="distortion"), dataset.to_pandas()
    tests = {test.group: test for test in result.breakdown_comparisons}
    assert sorted(tests) == ["gaussian_blur", "jpeg", "shift"]
    for found in result.breakdown:
        mask = np.array((table.p0_operators == found.group) | (table.p1_operators == found.group))
        assert (found.rows, found.score) == (
            mask.sum(),
            pytest.approx(score(found.metric, dataset, mask)),
        )
        gap = score("ssim", dataset, mask) - score("l2", dataset, mask)
        assert tests[found.group].difference == pytest.approx(gap)
    assert f"{SUBSET}, by distortion" in str(result)


def test_a_rows_severity_is_that_of_its_stronger_side(dataset):
    result = bapps.evaluate("l2", dataset, by=["severity"])
    severities = dataset.to_pandas()[["p0_severity", "p1_severity"]].max(axis=1).to_numpy()
    assert sum(found.rows for found in result.breakdown) == 60
    for found in json.loads(result.to_json())["breakdown"]:
        low, high = map(float, found["group"].split("–"))
        assert found["score"] == pytest.approx(
            score("l2", dataset, (low <= severities) & (severities < high))
        )


def test_rows_of_one_photo_are_one_scene(dataset):
    assert bapps.evaluate("l2", dataset).scores[0].scenes == 6
    photos = dataset.to_pandas().photo
    result = bapps.evaluate(["l2", "ssim"], dataset.select(photos.isin(photos.unique()[:4])))
    assert (result.scores[0].scenes, result.scores[0].low, result.comparisons[0].p) == (
        4,
        None,
        None,
    )
    assert "too few photos" in str(result)


@pytest.mark.parametrize(
    ("by", "message"), [("severity", "no recipes"), ("op", "unknown breakdown")]
)
def test_a_breakdown_that_cannot_be_had_is_refused(flat, by, message):
    with pytest.raises(BappsError, match=message):
        bapps.evaluate("l2", flat, by=by)
