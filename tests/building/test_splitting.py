"""One scene serves one split, for good, and rows are spread evenly over the photos."""

import shutil
from collections import Counter

import numpy as np
import pytest
from PIL import Image, ImageDraw

import bapps
from bapps.store.scenes import scenes_of
from tests.building.conftest import contents, manifest_of, photos_by_split

pytestmark = pytest.mark.usefixtures("in_process")

TRAIN, VAL = "2afc/train/a", "2afc/val/a"
TWO_SPLITS = manifest_of({TRAIN: 48, VAL: 24}, splits={"train": 2, "val": 1})


def landscape(scene):
    """Random blobs, of which no two sets are alike."""
    blobs = np.random.default_rng(scene).integers(0, 180, (18, 24, 3), np.uint8)
    return Image.fromarray(blobs).resize((192, 144))


def write_shots(folder, scenes, kinds="o"):
    """Files named `<scene>-<kind>`: the original, moved, cropped, or brighter."""
    folder.mkdir(exist_ok=True)
    for scene in scenes:
        whole = landscape(scene)
        shots = {
            "o": whole.crop((0, 0, 172, 144)),
            "m": whole.crop((20, 0, 192, 144)),
            "c": whole.crop((10, 18, 172, 126)),
            "b": whole.crop((0, 0, 172, 144)).point(lambda level: 1.4 * level),
        }
        for kind in kinds:
            shots[kind].save(folder / f"{scene}-{kind}.jpg")
    return folder


def scenes_by_split(root):
    by_split = photos_by_split(root).items()
    return {split: {name.split("-")[0] for name in names} for split, names in by_split}


def rows_a_photo(root, subset):
    return Counter(told["photo"] for told, _ in contents(root, subset).values())


def test_bursts_crops_and_exposures_stay_together_and_are_all_used(tmp_path):
    photos = write_shots(tmp_path / "photos", range(6), "omcb")
    store = bapps.build(TWO_SPLITS, tmp_path / "out", photos=photos)
    scenes = scenes_by_split(store.root)
    assert (len(scenes["train"]), len(scenes["val"]), store.index.skipped) == (4, 2, [])
    assert list(rows_a_photo(store.root, "2afc").values()) == [3] * 24

    rows = store.rows("2afc")
    truth = [told["photo"][0] for told in rows.each_provenance()]
    assert len(set(zip(truth, scenes_of(rows), strict=True))) == len(set(scenes_of(rows))) == 6
    back = bapps.import_dataset(bapps.export(store, tmp_path / "export"), tmp_path / "back")
    assert (scenes_of(back.rows("2afc")) == scenes_of(rows)).all()


@pytest.mark.parametrize("through_an_export", [False, True])
def test_later_shots_join_their_scenes(tmp_path, through_an_export):
    photos = write_shots(tmp_path / "photos", range(6))
    store = bapps.build(TWO_SPLITS, tmp_path / "out", photos=photos)
    before = scenes_by_split(store.root)
    if through_an_export:
        store = bapps.import_dataset(bapps.export(store, tmp_path / "export"), tmp_path / "back")
        strangers = {"train": write_shots(tmp_path / "strangers", [9])}
        with pytest.raises(bapps.BappsError, match=r"6 of .* new photos must be compared"):
            bapps.build(TWO_SPLITS, store, photos=strangers, scale=2)
    bapps.build(TWO_SPLITS, store, photos=write_shots(photos, range(6), "mc"), scale=2)
    assert scenes_by_split(store.root) == before
    assert len(rows_a_photo(store.root, "2afc")) == 18


def test_a_photo_that_would_join_two_splits_is_left_out(tmp_path):
    wide = Image.new("RGB", (384, 144))
    wide.paste(landscape(0)), wide.paste(landscape(1), (192, 0))
    photos = write_shots(tmp_path / "photos", range(2))
    bapps.build(TWO_SPLITS, tmp_path / "out", photos=photos)
    wide.save(photos / "both.png")
    (skipped,) = bapps.build(TWO_SPLITS, tmp_path / "out", photos=photos, scale=2).index.skipped
    assert skipped.path == "both.png"
    assert "serves train" in skipped.reason
    assert "serves val" in skipped.reason


@pytest.mark.parametrize("first", ["*", VAL])
def test_a_later_manifest_moves_no_photo(tmp_path, first):
    photos, out = write_shots(tmp_path / "photos", range(9)), tmp_path / "out"
    at_once = bapps.build(TWO_SPLITS, tmp_path / "at-once", photos=photos)
    bapps.build(TWO_SPLITS, out, photos=photos, only=first)
    store = bapps.build(manifest_of({"2afc/val/later": 30}), out, photos=photos)
    assert store.index.skipped == []
    assert rows_a_photo(out, "2afc/val/later") == dict.fromkeys(rows_a_photo(out, VAL), 10)
    bapps.build(TWO_SPLITS, out, photos=photos)
    assert contents(out, "*/*/a") == contents(at_once.root)


def test_a_photo_that_is_given_to_another_split_stays_and_is_listed(tmp_path):
    photos, out = write_shots(tmp_path / "photos", range(3)), tmp_path / "out"
    before = photos_by_split(bapps.build(TWO_SPLITS, out, photos=photos).root)
    store = bapps.build(TWO_SPLITS, out, photos={"val": photos}, scale=2)
    assert photos_by_split(out) == before
    assert {skipped.path for skipped in store.index.skipped} == before["train"]


