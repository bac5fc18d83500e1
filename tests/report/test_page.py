"""The page, in a real browser."""

import shutil
from contextlib import contextmanager

import pytest
from result_tables import HOSTILE

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is absent")
widths = pytest.mark.parametrize("width", [1280, 360])


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)


@contextmanager
def opened(browser, folder, width):
    """Also assert what holds for every page: no message, no other request, and nothing wider than the screen."""
    page, events, url = browser.new_page(viewport={"width": width, "height": 800}), [], (folder / "index.html").as_uri()
    for event in ("console", "pageerror", "dialog", "requestfailed"):
        page.on(event, lambda what: events.append(what))
    page.on("request", lambda request: request.url == url or request.url.startswith("data:") or events.append(request))
    page.goto(url)
    yield page
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert events == []
    page.close()


def leaderboard(page):
    return page.locator("table:visible", has_text="Mean rank").first


def column(page, number):
    return leaderboard(page).locator(f"td:nth-child({number})").all_inner_texts()


@widths
def test_the_page_answers_sorts_and_switches(browser, study, width):
    with opened(browser, study.store / "plots", width) as page:
        board = study.written["leaderboard"]
        assert page.locator("main").inner_text().startswith(board["verdict"])
        assert column(page, 1) == [row["name"] for row in board["algs"]]
        heading = leaderboard(page).locator("th", has_text="Win rate")
        heading.click()
        assert column(page, 1) == [row["name"] for row in reversed(board["algs"])]
        heading.click()
        assert column(page, 1) == [row["name"] for row in board["algs"]]
        assert page.locator(".view:visible img").count() == 8
        page.get_by_role("button", name="regression (1)").click()
        assert "picky" in page.locator("table:visible").first.inner_text()  # it has every result of this type
        assert "nrmse on 1 task" in page.locator(".view:visible").inner_text()
        assert "I only do regression" in page.locator("#failures").inner_text()
        assert all(
            word in page.locator("#making").inner_text() for word in ("trainval_fraction: 0.8", "numpy", "thread")
        )
        assert page.locator("h2:visible", has_text="Most confused pairs").count() == 1


@widths
def test_names_stay_text_in_the_page(browser, hostile, width):
    with opened(browser, hostile, width) as page:
        assert {name.removesuffix(" †") for name in column(page, 1)} >= set(HOSTILE)
        assert page.locator("script").count() == 1
