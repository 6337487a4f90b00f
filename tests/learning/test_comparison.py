import json
import sys

import pytest
from PIL import Image
from typer.testing import CliRunner

import bapps
from bapps import BappsError
from bapps.cli import app
from bapps.evaluation.labelling import label
from bapps.learning import kmeans
from bapps.learning.comparison import compare
from bapps.learning.loop import Settings


def test_every_family_is_scored_on_the_held_out_rows(small, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    monkeypatch.setattr(kmeans, "WINDOWS_PER_FILTER", 3)
    compared = compare(small, tmp_path, backbones=["mini"], settings=Settings(epochs=1))

    assert list(dict.fromkeys(compared.families.values())) == [
        *("low-level", "random", "unsupervised", "supervised", "lin", "tune", "scratch")
    ]
    assert {name: "timm" in why for name, why in compared.left_out.items()} == {
        "dino": True,
        "dinov2": True,
    }
    scores = {s["metric"]: s for s in json.loads((tmp_path / "scores.json").read_text())["scores"]}
    assert scores.keys() == compared.families.keys()
    assert {(s["subset"], s["rows"]) for s in scores.values()} == {("2afc/val/mix", 12)}
    assert scores["l2"]["score"] == 1  # the scripted votes follow it
    tuned = bapps.evaluate(tmp_path / "mini-tune.safetensors", bapps.load(small, "*/val/*"))
    assert scores["mini-tune"]["score"] == tuned.score()
    assert Image.open(tmp_path / "chart.png").width > 500
    with pytest.raises(BappsError, match="exists"):
        compare(small, tmp_path)


def test_the_labelling_metric_is_left_out(tmp_path, make_store, make_triplets):
    root = make_store(tmp_path / "data", {"2afc/val/a": make_triplets(20)}).root
    label(root, bapps.metric("ssim"))
    options = ["-o", str(tmp_path / "out"), "--labels", "model:ssim", "--family", "low-level"]
    lines = CliRunner().invoke(app, ["compare", str(root), *options]).stdout.splitlines()
    assert "model-labelled" in lines[0]
    assert [line.split()[1] for line in lines[1:3]] == ["l2", "fsim"]
    assert lines[3].split()[:3] == ["left", "out", "ssim"]
    assert lines[4].split()[:2] == ["best", "possible"]


@pytest.mark.parametrize("options", [{"backbones": ["alx"]}, {"families": ["line"]}])
def test_a_misspelt_name_is_refused_before_any_work(options, small, tmp_path):
    with pytest.raises(BappsError, match="did you mean"):
        compare(small, tmp_path, **options)
    assert not list(tmp_path.iterdir())


def test_a_tilde_is_the_home_folder_and_one_family_needs_no_list(small, tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    compared = compare(small, "~/compared", backbones="mini", families="supervised")
    bapps.train(
        small, "~/mine.safetensors", backbone="mini", settings=Settings(1), curve="~/curve.png"
    )
    bapps.evaluate("mini", small, only="2afc/val", distances="~/distances.csv")

    assert compared.families == {"mini": "supervised"}
    written = {"compared", "mine.safetensors", "curve.png", "distances.csv"}
    assert written <= {path.name for path in (tmp_path / "home").iterdir()}
    assert not (tmp_path / "~").exists()
    with pytest.raises(BappsError, match="there is no folder"):
        bapps.load("~no-such-user/data")
