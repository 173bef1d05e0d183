"""The page, in real Chromium. MEMORY_TEST_SCREENSHOTS names a folder in which to keep its pictures."""

import os
import shutil
import time
from html.parser import HTMLParser
from pathlib import Path

import pytest
from measure_sim import Home, simulate

import memory

MARKUP = '</script><img src=x onerror="document.title=1"><b>bold</b> &amp; `<i>code</i>` "quoted"'


@pytest.fixture
def path(world):
    """A page in which a project's name, an error, its command, a lesson and its evidence all hold markup."""
    simulate(160)
    home, error = Home(), f"error: {MARKUP} was not found"
    project = home.project("odd").but(name="<u>odd</u>")
    memory.register(project)
    for number in range(40):
        home.journal(project, "claude", f"odd{number}", time.time() - 9000, [("command", f"make {MARKUP}", error)])
    home.lesson(project, time.time() - 9000, f"Body {MARKUP}", f"zebrafish {MARKUP}", title=MARKUP, errors=[error])
    return Path(world.run("measure", "--html").stdout.strip())


@pytest.fixture
def page(world):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        env = {"HOME": str(world.home), "PATH": os.defpath}
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), env=env)
        opened, complaints = browser.new_page(viewport={"width": 1240, "height": 900}), []
        opened.on("console", lambda message: complaints.append(message.text))
        opened.on("pageerror", complaints.append)
        opened.on("request", lambda request: request.is_navigation_request() or complaints.append(request.url))
        yield opened
        assert complaints == []


def test_no_text_becomes_an_element_and_nothing_is_loaded(path):
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda name, attributes: tags.append((name, dict(attributes)))
    parser.feed(path.read_text(encoding="utf-8"))
    names = [name for name, _ in tags]
    assert (names.count("script"), {"img", "i", "u", "link"} & set(names)) == (1, set())
    assert {found.get("href") or found.get("src") for _, found in tags} == {None, "#lessons"}


@pytest.mark.browser
def test_markup_in_lessons_and_errors_is_shown_as_text(page, path):
    page.goto(path.as_uri())
    page.locator("#keeps-coming-back a").first.click()
    lesson = page.locator("details[open]")
    assert lesson.locator(".title").inner_text() == MARKUP.replace("`", "")
    assert lesson.locator("blockquote p").first.inner_text() == f"zebrafish {MARKUP}"
    assert MARKUP in page.locator("p.error").first.inner_text()
    assert page.get_by_role("cell", name="<u>odd</u>").count() == 2
    assert (page.locator("img, i, u").count(), page.title()) == (0, "Is the memory helping?")


@pytest.mark.browser
def test_the_page_shows_the_reports_figures_and_search_finds_lessons_by_their_evidence(page, path, world):
    page.goto(path.as_uri())
    report, shown = world.json("measure", "--all-projects"), page.locator("details:visible")
    assert page.locator("#hit_rate .value").inner_text() == f"{report['metrics']['hit_rate']['value']:.0%}"
    assert page.locator(".verdict h2").inner_text() == report["holdout"]["headline"]
    assert page.locator("g.week").count() == len(report["weeks"]) == 12
    assert shown.count() == 12
    page.get_by_text("Show more").click()
    assert shown.count() > 12
    page.get_by_role("searchbox").fill("BODY zebrafish")
    assert shown.count() == 1
    page.get_by_role("searchbox").fill("(nothing like this")
    assert (shown.count(), page.get_by_role("status").inner_text()[:5]) == (0, "0 of ")


@pytest.mark.browser
def test_the_page_is_light_or_dark_and_fits_a_phone(page, path, tmp_path):
    def is_dark():
        return page.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0] < 128")

    folder = Path(os.environ.get("MEMORY_TEST_SCREENSHOTS") or tmp_path)
    for scheme, width in (("light", 1240), ("dark", 1240), ("dark", 375)):
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size({"width": width, "height": 900})
        page.goto(path.as_uri())
        page.screenshot(path=folder / f"measure-{scheme}-{width}.png", full_page=True)
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert is_dark() == (scheme == "dark")
        page.get_by_text("Light / dark").click()
        assert is_dark() == (scheme == "light")
