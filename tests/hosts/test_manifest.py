"""The plugin's files are written by hand, so these keep them in step with memory.py. They need no host."""

import json

from world import ROOT

import memory


def test_the_plugin_has_the_version_of_the_pack():
    assert json.loads((ROOT / ".claude-plugin/plugin.json").read_text())["version"] == memory.__version__


def test_the_plugin_hooks_what_an_install_hooks_for_claude_and_codex():
    wanted = {}
    for host in (memory.HOSTS["claude"], memory.HOSTS["codex"]):
        for event, hooked in host.events.items():
            wanted.setdefault(event, set()).update(hooked.matcher.split("|"))

    hooks = json.loads((ROOT / "hooks/hooks.json").read_text())["hooks"]

    assert {event: set(group.get("matcher", "").split("|")) for event, (group,) in hooks.items()} == wanted
