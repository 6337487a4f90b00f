import json
import shutil

import numpy as np
import pytest
from PIL import Image

import bapps
import distortions
from tests.building.conftest import contents, photos_by_split, write_photos


def test_the_fingerprint_ignores_workers_and_names_and_follows_the_seed(
    built, manifest, photos, tmp_path, cli
):
    for number, path in enumerate(sorted(photos.iterdir())):
        (tmp_path / "renamed" / f"deep{number % 2}").mkdir(parents=True, exist_ok=True)
        shutil.copy(path, tmp_path / "renamed" / f"deep{number % 2}" / f"[{9 - number}] é.PNG")
    options = "--photos", tmp_path / "renamed", "--workers", 2, "--no-validate"
    cli("build", manifest, "-o", tmp_path / "a", *options)
    info = json.loads(cli("info", tmp_path / "a", "--json").stdout)
    assert info["fingerprint"] == built.index.fingerprint
    assert list(info["subsets"].values()) == [60, 30, 20]
    other = bapps.build(manifest, tmp_path / "b", photos=photos, seed=1, workers=1)
    assert other.index.fingerprint != built.index.fingerprint


def test_other_subsets_do_not_change_a_row(built, manifest, photos, tmp_path):
    bapps.build(manifest, tmp_path, photos=photos, only="2afc/train/*", workers=1)
    assert contents(tmp_path) == contents(built.root, "2afc/train/*")


def test_provenance_says_how_to_make_each_patch(built, photos):
    for told, pixels in contents(built.root).values():
        left, top, right, bottom = told["box"]
        photo = np.asarray(Image.open(photos / told["photo"]))
        padded = np.pad(photo, ((80, 80), (80, 80), (0, 0)), "reflect")
        for column, stored in pixels.items():
            recipe = (
                distortions.Recipe.from_json(told[column])
                if column in told
                else distortions.Recipe()
            )
            m = min(recipe.margin, told["margin"])
            context = padded[80 + top - m : 80 + bottom + m, 80 + left - m : 80 + right + m]
            assert recipe(context)[m : m + 32, m : m + 32].tobytes() == stored


def test_splits_share_no_photo(built):
    splits = photos_by_split(built.root)
    assert (len(splits["train"]), len(splits["val"]), splits["train"] & splits["val"]) == (
        6,
        3,
        set(),
    )


def test_rows_have_no_twins_and_sides_are_exchangeable(tmp_path):
    """Half of each photo is flat, and a third of the draws change nothing."""
    folder = write_photos(tmp_path / "photos", range(2))
    for path in folder.iterdir():
        Image.open(path).crop((0, 0, 280, 120)).save(path)
    (tmp_path / "m.toml").write_text("""
        size = 16
        photos = "photos"
        [subsets."2afc/val/a"]
        rows = 400
        distortion.one_of = [{ chain = [] }, { name = "gaussian_blur", severity = 0.5 }, "jpeg"]
        [subsets."jnd/val/a"]
        rows = 400
        distortion.one_of = [{ chain = [] }, "gaussian_blur"]
    """)
    bapps.build(tmp_path / "m.toml", tmp_path / "out", workers=1)
    triplets, pairs = (list(contents(tmp_path / "out", kind).values()) for kind in ("2afc", "jnd"))
    assert all(len(set(pixels.values())) == len(pixels) for _, pixels in triplets + pairs)
    assert 160 < sum(not told["p0"]["steps"] for told, _ in pairs) < 240
    blurred = [
        sum(t[s]["steps"][0]["op"] == "gaussian_blur" for t, _ in triplets) for s in ("p0", "p1")
    ]
    assert abs(blurred[0] - blurred[1]) < 55


def test_an_untidy_folder_gives_the_same_dataset_and_lists_the_rest(
    built, manifest, photos, tmp_path
):
    folder = shutil.copytree(photos, tmp_path / "photos")
    Image.open(photos / "00.png").save(folder / "cut.jpg")
    (folder / "cut.jpg").write_bytes((folder / "cut.jpg").read_bytes()[:2000])
    (folder / "._1.jpg").write_bytes(b"\0\5\26\7")
    (folder / "empty.png").touch()
    (folder / "notes.txt").write_text("holiday")
    (folder / "loop").symlink_to(folder)
    Image.new("RGB", (200, 31)).save(folder / "tiny.png")
    shutil.copy(folder / "03.png", folder / "twice.png")
    store = bapps.build(manifest, folder / "out", photos=folder, workers=1)
    assert store.index.fingerprint == built.index.fingerprint
    reasons = {skipped.path: skipped.reason for skipped in store.index.skipped}
    causes = {
        "cut.jpg": "cut short",
        "._1.jpg": "macOS",
        "empty.png": "empty",
        "notes.txt": "suffix",
    }
    causes |= {"tiny.png": "smaller than a patch", "twice.png": "same file as 03.png"}
    assert reasons.keys() == causes.keys()
    assert all(cause in reasons[name] for name, cause in causes.items())


