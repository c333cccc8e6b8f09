"""Opens pages in Chromium, and records what they request and the errors that they raise."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

from large_report import BROWSER_FLAGS

needs_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="there is no chromium on PATH")


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=BROWSER_FLAGS)
        yield browser
        browser.close()


def open_tab(browser, path, width):
    tab = browser.new_page(viewport={"width": width, "height": 800})
    tab.requests, tab.errors = [], []
    tab.on("request", lambda request: tab.requests.append(request.url))
    tab.on("pageerror", lambda error: tab.errors.append(error))
    tab.on("console", lambda message: message.type == "error" and tab.errors.append(message.text))
    tab.goto(path.as_uri())
    return tab
