"""Both studies in real time, in both browsers, with a real switch of tabs and a hand-over."""

import pytest

from bapps.store.folder import Store
from bapps.study import collect
from tests.study.screens import KEYS, patches_on
from tests.study.scripted import TRIPLETS, careful, expected, prolific, recorded, shown_rows, site
from tests.study.tabs import Chromium, Firefox, wait_for

SHAPE = (48, 80)
SHORT = {"sentinels": 0, "practice": 0}
# Notes, for each frame, the first pixel of what the page has drawn.
WATCH = """(() => {
  const context = document.querySelector("canvas").getContext("2d");
  window.firstPixel = () => context.getImageData(0, 0, 1, 1).data.join();
  window.drawn = [];
  (function watch() {
    if (firstPixel() !== drawn.at(-1)) drawn.push(firstPixel());
    requestAnimationFrame(watch);
  })();
})()"""
BLANK = "0,0,0,0"


@pytest.mark.parametrize("kind", [Chromium, Firefox])
def test_a_pair_that_was_left_is_shown_again_whole(make_store, tmp_path, kind):
    root = make_store(tmp_path / "data", shown_rows(2, SHAPE)).root
    settings = {"2afc": SHORT, "jnd": SHORT | {"trials": 1}}
    with (
        prolific(503) as platform,
        site(root, settings | {"completion_url": platform.url}) as url,
        kind.launched(tmp_path / "profile") as browser,
    ):

        def shows(selector):
            return browser.evaluate(f"document.querySelector('{selector}')?.checkVisibility()")

        def begin(study):
            browser.open(f"{url}/?study={study}")
            wait_for(lambda: shows("#agree"))
            browser.evaluate(WATCH)
            browser.evaluate("document.getElementById('agree').click()")

        def has_begun():
            if shows("#paused"):  # A slow server pauses the page too.
                browser.press(" ")
            return len(browser.evaluate("window.drawn")) > 1

        begin("jnd")
        wait_for(has_begun)
        with browser.in_another_tab():
            assert browser.evaluate("window.firstPixel()") == BLANK
        wait_for(lambda: shows("#paused") and browser.evaluate("document.hasFocus()"))
        assert not shows("#answers button:enabled")
        browser.press(" ")
        wait_for(lambda: shows("#answers button:enabled"))
        browser.press("d")
        wait_for(lambda: shows("#code"))
        drawn = browser.evaluate("window.drawn")
        first, gap, second, after = drawn[-4:]
        assert (drawn[-5], gap, after) == (BLANK, BLANK, BLANK)
        assert drawn[1] == first != second
        wait_for(lambda: platform.visited and browser.evaluate("document.hidden"))
        assert shows("#code")
        browser.come_back()

        begin("2afc")
        for number in (1, 2):
            count = f"document.getElementById('count').textContent == 'Trial {number} of 2'"
            wait_for(lambda count=count: browser.evaluate(count) and shows("button:enabled[value]"))
            seen = zip(
                ("left", "reference", "right"), patches_on(browser.screenshot(), SHAPE), strict=True
            )
            browser.press(KEYS[careful(dict(seen))])
        wait_for(lambda: shows("#code"))
    pair = recorded(root)[0]
    assert pair["repeats"] == 1
    assert min(pair["first_ms"], pair["second_ms"]) >= 500
    collect(root)
    assert Store(root).rows(TRIPLETS).table["label"].tolist() == expected(TRIPLETS, 2).tolist()
