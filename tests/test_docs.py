"""The examples under docs/ are real. Those that need a host, a package or a model are left to those suites."""

import json
import re
import shlex
import sys

import pytest
from reference import all_commands
from world import ROOT

import memory

PAGES = {path.stem: path.read_text(encoding="utf-8") for path in sorted(ROOT.glob("docs/*.md"))}


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", PAGES[page])


def runnable(page):
    lines = "".join(blocks(page, "sh")).splitlines()
    return [line for line in lines if line.startswith(("memory ", "echo ", "git ")) and "--semantic" not in line]


@pytest.mark.parametrize("page", list(filter(runnable, PAGES)))
def test_a_pages_commands_run_in_their_order(world, page):
    world.program("memory", f"import os, sys\nos.execv(sys.executable, {world.memory!r} + sys.argv[1:])")
    world.program("pytest", "")
    world.commit({"README.md": "# Shop\n\nIt sells.\n", "docs/retries.md": "# Retries\n\nWe retry seven times.\n"})
    world.git("init", "-q", "--bare", "-b", "main", remote := world.root / "remote.git")
    row = {"body": "Give git bisect a script, and it finds the first bad commit alone.", "general": True}
    world.run("import", "-", stdin=json.dumps(row))
    lesson = world.json("list")[0]["id"]
    if page == "pool":
        world.run("pool", "init", world.root / "seed")
        world.commit({}, cwd=world.root / "seed")
        world.git("push", "-q", remote, "HEAD:main", cwd=world.root / "seed")
    for line in runnable(page):
        known = world.json("pool", "queue")[0]["id"] if "pool approve" in line else lesson
        line = re.sub(r"\bID\b", known, line.partition(" #")[0]).replace("URL", str(remote))
        asks = re.match(r"memory (guard|pool approve|sync join) ", line)
        world.execute(["sh", "-c", f"{line} --yes" if asks else line])


@pytest.mark.parametrize("page", PAGES)
def test_every_command_and_flag_that_a_page_names_exists(page):
    commands = all_commands()
    for words in (shlex.split(span) for span in re.findall(r"`memory ([a-z][^`]*)`", PAGES[page])):
        verbs = [command for name, command in commands.items() if name.split()[0] == words[0]]
        named = [command for command in verbs if command.name == " ".join(words[:2])] or verbs
        flags = {"--json", "--help", *(option.name for command in named for option in command.options)}
        assert named and {word for word in words if word.startswith("--")} <= flags, words


def test_the_python_example_prints_its_lesson(world):
    (example,) = blocks("api", "python")
    assert "OSD=sdl" in world.execute([sys.executable, "-S", "-c", example], env={"PYTHONPATH": str(world.pack)}).stdout


def test_the_sample_files_read_as_the_page_says(world):
    lesson, journal = blocks("formats", "markdown")
    config, imported, transcript, answer = blocks("formats", "json")
    for name, text in {"lessons/a.md": lesson, "config.json": config, "a.md": journal, "a.jsonl": transcript}.items():
        memory.write_file(str(world.store / name), text)
    assert [row["edited"] for row in world.json("list")] == [False]
    assert world.json("config", "journal.retention_days") == {"journal.retention_days": 90}
    assert world.json("import", "-", stdin=imported)["imported"] == 1
    assert world.json("distill", "--dry-run", world.store / "a.jsonl")["learned"] == 1
    assert [entry.exit for entry, _ in memory.read_journal(str(world.store / "a.md"))] == [0, 2, 0]
    schema = memory.DISTILL_SCHEMA["properties"]["lessons"]["items"]
    assert json.loads(answer)["lessons"][0].keys() == schema["properties"].keys()


def test_the_rule_pass_keeps_and_drops_what_its_table_shows():
    table = PAGES["learning"].partition("| Kept | Not kept |")[2].partition("\n\n")[0]
    rows = re.findall(r"(?m)^\| `(.+?)` \| (?:`(.+?)`)?", table)
    assert len(rows) == 5
    for kept, dropped in rows:
        assert memory.standing_rules(kept) and not memory.standing_rules(dropped), kept


def test_a_guard_refuses_and_allows_what_its_table_shows():
    table = PAGES["lifecycle"].partition("| Guard | Refuses | Allows |")[2].partition("\n\n")[0]
    rows = re.findall(r"(?m)^\| `(.+?)` \| `(.+?)` \| `(.+?)` \|", table)
    assert len(rows) == 6
    for guard, refused, allowed in rows:
        assert memory.places_running(refused, guard, "/shop"), refused
        assert not memory.places_running(allowed, guard, "/shop"), allowed


@pytest.mark.parametrize("page", PAGES)
def test_a_link_to_a_heading_finds_it(page):
    for other, anchor in re.findall(r"\]\((?:(\w+)\.md)?#([^)]+)\)", PAGES[page]):
        headings = re.findall(r"(?m)^#+ (.*)", PAGES[other or page])
        assert anchor in {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
