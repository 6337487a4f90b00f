from collections import Counter
from pathlib import Path

import pytest
from huggingface_hub import constants

import bapps
from bapps import BappsError
from bapps.publishing.run import publish
from tests.hub import DROP, DROP_AFTER, Refusal, rate_limit
from tests.publishing.conftest import REPO, VAL, triplets

COMMIT = "POST */commit/main"
UPLOAD = "PUT /storage/*"


def assert_whole(hub, store):
    """Nothing is left to send."""
    assert not publish(store.root, REPO, dry_run=True).changes.send
    assert {"README.md", "export.json"} < set(hub.repositories[REPO].files)


def test_a_wrong_token_gets_one_line_that_does_not_show_it(hub, store, cli):
    environment = hub.environment | {"HF_TOKEN": "hf_expired"}
    result = cli("publish", store.root, REPO, env=environment, fails=True)
    (line,) = result.stderr.splitlines()
    assert "401" in line
    assert "hf auth login" in line
    assert "hf_expired" not in line
    assert len(hub.requests) == 1


def test_without_a_token_nothing_is_exported(hub, store, monkeypatch, capsys):
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(BappsError, match=r"401.*hf auth login"):
        publish(store.root, REPO)
    assert "Exporting" not in capsys.readouterr().err


@pytest.mark.parametrize("where", ["GET /api/datasets/*", "POST */create", COMMIT, "POST */batch"])
def test_a_rate_limit_is_waited_out(hub, store, waits, where):
    hub.fail(where, rate_limit(120))
    publish(store.root, REPO)
    assert 120 <= sum(waits) <= 122
    assert len(hub.received(UPLOAD)) == 3
    assert_whole(hub, store)


@pytest.mark.parametrize(("seconds", "waited"), [(30, [30]), (86_400, [])])
def test_retry_after_is_obeyed_up_to_an_hour(hub, store, waits, seconds, waited):
    hub.fail(COMMIT, Refusal(429, "Slow down", headers={"Retry-After": str(seconds)}))
    if waited:
        publish(store.root, REPO)
    else:
        with pytest.raises(BappsError, match=r"429.*again to resume"):
            publish(store.root, REPO)
    assert waits == waited


@pytest.mark.parametrize("fault", [DROP, DROP_AFTER, Refusal(503)], ids=["lost", "landed", "503"])
@pytest.mark.parametrize("where", [COMMIT, UPLOAD, "POST */create"])
def test_a_failed_request_ends_in_exactly_one_commit(hub, store, waits, where, fault):
    hub.fail(where, fault)
    publish(store.root, REPO)
    assert waits
    assert len(hub.repositories[REPO].commits) == 1
    assert_whole(hub, store)


def test_a_broken_upload_run_again_sends_only_what_is_missing(hub, store, waits):
    hub.fail(UPLOAD, None, None, Refusal(400, "The upload expired"))
    with pytest.raises(BappsError, match="again to resume"):
        publish(store.root, REPO)
    assert not hub.repositories[REPO].commits
    assert not list(Path(hub.environment["BAPPS_CACHE"]).rglob("*.parquet"))
    publish(store.root, REPO)
    assert sorted(Counter(request.path for request in hub.received(UPLOAD)).values()) == [1, 1, 2]
    assert_whole(hub, store)


def test_many_files_go_in_several_commits_which_resume(hub, make_store, tmp_path, waits):
    store = make_store(tmp_path / "many", {VAL: triplets(110)}, shard_rows=1)
    hub.fail(COMMIT, None, *[DROP] * 5)
    with pytest.raises(BappsError, match=r"could not be reached.*again to resume"):
        publish(store.root, REPO, hdf5=True)
    repo = hub.repositories[REPO]
    assert len(repo.commits) == 1
    assert "export.json" not in repo.files
    hub.requests.clear()
    publish(store.root, REPO)
    assert not hub.received(UPLOAD)
    assert len([path for path in repo.files if path.endswith(".h5")]) == 110
    assert_whole(hub, store)


def test_a_dry_run_works_without_the_hub(hub, store, waits, capsys):
    hub.fail("GET *", DROP)
    assert "README.md" in publish(store.root, REPO, dry_run=True).changes.send
    assert "could not be reached" in capsys.readouterr().err
    assert not waits


def test_a_gateways_error_page_for_the_card_is_outlasted(hub, store, waits):
    page = Refusal(502)
    page.reply = 502, b"<html>Bad Gateway</html>", {}
    hub.fail("POST */validate-yaml", page)
    publish(store.root, REPO)
    assert waits == [1]
    assert_whole(hub, store)


QUOTA = "Private repository storage limit reached"
GATE = "Access to this dataset is restricted and you are not in the authorized list"


def load(_store):
    return bapps.load(f"hf://datasets/{REPO}", VAL)


def upload(store):
    return publish(store, "user/other")


@pytest.mark.parametrize(
    ("work", "where", "refusal"),
    [
        (upload, "POST */batch", Refusal(403, QUOTA)),
        (upload, "GET /api/datasets/*", Refusal(403, GATE, "GatedRepo")),
        (load, "HEAD *", Refusal(403, GATE, "GatedRepo")),
        (load, "HEAD *.parquet", Refusal(403, QUOTA)),
    ],
)
def test_a_403_gives_the_servers_reason(hub, store, waits, work, where, refusal):
    publish(store, REPO)
    hub.fail(where, *[refusal] * 9)
    with pytest.raises(BappsError, match=rf"403 \({refusal.reply[1]['error']}\)$"):
        work(store)
    assert not waits


@pytest.mark.parametrize("status", [403, 503])
@pytest.mark.parametrize("work", [load, upload])
def test_a_failure_of_xet_is_tried_again_and_then_named(
    hub, store, waits, monkeypatch, work, status
):
    publish(store, REPO)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", False)
    hub.fail("* /xet/*", *[Refusal(status)] * 999)
    with pytest.raises(BappsError, match=rf"\(Xet\) answered {status}.*HF_HUB_DISABLE_XET=1"):
        work(store)
    assert waits == [1, 2, 4, 8]


def test_a_full_quota_is_named_although_xet_drops_the_reason(hub, store, waits, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", False)
    hub.fail("GET */xet-write-token/*", *[Refusal(403, QUOTA)] * 9)
    with pytest.raises(BappsError, match=QUOTA):
        publish(store, REPO)
    assert not waits
