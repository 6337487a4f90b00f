"""Intervals and tests against SciPy's, and against their own promise of 95%."""

import numpy as np
import pytest
from scipy import stats

import bapps
from bapps.evaluation import score_with_interval
from bapps.evaluation.statistics import (
    estimate_score,
    mean_of_estimates,
    mean_of_rows,
    sampled_difference,
)
from bapps.store.subsets import Kind
from benchmarks.intervals import SCENE_COUNTS, coverage, jnd_study, triplet_study


def prefers_p0(count):
    return np.tile([0.0, 1.0], (count, 1))


@pytest.mark.parametrize("scenes", SCENE_COUNTS)
def test_intervals_cover_the_truth_95_times_in_100(scenes):
    of_score, of_difference = coverage(triplet_study, scenes, studies=1500)
    assert 0.93 <= of_score <= 0.97
    assert 0.93 <= of_difference <= 0.97


def test_jnd_intervals_cover_the_truth_too():
    assert coverage(jnd_study, 5, studies=3000) == pytest.approx((0.95, 0.95), abs=0.02)


def test_a_difference_gets_students_test_on_the_scenes_means():
    gaps = np.random.default_rng(0).normal(0.05, 0.2, (7, 30))
    found = mean_of_rows(gaps.ravel(), np.repeat(np.arange(7), 30))
    expected = stats.ttest_1samp(gaps.mean(axis=1), 0)
    assert found.interval() == pytest.approx(tuple(expected.confidence_interval()))
    assert found.p_value() == pytest.approx(expected.pvalue)


@pytest.mark.parametrize("right", [150, 199, 200])
def test_unanimous_rows_of_their_own_scenes_get_wilsons_interval(right):
    score, low, high = score_with_interval(prefers_p0(200), np.arange(200) >= right)
    expected = stats.binomtest(right, 200).proportion_ci(method="wilson")
    assert score == right / 200
    assert (low, high) == pytest.approx(tuple(expected), abs=1e-3)


def test_more_rows_of_the_same_scenes_add_no_certainty():
    judge, scenes = np.random.default_rng(0).random(12), np.arange(12)
    once = score_with_interval(prefers_p0(12), judge, scenes)
    often = score_with_interval(prefers_p0(1200), np.tile(judge, 100), np.tile(scenes, 100))
    assert often == pytest.approx(once)


def test_four_scenes_are_too_few():
    judge = np.random.default_rng(0).random(400)
    assert score_with_interval(prefers_p0(400), judge, np.arange(400) % 4)[1:] == (None, None)
    assert mean_of_rows(judge, np.arange(400) % 4).p_value() is None


def test_a_jnd_score_is_left_without_each_scene_in_turn():
    random = np.random.default_rng(0)
    distances, same, scenes = random.integers(20, size=60), random.random(60), np.arange(60) % 6
    rest = np.array([bapps.score_jnd(distances[scenes != s], same[scenes != s]) for s in range(6)])
    found = estimate_score(Kind.JND, distances[:, None], same, scenes)
    assert found.pulls @ found.pulls == pytest.approx(5 / 6 * ((rest - found.value) ** 2).sum())


def test_identical_metrics_do_not_differ():
    estimate = mean_of_rows(np.random.default_rng(0).random(50), np.arange(50))
    low, high = (estimate - estimate).interval()
    assert (estimate - estimate).p_value() == 1
    assert -0.05 < low < 0 < high < 0.05


def test_a_mean_gains_certainty_only_from_subsets_with_other_scenes():
    values, scenes = np.random.default_rng(0).random(300), np.arange(300) % 30
    one = mean_of_rows(values, scenes)
    apart = mean_of_estimates([mean_of_rows(values, scenes + 30 * k) for k in range(4)])
    assert mean_of_estimates([one] * 4).interval() == pytest.approx(one.interval())
    assert np.ptp(apart.interval()) == pytest.approx(np.ptp(one.interval()) / 2)


@pytest.mark.parametrize("won", [0, 130, 200])
def test_a_sample_of_disagreements_gets_wilsons_interval_within_their_share(won):
    found = sampled_difference(np.where(np.arange(200) < won, 1.0, -1.0), 0.25)
    expected = np.array(stats.binomtest(won, 200).proportion_ci(method="wilson"))
    assert found.interval() == pytest.approx(0.25 * (2 * expected - 1), abs=1e-3)
    assert -0.25 <= found.interval()[0] <= found.value <= found.interval()[1] <= 0.25


def test_forty_votes_on_nine_unlike_subsets_cover_the_truth():
    random, covered = np.random.default_rng(0), []
    disputed, sidings = np.array([75, 37, 37, 19, 19, 19, 9, 9, 9]), np.linspace(0.9, 0.4, 9)
    truth = 2 * np.average(sidings, weights=disputed) - 1
    for _ in range(2000):
        subsets = random.choice(np.arange(9).repeat(disputed), 40, replace=False)
        gaps = np.where(random.random(40) < sidings[subsets], 1.0, -1.0)
        found = sampled_difference(gaps, 1, disputed[subsets] / np.bincount(subsets)[subsets])
        low, high = found.interval()
        covered.append(low <= truth <= high)
        assert (found.p_value() < 0.05) == (not low <= 0 <= high)
    assert 0.93 <= np.mean(covered) <= 0.985
