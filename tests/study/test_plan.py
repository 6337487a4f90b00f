import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import bapps
from bapps import BappsError
from bapps.store.folder import Store
from bapps.store.labels import HUMAN, label_sets, read_labels
from bapps.study import collect, serve, serving, status
from bapps.study.binding import RowsById
from bapps.study.database import open_database
from bapps.study.plan import Plan, disputed, listed, lot_of
from bapps.study.sessions import Refusal
from bapps.study.settings import read_settings
from tests.study.scripted import PAIRS, TRIPLETS, Study, contrary, shown_rows

IDS = [f"{TRIPLETS}/{row:06d}" for row in range(12)]
SOME = [IDS[7], IDS[2], IDS[4]]


def votes_of(root, subset=TRIPLETS):
    collect(root)
    return Store(root).rows(subset).table["votes"].tolist()


def closest(x, y):
    return (x.float() - y.float()).abs().mean((1, 2, 3))


def contrary_where(is_contrary, name):
    """A metric that picks the farther side in the rows whose reference begins so."""

    def metric(x, y):
        return closest(x, y) * (1 - 2 * is_contrary(x[:, 0, 0, 0].round().long()).float())

    metric.__name__, metric.value_range = name, (0, 255)
    return metric


FAIR = contrary_where(lambda level: level < 0, "fair")
ODD = contrary_where(lambda level: level % 2 == 1, "odd")
THIRDS = contrary_where(lambda level: level % 3 == 0, "thirds")


@pytest.fixture
def serve_once(monkeypatch):
    """Call `serve`, and return as soon as it is serving."""
    monkeypatch.setattr(serving, "_report_progress", lambda server, root: None)
    return lambda source, **options: serve(source, port=0, **options)


@pytest.mark.parametrize(
    "text",
    [
        "\n".join([*SOME, SOME[0]]),
        "\ufeff" + "".join(f' "{row}" \r\n\r\n' for row in SOME),
        ",id,votes\n" + "".join(f"{n},{row},0\n" for n, row in enumerate(SOME)),
        "ID;note\r\n" + "".join(f"{row};x\r\n" for row in SOME),
    ],
)
def test_a_list_as_people_save_it(dataset, votes_file, text):
    assert listed(RowsById(dataset), votes_file(text))[TRIPLETS].ids == SOME


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rows": [IDS[0], f"{TRIPLETS}/12"]}, "no row '2afc/val/test/12'; its ids look like"),
        ({"rows": []}, "names no rows"),
        ({"rows": SOME, "only": "jnd"}, "none of the listed rows"),
        ({"rows": SOME, "compare": ["l2", "ssim"]}, "cannot be joined"),
        ({"compare": ["l2"]}, "two metrics"),
        ({"compare": ["l2", "psnr"]}, "agree on every row"),
        ({"compare": ["l2", "ssim"], "only": "jnd"}, "2AFC rows"),
        ({"budget": 0}, "budget"),
    ],
)
def test_choices_that_cannot_be_served(dataset, serve_once, options, message):
    with pytest.raises(BappsError, match=message):
        serve_once(dataset, **options)


def test_a_selection_is_served_as_a_list(dataset, serve_once):
    serve_once(bapps.load(dataset, TRIPLETS).select(SOME), votes=2)
    assert [(s.subset, s.rows, s.to_go) for s in status(dataset).subsets] == [(TRIPLETS, 3, 6)]
    serve_once(bapps.load(dataset, PAIRS))
    assert [(s.subset, s.rows) for s in status(dataset).subsets] == [(PAIRS, 12)]


def test_labels_remember_a_list_until_every_row_has_one(start, dataset, make_store, tmp_path):
    start(votes=2, picked=listed(RowsById(dataset), SOME)).fill()
    assert votes_of(dataset) == [2 * (row in SOME) for row in IDS]
    collect(dataset, export=tmp_path / "votes.csv")
    copy = make_store(tmp_path / "copy", shown_rows(12, size=16)).root
    collect(copy, imports=tmp_path / "votes.csv")
    for root in (dataset, copy):
        assert bapps.evaluate("l2", root, only="2afc").scores[0].subset.endswith("(chosen rows)")
    start(votes=1).fill()
    collect(dataset)
    assert read_labels(dataset, HUMAN, TRIPLETS).choice is None


def test_a_budget_finishes_rows_before_it_begins_more(start, dataset):
    study = start(votes=3, trials=2, plan={"budget": 16})
    for person in range(3):
        study.take_part(f"person {person}")
    assert sorted(votes_of(dataset)) == [0] * 10 + [3, 3]
    study.take_part("careless", look=contrary)
    study.answer(study.join("leaver"), most=1)
    study.now += 601
    study.fill()
    in_seeded_order = np.argsort([lot_of(row, seed=0) for row in IDS])
    assert np.array(votes_of(dataset))[in_seeded_order].tolist() == [3] * 5 + [1] + [0] * 6
    assert study.fill("jnd") == 0
    assert status(dataset).complete
    assert read_labels(dataset, HUMAN, TRIPLETS).choice is None, "they are a random sample"

    start(votes=3, plan={"budget": 21}).fill()
    assert sorted(votes_of(dataset)) == [0] * 5 + [3] * 7


