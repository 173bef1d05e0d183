"""`view`, and its page in real Chromium. MEMORY_TEST_SCREENSHOTS names a folder in which to keep its pictures."""

import json
import os
import re
import shlex
import shutil
import subprocess
import time
from pathlib import Path
from urllib.parse import urljoin

import pytest
from measure_sim import DAY, Home
from world import agent, ago, shell, user

import memory

MARKUP = '</script><!--<img src=x onerror="document.title=1"><b>bold</b> &amp; {data} "quoted"'
RULE = "Use pnpm here, never npm."
OPENING = "50eec148ac72e0c2"  # the key of the prompt that led to CAUSE
CAUSE = "The root cause is that the ledger exporter opens one database connection for each invoice."


def days_ago(days):
    return time.time() - days * DAY


@pytest.fixture
def shop(world):
    return memory.register(memory.find_project(str(world.repo)))


@pytest.fixture
def filled(world, shop):
    """A rule that was said in two sessions before its lesson and in one after, which had been given it."""
    home = Home()
    sessions = [("first", "claude", 30, "totals"), ("second", "codex", 20, "coupons"), ("third", "claude", 2, "taxes")]
    for session, host, age, subject in sessions:
        steps = [("person", f"Fix the {subject} in the cart"), ("edit", f"src/{subject}.py"), ("agent", CAUSE)]
        home.journal(shop, host, session, days_ago(age), steps if session == "second" else steps[:1])
    (journal,) = Path(shop.folder("journal")).glob("*second.md")
    journal.write_text(journal.read_text(encoding="utf-8").replace("^a0", f"^{OPENING}"), encoding="utf-8")
    marks = [memory.session_mark(session) for session, *_ in sessions]
    rule = home.lesson(
        shop, days_ago(30), RULE, "zebrafish says pnpm", session="first", kind="preference", seen_in=marks
    )
    home.lesson(shop, days_ago(20), "Coupons never stack.", session="second")
    home.lesson(shop, days_ago(40), "The cart is in PHP.", state="archived")
    home.note("learned", days_ago(10), id=rule.id, project=shop.key)
    items = [
        {"id": rule.id, "type": "lesson", "reason": "it names the command"},
        {"id": f"journal:{OPENING}", "type": "journal", "reason": "it shares rare words"},
    ]
    home.note("inject", days_ago(2), session="third", host="claude", project=shop.key, moment="prompt", items=items)
    home.save()
    return rule


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        env = {"HOME": str(tmp_path_factory.mktemp("browser")), "PATH": os.defpath}
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), env=env)


@pytest.fixture
def page(browser):
    opened, complaints = browser.new_page(viewport={"width": 1240, "height": 860}), []
    opened.on("console", lambda message: complaints.append(message.text))
    opened.on("pageerror", complaints.append)
    opened.on("request", lambda request: request.is_navigation_request() or complaints.append(request.url))
    yield opened
    opened.close()
    assert complaints == []


def view(world, *arguments):
    return Path(world.run("view", *arguments).stdout.strip())


def data_in(path):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', path.read_text(encoding="utf-8"))[1])


def titles(page):
    return page.locator("[role=option] .title").all_inner_texts()


def follow(page, text, heading):
    """Follow a link in the details, and return those that it leads to."""
    page.locator("#detail").get_by_role("link", name=text).first.click()
    page.get_by_role("heading", name=heading).wait_for()
    return page.locator("#detail").inner_text()


def focused(page):
    return page.evaluate("document.activeElement.id")


def test_view_writes_a_private_page_and_reports_what_is_in_it(filled, world):
    path = world.store / "cache/skills/history/view.html"
    assert world.json("view") == {"path": str(path), "repeats": 1, "lessons": 3, "sessions": 3, "injections": 1}
    assert path.stat().st_mode & 0o777 == 0o600
    assert "default-src 'none'" in path.read_text(encoding="utf-8")


def test_other_projects_are_shown_only_when_asked_for(filled, world):
    world.learn(user("Always write posts in Markdown."), cwd=world.new_repo("blog"))
    assert "Markdown" not in view(world).read_text(encoding="utf-8")
    assert world.json("view", "--project", "blog")["sessions"] == 1
    assert world.json("view", "--all-projects")["sessions"] == 4


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["README.md"], "ends in .html"),
        (["--project", "nothing"], "no project or folder"),
        (["--project", ".", "--all-projects"], "not allowed with"),
    ],
)
def test_bad_input_gets_one_line_and_nothing_is_written(world, arguments, cause):
    done = world.run("view", *arguments, status=2)
    assert (cause in done.stderr, done.stderr.count("\n"), world.store.exists()) == (True, 1, False)


def test_a_home_that_cannot_take_the_page_says_to_name_a_file(filled, world):
    (world.store / "cache").mkdir(exist_ok=True)
    (world.store / "cache/skills").write_text("in the way")
    assert "`view FILE`" in world.run("view", status=1).stderr
    assert len(data_in(view(world, "out.html"))["sessions"]) == 3


