"""Pages gather a project's history by subject."""

import re
import shutil

import pytest
import yaml
from wiki_kit import echo_model, problems, snapshot, teach, traces
from world import agent, user

CACHE, INVOICE = "projects/shop/concepts/cache", "projects/shop/concepts/invoice"
COMMITS = {
    "03-01": "Keep the cache in Redis\n\nWorkers share the cache through Redis, because each held a stale copy of it.",
    "03-02": "Round the invoice once\n\nThe total of the invoice drifted by a cent, as each row was rounded alone.",
    "03-03": "Expire the cache hourly\n\nA stale copy in the cache showed old prices, so every key has an expiry now.",
    "03-04": "Number the invoice by year\n\nThe auditor wants no gaps in the invoice, so it restarts in January.",
    "03-05": "Print the tax on the invoice\n\nBuyers check the total against the tax, which no row showed.",
    "03-07": "Move the cache out of Redis\n\nWorkers share the cache on disk instead: Redis held a stale copy.",
}


def commit(world, day, message, cwd=None):
    dates = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), f"2026-{day}T12:00:00Z")
    world.git("commit", "-q", "--allow-empty", "-m", message, env=dates, cwd=cwd)


def history(world):
    """Commits on two subjects and a discussion of one, compiled. Returns the session's id."""
    for day, message in COMMITS.items():
        commit(world, day, message)
    session = "5e551011-0000-4000-8000-000000000000"
    turns = (
        user("Why does the cache serve a stale price to the quokka shop?"),
        agent("The cache kept a stale copy because the quokka importer never sets an expiry on a key."),
    )
    world.learn(*turns, session=session, start="2026-03-06T10:00:00Z")
    world.run("wiki", "update")
    return session


def read(world, name):
    return (world.store / f"wiki/{name}.md").read_text()


def test_a_subject_tells_its_commits_and_discussions_in_time_order_and_marks_the_later(world):
    history(world)

    text = read(world, CACHE)
    assert re.findall(r"(?m)^### 2026-(.*)", text) == ["03-01", "03-03", "03-06", "03-07"]
    assert "Agent: The cache kept a stale copy because the quokka importer" in text and "auditor" not in text
    assert re.search(r"each held a stale copy.*\n  - \*\*Later, on 2026-03-07:\*\* Move the cache out of Redis", text)
    assert "Later" not in read(world, INVOICE) and read(world, INVOICE).count("**Commit: ") == 3
    assert sorted(path.stem for path in world.store.glob("wiki/projects/shop/*/*.md")) == ["cache", "invoice"]
    (discussion,) = re.findall(r"`memory show (\w+)`", text)
    assert "quokka importer" in world.run("show", discussion).stdout
    assert problems(world) == []


def test_the_index_is_a_map_and_the_overview_leads_to_each_entry(world):
    history(world)
    assert re.search(
        rf"(?s)## shop\n.*### Topics\n\n- \[\[{CACHE}\|Cache\]\] — [^\n]*“[^\n]*cache[^\n]*Redis”", read(world, "index")
    )
    assert f"[[{INVOICE}#2026-03-04|Number the invoice by year]]" in read(world, "projects/shop/shop")


@pytest.mark.parametrize(
    "files",
    [
        {"README.md": "# Shop\n\n[![CI](ci.svg)](ci)\n\nShop sells **tea** to [cafés](x) by post. It is old.\n"},
        {
            "README.md": "# Shop\n\n## Install\n\nRun the installer and wait.\n",
            "pyproject.toml": '[project]\ndescription = "Shop sells tea to cafés by post."\n',
        },
    ],
)
def test_the_index_says_what_the_project_is_and_groups_subjects_by_folder(world, files):
    world.commit(files)
    for day, message in COMMITS.items():
        world.commit({f"src/billing/{day}.py" if "invoice" in message else f".notes/{day}.md": day}, message)
    world.learn(user("Say hello to the shop"), agent("Hello."))
    world.run("wiki", "update")
    index = read(world, "index")
    assert "## shop\n\nShop sells tea to cafés by post.\n" in index
    assert f"### In src/billing/\n\n- [[{INVOICE}|" in index and f"### Topics\n\n- [[{CACHE}|" in index
    assert "“Number the invoice by year”" in index and index.count(INVOICE) == 1
    before = snapshot(world.store / "wiki")
    world.run("wiki", "compile", env={"PYTHONHASHSEED": "3"})
    assert snapshot(world.store / "wiki") == before and problems(world) == []


def test_a_second_compile_rewrites_nothing_with_or_without_the_cache(world):
    history(world)
    before = snapshot(world.store / "wiki")
    world.run("wiki", "compile", env={"PYTHONHASHSEED": "1"})
    shutil.rmtree(world.store / "cache")
    world.run("wiki", "compile", env={"PYTHONHASHSEED": "2"})
    assert snapshot(world.store / "wiki") == before