def test_copies_never_straddle_splits_and_late_damage_is_passed_over(manifest, tmp_path):
    folder = write_photos(tmp_path / "photos", range(12))
    for path in sorted(folder.iterdir()):
        Image.open(path).resize((105, 90)).save(folder / f"{path.stem}-small.jpg", quality=50)
    for number in range(3):
        Image.new("RGB", (99, 99), (number, 9, 9)).save(folder / f"blank{number}.png")
        Image.open(folder / f"0{number}.png").save(folder / f"cut{number}.bmp")
        (folder / f"cut{number}.bmp").write_bytes((folder / f"cut{number}.bmp").read_bytes()[:9000])
    store = bapps.build(manifest, tmp_path / "out", photos=folder, workers=2)
    train, val = ({name[:2] for name in photos_by_split(store.root)[s]} for s in ("train", "val"))
    assert not train & val
    assert train | val == {f"{number:02d}" for number in range(12)}
    reasons = " ".join(skipped.reason for skipped in store.index.skipped)
    assert (reasons.count("blank"), reasons.count("cut short")) == (3, 3)
    assert sum(map(len, photos_by_split(store.root).values())) == 24
    for skipped in store.index.skipped:
        (folder / skipped.path).unlink()
    again = bapps.build(store.root, tmp_path / "again", photos=folder, workers=1)
    assert again.index.fingerprint == store.index.fingerprint


def test_a_folder_for_each_split_and_a_downscale(manifest, tmp_path, cli):
    write_photos(tmp_path / "t", [0, 1, 2]), write_photos(tmp_path / "v", [2, 3])
    (tmp_path / "m.toml").write_text("max_side = 70\n" + manifest.read_text())
    folders = "--photos", "train=t", "--photos", "val=v"
    cli("build", "m.toml", "-o", "out", *folders, "--no-validate", "--workers", 1, cwd=tmp_path)
    splits = photos_by_split(tmp_path / "out")
    assert splits == {"train": {"00.png", "01.png"}, "val": {"02.png", "03.png"}}
    told, pixels = contents(tmp_path / "out")["2afc/val/traditional/000000"]
    small = Image.open(tmp_path / "v" / told["photo"]).resize((70, 60), Image.Resampling.LANCZOS)
    assert small.crop(told["box"]).tobytes() == pixels["ref"]


PLUGIN = """
import sys
import numpy as np
from distortions import Graded, Operator

class DimBy(Operator):
    levels = Graded(2, 120)

    @staticmethod
    def apply(image, levels):
        assert "torch" not in sys.modules
        return np.maximum(image, levels) - levels
"""


def test_a_plugin_runs_in_workers_without_torch_and_only_when_named(photos, tmp_path, cli):
    (tmp_path / "mine.py").write_text(PLUGIN)
    (tmp_path / "m.toml").write_text(
        'plugins = ["mine.py"]\n[subsets."2afc/val/dim"]\nrows = 9\ndistortion = "dim_by"'
    )
    options = "--photos", photos, "--workers", 1
    cli("build", tmp_path / "m.toml", "-o", tmp_path / "a", *options, "--no-validate")
    again = "build", tmp_path / "a", "-o", tmp_path / "b", *options, "--no-validate"
    assert "--plugin" in cli(*again, fails=True).stderr
    cli(*again, "--plugin", tmp_path / "mine.py")
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    cli("verify", tmp_path / "b", "--replay", *options, "--plugin", tmp_path / "mine.py")
    (tmp_path / "mine.py").write_text(PLUGIN.replace("- levels", "- 1"))
    drift = cli(
        "verify", tmp_path / "b", "--replay", *options, "--plugin", tmp_path / "mine.py", fails=True
    )
    assert "9 rows drifted, most often through dim_by" in drift.stdout
    assert "2afc/val/dim/000000 p0" in drift.stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--photos", "absent"], "there is no folder absent"),
        (["--photos", "empty"], "no usable photos in empty"),
        (["--photos", "one"], "too few photos: 1 usable"),
        (["--photos", "blank"], "too few photos"),
        (["--photos", "tset=one"], "unknown split 'tset'"),
        (["--only", "2afc/val/tradtional"], "did you mean '2afc/val/traditional'"),
        (["--scale", "0"], "scale must be above 0"),
        (["--scale", "1e8"], "too little disk space"),
        (["-o", "one"], "holds other files, such as 00.png"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(manifest, tmp_path, cli, options, message):
    (tmp_path / "empty").mkdir()
    write_photos(tmp_path / "one", [0])
    Image.new("RGB", (99, 99)).save(write_photos(tmp_path / "blank", [0]) / "blank.png")
    before = sorted(tmp_path.rglob("*"))
    result = cli("build", manifest, "-o", "out", "--workers", 1, *options, fails=True, cwd=tmp_path)
    assert message in result.stderr.splitlines()[-1]
    assert sorted(tmp_path.rglob("*")) == before


def test_a_distortion_that_cannot_make_a_row_is_explained(photos, tmp_path):
    (tmp_path / "m.toml").write_text('[subsets."2afc/val/a"]\nrows = 1\ndistortion.chain = []')
    with pytest.raises(bapps.BappsError, match="two patches of a row equal"):
        bapps.build(tmp_path / "m.toml", tmp_path / "out", photos=photos, workers=1)
    assert not (tmp_path / "out").exists()
