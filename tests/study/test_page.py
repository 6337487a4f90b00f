"""The page in Chromium. The participant here answers from screenshots alone."""

import http.server
import io
import threading
from contextlib import closing
from pathlib import Path
from urllib.parse import parse_qs

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from bapps.store.folder import Store
from bapps.study.collecting import collect
from bapps.study.database import open_database
from tests.browser import browser, launch  # noqa: F401
from tests.study.scripted import PAIRS, TRIPLETS, careful, expected, is_sentinel, server, shown_rows

ROWS, SIZE, GREY = 3, 64, 128
SCENES = shown_rows(ROWS)
KEYS = {"left": "ArrowLeft", "right": "ArrowRight", "same": "s", "different": "D"}
SHORT = "[2afc]\nsentinels = 1\npractice = 1\n[jnd]\nsentinels = 1\npractice = 1\n"
ONE_TRIAL = "[2afc]\ntrials = 1\nsentinels = 0\npractice = 0\n"
expect.set_options(timeout=30_000)


@pytest.fixture
def dataset(make_store, tmp_path):
    return make_store(tmp_path / "data", SCENES).root


@pytest.fixture
def open_page(browser):  # noqa: F811
    contexts, faults = [], []

    def opened(link, ratio=1, viewport=(900, 480), real_frames=False):
        size = dict(zip(("width", "height"), viewport, strict=True))
        context = browser.new_context(viewport=size, device_scale_factor=ratio, has_touch=True)
        contexts.append(context)
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("request", lambda r: r.url.startswith("http://127.0.0.1:") or faults.append(r.url))
        if not real_frames:
            page.add_init_script(path=Path(__file__).with_name("frames.js"))
        page.goto(link)
        return page

    yield opened
    for context in contexts:
        context.close()
    assert not faults


def until(page, condition):
    for _ in range(1500):
        if page.evaluate(condition):
            return
        page.wait_for_timeout(20)
    raise AssertionError(f"never true: {condition}")


