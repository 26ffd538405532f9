"""The page in a real browser."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

PHONE_VIEWPORT = {"width": 320, "height": 640}
# The browser is kept off the network, which it would otherwise try at every start.
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]
MEASURE_SCRIPT = """() => ({
    overflow: document.documentElement.scrollWidth - innerWidth,
    broken: [...document.images].filter(image => !image.naturalWidth).length,
})"""


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)


@pytest.fixture
def find_defects(browser, tmp_path):
    def find_defects(html):
        path, defects = tmp_path / "report.html", set()
        path.write_text(html.replace("<details>", "<details open>"), encoding="utf-8")
        tab = browser.new_page(viewport=PHONE_VIEWPORT, offline=True)
        tab.on("console", lambda message: defects.add("console"))
        tab.on("pageerror", lambda error: defects.add("console"))
        tab.on("request", lambda request: request.url == path.as_uri() or defects.add("request"))
        tab.goto(path.as_uri())
        defects |= {name for name, amount in tab.evaluate(MEASURE_SCRIPT).items() if amount > 0}
        tab.close()
        return defects

    return find_defects


def test_no_error_no_request_and_no_overflow_on_a_phone(find_defects, page, full_page):
    assert find_defects(page) == find_defects(full_page) == set()


def test_the_check_detects_each_defect(find_defects):
    html = '<img src="absent.png"><div style="width: 400px">wide</div>'
    assert find_defects(html) == {"console", "request", "broken", "overflow"}
