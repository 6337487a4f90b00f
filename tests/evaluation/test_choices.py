"""Labels on chosen rows, as `bapps study serve --rows` and `--compare` leave them."""

import io

import numpy as np
import pytest

import bapps
from bapps import BappsError
from bapps.evaluation import disagreements, row_distances
from bapps.evaluation.choices import RowChoice
from bapps.store.labels import HUMAN, Labels
from tests.evaluation.conftest import RELEASE_2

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
    positions, choice = disagreements(["l2", "ssim"], bapps.load(store))
    judge(store, positions, choice)
    l2, ssim = (bapps.score_2afc(*row_distances(name, store).T, VOTES) for name in ("l2", "ssim"))

    result = bapps.evaluate({"renamed": "ssim", "l2": "l2", "gmsd": "gmsd"}, store)
    whole, other = result.comparisons
    assert 5 < whole.rows == len(positions) < 30
    assert (whole.subset, whole.difference) == (SUBSET, pytest.approx(l2 - ssim))
    assert whole.low < whole.difference < whole.high
    assert other.subset == f"{SUBSET} (chosen rows)"
    assert f"disagree on {len(positions)} of 60 rows" in str(result)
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


@pytest.fixture
def study(tmp_path, make_store, make_triplets):
    """Judge some disputed rows of three subsets, with a vote for the side of ssim or of l2."""
    subsets = {f"2afc/val/{name}": make_triplets(60, seed) for seed, name in enumerate("abc")}
    store = make_store(tmp_path, subsets)

    def run(counts, for_ssim=lambda number: True):
        found = {s: disagreements(["l2", "ssim"], bapps.load(store, s)) for s in subsets}
        served = {subset: (60, choice.eligible) for subset, (_, choice) in found.items()}
        for (subset, (positions, choice)), count in zip(found.items(), counts, strict=True):
            chosen = bapps.load(store, subset).select(positions[:count])
            d0, d1 = row_distances("ssim", chosen).T
            votes = (d1 < d0) == np.array([*map(for_ssim, range(count))], bool)
            told = choice.model_dump() | {"served": served}
            labels = Labels(chosen.rows.table["name"], votes, np.ones(count), "test data", told)
            store.write_labels(HUMAN, subset, labels)
        return store, sum(disputed for _, disputed in served.values()) / 180

    return run


@pytest.mark.parametrize("metrics", [["l2", "ssim"], ["ssim", "l2"]])
def test_a_study_of_two_metrics_ends_in_one_sentence(study, metrics):
    store, share = study([9, 6, 0])
    result = bapps.evaluate(metrics, store)
    pooled = result.compare("ssim", "l2")[-1]
    assert (pooled.subset, pooled.rows) == ("all served subsets", 15)
    assert 0 < pooled.low < pooled.difference == pooled.high == pytest.approx(share)
    assert str(result).splitlines() == [
        f"{metrics[0]} and {metrics[1]} disagree on {share * 180:.0f} of 180 rows, and 15 of those "
        "were judged.",
        f"People side with ssim, which beats l2 by {100 * share:.1f} points "
        f"(95% interval {100 * pooled.low:+.1f} to {100 * share:+.1f}).",
    ]


def test_too_few_votes_give_no_verdict(study):
    store, _ = study([2, 1, 1])
    assert bapps.evaluate(["l2", "ssim"], store).notes[-1].startswith("Too few votes to tell wh")
    other = str(bapps.evaluate("gmsd", store))
    assert "too few votes" in other
    assert "photos" not in other
    store, _ = study([6, 6, 6], lambda number: number % 2)
    assert bapps.evaluate(["l2", "ssim"], store).notes[-1].startswith("Too few votes to tell: ")


def test_a_study_of_release_0_2_still_gives_its_difference():
    def tested(metrics):
        return bapps.evaluate(metrics, RELEASE_2, labels="model:scripted").comparisons[0].subset

    assert tested({"renamed": "ssim", "l2": "l2"}) == SUBSET
    assert tested({"l2": "l2", "ssim": "psnr"}) == f"{SUBSET} (chosen rows)"
