import numpy as np
import pytest

from bapps.evaluation import candidate
from bapps.loading.examples import draw
from bapps.reporting.charts import Axis, trends
from bapps.reporting.sample import agreements, by_severity, disagreements, measure
from bapps.reporting.scores import scoreboards
from tests.reporting.conftest import (
    CONTRARY,
    ROWS,
    brightenings,
    label,
    votes_for_p1,
    write_brightened,
)

VAL = "2afc/val/traditional"


def by_name(samples):
    return {sample.subset: sample for sample in samples}


@pytest.fixture(scope="module")
def samples(judged):
    return measure(judged, [candidate("l2")])


def test_distances_belong_to_their_rows(samples):
    sample = by_name(samples)[VAL]
    rows = sample.rows.table["name"].astype(int)
    assert sorted(rows) == list(range(ROWS)) != list(rows)
    assert sample.distances["l2"] == pytest.approx((brightenings()[rows] / 255) ** 2, rel=1e-3)


def test_a_sample_is_seeded_and_takes_labelled_rows_first(tmp_path):
    store = write_brightened(tmp_path, [VAL], size=8)
    label(store, VAL, [0, 1, 1], rows=[5, 20, 31])
    names = draw(store.rows(), 10).table["name"].astype(int).tolist()
    assert sorted(names[:3]) == [5, 20, 31]
    assert len(set(names)) == 10
    assert names == draw(store.rows(), 10).table["name"].astype(int).tolist()


def test_the_work_is_bounded(tmp_path):
    store = write_brightened(tmp_path, [f"2afc/val/{n}" for n in "abcd"], count=1500, size=8)
    assert sum(len(s.distances["l2"]) for s in measure(store, [candidate("l2")])) == 2000


@pytest.mark.parametrize(("subset", "choices"), [(VAL, ROWS), ("jnd/val/cnn", ROWS // 2)])
def test_opposite_metrics_agree_only_on_ties(tmp_path, subset, choices):
    store = write_brightened(tmp_path, [subset], size=8)
    measured = measure(store, [candidate("l2")])
    measured[0].distances["contrarian"] = -measured[0].distances["l2"]
    ties = np.mean(np.diff(measured[0].distances["l2"].reshape(-1, 2)) == 0)
    assert ties < 0.2
    assert agreements(measured) == {("l2", "contrarian"): (ties, choices)}


def test_each_distance_is_plotted_at_its_own_severity(samples):
    points = by_severity(samples, "l2")["brighten"]
    assert len(points) == 5 * ROWS
    assert points[:, 1] == pytest.approx((100 * points[:, 0] / 255) ** 2, rel=1e-3)
    _, plotted = trends({"brighten": points, "rare": points[:3]})
    assert list(plotted) == ["brighten"]
    assert plotted["brighten"].correlation > 0.99


def test_score_and_ceiling_follow_their_definitions(tmp_path):
    store = write_brightened(tmp_path, [VAL], size=8, photo=None)
    label(store, VAL, votes_for_p1())
    (board,) = scoreboards(measure(store, [candidate("l2")]))
    # 20 unanimous rows are won, 18 are won by four votes of five, and 2 unanimous ones are lost.
    score = board.scores["l2"]
    assert score.low < score.score == pytest.approx((20 + 18 * 0.8) / 40)
    assert score.score < score.high
    assert board.ceiling.score == pytest.approx((22 + 18 * (0.8**2 + 0.2**2)) / 40)


def test_single_votes_give_no_ceiling(tmp_path):
    store = write_brightened(tmp_path, [VAL], size=8)
    label(store, VAL, votes_for_p1().round(), votes=1)
    assert scoreboards(measure(store, [candidate("l2")]))[0].ceiling is None


def test_disagreements_are_the_rows_that_the_metric_lost(samples):
    found = disagreements(samples, 12)
    assert sorted(row.id for row in found) == [f"{VAL}/{row:06d}" for row in CONTRARY]


def test_disagreements_with_the_most_votes_come_first(tmp_path):
    store = write_brightened(tmp_path, [VAL], count=8, size=8)
    # p0 is closer in the even rows, so these are 1 of 1, 3 of 5, 2 of 2 and 5 of 5 against it.
    label(store, VAL, [1, 0.6, 1, 1], rows=[0, 2, 4, 6], votes=[1, 5, 2, 5])
    found = disagreements(measure(store, [candidate("l2")]), 3)
    assert [int(row.id[-1]) for row in found] == [6, 2, 4]


def test_jnd_disagreements_are_pairs_on_the_wrong_side_of_the_threshold(tmp_path):
    store = write_brightened(tmp_path, ["jnd/val/cnn"], size=8)
    same = (np.arange(ROWS) % 2).astype(float)
    same[[1, 38]] = 0, 1
    # Odd rows differ by 2 to 40 levels, even ones by 32 to 70: leave out those that overlap.
    rows = [row for row in range(ROWS) if row < 28 or row % 2 == 0]
    label(store, "jnd/val/cnn", same[rows], rows=rows)
    found = disagreements(measure(store, [candidate("l2")]), 12)
    assert sorted(row.id[-2:] for row in found) == ["01", "38"]


@pytest.mark.parametrize("values", [(0, 0), (0, 0.2), (0.3, 0.3), (1e-9, 0.5), (-40, -12)])
def test_an_axis_holds_any_distances(values):
    axis = Axis.spanning(values)
    assert 0 <= axis.at(values[0]) <= axis.at(values[1]) < 100
    assert 1 <= len(axis.ticks) <= 7
