"""Models that see the whole image: one run on a tile serves many rows."""

from collections import Counter
from typing import ClassVar

import numpy as np
import pytest
from PIL import Image
from skimage import data

import bapps
import distortions
from distortions.registry import OPERATORS
from tests.building.conftest import contents

pytestmark = pytest.mark.usefixtures("in_process")


@pytest.fixture
def model(monkeypatch):
    """An operator whose every pixel depends on the whole image. It notes each image it gets."""
    # Workers here are threads, which share the class and its notes.
    monkeypatch.setattr(distortions, "custom_operators", list)

    class TowardsMean(distortions.Operator):
        share = distortions.Graded(0.1, 0.9)
        float_tolerance = 2.0
        tile_needed = staticmethod(lambda **_: 256)
        shapes: ClassVar = []
        error = 0

        @classmethod
        def apply(cls, image, share):
            cls.shapes.append(image.shape[:2])
            return (
                (image * (1 - share) + image.mean() * share + cls.error)
                .clip(0, 255)
                .astype(np.uint8)
            )

    yield TowardsMean
    del OPERATORS[TowardsMean.name]


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    for name in ("astronaut", "coffee", "chelsea"):
        Image.fromarray(getattr(data, name)()).save(tmp_path / "photos" / f"{name}.bmp")
    return tmp_path / "photos"


def manifest(rows, distortion="towards_mean", **settings):
    return {"subsets": {"2afc/val/a": {"rows": rows, "distortion": distortion}}} | settings


@pytest.mark.parametrize("patches", ["detailed", "uniform"])
def test_sixteen_rows_are_cut_from_each_run_of_the_model(
    model, photos, tmp_path, patches, monkeypatch
):
    bapps.build(manifest(96, patches=patches), tmp_path / "out", photos=photos)
    assert len(model.shapes) <= 2 * 96 / 12
    rows = list(contents(tmp_path / "out").values())
    assert set(Counter(told["photo"] for told, _ in rows).values()) == {32}
    assert len({pixels["ref"] for _, pixels in rows}) == 96
    for told, pixels in rows[::7]:
        photo = Image.open(photos / told["photo"]).reduce(round(1 / told.get("scale", 1)))
        left, top = np.subtract(told["box"][:2], told["tile"][:2])
        for side in ("p0", "p1"):
            tile = distortions.Recipe.from_json(told[side])(np.asarray(photo.crop(told["tile"])))
            assert tile[top : top + 64, left : left + 64].tobytes() == pixels[side]


def test_growing_in_the_middle_of_a_tile_equals_building_at_once(model, photos, tmp_path):
    mixed = {"one_of": ["towards_mean", "gaussian_noise"], "shared": True}
    bapps.build(manifest(130, mixed), tmp_path / "once", photos=photos)
    for rows in (21, 130):
        bapps.build(manifest(rows, mixed), tmp_path / "grown", photos=photos)
    assert contents(tmp_path / "grown") == contents(tmp_path / "once")
    for told, _ in contents(tmp_path / "once").values():
        assert ("tile" in told) == (told["p0"]["steps"][0]["op"] == "towards_mean")


def test_replay_allows_the_stated_tolerance_and_no_more(model, photos, tmp_path):
    bapps.build(manifest(16), tmp_path / "out", photos=photos)
    model.error = 1
    assert bapps.verify(tmp_path / "out", replay=True, photos=photos).faults == []
    model.error = 3
    assert "16 rows drifted" in bapps.verify(tmp_path / "out", replay=True, photos=photos).faults[0]


def test_a_model_with_one_result_is_refused_before_it_runs(model, photos, tmp_path):
    fixed = {"name": "towards_mean", "share": 0.5}
    with pytest.raises(bapps.BappsError, match="both sides of every row would be the same"):
        bapps.build(manifest(16, fixed), tmp_path / "out", photos=photos)
    assert (256, 256) not in model.shapes


def test_a_tile_that_one_side_leaves_unchanged_is_replaced(model, photos, tmp_path):
    sometimes = {"one_of": ["towards_mean", {"chain": []}]}
    bapps.build(manifest(48, sometimes), tmp_path / "out", photos=photos)
    assert all(len(set(pixels.values())) == 3 for _, pixels in contents(tmp_path / "out").values())
