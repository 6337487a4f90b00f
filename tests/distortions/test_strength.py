import numpy as np
import pytest

import bapps
from benchmarks.operator_strength import QUANTILES, REAL, cut_scenes, distances, ladder
from distortions import get
from distortions.registry import shipped_names


@pytest.fixture(scope="module")
def metric(shared):
    return bapps.metric("lpips-alex")


@pytest.fixture(scope="module")
def scenes(kodak):
    return cut_scenes(sorted(kodak.glob("*.png")), 1920)


@pytest.mark.parametrize("name", shipped_names())
def test_distance_rises_with_severity_from_faint_to_gross(name, metric, scenes):
    means = ladder(metric, name, scenes[::120])
    assert (np.diff(means) > 0).all(), means
    # Fainter than nine in ten real distortions, and stronger than half of them.
    assert 0 < means[0] < REAL[0]
    assert means[-1] > REAL[2]


def test_traditional_is_as_strong_as_real_bapps(metric, scenes):
    found = np.quantile(distances(metric, get("traditional"), scenes), QUANTILES)
    assert found == pytest.approx(REAL, rel=0.25, abs=0.01)


def test_traditional_jnd_is_mild(metric, scenes):
    assert np.median(distances(metric, get("traditional_jnd"), scenes[::8])) < REAL[1]
