"""The README's examples are real."""

import re
import shlex

from world import ROOT, shell, user

README = (ROOT / "README.md").read_text(encoding="utf-8")


def without_ids(text):
    return re.sub(r"\[[0-9a-f]{8} [\d-]{10} ", "[", text)


def test_the_session_that_it_describes_gives_the_block_that_it_shows(world):
    error = "ld: error: undefined reference to osd_init"
    world.learn(shell("make all", error, 2), shell("make all OSD=sdl"), user("No. Always use npm in this repo."))
    shown = re.search(r"(?s)<memory>\n.*?</memory>", README)[0]
    assert without_ids(world.injected("SessionStart", host="codex")) == without_ids(shown)


def test_its_commands_run(world):
    world.commit({"README.md": "# Shop\n"})
    commands = [shlex.split(line, comments=True)[1:] for line in re.findall(r"(?m)^memory .*", README)]
    printed = {words[0]: world.run(*words).stdout for words in commands}
    assert all("Deploys to staging" in printed[name] for name in ("remember", "search", "recall", "list"))
    assert "1 project" in printed["status"]
