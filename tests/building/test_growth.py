import shutil
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bapps
from bapps.building.planning import tasks_of
from bapps.store.folder import Store
from bapps.store.labels import HUMAN, Labels
from bapps.store.record import Design, Record, Round, Segment
from tests.building.conftest import contents, photos_by_split, write_photos

pytestmark = pytest.mark.usefixtures("in_process")

VAL = "2afc/val/traditional"
NEW_SUBSET = '[subsets."2afc/val/jpeg"]\nrows = 7\ndistortion = "jpeg"\n'


@pytest.fixture
def copy(built, tmp_path):
    return shutil.copytree(built.root, tmp_path / "copy")


def test_growing_equals_building_at_once(built, manifest, photos, tmp_path):
    bapps.build(manifest, tmp_path, photos=photos, scale=0.07, only="2afc/*", workers=1)
    grown = bapps.build(manifest, tmp_path, photos=photos, workers=1)
    assert grown.index.fingerprint == built.index.fingerprint


def test_extensions_keep_rows_labels_and_splits_and_regenerate(
    built, copy, manifest, tmp_path, cli
):
    Store(copy).write_labels(
        HUMAN, VAL, Labels(np.array([b"000004"]), np.ones(1), np.ones(1), "test data")
    )
    more = write_photos(tmp_path / "more", range(15))
    (tmp_path / "m.toml").write_text(manifest.read_text() + NEW_SUBSET)
    grown = bapps.build(tmp_path / "m.toml", copy, photos=more, scale=1.5, workers=1)

    before, after = contents(built.root), contents(copy)
    assert len(after) == 90 + 45 + 30 + 10
    assert {row: after[row] for row in before} == before
    assert grown.rows(VAL).labelled().ids([0]) == [f"{VAL}/000004"]
    old, new = photos_by_split(built.root), photos_by_split(copy)
    assert old["train"] < new["train"] and old["val"] < new["val"]
    assert (len(new["train"]), len(new["val"]), new["train"] & new["val"]) == (10, 5, set())
    cli("verify", copy, "--replay", "--photos", more, "--workers", 1)

    for path in sorted(more.iterdir()):
        path.rename(more / f"renamed-{path.name[::-1]}.png")
    again = bapps.build(copy / "index.json", tmp_path / "again", photos=more, workers=1)
    assert again.index.fingerprint == grown.index.fingerprint
    (more / "renamed-gnp.21.png").unlink()
    with pytest.raises(bapps.BappsError, match=r"missing or changed: 12\.png"):
        bapps.build(copy, tmp_path / "lacking", photos=more, workers=1)


def test_an_imported_dataset_takes_generated_subsets(manifest, photos, shared, tmp_path, cli):
    cli("import", shared / "data" / "bapps-sample", "-o", tmp_path)
    before = contents(tmp_path)
    with pytest.raises(bapps.BappsError, match=f"imported subset {VAL}"):
        bapps.build(manifest, tmp_path, photos=photos, workers=1)
    store = bapps.build(manifest, tmp_path, photos=photos, only="2afc/train/*", workers=1)
    assert contents(tmp_path, "2afc/val") == before
    assert (len(store.rows("2afc/train")), len(store.rows("2afc/val").labelled())) == (60, 24)


def test_changed_settings_are_refused_with_what_differs(built, copy, manifest, photos, tmp_path):
    with pytest.raises(bapps.BappsError, match="seed was 0, and is now 5"):
        bapps.build(manifest, copy, photos=photos, seed=5)
    (tmp_path / "m.toml").write_text(manifest.read_text().replace('"traditional_jnd"', '"jpeg"'))
    with pytest.raises(bapps.BappsError, match=r'jnd/val/traditional.distortion was .* now "jpeg"'):
        bapps.build(tmp_path / "m.toml", copy, photos=photos)
    assert contents(copy) == contents(built.root)


def test_a_rerun_rebuilds_a_damaged_shard_and_no_other(built, copy, manifest, photos, cli):
    damaged, *others = sorted(copy.rglob("*.h5"))
    damaged.write_bytes(damaged.read_bytes().replace(b"\x80", b"\x81"))
    assert f"{damaged} was altered" in cli("verify", copy, fails=True).stdout
    inodes = [path.stat().st_ino for path in others]
    bapps.build(manifest, copy, photos=photos, workers=1)
    assert [path.stat().st_ino for path in others] == inodes
    assert (copy / "index.json").read_text() == (built.root / "index.json").read_text()
    cli("verify", copy)


def record_of(start, stop, slots, offset):
    segment = Segment(subset=VAL, start=start, stop=stop, slots=slots, offset=offset)
    designs = {VAL: Design(pool="val", size=64, margin=0)}
    return Record(seed=0, designs=designs, rounds=[Round(segments=[segment], libraries={})])


@given(st.integers(0, 999), st.integers(1, 9999), st.integers(1, 3000), st.integers(0, 50))
def test_tasks_cover_each_row_once(start, count, slots, offset):
    record = record_of(start, start + count, slots, offset)
    (segment,) = record.segments()
    rows = [row for task in tasks_of(record) for run in task.rows(segment) for row in run]
    assert sorted(rows) == list(range(start, start + count))


def test_planning_100_million_rows_holds_no_state_for_each():
    record = record_of(0, 10**8, 5000, 0)
    (segment,) = record.segments()
    tracemalloc.start()
    planned = sum(len(run) for task in tasks_of(record) for run in task.rows(segment))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert planned == 10**8
    assert peak < 10**6


def test_a_lost_shard_of_an_imported_export_is_rebuilt(built, manifest, photos, tmp_path):
    store = bapps.import_dataset(bapps.export(built, tmp_path / "export"), tmp_path / "out")
    (imported,) = store.index.subsets[VAL].shards
    grown = bapps.build(manifest, store, photos=photos, scale=1.2)
    grown.write_labels(HUMAN, VAL, Labels(np.array([b"000004"]), np.ones(1), np.ones(1), "test"))
    (store.root / imported.path).unlink()
    repaired = bapps.build(manifest, store, photos=photos, scale=1.2)
    assert repaired.index.fingerprint == grown.index.fingerprint
    assert repaired.rows(VAL).labelled().ids() == [f"{VAL}/000004"]
    assert bapps.verify(repaired)


def test_a_record_regenerates_in_any_steps(copy, manifest, tmp_path):
    more = write_photos(tmp_path / "more", range(12))
    original = bapps.build(manifest, copy, photos=more, scale=1.5)
    for options in ({"only": VAL, "scale": 0.3}, {"only": "jnd"}, {}):
        again = bapps.build(original, tmp_path / "again", photos=more, **options)
    assert again.index.fingerprint == original.index.fingerprint
