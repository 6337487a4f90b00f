"""Other people's images keep their height and width, and each is stored only once."""

import os
import shutil

import datasets
import h5py
import numpy as np
import pytest
from PIL import Image

import bapps
from bapps import BappsError
from bapps.formats import parquet
from tests.formats.layouts import contents

SUBSET, COLUMNS = "2afc/val/mine", ("ref", "p0", "p1")
IMAGES = np.random.default_rng(0).integers(0, 256, (7, 60, 100, 3), np.uint8)
SHOWN = np.random.default_rng(1).integers(0, 7, (200, 3))
UNPOOLED_BYTES = IMAGES[SHOWN].nbytes


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)


def table(folder, shown, images=IMAGES):
    for number, image in enumerate(images):
        Image.fromarray(image).save(folder / f"{number}.png")
    lines = [f"{a}.png,{b}.png,{c}.png,{row % 3 / 2}\n" for row, (a, b, c) in enumerate(shown)]
    (folder / "mine.csv").write_text("ref,p0,p1,judge\n" + "".join(lines))
    return folder / "mine.csv"


def official_layout(folder, images):
    for column, image in zip(COLUMNS, images, strict=True):
        (folder / column).mkdir(parents=True)
        Image.fromarray(image).save(folder / column / "0.png")
    return folder


def pixels(source):
    batch = bapps.load(source)[:]
    return np.stack([batch[column].movedim(1, -1) for column in COLUMNS], axis=1)


def disk_bytes(folder):
    return sum({path.stat().st_ino: path.stat().st_size for path in folder.rglob("*")}.values())


@pytest.mark.parametrize("layout", ["parquet", "folders"])
@pytest.mark.parametrize("rows", [2, 200], ids=["plain", "pooled"])
def test_rows_keep_their_pixels_through_import_export_and_write(
    tmp_path, cache, monkeypatch, layout, rows
):
    monkeypatch.setattr(parquet, "_MOST_COLUMN_BYTES", 199 * IMAGES[0].nbytes)
    source = table(tmp_path, SHOWN[:rows])
    store = bapps.import_dataset(source, tmp_path / "data")
    export = bapps.export(store, tmp_path / "export", layout)
    copy = bapps.write(tmp_path / "copy", SUBSET, bapps.load(store))
    for each in (source, store, export, copy):
        np.testing.assert_array_equal(pixels(each), IMAGES[SHOWN[:rows]])
        assert bapps.load(each)[:]["judge"].tolist() == [row % 3 / 2 for row in range(rows)]
        assert bapps.info(each)["fingerprint"] == store.index.fingerprint
    assert "100×60 px, native" in repr(bapps.info(store))
    assert not bapps.verify(store).faults
    for folder in (store.root, export.root, copy.root, cache):
        assert disk_bytes(folder) < UNPOOLED_BYTES / 8


def test_other_programs_read_pooled_rows(tmp_path, cache):
    store = bapps.import_dataset(table(tmp_path, SHOWN), tmp_path / "data")
    with h5py.File(next(store.root.rglob("import-*.h5"))) as shard:
        np.testing.assert_array_equal(shard["images"][()][shard["image_numbers"]], IMAGES[SHOWN])
    export = bapps.export(store, tmp_path / "export")
    streamed = datasets.load_dataset(str(export.root), split="val", streaming=True)
    for rows in (streamed, bapps.load(store).to_hf()):
        np.testing.assert_array_equal([row["p1"] for row in rows], IMAGES[SHOWN[:, 2]])
    assert disk_bytes(cache) < UNPOOLED_BYTES / 8
    files = sorted((bapps.export(store, tmp_path / "files", "folders").root / SUBSET).glob("p0/*"))
    np.testing.assert_array_equal([*map(Image.open, files)], IMAGES[SHOWN[:, 1]])


def test_pooled_rows_have_the_fingerprint_and_hashes_of_plain_ones(tmp_path, make_store):
    pooled = bapps.import_dataset(table(tmp_path, SHOWN), tmp_path / "pooled")
    columns = dict(zip(COLUMNS, IMAGES[SHOWN.T], strict=True))
    plain = make_store(tmp_path / "plain", {SUBSET: columns})
    assert pooled.index.fingerprint == plain.index.fingerprint
    for columns in (None, ["ref"]):
        assert pooled.rows().hashes(columns).tolist() == plain.rows().hashes(columns).tolist()


