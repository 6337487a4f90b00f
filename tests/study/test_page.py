"""The page in Chromium, on the clock of clock.js. The participant answers from screenshots."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

from bapps.store.folder import Store
from bapps.study import collect
from bapps.study.serving import listen
from tests.browser import browser, launch  # noqa: F401
from tests.study.screens import KEYS, patches_on
from tests.study.scripted import (
    PAIRS,
    TRIPLETS,
    careful,
    contrary,
    expected,
    is_sentinel,
    prolific,
    recorded,
    server,
    shown_rows,
    site,
)

ROWS = 3
SHOWN = shown_rows(ROWS)
DENY_STORAGE = """Object.defineProperty(window, "localStorage", {
  get() { throw new DOMException("Access is denied", "SecurityError"); } })"""
PATIENCE_MS = 180_000  # Only a broken page ever waits this long.
expect.set_options(timeout=PATIENCE_MS)


def sessions(trials=ROWS, sentinels=0, practice=0, **more):
    session = {"trials": trials, "sentinels": sentinels, "practice": practice}
    return {"2afc": session, "jnd": session, **more}


@pytest.fixture
def dataset(make_store, tmp_path):
    return make_store(tmp_path / "data", SHOWN).root


@pytest.fixture
def open_page(browser):  # noqa: F811
    contexts, faults = [], []

    def opened(link, ratio=1, viewport=(900, 480), script=None):
        size = dict(zip(("width", "height"), viewport, strict=True))
        context = browser.new_context(viewport=size, device_scale_factor=ratio, has_touch=True)
        context.set_default_timeout(PATIENCE_MS)
        contexts.append(context)
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("request", lambda r: r.url.startswith("http://127.0.0.1:") or faults.append(r.url))
        page.add_init_script(path=Path(__file__).with_name("clock.js"))
        if script:
            page.add_init_script(script)
        page.goto(link)
        return page

    yield opened
    for context in contexts:
        context.close()
    assert not faults


def until(page, condition, hertz=60, slow_network=False):
    page.evaluate(f"runUntil(() => {condition}, {hertz}, {int(slow_network)})")


def run(page, ms, hertz=60):
    page.evaluate(f"run({ms}, {hertz})")


def click(page, selector):
    until(page, f"shows('{selector}:enabled')")
    page.click(selector)


def look(page, kind, hertz=60, shape=(64, 64)):
    """Watch a trial up to its question."""
    until(page, "isLit()", hertz)
    seen = patches_on(page.screenshot(), shape)
    page.keyboard.press("s" if kind == "jnd" else "ArrowLeft")  # Too early to count.
    if kind == "jnd":
        until(page, "!isLit()", hertz)
        until(page, "isLit()", hertz)
        seen += patches_on(page.screenshot(), shape)
    until(page, "asks()", hertz)
    places = ("first", "second") if kind == "jnd" else ("left", "reference", "right")
    return dict(zip(places, seen, strict=True))


def answer(page, choice, by="key"):
    target = page.locator(f"#{choice}" if choice in ("left", "right") else f"[value={choice}]")
    if by == "key":
        page.keyboard.press(KEYS[choice])
    else:
        box = target.bounding_box()
        press = page.touchscreen.tap if by == "touch" else page.mouse.click
        press(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)


def answer_anything(page):
    until(page, "asks()")
    page.click("#answers button >> nth=0")


@pytest.mark.parametrize(
    ("ratio", "viewport", "by", "hertz", "scales"),
    [
        (1, (900, 480), "key", 60, (4, 4)),
        (1.25, (901, 481), "mouse", 144, (5, 5)),
        (2, (375, 480), "touch", 90, (3, 8)),
    ],
)
def test_both_studies_with_a_reload(dataset, open_page, ratio, viewport, by, hertz, scales):
    stored = {p.tobytes() for columns in SHOWN.values() for c in columns.values() for p in c}
    with site(dataset, sessions(sentinels=1, practice=1)) as url:
        page = open_page(url, ratio, viewport)
        for kind in ("2afc", "jnd"):
            page.goto(f"{url}/?study={kind}")
            expect(page.locator("#length")).to_contain_text("4 trials, after 1 for practice")
            expect(page.locator("#length")).to_contain_text("about 2 minutes")
            click(page, "#agree")
            answer(page, careful(look(page, kind, hertz)), by)
            expect(page.locator("#feedback")).to_contain_text("Correct.")
            click(page, "#continue")
            for number in range(ROWS + 1):
                if number in (0, 2):
                    until(page, "isLit()")
                    page.reload()
                    if kind == "jnd":
                        click(page, "#resume")
                seen = look(page, kind, hertz)
                assert page.inner_text("#count") == f"Trial {number + 1} of {ROWS + 1}"
                assert is_sentinel(seen) or {p.tobytes() for p in seen.values()} <= stored
                answer(page, careful(seen), by)
            until(page, "shows('#code')")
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
            assert vote["repeats"] == (vote["number"] in (0, 2)), "a reload began these again"


def test_pixels_stay_whole_on_a_screen_with_an_awkward_ratio(dataset, browser):  # noqa: F811
    """Zooming lays a page out in device pixels, as this switch does and emulation does not."""
    zoomed = launch(browser.browser_type, "--force-device-scale-factor=1.1")
    with site(dataset) as url, closing(zoomed):
        page = zoomed.new_page(no_viewport=True)
        page.set_default_timeout(PATIENCE_MS)
        page.goto(f"{url}/?preview")
        page.click("#agree")
        expect(page.locator("[value=left]")).to_be_enabled()
        assert page.evaluate("devicePixelRatio") == pytest.approx(1.1)
        assert len(patches_on(page.screenshot())) == 3


def test_a_double_click_gives_one_vote(dataset, open_page):
    with site(dataset, sessions()) as url:
        page = open_page(url)
        click(page, "#agree")
        for votes, apart_ms in enumerate((300, 400, 480), 1):
            until(page, "asks()")
            answer(page, "left", "mouse")
            run(page, apart_ms)
            page.mouse.down()
            page.mouse.up()
            run(page, 1000)
            assert len(recorded(dataset)) == votes
    assert collect(dataset).subsets[0].votes == ROWS


def test_exposure_is_logged_as_it_was(dataset, open_page):
    with site(dataset, sessions()) as url:
        page = open_page(f"{url}/?study=jnd")
        click(page, "#agree")
        until(page, "isLit()", 100)
        run(page, 895, 100)
        run(page, 1, 2.5)  # A frame stalls.
        until(page, "asks()", 100)
        answer(page, "different")
        until(page, "isLit()")
    (vote,) = recorded(dataset)
    assert (vote["first_ms"], vote["gap_ms"], vote["second_ms"]) == (1300, 250, 1000)


def test_a_pair_that_may_have_been_missed_waits_for_a_key(dataset, open_page):
    def is_shown_again():
        run(page, 3000)
        assert page.evaluate("[shows('#paused'), isLit(), asks() ?? false]") == [True, False, False]
        page.keyboard.press("s")  # It gives no answer.
        answer(page, careful(look(page, "jnd")))

    with site(dataset, sessions()) as url:
        page = open_page(f"{url}/?study=jnd")
        click(page, "#agree")
        until(page, "isLit()")
        page.set_viewport_size({"width": 900, "height": 200})
        expect(page.locator("#trouble")).to_contain_text("do not fit")
        page.set_viewport_size({"width": 900, "height": 480})
        expect(page.locator("#trouble")).to_be_hidden()
        is_shown_again()

        until(page, "asks()")
        page.evaluate("dispatchEvent(new Event('blur'))")
        page.route("**/api/vote", lambda route: route.abort(), times=1)
        is_shown_again()

        is_shown_again()  # The third pair, after the lost connection.
        until(page, "shows('#code')")
    assert [vote["repeats"] for vote in recorded(dataset)] == [1, 1, 0]
    collect(dataset)
    assert Store(dataset).rows(PAIRS).table["label"].tolist() == list(expected(PAIRS, ROWS))


def test_keys_follow_their_letter_and_on_other_scripts_their_place(dataset, open_page):
    with site(dataset, sessions()) as url:
        page = open_page(f"{url}/?study=jnd")
        click(page, "#agree")
        for key, code in [("\u044b", "KeyS"), ("\u0432", "KeyD"), ("s", "KeyD")]:
            until(page, "asks()")
            page.dispatch_event("body", "keydown", {"key": key, "code": code})
        until(page, "shows('#code')")
    assert [vote["choice"] for vote in recorded(dataset)] == [1, 0, 1]


def test_a_lost_reply_a_killed_server_and_a_slow_last_save(dataset, open_page):
    with server(dataset, settings="[2afc]\nsentinels = 0\npractice = 0") as process:
        page = open_page(process.link)
        click(page, "#agree")
        page.route("**/api/vote", lambda route: (route.fetch(), route.abort()), times=1)
        answer(page, careful(look(page, "2afc")))
        seen = look(page, "2afc")
    answer(page, careful(seen))
    until(page, "shows('#trouble')")
    assert "Trying again" in page.inner_text("#trouble")
    with site(dataset, sessions(), listen("127.0.0.1", int(process.url.rsplit(":")[-1]))):
        seen, held = look(page, "2afc"), []
        page.route("**/api/vote", lambda route: held.append(route))
        answer(page, careful(seen))
        until(page, "shows('#trouble')", slow_network=True)
        assert "Waiting" in page.inner_text("#trouble")
        assert page.is_hidden("#done")
        while not held:
            page.wait_for_timeout(20)
        held[0].continue_()
        until(page, "shows('#done')")
    assert len(recorded(dataset)) == ROWS
    collect(dataset)
    assert Store(dataset).rows(TRIPLETS).table["label"].tolist() == list(expected(TRIPLETS, ROWS))


def test_a_preview_records_nothing(dataset, open_page):
    with site(dataset, sessions(practice=1)) as url:
        page = open_page(f"{url}/?PROLIFIC_PID={{{{%PROLIFIC_PID%}}}}")
        expect(page.locator("#preview")).to_be_visible()
        click(page, "#agree")
        answer(page, contrary(look(page, "2afc")))
        expect(page.locator("#feedback")).to_contain_text("Not quite.")
        until(page, "shows('#message')")
        assert "nothing was recorded" in page.inner_text("#message")
    assert collect(dataset).participants == []


def test_texts_show_as_they_were_typed(dataset, open_page):
    arabic = "\u0634\u0643\u0631\u0627"
    consent = f"<b>Ethics</b> & <script>consent</script>\n    - indented\n{arabic}"
    with site(dataset, {"title": "Bild" * 20, "consent": consent}) as url:
        page = open_page(url, viewport=(360, 640))
        expect(page.locator("#agree")).to_be_visible()
    assert page.inner_text("#consent") == consent
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    place = """(at) => {
      const range = new Range(), text = document.getElementById("consent").firstChild;
      range.setStart(text, at), range.setEnd(text, at + 1);
      return range.getBoundingClientRect().x }"""
    start, dash, first_arabic = (page.evaluate(place, consent.index(c)) for c in ("<", "-", arabic))
    assert dash > start + 10
    assert first_arabic > 300


def test_a_screen_that_is_too_small_is_told_before_consent(make_store, tmp_path, open_page):
    root = make_store(tmp_path / "large", shown_rows(1, size=256)).root
    with site(root, sessions()) as url:
        page = open_page(url, ratio=2, viewport=(360, 640))
        expect(page.locator("#trouble")).to_contain_text("Turn your phone")
        assert page.is_disabled("#agree")
        page.set_viewport_size({"width": 640, "height": 360})
        page.click("#agree")
        answer_anything(page)
        until(page, "shows('#code')")
    assert recorded(root)[0]["scale"] == 1


@pytest.mark.parametrize(("kind", "shape"), [("2afc", (40, 96)), ("jnd", (298, 200))])
def test_rows_and_sentinels_keep_their_height_and_width(
    make_store, tmp_path, open_page, kind, shape
):
    shown = shown_rows(1, shape)
    root = make_store(tmp_path / "oblong", shown).root
    stored = {c[0].tobytes() for columns in shown.values() for c in columns.values()}
    with site(root, sessions(sentinels=2)) as url:
        page = open_page(f"{url}/?study={kind}")
        click(page, "#agree")
        for _ in range(3):
            seen = look(page, kind, shape=shape)
            assert is_sentinel(seen) or {patch.tobytes() for patch in seen.values()} <= stored
            answer(page, careful(seen))
        until(page, "shows('#code')")
    assert collect(root).participants[0].pass_rate == 1


def test_triplets_that_do_not_fit_are_dragged_and_never_shrunk(make_store, tmp_path, open_page):
    shown = shown_rows(1, (512, 768))
    reference, root = shown[TRIPLETS]["ref"][0], make_store(tmp_path / "large", shown).root
    with site(root, sessions()) as url:
        page = open_page(f"{url}/?study=jnd", viewport=(1224, 580))
        expect(page.locator("#trouble")).to_contain_text("do not fit")
        page.goto(url)
        click(page, "#agree")
        seen = look(page, "2afc", shape=(400, 400))
        assert np.array_equal(seen["reference"], reference[56:456, 184:584])
        assert page.is_visible("#partial")
        page.mouse.move(20, 400)
        page.mouse.down()
        page.mouse.move(380, 370)
        page.mouse.up()
        run(page, 1000)
        assert not recorded(root), "a drag is no answer"
        parts = patches_on(page.screenshot(), (400, 400))
        wholes = (shown[TRIPLETS][column][0] for column in ("p0", "ref", "p1"))
        assert {p.tobytes() for p in parts} == {whole[86:486, :400].tobytes() for whole in wholes}
        page.set_viewport_size({"width": 2400, "height": 700})
        expect(page.locator("#partial")).to_be_hidden()
        assert np.array_equal(patches_on(page.screenshot(), (512, 768))[1], reference)
        answer(page, careful(seen), "mouse")
        until(page, "shows('#code')")
    assert [(vote["choice"], vote["scale"]) for vote in recorded(root)] == [(0, 1)]


def test_a_phone_can_drag_large_triplets(make_store, tmp_path, open_page):
    root = make_store(tmp_path / "large", shown_rows(1, (512, 768))).root
    with site(root, sessions()) as url:
        page = open_page(url, ratio=3, viewport=(844, 340))
        click(page, "#agree")
        until(page, "asks()")
        assert page.is_visible("#partial")
        assert page.evaluate("[left.width, left.height]") == [768, 480]


@pytest.mark.parametrize("script", [None, DENY_STORAGE], ids=["storage", "storage denied"])
def test_a_volunteer_goes_on_until_no_row_is_left_and_keeps_every_code(dataset, open_page, script):
    with site(dataset, sessions(trials=1, votes=1)) as url:
        page, codes = open_page(url, script=script), []
        click(page, "#agree")
        for _ in range(ROWS):
            until(page, "asks()")
            page.reload()
            answer_anything(page)
            until(page, "shows('#code')")
            assert page.text_content("#earlier-codes") == ", ".join(codes)
            codes.append(page.inner_text("#code"))
            click(page, "#more")
        expect(page.locator("#no-more")).to_contain_text("nothing for you")
        assert page.is_visible("#code") and page.is_visible("#earlier-codes")
        page.reload()
        expect(page.locator("#code")).to_have_text(codes[-1])

        page.goto(f"{url}/?PROLIFIC_PID=late")
        expect(page.locator("#message")).to_contain_text("return the study")
    (person,) = collect(dataset).participants
    assert (person.votes, person.completion_codes) == (ROWS, " ".join(codes))


def test_whoever_is_too_late_for_the_last_rows_is_told_to_return_the_study(dataset, open_page):
    with site(dataset, sessions(votes=1)) as url:
        first, second = (open_page(f"{url}/?PROLIFIC_PID={name}") for name in "ab")
        until(second, "shows('#agree')")
        click(first, "#agree")
        until(first, "asks()")
        click(second, "#agree")
        expect(second.locator("#message")).to_contain_text("return the study on Prolific")


@pytest.mark.parametrize("status", [200, 503])
def test_prolific_gets_its_code_once_and_the_code_stays(dataset, open_page, status):
    with prolific(status) as platform:
        with site(dataset, sessions(trials=1, completion_url=platform.url)) as url:
            page = open_page(f"{url}/?PROLIFIC_PID=p1&STUDY_ID=s&SESSION_ID=x")
            click(page, "#agree")
            answer_anything(page)
            with page.context.expect_page() as opened:
                run(page, 5000)
            expect(opened.value.locator("#status")).to_have_text(str(status))
            for _ in range(2):
                assert page.inner_text("#code") == "C0DE&1"
                assert page.is_visible("#return")
                page.reload()
                run(page, 5000)
            assert page.get_attribute("#return", "href") == platform.url
        assert platform.visited == ["/complete?cc=C0DE%261"]
    assert collect(dataset).participants[0].participant == "p1"


def test_where_pop_ups_are_blocked_a_button_hands_the_code_in(dataset, open_page):
    with prolific(502) as platform:
        with site(dataset, sessions(trials=1, completion_url=platform.url)) as url:
            page = open_page(f"{url}/?PROLIFIC_PID=p1", script="window.open = () => null")
            click(page, "#agree")
            answer_anything(page)
            until(page, "shows('#code')")
            run(page, 5000)
            assert not platform.visited and "Use this button" in page.inner_text("#done")
            with page.context.expect_page() as opened:
                page.keyboard.press("Enter")
            expect(opened.value.locator("#status")).to_have_text("502")
        assert page.inner_text("#code") == "C0DE&1"
