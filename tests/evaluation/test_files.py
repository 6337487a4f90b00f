"""`bapps.distance` on files as restoration tools write them."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from skimage import data
from skimage.color import rgb2ycbcr
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from typer.testing import CliRunner

import bapps
from bapps import BappsError
from bapps.cli import app
from bapps.photos.aligning import align
from bapps.photos.reading import open_photo
from tests.photos.test_reading import exif, prophoto_profile

CAT = data.chelsea()[100:180, 150:250]
NOISE = np.random.default_rng(0).integers(-6, 7, CAT.shape)
# Opaque in the middle, clear at the edges, and partly clear between.
ALPHA = (765 - 20 * np.hypot(*np.ogrid[-40:40, -50:50])).clip(0, 255).astype(np.uint8)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def l2(*files, **options):
    return float(bapps.distance(*files, "l2", **options))


def run(words):
    return CliRunner().invoke(app, ["distance", *words.split()], catch_exceptions=False)


def save(pixels, name, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.rint(pixels).clip(0, 255).astype(np.uint8)).save(name, **options)


def over(background):
    share = ALPHA[..., None] / 255
    return np.rint(CAT * share + np.array(background) * (1 - share))


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("name", ["truth.jpg", "truth.tif"])
def test_an_output_that_lost_its_orientation_is_at_distance_0(name, orientation, capsys):
    save(CAT, name, exif=exif(orientation))
    save(np.asarray(Image.open(name)) if name.endswith("jpg") else CAT, "stored.png")
    save(bapps.read_photo(name), "upright.png")
    assert l2(name, "upright.png") == 0
    assert "allowed for" not in capsys.readouterr().err
    assert l2(name, "stored.png") == l2("stored.png", name) == 0
    assert "allowed for a lost orientation" in capsys.readouterr().err
    save(bapps.read_photo(name), "upright_and_tagged.png", exif=exif(orientation))
    assert l2(name, "upright_and_tagged.png") == 0


def test_a_flipped_output_of_an_untagged_truth_is_an_error_that_counts():
    save(CAT, "truth.png")
    save(CAT[::-1, ::-1], "output.png")
    assert l2("truth.png", "output.png") > 0.01


@pytest.mark.parametrize("background", [0, 255, 128, 235, (0, 255, 0), CAT], ids=range(6))
def test_an_output_that_lost_its_transparency_is_at_distance_0(background):
    save(np.dstack([CAT, ALPHA]), "truth.png")
    save(over(background), "output.png")
    save(np.dstack([over(background), ALPHA * 0 + 255.0]), "opaque.png")
    assert l2("truth.png", "output.png") == l2("output.png", "truth.png") == 0
    assert l2("truth.png", "opaque.png") == 0


@pytest.mark.parametrize(("background", "error"), [(0, 3), (0, NOISE), (255, -40)], ids=range(3))
def test_errors_in_the_background_count_in_full(background, error):
    output = (over(background) + error).clip(0, 255)
    save(np.dstack([CAT, ALPHA]), "truth.png")
    save(output, "output.png")
    expected = np.mean((output - over(background)) ** 2) / 255**2
    assert l2("truth.png", "output.png") == pytest.approx(expected, rel=1e-5)


def test_a_picture_with_an_empty_middle_is_matched_by_its_edges():
    frame = data.chelsea().copy()
    frame[10:-10, 10:-10] = 0
    save(frame, "truth.png", icc_profile=prophoto_profile())
    save(frame[2:-2, 2:-2], "output.png")
    assert l2("truth.png", "output.png", crop=True) == 0


def test_everything_may_be_lost_at_once():
    save(np.dstack([CAT, ALPHA]), "truth.png", exif=exif(6), icc_profile=prophoto_profile())
    save(CAT[4:-4, 4:-4], "output.png")
    assert l2("truth.png", "output.png", crop=True) == 0


def test_a_grey_profile_may_be_lost_on_the_way_to_colour():
    profile = bytearray(prophoto_profile().replace(b"rTRC", b"kTRC"))
    profile[16:20] = b"GRAY"
    save(CAT[..., 1], "truth.png", icc_profile=bytes(profile))
    save(CAT[..., [1, 1, 1]], "output.png")
    assert not np.array_equal(bapps.read_photo("truth.png"), bapps.read_photo("output.png"))
    assert l2("truth.png", "output.png") == 0


def test_a_build_moves_outputs_on_several_backgrounds_to_one():
    save(np.dstack([CAT, ALPHA]), "truth.png")
    save(over(0)[2:-2, 2:-2], "black.png")
    save(over(255) - 5, "white.png")
    truth, *outputs = (open_photo(Path(f"{name}.png")) for name in ("truth", "black", "white"))
    ref, black, white = (photo.pixels() for photo in align(truth, outputs, crop=True))
    assert np.array_equal(ref, over(255)[2:-2, 2:-2]) and np.array_equal(black, ref)
    assert np.array_equal(white, (ref - 5.0).clip(0))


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
    assert float(found) == pytest.approx(peak_signal_noise_ratio(truth, output), abs=1e-3)
    levels = bapps.distance(
        "truth.png", "output.png", lambda x, y: (x - y).abs().max(), value_range=(0, 65535)
    )
    assert float(levels) == pytest.approx(20, abs=0.02)


def test_12_bit_data_needs_its_white():
    truth, output = ((CAT * 16.0 + noise).clip(0).astype(np.uint16) for noise in (0, NOISE))
    cv2.imwrite("truth.png", truth)
    cv2.imwrite("output.tif", output)
    with pytest.raises(BappsError, match=r"truth.png has 16 bits.*--white 4095 or --white 65535"):
        l2("truth.png", "output.tif")
    for white in (4095, 65535):
        found = run(f"truth.png output.tif -m psnr --white {white}").stdout
        expected = peak_signal_noise_ratio(truth, output, data_range=white)
        assert float(found) == pytest.approx(expected, abs=0.01)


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


@pytest.mark.parametrize(("luma", "shave"), [(False, 0), (True, 0), (False, 3), (True, 4)])
def test_figures_equal_scikit_images(luma, shave):
    save(CAT, "truth.png")
    save(CAT + NOISE, "output.png")
    pair = [bapps.read_photo(name) for name in ("truth.png", "output.png")]
    pair = [rgb2ycbcr(image)[..., :1] if luma else image for image in pair]
    pair = [image[shave : 80 - shave, shave : 100 - shave] for image in pair]
    as_in_the_paper = {"gaussian_weights": True, "use_sample_covariance": False}
    found = bapps.distance("truth.png", "output.png", ["psnr", "ssim"], luma=luma, shave=shave)
    assert found.means == pytest.approx(
        {
            "psnr": peak_signal_noise_ratio(*pair, data_range=255),
            "ssim": structural_similarity(*pair, data_range=255, channel_axis=2, **as_in_the_paper),
        },
        rel=1e-5,
    )


def test_networks_see_colour_beside_metrics_on_luma():
    save(CAT, "truth.png")
    save(CAT + NOISE, "output.png")
    both = bapps.distance("truth.png", "output.png", ["psnr", "mini"], luma=True)
    assert both.means["mini"] == float(bapps.distance("truth.png", "output.png", "mini"))


def test_a_similarity_keeps_its_values_and_shows_its_direction(folders):
    def likeness(x, y):
        return 1 - (x - y).abs().mean(dim=(1, 2, 3))

    found = bapps.distance("a/one.png", "b/one.png", ["l2", likeness], value_range=(0, 1))
    assert found.means == pytest.approx({"l2": 0.04, "likeness": 0.8})
    assert found.caption == "Lower is better: l2. Higher is better: likeness."


@pytest.fixture
def folders():
    """Flat images, with their grey level and size."""
    images = {
        "a/one.png": (0, 16),
        "a/deep/two.png": (0, 20),
        "a/Three.png": (0, 20),
        "b/one.png": (51, 16),
        "b/deep/two.png": (102, 20),
        "b/three.BMP": (255, 20),
        "b/alone.png": (0, 16),
    }
    for name, (level, size) in images.items():
        save(np.full((size, size), level), name)
    Path("a/notes.txt").write_text("not an image")


def test_two_files_give_one_number(shared):
    pairs = shared / "data" / "metric-pairs"
    result = run(f"{pairs}/ex_ref.png {pairs}/ex_p0.png -m lpips-alex")
    assert float(result.stdout) == pytest.approx(0.72188, abs=1e-5)
    assert "Lower is better" in result.stderr


def test_folders_pair_by_name_in_every_format(folders):
    result = run("a b -m l2 psnr --json --map maps --map-top 1")
    printed = json.loads(result.stdout)
    l2 = {row["file"]: row["distance"] for row in printed["distances"] if row["metric"] == "l2"}
    assert l2 == pytest.approx({"one.png": 0.04, "deep/two.png": 0.16, "Three.png": 1})
    decibels = -10 * np.log10([1, 0.16, 0.04])
    assert printed["means"] == pytest.approx({"l2": 0.4, "psnr": decibels.mean()})
    assert printed["higher_is_better"] == {"l2": False, "psnr": True}
    assert "alone.png" in result.stderr and "Three.png with three.BMP" in result.stderr
    maps = [np.array(Image.open(f"maps/{name}.png")) for name in sorted(l2, key=l2.get)]
    assert maps[0].mean() < maps[1].mean() < maps[2].mean()
    caption, *_, mean = run("a b -m psnr").stdout.splitlines()
    assert (caption, mean.split()[0]) == ("Higher is better: psnr (dB).", "mean")
    assert float(mean.split()[1]) == pytest.approx(decibels.mean())
    lines = run("a b -m psnr --csv").stdout.split()
    assert [float(line.split(",")[1]) for line in lines[1:]] == pytest.approx(decibels)


def test_a_mean_psnr_says_when_an_equal_pair_has_entered_it(folders, capsys):
    assert bapps.distance("a", "b", "psnr").notes == []
    save(np.zeros((20, 20)), "b/three.BMP")
    found = bapps.distance("a", "b", ["ssim", "psnr"])
    for said in (capsys.readouterr().err, str(found), found.to_json()):
        assert "1 of 3 pairs, such as Three.png; without them it is 10.9691" in said


def test_one_folder_may_hold_both_sides():
    for name, level in {"1_real_A": 9, "1_real_B": 0, "1_fake_B": 51}.items():
        save(np.full((8, 8), level), f"all/{name}.png")
    found = bapps.distance("all", "all", "l2", pattern="{}_real_B={}_fake_B")
    assert (float(found), found.unpaired) == (pytest.approx(0.04), [Path("all/1_real_A.png")])


def test_the_heat_map_shows_where_the_images_differ(folders):
    spotted = np.zeros((16, 16))
    spotted[3, 12] = 51
    save(spotted, "spot.png")
    run("a/one.png spot.png -m l2 --map map.npy")
    np.testing.assert_allclose(np.load("map.npy"), (spotted / 255) ** 2, rtol=1e-5)
    run("a/one.png spot.png -m l2 --map map.png")
    picture = Image.open("map.png")
    assert np.argwhere(np.array(picture.convert("L")) > 128).tolist() == [[3, 12]]
    assert "yellow is 0.04" in picture.info["Description"]


@pytest.mark.parametrize("empty", [torch.empty, np.empty])
def test_lack_of_memory_is_one_message(empty):
    def greedy(x, y):
        empty(2**56 if x.shape[2:] == CAT.shape[:2] else 1)
        return (x - y).abs().mean(dim=(1, 2, 3))

    save(CAT, "a.png")
    with pytest.raises(BappsError, match=r"a.png: too little memory to run greedy on 100×80"):
        bapps.distance("a.png", "a.png", greedy, value_range=(0, 1))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("a/one.png b/three.BMP -m l2", "three.BMP is 20×20, but its truth is 16×16.*crop"),
        ("a/one.png b/one.png -m random", "one.png: random needs .* 31×31"),
        ("a/one.png a/notes.txt -m l2", "cannot read .*notes.txt"),
        ("a/one.png b -m l2", "two files or two folders"),
        ("a c -m l2", "no file or folder c"),
        ("a/deep b -m l2", "no image in .* has a partner.*--pattern"),
        ("a/one.png b/one.png -m l2 --map b/alone.png", "already exists"),
        ("a/one.png b/one.png -m l2 --map map.jpg", ".png or .npy"),
        ("a b -m l2 --map a/notes.txt", "notes.txt is a file"),
        ("a b -m l2 --json --csv", "one of --json and --csv"),
        ("a b -m l2 --shave 8", "leaves nothing of a/one.png"),
        ("a b -m l2 --shave -1", "from 0 up"),
        # Options without an effect.
        ("a b -m l2 ssim --value-range 0 4095", "no effect on l2, ssim.*--white"),
        ("a b -m l2 --higher-is-closer", "for your own metric"),
        ("a b -m l2 --white 4095", "no effect on these"),
        ("a b -m l2 --map-top 1", "needs a --map"),
        ("a/one.png b/one.png -m l2 --map m.npy --map-top 1", "needs a --map that is a .png"),
        ("a/one.png b/one.png -m l2 --pattern {}", "these are two files"),
        ("a b -m mini --luma", "mini always sees colour"),
    ],
)
def test_bad_input_is_refused(folders, words, message):
    with pytest.raises(BappsError, match=message):
        run(words)
