"""`bapps.correlate`, on small sets in each layout and on the real scores of TID2013 and KADID."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import optimize, special, stats
from scipy.io import savemat
from skimage import data
from typer.testing import CliRunner

import bapps
from bapps import BappsError
from bapps.cli import app
from bapps.evaluation.correlation import _correlation, _interval, _srcc
from bapps.metrics import Metric

REFERENCES, LEVELS = range(1, 7), range(1, 4)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rated_images(reference_name, distorted_name):
    """Write noisy (type 1) and brightened (type 2) crops. Higher scores are better."""
    random, rows = np.random.default_rng(0), []
    photo = data.chelsea()
    for n in REFERENCES:
        reference = photo[30 * n : 30 * n + 24, 200:232]
        save(reference, reference_name(n))
        for kind in (1, 2):
            for level in LEVELS:
                change = random.normal(size=reference.shape) / kind**2 + (kind - 1)
                image = save(reference + 6 * level * change, distorted_name(n, kind, level))
                mse = np.mean((image / 255 - reference / 255) ** 2)
                score = round(6 - level + random.normal(0, 0.6), 4)
                rows.append((reference_name(n), distorted_name(n, kind, level), score, kind, mse))
    return pd.DataFrame(rows, columns=["reference", "distorted", "score", "type", "mse"])


def save(pixels, name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    pixels = pixels.clip(0, 255).astype(np.uint8)
    Image.fromarray(pixels).save(name)
    return pixels


def names_of(column):
    return [Path(path).name for path in column]


def tid():
    rows = rated_images(
        lambda n: "set/reference_images/" + (f"I{n:02}.BMP" if n < 6 else "i06.bmp"),
        lambda n, kind, level: f"set/distorted_images/{'Ii'[level % 2]}{n:02}_0{kind}_{level}.bmp",
    )
    lines = map("{} {}\r\n".format, rows.score, map(str.lower, names_of(rows.distorted)))
    Path("set/mos_with_names.txt").write_text("".join(lines))
    return rows


def kadid():
    rows = rated_images(
        "set/download/kadid10k/images/I{:02}.png".format,
        "set/download/kadid10k/images/I{:02}_0{}_0{}.png".format,
    )
    columns = {"dist_img": names_of(rows.distorted), "ref_img": names_of(rows.reference)}
    pd.DataFrame({**columns, "dmos": rows.score, "var": 1}).to_csv(
        "set/download/kadid10k/dmos.csv", index=False
    )
    return rows


def pipal():
    rows = rated_images(
        "set/Train_Ref/A{:04}.bmp".format,
        lambda n, kind, level: f"set/Distortion_{1 + n // 4}/A{n:04}_0{kind}_0{level}.bmp",
    )
    Path("set/Train_Label").mkdir()
    for reference, part in rows.groupby("reference"):
        lines = map("{},{}\n".format, names_of(part.distorted), 1400 + 50 * part.score)
        Path(f"set/Train_Label/{Path(reference).stem}.txt").write_text("".join(lines))
    return rows


def live():
    folders, starts = {1: "jp2k", 2: "wn"}, {1: 0, 2: 227 + 233}
    rows = rated_images(
        "set/refimgs/photo{}.bmp".format,
        lambda n, kind, level: f"set/{folders[kind]}/img{3 * n + level}.bmp",
    )
    dmos, originals, names = np.zeros(982), np.ones(982, np.uint8), np.full(982, "x.bmp", object)
    for row in rows.itertuples():
        at = starts[row.type] + int(Path(row.distorted).stem[3:]) - 1
        dmos[at], originals[at], names[at] = 70 - 10 * row.score, 0, Path(row.reference).name
    savemat("set/dmos.mat", {"dmos": dmos, "orgs": originals})
    savemat("set/refnames_all.mat", {"refnames_all": names})
    return rows


@pytest.fixture
def table():
    rows = rated_images("src/{}.png".format, "dst/{}.{}.{}.png".format)
    rows.to_csv("scores.csv", index=False)
    return rows


def assert_equals_scipy(found, rows):
    for line, part in zip(
        found.itertuples(), [rows, *dict([*rows.groupby("type")]).values()], strict=True
    ):
        assert line.srcc == pytest.approx(stats.spearmanr(-part.mse, part.score).statistic)
        assert line.krcc == pytest.approx(stats.kendalltau(-part.mse, part.score).statistic)
        assert -1 < line.low < line.srcc < line.high < 1 and line.plcc > 0.4
        assert (line.images, line.references) == (len(part), len(REFERENCES))


@pytest.mark.parametrize("layout", [tid, kadid, pipal, live])
def test_sets_are_read_as_they_unpack(layout):
    rows = layout()
    found = bapps.correlate("psnr", "set").to_pandas()
    assert list(found.subset) == ["all", *(["jp2k", "wn"] if layout is live else ["01", "02"])]
    assert_equals_scipy(found, rows)


@pytest.mark.parametrize("way", ["Higher", "Lower"])
def test_the_direction_of_a_table_is_observed_and_stated(table, way):
    theirs = table.assign(score=table.score if way == "Higher" else 9 - table.score)
    theirs = theirs.rename(
        columns={"reference": "ref_img_path", "distorted": "Image", "score": "DMOS"}
    )
    theirs.sample(frac=1, random_state=0).to_csv("scores.csv", sep=";", decimal=",")

    def likeness(x, y):
        return -(x - y).square().mean(dim=(1, 2, 3))

    result = bapps.correlate(["l2", likeness], "scores.csv", value_range=(0, 1))
    assert f"{way} scores are better, since their SRCC with PSNR" in str(result)
    for _, found in result.to_pandas().groupby("metric"):
        assert_equals_scipy(found, table)


def test_a_reference_may_be_rated_under_each_type(table):
    hidden = table.drop_duplicates(["reference", "type"]).assign(score=7, mse=0)
    rows = pd.concat([table, hidden.assign(distorted=hidden.reference)])
    rows.to_csv("scores.csv")
    assert_equals_scipy(bapps.correlate("l2", "scores.csv").to_pandas(), rows)


def test_a_direction_that_psnr_cannot_tell_must_be_stated(table):
    table.assign(score=(table.mse.rank() - 18.4).abs()).to_csv("scores.csv")
    with pytest.raises(BappsError, match="--better higher or --better lower"):
        bapps.correlate("l2", "scores.csv")
    higher, lower = (bapps.correlate("l2", "scores.csv", better=b) for b in ("higher", "lower"))
    assert higher.correlations[1].srcc == -lower.correlations[1].srcc != 0


def test_a_reference_is_measured_once_and_disagreement_is_negative(table):
    calls = []

    class Contrary(Metric):
        higher_is_closer = True

        def distances(self, images):
            calls.append([tuple(batch.shape) for batch in images])
            return bapps.metric("l2").distances(images)

    found = bapps.correlate(Contrary("contrary"), "scores.csv").correlations[0]
    assert [call for call in calls if call[0][2] == 24] == [[(1, 3, 24, 32)] * 7] * len(REFERENCES)
    assert max(found.srcc, found.krcc, found.plcc, found.high) < 0


def test_the_command_prints_each_format(table):
    def run(*options):
        words = ["correlate", "scores.csv", "-m", "psnr", "l2", *options]
        return CliRunner().invoke(app, words, catch_exceptions=False)

    table[table.reference < "src/4"].to_csv("scores.csv")
    as_csv, as_json = run("--csv"), json.loads(run("--json").stdout)
    found = pd.read_csv(io.StringIO(as_csv.stdout))
    assert list(found.srcc) == pytest.approx([line["srcc"] for line in as_json["correlations"]])
    assert found.low.isna().all() and "An interval needs 5 references" in as_csv.stderr
    assert f"psnr    {found.srcc[0]:.4f}  {found.krcc[0]:.4f}" in run().stdout


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows.drop(columns="score"), "no column 'score'"),
        (lambda rows: rows[:0], "holds no scores"),
        (lambda rows: rows.assign(score=3), "all scores of scores.csv are equal"),
        (lambda rows: rows.replace("dst/1.1.2.png", "x.png"), "line 3: there is no image 'x.png'"),
        (lambda rows: pd.concat([rows, rows[:1]]), "line 38: dst/1.1.1.png has a second score"),
        (lambda rows: rows.assign(type="all"), "a type called 'all'"),
    ],
)
def test_faults_of_a_table_are_named(table, change, message):
    change(table).to_csv("scores.csv", index=False)
    with pytest.raises(BappsError, match=message):
        bapps.correlate("l2", "scores.csv")


def test_faults_of_a_folder_are_named():
    tid()
    with pytest.raises(BappsError, match="not the folder of TID2013"):
        bapps.correlate("l2", "set/reference_images")
    with pytest.raises(BappsError, match="the direction of TID is known"):
        bapps.correlate("l2", "set", better="lower")
    save(np.zeros((24, 32)), "set/old/I01_01_1.bmp")
    with pytest.raises(BappsError, match=r"line 1: i01_01_1.bmp may be .* or "):
        bapps.correlate("l2", "set")


@pytest.mark.parametrize(
    ("name", "srcc", "krcc"), [("tid2013", 0.6869, 0.4958), ("kadid10k", 0.6757, 0.4876)]
)
def test_psnr_has_its_published_figures_on_real_scores(shared, name, srcc, krcc):
    rows = pd.read_csv(shared / "data" / "rated" / f"{name}.csv")
    scores = rows.get("mos", rows.get("dmos")).to_numpy()
    psnr = -10 * np.log10((rows.mse / 255**2).clip(lower=1e-12).to_numpy())
    references = rows.iloc[:, 0].str[1:3].to_numpy()
    found = _correlation("psnr", "all", -psnr, -scores, references)
    assert (found.srcc, found.krcc) == pytest.approx((srcc, krcc), abs=1e-4)

    def logistic(x, top, bottom, centre, width):
        return bottom + (top - bottom) * special.expit((x - centre) / width)

    curve, _ = optimize.curve_fit(logistic, psnr, scores, [scores.max(), scores.min(), 28, 5])
    assert found.plcc == pytest.approx(stats.pearsonr(logistic(psnr, *curve), scores)[0], abs=1e-4)


def test_intervals_cover_the_truth_although_images_of_a_reference_resemble_each_other():
    random = np.random.default_rng(0)

    def draw(count):
        references = np.repeat(np.arange(count), 4)
        distances = random.normal(size=4 * count) + random.normal(size=count)[references]
        return distances, distances + random.normal(size=count)[references], references

    truth = stats.spearmanr(*draw(50_000)[:2]).statistic
    found = [_interval(_srcc(*each[:2]), *each) for each in map(draw, [12] * 300)]
    assert 0.9 < np.mean([low < truth < high for low, high in found]) < 0.99
