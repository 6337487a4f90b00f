import numpy as np
import pytest
from PIL import Image

import bapps
from bapps import BappsError
from bapps.formats import arrays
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
    np.testing.assert_equal(contents(copy, JND), stored)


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

    monkeypatch.setattr(arrays, "SHARD_PIXELS", 3 * 8**2)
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
        ({"p0": PIXELS[0, 0, :4]}, r"row 1: p0 has the shape \(4, 8, 3\)"),
        ({"p0": PIXELS[0, 0, ..., 0]}, "RGB squares"),
        ({"jugde": 1}, "did you mean 'judge'"),
        ({"judge": 3}, "not a share"),
        ({"judge": "left"}, "must be numbers"),
        ({"id": "000000"}, "given twice"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_written(tmp_path, change, message):
    with pytest.raises(BappsError, match=message):
        bapps.write(tmp_path / "out", VAL, [ROWS[0], ROWS[1] | change])
    assert not (tmp_path / "out").exists()
