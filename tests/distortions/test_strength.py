import numpy as np
import pytest

import bapps
from bapps.reporting.reference import QUANTILES, real_strength
from benchmarks.operator_strength import cut_contexts, distances, ladder
from distortions import get
from distortions.registry import shipped_names

REAL = real_strength("2afc/val/traditional").quantiles


@pytest.fixture(scope="module")
def metric(shared):
    return bapps.metric("lpips-alex")


@pytest.fixture(scope="module")
def contexts(kodak):
    return cut_contexts(sorted(kodak.glob("*.png")), 1920)


def test_distance_rises_with_severity_from_faint_to_gross(metric, contexts):
    for name in shipped_names():
        means = ladder(metric, name, contexts[::120])
        assert (np.diff(means) > 0).all(), (name, means)
        # Fainter than nine in ten real distortions, and stronger than half of them.
        assert 0 < means[0] < REAL[0], (name, means)
        assert means[-1] > REAL[2], (name, means)


def test_traditional_is_as_strong_as_real_bapps(metric, contexts):
    found = np.quantile(distances(metric, get("traditional"), contexts), QUANTILES)
    assert found == pytest.approx(REAL, rel=0.25, abs=0.01)


def test_traditional_jnd_is_mild(metric, contexts):
    assert np.median(distances(metric, get("traditional_jnd"), contexts[::8])) < REAL[1]