def test_damaged_ledger_lines_are_passed_over(filled, world, shop):
    home, place = Home(), {"session": "third", "host": "claude", "project": shop.key, "moment": "tool"}
    for items in (7, ["x"], [{"id": 1, "type": "lesson"}]):
        home.note("inject", days_ago(1), **place, items=items)
    home.save()
    assert world.json("view")["injections"] == 1


@pytest.mark.parametrize(
    ("arguments", "has_terminal", "opens"), [([], True, True), (["--no-open"], True, False), ([], False, False)]
)
def test_the_browser_opens_only_for_a_person_who_has_not_declined(world, arguments, has_terminal, opens):
    log = world.root / "opened"
    stand_in = world.program("browser", f"import sys; open({str(log)!r}, 'w').write(sys.argv[1])")
    ours, theirs = os.openpty()
    end = theirs if has_terminal else subprocess.DEVNULL
    env = {**world.env, "BROWSER": str(stand_in)}
    subprocess.run([*world.memory, "view", *arguments], stdin=end, stdout=end, cwd=world.repo, env=env, check=True)
    os.close(ours)
    os.close(theirs)
    assert (log.exists() and log.read_text().endswith("/view.html")) == opens


def test_the_two_pages_link_only_to_what_is_there_and_lose_erased_words(filled, world):
    def links(path):
        return re.findall(r'href="([^#"]+)"', path.read_text(encoding="utf-8"))

    assert data_in(view(world))["dashboard"] == ""
    dashboard, viewer = Path(world.run("measure", "--html").stdout.strip()), view(world)
    assert urljoin(viewer.as_uri(), data_in(viewer)["dashboard"]) == dashboard.as_uri()
    assert [urljoin(dashboard.as_uri(), link) for link in links(dashboard)] == [viewer.as_uri()]
    assert data_in(view(world, "shared.html"))["dashboard"] == ""
    assert {viewer, dashboard} <= set(world.files_holding("zebrafish"))
    world.run("forget", "--hard", filled.id)
    assert (viewer.exists(), links(dashboard)) == (False, [])
    assert "<code>memory view</code>" in dashboard.read_text(encoding="utf-8")
    view(world)
    assert world.files_holding("zebrafish") == world.files_holding(RULE) == []


@pytest.mark.browser
def test_links_lead_from_a_repeat_to_its_lesson_to_its_recall_to_a_session(filled, world, page):
    page.goto(view(world).as_uri())
    assert page.locator(".value").all_inner_texts() == ["2", "1 of 1"]
    assert page.locator(".strip .met").count() == 3
    assert "zebrafish says pnpm" in follow(page, "See the lesson", "Evidence")
    recall = follow(page, "it names the command", "the agent was given 2 items")
    assert CAUSE in recall
    assert "Why: it shares rare words" in recall
    assert "src/coupons.py" in follow(page, "Fix the coupons", "Files edited")
    page.go_back()
    page.get_by_role("heading", name="the agent was given").wait_for()


@pytest.mark.browser
def test_the_command_beside_a_real_recall_stops_it(world, page):
    world.learn(user("The ledger exporter times out. Find out why."), shell("make export"), agent(CAUSE))
    question = {"prompt": "Why does the ledger exporter use so many database connections?"}
    assert CAUSE in world.injected("UserPromptSubmit", **question)
    page.goto(view(world).as_uri() + "#recalled")
    assert titles(page) == [CAUSE]
    world.run(*shlex.split(page.locator(".command code").inner_text())[-2:])
    assert world.injected("UserPromptSubmit", **question) == ""


@pytest.mark.browser
def test_search_and_each_filter_narrow_the_rows(filled, world, page):
    page.goto(view(world).as_uri() + "#lessons")
    page.get_by_role("searchbox").fill("PNPM zebrafish")
    assert (titles(page), page.locator("[role=tab] b").all_inner_texts()) == ([RULE], ["1", "1", "0", "0"])
    page.get_by_role("searchbox").fill("(nothing like this")
    assert (titles(page), page.get_by_role("status").inner_text()) == ([], "0 of 3 lessons")
    for label, value, found in (("Kind", "preference", RULE), ("State", "archived", "The cart is in PHP.")):
        page.get_by_role("button", name="Clear").click()
        page.get_by_label(label).select_option(value)
        assert titles(page) == [found]
    page.get_by_role("tab", name="Sessions").click()
    page.get_by_label("Host").select_option("claude")
    assert len(titles(page)) == 2
    page.get_by_label("From").fill(ago(25)[:10])
    assert titles(page) == ["Fix the taxes in the cart"]
    follow(page, "At a prompt", "the agent was given")
    follow(page, "Fix the coupons", "Files edited")  # a Codex session, which the filters would hide
    assert len(titles(page)) == 3


