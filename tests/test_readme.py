"""The README's examples are real."""

import re
import shlex
import sys

import pytest
from world import ROOT

README = (ROOT / "README.md").read_text(encoding="utf-8")


def undated(text):
    return re.sub(r"\d{4}-\d\d-\d\d", "DATE", text)


@pytest.mark.skipif(sys.version_info < (3, 10), reason="the scorer that lays the history out needs Python 3.10")
def test_the_real_history_gives_the_counts_and_the_lines_that_it_shows(world, data):
    laid = world.root / "laid"
    world.execute(
        [sys.executable, data / "score/history.py", world.pack / "memory.py", "--lay", laid, "--only=git-sync"]
    )
    there = {"cwd": laid / "git-sync/git-sync", "env": {"HOME": str(laid / "git-sync/home")}}
    hit, sessions, asked = re.search(r"in (\d+) of (\d+) sessions, .* meaningful commits in (\d+)", README).groups()

    done = world.run("install", **there)

    assert f"Read {sessions} of {sessions} transcripts" in done.stderr
    assert f" {hit}   zsh stops" in done.stdout
    assert f" {asked} ? Do meaningful commits" in done.stdout
    shown = re.findall(r"(?m)^- \[.*", undated(README))
    assert shown and set(shown) <= set(undated(world.run("recall", **there).stdout).splitlines())


def test_its_commands_run(world):
    commands = [shlex.split(line, comments=True)[1:] for line in re.findall(r"(?m)^memory .*", README)]
    printed = {words[0]: world.run(*words).stdout for words in commands}
    assert all("Deploys to staging" in printed[name] for name in ("remember", "search", "list"))
