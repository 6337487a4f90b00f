"""The tables, the data frames and the failures."""

import csv

import numpy as np
import pytest

import bapps
from bapps import BappsError
from bapps.evaluation import row_distances, score_with_interval
from tests.evaluation.conftest import ALGORITHMS, triplets

PAPER = ["traditional", "cnn", *ALGORITHMS]
SEVEN = dict.fromkeys(["l2", "ssim", "fsim", "lpips-squeeze", "lpips-alex", "vgg", "dists"], "l2")


@pytest.fixture(scope="module")
def paper(tmp_path_factory, make_store, make_triplets):
    votes = np.random.default_rng(0).integers(6, size=(6, 20)) / 5
    subsets = {
        f"2afc/val/{name}": make_triplets(20, seed, size=12) | {"judge": votes[seed]}
        for seed, name in enumerate(PAPER)
    }
    return make_store(tmp_path_factory.mktemp("paper"), subsets)


@pytest.mark.parametrize(("width", "blocks"), [(80, 2), (100, 1)])
def test_seven_metrics_fit_a_terminal_in_the_papers_order(paper, monkeypatch, width, blocks):
    monkeypatch.setenv("COLUMNS", str(width))
    result = bapps.evaluate(SEVEN, paper)
    lines = str(result).splitlines()
    assert max(map(len, lines)) <= width

    def cells(name):
        found = [line.split()[1:] for line in lines if line.startswith(f"{name} ")]
        assert len(found) == blocks
        return [cell for line in found for cell in line]

    assert cells("2afc/val") == [*PAPER[:2], "mean", *PAPER[2:], "mean", "overall"]
    for name in SEVEN:
        assert [*map(float, cells(name))] == result.table().loc[name].tolist()
    assert "Paired" not in str(result)


def test_paired_tests_print_for_two_metrics_or_on_request(paper):
    assert "Paired with l2" in str(bapps.evaluate(["l2", "gmsd"], paper))
    assert "Paired with l2" in str(bapps.evaluate(["l2", "gmsd", "psnr"], paper, paired=True))


def test_the_table_is_the_papers(flat):
    table = bapps.evaluate(["l2", "psnr"], flat, only="2afc/val").table(ceiling=True)
    assert table.index.tolist() == ["l2", "psnr", "human ceiling"]
    means = [f"mean ({title})" for title in ("distortions", "algorithms", "of 6")]
    assert table.columns.tolist() == [*PAPER[:2], means[0], *ALGORITHMS, *means[1:]]
    assert table.loc["l2"].tolist() == [70, 50, 60, 25, 25, 25, 25, 25, 36.7]
    assert "2afc/val/cnn" in bapps.evaluate("l2", flat).table()


def test_the_data_frame_and_the_csv_file_hold_every_score(paper, tmp_path):
    result = bapps.evaluate(["l2", "gmsd"], paper)
    frame = result.to_pandas().set_index(["subset", "metric"])
    for score in result.scores + result.means:
        found = frame.loc[score.subset, score.metric]
        assert (found.score, found.low, found.high) == (score.score, score.low, score.high)
    test = result.comparisons[0]
    assert frame.loc[test.subset, "gmsd"].difference_low == test.low
    result.write_csv(str(tmp_path / "r.csv"))
    with (tmp_path / "r.csv").open() as file:
        assert [float(line["score"]) for line in csv.DictReader(file)] == frame.score.tolist()
    with pytest.raises(BappsError, match="already exists"):
        result.write_csv(tmp_path / "r.csv")


def test_the_total_of_nights_is_by_rows(make_store, tmp_path):
    subsets = {
        "2afc/test/nights_imagenet": triplets([1, 1, 1], [2, 2, 2], [0, 0, 0]),
        "2afc/test/nights_no_imagenet": triplets([1], [2], [1]),
    }
    result = bapps.evaluate("l2", make_store(tmp_path, subsets))
    assert result.score() == result.means[0].score == pytest.approx(3 / 4)


def test_failures_are_a_selection_with_the_worst_first(make_store, tmp_path):
    subsets = {
        "2afc/val/a": triplets([1, 1, 5, 9, 1], [2, 2, 5, 1, 2], [0, 0.6, 1, 0.2, 0.5]),
        "2afc/val/b": triplets([1, 1], [2, 2], [0.8, 1]),
    }
    result = bapps.evaluate(["l2", "psnr"], make_store(tmp_path, subsets))
    failures = result.failures("l2")
    worst = ["b/000001", "a/000003", "b/000000", "a/000001"]
    assert failures[:]["id"] == [f"2afc/val/{name}" for name in worst]
    assert bapps.evaluate("l2", failures).score("2afc/val/b") == pytest.approx(0.1)
    assert [failures.picks.sides[row] for row in failures[:]["id"]] == ["p0", "p1", "p0", "p0"]
    assert len(result.failures("l2", only="*/b")) == 2
    with pytest.raises(BappsError, match="name one of the metrics"):
        result.failures()


@pytest.mark.parametrize("kind", ["2afc", "jnd"])
def test_own_distances_get_the_same_interval_from_the_scene_column(
    kind, make_store, make_triplets, tmp_path
):
    rows, labels = make_triplets(40), np.random.default_rng(0).integers(6, size=40) / 5
    rows["ref"] = rows["ref"][np.arange(40) % 8]
    pairs = {"p0": rows["ref"], "p1": rows["p1"], "same": labels}
    columns = rows | {"judge": labels} if kind == "2afc" else pairs
    dataset = bapps.load(make_store(tmp_path, {f"{kind}/val/a": columns}))
    table, (score,) = dataset.to_pandas(), bapps.evaluate("l2", dataset).scores
    assert score.scenes == table.scene.nunique() == 8
    found = score_with_interval(row_distances("l2", dataset), table.label, table.scene)
    assert found == pytest.approx((score.score, score.low, score.high))
