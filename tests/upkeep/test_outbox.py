"""Writes from an agent's sandbox, in which the home is read-only."""

import os
import shutil

import pytest
from sandbox import read_only_home

import memory


@pytest.mark.parametrize("has_index", [True, False])
def test_in_a_sandbox_reading_works_and_the_next_hook_saves_the_writes(world, own_processes, has_index):
    old = world.json("remember", "The port is 8080.")
    (world.store / "lessons").mkdir(exist_ok=True)
    (world.store / "lessons/new.md").write_text("The proxy port is 3128.")
    if not has_index:
        shutil.rmtree(world.store / "cache")
    with read_only_home(world):
        assert len(world.json("search", "port")) == 2
        assert world.json("remember", "The cache is Redis.", "--command", "redis-cli")["queued"]
        assert world.json("feedback", old["id"], "up")["queued"]
        assert world.run("forget", old["id"], status=1).stderr.count("\n") == 1
    assert "Redis" in world.injected("PreToolUse", tool_name="Bash", tool_input={"command": "redis-cli ping"})
    assert world.json("show", old["id"])["helped"] == 1
    assert not any(map(os.path.exists, memory.outboxes()))
