"""Pictures that are no colour photos: the keys `scales`, `grey` and `white`."""

import numpy as np
import pytest
from PIL import Image
from skimage import data

import bapps
from tests.building.conftest import contents

pytestmark = pytest.mark.usefixtures("in_process")
VAL = "2afc/val/a"


def saved(tmp_path, **pictures):
    (tmp_path / "photos").mkdir(exist_ok=True)
    for name, pixels in pictures.items():
        Image.fromarray(pixels).save(tmp_path / "photos" / f"{name}.tif")
    return tmp_path / "photos"


def manifest_with(distortion="traditional", **keys):
    return {"size": 32, "subsets": {VAL: {"rows": 40, "distortion": distortion}}} | keys


def patches(store):
    return store.rows(VAL).stacked(range(store.count(VAL)))


def grows_regenerates_and_replays(store, manifest, photos, tmp_path):
    grown = bapps.build(manifest, store, photos=photos, scale=2)
    at_once = bapps.build(manifest, tmp_path / "at-once", photos=photos, scale=2)
    again = bapps.build(bapps.export(grown, tmp_path / "export"), tmp_path / "again", photos=photos)
    assert contents(grown.root) == contents(at_once.root) == contents(again.root)
    assert bapps.verify(grown, replay=True, photos=photos).faults == []


def test_scales_replace_the_shrinking_that_a_build_points_out(tmp_path, capfd):
    large = np.tile(data.chelsea(), (3, 2, 1))
    photos = saved(tmp_path, large=large)
    bapps.build(manifest_with(), tmp_path / "usual", photos=photos)
    assert "scales = [1]" in capfd.readouterr().err
    another = {"subsets": {"2afc/val/b": {"rows": 2, "distortion": "jpeg"}}}
    bapps.build(another, tmp_path / "usual", photos=photos)  # It is said once for a dataset.

    manifest = manifest_with(scales=[0.25, 1])
    store = bapps.build(manifest, tmp_path / "out", photos=photos)
    assert "scales" not in capfd.readouterr().err
    rows = contents(store.root).values()
    assert {told["scale"] for told, _ in rows} == {1, 0.25}
    for told, pixels in rows:
        expected = Image.fromarray(large).reduce(round(1 / told["scale"])).crop(told["box"])
        assert np.abs(np.frombuffer(pixels["ref"], np.uint8) - np.ravel(expected) * 1.0).max() <= 1
    grows_regenerates_and_replays(store, manifest, photos, tmp_path)
    with pytest.raises(bapps.BappsError, match=r"scales was \[1.0, 0.25\], and is now unset"):
        bapps.build(manifest_with(), store, photos=photos, scale=3)


def test_a_photo_gives_rows_only_at_the_scales_that_it_is_large_enough_for(tmp_path):
    photos = saved(tmp_path, small=data.coffee()[:100], large=data.chelsea())
    store = bapps.build(manifest_with(scales=[0.25]), tmp_path / "out", photos=photos)
    assert {told["photo"] for told, _ in contents(store.root).values()} == {"large.tif"}
    with pytest.raises(bapps.BappsError, match=r"at the scale 0\.0625, smaller than"):
        bapps.build(manifest_with(scales=[1 / 16]), tmp_path / "none", photos=photos)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"scales": [0.3]}, "only halved"),
        ({"scales": [2]}, "only halved"),
        ({"scales": []}, "only halved"),
        ({"scales": [1], "patches": "uniform"}, "leave out scales"),
        ({"white": 70000}, "white"),
        ({"grey": "yes"}, "grey"),
    ],
)
def test_keys_that_cannot_hold_are_refused(keys, message, tmp_path):
    with pytest.raises(bapps.BappsError, match=message):
        bapps.build(manifest_with(**keys), tmp_path / "out")


def test_grey_makes_the_photos_and_both_sides_grey(tmp_path):
    photos, manifest = saved(tmp_path, cat=data.chelsea()), manifest_with(grey=True, scales=[1])
    store = bapps.build(manifest, tmp_path / "out", photos=photos)
    assert not np.ptp(patches(store), axis=-1).any()
    luma = data.chelsea() @ [0.299, 0.587, 0.114]
    for reference, told in zip(patches(store)[0], store.rows(VAL).each_provenance(), strict=True):
        left, top, right, bottom = told["box"]
        assert np.abs(reference[..., 0] - luma[top:bottom, left:right]).max() < 0.51
    grows_regenerates_and_replays(store, manifest, photos, tmp_path)


def test_grey_photos_give_grey_sides_unless_the_manifest_allows_colour(tmp_path, capfd):
    photos, manifest = saved(tmp_path, camera=data.camera(), coins=data.coins()), manifest_with()
    manifest["subsets"]["2afc/val/color"] = {"rows": 4, "distortion": "color"}
    store = bapps.build(manifest, tmp_path / "out", photos=photos)
    assert "grey = false" in capfd.readouterr().err
    assert list(store.index.subsets) == [VAL]
    grows_regenerates_and_replays(store, manifest, photos, tmp_path)
    coloured = bapps.build(manifest_with(grey=False), tmp_path / "coloured", photos=photos)
    assert np.ptp(patches(coloured), axis=-1).any()

    saved(tmp_path, cat=data.chelsea())
    assert not np.ptp(patches(bapps.build(manifest, store, photos=photos, scale=3)), axis=-1).any()
    mixed = bapps.build(manifest_with(), tmp_path / "mixed", photos=photos)
    assert not mixed.index.record.designs[VAL].grey
    assert "2 of 3 photos are grey" in capfd.readouterr().err


@pytest.mark.parametrize("white", [1023, 4095])
def test_scans_with_fewer_than_16_bits_need_their_white(tmp_path, white, capfd):
    scan = np.rint(data.camera() / 255 * white).astype(np.uint16)
    photos = saved(tmp_path, scan=scan)
    with pytest.raises(bapps.BappsError, match=f"Set white = {white} .* or white = 65535"):
        bapps.build(manifest_with(), tmp_path / "out", photos=photos)

    with pytest.raises(bapps.BappsError, match=r"no usable photos .* above the stated white"):
        bapps.build(manifest_with(white=255), tmp_path / "out", photos=photos)

    manifest = manifest_with(white=white, scales=[1])
    store = bapps.build(manifest, tmp_path / "out", photos=photos)
    for reference, told in zip(patches(store)[0], store.rows(VAL).each_provenance(), strict=True):
        left, top, right, bottom = told["box"]
        assert (reference[..., 0] == data.camera()[top:bottom, left:right]).all()
    grows_regenerates_and_replays(store, manifest, photos, tmp_path)
    with pytest.raises(bapps.BappsError, match=f"white was {white}, and is now 65535"):
        bapps.build(manifest | {"white": 65535}, store, photos=photos, scale=3)

    saved(tmp_path, cat=data.chelsea())
    mixed = bapps.build(manifest_with(), tmp_path / "mixed", photos=photos)
    assert [skipped.path for skipped in mixed.index.skipped] == ["scan.tif"]
    assert f"white = {white}" in capfd.readouterr().err
