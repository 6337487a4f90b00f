import shutil
from copy import deepcopy

import numpy as np
import pytest
import torch
from PIL import Image

import bapps
from bapps import BappsError
from bapps.formats import sharding
from bapps.store.labels import label_sets, read_labels
from tests.formats.conftest import JND as PUBLISHED_JND
from tests.formats.conftest import TRAIN, label
from tests.formats.layouts import contents

VAL, JND = "2afc/val/mine", "jnd/val/mine"
PIXELS = np.random.default_rng(0).integers(0, 256, (4, 3, 8, 8, 3), np.uint8)
ROWS = [{"ref": ref, "p0": p0, "p1": p1} for ref, p0, p1 in PIXELS]


def test_arrays_images_and_loaded_rows_are_stored_as_they_are(tmp_path):
    pairs = ({"p0": Image.fromarray(a), "p1": b[::-1], "same": 0.25} for _, a, b in PIXELS)
    bapps.write(tmp_path / "a", VAL, ROWS)
    store = bapps.write(tmp_path / "a", JND, pairs, labels="model:mine")
    assert np.array_equal(contents(store, VAL)["p1"], PIXELS[:, 2])
    stored = contents(store, JND, "model:mine")
    assert np.array_equal(stored["p1"], PIXELS[:, 2, ::-1])
    assert stored["label"].tolist() == [0.25] * 4
    copy = bapps.write(tmp_path / "b", JND, bapps.load(store, JND, labels="model:mine"))
    np.testing.assert_equal(contents(copy, JND, "model:mine"), stored)


def test_an_id_keeps_its_folders_and_loses_only_an_old_subset(tmp_path):
    ids = "cats/1", "dogs/1", "a/b/c/d", "2afc/train/old/e/7"
    rows = (row | {"id": name} for row, name in zip(ROWS, ids, strict=True))
    found = bapps.load(bapps.write(tmp_path, VAL, rows))[:]["id"]
    assert set(found) == {f"{VAL}/{name}" for name in ("cats/1", "dogs/1", "a/b/c/d", "e/7")}


def test_writing_again_adds_rows_and_never_replaces_any(tmp_path):
    bapps.write(tmp_path, VAL, ROWS[:2])
    assert bapps.write(tmp_path, VAL, ROWS).outcomes == {VAL: "extended"}
    with pytest.raises(BappsError, match="other pixels"):
        bapps.write(tmp_path, VAL, ROWS[::-1])
    assert np.array_equal(contents(tmp_path, VAL)["ref"], PIXELS[:, 0])


