import itertools
import math
import random
from collections import Counter

import pytest
from scipy.stats import fisher_exact

from bapps.study.collecting import collect
from bapps.study.screening import Standing
from bapps.study.settings import StudySettings
from bapps.study.stimuli import ANSWERS, RIGHT_CHOICE, answer_of, sentinels
from tests.study.scripted import careful, contrary, is_sentinel, patches_of

DEFAULTS = StudySettings()
SESSIONS = [("2afc", 1), ("2afc", 12), ("2afc", 100), ("jnd", 12), ("jnd", 90), ("jnd", 160)]


def dealt(kind, rows):
    """The role and the right answer of each sentinel in a session."""
    plan = sentinels(kind, DEFAULTS.protocol(kind).sentinels_among(rows))
    return [(role, answer_of(kind, RIGHT_CHOICE[role], swapped)) for role, swapped in plan]


def chance_of_passing(kind, met, due, chance_right):
    """Exactly, over every way of answering the sentinels `met`."""
    groups, total = Counter(met), 0.0
    for rights in itertools.product(*(range(count + 1) for count in groups.values())):
        standing, chance = Standing(due), 1.0
        for ((role, key), count), right in zip(groups.items(), rights, strict=True):
            (other,) = set(ANSWERS[kind]) - {key}
            standing.add(role, key, key, right)
            standing.add(role, key, other, count - right)
            p = chance_right(key)
            chance *= math.comb(count, right) * p**right * (1 - p) ** (count - right)
        total += chance * (not standing.fault(DEFAULTS.min_pass))
    return total


@pytest.mark.parametrize(("kind", "rows"), SESSIONS)
def test_under_two_percent_of_honest_people_are_dropped(kind, rows):
    met = dealt(kind, rows)
    assert chance_of_passing(kind, met, len(met), lambda key: 0.95) > 0.98


@pytest.mark.parametrize(("kind", "rows"), SESSIONS)
def test_guessers_rarely_pass_and_a_fixed_key_never_wherever_they_stop(kind, rows):
    met = dealt(kind, rows)
    for seed, bias in itertools.product(range(3), (0, 0.2, 0.5, 0.8, 1)):
        random.Random(seed).shuffle(met)
        pressing = dict(zip(ANSWERS[kind], (bias, 1 - bias), strict=True))
        for stop in range(len(met) + 1):
            kept = chance_of_passing(kind, met[:stop], len(met), pressing.get)
            assert kept == 0 if bias in (0, 1) else kept < 0.02


def test_luck_is_fishers_exact_test():
    for table in itertools.product((0, 2, 5), repeat=4):
        standing = Standing()
        for answers, times in zip(itertools.product("ab", "ab"), table, strict=True):
            standing.add("any", *answers, times)
        if any(table):
            expected = fisher_exact([table[:2], table[2:]], alternative="greater").pvalue
            assert standing._luck() == pytest.approx(expected)


@pytest.mark.parametrize(("kind", "key"), [(k, key) for k in ANSWERS for key in ANSWERS[k]])
def test_one_key_scores_a_half_and_is_never_counted(start, dataset, kind, key):
    study = start(sentinels=None, votes=50)
    for most in range(1, 29, 3):
        study.answer(study.join(f"leaves after {most}", kind), lambda seen: key, most)
    people = collect(dataset).participants
    assert not any(person.counted for person in people)
    assert (people[-1].sentinels, people[-1].pass_rate) == (16, 0.5)


def test_one_key_fails_even_where_the_sentinels_all_favour_it(start, dataset):
    start(sentinels=1).take_part("lazy", look=lambda seen: "right")
    (person,) = collect(dataset).participants
    assert (person.pass_rate, person.counted) == (1, False)


def test_sentinels_stay_balanced_for_someone_who_comes_back(start, dataset):
    study = start(sentinels=None)
    study.answer(study.join("lazy"), lambda seen: "left", most=5)
    study.now += 601
    study.take_part("other")
    study.take_part("lazy", look=lambda seen: "left")
    assert collect(dataset).participants[0].pass_rate == 0.5


def test_an_honest_leaver_counts_once_luck_cannot_explain_their_answers(start, dataset):
    study = start(sentinels=None)
    state, counted = study.join("ada"), {}
    while state["trial"]:
        state = study.answer(state, most=2)
        (person,) = collect(dataset).participants
        counted[person.sentinels] = person.counted
    assert not any(kept for answered, kept in counted.items() if answered < 8)
    assert all(kept for answered, kept in counted.items() if answered > 10)


def test_one_slip_does_not_drop_a_jnd_participant(start, dataset):
    slips = [contrary]

    def look(seen):
        is_noised = is_sentinel(seen) and careful(seen) == "different"
        return (slips.pop() if is_noised and slips else careful)(seen)

    start(sentinels=None).take_part("ada", "jnd", look)
    (person,) = collect(dataset).participants
    assert (person.pass_rate, person.counted) == (15 / 16, True)


def test_an_answer_too_fast_to_have_been_seen_does_not_count_and_its_row_goes_out_again(
    start, dataset
):
    study = start(votes=1)
    state, hasty = study.join("ada"), 2
    while trial := state["trial"]:
        seen = patches_of(trial)
        is_hasty = hasty and not is_sentinel(seen)
        hasty -= bool(is_hasty)
        state = study.vote(state, careful(seen), response_ms=253 if is_hasty else 700)
    collection = collect(dataset)
    assert (collection.subsets[0].votes, collection.participants[0].too_fast) == (10, 2)
    assert study.take_part("bob")["total"] == 2 + 6


@pytest.mark.parametrize(("kind", "counted"), [("2afc", False), ("jnd", True)])
def test_quick_answers_pass_no_sentinel_unless_the_pair_was_shown_before(
    start, dataset, kind, counted
):
    study = start()
    study.answer(study.join("quick", kind), response_ms=90)
    assert collect(dataset).participants[0].counted == counted
