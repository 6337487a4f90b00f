"""Subsets whose sides are whole pictures: interpolated frames, and the user's own outputs."""

import cv2
import numpy as np
import pytest
from PIL import Image, ImageFilter
from skimage import data

import bapps
from tests.building.conftest import MANIFEST, contents, photos_by_split, write_photos
from tests.conftest import needed
from tests.photos.test_reading import prophoto_profile

VIDEOS = "/usr/share/doc/opencv-doc/examples/data"
FRAMES = (
    '[subsets."2afc/val/frameinterp"]\nrows = 8\ninterpolation = ["blend", "farneback", "dis"]\n'
)
OUTPUTS = '[subsets."2afc/val/mine"]\nrows = 24\ntruth = "methods/truth"\noutputs = "methods"\n'


def crop(pixels, box):
    return pixels[box[1] : box[3], box[0] : box[2]]


def frames_of(path, count):
    capture = cv2.VideoCapture(str(path))
    return [capture.read()[1][..., ::-1] for _ in range(count)]


def test_real_videos_give_frames_and_their_interpolations(tmp_path, cli):
    videos = [needed(f"{VIDEOS}/{name}") for name in ("vtest.avi", "tree.avi")]
    (tmp_path / "m.toml").write_text(FRAMES)
    bapps.build(tmp_path / "m.toml", tmp_path / "out", videos=videos, workers=1)
    rows = contents(tmp_path / "out").values()
    assert {told["photo"] for told, _ in rows} == {"vtest.avi", "tree.avi"}
    blended = 0
    for told, pixels in rows:
        clip = frames_of(f"{VIDEOS}/{told['photo']}", told["frame"] + 2)[-3:]
        before, middle, after = (crop(frame, told["box"]) for frame in clip)
        assert pixels["ref"] == middle.tobytes()
        for side in ("p0", "p1"):
            if told[side] == {"method": "blend"}:
                patch = np.frombuffer(pixels[side], np.uint8).reshape(middle.shape)
                assert np.abs(patch - (before / 2 + after / 2)).max() <= 0.5
                blended += 1
    assert blended
    options = [option for video in videos for option in ("--videos", video)]
    cli("verify", tmp_path / "out", "--replay", *options, "--workers", 1)


def test_frames_of_a_folder_are_in_number_order(tmp_path):
    (tmp_path / "clip").mkdir()
    for number in range(8, 12):
        frame = data.astronaut()[:128, 4 * number : 4 * number + 160]
        Image.fromarray(frame).save(tmp_path / "clip" / f"f{number}.png")
    (tmp_path / "m.toml").write_text(FRAMES + 'videos = "clip"')
    bapps.build(tmp_path / "m.toml", tmp_path / "out", workers=1)
    assert photos_by_split(tmp_path / "out") == {"val": {"f9.png", "f10.png"}}


def test_without_a_video_the_subset_is_left_out_and_the_build_says_so(built, photos, tmp_path, cli):
    (tmp_path / "m.toml").write_text(MANIFEST + FRAMES)
    options = "--photos", photos, "--no-validate", "--workers", 1
    result = cli("build", tmp_path / "m.toml", "-o", tmp_path / "out", *options)
    assert "2afc/val/frameinterp is left out" in result.stderr
    assert built.index.fingerprint in result.stdout


@pytest.fixture
def methods(tmp_path):
    truth = write_photos(tmp_path / "methods" / "truth", range(4))
    for method, radius in {"soft": 1, "softer": 2, "softest": 3}.items():
        (truth.parent / method).mkdir()
        for path in truth.iterdir():
            blurred = Image.open(path).filter(ImageFilter.GaussianBlur(radius))
            blurred.save(truth.parent / method / f"{path.stem}.bmp")
    return truth.parent


