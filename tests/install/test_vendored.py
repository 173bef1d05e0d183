"""The pack in a repository: for a teammate who has installed nothing, and for a machine that loses its home."""

import json
import shutil

import pytest
from installing import FOREIGN, HOOK_FILES, fire, from_pack, put, release, snapshot
from world import World, agent, user

TEAM_LESSON = "Never edit schema.sql by hand."
RULE = "From now on always use pnpm, never npm."


@pytest.fixture(scope="module")
def author(tmp_path_factory, pack):
    """Someone who has vendored the pack and shared a lesson, in a repository with rules that work against both."""
    world = World(tmp_path_factory.mktemp("author"), pack)
    world.commit({".gitignore": "bin/\n", ".gitattributes": "* text eol=crlf\n", "src/deep/app.py": ""})
    world.run("install", "--project")
    world.run("remember", TEAM_LESSON, "--scope", "team")
    world.commit({}, "Vendor the memory")
    return world


@pytest.fixture
def mate(world, author):
    world.git("clone", "-q", author.repo, "my clone", cwd=world.root)
    world.repo = world.root / "my clone"
    world.memory = [world.repo / ".agents/memory/bin/memory"]
    return world


def end_a_session(world):
    transcript = world.transcript(user(RULE), agent("Understood."))
    fire(world, world.repo / HOOK_FILES["claude"], "SessionEnd", transcript_path=transcript)
    world.settle()


def test_nothing_vendored_names_a_path_of_the_authors_and_no_host_of_theirs_is_touched(author):
    contents = [content for content, _ in snapshot(author.repo, skip=[".git"]).values() if content]
    assert not [content for content in contents if str(author.root) in str(content)]
    assert [path.name for path in author.home.iterdir()] == [".agent-memory"]


def test_a_clone_recalls_the_teams_lessons_from_any_subfolder_and_stays_clean(mate):
    for file in HOOK_FILES.values():
        assert TEAM_LESSON in fire(mate, mate.repo / file, cwd=mate.repo / "src/deep")
    for folder in (".claude/skills", ".agents/skills"):
        assert (mate.repo / folder / "memory/SKILL.md").resolve().is_relative_to(mate.repo / ".agents/memory")
    assert mate.json("install", "--project")["changes"] == []
    assert mate.json("install", "--dry-run")["route"] == "fresh"  # the sums have survived git
    assert mate.git("status", "--porcelain") == ""


def test_there_is_no_journal_and_no_model_call_until_the_teammate_opts_in(mate):
    prompts, other = mate.model({"lessons": []}), mate.new_repo("other")
    end_a_session(mate)
    assert (prompts(), mate.files_holding("pnpm")) == ([], [])
    mate.run("on")
    mate.transcript(user("Always use tabs in this repository."), agent("Understood."), cwd=other)
    end_a_session(mate)
    assert "pnpm" in prompts()[0]
    assert "pnpm" in fire(mate, mate.repo / HOOK_FILES["claude"])
    mate.settle()
    assert mate.files_holding("use tabs", mate.store / "projects") == []


def test_nothing_fires_twice_beside_a_personal_install(mate):
    mate.run("install", "--host", "claude")
    assert TEAM_LESSON in fire(mate, mate.home / HOOK_FILES["claude"])
    assert fire(mate, mate.repo / HOOK_FILES["claude"]) == ""
    assert TEAM_LESSON in fire(mate, mate.repo / HOOK_FILES["codex"])


def test_a_machine_that_loses_its_home_keeps_lessons_and_progress_in_the_repository(mate):
    mate.env["MEMORY_STORE_REPOSITORY"] = "1"
    end_a_session(mate)
    mate.run("record", "--done", "Parser is in", "--next", "Wire the parser into the CLI")
    assert {line[3:] for line in mate.git("status", "--porcelain").splitlines()} == {".memory/project/"}
    assert mate.files_holding("Understood", mate.repo / ".memory") == []
    mate.commit({}, "Work")
    mate.git("clone", "-q", mate.repo, "next machine", cwd=mate.root)
    shutil.rmtree(mate.home)
    mate.home.mkdir()
    mate.repo = mate.root / "next machine"
    context = fire(mate, mate.repo / HOOK_FILES["claude"])
    assert all(text in context for text in ("pnpm", "Wire the parser", TEAM_LESSON))


def test_a_vendored_upgrade_keeps_the_chosen_hosts_and_uninstall_restores_the_repository(world):
    world.commit({HOOK_FILES["claude"]: json.dumps(FOREIGN, indent=2), ".agents/memory/notes.md": "ours"})
    before = snapshot(world.repo, skip=[".git"])
    world.run("install", "--project", "--host", "claude")
    newer = release(world, "new", {"skills/memory-new/SKILL.md": "new"})
    world.execute([*from_pack(newer), "install", "--project"], cwd=world.repo / ".claude")
    assert (world.repo / ".claude/skills/memory-new/SKILL.md").read_text() == "new"
    assert not (world.repo / ".codex").exists()
    world.execute([world.repo / ".agents/memory/bin/memory", "uninstall", "--project"])
    assert snapshot(world.repo, skip=[".git"]) == before


def test_a_host_folder_that_git_ignores_is_pointed_out(world):
    world.commit({".gitignore": ".claude/\n"})
    assert "git ignores .claude/settings.json" in world.run("install", "--project").stdout


@pytest.mark.parametrize("link", [".agents", ".claude", ".claude/skills"])
def test_no_link_in_a_repository_leads_a_write_out_of_it(world, link):
    outside = put(world.root / "outside/settings.json", "{}").parent
    (world.repo / link).parent.mkdir(exist_ok=True)
    (world.repo / link).symlink_to(outside)
    before = snapshot(outside)
    done = world.run("install", "--project", "--host", "claude", status=2 if link == ".agents" else 1)
    assert "outside the repository" in done.stderr
    assert snapshot(outside) == before
    assert link != ".claude/skills" or not (world.repo / HOOK_FILES["claude"]).exists()


def test_a_receipt_from_a_repository_cannot_name_a_file_to_remove(world):
    victim, empty = (
        put(world.home / "notes.txt", ""),
        "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855",
    )
    receipt = {
        "files": {"../../../home/notes.txt": empty, str(victim): empty},
        "hosts": {"claude": [{"hooks": str(victim), "skills": str(world.home)}], "unknown": 1},
        "folders": [str(world.tmp)],
    }
    put(world.repo / ".agents/memory/install.json", json.dumps(receipt))
    world.run("install", "--project")
    world.run("uninstall", "--project")
    assert (victim.read_text(), world.tmp.is_dir()) == ("", True)


def test_vendoring_needs_a_repository(world):
    assert "needs a git repository" in world.run("install", "--project", cwd=world.tmp, status=2).stderr
