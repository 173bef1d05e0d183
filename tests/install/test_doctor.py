"""Each fault is found, and its fix, pasted into a shell, mends it."""

import json
import os
import sqlite3
import sys

import pytest
from installing import HOOK_FILES, fire, put
from world import agent, ago, user

import memory

RULE = "From now on always use pnpm, never npm."


@pytest.fixture
def settings(world):
    """A working install."""
    world.run("install", "--host", "claude")
    fire(world, world.home / HOOK_FILES["claude"])
    world.settle()
    return world.home / HOOK_FILES["claude"]


def fault(world, *arguments):
    (found,) = (check for check in world.json("doctor", *arguments, status=1)["checks"] if not check["ok"])
    return found


def paste(world, fix, editor="raise SystemExit(1)"):
    """Run a fix, with an editor that runs some Python on `path`, and expect a clean bill of health."""
    editor = world.program("editor", f"import pathlib, sys\npath = pathlib.Path(sys.argv[1])\n{editor}")
    world.execute(["sh", "-c", fix], env={"EDITOR": str(editor)})
    assert " 0 failed" in world.run("doctor").stdout


def test_an_emptied_manifest_is_named_though_the_hooks_still_fire(world):
    world.run("install", "--yes", "--host", "codex")
    fire(world, world.home / HOOK_FILES["codex"])
    (world.store / "install.json").write_text("")
    found = fault(world)
    assert "install.json has been emptied" in found["detail"]
    world.execute(["sh", "-c", found["fix"]])
    assert world.json("doctor")["ok"]


def test_no_install_and_then_a_hook_that_never_fired(world):
    (world.home / ".codex").mkdir()
    world.execute(["sh", "-c", fault(world)["fix"]])
    assert "waiting for a session" in world.run("doctor").stdout
    rollout = world.home / ".codex/sessions/rollout-1.jsonl"
    put(rollout, json.dumps({"timestamp": ago(1)}))  # the session in which `install` ran began before it
    assert world.json("doctor")["ok"]
    put(rollout, json.dumps({"timestamp": ago(-0.01)}))
    found = fault(world)
    assert "never fired" in found["detail"]
    assert found["fix"].startswith('codex  # choose "Trust all')
    rollout.unlink()
    fire(world, world.home / HOOK_FILES["codex"])
    assert "last fired" in world.run("doctor").stdout


def test_no_fts5(monkeypatch, tmp_path):
    class WithoutFts5:
        def execute(self, statement):
            raise sqlite3.OperationalError("no such module: fts5")

    monkeypatch.setattr(sqlite3, "connect", lambda *_: WithoutFts5())
    (found,) = memory.diagnose()
    assert (found.ok, "no FTS5" in found.detail, found.fix.endswith("memory.py install")) == (False, True, True)


def test_hooks_that_were_removed_switched_off_or_mangled(world, settings):
    working = settings.read_text()
    settings.write_text("{}")
    paste(world, fault(world)["fix"])
    for broken, detail in ((working.replace("{", '{"disableAllHooks": true,', 1), "off"), ("{,", "not valid JSON")):
        settings.write_text(broken)
        found = fault(world)
        assert detail in found["detail"]
        paste(world, found["fix"], f"path.write_text({working!r})")


def test_a_moved_interpreter_is_survived_and_reported(world):
    python = world.root / "old python/python"
    python.parent.mkdir()
    python.symlink_to(os.path.realpath(sys.executable))
    world.execute([python, *world.memory[1:], "install", "--host", "claude"])
    world.run("remember", RULE)
    python.unlink()
    settings = world.home / HOOK_FILES["claude"]
    before, world.memory = settings.read_bytes(), [world.store / "bin/memory"]
    assert "pnpm" in fire(world, settings)
    found = fault(world)
    assert str(python) in found["detail"]
    paste(world, found["fix"])
    assert settings.read_bytes() == before


def test_an_unreadable_lesson_a_mistyped_setting_and_a_damaged_index(world, settings):
    world.run("remember", RULE)
    lesson = put(world.store / "lessons/it's broken.md", "---\ntitle: [unclosed\n---\nText.\n")
    found = fault(world)
    assert str(lesson) in found["detail"]
    paste(world, found["fix"], "path.write_text(path.read_text().replace('[', ''))")
    put(world.store / "config.json", '{"distil.enabled": false}')
    found = fault(world)
    assert "distil.enabled" in found["detail"]
    paste(world, found["fix"], "path.write_text('{}')")
    for name in ("index.db", "index.db-wal"):
        put(world.store / "cache" / name, b"junk" * 2000)
    found = fault(world)
    assert "damaged" in found["detail"]
    paste(world, found["fix"])
    assert len(world.json("list")) == 2


def test_a_transcript_that_no_longer_parses_is_told_once(world, settings):
    world.run("config", "distill.enabled", "false")
    transcript = world.transcript(user(RULE), agent("Understood."))
    readable = transcript.read_text()
    transcript.write_text('{"v": 9, "shape": "new"}\n' * 3)
    world.hook("SessionEnd", transcript_path=transcript)
    world.settle()
    told = [world.hook("SessionStart").get("systemMessage", "") for _ in range(2)]
    assert ("doctor" in told[0], told[1]) == (True, "")
    world.settle()
    found = fault(world)
    assert str(transcript) in found["detail"]
    transcript.write_text(readable)
    paste(world, found["fix"])


def test_a_logged_out_a_failing_and_a_missing_host(world, settings):
    def host(answer):
        world.program("claude", f"print({json.dumps(answer)!r})")

    transcript = world.transcript(user(RULE), agent("Understood."))
    world.hook("SessionEnd", transcript_path=transcript)
    world.settle()
    assert "on the PATH" in fault(world)["detail"]
    host({"is_error": True, "result": "Not logged in · Please run /login"})
    world.run("distill", transcript, status=1)
    assert fault(world)["fix"] == "claude /login"
    host({"is_error": True, "result": "API Error: 500"})
    assert "FAIL  model call" in world.run("doctor", "--model", status=1).stdout
    found = fault(world)
    assert "500" in found["detail"]
    host({"structured_output": {"lessons": []}})
    paste(world, found["fix"])


def test_a_model_is_called_only_on_request(world, settings):
    prompts = world.model({"lessons": []})
    world.run("doctor")
    assert prompts() == []
    assert "command answers" in world.run("doctor", "--model").stdout
    assert len(prompts()) == 1