@pytest.mark.parametrize("comes_back_by", ["reload", "vote", "another session"])
@pytest.mark.parametrize(("budget", "answered"), [(8, 1), (8, 5), (8, 12), (10, 5), (20, 5)])
def test_the_budget_holds_when_someone_comes_back(start, dataset, budget, answered, comes_back_by):
    study = start(votes=2, trials=8, sentinels=None, plan={"budget": budget, "only": [TRIPLETS]})
    state = study.answer(study.join("leaver"), most=answered)
    study.now += 601
    study.take_part("stayer")
    if comes_back_by == "another session":
        with suppress(Refusal):
            study.answer(study.join("leaver", assignment="2"))
    state = study.answer(state if comes_back_by == "vote" else study.join("leaver"))
    assert state["completion"]["code"], "they can still be paid"
    study.fill()
    assert sum(votes_of(dataset)) == budget
    assert status(dataset).dropped == 0


def test_a_comparison_names_every_served_subset_whatever_got_votes(make_store, tmp_path):
    rows = shown_rows(12, size=16)[TRIPLETS]
    is_odd = rows["ref"][:, 0, 0, 0] % 2 == 1
    agreed = {column: patches[~is_odd] for column, patches in rows.items()}
    subsets = {"2afc/val/a": rows, "2afc/val/b": rows, "2afc/val/agreed": agreed}
    store = make_store(tmp_path / "three", subsets)
    with open_database(store.root) as db:
        plan = Plan(budget=1).serving(db, disputed(store, list(subsets), [FAIR, ODD]))
        Study(db, store.root, read_settings(None, votes=1), plan).fill()
    collect(store.root)
    (labels,) = filter(None, (read_labels(store.root, HUMAN, subset) for subset in subsets))
    odd = is_odd.sum()
    assert list(labels.choice["served"].values()) == [[12, odd], [12, odd], [12 - odd, 0]]


def test_people_at_work_together_stay_within_the_budget(start, dataset):
    study = start(votes=2, trials=4, plan={"budget": 10})
    states = [study.join(name, kind) for name, kind in [("a", "2afc"), ("b", "jnd"), ("c", "2afc")]]
    for state in states:
        study.answer(state)
    study.fill("jnd")
    assert sum(votes_of(dataset)) == 8
    assert sorted(votes_of(dataset, PAIRS))[-2:] == [0, 2]


@pytest.fixture
def compare(start, dataset):
    """Have careful people decide between two metrics, and return the rows that they judged."""
    levels = Store(dataset).rows(TRIPLETS).pixels(range(12))["ref"][:, 0, 0, 0]

    def judged(metric, **plan):
        picked = disputed(Store(dataset), [TRIPLETS], [FAIR, metric])
        start(votes=1, trials=2, picked=picked, plan=plan).fill()
        return np.array(votes_of(dataset)) > 0

    judged.levels = levels
    return judged


def difference(root, metric, labels=None):
    (found,) = bapps.evaluate([metric, FAIR], root, only="2afc", labels=labels).comparisons
    return found.subset, pytest.approx(found.difference)


def test_a_comparison_serves_disagreements_and_tells_the_whole_subsets_difference(compare, dataset):
    differing = compare.levels % 2 == 1
    first = sorted(np.flatnonzero(differing), key=lambda row: lot_of(IDS[row], seed=5))[:3]
    assert 3 < differing.sum() < 12
    assert np.flatnonzero(compare(ODD, budget=3, seed=5)).tolist() == sorted(first)
    # People side with the fair metric wherever the two differ.
    assert difference(dataset, ODD) == (TRIPLETS, differing.mean())
    assert compare(ODD, seed=6).tolist() == differing.tolist()
    assert difference(dataset, ODD) == (TRIPLETS, differing.mean())
    assert label_sets(dataset, TRIPLETS) == [HUMAN]


def test_a_comparison_that_release_0_2_served_is_collected_whole(compare, dataset):
    """That release served FAIR and ODD with a budget of 3 and seed 5, to one careful script."""
    shutil.copytree(Path(__file__).with_name("version_2"), dataset / "study")
    differing = compare.levels % 2 == 1
    first = sorted(np.flatnonzero(differing), key=lambda row: lot_of(IDS[row], seed=5))[:3]
    assert np.flatnonzero(votes_of(dataset)).tolist() == sorted(first)
    assert (status(dataset).votes, status(dataset).complete) == (3, True)
    assert difference(dataset, ODD) == (TRIPLETS, differing.mean())


def test_each_of_two_comparisons_gets_its_own_sample(compare, dataset):
    compare(ODD, budget=2)
    compare(THIRDS)
    assert collect(dataset).comparisons == ["human:fair-vs-odd", "human:fair-vs-thirds"]
    assert difference(dataset, ODD)[0].endswith("(chosen rows)")
    assert len(read_labels(dataset, "human:fair-vs-odd", TRIPLETS).names) == 2
    for metric, differing in [(ODD, compare.levels % 2 == 1), (THIRDS, compare.levels % 3 == 0)]:
        own = f"human:fair-vs-{metric.__name__}"
        assert difference(dataset, metric, own) == (TRIPLETS, differing.mean())
