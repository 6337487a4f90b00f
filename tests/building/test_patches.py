"""What a build's patches show, and which rows it draws again."""

import os
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFilter
from skimage import data

import bapps
from tests.building.conftest import contents, manifest_of, write_photos
from tests.photos.test_video import pan, write_video

pytestmark = pytest.mark.usefixtures("in_process")
SAMPLES = Path(data.__file__).parent


def rows_of(tmp_path, distortion, rows=60, subset="2afc/val/a", size=64, **settings):
    """Build from `tmp_path / "photos"`: each row's provenance, and its patches as integers."""
    manifest = {"size": size, "subsets": {subset: {"rows": rows, "distortion": distortion}}}
    out = tmp_path / f"out{len(list(tmp_path.iterdir()))}"
    bapps.build(manifest | settings, out, photos=tmp_path / "photos")
    return [
        (
            told,
            {
                k: np.frombuffer(v, np.uint8).reshape(size, size, 3).astype(int)
                for k, v in pixels.items()
            },
        )
        for told, pixels in contents(out).values()
    ]


def save(tmp_path, name, pixels, **options):
    (tmp_path / "photos").mkdir(exist_ok=True)
    Image.fromarray(pixels).save(tmp_path / "photos" / name, **options)
    return tmp_path / "photos" / name


@pytest.mark.parametrize("suffix", [".jpg", ".bmp"])
def test_provenance_gives_the_scale_and_the_box_and_rows_replay(tmp_path, suffix):
    large = np.tile(data.stereo_motorcycle()[0][:400, :592], (4, 3, 1))
    path = save(tmp_path, f"large{suffix}", large, quality=95)
    rows, whole = rows_of(tmp_path, "traditional"), Image.open(path)
    assert {told["scale"] for told, _ in rows} == {1 / 4, 1 / 8}
    for told, patches in rows:
        factor = round(1 / told["scale"])
        expected = whole.reduce(factor, [factor * edge for edge in told["box"]])
        assert np.abs(patches["ref"] - expected).mean() < 2
    assert bapps.verify(tmp_path / "out1", replay=True, photos=path.parent).faults == []


def test_uniform_patches_are_those_of_the_first_release(tmp_path):
    """The fingerprint is that release's. Flat boxes and equal sides make many rows draw again."""
    (tmp_path / "photos").mkdir()
    for name in ("retina.jpg", "rocket.jpg", "logo.png"):
        shutil.copy(SAMPLES / name, tmp_path / "photos")
    faint = {"one_of": [{"chain": []}, "bilateral_blur", {"name": "saturation", "severity": 0.1}]}
    subsets = {
        "2afc/val/a": {"rows": 200, "distortion": faint},
        "jnd/val/a": {"rows": 40, "distortion": "traditional_jnd"},
    }
    manifest = {"size": 32, "max_side": 1200, "patches": "uniform", "subsets": subsets}
    store = bapps.build(manifest, tmp_path / "out", photos=tmp_path / "photos")
    assert (
        store.index.fingerprint
        == "169eb88669b8e3a70ce0fc0547ecbdd3990b9738d97582dd330c1921aae5e5c1"
    )


def test_sides_that_look_alike_are_drawn_again_unless_nothing_else_can_be_drawn(tmp_path):
    save(tmp_path, "cat.png", data.chelsea())
    faint = {"name": "gaussian_noise", "sigma": 0.5}

    def alike(distortion, **options):
        rows = rows_of(tmp_path, distortion, 100, **options)
        return sum(np.abs(patches["p0"] - patches["p1"]).mean() < 1 for _, patches in rows)

    mixed = {"one_of": [faint, "gaussian_noise"]}
    assert alike(mixed) == 0
    assert alike(mixed, patches="uniform") > 10
    assert alike(mixed, subset="jnd/val/a") > 30
    assert alike(faint) == 100


@pytest.mark.parametrize("patches", ["detailed", "uniform"])
def test_a_small_object_on_a_white_ground_gives_patches_of_the_object(tmp_path, patches):
    product = np.full((1500, 1600, 3), 255, np.uint8)
    product[90:130, 90:130] = data.chelsea()[100:140, 150:190]
    save(tmp_path, "product.bmp", product)
    solvers = [{"name": "interpolate", "kernel": kernel} for kernel in ("nearest", "cubic")]
    superres = {"name": "superres", "factor": 2, "solvers": solvers}
    rows = rows_of(tmp_path, superres, 4, patches=patches)
    assert all(patches["ref"].min() < 255 for _, patches in rows)