def drawn_patches(page):
    """Find the patches on the screen, and check that their pixels are whole, sharp squares."""
    screen = np.array(Image.open(io.BytesIO(page.screenshot())).convert("RGB"))
    is_coloured = screen[..., 0] != screen[..., 2]
    rows = np.flatnonzero(is_coloured.mean(axis=1) > 0.15)
    if not len(rows):
        return []
    band = screen[rows[0] : rows[-1] + 1]
    scale, remainder = divmod(len(band), SIZE)
    columns = np.flatnonzero((band != GREY).any(axis=(0, 2)))
    assert (remainder, len(columns) % len(band)) == (0, 0)
    patches = []
    for drawn in np.split(band[:, columns], len(columns) // len(band), axis=1):
        patches.append(drawn[::scale, ::scale])
        assert np.array_equal(drawn, patches[-1].repeat(scale, axis=0).repeat(scale, axis=1))
    return patches


def look(page, kind, hertz=60):
    until(page, "wantsFrame()")

    def after(ms):
        page.evaluate(f"runFrames({ms}, {hertz})")
        return drawn_patches(page)

    if kind == "2afc":
        return dict(zip(("left", "reference", "right"), after(1), strict=True))
    (first,) = after(500)
    page.keyboard.press("s")  # Too early to count.
    (second,) = after(1200)
    page.evaluate(f"runFrames(600, {hertz})")
    return {"first": first, "second": second}


def answer(page, choice, by):
    target = page.locator(f"#{choice}" if choice in ("left", "right") else f"[value={choice}]")
    if by == "key":
        page.keyboard.press(KEYS[choice])
    else:
        box = target.bounding_box()
        press = page.touchscreen.tap if by == "touch" else page.mouse.click
        press(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)


def release(page, held_routes):
    while not held_routes:
        page.wait_for_timeout(20)
    held_routes[0].continue_()


def recorded(root):
    with open_database(root) as db:
        return db.execute("SELECT * FROM trials WHERE choice IS NOT NULL").fetchall()


@pytest.mark.parametrize(
    ("ratio", "viewport", "by", "hertz", "scales"),
    [
        (1, (900, 480), "key", 60, (4, 4)),
        (1.25, (901, 481), "mouse", 144, (5, 5)),
        (2, (375, 480), "touch", 90, (3, 8)),
    ],
)
def test_both_studies_with_a_reload(dataset, open_page, ratio, viewport, by, hertz, scales):
    stored = {p.tobytes() for columns in SCENES.values() for c in columns.values() for p in c}
    with server(dataset, settings=SHORT) as process:
        page = open_page(process.link, ratio, viewport)
        for kind in ("2afc", "jnd"):
            page.goto(f"{process.url}/?study={kind}")
            page.click("#agree")
            answer(page, careful(look(page, kind, hertz)), by)
            until(page, "feedbackGiven.startsWith('Correct.')")
            page.click("#continue")
            for number in range(ROWS + 1):
                if number == 2:
                    until(page, "wantsFrame()")
                    page.reload()
                seen = look(page, kind, hertz)
                assert page.inner_text("#count") == f"Trial {number + 1} of {ROWS + 1}"
                assert is_sentinel(seen) or {p.tobytes() for p in seen.values()} <= stored
                answer(page, careful(seen), by)
            expect(page.locator("#code")).to_be_visible()
            assert collect(dataset).participants[-1].completion_codes == page.inner_text("#code")
    for subset in (TRIPLETS, PAIRS):
        table = Store(dataset).rows(subset).table
        assert table["label"].tolist() == expected(subset, ROWS).tolist()
        assert table["votes"].tolist() == [1] * ROWS
    for vote in recorded(dataset):
        is_jnd = vote["row"].startswith("jnd")
        assert (vote["pixel_ratio"], vote["scale"]) == (ratio, scales[is_jnd])
        if is_jnd:
            lasted = [vote["first_ms"], vote["gap_ms"], vote["second_ms"]]
            assert lasted == pytest.approx([1000, 250, 1000], abs=500 / hertz + 0.1)


def test_pixels_stay_whole_on_a_screen_with_an_awkward_ratio(dataset, browser):  # noqa: F811
    """Zooming lays a page out in device pixels, as this switch does and emulation does not."""
    zoomed = launch(browser.browser_type, "--force-device-scale-factor=1.1")
    with server(dataset) as process, closing(zoomed):
        page = zoomed.new_page(no_viewport=True)
        page.goto(f"{process.link}&preview")
        page.click("#agree")
        expect(page.locator("[value=left]")).to_be_enabled()
        assert page.evaluate("devicePixelRatio") == pytest.approx(1.1)
        assert len(drawn_patches(page)) == 3


def test_exposure_starts_with_the_picture_and_is_logged_as_it_was(dataset, open_page):
    with server(dataset, settings="[jnd]\nsentinels = 0\npractice = 0") as process:
        page = open_page(f"{process.url}/?study=jnd")
        late = []
        expect(page.locator("#agree")).to_be_visible()
        page.route("**/api/join", lambda route: late.append(route))
        page.click("#agree")
        page.evaluate("runFrames(5000, 60)")
        release(page, late)
        until(page, "wantsFrame()")
        page.evaluate("runFrames(300, 100)")
        page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
        page.evaluate("runFrames(1960, 100)")  # To the end of the pair, which must begin again.
        page.evaluate("runFrames(900, 100)")
        assert len(drawn_patches(page)) == 1
        page.evaluate("runFrames(400, 2.5).then(() => runFrames(100, 100))")  # A frame stalls.
        assert drawn_patches(page) == []
        page.evaluate("runFrames(1200, 100)")
        assert drawn_patches(page) == []
        page.keyboard.press("d")
        until(page, "wantsFrame()")
    (vote,) = recorded(dataset)
    assert (vote["first_ms"], vote["gap_ms"], vote["second_ms"]) == (1290, 250, 1000)


def test_a_lost_reply_a_killed_server_and_a_slow_last_save(dataset, open_page):
    settings = "[2afc]\nsentinels = 0\npractice = 0"
    with server(dataset, settings=settings) as process:
        page = open_page(process.link)
        page.click("#agree")
        page.route("**/api/vote", lambda route: (route.fetch(), route.abort()), times=1)
        answer(page, careful(look(page, "2afc")), "key")
        seen = look(page, "2afc")
    answer(page, careful(seen), "key")
    expect(page.locator("#trouble")).to_contain_text("Trying again")
    with server(dataset, settings=settings, port=process.url.rsplit(":")[-1]):
        seen, held = look(page, "2afc"), []
        page.route("**/api/vote", lambda route: held.append(route))
        answer(page, careful(seen), "key")
        expect(page.locator("#trouble")).to_contain_text("Waiting")
        assert page.is_hidden("#done")
        release(page, held)
        expect(page.locator("#done")).to_be_visible()
    assert len(recorded(dataset)) == ROWS
    collect(dataset)
    assert Store(dataset).rows(TRIPLETS).table["label"].tolist() == list(expected(TRIPLETS, ROWS))


def test_a_preview_records_nothing_and_text_stays_text(dataset, open_page):
    consent = "<b>Ethics</b> & <script>consent</script>"
    with server(dataset, settings=f"consent = '{consent}'\n{SHORT}") as process:
        page = open_page(process.link)
        for query in (
            "PROLIFIC_PID={{%PROLIFIC_PID%}}",
            "assignmentId=ASSIGNMENT_ID_NOT_AVAILABLE",
        ):
            page.goto(f"{process.link}&{query}")
            expect(page.locator("#preview")).to_be_visible()
        assert page.inner_text("#consent") == consent
        page.click("#agree")
        answer(page, {"left": "right", "right": "left"}[careful(look(page, "2afc"))], "key")
        until(page, "feedbackGiven.startsWith('Not quite.')")
        expect(page.locator("#message")).to_contain_text("nothing was recorded")
    assert collect(dataset).participants == []


@pytest.fixture
def platform():
    """A stand-in for a recruiting platform, which keeps the paths and forms that it receives."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            form = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
            stand_in.received.append((self.path, parse_qs(form)))
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(b"<link rel=icon href=data:,><p id=paid>Paid")

        do_POST = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as stand_in:
        stand_in.received, stand_in.url = [], f"http://127.0.0.1:{stand_in.server_port}"
        threading.Thread(target=stand_in.serve_forever, args=[0.02]).start()
        yield stand_in
        stand_in.shutdown()


def test_platforms_get_their_participants_back(dataset, open_page, platform):
    settings = (
        f"completion_code = 'C0DE&1'\ncompletion_url = '{platform.url}/complete?cc={{code}}'\n"
        f"mturk_origins = ['{platform.url}']\n{ONE_TRIAL}"
    )
    with server(dataset, settings=settings) as process:
        page = open_page(process.link, real_frames=True)
        for query in (
            "PROLIFIC_PID=p1&STUDY_ID=s&SESSION_ID=x",
            f"workerId=w1&hitId=h&assignmentId=a1&turkSubmitTo={platform.url}",
            f"workerId=w2&hitId=h&assignmentId=a2&turkSubmitTo={platform.url}/unlisted",
        ):
            page.goto(f"{process.link}&{query}")
            page.click("#agree")
            page.click("[value=left]")
            expect(page.locator("#paid")).to_be_visible()
    redirect = ("/complete?cc=C0DE%261", {})
    submission = ("/mturk/externalSubmit", {"assignmentId": ["a1"], "code": ["C0DE&1"]})
    assert platform.received == [redirect, submission, redirect]
    assert [person.participant for person in collect(dataset).participants] == ["p1", "w1", "w2"]


def test_a_volunteer_can_go_on_until_no_row_is_left(dataset, open_page):
    with server(dataset, settings=ONE_TRIAL) as process:
        page = open_page(process.link, viewport=(200, 480), real_frames=True)
        page.click("#agree")
        expect(page.locator("#trouble")).to_contain_text("do not fit")
        page.set_viewport_size({"width": 900, "height": 480})
        for _ in range(ROWS):
            page.click("[value=right]")
            page.click("#more")
        expect(page.locator("#message")).to_contain_text("nothing for you")
        page.reload()
        expect(page.locator("#code")).to_be_visible()
    assert [person.votes for person in collect(dataset).participants] == [ROWS]
