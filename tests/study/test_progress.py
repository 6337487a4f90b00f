import json
import shutil

import pytest

from bapps.study import collect, status
from tests.study.scripted import TRIPLETS, careful, contrary, is_sentinel


def files_of(root):
    paths = (path for path in root.rglob("*") if path.is_file())
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in paths}


def test_it_counts_votes_people_and_sessions(start, dataset, cli):
    study = start(votes=2, trials=4, plan={"only": [TRIPLETS]})
    study.now -= 601
    study.answer(study.join("gone"), most=1)
    study.now += 300  # So the server has not yet noticed that they are.
    study.take_part("finished")
    study.take_part("careless", look=contrary)
    study.take_part("excluded")
    collect(dataset, exclude="excluded")
    study.join("working")
    now = status(dataset)
    assert (now.votes, now.to_go, now.complete) == (4, 20, False)
    assert (now.finished, now.working, now.gone, now.dropped) == (1, 1, 1, 2)
    assert now.sessions_needed == (20 - 4) / 4
    assert "Votes: 4 in (16%), 20 to go." in str(now)
    assert json.loads(cli("study", "status", dataset, "--json").stdout)["to_go"] == 20


@pytest.mark.parametrize(
    "options",
    [
        {"votes": 3, "trials": 5},
        {"votes": 4, "trials": 100},
        {"votes": 3, "trials": 5, "plan": {"budget": 22}},
    ],
)
def test_the_sessions_needed_are_those_that_complete_the_study(start, dataset, options):
    study = start(**options | {"plan": options.get("plan", {}) | {"only": [TRIPLETS]}})
    study.take_part("first")
    assert status(dataset).sessions_needed == study.fill() > 0
    now = status(dataset)
    assert (now.to_go, now.sessions_needed, now.complete) == (0, 0, True)
    assert str(now).endswith("The study is complete.")
    assert "The study is complete." in str(collect(dataset))


def test_votes_that_await_screening_show(start, dataset):
    study, rows = start(votes=1, sentinels=None), []
    state = study.answer(
        study.join("ada"), lambda seen: rows.append(not is_sentinel(seen)) or careful(seen), most=7
    )
    now = status(dataset)
    assert (now.votes, now.awaiting) == (0, sum(rows)) and any(rows)
    assert f"Awaiting screening: {sum(rows)} more." in str(now)
    study.answer(state)
    assert (status(dataset).votes, status(dataset).awaiting) == (12, 0)


def test_it_writes_nothing(start, dataset, tmp_path):
    def votes_in(root):
        before, votes = files_of(root), status(root).votes
        assert files_of(root) == before
        return votes

    assert votes_in(dataset) == 0
    study = start()
    study.take_part("ada")
    killed = shutil.copytree(dataset, tmp_path / "killed")  # Its votes are still in the log.
    assert votes_in(killed) == 12
    study.db.close()
    assert votes_in(dataset) == 12


def test_before_any_server_it_tells_what_the_defaults_would_take(dataset):
    now = status(dataset)
    assert (now.to_go, now.sessions_by_kind) == (12 * 5 + 12 * 3, {"2afc": 5, "jnd": 3})
