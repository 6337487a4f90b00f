import re
import sys
import tomllib
from pathlib import Path

import httpx
import numpy as np
import psutil
import pytest

import bapps
from bapps.store.folder import Store
from bapps.study import serving
from bapps.study.collecting import collect
from bapps.study.database import open_database
from bapps.study.routes import RateLimit
from tests.conftest import sockets_of
from tests.study.scripted import TRIPLETS, careful, expected, patches_of, server, shown_rows, site


@pytest.fixture(scope="module")
def running(make_store, tmp_path_factory):
    root = make_store(tmp_path_factory.mktemp("study") / "data", shown_rows(12, size=16)).root
    with server(root) as process, httpx.Client(base_url=process.url, timeout=None) as process.http:
        process.root = root
        yield process


def join(http, name, **more):
    return http.post("/api/join", json={"participant": name, "consent": True, **more})


def vote(http, state, **body):
    body = {"trial": state["answered"], "answer": "left"} | body
    return http.post("/api/vote", json=body, headers={"Authorization": f"Bearer {state['token']}"})


def test_the_link_is_on_loopback_and_leads_to_a_study(running):
    assert running.link.startswith("http://127.0.0.1:")
    process = psutil.Process(running.pid)
    # psutil 6 renamed this method.
    sockets = sockets_of(process)
    assert [s.laddr.ip for s in sockets if s.status == "LISTEN"] == ["127.0.0.1"]
    assert "I agree" in running.http.get(running.link).text
    for query, kind, practice in [("", "2afc", 4), ("?study=jnd", "jnd", 10)]:
        study = running.http.get(f"/api/study{query}").json()
        assert (study["kind"], len(study["practice"])) == (kind, practice)
        assert all(trial["answer"] == careful(patches_of(trial)) for trial in study["practice"])


@pytest.mark.skipif(sys.platform != "linux", reason="reads the process's memory maps")
def test_the_server_does_not_load_torch(running):
    state = join(running.http, "light", study="jnd").json()
    assert vote(running.http, state, answer="same").status_code == 200
    libraries = [Path(mapped.path).name for mapped in psutil.Process(running.pid).memory_maps()]
    assert any("sqlite" in name for name in libraries)
    assert not any("torch" in name for name in libraries)


def test_each_trial_is_answered_once_by_its_owner(running):
    http = running.http
    ada, bob = join(http, "ada").json(), join(http, "bob").json()
    after = vote(http, ada).json()
    assert after["answered"] == 1
    assert vote(http, ada).json() == after, "a retry is acknowledged and not counted"
    assert vote(http, ada, answer="right").status_code == 409
    assert vote(http, bob, trial=1).status_code == 409
    assert vote(http, bob, trial=10**30).status_code == 409
    assert vote(http, bob, answer="same").status_code == 400
    assert vote(http, bob | {"token": "guess"}).status_code == 401
    assert http.post("/api/vote", json={"trial": 0, "answer": "left"}).status_code == 401
    assert (join(http, "ada").json(), join(http, "bob").json()) == (after, bob)


def test_nothing_is_recorded_before_consent(running):
    assert join(running.http, "undecided", consent=False).json() is None
    assert "undecided" not in [person.participant for person in collect(running.root).participants]


@pytest.mark.parametrize(
    "path",
    ["docs", "openapi.json", "api/join", "index.json", "study/votes.sqlite", "%2e%2e/routes.py"],
)
def test_nothing_else_is_served(running, path):
    assert running.http.get(f"/{path}").status_code == 404


def test_malformed_and_oversized_requests(running):
    http, as_json = running.http, {"Content-Type": "application/json"}
    assert join(http, "x" * 5000).status_code == 413
    assert (
        http.post("/api/join", content=iter([b" " * 3000] * 2), headers=as_json).status_code == 413
    )
    assert join(http, "ada", study="3afc").status_code == 404
    for name in ("", "x" * 201, "a\nb"):
        assert join(http, name).json()["detail"].startswith("participant: ")
    for path, body in [
        ("join", b"{"),
        ("join", b"[]"),
        ("join", b"\xff"),
        ("join", b'{"participant": "\\ud800", "consent": true}'),
        ("vote", b'{"trial": 0, "answer": "left", "response_ms": NaN}'),
    ]:
        assert http.post(f"/api/{path}", content=body, headers=as_json).status_code == 400


