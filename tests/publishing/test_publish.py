import io
import json
import shutil
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

import bapps
from bapps import BappsError
from bapps.publishing import run
from bapps.publishing.changes import LEDGER_FILE
from bapps.publishing.run import publish
from bapps.store.folder import Store
from bapps.store.labels import Labels
from tests.hub import TOKEN, Repository
from tests.publishing.conftest import REPO, VAL, triplets

READ_WITH_DATASETS = """
import json, sys, datasets, numpy
for streaming in (False, True):
    rows = datasets.load_dataset(sys.argv[1], "2afc-cnn", split="val", streaming=streaming)
    print(json.dumps([[r["id"], r["judge"], numpy.array(r["p1"]).tolist()] for r in rows]))
"""


def data_files(repo):
    return {path for path in repo.files if path.startswith("data/")}


def download(repo, folder):
    for path, data in repo.files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(data)
    return folder


def test_what_the_command_sends_loads_with_datasets_alone(hub, store, cli):
    result = cli("publish", store.root, REPO, env=hub.environment)
    assert f"{hub.url}/datasets/{REPO} (private)" in result.stdout
    assert hub.repositories[REPO].private

    command = [sys.executable, "-c", READ_WITH_DATASETS, REPO]
    read = subprocess.run(command, env=hub.environment, capture_output=True, text=True, check=False)
    assert read.returncode == 0, read.stderr
    downloaded, streamed = map(json.loads, read.stdout.splitlines())
    assert downloaded == streamed
    ids, judge, p1 = zip(*downloaded, strict=True)
    assert list(ids) == [f"{VAL}/{row:06d}" for row in range(6)]
    assert judge == pytest.approx(np.arange(6) / 5)
    assert np.array_equal(p1, triplets(6)["p1"])


def test_bapps_loads_one_subset_of_a_published_dataset_and_follows_it(hub, store, make_store):
    publish(store.root, REPO)
    loaded, local = (bapps.load(at, VAL)[:] for at in (f"hf://datasets/{REPO}", store.root))
    assert loaded.pop("id") == local.pop("id")
    assert loaded.keys() == local.keys()
    assert all(loaded[column].equal(local[column]) for column in local)
    assert not hub.received("GET */data/jnd*")

    publish(make_store(store.root.with_name("more"), {VAL: triplets(9)}).root, REPO)
    assert len(bapps.load(f"hf://datasets/{REPO}", VAL)) == 9


def test_an_unchanged_dataset_makes_no_commit_even_from_another_folder(hub, store):
    publish(store.root, REPO, license="MIT", hdf5=True)
    outcome = publish(shutil.copytree(store.root, store.root.with_name("copy")), REPO)
    assert "up to date" in str(outcome)
    assert len(hub.received("POST */commit/*")) == 1
    assert b"license: mit" in hub.repositories[REPO].files["README.md"]


def test_a_new_subset_is_sent_alone_and_a_dropped_one_leaves_nothing(hub, store, make_store):
    publish(store.root, REPO, hdf5=True)
    repo = hub.repositories[REPO]
    repo.files |= {"notes.txt": b"mine", "data/extra.parquet": b"mine too"}
    other = {VAL: triplets(6, judge=np.arange(6) / 5), "2afc/train/cnn": triplets(3, seed=2)}
    publish(make_store(store.root.with_name("other"), other, shard_rows=4).root, REPO)
    assert not [path for path in repo.commits[-1] if "2afc-cnn/val" in path or VAL in path]
    assert not [path for path in repo.files if "jnd" in path]
    assert "data/2afc-cnn/train/00000.parquet" in repo.files
    assert (repo.files["notes.txt"], repo.files["data/extra.parquet"]) == (b"mine", b"mine too")


def test_hdf5_goes_on_request_and_loads_once_downloaded(hub, store, tmp_path):
    publish(store.root, REPO)
    repo = hub.repositories[REPO]
    plain = set(repo.files)
    assert not [path for path in plain if "h5" in path]
    publish(store.root, REPO, hdf5=True)
    copy = Store(download(repo, tmp_path / "copy") / "hdf5")
    assert copy.index.fingerprint == store.index.fingerprint
    assert copy.rows(VAL).table["label"] == pytest.approx(np.arange(6) / 5)
    publish(store.root, REPO, hdf5=False)
    assert set(repo.files) == plain


def test_a_dry_run_lists_what_a_real_one_sends_and_only_reads(hub, store):
    listed = str(publish(store.root, REPO, dry_run=True))
    assert {request.method for request in hub.requests} == {"GET"}
    publish(store.root, REPO)
    sent = set(hub.repositories[REPO].commits[0]) - {LEDGER_FILE}
    assert {line.split()[-1] for line in listed.splitlines() if line.startswith("send")} == sent


def test_a_public_upload_needs_a_licence_that_the_hub_knows(hub, store):
    with pytest.raises(BappsError, match="--license"):
        publish(store.root, REPO, public=True)
    assert not hub.repositories
    with pytest.raises(ValueError, match='"license" must be'):
        publish(store.root, REPO, public=True, license="whatever")
    assert not hub.received("PUT *")
    publish(store.root, REPO, public=True, license="cc-by-4.0")
    assert not hub.repositories[REPO].private


def test_a_public_repository_needs_the_flag(hub, store):
    repo = hub.repositories[REPO] = Repository(private=False)
    with pytest.raises(BappsError, match="is public: add --public"):
        publish(store.root, REPO, license="mit")
    assert not repo.commits
    assert not hub.received("PUT *")