def test_commits_that_the_core_has_read_need_no_update(world):
    history(world)
    commit(
        world, "03-08", "Warm the cache at night\n\nA cold cache made the first wombat wait, so a job fills each key."
    )
    world.run("distill", "--all", "--no-model")
    world.run("wiki", "compile")
    assert "first wombat" in read(world, CACHE)


def test_a_written_plan_is_told_by_its_title_and_its_reasons(world):
    history(world)
    plan = (
        "Do this:\n\n# Shard the cache\n\n## Context\n\nThe cache outgrew one disk.\n\n## Steps\n\n1. Edit the wombat."
    )
    world.learn(user(plan), agent("Done."), start="2026-03-09T10:00:00Z")
    world.run("wiki", "compile")
    assert "**Plan: Shard the cache.** The cache outgrew one disk.[^" in read(world, CACHE)


def test_a_model_gets_a_subjects_entries_with_their_days_and_its_prose_opens_the_same_page(world):
    history(world)
    prompts = echo_model(world)
    assert world.json("wiki", "compile")["created"] == []
    assert re.search(r"(?s)2026-03-01\\nKeep the cache.*2026-03-07\\nMove the cache", prompts()[0])
    assert re.search(r"(?s)# Cache\n\nPARAPHRASE.*## History", read(world, CACHE))


def test_each_page_names_its_project_and_holds_no_other_projects_words(world):
    history(world)
    blog = world.new_repo("blog")
    for day, message in COMMITS.items():
        commit(world, day, f"{message} Ask the narwhal.", cwd=blog)
    teach(world, {"title": "Narwhal", "body": "The narwhal retries twice.", "tags": ["retries"]}, cwd=blog)
    teach(world, {"title": "Quokka", "body": "The quokka retries once.", "tags": ["retries"]})
    world.run("wiki", "update", cwd=blog)

    keys = {path.name.partition("-")[0]: path.name for path in (world.store / "projects").iterdir()}
    for name, foreign in {"shop": "narwhal", "blog": "quokka"}.items():
        pages = list(world.store.glob(f"wiki/projects/{name}/**/*.md"))
        assert {yaml.safe_load(page.read_text().split("---\n")[1])["project"] for page in pages} == {keys[name]}
        assert traces(world.store / f"wiki/projects/{name}", foreign) == []
    across = read(world, "synthesis/retries-across-projects")
    assert "[[projects/blog/" in across and "[[projects/shop/" in across and not re.search("narwhal|quokka", across)


def test_a_discussion_that_is_muted_or_erased_leaves_its_subject_and_the_persons_note_stays(world):
    session = history(world)
    page, vault = world.store / f"wiki/{CACHE}.md", world.store / "wiki"
    page.write_text(page.read_text().replace("### 2026-03-07", "My note.\n\n### 2026-03-07"))
    (discussion,) = re.findall(r"`memory show (\w+)`", page.read_text())
    for verb, is_told in (("forget", False), ("restore", True)):
        world.run(verb, discussion)
        world.run("wiki", "compile")
        assert ("quokka importer" in page.read_text()) == is_told
    for line in ("rebuild --yes", "restore", "export"):
        world.run("wiki", *line.split())
    world.run("forget", "--session", session)
    assert traces(vault, "quokka") == [] and "My note." in page.read_text()


@pytest.mark.parametrize("retiring", [("remember", "Parcels go by barge.", "--supersedes"), ("forget", "--hard")])
def test_the_words_that_taught_a_superseded_or_erased_lesson_are_not_told(world, retiring):
    world.learn(user("From now on always ship the parcels by zeppelin, never by lorry."), agent("Noted."))
    world.run("wiki", "compile")
    assert "**Discussion: " in read(world, "projects/shop/concepts/changes-in-shop")
    world.run(*retiring, world.json("list")[0]["id"])
    world.run("wiki", "compile")
    assert traces(world.store / "wiki/projects", "zeppelin") == []


def test_a_note_and_a_filed_answer_outlast_the_page_that_a_subject_replaces(world):
    first, *rest = COMMITS.items()
    commit(world, *first)
    world.run("wiki", "update")
    filed = world.json("wiki", "query", "Why do workers share Redis?", "--file-back")["filed"]
    shelf = world.store / "wiki/projects/shop/concepts/changes-in-shop.md"
    shelf.write_text(shelf.read_text() + "My note.\n")
    for day, message in rest:
        commit(world, day, message)

    world.run("wiki", "update")

    assert shelf.read_text() == "My note.\n" and f"[[{CACHE}]]" in read(world, filed)
    assert "up to date" in world.run("wiki", "compile").stdout


def test_what_was_said_stays_text_in_titles_timelines_and_the_index(world):
    hostile = "[[nowhere]] <script>x</script> ![x](https://example.com/p) #tag"
    for day, message in COMMITS.items():
        commit(world, day, message.replace("\n\n", f" {hostile}\n\n{hostile}. "))
    world.run("wiki", "update")
    for page in world.store.glob("wiki/**/*.md"):
        assert not re.search(r"(?<!\\)<script|!\[x", page.read_text().split("\n---\n")[-1]), page
    assert problems(world) == []