def test_the_examples_in_the_manual(dataset):
    manual = (Path(__file__).parents[2] / "docs" / "study.md").read_text(encoding="utf-8")
    examples = dict(re.findall(r"```(\w+)\n(.*?)```", manual, re.DOTALL))
    with site(dataset, tomllib.loads(examples["toml"])) as url:
        exec(examples["python"].replace("http://127.0.0.1:8000", url), names := {})
    assert names["state"]["completion"]["code"] == "C1A2B3"
    collect(dataset, labels="model:scripted")
    labels = Store(dataset).rows(TRIPLETS, "model:scripted").table["label"]
    assert np.array_equal(labels, expected(TRIPLETS, 12))


def test_a_second_server_is_refused(running):
    with pytest.raises(bapps.BappsError, match="served already"):
        bapps.study.serve(running.root, port=0)
    with pytest.raises(bapps.BappsError, match="another --port"):
        bapps.study.serve(running.root, port=running.http.base_url.port)


def test_the_command_prints_prolifics_link_and_says_when_the_study_is_complete(dataset, tmp_path):
    listed = [f"{TRIPLETS}/00000{row}" for row in (1, 4, 7)]
    (tmp_path / "rows.txt").write_text("\n".join(listed))
    options = ("--rows", tmp_path / "rows.txt", "--budget", 2, "--votes", 1)
    with server(dataset, *options, settings="public_url = 'https://example.org/s/'") as process:
        assert process.stdout.readline().split()[-1] == (
            "https://example.org/s/?study=2afc&PROLIFIC_PID={{%PROLIFIC_PID%}}"
            "&STUDY_ID={{%STUDY_ID%}}&SESSION_ID={{%SESSION_ID%}}"
        )
        assert any("Votes: 0 in (0%), 2 to go" in line for line in process.stderr)
        with httpx.Client(base_url=process.url, timeout=None) as http:
            state = join(http, "ada").json()
            while trial := state["trial"]:
                state = vote(http, state, answer=careful(patches_of(trial))).json()
        assert "The study is complete.\n" in process.stderr
        process.terminate()
        assert process.wait() == 0
    assert [path.name for path in (dataset / "study").iterdir()] == ["votes.sqlite"]
    collect(dataset)
    assert set(Store(dataset).rows(TRIPLETS).labelled().ids()) < set(listed)


def test_rate_limits_count_by_session_and_otherwise_by_address(dataset, monkeypatch):
    monkeypatch.setattr("bapps.study.routes._RATE_SECONDS", float("inf"))
    settings = {"joins_per_minute": 2, "requests_per_minute": 5}
    with site(dataset, settings) as url, httpx.Client(base_url=url, timeout=None) as http:
        joins = [join(http, name) for name in "abc"]
        assert [reply.status_code for reply in joins] == [200, 200, 429]
        assert [http.get("/").status_code for _ in range(3)] == [200, 200, 429]
        assert [vote(http, joins[0].json()).status_code for _ in range(6)] == [200] * 5 + [429]
        assert vote(http, joins[1].json()).status_code == 200


def test_a_vote_that_cannot_be_saved_is_not_acknowledged(start):
    study = start()
    with (
        serving.listen("127.0.0.1", 0) as listener,
        serving.running(study.sessions, listener) as live,
        httpx.Client(base_url=live.url, timeout=None) as http,
    ):
        state = join(http, "ada").json()
        study.db.execute("PRAGMA query_only = ON")
        assert vote(http, state).status_code == 503
        study.db.execute("PRAGMA query_only = OFF")
        assert vote(http, state, trial=1).status_code == 409
        assert vote(http, state).json()["answered"] == 1


def test_a_commit_waits_for_the_disk(dataset):
    with open_database(dataset) as db:
        assert db.execute("PRAGMA synchronous").fetchone()[0] == 2  # FULL


def test_a_rate_limit_lifts_after_a_minute():
    now = [0]
    limit = RateLimit(1, lambda: now[0])
    assert [limit.allows("a"), limit.allows("a"), limit.allows("b")] == [True, False, True]
    now[0] = 60
    assert limit.allows("a")


def test_subsets_that_came_with_labels_are_left_out(make_store, tmp_path):
    subsets = shown_rows(4, size=16)
    subsets[TRIPLETS]["judge"] = np.zeros(4)
    with site(make_store(tmp_path / "data", subsets).root) as url:
        assert httpx.get(f"{url}/api/study", timeout=None).json()["kind"] == "jnd"
        assert httpx.get(f"{url}/api/study?study=2afc", timeout=None).status_code == 404
