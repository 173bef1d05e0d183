"""Markdown is the truth: each scope in its place, and many writers at once."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from lifecycle_steps import bodies
from world import user


def test_each_scope_has_its_place_and_its_reach(world):
    paths = {
        scope: Path(world.json("remember", f"A {scope} note.", "--scope", scope)["path"])
        for scope in ("personal", "project", "team")
    }
    assert paths["personal"].parent == world.store / "lessons"
    assert paths["project"].parent.parent.parent == world.store / "projects"
    assert paths["team"].parent == world.repo / ".memory/lessons"
    assert bodies(world, "--scope", "team") == ["A team note."]
    assert bodies(world, cwd=world.new_repo("blog")) == ["A personal note."]


def test_a_machine_that_loses_its_home_can_keep_lessons_in_the_repository(world):
    world.env["MEMORY_STORE_REPOSITORY"] = "true"
    world.run("remember", "The port is 8080.")
    shutil.rmtree(world.store)
    assert bodies(world) == ["The port is 8080."]


def test_remember_merges_identical_content_only(world):
    first = world.json("remember", "The port is 8080.", "--tag", "web")
    again = world.json("remember", "The port is 8080.\n", "--tag", "ports")
    assert (first["new"], again["new"], again["path"], again["tags"]) == (True, False, first["path"], ["web", "ports"])
    assert world.json("remember", "The port is 8080!")["new"]


def test_a_write_with_no_terminal_is_the_agents_and_labelled_so(world):
    assert world.json("remember", "Always rebase before merging.")["actor"] == "agent"
    assert "noted by an agent" in world.run("recall").stdout


def test_many_writers_in_a_new_home_lose_nothing(world):
    source = """import sys; sys.path.insert(0, sys.argv[1]); import memory
for text in ["Everyone says this.", *(f"Writer {sys.argv[2]} says {n}." for n in range(5))]:
    assert memory.main(["remember", text]) == memory.main(["search", "writer"]) == 0
assert memory.main(["distill", "--no-model", sys.argv[3]]) == 0"""
    transcript = world.transcript(user("Always use tabs."))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: world.execute(["python3", "-IS", "-c", source, world.pack, n, transcript]), range(8)))
    assert len(set(bodies(world))) == len(list(world.store.glob("projects/*/lessons/*"))) == 8 * 5 + 2
    assert len(world.json("search", "writer", "-k", "99", "--in", "lessons")) == 8 * 5
    (journal,) = world.store.glob("projects/*/journal/*")
    assert journal.read_text(encoding="utf-8").count("tabs") == 1
