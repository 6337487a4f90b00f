import numpy as np
import pytest
from PIL import Image

from bapps import BappsError
from bapps.loading.examples import draw
from bapps.metrics import pretrained
from bapps.reporting import sample
from bapps.reporting.validation import validate
from tests.reporting.conftest import brightenings, write_brightened

SUBSETS = ["2afc/train/traditional", "jnd/val/traditional"]


def line_of(text, start):
    return next(line for line in text.splitlines() if line.startswith(start)).split()


def test_it_prints_figures_in_80_columns_and_says_where_the_pictures_are(
    tmp_path, capsys, shared, monkeypatch
):
    monkeypatch.setattr("bapps.reporting.validation._SLOW_ROWS", 20)
    store = write_brightened(tmp_path, SUBSETS, count=50)
    validate(tmp_path)
    figures, _, places = capsys.readouterr().out.partition("Contact sheet:")
    assert max(map(len, figures.splitlines())) <= 80
    assert "\x1b" not in figures
    median = np.median((brightenings(50) / 255) ** 2)
    assert line_of(figures, SUBSETS[0])[1:3] == ["50", f"{median:.4f}"]
    assert line_of(figures, "lpips-vgg")[-1] == "30"
    assert "100% of 50" in figures
    assert line_of(figures, "  real BAPPS")[4] == "0.116"
    assert places.split() == [f"{tmp_path}/contact-sheet.png", "Report:", f"{tmp_path}/report.html"]
    page = (tmp_path / "report.html").read_text("utf-8")
    assert store.index.fingerprint in page
    assert "lpips-vgg" not in page, "it measured fewer rows than the others"

    first = draw(store.rows(SUBSETS[0]), 50).pixels([0])["p0"][0]
    sheet = np.array(Image.open(tmp_path / "contact-sheet.png"))
    assert np.array_equal(sheet[46:174, 20:148], first.repeat(2, 0).repeat(2, 1))


def test_without_the_trunk_one_line_says_why_and_the_rest_stands(tmp_path, capsys, monkeypatch):
    def offline(trunk):
        raise OSError("the network is unreachable")

    monkeypatch.setattr(pretrained, "_fetch", offline)
    for variable in ("BAPPS_CACHE", "BAPPS_WEIGHTS", "TORCH_HOME"):
        monkeypatch.setenv(variable, str(tmp_path / "empty"))
    write_brightened(tmp_path / "d", SUBSETS, count=3)
    validate(tmp_path / "d")
    printed = capsys.readouterr()
    (told,) = (line for line in printed.err.splitlines() if "vgg" in line)
    assert "the network is unreachable" in told
    assert "BAPPS_WEIGHTS" in told
    assert "ssim" in printed.out
    assert "lpips" not in printed.out
    assert (tmp_path / "d" / "contact-sheet.png").exists()


def test_each_distance_is_computed_once(tmp_path, monkeypatch):
    measured, measure = [], sample.distances_of

    def counted(metric, rows, advance):
        measured.extend([metric.name] * len(rows))
        return measure(metric, rows, advance)

    monkeypatch.setattr(sample, "USUAL_METRICS", ["l2"])
    monkeypatch.setattr(sample, "distances_of", counted)
    monkeypatch.setattr("bapps.reporting.validation._SLOW_METRIC", "gmsd")
    write_brightened(tmp_path, SUBSETS, count=7, size=200, op="a very long name " * 20)
    validate(tmp_path)
    assert measured == ["l2"] * 14 + ["gmsd"] * 14


def test_a_damaged_shard_fails_it(tmp_path):
    store = write_brightened(tmp_path, SUBSETS, count=3)
    shard = tmp_path / store.index.subsets[SUBSETS[0]].shards[0].path
    shard.write_bytes(shard.read_bytes()[:-10])
    with pytest.raises(BappsError, match=shard.name):
        validate(tmp_path)