def test_a_pooled_subset_is_extended_and_repaired(tmp_path):
    out = tmp_path / "data"
    bapps.import_dataset(table(tmp_path, SHOWN[:195]), out)
    assert bapps.import_dataset(table(tmp_path, SHOWN), out).outcomes == {SUBSET: "extended"}
    os.truncate(next(out.rglob("import-*.h5")), 100)
    assert bapps.import_dataset(tmp_path / "mine.csv", out).outcomes == {SUBSET: "repaired"}
    np.testing.assert_array_equal(pixels(out), IMAGES[SHOWN])


def test_written_rows_are_pooled_when_they_extend_a_subset_too(tmp_path):
    rows = [dict(zip(COLUMNS, IMAGES[shown], strict=True)) for shown in SHOWN] * 2
    assert bapps.info(bapps.write(tmp_path, SUBSET, rows[:2]))["format_version"] == 3
    assert bapps.write(tmp_path, SUBSET, rows).outcomes == {SUBSET: "extended"}
    np.testing.assert_array_equal(pixels(tmp_path), IMAGES[np.tile(SHOWN, (2, 1))])
    assert disk_bytes(tmp_path) < UNPOOLED_BYTES / 8


@pytest.mark.parametrize(("rows", "version"), [(2, 2), (400, 3)], ids=["plain", "pooled"])
def test_square_patches_need_the_newest_index_only_if_they_are_pooled(tmp_path, rows, version):
    row = dict(zip(COLUMNS, IMAGES[:3, :, :60], strict=True))
    assert bapps.info(bapps.write(tmp_path, SUBSET, [row] * rows))["format_version"] == version


def test_a_longer_table_under_another_file_name_extends_its_subset(tmp_path):
    bapps.import_dataset(table(tmp_path, SHOWN[:2]), tmp_path / "data")
    longer = table(tmp_path, SHOWN[:4]).rename(tmp_path / "longer.csv")
    info = bapps.info(bapps.import_dataset(longer, tmp_path / "data", name=SUBSET))
    assert [(each["rows"], each["source"]) for each in info["labels"]] == [
        (4, "the imported table longer.csv")
    ]


def test_folders_get_copies_where_there_are_no_links(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    store = bapps.import_dataset(table(tmp_path, SHOWN), tmp_path / "data")
    monkeypatch.setattr(type(tmp_path), "hardlink_to", refuse)
    export = bapps.export(bapps.load(store).select(range(9)), tmp_path / "export", "folders")
    np.testing.assert_array_equal(pixels(export), IMAGES[SHOWN[:9]])


@pytest.mark.parametrize(
    ("name", "shape"), [("mine", (256, 256)), ("mine", (60, 100)), ("cnn", (128, 128))]
)
def test_a_folder_of_other_images_keeps_their_size(tmp_path, name, shape):
    images = np.random.default_rng(0).integers(0, 256, (3, *shape, 3), np.uint8)
    folder = official_layout(tmp_path / name, images)
    archive = shutil.make_archive(tmp_path / "packed", "tar", tmp_path, name)
    for source in (folder, archive):
        np.testing.assert_array_equal(pixels(source)[0], images)
        assert list(bapps.info(source)["views"].values()) == ["native"]


@pytest.mark.parametrize("form", ["table", "folder"])
def test_mixed_sizes_are_refused_with_a_way_out_that_works(tmp_path, form):
    images = [IMAGES[0], IMAGES[1].transpose(1, 0, 2), IMAGES[2]]
    if form == "table":
        source = table(tmp_path, [(0, 1, 2)], images)
    else:
        source = official_layout(tmp_path / "mine", images)
    with pytest.raises(BappsError, match=r"it is 60×100 px, but .* is 100×60 px.*--size N"):
        bapps.load(source)
    with pytest.raises(BappsError, match="--resample needs a --size"):
        bapps.import_dataset(source, tmp_path / "out", resample="bicubic")
    store = bapps.import_dataset(source, tmp_path / "out", size=32)
    expected = Image.fromarray(images[1]).resize((32, 32), Image.Resampling.BILINEAR)
    np.testing.assert_array_equal(contents(store, SUBSET)["p0"][0], expected)


def test_l2_sees_detail_that_a_64_px_square_would_lose(tmp_path):
    reference = np.full((512, 768, 3), 128, np.uint8)
    stripes = reference.copy()
    stripes[:, ::2], stripes[:, 1::2] = 98, 158
    source = table(tmp_path, [(0, 1, 2)], [reference, reference + 5, stripes])  # Its judge is 0.
    assert bapps.evaluate("l2", source).scores[0].score == 1
