"""Choosing rows, and looking at them."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

import bapps
from bapps import BappsError
from bapps.loading.sheet import Picks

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


@pytest.mark.parametrize("index", ["id", ["photo", "id"]])
def test_a_table_indexed_by_id_chooses_by_id(ds, index):
    backwards = ds.select(slice(None, None, -1))
    table = ds.to_pandas().set_index(index).sort_values("photo")
    mask = table.label.isin([7 / 16, 9 / 16])
    for which in (
        mask,
        mask[mask],
        mask.astype(object),
        table[mask].sort_values("label", ascending=False),
    ):
        assert backwards[which]["id"] == IDS[::-1]


@pytest.mark.parametrize(
    "rearranged",
    [
        lambda table: table.set_index("photo"),
        lambda table: table.assign(rank=np.roll(np.arange(12), 3)).set_index("rank"),
        lambda table: table.sort_values("photo", ignore_index=True),
        lambda table: table.sort_values("photo").reset_index(),
        lambda table: table[table.photo != "2.jpg"],
    ],
)
def test_a_mask_whose_index_lost_the_rows_is_refused_with_a_way_out(ds, rearranged):
    table = rearranged(ds.to_pandas())
    mask = table.id.isin(IDS) & (table.label > 0)
    with pytest.raises(BappsError, match=r"table\[mask\]"):
        ds.select(mask)
    assert sorted(ds[table[mask]]["id"]) == IDS


def test_a_mask_from_a_merged_table_or_of_other_rows_is_refused(ds):
    table = ds.to_pandas()
    merged = pd.DataFrame({"id": table.id.tolist()[::-1]}).merge(table)
    backwards = ds.select(slice(None, None, -1))
    for rows, mask in [(ds, merged.label > 0), (backwards, table.label > 0)]:
        with pytest.raises(BappsError, match=r"table\[mask\]"):
            rows.select(mask)
    with pytest.raises(BappsError, match="one column of booleans"):
        ds.select(table.set_index("id")[["label"]] > 0)


def test_plain_series_and_samplers_are_not_taken_for_something_else(ds):
    assert ds[pd.Series(MASK)]["id"] == ds[pd.Series([7, 9])]["id"] == IDS
    assert ds.select([7, 9])[[1, 0]]["id"] == IDS[::-1]
    for loader in (ds.loader(batch_sampler=[[1] * 12]), ds.loader(12, sampler=[1] * 12)):
        assert next(iter(loader))["id"] == [f"{VAL}/000001"] * 12


def test_a_collate_fn_gets_a_list_of_rows(ds):
    loader = ds.select([7, 9]).loader(2, collate_fn=lambda rows: [row["id"] for row in rows])
    assert list(loader) == [IDS]
    assert next(iter(ds.loader(2, collate_fn=None)))["p0"].shape == (2, 3, 16, 16)


def test_a_sheet_marks_the_side_of_the_label_and_that_of_a_metric(ds):
    chosen = bapps.Dataset(ds.rows, picks=Picks("mine", {IDS[1]: "p0"})).select([9])
    sheet = np.asarray(chosen.show())
    red, green = (
        np.argwhere((sheet == rgb).all(2))[:, 1] for rgb in [(198, 40, 40), (19, 122, 58)]
    )
    assert red.max() < sheet.shape[1] / 2 < green.min()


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
        (MASK.astype(int), "could be a mask, or the positions"),
        (MASK.astype(int).tolist(), "could be a mask"),
        (torch.tensor(MASK, dtype=torch.uint8), "could be a mask"),
    ],
)
def test_other_choices_are_refused(ds, which, message):
    with pytest.raises(BappsError, match=message):
        ds[which]


def test_the_table(ds):
    table = ds.to_pandas()
    assert table.scene.nunique() == 3
    assert table.iloc[7].drop("scene").dropna().to_dict() == {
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
