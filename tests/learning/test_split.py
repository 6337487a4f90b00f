from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from skimage import data

import bapps
from bapps import BappsError
from bapps.evaluation.labelling import label
from bapps.learning.split import labelled_split, unlabelled_split
from bapps.store import views
from bapps.store.labels import HUMAN, Labels
from tests.triplets import built


@pytest.fixture
def store(tmp_path, make_store, judged, make_triplets):
    subsets = {name: judged(10, seed) for seed, name in enumerate(["2afc/train/a", "2afc/val/a"])}
    subsets |= {"2afc/val/b": judged(10, 2), "2afc/test/a": judged(10, 3)}
    return make_store(tmp_path, subsets | {"2afc/train/unjudged": make_triplets(5)})


def test_splits_decide_and_only_labelled_rows_count(store):
    names = np.array([b"000001", b"000004"])
    store.write_labels(
        HUMAN, "2afc/train/a", Labels(names, np.ones(2), np.zeros(2, int), "test data")
    )
    split = labelled_split(store)
    assert split.training.parts[0].ids() == ["2afc/train/a/000001", "2afc/train/a/000004"]
    assert split.held_out.describe()["subsets"] == ["2afc/val/a", "2afc/val/b"]


def test_subsets_can_be_named(store):
    split = labelled_split(store, only="2afc/val", held_out="*/test/*")
    assert (len(split.training), split.held_out.describe()["subsets"]) == (20, ["2afc/test/a"])
    with pytest.raises(BappsError, match="both trained on and held out"):
        labelled_split(store, only="2afc/val", held_out="2afc/val/b")
    with pytest.raises(BappsError, match="none to train on"):
        labelled_split(store, held_out="*")
    with pytest.raises(BappsError, match="no row of 2afc/train/unjudged"):
        labelled_split(store, only="*/unjudged")


def test_copies_of_a_photo_are_held_out_together(tmp_path):
    split = unlabelled_split(built(tmp_path, 48, '"jpeg"', suffixes=("bmp", "jpg")))
    seen, unseen = (
        {Path(name).stem for name in bapps.Dataset(rows.parts[0]).to_pandas().photo}
        for rows in split[:2]
    )
    assert (len(split.training), len(split.held_out), split.held_out_by) == (40, 8, "scene")
    assert not seen & unseen
    of_one_scene = unlabelled_split(bapps.Dataset(split.held_out.parts[0]))
    assert (len(of_one_scene.held_out), of_one_scene.held_out_by) == (2, "reference patch")


def test_without_provenance_rows_that_share_a_reference_stay_together(tmp_path, make_store, judged):
    rows = judged(5)
    split = labelled_split(make_store(tmp_path, {"2afc/val/a": rows, "2afc/val/b": rows}))
    assert len(split.held_out) == 2
    assert len({part.table["name"][0] for part in split.held_out.parts}) == 1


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


def test_each_of_several_datasets_gives_training_rows(small, tmp_path, make_store, judged):
    other = make_store(tmp_path, {"2afc/val/mix": judged(10, seed=7)})
    split = labelled_split([small, other])
    assert [[len(part) for part in rows.parts] for rows in split[:2]] == [[24, 8], [12, 2]]
    first, second = (part.pixels([1])["p1"][0] for part in split.training.parts)
    read = split.training.read([25, 1])[2].permute(0, 2, 3, 1)
    np.testing.assert_array_equal(read, [second, first])


@pytest.mark.parametrize("suffix", ["png", "jpg"], ids=["the same files", "copies of them"])
def test_no_scene_is_on_both_sides_across_datasets(tmp_path, suffix):
    names = ["astronaut", "chelsea", "coffee", "rocket"]

    def build(name, suffix, val):
        photos = {split: tmp_path / name / split for split in ("train", "val")}
        for photo in names:
            folder = photos["val" if photo in val else "train"]
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(getattr(data, photo)()[::2, ::2]).save(folder / f"{photo}.{suffix}")
        subset = {"rows": 12, "size": 32, "distortion": "jpeg"}
        manifest = {"subsets": {f"2afc/{split}/a": subset for split in photos}}
        return bapps.build(manifest, tmp_path / name / "rows", photos=photos, workers=1)

    first = build("first", "png", names[:1])
    seen, unseen = (
        {Path(photo).stem for part in rows.parts for photo in bapps.Dataset(part).to_pandas().photo}
        for rows in unlabelled_split([first, build("second", suffix, names[1:2])])[:2]
    )
    assert (seen, unseen) == (set(names[2:]), set(names[:2]))
    with pytest.raises(BappsError, match="every training row shows a scene"):
        unlabelled_split([first, build("reversed", suffix, names[1:])])


def test_selections_of_one_dataset_are_split_together(small):
    selections = [bapps.load(small, "2afc/train").select(range(5)), bapps.load(small, "2afc/val")]
    assert [len(rows) for rows in labelled_split(selections)[:2]] == [5, 12]


def test_a_row_that_is_trained_on_is_not_held_out(tmp_path, make_store, judged):
    rows = judged(10)
    subsets = {"2afc/train/a": {key: rows[key][:6] for key in rows}, "2afc/val/a": rows}
    assert len(labelled_split(make_store(tmp_path, subsets)).held_out) == 4


def test_native_rows_join_published_ones_in_their_view(small, tmp_path, make_store, judged):
    official = make_store(tmp_path, {"2afc/train/a": judged(5, seed=8)})
    official.index.subsets["2afc/train/a"].view = views.PUBLISHED
    split = labelled_split([small, official])
    assert split.describe()["view"] == "published"
    native, published = (part.pixels([0])["p0"][0] for part in split.training.parts)
    enlarged = Image.fromarray(views.enlarge(native, 4 * len(native)))
    expected = [np.array(enlarged.resize(native.shape[:2], Image.Resampling.BILINEAR)), published]
    np.testing.assert_array_equal(split.training.read([0, 24])[1].permute(0, 2, 3, 1), expected)


def test_patches_of_two_sizes_are_refused(small, tmp_path, make_store, make_triplets):
    other = make_store(tmp_path, {"2afc/val/b": make_triplets(5, size=16)})
    with pytest.raises(BappsError, match="32 px and 2afc/val/b of 16 px"):
        unlabelled_split([small, other])
