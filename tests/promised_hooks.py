"""The hook lines and the paths that an install leaves in a person's settings, scripts and repositories."""

import json
import shutil

from world import ROOT

HOOK_FILES = {"claude": ".claude/settings.json", "codex": ".codex/hooks.json", "gemini": ".gemini/settings.json"}
EVERY_HOST = [word for host in HOOK_FILES for word in ("--host", host)]
NAMED_IN_DOCS = ("memory.py", "hooks/run.sh", "skills/memory-wiki/scripts/wiki.py")


def set_up(world, how):
    """Installs as `personal`, `vendored` or `plugin`, and returns each host's file of hooks."""
    if how == "plugin":
        plugin = shutil.copytree(world.pack, world.root / "plugin")
        shutil.copytree(ROOT / "hooks", plugin / "hooks")
        world.env["CLAUDE_PLUGIN_ROOT"] = str(plugin)
        return dict.fromkeys(("claude", "codex"), plugin / "hooks/hooks.json")
    world.run("install", *EVERY_HOST, "--yes", "--project" if how == "vendored" else "--no-history")
    return {host: (world.repo if how == "vendored" else world.home) / file for host, file in HOOK_FILES.items()}


def hook_lines(world, how):
    """`hook HOW HOST EVENT MATCHER COMMAND`, once for each tool that a matcher names, since it may name more later."""
    for host, path in set_up(world, how).items():
        for event, groups in json.loads(path.read_text())["hooks"].items():
            for matcher, hook in ((group.get("matcher", "*"), hook) for group in groups for hook in group["hooks"]):
                command = hook["command"].replace(str(world.home), "~")
                yield from (f"hook {how} {host} {event} {x} {command}" for x in matcher.split("|"))


def paths(world):
    """What docs tell people to run, what hosts load, and what a pool's CI runs. Needs the installs of `set_up`."""
    world.run("pool", "init", pool := world.root / "new-pool")
    skills = (".claude/skills/*/SKILL.md", ".agents/skills/*/SKILL.md")
    places = {
        "pack": (world.root / "plugin", (*NAMED_IN_DOCS, "skills/*/SKILL.md")),
        "home": (world.home, (".agent-memory/bin/memory", ".agent-memory/pack/memory.py", *skills)),
        "repository": (world.repo, (".agents/memory/bin/memory", ".agents/memory/memory.py", *skills)),
        "pool": (pool, (".github/verifier/memory.py", ".github/workflows/verify.yml")),
    }
    for place, (folder, patterns) in places.items():
        yield from (f"path {place} {path.relative_to(folder)}" for x in patterns for path in folder.glob(x))


def hook_promises(world):
    for how in ("personal", "vendored", "plugin"):
        yield from hook_lines(world, how)
    yield from paths(world)
