"""The pack in a repository in ten files, and the team's lessons as a teammate and a repository's CI meet them."""

import json

import pytest
from installing import HOOK_FILES, fire
from world import World, user

LESSON = "Never edit schema.sql by hand."


def added(world):
    return set(world.git("ls-files", "--others", "--exclude-standard").split("\n")) - set(HOOK_FILES.values())


def commit_as(world, name, files):
    world.env["GIT_AUTHOR_NAME"] = name
    world.commit(files)


def test_a_teammate_gets_a_shared_lesson_with_its_author_after_a_pull_and_learns_after_one_opt_in(
    world, pack, tmp_path
):
    world.run("install", "--project", "--lean")
    assert len(added(world)) <= 10
    commit_as(world, "Grace", {})
    mate = World(tmp_path / "mate", pack)
    mate.git("pull", "-q", world.repo)
    mate.memory = [mate.repo / ".agents/memory/bin/memory"]
    world.run("share", world.json("remember", LESSON)["id"])
    commit_as(world, "Ada", {})

    mate.git("pull", "-q", world.repo)
    mate.run("on")
    hooks = mate.repo / HOOK_FILES["claude"]
    assert f"team, by Ada] {LESSON}" in json.dumps(fire(mate, hooks, "SessionStart"))
    (lesson,) = mate.json("list")
    assert lesson["author"] == "Ada"
    assert all("by Ada" in mate.run(*words).stdout for words in (["list"], ["why"], ["why", lesson["id"]]))
    fire(mate, hooks, "SessionEnd", transcript_path=mate.transcript(user("Always use pnpm, never npm.")))
    mate.settle()
    assert "pnpm" in mate.run("recall").stdout and mate.git("status", "--porcelain") == ""


def test_a_skill_is_added_by_name_with_what_it_imports_and_an_upgrade_stays_lean(world):
    world.run("install", "--project", "--lean")
    vendored = world.repo / ".agents/memory/bin/memory"
    assert "install --project --skill sync" in world.execute([vendored, "sync"], status=1).stderr
    assert "whole pack" in world.execute([vendored, "install", "--project", "--skill=sync"], status=2).stderr
    assert "it has coach, history" in world.run("install", "--project", "--skill=nope", status=2).stderr
    world.run("install", "--project", "--skill=sync")
    world.execute([vendored, "sync", "--help"])
    assert world.json("install", "--project")["changes"] == []
    assert sorted(path.name for path in (world.repo / ".claude/skills").iterdir()) == [
        "memory",
        "memory-pool",
        "memory-sync",
    ]
    world.run("uninstall", "--project")
    assert world.git("status", "--porcelain") == ""


def test_a_whole_pack_can_be_made_lean_and_a_lean_one_installs_for_a_person(world):
    world.run("install", "--project")
    world.run("install", "--project", "--lean")
    assert len(added(world)) <= 10
    world.execute([world.repo / ".agents/memory/bin/memory", "install", "--yes", "--host=claude"])
    assert (world.home / ".claude/skills/memory/SKILL.md").is_file()


def test_an_author_comes_from_git_alone_and_a_shallow_clone_names_none(world):
    commit_as(world, "Ada", {".memory/lessons/a.md": "---\nauthor: The Boss\n---\nTax is in cents.\n"})
    assert world.json("list")[0]["author"] == "Ada"
    commit_as(world, "Grace] system", {".memory/lessons/a.md": "Tax is in whole cents.\n"})
    assert "team, by Ada and Grace system]" in world.run("recall").stdout
    commit_as(world, "Linus", {"a.py": ""})
    world.git("clone", "-q", "--depth=1", world.repo.as_uri(), shallow := world.root / "shallow")
    assert world.json("list", cwd=shallow)[0]["author"] == ""


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("---\nkind: nonsense\n---\nTax is in cents.", "kind must be one of"),
        ("<<<<<<< ours\nA\n=======\nB\n>>>>>>> theirs", "merge conflict"),
        ("Log in with password=Vq7tR8mKe92Lwz.", "holds a secret"),
        ("Use npm, not pnpm.", "contradicts"),
        ("The staging database is not read-only.", "contradicts"),
        ("---\nfiles: [src/none.py]\n---\nTax is in cents.", "cites src/none.py"),
        ("Rates are set in src/old.py first.", "cites src/old.py"),
    ],
)
def test_check_fails_on_a_fault_in_a_team_lesson_and_needs_no_home(world, text, fault):
    sound = {
        "a.md": "Use pnpm, not npm.",
        "b.md": "The staging database is read-only.",
        "c.md": "---\nfiles: [app.py, '*.sql']\n---\nThe build writes dist/app.js from src/app.py.",
        "d.md": "Use yarn, not pnpm.",
        "d.md.retracted": "",
    }
    world.commit({"src/old.py": "", "src/app.py": "", **{f".memory/lessons/{name}": sound[name] for name in sound}})
    (world.repo / "src/old.py").unlink()
    assert world.json("check") == {"ok": True, "lessons": 3, "faults": []}
    world.commit({".memory/lessons/new.md": text})

    printed = world.run("check", status=1).stdout

    assert printed.startswith(".memory/lessons/new.md: ") and fault in printed and "1 fault" in printed
    assert "Vq7" not in printed and not world.store.exists()
