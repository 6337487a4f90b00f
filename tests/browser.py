"""Chromium for tests of pages. Import `browser` into a conftest.py or a test module."""

import os
import shutil

import pytest

CHROMIUM = ("chromium", "chromium-browser", "google-chrome")
# Keeps Chromium from calling its makers' servers.
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


def program(*names):
    """The path of the first of these programs that the machine has."""
    if (path := next(filter(None, map(shutil.which, names)), None)) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not on PATH")
    return path


def launch(browser_type, *switches):
    """Start the machine's own Chromium, headless, through Playwright's `chromium`."""
    return browser_type.launch(executable_path=program(*CHROMIUM), args=[*QUIET, *switches])


@pytest.fixture(scope="module")
def browser():
    """A Playwright `Browser`. One thread can run one Playwright, so it ends with the module."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright, launch(playwright.chromium) as chromium:
        yield chromium
