import base64
import io
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from bapps import BappsError
from bapps.reporting.page import write_report
from tests.reporting.conftest import (
    AWKWARD,
    CONTRARY,
    label,
    votes_for_p1,
    write_brightened,
)

VAL = "2afc/val/traditional"


@pytest.fixture
def show(browser):
    """Open a report offline. It may ask for nothing else, and nothing may go wrong in it."""
    context = browser.new_context(offline=True, viewport={"width": 1280, "height": 900})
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
def report(judged, shared, cli, tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "report.html"
    result = cli("report", judged.root, "-o", path, "-m", "l2", "-m", "lpips-alex")
    assert str(path) in result.stdout
    return path


def test_the_page_holds_every_part(show, report, judged):
    page = show(report)
    assert judged.index.fingerprint in page.inner_text("body > header")
    assert "human: 40 rows, from scripted votes" in page.inner_text("#contents")
    assert page.locator(".operators li").inner_text().split() == ["brighten", "200"]
    assert page.locator(".spreads rect").count() == 3 * 2
    assert "real BAPPS 0.023 0.053 0.116" in " ".join(page.inner_text("#beside-real").split())
    assert "of 80" in page.inner_text("#agreement")
    assert page.locator(".trend b").all_inner_texts() == ["brighten"]
    assert page.locator("#sheets h3").all_inner_texts() == list(judged.index.subsets)
    shown = page.locator("#disagreements code").all_inner_texts()
    assert shown == [f"{VAL}/{row:06d}" for row in CONTRARY]
    for link in page.locator("a").all():
        assert page.locator(link.get_attribute("href")).count() == 1
    assert str(judged.root.parent) not in report.read_text("utf-8")


def test_scores_are_drawn_on_their_scale_with_the_ceiling(show, report):
    board = show(report).locator(".board")
    assert "human ceiling 85.6" in board.inner_text()
    assert board.locator("tr").first.inner_text().split()[:2] == ["l2", "86.0"]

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
    assert caption.inner_text() == f"brighten {levels / 100:.2f}"
    assert f"levels={levels}" in caption.get_attribute("title")


@pytest.mark.parametrize("width", [390, 800, 1280])
def test_nothing_widens_the_page(show, report, width):
    page = show(report)
    page.set_viewport_size({"width": width, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_names_stay_text(show, tmp_path):
    subset = f"2afc/val/{AWKWARD}"
    store = write_brightened(tmp_path / "<b>", [subset], size=16, op=AWKWARD, photo=AWKWARD)
    label(store, subset, votes_for_p1(), label_set=AWKWARD, source=AWKWARD)
    write_report(store.root, tmp_path / "r.html", ["l2"], labels=AWKWARD)
    page = show(tmp_path / "r.html")
    assert page.inner_text("h1") == "<b>"
    assert page.inner_text("#sheets h3") == page.inner_text(".board b") == subset
    assert page.get_attribute(".example header span", "title") == AWKWARD
    assert page.inner_text(".trend b") == AWKWARD
    assert page.locator("[onerror]").count() == 0


def test_a_models_labels_show_only_by_name_and_never_as_people(show, tmp_path):
    store = write_brightened(tmp_path / "d", [VAL, "2afc/train/mix"], size=16)
    label(store, VAL, votes_for_p1(), label_set="model:ssim", votes=0)
    label(store, "2afc/train/mix", votes_for_p1())
    write_report(store.root, tmp_path / "r.html", ["l2", "ssim"])
    assert show(tmp_path / "r.html").locator(".board caption b").all_inner_texts() == [
        "2afc/train/mix"
    ]
    write_report(store.root, tmp_path / "r.html", ["l2", "ssim"], labels="model:ssim")
    page = show(tmp_path / "r.html")
    assert "model-labelled" in page.inner_text("#scores h2")
    assert page.locator(".board caption b").all_inner_texts() == [VAL]
    assert "ssim" not in page.inner_text(".board")
    assert page.locator(".ceiling").count() == 0
    assert "people" not in page.inner_text("#disagreements") + page.inner_text("#sheets")


def test_the_size_does_not_grow_with_the_dataset(tmp_path):
    sizes = []
    for count in (700, 7000):
        store = write_brightened(tmp_path / str(count), [VAL], count, size=8)
        write_report(store.root, tmp_path / "r.html", ["l2"])
        sizes.append((tmp_path / "r.html").stat().st_size)
    assert sizes[1] == pytest.approx(sizes[0], rel=0.02)


@pytest.mark.parametrize("metrics", [["l2", "psnr"], ["lpips-alex"]])
def test_one_tiny_flat_row_without_a_recipe(tmp_path, make_store, shared, metrics):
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
