"""Every later version must open the store in tests/fixtures/format-1, which is never made again.

Builds that led up to release 0.1.0 wrote it. The release wrote home-0.1.0, and test_old_homes.py reads both whole.
"""

import json

import pytest
from faults import Forked
from old_homes import MADE, unpack
from world import ROOT, user

RETRACTED = "A short answer is read to its end."  # the text of the draft that the fixture has retracted


@pytest.fixture
def old(forked):
    return unpack(forked, "format-1")


def test_every_lesson_opens_with_the_fields_that_it_had(old):
    expected = json.loads((ROOT / "tests/fixtures/format-1-lessons.json").read_text(encoding="utf-8"))
    found = {lesson["id"]: lesson for lesson in old.lessons()}
    assert [{name: found[lesson["id"]][name] for name in lesson} for lesson in expected] == expected
    assert len(found) == len(expected) and {x["scope"] for x in expected} == {"personal", "project", "team", "pool"}


def test_the_journal_progress_settings_guards_and_ledger_are_understood(old):
    status = old.json("status", clock=MADE)
    assert (status["unreadable"], status["sessions"], status["backlog"], status["spend"]["calls"]) == ({}, 2, 1, 1)
    for place, word in {"journal": "quokka", "commits": "limiter", "wiki": "pnpm", "pack": "zeros"}.items():
        assert old.json("search", word, "--in", place), place
    assert "Next: Release it" in old.run("recall").stdout
    assert old.json("config", "distill.turns") == {"distill.turns": 3}
    assert "deny" in old.play(old.event("PreToolUse", tool_name="Bash", tool_input={"command": "ssh walrus"})).stdout
    assert old.json("import", "-", stdin='{"body": "An erased remark."}')["imported"] == 0


def test_the_skills_read_their_state_and_learning_goes_on(old):
    for line in ("wiki status", "wiki compile", "project check", "coach validate", "coach dashboard", "measure"):
        old.run(*line.split())
    assert old.json("pool", "status") and old.json("record", "--flush-degraded")["stillDegraded"] == 0
    before = len(old.lessons())
    old.learn(user("Always write docstrings."))
    old.assert_sound()
    assert len(old.lessons()) == before + 1


def host_files(world):
    folders = [world.home / name for name in (".claude", ".codex", ".gemini", ".agents")]
    paths = (path for folder in folders for path in folder.rglob("*") if path.is_symlink() or path.is_file())
    return {str(path.relative_to(world.home)): path for path in paths}


def assert_uninstall_leaves_only_the_persons_files(world):
    world.run("uninstall")
    left = {name: path.read_text() for name, path in host_files(world).items()}
    assert left == {".claude/settings.json": '{"theme": "dark"}\n', ".codex/AGENTS.md": "Be kind.\n"}
    assert not any((world.store / name).exists() for name in ("pack", "bin", "install.json"))


def test_the_install_is_removed_by_its_receipt(old):
    assert_uninstall_leaves_only_the_persons_files(old)


def test_the_install_is_upgraded_by_its_receipt(old):
    assert "was edited" not in old.run("install", "--yes", "--no-history").stdout
    assert (old.store / "pack/memory.py").read_bytes() == (old.pack / "memory.py").read_bytes()
    files = host_files(old)
    assert {".claude/skills/memory-pool", ".agents/skills/memory-pool"} <= files.keys()
    assert not list(old.store.glob("pack/skills/memory-retired")) and not any("retired" in name for name in files)
    for name in (".claude/settings.json", ".codex/hooks.json", ".gemini/settings.json"):
        assert len(json.loads(files[name].read_text())["hooks"]["SessionStart"]) == 1
    assert_uninstall_leaves_only_the_persons_files(old)


def test_the_pools_queue_and_key_go_on_where_they_were(old):
    drafts = {draft["status"]: draft for draft in old.json("pool", "queue", "--all")}
    assert sorted(drafts) == ["approved", "blocked", "pending", "published", "retracted"]
    assert old.json("pool", "status")["key"] == "O2onvM62pC1io6jQKm8Nc2UyFXcd4kOmOsBIoYtZ2ik="
    assert "Deleted the branch learn/" in old.run("pool", "retract", drafts["published"]["id"], "--yes").stdout
    assert [sent["id"] for sent in old.json("pool", "publish", "--direct")] == [drafts["approved"]["id"]]
    synced = old.json("pool", "sync")
    assert (synced["lessons"], synced["refused"]) == (2, {})
    old.run("pool", "queue", "--add", drafts["retracted"]["lesson"], "--title", "Say less", "--body", RETRACTED)
    old.run("pool", "approve", drafts["retracted"]["id"], "--yes")
    assert "final" in old.run("pool", "publish", status=1).stdout


def test_sync_knows_from_its_base_what_has_been_deleted_since(old):
    (page := old.store / "wiki/synthesis/all-projects.md").unlink()
    result = old.json("sync")
    assert (result["sent"], result["received"], page.exists()) == (1, 0, False)


def test_a_new_machine_gets_every_lesson_from_the_remote(old, tmp_path, pack):
    new = Forked(tmp_path / "new", pack)
    new.server = old.server
    new.git("remote", "add", "origin", "https://example.com/dev/shop.git")
    new.run("sync", "join", old.root / "private.git", "--yes")
    own = {lesson["id"] for lesson in old.lessons() if lesson["scope"] in ("personal", "project")}
    assert {lesson["id"] for lesson in new.lessons()} == own != set()