@pytest.mark.browser
@pytest.mark.parametrize("width", [1240, 360])
def test_the_keyboard_alone_reaches_everything(filled, world, page, width):
    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    page.set_viewport_size({"width": width, "height": 740})
    page.goto(view(world).as_uri())
    press("Tab", "Tab", "ArrowLeft")
    assert (focused(page), page.get_by_role("tab", selected=True).get_attribute("id")) == ("tab-recalled",) * 2
    press("2", "ArrowDown")
    chosen = page.get_by_role("option", selected=True).last
    assert page.get_by_role("listbox").get_attribute("aria-activedescendant") == chosen.get_attribute("id") == "row-1"
    assert chosen.evaluate("row => getComputedStyle(row).outlineStyle") == "solid"
    press("Enter")
    assert (focused(page), page.locator("h2:visible").inner_text()) == ("detail", RULE)
    press("/", *"stack", "Enter")
    assert (focused(page), titles(page)) == ("list", ["Coupons never stack."])
    press("Enter", "Escape")
    assert focused(page) == "list"


@pytest.mark.browser
def test_markup_in_any_stored_text_is_shown_as_text(world, shop, page):
    home, odd = Home(), memory.register(shop.but(name="<u>odd</u>"))
    for session in ("one", '"><i>two'):
        home.journal(odd, "claude", session, days_ago(2), [("person", MARKUP), ("edit", MARKUP), ("agent", MARKUP)])
    marks = [memory.session_mark("one"), memory.session_mark('"><i>two')]
    lesson = home.lesson(odd, days_ago(2), f"`<i>x</i>` {MARKUP}", MARKUP, session="one", title=MARKUP, seen_in=marks)
    items = [{"id": lesson.id, "type": "lesson", "reason": MARKUP}, {"id": "x", "type": MARKUP}]
    home.note("inject", days_ago(1), session=MARKUP, host=MARKUP, project=odd.key, moment=MARKUP, items=items)
    home.save()
    page.goto(view(world, "--project", odd.key).as_uri())
    for tab in page.get_by_role("tab").all():
        tab.click()
        assert MARKUP in page.locator("#detail").inner_text()
        assert (page.locator("img, i, u").count(), page.locator("script").count()) == (0, 2)
    assert page.title() == "Memory · <u>odd</u>"


@pytest.mark.browser
def test_an_empty_memory_says_what_fills_it(world, page):
    page.goto(view(world).as_uri())
    assert "memory distill --all" in page.locator("#empty").inner_text()
    assert "memory measure --html" in page.locator("header").inner_text()


@pytest.mark.browser
def test_the_page_is_light_or_dark_and_fits_a_phone(filled, world, page, tmp_path):
    def is_dark():
        return page.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0] < 128")

    def overflows():
        return page.evaluate("[...document.querySelectorAll('html, #detail')].some(x => x.scrollWidth > x.clientWidth)")

    path, folder = view(world), Path(os.environ.get("MEMORY_TEST_SCREENSHOTS") or tmp_path)
    for scheme, width in (("light", 1240), ("dark", 360)):
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size({"width": width, "height": 740})
        page.goto(path.as_uri())
        page.screenshot(path=folder / f"view-{scheme}-{width}.png")
        for key in "1234":
            page.keyboard.press(key)
            assert not overflows()
            page.keyboard.press("Enter")
            assert not overflows()
        assert is_dark() == (scheme == "dark")
        page.get_by_text("Light / dark").click()
        assert is_dark() == (scheme == "light")


@pytest.mark.browser
def test_ten_thousand_lessons_are_all_in_reach_with_few_rows_drawn(world, shop, page):
    home = Home()
    for number in range(1000):
        home.journal(shop, "claude", f"s{number:04}", days_ago(1 + number / 10), [("person", f"Mend part {number}")])
    for number in range(10_000):  # as hand-written files, which are quicker to make
        fields = {"created": memory.now(days_ago(1) - number * 60)}
        text = memory.render_front_matter(fields, f"Part p{number}x is fragile.")
        memory.write_file(shop.folder("lessons", f"{number}.md"), text, durable=False)
    page.goto(view(world).as_uri())
    for key, total in (("3", "1,000 sessions"), ("2", "10,000 lessons")):
        page.keyboard.press(key)
        assert page.get_by_role("status").inner_text() == total
        assert 5 < len(titles(page)) < 40
    page.keyboard.press("End")
    assert page.locator("#row-9999").get_attribute("aria-selected") == "true"
    page.get_by_role("listbox").evaluate("list => list.scrollTop = list.scrollHeight / 2")
    page.locator("#row-5000").wait_for()
    assert len(titles(page)) < 40
    page.get_by_role("searchbox").fill("p7777x")
    assert titles(page) == ["Part p7777x is fragile."]
