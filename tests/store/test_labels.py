"""Labels belong to pixels, whatever happens to the folder around them."""

import shutil

import h5py
import numpy as np
import pytest
import xxhash

import bapps
from bapps import BappsError
from bapps.store.folder import Store
from bapps.store.labels import HUMAN, Labels, label_path, read_labels
from tests.formats.layouts import snapshot

VAL = "2afc/val/mine"


def rows(seed, count=4, **label):
    pixels = np.random.default_rng(seed).integers(0, 256, (count, 3, 8, 8, 3), np.uint8)
    return [{"ref": ref, "p0": p0, "p1": p1, **label} for ref, p0, p1 in pixels]


@pytest.fixture
def judged(tmp_path):
    return bapps.write(tmp_path / "a", VAL, rows(0, judge=1))


def copy_another_over(store):
    other = bapps.write(store.root.with_name("b"), VAL, rows(1))
    for old, new in zip(*(s.index.shard_paths() for s in (store, other)), strict=True):
        shutil.copyfile(other.root / new, store.root / old)
    shutil.copytree(other, store, dirs_exist_ok=True)


def test_a_rows_hash_is_that_of_its_patches(judged):
    joined = (b"".join(patch.tobytes() for patch in row.values()) for row in rows(0))
    assert read_labels(judged.root, HUMAN, VAL).pixels.tolist() == [
        xxhash.xxh3_64_hexdigest(data) for data in joined
    ]


def test_labels_of_other_pixels_are_refused_everywhere_and_kept(judged, tmp_path):
    copy_another_over(judged)
    before = snapshot(judged.root / "labels")
    nothing = Labels(np.array([], bytes), np.ones(0), np.ones(0), "test data")
    for attempt in (
        lambda: bapps.load(judged.root),
        lambda: bapps.export(judged.root, tmp_path / "export"),
        lambda: Store(judged.root).write_labels(HUMAN, VAL, nothing),
        lambda: bapps.write(judged.root, VAL, rows(1, count=5, judge=1)),
    ):
        with pytest.raises(BappsError, match=rf"other pixels than 4 rows .* {VAL}/000000"):
            attempt()
    assert snapshot(judged.root / "labels") == before
    assert "other pixels" in bapps.verify(judged.root).faults[0]


@pytest.mark.parametrize("read_before", [False, True])
def test_an_open_dataset_refuses_to_read_what_replaced_it(judged, read_before):
    dataset = bapps.load(judged)
    if read_before:
        dataset[0]
    copy_another_over(judged)
    for read in (lambda: dataset[0], dataset.show, dataset.to_pandas):
        with pytest.raises(BappsError, match="changed after it was opened"):
            read()


def test_extending_and_repairing_keep_labels_valid(judged):
    dataset = bapps.load(judged)
    grown = bapps.write(judged, VAL, rows(0, count=6))
    assert dataset[:]["judge"].tolist() == [1] * 4
    (grown.root / min(grown.index.shard_paths())).unlink()
    assert bapps.write(judged, VAL, rows(0, count=6)).outcomes == {VAL: "repaired"}
    assert bapps.load(judged.root).labelled()[:]["judge"].tolist() == [1] * 4


def test_version_1_labels_are_bound_by_the_next_write(judged):
    with h5py.File(label_path(judged.root, HUMAN, VAL), "r+") as file:
        file.attrs["format_version"] = 1
        del file["pixels"], file["shards"], file["choice"]
    assert bapps.load(judged)[:]["judge"].tolist() == [1] * 4
    bapps.write(judged, VAL, rows(0))
    copy_another_over(judged)
    with pytest.raises(BappsError, match="other pixels"):
        bapps.load(judged.root)


def test_an_exported_patch_that_was_edited_cannot_keep_its_label(judged, tmp_path):
    folder = bapps.export(judged, tmp_path / "export", "folders").root / VAL
    shutil.copyfile(folder / "p0/000002.png", folder / "p1/000002.png")
    with pytest.raises(BappsError, match=rf"other pixels than 1 rows .* {VAL}/000002"):
        bapps.import_dataset(tmp_path / "export", tmp_path / "back")
    assert not (tmp_path / "back").exists()
