"""What a release promised stays: its commands, flags, JSON keys, settings, hook lines, paths and Python API.

`PYTHONPATH=tests/support python tests/test_release.py` prints today's promises, for a new release's file in fixtures/.
"""

import json
import re
import tempfile
from pathlib import Path

import pytest
from promised_hooks import hook_promises, set_up
from promised_json import (
    HOOK_EVENTS,
    LESSON,
    core_keys,
    event_fields,
    history_keys,
    hook_keys,
    mcp_keys,
    skill_keys,
    teach,
)
from promised_python import python_promises
from reference import all_commands
from world import ROOT, World, copy_pack

import memory

RELEASES = sorted((ROOT / "tests/fixtures").glob("release-*.txt"))
PROMISED = {line for release in RELEASES for line in release.read_text(encoding="utf-8").splitlines()}
# The settings are the keys of `config`, `mcp` has lines of its own, and `verify` reports as `doctor` does.
WITHOUT_JSON_KEYS = {"config", "mcp", "verify", "worker", "coach maintain", "measure maintain", "wiki maintain"}


def command_promises():
    for name, command in all_commands().items():
        yield f"command {name}"
        for option in command.options:
            details, spelling = option.details, f"command {name} {option.name}"
            yield from (f"{spelling} {choice}".strip() for choice in ("", *details.get("choices", ())))
            if details.get("action") == "append" or details.get("nargs") == "*":
                yield f"{spelling} (repeats)"
            if details.get("action") == "store_true" or details.get("nargs") in ("?", "*"):
                yield f"{spelling} (needs no value)"
            if details.get("action") != "store_true":
                yield f"{spelling} (takes a value)"


def declared(world):
    return [*command_promises(), *python_promises(), *(f"setting {key}" for key in world.json("config"))]


def answered(new_world):
    return [key for keys in (core_keys, skill_keys, history_keys, hook_keys) for key in keys(new_world(keys.__name__))]


# By the first words of their lines. Each is given a function that makes worlds.
FINDERS = {
    "command python setting": lambda new_world: declared(new_world("declared")),
    "json": answered,
    "mcp": lambda new_world: mcp_keys(new_world("mcp")),
    "hook path": lambda new_world: hook_promises(new_world("installs")),
}


def essence(line):
    """A vendored pack and a plugin bring their hook lines along. Their events stay, and an old line still answers."""
    return " ".join(line.split()[:5]) if line.startswith(("hook vendored", "hook plugin")) else line


def test_this_version_has_its_promises_on_file():
    assert ROOT / f"tests/fixtures/release-{memory.__version__}.txt" in RELEASES
    assert {line.split()[0] for line in PROMISED} == set(" ".join(FINDERS).split())


def test_the_keys_of_each_promised_command_are_on_file():
    commands = {name for name in all_commands() if f"command {name}" in PROMISED}
    reported = {name for name in commands if any(re.match(f"json {name}[ :]", line) for line in PROMISED)}
    assert commands - reported == WITHOUT_JSON_KEYS


@pytest.mark.parametrize("kinds", FINDERS)
def test_nothing_that_a_release_promised_is_gone(tmp_path, pack, kinds):
    promised = {essence(line) for line in PROMISED if line.split()[0] in kinds.split()}
    assert sorted(promised - set(map(essence, FINDERS[kinds](lambda name: World(tmp_path / name, pack))))) == []


@pytest.mark.parametrize("how", ["personal", "vendored", "plugin"])
def test_a_hook_line_that_a_release_installed_still_answers(world, how):
    lines = [line.split(" ", 5) for line in PROMISED if line.startswith(f"hook {how} ")]
    set_up(world, how)
    world.run("on")
    teach(world)
    for number, (host, command) in enumerate({(line[2], line[5]) for line in lines}):
        _, prompt, before_tool, _ = HOOK_EVENTS[host]
        for event, expected in {prompt: LESSON, before_tool: '"deny"'}.items():
            place = {"hook_event_name": event, "session_id": f"{number}-{event}", "cwd": str(world.repo)}
            payload = json.dumps({**place, **event_fields(host, "ssh walrus")})
            assert expected in world.execute(["sh", "-c", command], stdin=payload).stdout, (command, event)
    assert lines


def test_a_pools_verifier_runs_as_the_first_releases_workflow_calls_it(world):
    world.run("pool", "init", pool := world.root / "proposed")
    verify = ["python3", "-I", pool / ".github/verifier/memory.py", "pool", "verify", pool]
    change = ["--base", "HEAD^1", "--author", "octocat", "--author-since", "2011-01-25T18:44:36Z", "--allow-removal"]
    for files, status in (({"README.md": "A pool\n"}, 0), ({"learnings/debugging/bad.md": "Unsigned.\n"}, 1)):
        world.commit(files, cwd=pool)
        for options in ([], change):
            assert ("bad.md" in world.execute([*verify, *options], status=status).stdout) == bool(status)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        copy = copy_pack(Path(scratch, "pack"))
        found = {line for find in FINDERS.values() for line in find(lambda name: World(Path(scratch, name), copy))}
        print(*sorted(found), sep="\n")
