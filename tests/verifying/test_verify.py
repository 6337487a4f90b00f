import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

import bapps
from bapps._support.files import xxh128_of
from bapps.store.folder import Store
from bapps.store.index import write_index
from bapps.store.labels import Labels, label_path
from generators import read_zoo
from tests.building.conftest import manifest_of

pytestmark = pytest.mark.usefixtures("in_process")

TRAIN, VAL = "2afc/train/traditional", "2afc/val/traditional"
JUDGED_IN_VERSION_1 = Path(__file__).parents[1] / "store/version_1_judged/dataset"


def other_pixels(file, store):
    file["p0"][0] = 0


def other_shape(file, store):
    file["p2"] = file.pop("p1")[:, :8]
    file.move("p2", "p1")


def a_photo_of_train(file, store):
    file["provenance"][0] = json.dumps(store.rows(TRAIN).provenance([0])[0])


def a_copy_in_train(file, store):
    pools = store.index.record.pools
    pools["train"].sources[0].signature = pools["val"].sources[0].signature


def a_label_of_no_row(file, store):
    with h5py.File(label_path(store.root, "human", VAL), "r+") as labels:
        labels["name"][0] = b"999999"


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (other_pixels, "other rows than the fingerprint counts"),
        (other_shape, "no column p1 of shape"),
        (a_photo_of_train, "leakage: one scene serves train"),
        (a_copy_in_train, "leakage: one scene serves train"),
        (a_label_of_no_row, "there is no row 999999"),
    ],
)
def test_faults_are_found_even_where_the_file_hash_is_right(built, tmp_path, spoil, message):
    store = Store(shutil.copytree(built.root, tmp_path / "copy"))
    store.write_labels("human", VAL, Labels(np.array([b"000001"]), np.ones(1), np.ones(1), "test"))
    sound = bapps.verify(store)
    assert sound
    assert (len(sound.sound), sound.unchecked) == (3, [])
    shard = store.index.subsets[VAL].shards[0]
    path = store.root / shard.path
    with h5py.File(path, "r+") as file:
        spoil(file, store)
    shard.xxh128, shard.bytes = xxh128_of(path), path.stat().st_size
    write_index(store.root / "index.json", store.index)
    spoilt = bapps.verify(store.root)
    assert not spoilt
    assert message in spoilt.faults[0]
    assert f"FAULT: {spoilt.faults[0]}" in repr(spoilt)
    assert len(spoilt.sound) < 3


def test_imported_rows_in_two_splits_are_named(make_store, tmp_path):
    patches = np.random.default_rng(0).integers(0, 256, (9, 8, 8, 3), np.uint8)
    train = {"ref": patches[[0, 1]], "p0": patches[[2, 3]], "p1": patches[[4, 5]]}

    def verified(name, *val):
        columns = {column: patches[[n]] for column, n in zip(train, val, strict=True)}
        return bapps.verify(make_store(tmp_path / name, {TRAIN: train, VAL: columns}))

    assert verified("swapped", 1, 5, 3).faults == [
        f"leakage: one row serves train (as {TRAIN}/000001) and val (as {VAL}/000000)"
    ]
    assert "1 references serve two splits" in verified("reference", 1, 6, 7).warnings[0]
    apart = verified("apart", 8, 6, 7)
    assert (apart.faults, apart.warnings) == ([], [])
    assert "3 rows that name no photo" in apart.unchecked[0]
    assert "photo" not in " ".join(apart.sound)


def test_cut_and_missing_weights_are_named_and_a_build_restores_them(photos, tmp_path):
    (tmp_path / "zoo").mkdir()
    shipped = min(read_zoo(), key=lambda generator: generator.path.stat().st_size).path
    weights = shipped.read_bytes()
    (tmp_path / "zoo/mine.safetensors").write_bytes(weights[:-1] + bytes([weights[-1] ^ 1]))
    mine = {"chain": [{"name": "cnn", "zoo": tmp_path / "zoo"}, "gaussian_noise"]}
    manifest = {"size": 16, "subsets": {VAL: {"rows": 2, "distortion": mine}}}
    store = bapps.build(manifest, tmp_path / "out", photos=photos)
    (kept,) = store.root.glob("weights/*")
    kept.write_bytes(weights[:100])
    assert bapps.verify(store).faults == [f"the weights {kept} are cut short or altered"]
    kept.unlink()
    assert "are missing" in bapps.verify(store).faults[0]
    assert "weights/" in bapps.verify(bapps.build(manifest, store.root, photos=photos)).sound[1]


def test_scenes_of_an_export_are_compared_only_with_its_photos(built, photos, tmp_path):
    store = bapps.import_dataset(bapps.export(built, tmp_path / "export"), tmp_path / "imported")
    assert "give them with --photos" in bapps.verify(store).unchecked[0]
    assert "burst" not in " ".join(bapps.verify(store).sound)
    compared = bapps.verify(store, photos=photos)
    assert (compared.faults, compared.unchecked) == ([], [])
    assert "burst" in compared.sound[-1]


def test_what_version_1_cannot_show_is_not_claimed():
    result = bapps.verify(JUDGED_IN_VERSION_1)
    assert result
    assert "these pixels" not in " ".join(result.sound)
    assert len(result.unchecked) == 3


def test_votes_on_other_pixels_are_a_fault(photos, tmp_path):
    judged, other = (
        bapps.build(manifest_of({VAL: 2}), tmp_path / str(seed), photos=photos, seed=seed)
        for seed in (0, 1)
    )
    (tmp_path / "votes.csv").write_text(f"observer,scene,choice\nscript,{VAL}/000000,p0\n")
    bapps.study.collect(judged, imports=tmp_path / "votes.csv")
    assert "the votes were given on these pixels" in bapps.verify(judged).sound
    shutil.copytree(judged.root / "study", other.root / "study")
    assert "on other pixels" in bapps.verify(other).faults[0]