def test_files_of_a_xet_repository_are_known_by_the_ledger_alone(hub, store, monkeypatch):
    publish(store.root, REPO)
    entry = Repository.entry

    def without_sha256(repo, path):
        listed = entry(repo, path)
        return listed | {"xetHash": "ab" * 32} if listed.pop("lfs", None) else listed

    monkeypatch.setattr(Repository, "entry", without_sha256)
    assert "up to date" in str(publish(store.root, REPO, dry_run=True))


def test_the_flag_opens_a_private_repository_unless_it_holds_others_files(hub, store):
    publish(store.root, REPO)
    repo = hub.repositories[REPO]
    repo.files["diary.txt"] = b"mine"
    with pytest.raises(BappsError, match=r"diary\.txt"):
        publish(store.root, REPO, public=True, license="mit")
    assert repo.private
    del repo.files["diary.txt"]
    publish(store.root, REPO, public=True, license="mit")
    assert not repo.private


def test_an_edited_readme_is_kept_and_the_card_goes_beside_it(hub, store, capsys):
    publish(store.root, REPO)
    repo = hub.repositories[REPO]
    edited = repo.files["README.md"] = repo.files["README.md"] + b"\nMy own words.\n"
    for _ in range(2):
        publish(store.root, REPO, license="mit")
    assert repo.files["README.md"] == edited
    assert b"license: mit" in repo.files["README.bapps.md"]
    assert "README.bapps.md" in capsys.readouterr().err
    assert len(repo.commits) == 2


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"manifest.json": b"{}"}, "manifest.json was not written by bapps"),
        ({LEDGER_FILE: b'{"format_version": 2, "files": []}'}, "upgrade bapps"),
        ({LEDGER_FILE: b"<"}, "is damaged"),
    ],
)
def test_a_repository_that_is_not_ours_to_change_is_refused(hub, store, files, message):
    repo = hub.repositories[REPO] = Repository(private=True, files=files)
    with pytest.raises(BappsError, match=message):
        publish(store.root, REPO)
    assert not repo.commits


@pytest.mark.parametrize("name", ["patches", "a/b/c", "user/two words", "user/"])
def test_a_wrong_name_is_refused_before_any_request(hub, store, name):
    with pytest.raises(ValueError, match=name):
        publish(store.root, name)
    assert not hub.requests


def test_too_many_shards_are_refused(hub, store, monkeypatch):
    monkeypatch.setattr(run, "MOST_FILES_A_FOLDER", 1)
    with pytest.raises(BappsError, match="--no-hdf5"):
        publish(store.root, REPO, hdf5=True)


@pytest.mark.parametrize("path", ["/home/someone/votes.csv", r"C:\Users\someone\votes.csv"])
def test_a_path_in_the_users_own_words_stops_the_upload(hub, store, path):
    labels = Labels(np.array([b"000000"]), np.ones(1), np.ones(1), f"votes in {path}")
    store.write_labels("pilot", VAL, labels)
    with pytest.raises(BappsError, match="would give away the path"):
        publish(store.root, REPO)
    assert not any(b"someone" in request.body for request in hub.requests)


class TestABuiltDataset:
    @pytest.fixture
    def build(self, tmp_path, kodak):
        photos = tmp_path / "someones-home" / "photos"
        photos.mkdir(parents=True)
        exif = Image.Exif()
        exif[0x013B] = "Private Artist"
        for path in sorted(kodak.glob("*.png"))[:3]:
            Image.open(path).save(photos / f"{path.stem}.jpg", exif=exif)
        (photos / "private-notes.txt").write_text("not a photo")

        def build_rows(rows):
            manifest = photos.with_name("manifest.toml")
            manifest.write_text(f'[subsets."{VAL}"]\nrows = {rows}\ndistortion = "traditional"\n')
            return bapps.build(manifest, photos.with_name("out"), photos=photos, workers=1)

        build_rows.photos = photos
        return build_rows

    def test_nothing_private_leaves_the_machine(self, hub, build, tmp_path):
        store = build(6)
        (store.root / "study").mkdir()
        (store.root / "study" / "votes.sqlite").write_text("participant-1234")
        (store.root / "report.html").write_text("participant-1234")
        publish(store.root, REPO, hdf5=True)

        files = hub.repositories[REPO].files
        (data,) = data_files(hub.repositories[REPO])
        rows = pq.read_table(io.BytesIO(files[data])).to_pylist()
        sent = b"".join([*files.values(), *(r.body for r in hub.requests), repr(rows).encode()])
        assert b"kodim01.jpg" in sent
        for secret in (
            str(tmp_path),
            "someones",
            "Private Artist",
            "private-notes",
            TOKEN,
            "-1234",
        ):
            assert secret.encode() not in sent
        assert not Image.open(io.BytesIO(rows[0]["ref"]["bytes"])).getexif()
        assert not any("authorization" in r.headers for r in hub.received("PUT /storage/*"))

    def test_the_published_manifest_regenerates_it(self, hub, build, tmp_path):
        store = build(6)
        (store.root / "weights").mkdir()
        (store.root / "weights" / "abc.safetensors").write_bytes(b"weights")
        publish(store.root, REPO)
        copy = download(hub.repositories[REPO], tmp_path / "copy")
        assert not (copy / "weights").exists()  # No row needs it.
        again = bapps.build(copy / "manifest.json", tmp_path / "b", photos=build.photos, workers=1)
        assert again.index.fingerprint == store.index.fingerprint

    def test_added_rows_are_sent_alone(self, hub, build):
        publish(build(6).root, REPO)
        publish(build(10).root, REPO)
        repo = hub.repositories[REPO]
        sent = data_files(repo) & set(repo.commits[-1])
        assert sum(pq.read_metadata(io.BytesIO(repo.files[path])).num_rows for path in sent) == 4
        assert len(bapps.load(f"hf://datasets/{REPO}", VAL)) == 10
