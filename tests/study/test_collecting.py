import csv
import itertools
import json
import re
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from bapps._support.errors import BappsError
from bapps.store.folder import Store
from bapps.store.labels import label_sets
from bapps.study.collecting import collect
from bapps.study.database import path_of
from bapps.study.sessions import Refusal
from tests.study.scripted import (
    PAIRS,
    TRIPLETS,
    careful,
    contrary,
    expected,
    is_sentinel,
    shown_rows,
)

ROW = f"{TRIPLETS}/000003"
PWCMP = "observer,session,scene,condition_A,condition_B,is_A_selected"
EARLIER_PWCMP = "observer,session,scene,condition_1,condition_2,selection"


def table_of(root, subset=TRIPLETS, labels=None):
    return Store(root).rows(subset, labels).table


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def missing_sentinels(count):
    """Gets `count` sentinels wrong, and every dataset row."""
    missed = itertools.count()
    return lambda seen: (careful if is_sentinel(seen) and next(missed) >= count else contrary)(seen)


def test_another_threshold_relabels_from_the_raw_votes(start, dataset):
    study = start(sentinels=5)
    study.take_part("careful")
    study.take_part("four of five", look=missing_sentinels(1))
    study.take_part("three of five", look=missing_sentinels(2))
    truth = expected(TRIPLETS, 12)
    for min_pass, votes, right in [(None, 2, 1 / 2), (1, 1, 1), (0.6, 3, 1 / 3)]:
        collection = collect(dataset, min_pass=min_pass)
        assert table_of(dataset)["votes"].tolist() == [votes] * 12
        assert np.allclose(table_of(dataset)["label"], np.where(truth, right, 1 - right))
    assert [person.pass_rate for person in collection.participants] == [1, 0.8, 0.6]
    # Of the three pairs of people, one agrees.
    assert collection.subsets[0].agreement == pytest.approx(1 / 3)


def test_everyone_who_is_not_kept_has_a_reason(start, dataset, tmp_path):
    study = start(sentinels=None, votes=50)
    study.now -= 601
    study.answer(study.join("stopped too early"), most=6)
    study.now += 601
    study.take_part("gave one answer throughout", look=lambda seen: "left")
    study.take_part("excluded with --exclude")
    study.answer(study.join("answered too few sentinels in time"), response_ms=90)
    study.answer(study.join("still at work"), most=6)
    for number in range(11):
        study.take_part(f"missed too many sentinels{' ' * number}", look=contrary)
    done = collect(dataset, exclude="excluded with --exclude", participants=tmp_path / "all.csv")
    for person, line in zip(done.participants, read_csv(tmp_path / "all.csv"), strict=True):
        assert person.reason == line["reason"] == person.participant.strip()
        assert re.search(f"{person.observer} .* no: {person.reason}\n", str(done))


def test_the_default_threshold_is_the_servers(start, dataset):
    start(min_pass=0.5).take_part("ada", look=missing_sentinels(2))
    assert collect(dataset).subsets[0].votes == 12


def test_labels_go_when_their_votes_no_longer_count(start, dataset):
    start().take_part("ada")
    assert collect(dataset).subsets[0].labelled == 12
    for options in ({"min_votes": 2}, {"exclude": ["ada"]}):
        collect(dataset)
        assert collect(dataset, **options).subsets[0].labelled == 0
        assert label_sets(dataset, TRIPLETS) == []
    with pytest.raises(BappsError, match="nobody is called 'bob'"):
        collect(dataset, exclude=["bob"])


def test_an_exclusion_lasts_and_frees_its_rows_on_a_running_server(start, dataset):
    study = start(votes=1, trials=6)
    study.take_part("ada")
    observer = collect(dataset, exclude="ada").participants[0].observer
    assert collect(dataset).subsets[0].votes == 0
    with pytest.raises(Refusal, match="nothing for you"):
        study.join("ada", assignment="again")
    assert study.fill() == 2
    assert collect(dataset, readmit=observer).subsets[0].votes == 12 + 6


def test_the_loader_serves_the_labels(start, dataset):
    import bapps

    start().take_part("ada", "jnd")
    collect(dataset)
    assert [float(row["same"]) for row in bapps.load(dataset, PAIRS)] == list(expected(PAIRS, 12))


def test_labels_from_elsewhere_are_never_replaced(make_store, tmp_path, votes_file):
    subsets = shown_rows(4, size=16)
    subsets[PAIRS]["same"] = np.full(4, 0.25)
    root = make_store(tmp_path / "official", subsets).root
    collect(root, imports=[votes_file(f"observer,scene,choice\na,{ROW},p1\n")])
    both = votes_file(f"observer,scene,choice\nb,{ROW},p0\nb,{PAIRS}/000000,same\n")
    with pytest.raises(BappsError, match="--labels"):
        collect(root, imports=[both])
    assert table_of(root)["label"][3] == 1, "a refusal writes nothing"
    collect(root, labels="lab")
    assert table_of(root, PAIRS)["label"].tolist() == [0.25] * 4
    assert table_of(root, PAIRS, "lab")["label"][0] == 1
    assert table_of(root, TRIPLETS, "lab")["label"][3] == 0.5


