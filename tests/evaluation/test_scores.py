import csv

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bapps import BappsError, score_2afc, score_jnd
from bapps.evaluation.scores import human_agreement


@pytest.fixture(scope="module")
def real_judgments(shared):
    with (shared / "data" / "bapps-val-judgments.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    ("subset", "score", "ceiling"),
    [
        ("traditional", 77.48, 80.84),
        ("cnn", 82.87, 84.35),
        ("superres", 71.19, 73.60),
        ("deblur", 61.04, 66.09),
        ("color", 65.23, 68.83),
        ("frameinterp", 62.43, 68.61),
    ],
)
def test_the_real_validation_judgments(real_judgments, subset, score, ceiling):
    rows = [row for row in real_judgments if row["subset"] == subset]
    d0, d1, judge = ([float(row[key]) for row in rows] for key in ("d0", "d1", "judge"))
    assert 100 * score_2afc(d0, d1, judge) == pytest.approx(score, abs=0.005)
    assert 100 * human_agreement(judge).mean() == pytest.approx(ceiling, abs=0.005)


def test_a_tie_earns_half_and_shapes_do_not_broadcast():
    d0 = torch.tensor([1.0, 2.0, 3.0], requires_grad=True).view(3, 1, 1, 1)
    assert score_2afc(d0, np.array([2, 2, 2]), [[0.2], [1], [0.6]]) == pytest.approx(1.9 / 3)


def precision_by_thresholds(distances, same):
    """The definition, spelled out: the best precision at each recall or beyond."""
    curve = []
    for threshold in sorted(set(distances)):
        taken = [share for d, share in zip(distances, same, strict=True) if d <= threshold]
        curve.append((sum(taken) / sum(same), sum(taken) / len(taken)))
    recalls = [0, *(recall for recall, _ in curve)]
    return sum(
        (recalls[i + 1] - recalls[i]) * max(precision for _, precision in curve[i:])
        for i in range(len(curve))
    )


pairs = st.lists(st.tuples(st.integers(0, 8), st.sampled_from([0, 1 / 3, 2 / 3, 1])), max_size=30)


@given(pairs.flatmap(lambda rows: st.permutations([*rows, (4, 1)])))
def test_jnd_follows_its_definition_in_any_row_order(rows):
    expected = precision_by_thresholds(*zip(*sorted(rows), strict=True))
    assert score_jnd(*zip(*rows, strict=True)) == pytest.approx(expected)


def test_a_constant_metric_scores_the_share_called_the_same():
    assert score_jnd([np.inf] * 4, [1, 0, 0, 0]) == score_jnd([7] * 4, [0, 0, 0, 1]) == 0.25


@pytest.mark.parametrize(
    ("score", "columns", "message"),
    [
        (score_2afc, ([1, np.nan], [1, 1], [0, 0]), "d0 is NaN in row 1"),
        (score_2afc, ([1, 2], [1, 1], [np.nan, 0]), "row 0; leave out unlabelled rows"),
        (score_2afc, ([1, 2], [1], [0, 0]), "d0 has 2, d1 has 1"),
        (score_2afc, ([1], [1], [3]), "from 0 to 1, but row 0 has 3"),
        (score_2afc, ([], [], []), "no rows"),
        (score_jnd, ([1, np.nan], [1, 0]), "distance is NaN in row 1"),
        (score_jnd, ([1, 2], [0, 0]), "no pair was called the same"),
    ],
)
def test_bad_columns_are_refused(score, columns, message):
    with pytest.raises(BappsError, match=message):
        score(*columns)
