"""Intervals and tests against SciPy's, and against their own promises."""

import numpy as np
import pytest
from scipy import stats

import bapps
from bapps.evaluation import score_with_interval
from bapps.evaluation.statistics import Estimate, Resampler


def prefers_p0(count):
    return np.tile([0.0, 1.0], (count, 1))


@pytest.mark.parametrize(("right", "rows"), [(3, 3), (7, 10), (150, 200)])
def test_unanimous_rows_get_jeffreys_interval(right, rows):
    score, low, high = score_with_interval(prefers_p0(rows), np.arange(rows) >= right)
    expected = stats.beta(right + 0.5, rows - right + 0.5).ppf([0.025, 0.975])
    assert score == right / rows
    assert (low, high) == pytest.approx(expected, abs=0.08 * np.ptp(expected))


def test_many_rows_get_students_interval():
    judge = np.random.default_rng(0).binomial(5, 0.3, 2000) / 5
    expected = stats.ttest_1samp(1 - judge, 0).confidence_interval()
    assert score_with_interval(prefers_p0(2000), judge)[1:] == pytest.approx(expected, abs=1e-3)


def jnd_pairs(count, seed):
    stream = np.random.default_rng(seed)
    distances = stream.random(count)
    return distances[:, None], stream.binomial(3, 0.9 * (1 - distances) ** 2) / 3


def test_the_jnd_interval_is_as_wide_as_fresh_samples_vary():
    fresh = []
    for seed in range(300):
        distances, same = jnd_pairs(400, seed)
        fresh.append(bapps.score_jnd(distances, same))
    score, low, high = score_with_interval(*jnd_pairs(400, 0))
    assert low < score == fresh[0] < high
    assert high - low == pytest.approx(2 * 1.96 * np.std(fresh), rel=0.25)


@pytest.mark.parametrize(("wins", "losses"), [(3, 0), (9, 2), (30, 25), (0, 0)])
def test_the_paired_test_is_the_sign_test_on_unanimous_rows(wins, losses):
    first = np.repeat([1.0, 0, 1], [wins, losses, 20])
    second = np.repeat([0.0, 1, 1], [wins, losses, 20])
    resampler = Resampler(np.zeros(len(first)), is_jnd=False)
    expected = stats.binomtest(wins, wins + losses).pvalue if wins else 1
    actual = resampler.permuted_difference(first, second).p_value()
    assert actual == pytest.approx(expected, abs=0.03)


def test_pairing_finds_a_gap_that_separate_intervals_hide():
    stream = np.random.default_rng(0)
    weaker = stream.random(1000) * 0.9
    stronger = weaker + 0.02 * stream.random(1000)
    resampler = Resampler(np.zeros(1000), is_jnd=False)
    assert resampler.score(weaker).interval()[1] > resampler.score(stronger).interval()[0]
    low, high = resampler.difference(stronger, weaker).interval()
    assert 0 < low < 0.01 < high < 0.02


def test_the_jnd_test_sees_ranks_and_not_scales():
    distances, same = jnd_pairs(200, 1)
    resampler = Resampler(same, is_jnd=True)
    good, rescaled, blind = map(
        resampler.outcome, (distances, np.exp(9 * distances), jnd_pairs(200, 2)[0])
    )
    assert resampler.permuted_difference(good, rescaled).p_value() == 1
    assert resampler.permuted_difference(good, blind).p_value() < 0.001


def test_the_mean_of_four_like_subsets_is_twice_as_certain():
    outcome = np.random.default_rng(0).random(300)
    parts = [Resampler(np.zeros(300), False, seed=name).score(outcome) for name in "abcd"]
    widths = [np.ptp(estimate.interval()) for estimate in (parts[0], Estimate.mean(parts))]
    assert widths[0] / widths[1] == pytest.approx(2, rel=0.1)