def test_an_export_reads_as_pwcmp_does_and_imports_elsewhere(start, dataset, make_store, tmp_path):
    study = start()
    for kind in ("2afc", "jnd"):
        study.take_part("worker-A17", kind)
        study.take_part("careless", kind, look=contrary)
    collect(dataset, export=(path := tmp_path / "out.csv"))
    text, votes = path.read_text(), read_csv(path)
    assert text.startswith(PWCMP)
    assert "worker-A17" not in text
    assert (len(votes), len({vote["observer"] for vote in votes})) == (24, 1)
    for vote in votes:
        subset, name = vote["scene"].rsplit("/", 1)
        chosen = vote[{"1": "condition_A", "0": "condition_B"}[vote["is_A_selected"]]]
        assert (chosen in ("p1", "same")) == expected(subset, 12)[int(name)]

    other = make_store(tmp_path / "other", shown_rows(12, size=16)).root
    for root in (other, other, dataset):
        collect(root, imports=[path])
        for subset in (TRIPLETS, PAIRS):
            assert table_of(root, subset)["label"].tolist() == expected(subset, 12).tolist()
            assert table_of(root, subset)["votes"].tolist() == [1] * 12


def test_the_list_of_participants_is_safe_in_a_spreadsheet(start, dataset, tmp_path):
    state = start().take_part("=1+1")
    collect(dataset, participants=tmp_path / "people.csv")
    (person,) = read_csv(tmp_path / "people.csv")
    assert person["participant"] == "'=1+1"
    assert (person["completion_codes"], person["votes"]) == (state["completion"]["code"], "12")


def test_an_export_replaces_only_an_earlier_export(start, dataset, votes_file, tmp_path):
    start().take_part("ada")
    for _ in range(2):
        collect(dataset, export=tmp_path / "out.csv")
    with pytest.raises(BappsError, match="not an earlier export"):
        collect(dataset, export=(precious := votes_file("my notes")))
    assert precious.read_text() == "my notes"


@pytest.mark.parametrize(
    "text",
    [
        f"{PWCMP}\na,1,{ROW},p0,p1,0\nb,1,{ROW},p1,p0,1\nc,1,{ROW},p1,p0,0\n",
        f"{EARLIER_PWCMP}\na,1,{ROW},p0,p1,2\nb,1,{ROW},p1,p0,1\nc,1,{ROW},p1,p0,2\n",
        f"\ufeffLab\r\n\r\nParticipant;ID;Answer\r\na;{ROW};P1\r\n;;\r\nb;{ROW}; p1\r\nc;{ROW};p0",
    ],
)
def test_votes_from_elsewhere(dataset, votes_file, text):
    collect(dataset, imports=[votes_file(text)])
    record = table_of(dataset)[3]
    assert (record["label"], record["votes"]) == (pytest.approx(2 / 3), 3)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"b,1,{ROW},p0,p1,2", "line 3: is_a_selected is '2'"),
        (f"b,1,{ROW},p0,p1,", "line 3: is_A_selected is ''"),
        (f"b,1,{ROW},same,different,1", "takes p0 and p1"),
        (f"b,1,{TRIPLETS}/3,p0,p1,1", "no row .* ids look like"),
        (f",1,{ROW},p0,p1,1", "observer is missing"),
    ],
)
def test_one_bad_line_imports_nothing(dataset, votes_file, line, message):
    with pytest.raises(BappsError, match=message):
        collect(dataset, imports=[votes_file(f"{PWCMP}\na,1,{ROW},p0,p1,1\n{line}\n")])
    assert collect(dataset).participants == []


def test_an_imported_vote_that_was_too_fast_is_kept_and_does_not_count(dataset, votes_file):
    text = f"observer,scene,choice,response_ms\na,{ROW},p0,72\nb,{ROW},p1,900\nc,{ROW},p1,\n"
    people = collect(dataset, imports=votes_file(text)).participants
    assert [(person.votes, person.too_fast) for person in people] == [(1, 1), (1, 0), (1, 0)]
    assert table_of(dataset)[3][["label", "votes"]].tolist() == (1, 2)


def test_imported_votes_count_towards_the_target_until_forgotten(start, dataset, votes_file):
    collect(dataset, imports=[votes_file(f"observer,scene,choice\na,{ROW},p0\n")])
    assert start(votes=1, sentinels=0).take_part("ada")["total"] == 11
    assert collect(dataset, forget=["votes.csv"]).subsets[0].votes == 11


def test_the_command(start, dataset, cli):
    with pytest.raises(BappsError, match="has no votes"):
        collect(dataset)
    study = start()
    study.take_part("worker-A17")
    study.take_part("worker-B18", look=contrary)
    text = str(collect(dataset))
    assert "1 finished, 0 working, 0 gone, 1 dropped" in text
    assert "threshold 80.0%" in text
    as_json = cli("study", "collect", dataset, "--json", "--min-pass", 0).stdout
    assert json.loads(as_json)["subsets"][0]["agreement"] == 0
    assert "worker" not in text + as_json


def test_a_newer_or_damaged_database_is_refused(dataset):
    path_of(dataset).parent.mkdir()
    with closing(sqlite3.connect(path_of(dataset))) as db:
        db.execute("PRAGMA user_version = 3")
    with pytest.raises(BappsError, match="format version 3"):
        collect(dataset)
    path_of(dataset).write_text("not a database, though long enough to have a header")
    with pytest.raises(BappsError, match=r"votes\.sqlite: file is not a database"):
        collect(dataset)
