import datasets
import numpy as np
import pyarrow as pa

import bapps
from bapps.formats import hf
from tests.formats.conftest import JND, TRAIN, VAL, label


def test_rows_match_the_loaders_and_stay_on_disk(store):
    patches = bapps.load(store.root, "2afc/*/cnn")
    before = pa.total_allocated_bytes()
    table = patches.to_hf()
    assert pa.total_allocated_bytes() - before < table.data.nbytes / 10
    assert table.features["ref"] == datasets.Image()
    assert len(table) == len(patches) == 7
    for theirs, ours in zip(table, patches, strict=True):
        assert (theirs["id"], theirs["judge"]) == (ours["id"], ours.get("judge"))
        for column in ("ref", "p0", "p1"):
            np.testing.assert_array_equal(theirs[column], ours[column].permute(1, 2, 0))


def test_each_selection_and_label_set_has_its_own_rows(store):
    pairs = bapps.load(store.root, JND)
    assert pairs.to_hf()["same"] == [0.25, None, 1]
    assert pairs.labelled().to_hf()["same"] == [0.25, 1]
    assert "judge" not in bapps.load(store.root, TRAIN).to_hf().features
    by_model = bapps.load(store.root, TRAIN, labels="model:l2").to_hf()[0]
    assert (by_model["judge"], by_model["label_origin"]) == (1, "model-labelled")


def test_the_cache_serves_again_until_labels_change(store, cache, monkeypatch):
    first = bapps.load(store.root, VAL).to_hf()
    with monkeypatch.context() as patch:
        patch.delattr(hf, "batches_of")
        assert bapps.load(store.root, VAL).to_hf()["id"] == first["id"]
    label(store.root, "human", VAL, {"000000": 0.5})
    assert bapps.load(store.root, VAL).to_hf()["judge"] == [0.5, None, None, None, None]
    assert len(list(cache.rglob("*.arrow"))) == 1
    assert first[0]["judge"] == 0
