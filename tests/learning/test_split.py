import numpy as np
import pytest

import bapps
from bapps import BappsError
from bapps.evaluation.labelling import label
from bapps.learning.split import labelled_split
from bapps.store.labels import HUMAN, Labels
from bapps.store.rows import Rows


@pytest.fixture
def store(tmp_path, make_store, judged, make_triplets):
    subsets = {name: judged(10, seed) for seed, name in enumerate(["2afc/train/a", "2afc/val/a"])}
    subsets |= {"2afc/val/b": judged(10, 2), "2afc/test/a": judged(10, 3)}
    return make_store(tmp_path, subsets | {"2afc/train/unjudged": make_triplets(5)})


def test_splits_decide_and_only_labelled_rows_count(store):
    names = np.array([b"000001", b"000004"])
    store.write_labels(HUMAN, "2afc/train/a", Labels(names, np.ones(2), [0, 0], "test data"))
    split = labelled_split(store)
    assert split.training.ids(slice(None)) == ["2afc/train/a/000001", "2afc/train/a/000004"]
    assert split.held_out.subsets == ["2afc/val/a", "2afc/val/b"]


def test_subsets_can_be_named(store):
    split = labelled_split(store, subsets="2afc/val", held_out="*/test/*")
    assert (len(split.training), split.held_out.subsets) == (20, ["2afc/test/a"])
    with pytest.raises(BappsError, match="both trained on and held out"):
        labelled_split(store, subsets="2afc/val", held_out="2afc/val/b")
    with pytest.raises(BappsError, match="none to train on"):
        labelled_split(store, held_out="*")
    with pytest.raises(BappsError, match="no row of 2afc/train/unjudged"):
        labelled_split(store, subsets="*/unjudged")


def test_within_one_split_whole_photos_are_held_out(store, monkeypatch):
    def photos(rows, positions=slice(None)):
        return [{"photo_sha256": str(int(name) % 5)} for name in rows.table["name"][positions]]

    monkeypatch.setattr(Rows, "provenance", photos)
    split = labelled_split(store, subsets="2afc/val")
    seen, unseen = ({each["photo_sha256"] for each in photos(rows)} for rows in split[:2])
    assert (len(split.training), len(split.held_out), split.held_out_by) == (16, 4, "photo")
    assert not seen & unseen


def test_without_provenance_rows_that_share_a_reference_stay_together(tmp_path, make_store, judged):
    rows = judged(5)
    split = labelled_split(make_store(tmp_path, {"2afc/val/a": rows, "2afc/val/b": rows}))
    assert len(split.held_out) == 2
    assert len(set(split.held_out.table["name"])) == 1


def test_one_row_is_too_few(tmp_path, make_store, judged):
    with pytest.raises(BappsError, match="at least two references"):
        labelled_split(make_store(tmp_path, {"2afc/val/a": judged(1)}))


def test_a_models_labels_are_used_only_by_name(tmp_path, make_store, make_triplets):
    store = make_store(tmp_path, {"2afc/train/a": make_triplets(5)})
    with pytest.raises(BappsError, match="bapps study"):
        labelled_split(store)
    label(store.root, bapps.metric("l2"))
    with pytest.raises(BappsError, match="pass --labels model:l2"):
        labelled_split(store)
    assert len(labelled_split(store, "model:l2").training) == 4