def test_the_next_photo_stands_in_for_one_that_the_distortion_cannot_change(tmp_path):
    save(tmp_path, "grey.png", data.camera())
    save(tmp_path, "colour.png", data.coffee())
    rows = rows_of(tmp_path, "saturation", 8)
    assert Counter(told["photo"] for told, _ in rows) == {"colour.png": 8}


def test_a_plain_photo_gives_rows_only_if_no_other_can(tmp_path):
    save(tmp_path, "fog.png", data.chelsea() // 40 + 120)
    assert len(rows_of(tmp_path, "gaussian_noise", 8)) == 8
    save(tmp_path, "coffee.png", data.coffee())
    assert {told["photo"] for told, _ in rows_of(tmp_path, "gaussian_noise", 8)} == {"coffee.png"}


def test_own_outputs_keep_their_resolution_and_get_boxes_that_show_something(tmp_path):
    truth = Image.new("RGB", (1000, 800), "white")
    truth.paste(Image.fromarray(data.chelsea()), (500, 400))
    for name, radius in {"truth": 0, "soft": 1, "softer": 3}.items():
        (tmp_path / name).mkdir()
        truth.filter(ImageFilter.GaussianBlur(radius)).save(tmp_path / name / "a.bmp")
    outputs = {name: str(tmp_path / name) for name in ("soft", "softer")}
    table = {"rows": 40, "truth": str(tmp_path / "truth"), "outputs": outputs}
    bapps.build({"subsets": {"2afc/val/mine": table}}, tmp_path / "out")
    for told, pixels in contents(tmp_path / "out").values():
        assert (told["scale"], pixels["ref"]) == (1, truth.crop(told["box"]).tobytes())
        assert np.frombuffer(pixels["ref"], np.uint8).std() > 5


def test_a_jpeg_damaged_in_its_middle_is_a_named_skip(tmp_path):
    save(tmp_path, "sound.png", data.coffee())
    path = save(tmp_path, "holed.jpg", data.astronaut(), quality=95)
    path.write_bytes(path.read_bytes()[:30_000] + bytes(20_000) + path.read_bytes()[50_000:])
    store = bapps.build(manifest_of({"2afc/val/a": 4}), tmp_path / "out", photos=path.parent)
    assert [(s.path, "damaged" in s.reason) for s in store.index.skipped] == [("holed.jpg", True)]


def test_names_that_are_not_utf8_and_camcorder_files_are_read(tmp_path):
    latin = os.fsdecode(b"caf\xe9")
    photos = write_photos(tmp_path / latin, [0])
    (photos / "00.png").rename(photos / f"{latin}.png")
    (tmp_path / "clips").mkdir()
    write_video(tmp_path / "clips" / f"{latin}.avi", pan(data.coffee(), range(4)))
    write_video(tmp_path / "clips" / "00001.MTS", pan(data.chelsea(), range(4)), "mpg2")
    manifest = manifest_of({"2afc/val/a": 2})
    manifest["subsets"]["2afc/val/frames"] = {"rows": 4, "interpolation": ["blend", "dis"]}
    sources = {"photos": photos, "videos": tmp_path / "clips"}
    bapps.build(manifest, tmp_path / "out", **sources)
    names = {told["photo"] for told, _ in contents(tmp_path / "out").values()}
    assert names == {r"caf\xe9.png", r"caf\xe9.avi", "00001.MTS"}
    assert bapps.verify(tmp_path / "out", replay=True, **sources).faults == []


def test_no_row_spans_a_cut_a_repeat_or_a_black_frame(tmp_path):
    black = [np.zeros((128, 160, 3), np.uint8)]
    frames = black + pan(data.astronaut(), [0, 1, 2, 3, 3, 3]) + pan(data.coffee(), range(3))
    table = {"rows": 12, "interpolation": ["blend", "dis"]}
    clip = write_video(tmp_path / "clip.mp4", frames)
    bapps.build({"subsets": {"2afc/val/frames": table}}, tmp_path / "out", videos=clip)
    assert {told["frame"] for told, _ in contents(tmp_path / "out").values()} == {2, 3, 8}
