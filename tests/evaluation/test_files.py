"""`bapps.distance` on files as restoration tools write them."""

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image
from skimage import data
from skimage.metrics import peak_signal_noise_ratio

import bapps
from bapps import BappsError
from tests.photos.test_reading import exif, prophoto_profile

CAT = data.chelsea()[100:180, 150:250]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def l2(*files, **options):
    return float(bapps.distance(*files, "l2", **options))


def test_an_output_that_lost_its_profile_is_at_distance_0():
    Image.fromarray(CAT).save("truth.png", icc_profile=prophoto_profile())
    Image.fromarray(CAT).save("lost.png")
    Image.fromarray(bapps.read_photo("truth.png")).save("converted.png")
    assert l2("lost.png", "converted.png") > 1e-3
    assert l2("truth.png", "lost.png") == l2("lost.png", "truth.png") == 0
    assert l2("truth.png", "converted.png") == 0


@pytest.mark.parametrize("shape", [(40, 50, 3), (40, 50)])
def test_16_bit_files_give_their_true_psnr(shape):
    random = np.random.default_rng(0)
    truth = random.integers(100, 65000, shape, np.uint16)
    output = (truth + random.integers(-20, 21, shape)).astype(np.uint16)
    cv2.imwrite("truth.png", truth)
    cv2.imwrite("output.png", output)
    found = bapps.distance("truth.png", "output.png", "psnr")
    assert -float(found) == pytest.approx(peak_signal_noise_ratio(truth, output), abs=1e-3)
    levels = bapps.distance(
        "truth.png", "output.png", lambda x, y: (x - y).abs().max(), value_range=(0, 65535)
    )
    assert float(levels) == pytest.approx(20, abs=0.02)


def test_16_bits_with_a_profile_or_transparency_agree_with_their_8_bit_reading():
    deep = np.dstack([CAT, CAT[..., 0]]).astype(np.uint16) * 257
    tifffile.imwrite("deep.tif", deep[..., :3], iccprofile=prophoto_profile())
    cv2.imwrite("alpha.png", deep)
    for name in ("deep.tif", "alpha.png"):
        Image.fromarray(bapps.read_photo(name)).save("shallow.png")
        assert l2(name, "shallow.png") < (0.5 / 255) ** 2


@pytest.mark.parametrize("window", [np.s_[:-2, :-3], np.s_[1:-1, 1:-1], np.s_[4:-4, 4:-4]])
def test_a_trimmed_border_is_found_and_cropped_on_request(window):
    # The truth is stored on its side, with the tag that turns it upright.
    Image.fromarray(np.rot90(CAT)).save("truth.png", exif=exif(6))
    Image.fromarray(CAT[window]).save("output.png")
    with pytest.raises(BappsError, match=r"output.png is .*but its truth is 100×80.*--crop"):
        l2("truth.png", "output.png")
    assert l2("truth.png", "output.png", crop=True) == l2("output.png", "truth.png", crop=True) == 0


def test_another_scale_is_never_cropped():
    Image.fromarray(CAT).save("truth.png")
    Image.fromarray(CAT[::2, ::2]).save("output.png")
    with pytest.raises(BappsError, match="more than a trimmed border"):
        l2("truth.png", "output.png", crop=True)


def test_folders_pair_by_output_names_in_either_order(tmp_path):
    for name, level in {"t/a": 0, "t/b": 255, "o/a_out": 51, "o/b_out": 255, "o/c_out": 0}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("L", (8, 8), level).save(f"{name}.png")
    for folders in ("to", "ot"):
        found = bapps.distance(*folders, "l2")
        assert found.values == {"l2": pytest.approx([0.04, 0])}
        assert [path.name for path in found.unpaired] == ["c_out.png"]
