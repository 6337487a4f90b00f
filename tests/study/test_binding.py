import csv
import shutil
from collections import defaultdict
from pathlib import Path

import httpx
import numpy as np
import pytest

import bapps
from bapps import BappsError
from bapps.store.folder import Store
from bapps.study import collect, serve, status
from bapps.study.database import open_database, path_of
from bapps.study.settings import read_settings
from tests.study.scripted import TRIPLETS, Study, expected, shown_rows, site
from tests.study.test_progress import files_of
from tests.study.test_server import join, vote

VERSION_1 = Path(__file__).with_name("version_1")
"""Scripted votes on tests/store/version_1, as the first release stored and exported them."""


@pytest.fixture
def other(make_store, tmp_path):
    """A dataset with the ids of `dataset`, and other pixels in its last five triplets."""
    subsets = shown_rows(12, size=16)
    subsets[TRIPLETS]["p1"][7:] += 1
    return make_store(tmp_path / "other", subsets).root


def test_exported_votes_are_refused_by_other_pixels(start, dataset, other, tmp_path):
    start().take_part("ada")
    collect(dataset, export=tmp_path / "votes.csv")
    with pytest.raises(BappsError, match=rf"other pixels than {TRIPLETS}/0000(07|08|09|10|11)"):
        collect(other, imports=tmp_path / "votes.csv")
    assert collect(other).participants == []


@pytest.mark.parametrize("command", [collect, status, lambda root: serve(root, port=0)])
def test_another_dataset_copied_over_is_refused_and_nothing_is_lost(
    start, dataset, other, tmp_path, command
):
    study = start()
    study.take_part("ada")
    study.db.close()
    collect(dataset)
    kept = shutil.copytree(dataset, tmp_path / "kept", ignore=shutil.ignore_patterns("study"))
    shutil.copytree(other, dataset, dirs_exist_ok=True)
    before = files_of(dataset)
    with pytest.raises(BappsError, match=f"5 of their rows changed .* {TRIPLETS}/000007"):
        command(dataset)
    assert files_of(dataset) == before
    shutil.copytree(kept, dataset, dirs_exist_ok=True)
    assert collect(dataset).subsets[0].votes == 12


def test_the_same_rows_in_other_shards_keep_their_votes(start, dataset, make_store, tmp_path):
    start().take_part("ada")
    larger = make_store(tmp_path / "larger", shown_rows(20, size=16), shard_rows=7).root
    shutil.copytree(larger, dataset, dirs_exist_ok=True)
    collect(dataset)
    labels = Store(dataset).rows(TRIPLETS).labelled().table["label"]
    assert np.array_equal(labels, expected(TRIPLETS, 12))


@pytest.mark.parametrize("change", ["removed", "rebuilt alike", "copied over", "votes removed"])
def test_no_vote_is_acknowledged_that_cannot_be_collected(dataset, other, tmp_path, capsys, change):
    alike = shutil.copytree(dataset, tmp_path / "alike")
    with site(dataset) as url, httpx.Client(base_url=url, timeout=None) as http:
        state = vote(http, join(http, "ada").json()).json()
        if change == "copied over":
            shutil.copytree(other, dataset, dirs_exist_ok=True)
        else:
            shutil.rmtree(dataset / "study" if change == "votes removed" else dataset)
        if change == "rebuilt alike":
            shutil.copytree(alike, dataset)
        replies = [vote(http, state), vote(http, state), join(http, "bob")]
    assert [reply.status_code for reply in replies] == [410] * 3
    assert capsys.readouterr().err.count("votes are being refused") == 1


def test_a_server_goes_on_once_a_lost_shard_is_back(dataset):
    shard = dataset / Store(dataset).index.subsets[TRIPLETS].shards[0].path
    content = shard.read_bytes()
    with site(dataset) as url, httpx.Client(base_url=url, timeout=None) as http:
        state = join(http, "ada").json()
        shard.unlink()
        assert vote(http, state).status_code == 410
        shard.write_bytes(content)
        assert vote(http, state).json()["answered"] == 1


def test_no_votes_are_kept_in_the_cache(dataset, tmp_path, monkeypatch):
    monkeypatch.setenv("BAPPS_CACHE", str(tmp_path))
    exported = bapps.export(dataset, tmp_path / "exported", only="jnd", workers=1)
    with pytest.raises(BappsError, match="a folder of its own"):
        serve(bapps.load(exported), port=0)
    assert status(dataset).votes == 0


@pytest.fixture
def released(tmp_path):
    return shutil.copytree(VERSION_1.parents[1] / "store" / "version_1", tmp_path / "released")


def assert_labels_are_those_of_version_1(root):
    choices = defaultdict(list)
    with (VERSION_1 / "votes.csv").open(newline="") as file:
        for line in csv.DictReader(file):
            choices[line["scene"]].append(line[f"condition_{line['selection']}"] in ("p1", "same"))
    for subset in Store(root).subsets():
        rows = Store(root).rows(subset, "model:scripted")
        assert rows.table["votes"].tolist() == [len(choices[row]) for row in rows.ids()]
        assert rows.table["label"] == pytest.approx([np.mean(choices[row]) for row in rows.ids()])


def test_a_version_1_database_opens_whole(released, tmp_path):
    path_of(released).parent.mkdir()
    shutil.copy(VERSION_1 / "votes.sqlite", path_of(released))
    now = status(released)
    assert (now.votes, now.subsets[0].target, now.finished, now.dropped) == (15, 9, 4, 1)
    assert path_of(released).read_bytes() == (VERSION_1 / "votes.sqlite").read_bytes()

    export = tmp_path / "votes.csv"
    people = collect(released, labels="model:scripted", export=export).participants
    assert_labels_are_those_of_version_1(released)
    assert export.read_text().count("xxh3:") == 15
    worker = [p for p in people if p.participant == "A1SCRIPTEDWORKER"]  # From Mechanical Turk.
    assert [(p.votes, p.counted, len(p.completion_codes)) for p in worker] == [
        (6, True, 9),
        (2, True, 9),
    ]
    with open_database(released) as db:
        study = Study(db, released, read_settings(None))
        assert study.answer(study.join("scripted-unfinished"))["answered"] == 6 + 5


def test_a_version_1_export_imports_whole(released, capsys):
    collect(released, imports=VERSION_1 / "votes.csv", labels="model:scripted")
    assert_labels_are_those_of_version_1(released)
    assert "15 have no hash of their pictures" in capsys.readouterr().err
