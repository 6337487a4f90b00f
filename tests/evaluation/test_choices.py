"""Labels on chosen rows, as `bapps study serve --rows` and `--compare` leave them."""

import io

import numpy as np
import pytest

import bapps
from bapps import BappsError
from bapps.evaluation import disagreements, row_distances
from bapps.evaluation.choices import RowChoice
from bapps.store.labels import HUMAN, Labels

SUBSET = "2afc/val/a"
VOTES = np.random.default_rng(0).integers(6, size=60) / 5


@pytest.fixture
def store(tmp_path, make_store, make_triplets):
    return make_store(tmp_path, {SUBSET: make_triplets(60)})


def judge(store, positions, choice):
    names = store.rows().table["name"][positions]
    labels = Labels(
        names, VOTES[positions], np.full(len(names), 5), "test data", choice.model_dump()
    )
    store.write_labels(HUMAN, SUBSET, labels)


def test_the_disagreements_alone_give_the_whole_subsets_difference(store):
    positions, choice = disagreements(["l2", "ssim"], store.rows())
    judge(store, positions, choice)
    l2, ssim = (bapps.score_2afc(*row_distances(name, store).T, VOTES) for name in ("l2", "ssim"))

    result = bapps.evaluate({"renamed": "ssim", "l2": "l2", "gmsd": "gmsd"}, store)
    whole, other = result.comparisons
    assert 5 < whole.rows == len(positions) < 30
    assert (whole.subset, whole.difference) == (SUBSET, pytest.approx(l2 - ssim))
    assert whole.low < whole.difference < whole.high
    assert other.subset == f"{SUBSET} (chosen rows)"
    assert f"all its 60 rows, estimated from {len(positions)} of the {len(positions)}" in str(
        result
    )
    result.write_csv(text := io.StringIO())
    assert text.getvalue().splitlines()[-1].startswith(f"{SUBSET},l2,,,,")

    selected = bapps.load(store).select(positions[1:])
    assert bapps.evaluate(["l2", "ssim"], selected).comparisons[0].subset != SUBSET


def test_scores_on_chosen_rows_never_pass_for_the_subsets(store):
    judge(store, np.arange(10), RowChoice())
    result = bapps.evaluate("l2", store)
    assert {score.subset for score in result.scores + result.ceilings} == {
        f"{SUBSET} (chosen rows)"
    }
    assert "not the subset's scores" in str(result)
    for subset in (SUBSET, None):
        with pytest.raises(BappsError, match="only chosen rows"):
            result.score(subset)
    assert result.score(f"{SUBSET} (chosen rows)") == result.scores[0].score


def test_a_list_of_every_row_is_the_subset(store):
    judge(store, np.arange(60), RowChoice())
    assert bapps.evaluate("l2", store).scores[0].subset == SUBSET
