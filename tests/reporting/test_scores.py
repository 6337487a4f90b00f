"""The report's scores are those of `bapps eval`."""

import numpy as np
import pytest

import bapps
from bapps.evaluation import candidate
from bapps.learning.loop import Settings
from bapps.reporting.sample import measure
from bapps.reporting.scores import scoreboards
from bapps.store.labels import HUMAN, Labels

SUBSET = "2afc/val/a"


def test_report_and_eval_give_one_figure(tmp_path, make_store, make_triplets):
    store = make_store(tmp_path / "data", {SUBSET: make_triplets(100)})
    votes = np.tile([2, 3, 2, 5], 25)
    shares = np.random.default_rng(0).binomial(votes, 0.4) / votes
    labels = Labels(store.rows().table["name"], shares, votes, "scripted votes")
    store.write_labels(HUMAN, SUBSET, labels)
    trained = bapps.train(store, tmp_path / "m", backbone="mini", settings=Settings(1))

    for metrics, rows in ((["l2"], 100), (["l2", trained], 20)):
        (board,) = scoreboards(measure(store, [*map(candidate, metrics)]))
        result = bapps.evaluate(metrics, store)
        assert board.ceiling.score == pytest.approx(result.ceilings[0].score)
        for expected in result.scores:
            assert vars(board.scores[expected.metric]) == pytest.approx(vars(expected))
            assert expected.rows == rows
    assert "80 rows are left out" in board.notes[0]


def test_a_jnd_subset_without_a_same_vote_stays_with_its_reason(
    tmp_path, make_store, make_triplets
):
    rows = make_triplets(20)
    store = make_store(
        tmp_path, {"jnd/val/a": {"p0": rows["p0"], "p1": rows["p1"], "same": [0] * 20}}
    )
    (board,) = scoreboards(measure(store, [candidate("l2")]))
    assert board.scores == {}
    assert 'no pair was called "same"' in board.notes[0]
