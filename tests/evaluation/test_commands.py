"""`bapps eval`, run in this process, which saves importing torch."""

import csv
import io
import json
import shutil
import sys

import numpy as np
import pytest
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
    options = "-m l2 mine:likeness --value-range 0 1 --json --distances d.csv"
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
    printed = run("eval", flat, "-m", "l2", "psnr", "gmsd", "--paired").stdout
    assert printed.splitlines()[2].split()[:2] == ["l2", "70.0"]
    assert "Paired with l2" in printed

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
