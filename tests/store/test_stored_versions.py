"""Datasets as earlier releases wrote them. These folders are never written again."""

import json
import shutil
from pathlib import Path

import pytest
from skimage import data

import bapps
from bapps.learning.checkpoint import read_record
from bapps.store.folder import Store
from bapps.store.labels import read_labels

VERSION_1 = Path(__file__).parent / "version_1"
SCRIPTED = "model:scripted"


def test_version_1_opens_whole():
    assert bapps.verify(VERSION_1).faults == []
    triplets = bapps.load(VERSION_1, "2afc/val/mix", labels="model:l2")
    left, top, right, bottom = triplets.provenance(5)["box"]
    assert (
        triplets[5]["ref"].permute(1, 2, 0).numpy() == data.chelsea()[top:bottom, left:right]
    ).all()
    errors = [bapps.metric("l2")(triplets[:]["ref"], triplets[:][side]) for side in ("p0", "p1")]
    assert ((triplets[:]["judge"] > 0.5) == (errors[1] < errors[0])).all()


def test_version_1_regenerates(tmp_path):
    (tmp_path / "photos").mkdir()
    shutil.copy(Path(data.__file__).with_name("chelsea.png"), tmp_path / "photos")
    again = bapps.build(VERSION_1, tmp_path / "out", photos=tmp_path / "photos", workers=1)
    assert again.index.fingerprint == Store(VERSION_1).index.fingerprint


@pytest.fixture
def judged(tmp_path):
    """A dataset with scripted votes, its exports, and a metric trained on it; and its photos."""
    (tmp_path / "photos").mkdir()
    for name in ("chelsea.png", "coffee.png"):
        shutil.copy(Path(data.__file__).with_name(name), tmp_path / "photos")
    shutil.copytree(VERSION_1.with_name("version_1_judged"), tmp_path, dirs_exist_ok=True)
    return tmp_path


def scripted_labels(source):
    return bapps.load(source, "2afc/val", labels=SCRIPTED).labelled()[:]["judge"].tolist()


@pytest.mark.parametrize("form", ["dataset", "parquet", "folders"])
def test_version_1_labels_open_and_the_rows_replay_and_extend(judged, form):
    out, photos = judged / form, judged / "photos"
    assert scripted_labels(out) == [0, 0.5, 1, 0]
    if form != "dataset":
        out = bapps.import_dataset(out, judged / "imported").root
    before = bapps.load(out).rows.hashes()
    grown = bapps.build(judged / "manifest.toml", out, photos=photos, scale=2, workers=1)
    assert len(bapps.load(grown)) == 20
    assert set(before) < set(bapps.load(grown).rows.hashes())
    assert scripted_labels(grown) == [0, 0.5, 1, 0]
    assert read_labels(out, SCRIPTED, "2afc/val/mix").pixels is not None
    assert not bapps.verify(grown, replay=True, photos=photos, workers=1).faults


def test_a_version_1_export_regenerates(judged):
    manifest = judged / "parquet/manifest.json"
    again = bapps.build(manifest, judged / "again", photos=judged / "photos", workers=1)
    assert again.index.fingerprint == Store(judged / "dataset").index.fingerprint


def test_version_1_votes_give_the_same_labels_again(judged, cli):
    shutil.rmtree(judged / "dataset/labels")
    cli("study", "collect", judged / "dataset", "--labels", SCRIPTED)
    assert scripted_labels(judged / "dataset") == [0, 0.5, 1, 0]


def test_a_version_1_metric_gives_the_score_that_it_was_saved_with(judged):
    path, rows = judged / "metric.safetensors", bapps.load(judged / "dataset", "2afc/val")[:]
    d0, d1 = bapps.metric(path).triplet(rows["ref"], rows["p0"], rows["p1"])
    assert bapps.score_2afc(d0, d1, [0, 0.5, 1, 0]) == read_record(path)["curve"][-1]["score"]


@pytest.mark.parametrize("form", ["dataset", "parquet", "folders"])
def test_version_2_opens_whole_and_is_extended_and_labelled(tmp_path, monkeypatch, form):
    monkeypatch.setenv("BAPPS_CACHE", str(tmp_path / "cache"))
    shutil.copytree(VERSION_1.with_name("version_2"), tmp_path, dirs_exist_ok=True)
    (photos := tmp_path / "photos").mkdir()
    shutil.copy(Path(data.__file__).with_name("chelsea.png"), photos)
    stored = json.loads((tmp_path / "dataset/index.json").read_text())
    out = tmp_path / form
    assert stored["format_version"] == 2
    assert bapps.info(out)["fingerprint"] == stored["fingerprint"]
    if form != "dataset":
        out = bapps.import_dataset(out, tmp_path / "imported").root
    by_l2 = bapps.load(out, "2afc", labels="model:l2")[:]["judge"].tolist()

    grown = bapps.build(tmp_path / "manifest.toml", out, photos=photos, scale=2, workers=1)
    wide = data.chelsea()[:8, :12]
    bapps.write(grown, "jnd/val/wide", [{"p0": wide, "p1": wide[::-1]}])
    bapps.label(out, "l2")
    labels = bapps.load(out, "2afc", labels="model:l2").labelled()[:]["judge"].tolist()
    assert (len(labels), labels[:3]) == (6, by_l2)
    pairs = bapps.load(out, "jnd/val/table", labels=SCRIPTED)
    assert pairs[:]["same"].tolist() == [0.25, 1]
    assert not bapps.verify(out, replay=True, photos=photos, workers=1).faults
