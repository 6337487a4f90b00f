import json
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import bapps
from bapps.cli import app
from distortions import Recipe, SpecError, get, names


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, photo):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in" / "deep").mkdir(parents=True)
    for name in "a.png", "a.bmp", "deep/é b.PNG":
        Image.fromarray(photo).save(tmp_path / "in" / name)
    return tmp_path


def distort(line):
    return CliRunner().invoke(app, ["distort", *line.split()], catch_exceptions=False).stdout


def files(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.*"))


def test_one_file_through_a_chain(photo):
    distort("in/a.png -d motion_blur:length=9,angle=45 -d jpeg -s 0.5 -o x.png")
    expected = (get("motion_blur", length=9, angle=45) >> get("jpeg", 0.5))(photo)
    assert np.array_equal(Image.open("x.png"), expected)


def test_a_folder_keeps_its_layout_and_each_file_gets_its_own_recipe(folder, photo):
    lines = [json.loads(line) for line in distort("in -o out --json").splitlines()]
    assert files(folder / "out") == ["a.bmp.png", "a.png.png", "deep/é b.png"]
    recipes = [Recipe.from_json(line["recipe"]) for line in lines]
    assert len(set(recipes)) == 3
    for line, recipe in zip(lines, recipes, strict=True):
        assert np.array_equal(Image.open(line["path"]), recipe(photo))


def test_the_seed_decides(folder):
    for name, seed in ("x", 1), ("y", 1), ("z", 2):
        distort(f"in/a.png -d fog:0.2..0.8 --seed {seed} -o {name}.png")
    x, y, z = ((folder / f"{name}.png").read_bytes() for name in "xyz")
    assert x == y != z


def test_a_sweep_changes_severity_alone(folder, photo):
    distort("in/a.png -d gaussian_noise --sweep 3 -o out")
    assert files(folder / "out") == ["a-0.00.png", "a-0.50.png", "a-1.00.png"]
    noises = [
        (Image.open(folder / "out" / name) - photo.astype(float)).ravel()
        for name in files(folder / "out")
    ]
    assert noises[0].std() < noises[1].std() < noises[2].std()
    assert np.corrcoef(noises).min() > 0.9


def test_a_result_holds_its_recipe():
    distort("in/a.png -o first.png")
    distort("in/a.bmp --recipe first.png -o second.png")
    assert np.array_equal(Image.open("first.png"), Image.open("second.png"))


def test_a_plugin_is_listed_and_applied(folder, photo):
    (folder / "mine.py").write_text(
        "import distortions\nclass Negative(distortions.Operator):\n"
        "    apply = staticmethod(lambda image: 255 - image)\n"
    )
    listed = distort("--list --plugin mine.py")
    assert all(f"{name}(" in listed for name in ["negative", *names()])
    assert "factor at severity 0 to 1: 0.92 to 0.2, or as often 1.08 to 6" in listed
    distort("in/a.png --plugin mine.py -d negative -o x.png")
    assert np.array_equal(Image.open("x.png"), 255 - photo)


def test_the_function_takes_a_distortion_or_a_recipe_and_reports_unfit_images(folder, photo):
    (folder / "in" / "broken.jpg").write_bytes(b"not a photo")
    done = bapps.distort("in", "out", get("hue") >> get("jpeg"), seed=3)
    assert [path.name for path in done.left_out] == ["broken.jpg"]
    assert len(done.files) == 3
    for file in done.files:
        assert np.array_equal(Image.open(file.path), file.recipe(photo))
    bapps.distort("in/a.png", "again.png", recipe=file.recipe)
    assert (folder / "again.png").read_bytes() == file.path.read_bytes()
    with pytest.raises(bapps.BappsError, match="without settings"):
        bapps.distort("in", "other", get("hue"), severity=0)


def test_the_list_can_be_redirected_into_a_windows_code_page(cli):
    listed = cli(
        "distort", "--list", env=os.environ | {"PYTHONIOENCODING": "cp1252"}, encoding="cp1252"
    )
    assert listed.stdout == distort("--list")


@pytest.mark.parametrize(
    "line", ["distort in/a.png -d careless", "build mine.toml -o out --photos in --workers 1"]
)
def test_a_mistake_in_a_plugin_shows_its_name_and_the_traceback(folder, line):
    (folder / "mine.toml").write_text(
        'splits = { val = 1 }\nsubsets."jnd/val/a" = { rows = 1, distortion = "careless" }'
    )
    (folder / "mine.py").write_text(
        "import distortions\nclass Careless(distortions.Operator):\n"
        "    apply = staticmethod(lambda image: image + image.T)\n"
    )
    command = [sys.executable, "-m", "bapps", *line.split(), "--plugin", "mine.py"]
    errors = subprocess.run(command, capture_output=True, text=True).stderr
    assert 'mine.py", line 3' in errors
    assert "the operator careless failed" in errors


def test_a_broken_file_is_named_and_the_rest_are_done(cli, folder):
    (folder / "in" / "broken.jpg").write_bytes(b"not a photo")
    assert "broken.jpg" in cli("distort", "in", "-o", "out", fails=True).stderr
    assert len(files(folder / "out")) == 3


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "name an image"),
        ("nowhere", "no file or folder"),
        ("in -d jpg", "did you mean 'jpeg'"),
        ("in -d jpeg -s 2", "from 0 to 1"),
        ("in -d jpeg:quality=high", "whole number"),
        ("in -d jpeg:quality=3 --sweep 3", "without settings"),
        ("in -s 1 --sweep 3", "not both"),
        ("in --sweep 1", "2 to 101"),
        ("in -o x.png", "write to a folder"),
        ("in/a.png -o x.jpg", "results are PNG"),
        ("in/a.bmp -o in/a.png", "already exists"),
        ("in -o in/out", "is inside"),
        ("in/a.png in/a.png", "would both become"),
        ("in --recipe in/a.png", "holds no recipe"),
        ("in --recipe in/a.bmp", "not a recipe"),
        ("in --recipe in/a.png -d jpeg", "a recipe fixes everything"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(line, message, folder):
    before = files(folder)
    with pytest.raises((bapps.BappsError, SpecError), match=message):
        distort(line)
    assert files(folder) == before