def test_outputs_match_by_stem_and_gaps_are_named(methods, tmp_path):
    (methods / "soft" / "01.bmp").unlink()
    Image.open(methods / "softer" / "02.bmp").crop((0, 0, 138, 120)).save(
        methods / "softer" / "02.bmp"
    )
    (tmp_path / "m.toml").write_text(OUTPUTS)
    store = bapps.build(tmp_path / "m.toml", tmp_path / "out", workers=1)
    assert {skipped.path: skipped.reason.partition(":")[0] for skipped in store.index.skipped} == {
        "soft/01.png": "missing from the outputs of soft",
        "softer/02.bmp": "is 138×120, but its truth is 140×120",
    }
    for told, pixels in contents(store.root).values():
        for column, patch in pixels.items():
            folder = methods / told.get(column, {"method": "truth"})["method"]
            (path,) = folder.glob(told["photo"][:2] + ".*")
            assert Image.open(path).crop(told["box"]).tobytes() == patch
    again = bapps.build(store.root, tmp_path / "again", photos=methods, workers=1)
    assert again.index.fingerprint == store.index.fingerprint


def test_outputs_may_be_renamed_trimmed_and_without_their_profile(tmp_path):
    samples = data.chelsea()[50:200, 150:310]
    outputs = {
        "brighter": (1, np.s_[:-2, :-2], "a_out"),
        "darker": (-1, np.s_[4:-4, 4:-4], "a.png"),
    }
    for name in ("truth", *outputs):
        (tmp_path / "methods" / name).mkdir(parents=True)

    def with_profile(pixels, path):
        Image.fromarray(pixels).save(path, icc_profile=prophoto_profile())
        return bapps.read_photo(path)[4:-4, 4:-4]

    expected = {"truth": with_profile(samples, tmp_path / "methods/truth/a.png")}
    for name, (sign, window, stem) in outputs.items():
        changed = (samples.astype(int) + 8 * sign).clip(0, 255).astype(np.uint8)
        Image.fromarray(changed[window]).save(tmp_path / "methods" / name / f"{stem}.png")
        expected[name] = with_profile(changed, tmp_path / "scratch.png")

    (tmp_path / "m.toml").write_text(OUTPUTS)
    with pytest.raises(bapps.BappsError, match="crop = true"):
        bapps.build(tmp_path / "m.toml", tmp_path / "out", workers=1)
    (tmp_path / "m.toml").write_text(OUTPUTS + "crop = true")
    store = bapps.build(tmp_path / "m.toml", tmp_path / "out", workers=1)
    for told, pixels in contents(store.root).values():
        for column, patch in pixels.items():
            whole = expected[told.get(column, {"method": "truth"})["method"]]
            assert crop(whole, told["box"]).tobytes() == patch
    again = bapps.build(store.root, tmp_path / "again", photos=tmp_path / "methods", workers=1)
    assert again.index.fingerprint == store.index.fingerprint


def test_ground_truth_of_val_is_kept_out_of_train(methods, photos, tmp_path):
    (tmp_path / "m.toml").write_text(MANIFEST + OUTPUTS)
    bapps.build(tmp_path / "m.toml", tmp_path / "out", photos=photos, workers=1)
    splits = photos_by_split(tmp_path / "out")
    assert splits["val"] >= {"00.png", "01.png", "02.png", "03.png"}
    assert not splits["val"] & splits["train"]


def test_a_pattern_says_which_files_are_the_outputs(methods, tmp_path):
    for path in list(tmp_path.glob("methods/soft*/*")):
        path.with_name(f"{path.stem}_input.png").write_bytes(path.read_bytes())
        path.rename(path.with_name(f"{path.stem}_rec.png"))
    (tmp_path / "m.toml").write_text(OUTPUTS)
    with pytest.raises(bapps.BappsError, match=r"soft: .*pattern = "):
        bapps.build(tmp_path / "m.toml", tmp_path / "out", workers=1)
    (tmp_path / "m.toml").write_text(OUTPUTS + 'pattern = "{}_rec"')
    assert len(bapps.load(bapps.build(tmp_path / "m.toml", tmp_path / "out", workers=1))) == 24
