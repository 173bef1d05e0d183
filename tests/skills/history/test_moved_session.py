"""A session that moved between repositories has a journal in each, and each project sees its own part."""

import json
import re
from pathlib import Path

import pytest
from world import agent, ago, claude_records, shell, user

SESSION = "a1b2c3d4-0000-4000-8000-000000000000"


@pytest.fixture
def blog(world):
    """The repository to which a session went from the shop."""
    blog = world.new_repo("blog")
    path = world.transcript(user("Why is the quokka report slow?"), agent("It has no index."), session=SESSION)
    failure = shell("make feed", "ModuleNotFoundError: No module named 'zebrafish'", 1)
    later = (user("Why is the zebrafish feed empty?"), failure, agent("A module is missing."))
    with path.open("a") as file:
        file.writelines(json.dumps(record) + "\n" for record in claude_records(SESSION, blog, later, ago(0.015)))
    world.run("distill", "--no-model", path)
    return blog


def test_each_project_lists_and_briefs_its_own_part(world, blog):
    for repo, own, other in ((world.repo, "quokka", "zebrafish"), (blog, "zebrafish", "quokka")):
        for line in ("sessions --day last", f"resume {SESSION[:8]} --host codex", "resume --host codex"):
            shown = world.run(*line.split(), cwd=repo).stdout
            assert own in shown and other not in shown, line
        assert SESSION in world.json("resume", cwd=repo)["command"]


def test_all_projects_show_both_parts(world, blog):
    rows = world.json("sessions", "--day", "last", "--all-projects")
    assert rows and all(row["asked"] == [row["title"]] for row in rows)
    page = Path(world.json("view", "--all-projects")["path"]).read_text()
    assert len(set(re.findall(rf'"key":"({SESSION}[^"]*)"', page))) == 2


def test_measure_counts_each_part_in_its_own_project(world, blog):
    world.learn(
        user("Build it."),
        shell("make feed", "ModuleNotFoundError: No module named 'zebrafish'", 1),
        cwd=blog,
        start=ago(0.001),
    )
    here, there = world.json("measure"), world.json("measure", cwd=blog)
    assert (here["sessions"], there["sessions"]) == (1, 2)
    assert "zebrafish" in json.dumps(there["returning"]) and "zebrafish" not in json.dumps(here)