def test_a_split_that_comes_too_late_is_told_why(tmp_path):
    photos = write_shots(tmp_path / "photos", range(3))
    bapps.build(manifest_of({VAL: 24}), tmp_path / "out", photos=photos)
    with pytest.raises(bapps.BappsError, match=r"none is left for train.*for good"):
        bapps.build(TWO_SPLITS, tmp_path / "out", photos=photos)


def test_rows_are_even_among_unusable_plain_and_small_photos(tmp_path):
    photos = write_shots(tmp_path / "photos", range(3))
    landscape(3).resize((40, 30)).save(photos / "small.png")
    for number in range(8):
        Image.new("RGB", (80, 80), (number, 0, 0)).save(photos / f"blank{number}.png")
        (photos / f"cut{number}.jpg").write_bytes(
            (photos / "0-o.jpg").read_bytes()[: -900 - number]
        )
    Image.linear_gradient("L").point(lambda level: 100 + level // 32).save(photos / "sky.png")
    bapps.build(manifest_of({VAL: 24}), tmp_path / "out", photos=photos)
    assert list(rows_a_photo(tmp_path / "out", VAL).values()) == [6] * 4
    bapps.build(manifest_of({"2afc/val/large": 24}, size=64), tmp_path / "out", photos=photos)
    assert list(rows_a_photo(tmp_path / "out", "2afc/val/large").values()) == [8] * 3


def test_clips_are_divided_among_the_splits(tmp_path):
    for clip in range(4):
        (tmp_path / f"clips/{clip}-clip").mkdir(parents=True)
        for frame in range(4):
            shot = landscape(clip).resize((384, 288)).crop((3 * frame, 0, 3 * frame + 128, 96))
            shot.save(tmp_path / f"clips/{clip}-clip/{frame}.png")
    table = {"rows": 6, "interpolation": ["blend", "dis"]}
    manifest = {"size": 32, "subsets": {TRAIN: table, VAL: table, "jnd/val/a": table}}
    bapps.build(manifest, tmp_path / "out", videos=tmp_path / "clips")
    clips = scenes_by_split(tmp_path / "out")
    assert (len(clips["train"]), len(clips["val"]), clips["train"] & clips["val"]) == (3, 1, set())


def test_our_own_outputs_are_never_photos(tmp_path):
    photos = write_shots(tmp_path / "photos", range(3))
    manifest = manifest_of({TRAIN: 8, VAL: 4})
    store = bapps.build(manifest, photos / "dataset", photos=photos)
    export = bapps.export(store, photos / "deep/export", format="folders").root
    shutil.copytree(export / "2afc/val", photos / "part")
    shutil.copy(export / VAL / "ref/000000.png", photos / "loose.png")
    for patch in photos.glob("part/a/*/*.png"):  # As an earlier release wrote them, unmarked.
        Image.open(patch).save(patch)
    sheet = bapps.load(store).show()
    sheet.save(photos / "sheet.png")
    sheet.save(photos / "sheet.jpg")
    sheet.resize((sheet.width * 2 // 3, sheet.height * 2 // 3)).save(photos / "smaller.webp")
    bapps.distort(photos / "0-o.jpg", photos / "distorted.png", "jpeg")
    grown = bapps.build(manifest, store, photos=photos, scale=10)
    assert {photo.name for photo in grown.index.record.photos()} == {f"{n}-o.jpg" for n in range(3)}
    assert sum("written by bapps" in each.reason for each in grown.index.skipped) == 12 + 5
    for own in (store.root, export, export / "2afc", export / VAL / "ref"):
        with pytest.raises(bapps.BappsError, match="written by bapps"):
            bapps.build(manifest, tmp_path / "other", photos=own)


def write_screenshots(folder, numbers):
    """One window with a busy frame, and other text in each."""
    folder.mkdir()
    for number in numbers:
        shot = landscape(0).resize((480, 360))
        pen = ImageDraw.Draw(shot)
        pen.rectangle((120, 100, 360, 260), "white")
        words = np.random.default_rng(number).integers(10**15, size=8)
        pen.text((130, 110), "\n".join(map(str, words)), "black")
        shot.save(folder / f"{number}.png")
    return folder


@pytest.mark.parametrize("separate", [False, True])
def test_screenshots_of_one_window_are_told_the_way_out(tmp_path, separate, capfd):
    train, val = (write_screenshots(tmp_path / f"{n}", range(n, n + 4)) for n in (0, 4))
    photos = {"train": train, "val": val} if separate else [train, val]
    with pytest.raises(bapps.BappsError, match="set group_scenes = false"):
        bapps.build(TWO_SPLITS, tmp_path / "out", photos=photos)
    assert "set group_scenes = false" in capfd.readouterr().err

    manifest = TWO_SPLITS | {"group_scenes": False}
    bapps.build(manifest, tmp_path / "out", photos=photos)
    write_screenshots(train / "more", [8, 9])
    store = bapps.build(manifest, tmp_path / "out", photos=photos, scale=2)
    assert (len(set(scenes_of(store.rows("2afc")))), store.index.skipped) == (10, [])
    checked = bapps.verify(store, photos=[train, val])
    assert (checked.faults, "group_scenes = false" in checked.unchecked[0]) == ([], True)
