import json
from collections import Counter

import numpy as np
import pytest

from bapps.store.drafts import claim
from bapps.store.folder import Store
from bapps.store.shards import write_shard
from bapps.study.collecting import collect
from bapps.study.database import open_database
from bapps.study.plan import Plan
from bapps.study.sessions import Refusal
from bapps.study.settings import StudySettings, target_of
from bapps.study.stimuli import sentinels
from tests.study.scripted import (
    PAIRS,
    TRIPLETS,
    Study,
    careful,
    contrary,
    expected,
    is_sentinel,
    patches_of,
    shown_rows,
)


def collected(root, subset=TRIPLETS, **options):
    collect(root, **options)
    return Store(root).rows(subset).table


def test_defaults_are_the_papers():
    targets = [target_of(s, None) for s in ("2afc/train/mix", "2afc/val/cnn", "jnd/val/cnn")]
    assert targets == [2, 5, 3]
    jnd, two_afc = StudySettings().jnd, StudySettings().two_afc
    assert (jnd.practice, jnd.trials, jnd.exposure_ms, jnd.gap_ms) == (10, 160, 1000, 250)
    roles = [role for role, _ in sentinels("jnd", jnd.sentinels_among(jnd.trials))]
    assert Counter(roles) == {"identical": 32, "noised": 8}
    assert two_afc.sentinels_among(two_afc.trials) == 16, "the paper's 15, made even"


@pytest.mark.parametrize(("kind", "subset", "target"), [("2afc", TRIPLETS, 5), ("jnd", PAIRS, 3)])
def test_every_row_reaches_its_target_exactly(start, dataset, kind, subset, target):
    assert start(trials=4).fill(kind) == 12 * target / 4
    table = collected(dataset, subset)
    assert table["votes"].tolist() == [target] * 12
    assert table["label"].tolist() == expected(subset, 12).tolist()


def test_one_person_never_meets_a_row_twice(start, dataset):
    study = start(trials=5)
    totals = [study.answer(study.join("ada", assignment=n))["total"] for n in "abc"]
    assert totals == [5 + 6, 5 + 6, 2 + 6]
    with pytest.raises(Refusal, match="nothing for you"):
        study.join("ada", assignment="d")
    assert collected(dataset)["votes"].tolist() == [1] * 12


def test_sides_and_sentinels_fall_at_random(start):
    study = start(votes=20)
    lefts, sentinel_places = Counter(), set()
    for person in range(20):
        state = study.join(f"person {person}")
        while state["trial"]:
            seen = patches_of(state["trial"])
            if is_sentinel(seen):
                sentinel_places.add(state["answered"])
            else:
                lefts[seen["reference"].tobytes()] += careful(seen) == "left"
            state = study.vote(state, careful(seen))
    assert 75 < lefts.total() < 165
    assert sum(0 < count < 20 for count in lefts.values()) >= 11
    assert len(sentinel_places) >= 14


@pytest.mark.parametrize("kind", ["2afc", "jnd"])
def test_only_pixels_differ_between_sentinels_and_rows(start, kind):
    study = start()
    state, outlines, met = study.join("ada", kind), set(), 0
    while trial := state["trial"]:
        met += is_sentinel(patches_of(trial))
        assert trial["number"] == state["answered"]
        lengths = {place: len(data) for place, data in trial["patches"].items()}
        outline = trial | {"number": 0, "patches": lengths}
        outlines.add(json.dumps(state | {"answered": 0, "trial": outline}))
        state = study.vote(state, contrary(patches_of(trial)))
    assert met == 6
    (outline,) = outlines
    assert "val/test" not in outline
    assert state["completion"]["code"], "failing is not given away at the end either"


def test_a_restart_resumes_on_the_same_trial(start):
    study = start(trials=1, sentinels=8)
    state = study.answer(study.join("ada"), most=3)
    assert start().join("ada") == state


def test_rows_are_held_until_they_are_abandoned(start, dataset):
    study = start(votes=1, sentinels=0)
    study.answer(study.join("leaver"), most=4)
    study.now += 599
    assert study.fill() == 0
    study.now += 2
    assert study.take_part("stayer")["total"] == 8
    assert collected(dataset)["votes"].tolist() == [1] * 12


def test_coming_back_keeps_the_trial_on_screen_and_takes_what_rows_are_left(start, dataset):
    study = start(votes=1, trials=8, sentinels=0)
    away = study.answer(study.join("leaver"), most=2)
    study.now += 601
    study.take_part("stayer")
    assert study.join("leaver")["trial"] == away["trial"]
    study.answer(away)
    votes = collected(dataset)["votes"]
    assert votes.min() == 1
    assert votes.sum() in (12, 13), "only the row on screen may be judged once too often"


def test_a_vote_sent_after_a_long_absence_counts(start, dataset):
    study = start(votes=2, sentinels=0)
    away = study.join("leaver")
    study.now += 601
    study.take_part("stayer")
    assert study.answer(away)["answered"] == 12
    assert collected(dataset)["votes"].tolist() == [2] * 12


def test_the_rows_of_someone_who_fails_go_out_again(start, dataset):
    study = start(votes=1)
    study.take_part("careless", look=contrary)
    assert study.fill() == 1
    assert collected(dataset)["label"].tolist() == expected(TRIPLETS, 12).tolist()


def test_failing_later_returns_the_rows_of_earlier_sessions_too(start):
    study = start(votes=1, trials=6)
    study.take_part("tiring")
    study.answer(study.join("tiring", assignment="2"), contrary)
    assert study.fill() == 2


def test_someone_who_failed_gets_no_more_rows(start):
    study = start(trials=3)
    study.take_part("careless", look=contrary)
    with pytest.raises(Refusal, match="nothing for you"):
        study.join("careless", assignment="again")


def test_a_restart_follows_a_new_threshold_and_target(start):
    start(votes=1, min_pass=0).take_part("careless", look=contrary)
    assert start(votes=1, min_pass=0).fill() == 0
    assert start(votes=2).fill() == 2


def test_the_dataset_can_grow_during_a_session(start, dataset):
    study = start(votes=1, trials=20)
    state = study.answer(study.join("early"), most=6)
    # Shorter names sort first, so every earlier row moves.
    with claim(dataset) as draft:
        with write_shard(dataset, TRIPLETS, "more", ["0", "1", "2", "3"], 16) as writer:
            writer.append({c: all_[12:] for c, all_ in shown_rows(16, size=16)[TRIPLETS].items()})
        draft.index.subsets[TRIPLETS].shards.append(writer.shard)
        draft.commit()
    assert study.take_part("late")["total"] == 4 + 6
    study.answer(state)
    assert np.array_equal(collected(dataset)["label"], expected(TRIPLETS, 16))


@pytest.mark.parametrize("budget", [None, 1000])
def test_dealing_takes_no_more_work_on_a_larger_dataset(make_store, tmp_path, budget):
    def steps_to_take_part(count):
        columns = dict.fromkeys(("ref", "p0", "p1"), np.zeros((count, 2, 2, 3), np.uint8))
        root = make_store(tmp_path / str(count), {TRIPLETS: columns}, shard_rows=count).root
        with open_database(root) as db:
            study, steps = Study(db, root, StudySettings(), Plan(budget=budget)), []
            db.set_progress_handler(lambda: steps.append(1), 100)
            study.take_part("ada")
        return len(steps)

    assert steps_to_take_part(10_000) < 1.1 * steps_to_take_part(200)
