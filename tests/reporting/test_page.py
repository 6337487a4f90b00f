import base64
import io
import re
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import bapps
from bapps import BappsError
from bapps.evaluation import candidate
from bapps.reporting.page import write_report
from bapps.reporting.sample import measure
from tests.reporting.conftest import (
    AWKWARD,
    CONTRARY,
    ROWS,
    label,
    votes_for_p1,
    write_brightened,
)

VAL = "2afc/val/traditional"


@pytest.fixture
def show(browser):
    """Open a report offline. It may ask for nothing else, and nothing may go wrong in it."""
    context = browser.new_context(
        offline=True, has_touch=True, viewport={"width": 1280, "height": 900}
    )
    incidents = []

    def open_page(path):
        page = context.new_page()
        page.on("request", lambda r: r.url == path.as_uri() or incidents.append(r.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, incidents.append)
        page.goto(path.as_uri())
        return page

    yield open_page
    context.close()
    assert not incidents


@pytest.fixture(scope="module")
def report(judged, cli, tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "report.html"
    result = cli("report", judged.root, "-o", path, "-m", "l2", "psnr")
    assert str(path) in result.stdout
    return path


def test_the_page_holds_every_part(show, report, judged):
    page = show(report)
    assert judged.index.fingerprint in page.inner_text("body > footer")
    assert "human: 40 rows, from scripted votes" in page.inner_text("#contents")
    assert page.locator(".operators li").inner_text().split() == ["brighten", "200"]
    assert page.locator(".spreads rect").count() == 3 * 2
    assert "of 80" in page.inner_text("#agreement")
    assert page.locator(".trend b").all_inner_texts() == ["brighten"]
    assert page.locator("#sheets h3").all_inner_texts() == list(judged.index.subsets)
    shown = page.locator("#disagreements code").all_inner_texts()
    assert sorted(shown) == [f"{VAL}/{row:06d}" for row in CONTRARY]
    for link in page.locator("a").all():
        assert page.locator(link.get_attribute("href")).count() == 1
    assert str(judged.root.parent) not in report.read_text("utf-8")


def test_scores_are_drawn_on_their_scale_with_the_ceiling(show, report):
    board = show(report).locator(".board")
    assert "human ceiling 85.6" in board.inner_text()
    assert board.locator(".bar").first.inner_text().split()[:2] == ["l2", "86.0"]

    def centre(selector):
        box = board.locator(selector).first.bounding_box()
        return box["x"] + box["width"] / 2

    eighty, ninety = centre("text:text-is('80')"), centre("text:text-is('90')")
    for selector, value in (("circle", 86.0), (".ceiling", 85.6)):
        drawn = 80 + 10 * (centre(selector) - eighty) / (ninety - eighty)
        assert drawn == pytest.approx(value, abs=0.25)


def test_a_patch_reaches_the_screen_pixel_for_pixel_with_its_recipe(show, report, judged):
    row = show(report).locator("#sheets .example").first
    position = int(row.locator("code").inner_text()[-6:])
    stored = judged.rows("2afc/train/mix").pixels([position])
    for image, column in zip(row.locator("img").all(), ("p0", "ref", "p1"), strict=True):
        encoded = base64.b64decode(image.get_attribute("src").partition(",")[2])
        assert np.array_equal(Image.open(io.BytesIO(encoded)), stored[column][0])
    screen = np.array(Image.open(io.BytesIO(row.locator("img").first.screenshot())).convert("RGB"))
    enlarged = stored["p0"][0].repeat(2, 0).repeat(2, 1)
    # A screenshot takes in one more line where the layout falls between two pixels.
    assert any(np.array_equal(screen[top : top + 128, :128], enlarged) for top in (0, 1))
    levels = 2 + position
    caption = row.locator("figcaption").first
    assert caption.inner_text() == f"brighten\nseverity {levels / 100:.2f}"
    row.locator("summary").tap()
    assert f"Left, brighten levels={levels}\n" in row.inner_text()


def test_real_bapps_is_drawn_beside_its_namesake(show, shared, tmp_path):
    store = write_brightened(tmp_path / "d", [VAL, "2afc/val/cnn"], count=50)
    page = show(bapps.report(store, tmp_path / "r.html", metrics="l2", only=VAL))
    assert "real BAPPS 0.116 (0.023 to 0.426)" in " ".join(page.inner_text("#beside-real").split())
    assert page.locator("#sheets h3").all_inner_texts() == [VAL]


def test_the_sample_of_real_bapps_gets_no_verdict_and_no_score(show, shared, tmp_path):
    page = show(bapps.report(shared / "data/bapps-sample", tmp_path / "r.html", metrics="l2"))
    text = page.inner_text("main")
    assert "There is no score for 2afc/val/cnn" in text and "cnn for the faults" in text
    assert not re.search("strong|weak|Nothing|steps|`|view", text)
    assert page.locator("svg").count() == 0


def test_imported_pictures_keep_their_shape_and_get_no_words_of_a_build(show, tmp_path, make_store):
    refs = np.random.default_rng(0).integers(0, 200, (20, 150, 450, 3), np.uint8)
    rows = {"ref": refs, "p0": refs + 1, "p1": refs + 9}
    store = make_store(tmp_path / "d", {"2afc/val/mine": rows})
    page = show(bapps.report(store, tmp_path / "r.html", metrics="l2"))
    text = page.inner_text("body")
    assert "20 rows of 450×150 px pictures" in text and "shrunk to fit" in text
    absent = "JND|pair|BAPPS|Zhang|distort|steps|cnn|p0|mini|sample|Scores|looks wrong.*Nothing|`"
    assert not re.search(absent, text)
    sources = [image.get_attribute("src") for image in page.locator("img").all()]
    assert len(set(sources)) == len(sources), "no row is shown twice"
    for image in page.locator("img").all():
        box = image.bounding_box()
        assert box["width"] / box["height"] == pytest.approx(3, abs=0.01)


def test_a_page_of_pairs_says_nothing_of_triplets(show, tmp_path):
    store = write_brightened(tmp_path / "d", ["jnd/val/x"], size=16)
    label(store, "jnd/val/x", np.arange(ROWS) % 2)
    text = show(bapps.report(store, tmp_path / "r.html", metrics=["l2", "ssim"])).inner_text("main")
    assert "A JND score" in text
    assert not re.search("2AFC|triplet|reference|ceiling|BAPPS|interval[s.]", text)


def test_pictures_and_plain_words_come_first_and_all_of_it_fits(show, report):
    page = show(report)
    opening = page.inner_text("main").partition("What it is made of")[0]
    for words in ("two-alternative forced", "just-noticeable", "from 1 photo", "few different"):
        assert words in opening
    assert page.locator("[title], svg title").count() == 0, "nothing needs a hover"
    page.evaluate("for (const part of document.querySelectorAll('details')) part.open = true")
    sticking_out = """[...document.querySelectorAll("html, body *:not(svg, svg *)")].filter(
      (part) => part.getBoundingClientRect().right > innerWidth
        || (part.clientWidth && part.scrollWidth > part.clientWidth + 1)
    ).map((part) => part.outerHTML.slice(0, 80))"""
    widths = "(strips) => strips.map((strip) => strip.getBoundingClientRect().width)"
    for width in (320, 390, 800, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.locator("img").first.bounding_box()["y"] < 250
        assert page.evaluate(sticking_out) == []
        assert min(page.locator(".strip").evaluate_all(widths)) > 250


def test_scores_are_broken_down_into_groups_of_enough_rows(show, tmp_path):
    store = write_brightened(tmp_path / "d", [VAL], count=2 * ROWS, size=8)
    label(store, VAL, np.tile(votes_for_p1(), 2))
    page = show(bapps.report(store, tmp_path / "r.html", metrics="l2"))
    lines = [row.inner_text().split()[:2] for row in page.locator("#by-severity tr").all()[1:]]
    # Odd rows are 3 to 41 levels brighter, and even rows 32 to 70. Two bands have 18 and 12 rows.
    assert lines == [["0.2–0.4", "28"], ["0.4–0.6", "22"]]
    assert page.locator("#by-distortion").count() == 0, "there is only one"


def test_rows_that_were_picked_for_judging_do_not_stand_for_the_subset(tmp_path):
    store = write_brightened(tmp_path / "d", [VAL], count=200, size=8)
    # The judged rows are those whose p0 is under 12 levels from the reference: a quarter of all.
    picked = [row for row in range(200) if row % 40 < 10]
    label(store, VAL, np.ones(len(picked)), rows=picked)
    (sample,) = measure(store, [candidate("l2")], rows_a_subset=50)
    typical = sample.typical.distances["l2"]
    assert len(sample.labels) == 50 and np.mean(typical[:, 0] < (12 / 255) ** 2) < 0.5
    page = bapps.report(store, tmp_path / "r.html", metrics="l2", rows=50).read_text("utf-8")
    assert f"<b>{np.median(typical):.3g}</b>" in page and "from a second one" in page


def test_a_jnd_disagreement_shows_both_verdicts(show, tmp_path):
    store = write_brightened(tmp_path / "d", ["jnd/val/x"], count=20, size=8)
    # Even rows differ by 32 to 50 levels, and odd ones by 2 to 20.
    label(store, "jnd/val/x", [1, 0.2, *[0, 1] * 9])
    page = show(bapps.report(store, tmp_path / "r.html", metrics="l2"))
    first, second = (row.inner_text() for row in page.locator("#disagreements footer").all())
    assert "100% same" in first and "different (" in first
    assert "80% different" in second and "same (" in second


def test_a_selection_with_a_metric_of_ones_own(show, judged, tmp_path):
    def mine(x, y):
        return (x - y).abs().mean((1, 2, 3))

    odd = bapps.load(judged, VAL, value_range=(0, 1)).select(np.arange(ROWS) % 2 == 1)
    page = show(bapps.report(odd, tmp_path / "r.html", metrics=mine))
    assert page.inner_text("body > header").startswith("A selection from judged\n\n20 rows")
    assert page.inner_text(".board .bar").split()[:2] == ["mine", f"{100 * 18 * 0.8 / 20:.1f}"]
    assert all(int(row[-6:]) % 2 for row in page.locator(".example code").all_inner_texts())


def test_names_stay_text(show, tmp_path):
    subset = f"2afc/val/{AWKWARD}"
    store = write_brightened(tmp_path / "<b>", [subset], size=16, op=AWKWARD, photo=AWKWARD)
    label(store, subset, votes_for_p1(), label_set=AWKWARD, source=AWKWARD)
    write_report(store.root, tmp_path / "r.html", ["l2"], labels=AWKWARD)
    page = show(tmp_path / "r.html")
    assert page.inner_text("h1") == "<b>"
    assert page.inner_text("#sheets h3") == page.inner_text(".board b") == subset
    assert page.text_content(".photo") == AWKWARD
    assert page.inner_text(".trend b") == AWKWARD
    assert page.locator("[onerror]").count() == 0


def test_a_models_labels_show_only_by_name_and_never_as_people(show, tmp_path):
    store = write_brightened(tmp_path / "d", [VAL, "2afc/train/mix"], size=16)
    label(store, VAL, votes_for_p1(), label_set="model:ssim", votes=0)
    label(store, "2afc/train/mix", votes_for_p1())
    write_report(store.root, tmp_path / "r.html", ["l2", "ssim"])
    assert show(tmp_path / "r.html").locator(".board figcaption b").all_inner_texts() == [
        "2afc/train/mix"
    ]
    write_report(store.root, tmp_path / "r.html", ["l2", "ssim"], labels="model:ssim")
    page = show(tmp_path / "r.html")
    assert "model-labelled" in page.inner_text("#scores h2")
    assert page.locator(".board figcaption b").all_inner_texts() == [VAL]
    assert "ssim" not in page.inner_text(".board .bar")
    assert "no score for ssim, which made these labels" in page.inner_text("#scores")
    assert page.locator(".ceiling").count() == 0
    assert "people" not in page.inner_text("#disagreements") + page.inner_text("#sheets")


def test_the_size_does_not_grow_with_the_dataset(tmp_path):
    sizes = []
    for count in (700, 7000):
        store = write_brightened(tmp_path / str(count), [VAL], count, size=8)
        write_report(store.root, tmp_path / "r.html", ["l2"])
        sizes.append((tmp_path / "r.html").stat().st_size)
    assert sizes[1] == pytest.approx(sizes[0], rel=0.02)


@pytest.mark.parametrize("metrics", [["l2", "psnr"], ["mini"]])
def test_one_tiny_flat_row_without_a_recipe(tmp_path, make_store, metrics):
    flat = np.zeros((1, 4, 4, 3), np.uint8)
    store = make_store(tmp_path / "d", {"jnd/val/x": {"p0": flat, "p1": flat, "same": [0]}})
    write_report(store.root, tmp_path / "r.html", metrics)
    assert "jnd/val/x/000000" in (tmp_path / "r.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric_names": ["lpisp-alex"]}, "did you mean 'lpips-alex'"),
        ({"metric_names": ["l2"], "labels": "nobody"}, "no labels yet|unknown label set"),
        ({"rows": 10**6}, "20,000 rows a subset"),
    ],
)
def test_bad_options_are_refused(judged, tmp_path, options, message):
    with pytest.raises(BappsError, match=message):
        write_report(judged.root, tmp_path / "r.html", **options)
    assert not list(tmp_path.iterdir())


def test_another_file_is_never_overwritten(judged, tmp_path):
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(BappsError, match="not a bapps report"):
        write_report(judged.root, tmp_path / "index.html")
    assert (tmp_path / "index.html").read_text() == "mine"


def test_the_report_needs_no_operators():
    code = "import sys, bapps.reporting.validation; sys.exit('distortions' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
