"""One hook line must start in whichever shell a host picks on Windows. PowerShell for Linux has the same syntax."""

import json
import shutil

import pytest
from world import ROOT

import memory

pytestmark = pytest.mark.windows
every_shell = pytest.mark.parametrize(
    "shell", [["pwsh", "-NoProfile", "-Command"], ["bash", "-c"]], ids=["pwsh", "bash"]
)


def start_with(world, shell, line, **options):
    payload = {"hook_event_name": "SessionStart", "session_id": "one", "cwd": str(world.repo)}
    world.env["DOTNET_SYSTEM_GLOBALIZATION_INVARIANT"] = "1"
    world.env["POWERSHELL_TELEMETRY_OPTOUT"] = "1"
    return world.execute([shutil.which(shell[0]), *shell[1:], line], stdin=json.dumps(payload), **options).stdout


@every_shell
def test_a_personal_hook_starts_from_a_path_with_a_space_and_exits_0_when_it_is_gone(world, shell, monkeypatch):
    world.env["MEMORY_HOME"] = str(store := world.home / "Łódź dev (o'neil) & co")
    world.run("install", "--yes")
    world.run("remember", "Never push to main.")
    (store / "bin/memory.cmd").symlink_to("memory")
    monkeypatch.setenv("MEMORY_HOME", str(store))
    monkeypatch.setattr(memory.sys, "platform", "win32")
    line = memory.Setup().hook_command(memory.HOSTS["claude"])
    monkeypatch.undo()

    assert "push to main" in start_with(world, shell, line)
    world.settle(store)
    (store / "bin/memory.cmd").unlink()
    assert start_with(world, shell, line) == ""


@every_shell
def test_a_vendored_hook_starts_from_a_subfolder(world, shell):
    world.run("remember", "Never push to main.", "--scope", "team")
    world.run("install", "--project", "--yes")
    hooks = json.loads((world.repo / ".claude/settings.json").read_text())["hooks"]
    line = hooks["SessionStart"][0]["hooks"][0]["command"]

    assert "push to main" in start_with(world, shell, line, cwd=world.repo / ".claude")


@every_shell
def test_the_plugins_hook_starts(world, shell):
    world.run("remember", "Never push to main.")
    plugin = world.root / "a plugin"
    shutil.copytree(ROOT / "hooks", plugin / "hooks")
    shutil.copy(ROOT / "memory.py", plugin)
    line = json.loads((plugin / "hooks/hooks.json").read_text())["hooks"]["SessionStart"][0]["hooks"][0]["command"]

    assert "push to main" in start_with(world, shell, line.replace("${CLAUDE_PLUGIN_ROOT}", str(plugin)))