def test_rows_from_one_reused_array_fill_several_shards_and_extend_in_any_order(
    tmp_path, monkeypatch
):
    def rows(numbers):
        for number in numbers:
            patch[...] = number
            yield {"id": f"{number:02d}", "ref": patch, "p0": patch, "p1": patch.transpose(2, 0, 1)}

    monkeypatch.setattr(sharding, "SHARD_PIXELS", 3 * 8**2)
    patch = np.empty((8, 8, 3), np.uint8)
    assert len(bapps.write(tmp_path, VAL, rows(range(0, 14, 2))).index.subsets[VAL].shards) == 3
    assert bapps.write(tmp_path, VAL, rows(reversed(range(14)))).outcomes == {VAL: "extended"}
    assert bapps.write(tmp_path, VAL, rows(range(14))).outcomes == {VAL: "unchanged"}
    with pytest.raises(BappsError, match="already has a different"):
        bapps.write(tmp_path, VAL, rows(range(1, 20)))
    assert contents(tmp_path, VAL)["p1"].mean(axis=(1, 2, 3)).tolist() == list(range(14))
    assert bapps.verify(tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"p0": PIXELS[0, 0] / 255}, "row 1: p0 is float64"),
        ({"p0": torch.zeros(3, 8, 8, dtype=torch.bfloat16)}, "round it to uint8"),
        ({"p0": PIXELS[0, 0, :4]}, "row 1: p0 is 8×4 px, but the first patch is 8 px.*own subset"),
        ({"p0": PIXELS[0, 0, ..., 0]}, "a patch is RGB"),
        ({"jugde": 1}, "did you mean 'judge'"),
        ({"judge": 3}, "not a share"),
        ({"judge": "left"}, "judge must be a number"),
        ({"judge": 1, "votes": -3}, "votes is -3"),
        ({"judge": 1, "votes": 2.5}, "votes is 2.5"),
        ({"judge": 1, "votes": np.inf}, "votes is inf"),
        ({"p0": Image.new("RGBA", (8, 8))}, "partly transparent"),
        ({"p0": Image.new("I;16", (8, 8))}, "mode I;16"),
        ({"id": "000000"}, "given twice"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_written(tmp_path, change, message):
    with pytest.raises(BappsError, match=message):
        bapps.write(tmp_path / "out", VAL, [ROWS[0], ROWS[1] | change])
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("mode", ["YCbCr", "HSV", "LAB", "CMYK", "RGBA", "P"])
def test_a_pillow_image_keeps_its_colour_in_any_mode(tmp_path, mode):
    image = Image.new("RGB", (8, 8), (204, 51, 102)).convert(mode)
    stored = contents(bapps.write(tmp_path, JND, [{"p0": image, "p1": image}]), JND)
    assert np.abs(stored["p0"] - np.array([204, 51, 102])).max() <= 4


def test_a_tensor_three_pixels_wide_has_its_channels_first(tmp_path):
    patch = torch.arange(45, dtype=torch.uint8).reshape(3, 5, 3)
    assert torch.equal(
        bapps.load(bapps.write(tmp_path, JND, [{"p0": patch, "p1": patch}]))[0]["p0"], patch
    )


def unbatched(ds):
    for batch in ds.loader(2):
        yield from ({k: v[at] for k, v in batch.items()} for at in range(len(batch["id"])))


@pytest.mark.parametrize(
    "passed",
    [
        lambda ds: ds,
        list,
        unbatched,
        lambda ds: ({**row, "same": float(row.get("same", "nan"))} for row in ds),
        lambda ds: (
            {k: v.permute(1, 2, 0) if k[0] == "p" else v for k, v in r.items()} for r in ds
        ),
    ],
)
@pytest.mark.parametrize("labels", ["human", "model:l2"])
def test_loaded_rows_keep_their_origin_provenance_and_view(store, tmp_path, passed, labels):
    label(store.root, "model:l2", PUBLISHED_JND, {"000001": 0.3}, source="the metric l2")
    rows = passed(bapps.load(store, PUBLISHED_JND, labels=labels))
    copy = bapps.write(tmp_path / "copy", PUBLISHED_JND, rows)
    assert label_sets(copy.root, PUBLISHED_JND) == [labels]
    np.testing.assert_equal(contents(copy, "*", labels), contents(store, PUBLISHED_JND, labels))
    assert copy.index.subsets[PUBLISHED_JND].view == "published"
    assert len({read_labels(s.root, labels, PUBLISHED_JND).source for s in (store, copy)}) == 1


def test_a_models_labels_never_pass_for_peoples(store, tmp_path):
    ds = bapps.load(store, TRAIN, labels="model:l2")
    with pytest.raises(BappsError, match="would pass them off as people's"):
        bapps.write(tmp_path / "a", VAL, ds, labels="human")
    swapped = [r | {"p0": r["p1"], "p1": r["p0"], "judge": 1 - r["judge"]} for r in ds]
    for rows in (swapped, deepcopy(list(ds))):
        with pytest.raises(BappsError, match=r"labels='model:l2' or labels='human'"):
            bapps.write(tmp_path / "a", VAL, rows)
    judged_anew = [row | {"judge": 0.4} for row in ds]
    assert label_sets(bapps.write(tmp_path / "a", VAL, judged_anew, labels="human").root, VAL) == [
        "human"
    ]


def test_peoples_labels_are_stored_though_a_loaded_model_gave_the_same(tmp_path):
    rows = [row | {"judge": 2 / 3} for row in ROWS]
    bapps.load(bapps.write(tmp_path / "a", VAL, rows, labels="model:mine"), labels="model:mine")
    assert label_sets(bapps.write(tmp_path / "b", VAL, rows).root, VAL) == ["human"]


def test_loaded_rows_outlive_their_dataset(tmp_path, capsys):
    bapps.write(tmp_path / "a", VAL, [row | {"judge": 0.7} for row in ROWS], labels="model:mine")
    rows = list(bapps.load(tmp_path / "a", labels="model:mine"))
    shutil.rmtree(tmp_path / "a")
    stored = contents(bapps.write(tmp_path / "a", VAL, rows), VAL, "model:mine")
    assert np.array_equal(stored["p0"], PIXELS[:, 1])
    assert capsys.readouterr().err.count("lose their provenance") == 1


def test_rows_go_straight_into_shards(tmp_path, monkeypatch):
    def rows():
        yield from ROWS
        assert len([*tmp_path.rglob("import-*.h5")]) == 2
        assert PIXELS[0, 0].tobytes() not in next(tmp_path.rglob("*.sqlite")).read_bytes()

    monkeypatch.setattr(sharding, "SHARD_PIXELS", 2 * 8**2)
    assert len(bapps.load(bapps.write(tmp_path, VAL, rows()))) == 4


def test_changed_pixels_keep_their_photo_but_not_their_recipe_or_credit(tmp_path):
    provenance = {"photo": "a.jpg", "p1": {"method": "mine"}}
    first = bapps.write(tmp_path / "a", VAL, [ROWS[0] | {"provenance": provenance}])
    label(first.root, "model:l2", VAL, {"000000": 1}, source="the metric l2")
    rows = (row | {"p1": 255 - row["p1"]} for row in bapps.load(first, labels="model:l2"))
    copy = bapps.write(tmp_path / "b", VAL, rows)
    assert bapps.load(copy).provenance(0) == {"photo": "a.jpg"}
    assert "l2" not in read_labels(copy.root, "model:l2", VAL).source
    noted = [row | {"provenance": {"note": 1}} for row in bapps.load(first)]
    assert bapps.load(bapps.write(tmp_path / "c", VAL, noted)).provenance(0) == provenance | {
        "note": 1
    }


@pytest.mark.parametrize(
    "provenance",
    [
        lambda n: {"photo": f"{n % 2}.jpg"},
        lambda n: {"photo": n % 2},
        lambda n: {"scene": n % 2},
        lambda n: {"photo": f"{n}.jpg", "scene": "ab"[n % 2]},
    ],
)
def test_the_photos_that_provenance_names_are_the_scenes(tmp_path, provenance):
    rows = (row | {"provenance": provenance(n)} for n, row in enumerate(ROWS))
    scenes = bapps.load(bapps.write(tmp_path, VAL, rows)).to_pandas().scene
    assert scenes[0] == scenes[2] != scenes[1] == scenes[3]
