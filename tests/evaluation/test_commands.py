"""`bapps eval` and `bapps distance`. Most run in this process, which saves importing torch."""

import csv
import io
import json
import shutil
import sys

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from bapps import BappsError
from bapps.cli import app
from bapps.store.folder import Store
from bapps.store.labels import Labels

OWN_METRICS = """
import torch

POWER = 2
print("Setting up")

def likeness(x, y):
    return -(x - y).pow(POWER).mean(dim=(1, 2, 3))

class Gap(torch.nn.Module):
    def forward(self, x, y):
        return (x - y).abs().mean(dim=(1, 2, 3))
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def invoke(words, *more):
        result = CliRunner().invoke(app, [*words.split(), *map(str, more)], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result

    return invoke


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_eval_prints_json_and_saves_distances(run, flat, tmp_path):
    (tmp_path / "mine.py").write_text(OWN_METRICS)
    options = "-m l2 mine:likeness --higher-is-closer --value-range 0 1 --json --distances d.csv"
    result = json.loads(run("eval", flat, *options.split()).stdout)
    scores = {(score["subset"], score["metric"]): score for score in result["scores"]}
    assert len(scores) == 2 * 7
    own = scores["2afc/val/traditional", "mine:likeness"]
    assert (own["score"], own["scenes"], own["low"]) == (pytest.approx(0.7), 1, None)
    assert (own["rows"], own["labels"], own["view"]) == (4, "human", "native")
    assert {test["difference"] for test in result["comparisons"]} == {0}

    saved = {(row["id"], row["metric"]): row for row in rows_of((tmp_path / "d.csv").read_text())}
    triplet = saved["2afc/val/traditional/000001", "mine:likeness"]
    assert (float(triplet["d0"]), triplet["label"]) == (pytest.approx((9 / 255) ** 2, 1e-4), "0.8")
    assert float(saved["jnd/val/cnn/000002", "l2"]["d"]) == pytest.approx((3 / 255) ** 2)


def test_eval_prints_a_table_and_csv(run, flat, tmp_path):
    table = run("eval", flat, "-m", "l2").stdout.splitlines()
    assert table[1].split() == ["subset", "rows", "scenes", "view", "human", "ceiling", "l2"]
    assert table[2].split()[:5] == ["2afc/val/traditional", "4", "1", "native", "79.5"]

    (tmp_path / "=sum.py").write_text(OWN_METRICS)
    options = "eval -m l2 -m =sum.py:Gap --value-range -1 1 --only 2afc/val/cnn --csv"
    rows = rows_of(run(options, flat).stdout)
    assert [(row["metric"], row["score"], row["difference"]) for row in rows] == [
        ("l2", "0.5", ""),
        ("'=sum.py:Gap", "0.5", "0.0"),
    ]


def test_eval_serves_a_models_labels_only_by_name(run, flat, tmp_path):
    shutil.copytree(flat, tmp_path / "data")
    labels = Labels(np.array([b"000000"]), np.array([0.25]), np.zeros(1), "test data")
    Store(tmp_path / "data").write_labels("model:ssim", "2afc/train/mix", labels)
    with pytest.raises(BappsError, match=r"unlabelled.*\(model:ssim\) with --labels"):
        run("eval data -m l2 --only 2afc/train/*")
    with pytest.raises(BappsError, match="did you mean 'model:ssim'"):
        run("eval data -m l2 --labels ssim")
    (score,) = json.loads(run("eval data -m l2 --labels model:ssim --json").stdout)["scores"]
    assert (score["score"], score["rows"], score["origin"]) == (0.75, 1, "model-labelled")


@pytest.fixture
def folders(tmp_path):
    """Flat images, named with their grey level and size."""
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
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (size, size), level).save(tmp_path / name)
    (tmp_path / "a" / "notes.txt").write_text("not an image")


def test_distance_of_two_files_is_one_number(run, shared):
    pairs = shared / "data" / "metric-pairs"
    output = run("distance -m lpips-alex", pairs / "ex_ref.png", pairs / "ex_p0.png").stdout
    assert float(output) == pytest.approx(0.72188, abs=1e-5)


def test_distance_pairs_folders_by_name_and_names_the_gaps(run, folders, tmp_path):
    result = run("distance a b -m l2 psnr --json --map maps --map-top 1")
    printed = json.loads(result.stdout)
    l2 = {row["file"]: row["distance"] for row in printed["distances"] if row["metric"] == "l2"}
    assert l2 == pytest.approx({"one.png": 0.04, "deep/two.png": 0.16, "Three.png": 1})
    assert printed["means"]["l2"] == pytest.approx(0.4)
    assert "alone.png" in result.stderr
    maps = [
        np.array(Image.open(tmp_path / "maps" / f"{name}.png")) for name in sorted(l2, key=l2.get)
    ]
    assert maps[0].mean() < maps[1].mean() < maps[2].mean()
    assert run("distance a b -m l2").stdout.split()[-2:] == ["mean", "0.400000"]
    assert len(rows_of(run("distance a b -m l2 --csv").stdout)) == 3


def test_the_heat_map_shows_where_the_images_differ(run, folders, tmp_path):
    spotted = np.zeros((16, 16), np.uint8)
    spotted[3, 12] = 51
    Image.fromarray(spotted).save(tmp_path / "spot.png")
    run("distance a/one.png spot.png -m l2 --map map.npy")
    np.testing.assert_allclose(np.load(tmp_path / "map.npy"), (spotted / 255) ** 2, rtol=1e-5)
    run("distance a/one.png spot.png -m l2 --map map.png")
    picture = Image.open(tmp_path / "map.png")
    assert np.argwhere(np.array(picture.convert("L")) > 128).tolist() == [[3, 12]]
    assert "yellow is 0.04" in picture.info["Description"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("a/one.png b/three.BMP -m l2", "three.BMP is 20×20, but its truth is 16×16.*crop"),
        ("a/one.png b/one.png -m random", "one.png: random needs .* 31×31"),
        ("a/one.png a/notes.txt -m l2", "cannot read .*notes.txt"),
        ("a/one.png b -m l2", "two files or two folders"),
        ("a c -m l2", "no file or folder c"),
        ("a/deep b -m l2", "no image in .* has a partner"),
        ("a/one.png b/one.png -m l2 --map b/alone.png", "already exists"),
        ("a/one.png b/one.png -m l2 --map map.jpg", ".png or .npy"),
        ("a b -m l2 --map a/notes.txt", "notes.txt is a file"),
        ("a b -m l2 --json --csv", "one of --json and --csv"),
    ],
)
def test_distance_refuses_bad_input(run, folders, words, message):
    with pytest.raises(BappsError, match=message):
        run(f"distance {words}")
