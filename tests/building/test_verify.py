import json
import shutil

import h5py
import numpy as np
import pytest

from bapps._support.files import xxh128_of
from bapps.building.checks import check_store
from bapps.store.folder import Store
from bapps.store.index import write_index
from bapps.store.labels import Labels, write_labels

TRAIN, VAL = "2afc/train/traditional", "2afc/val/traditional"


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
    labels = Labels(np.array([b"999"]), np.ones(1), np.ones(1), "test data", None, np.array(["0"]))
    write_labels(store.root, "human", VAL, labels)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (other_pixels, "other rows than the fingerprint counts"),
        (other_shape, "no column p1 of shape"),
        (a_photo_of_train, "leakage: one photo serves train"),
        (a_copy_in_train, "is a copy of"),
        (a_label_of_no_row, "there is no row 999"),
    ],
)
def test_faults_are_found_even_where_the_file_hash_is_right(built, tmp_path, spoil, message):
    store = Store(shutil.copytree(built.root, tmp_path / "copy"))
    assert check_store(store) == []
    shard = store.index.subsets[VAL].shards[0]
    path = store.root / shard.path
    with h5py.File(path, "r+") as file:
        spoil(file, store)
    shard.xxh128, shard.bytes = xxh128_of(path), path.stat().st_size
    write_index(store.root / "index.json", store.index)
    assert message in check_store(Store(store.root))[0]
