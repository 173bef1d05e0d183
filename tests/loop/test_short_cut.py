"""An installed tool hook with nothing to say does not load memory.py, and never misses what it should say."""

import json
import shutil

import pytest


@pytest.fixture
def call(world):
    """Runs the installed hook. Returns its answer, and whether the whole hook ran, which then writes to the ledger."""
    world.run("install", "--host", "claude", "--yes", "--no-history")
    world.run("remember", "Deploys need the heron VPN.", "--command", "make deploy", "--file", "src/rates/*.py")

    def logged():
        return sum(path.read_text().count("\n") for path in world.store.glob("ledger/*"))

    def run(command="", host="claude", event="PreToolUse", cwd=world.repo, **fields):
        payload = {"hook_event_name": event, "cwd": str(cwd), "tool_name": "Bash", "tool_input": {"command": command}}
        before = logged()
        done = world.execute([world.store / "bin/memory", "hook", host], stdin=json.dumps({**payload, **fields}))
        return done.stdout, logged() > before

    return run


def warmed(world, call, **details):
    call("ls", **details)
    world.settle()
    call("ls", **details)
    assert call("make test", **details) == ("", False)


def test_only_a_call_with_a_triggers_words_runs_the_whole_hook(world, call):
    warmed(world, call)
    assert "heron" in call("cd web && 'make' \"deploy\"")[0]
    edits = [{"file_path": str(world.repo / name), "content": "make deploy"} for name in ("a.py", "src/rates/vat.py")]
    assert call(tool_name="Write", tool_input=edits[0]) == ("", False)
    assert "heron" in call(tool_name="Write", tool_input=edits[1])[0]
    (world.root / "link").symlink_to(world.repo / "src/rates")
    assert "heron" in call(tool_name="Write", tool_input={"file_path": str(world.root / "link/vat.py")})[0]


@pytest.mark.parametrize("line", ["git push", "g'i't push", "sudo /usr/bin/git push", "sh -c 'ls; git \\\npush'"])
def test_a_guard_holds_from_the_moment_that_it_is_set(world, call, line):
    known = world.json("remember", "Ask before anything leaves.")["id"]
    warmed(world, call)
    world.run("guard", known, "git push", "--yes")
    assert "deny" in call(line)[0]
    warmed(world, call)
    assert "deny" in call(line)[0]


def test_a_new_or_edited_lesson_is_seen_at_once(world, call):
    warmed(world, call)
    (path,) = world.store.glob("projects/*/lessons/*.md")
    path.write_text(path.read_text().replace("make deploy", "cargo ship"))
    assert "heron" in call("cargo ship")[0]
    (world.repo / ".memory/lessons").mkdir(parents=True)
    (world.repo / ".memory/lessons/a.md").write_text("---\ncommands: tofu apply\n---\nMind the state lock.\n")
    assert "state lock" in call("tofu apply")[0]


def test_output_is_passed_over_unless_it_sounds_like_an_error(world, call):
    error = "error: the gateway rejected the manifest"
    world.run("remember", "Sign it with the release key.", "--error", error)
    after = {"host": "codex", "event": "PostToolUse"}
    warmed(world, call, **after, tool_response="12 passed")
    assert "release key" in call("ship", **after, tool_response=error)[0]


@pytest.mark.parametrize("damage", ["", "{", "[]", '{"cwd": 1}', None])
def test_a_damaged_watch_list_only_costs_time(world, call, damage):
    warmed(world, call)
    (path,) = world.store.glob("cache/watch/*")
    path.write_text(damage) if damage is not None else shutil.rmtree(path.parent)
    assert "heron" in call("make deploy")[0]


def test_an_erased_lessons_words_leave_the_watch_list(world, call):
    known = world.json("remember", "Mind the tunnel.", "--command", "walrusctl")["id"]
    warmed(world, call)
    world.run("forget", "--hard", known)
    assert world.files_holding("walrusctl") == []
