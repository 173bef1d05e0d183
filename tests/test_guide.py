"""The guide's examples run in their order, and print what it shows."""

import re
import shutil

from world import ROOT, World, agent, ago, shell, user

GUIDE = (ROOT / "docs/guide.md").read_text(encoding="utf-8")
REMOTE = "git@example.com:you/memory.git"


def examples():
    """Each command's machine, its line, and the output that is shown."""
    text = "".join(re.findall(r"(?ms)^```console\n(.*?)^```", GUIDE))
    _, *parts = re.split(r"(?m)^(\w*)\$ (.*)\n", text)
    return list(zip(parts[::3], parts[1::3], parts[2::3]))


def timeless(text):
    """Without what differs from run to run: dates, and the ids of sessions, commits and projects."""
    named = {known for _, line, _ in examples() for known in re.findall(r"\b[0-9a-f]{8}\b", line)}
    text = re.sub(r"\b[0-9a-f]{8}\b", lambda found: found[0] if found[0] in named else "ID", text)
    return re.sub(r"\d{4}-\d\d-\d\d", "DATE", text)


def is_shown_by(shown, printed):
    lines = timeless(shown).splitlines(keepends=True)
    return re.fullmatch("".join(r"(?:.*\n)*" if x == "...\n" else re.escape(x) for x in lines), timeless(printed))


def lay_out_the_project(world):
    wall = shell("timeout 60 make test", "zsh: command not found: timeout", 127)
    cents = agent("Totals are now stored as integer cents, because floats lost a cent on large orders.")
    tests, rule = shell("make test", "12 passed"), user("No. Always use npm in this repo.")
    world.commit({"retry.py": ""}, "Retry payments seven times\n\nThe bank's gateway is down for a minute each night.")
    world.transcript(user("Round invoice totals to cents, and update the changelog"), wall, tests, cents, start=ago(9))
    world.transcript(user("Add a coupon field, and update the changelog"), wall, tests, rule, start=ago(6))
    world.transcript(user("Fix the footer, and update the changelog"), shell("git push -f origin footer"), start=ago(3))


def test_each_example_prints_what_the_guide_shows(world, pack, tmp_path):
    lay_out_the_project(world)
    world.git("init", "-q", "--bare", "-b", "main", remote := world.root / "memory.git")
    clone = shutil.copytree(pack, world.root / "clone")
    laptop = World(tmp_path / "laptop", pack)
    laptop.git("pull", "-q", world.repo)
    laptop.run("install")
    assert len(examples()) == GUIDE.count("$ ")

    for name, line, shown in examples():
        machine = {"": world, "laptop": laptop}[name]
        if line == "memory why":  # which tells of the last session
            world.hook("SessionStart", source="startup")
            world.settle()
        printed = machine.execute(
            ["sh", "-c", f"exec 2>&1; {line.replace(REMOTE, str(remote))}"],
            cwd=clone if line.startswith("python3") else None,
            env={"PATH": f"{machine.store / 'bin'}:{machine.bin}"},
        ).stdout
        printed = printed.replace(str(remote), REMOTE).replace(str(machine.home), "~")
        assert is_shown_by(shown, printed), f"$ {line}\n{printed}"

    assert "Update the changelog" in (world.home / "lessons.jsonl").read_text(encoding="utf-8")
