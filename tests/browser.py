"""Chromium for tests of pages. Import `browser` into a conftest.py or a test module."""

import os
import shutil

import pytest

# Keeps Chromium from calling its makers' servers.
_QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


def launch(browser_type, *switches):
    """Start the machine's own Chromium, headless, through Playwright's `chromium`."""
    found = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
    if (executable := next(found, None)) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    return browser_type.launch(executable_path=executable, args=[*_QUIET, *switches])


@pytest.fixture(scope="module")
def browser():
    """A Playwright `Browser`. One thread can run one Playwright, so it ends with the module."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright, launch(playwright.chromium) as chromium:
        yield chromium
