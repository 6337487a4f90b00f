"""Choosing rows, and looking at them."""

import json

import numpy as np
import pytest
import torch

import bapps
from bapps import BappsError

VAL = "2afc/val/mine"
PIXELS = np.random.default_rng(0).integers(0, 256, (12, 3, 16, 16, 3), np.uint8)


def row(number):
    steps = [{"op": "gaussian_blur", "severity": number / 20}, {"op": "jpeg", "severity": 0.1}]
    provenance = {"photo": f"{number % 3}.jpg", "p0": {"steps": steps}, "p1": {"method": "mine"}}
    label = {"judge": number / 16, "votes": 16} if number < 10 else {}
    return dict(
        zip(("ref", "p0", "p1"), PIXELS[number], strict=True), provenance=provenance, **label
    )


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    return bapps.load(bapps.write(tmp_path_factory.mktemp("data"), VAL, map(row, range(12))))


MASK = np.isin(np.arange(12), [7, 9])
IDS = [f"{VAL}/000007", f"{VAL}/000009"]


@pytest.mark.parametrize(
    "which",
    [MASK, MASK.tolist(), torch.tensor(MASK), [7, -3], torch.tensor([7, 9]), IDS, slice(7, 10, 2)],
)
def test_every_way_of_choosing_gives_the_same_rows(ds, which):
    for batch in (ds[which], ds.select(which)[:]):
        assert batch["id"] == IDS
        assert np.array_equal(batch["p1"].movedim(1, -1), PIXELS[[7, 9], 2])
        assert batch["judge"].tolist() == [7 / 16, 9 / 16]
    assert ds.select(which).provenance(1) == row(9)["provenance"]


def test_pandas_chooses_rows_also_after_sorting(ds):
    table = ds.to_pandas().sort_values("p0_severity", ascending=False)
    mask = table.id.isin(IDS)
    assert ds[mask]["id"] == IDS
    assert ds[table[mask]]["id"] == ds[table[mask].id]["id"] == IDS[::-1]
    assert ds[table[mask].index]["id"] == IDS[::-1]


def test_one_row_by_id_or_position(ds):
    assert ds[IDS[0]]["id"] == ds[np.int64(7)]["id"] == ds[torch.tensor(7)]["id"] == IDS[0]
    assert len(list(ds)) == 12


@pytest.mark.parametrize(
    ("which", "message"),
    [
        (1.0, "whole numbers"),
        ([0.0, 1.0], "whole numbers"),
        (torch.ones(12), "whole numbers"),
        ([True, False], "2 values, for 12 rows"),
        ([3, 12], "no row 12"),
        ("000007", f"ids look like '{VAL}/000000'"),
        ([[1, 2]], "flat list"),
    ],
)
def test_other_choices_are_refused(ds, which, message):
    with pytest.raises(BappsError, match=message):
        ds[which]


def test_the_table(ds):
    table = ds.to_pandas()
    assert table.iloc[7].dropna().to_dict() == {
        "id": IDS[0],
        "subset": VAL,
        "photo": "1.jpg",
        "label": 7 / 16,
        "votes": 16,
        "label_origin": "human",
        "p0_operators": "gaussian_blur > jpeg",
        "p0_severity": 0.35,
        "p1_operators": "mine",
    }
    assert table.label.isna().tolist() == [False] * 10 + [True] * 2
    assert list(ds.select([]).to_pandas()) == list(table)


def test_the_sheet_holds_the_rows_pixels_unsmoothed(ds):
    sheet = np.asarray(ds.select([7]).show())
    enlarged = PIXELS[7, 0].repeat(8, axis=0).repeat(8, axis=1)
    assert any(enlarged[0].tobytes() in line.tobytes() for line in sheet)
    assert ds.show().height > ds.show(3).height


def test_reprs_say_what_there_is(ds):
    assert repr(ds) == f"Dataset(12 rows of {VAL}; 16 px, uint8; 10 with human labels)"
    assert "<img" in ds._repr_html_()
    assert "0 rows" in ds.select([])._repr_html_()
    assert f"{VAL}  12    16 px, native  human: 10 rows" in repr(bapps.info(ds))


@pytest.mark.parametrize("layout", ["parquet", "folders"])
def test_a_selection_is_exported_with_its_labels_and_recipes(ds, tmp_path, layout, capsys):
    chosen = ds.select([11, 9, 7])
    again = bapps.load(bapps.export(chosen, tmp_path / "export", layout))
    assert again.to_pandas().equals(ds.select([7, 9, 11]).to_pandas())
    assert np.array_equal(again[:]["ref"].movedim(1, -1), PIXELS[[7, 9, 11], 0])
    assert bapps.info(again)["fingerprint"] == bapps.info(chosen)["fingerprint"]
    described = json.loads((tmp_path / "export/export.json").read_text())["subsets"][VAL]
    assert (described["rows"], described["labels"]["human"]["rows"]) == (3, 2)
    assert "warning" not in capsys.readouterr().err


def test_what_is_no_dataset_is_refused(ds, tmp_path):
    with pytest.raises(BappsError, match="not list"):
        bapps.load([1, 2])
    with pytest.raises(BappsError, match="no rows"):
        bapps.export(ds.select([]), tmp_path / "export")
