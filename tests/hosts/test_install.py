"""Every way of adopting the pack, as the real hosts see it."""

import json
import re
import shutil
from collections import Counter

import pytest
from rig import HOSTS
from world import ROOT, copy_pack

pytestmark = pytest.mark.hosts
every_host = pytest.mark.parametrize("host", HOSTS)

BELOW = ("codex", "opencode", "copilot")  # which run a repository's hooks from a subfolder too
RULE = "Always write commit messages in the imperative mood."


def times_listed(pack, request):
    """How often a request lists each of the pack's skills, as the set of the counts."""
    names = [path.parent.name for path in pack.glob("skills/*/SKILL.md")]
    return {len(re.findall(rf"(?m)^- (?:memory:)?{name}(?:: |$)|<name>\s*{name}\s*</name>", request)) for name in names}


def times_fired(rig):
    moments = Counter(row["moment"] for row in rig.ledger("hook"))
    return moments["start"], moments["prompt"], moments["turn"]


def vendor_and_clone(world, rig, hosts=()):
    """Leave the world as a teammate has it: a fresh clone, with a team lesson, and nothing of ours in the home."""
    author = world.new_repo("author")
    lesson = world.json("remember", RULE, "--kind", "preference", cwd=author)
    world.run("share", lesson["id"], cwd=author)
    world.run("install", "--project", "--yes", *(f"--host={host}" for host in hosts), cwd=author)
    world.commit({"api/app.py": ""}, cwd=author)
    world.git("pull", "-q", author)
    shutil.rmtree(author)
    shutil.rmtree(world.store)
    world.execute([world.repo / ".agents/memory/bin/memory", "--version"])  # compiles it, which a busy machine feels


@every_host
def test_a_personal_install_lists_the_skills_and_fires_the_hooks(world, rig, host):
    rig.install(host)

    run = rig.session(host, "Good morning.")

    assert times_listed(world.pack, run.turns[0]) == {1}
    assert times_fired(rig) == (1, 1, 1)
    assert next(row for row in world.json("doctor", status=None)["checks"] if row["check"] == host)["ok"]


@pytest.mark.parametrize(("host", "folder"), [*((host, ".") for host in HOSTS), *((host, "api") for host in BELOW)])
def test_a_vendored_pack_works_in_a_fresh_clone(world, rig, host, folder):
    vendor_and_clone(world, rig)
    if host == "codex":
        rig.trust_codex_hooks()

    run = rig.session(host, "Good morning.", cwd=world.repo / folder)

    assert (times_listed(world.pack, run.turns[0]), run.turns[0].count(RULE)) == ({1}, 1)
    assert times_fired(rig) == (1, 1, 1)
    assert run.passes == []
    assert world.files_holding("Good morning") == []
    stamped = "M .qwen/settings.json" if host == "qwen" else ""  # with the version of its format
    assert world.git("status", "--porcelain") == stamped


@pytest.mark.parametrize("host", ["claude", "gemini", "qwen"])
def test_in_a_subfolder_whose_host_skips_vendored_hooks_the_agent_is_told_how_to_recall(world, rig, host):
    vendor_and_clone(world, rig)
    command = ".agents/memory/bin/memory"

    run = rig.session(host, "Good morning.", {"shell": f"../{command} recall"}, cwd=world.repo / "api")

    assert times_fired(rig) == (0, 0, 0), "the host has changed: docs/hosts.md names this as its limit"
    assert f"Its command is `{command}` in the repo's root" in run.turns[0]
    assert RULE in run.turns[1]


@every_host
def test_nothing_fires_twice_with_a_personal_and_a_vendored_install(world, rig, host):
    vendor_and_clone(world, rig)
    rig.install(host)

    run = rig.session(host, "Good morning.")

    assert run.turns[0].count(RULE) == 1
    assert times_fired(rig) == (1, 1, 1)
    assert times_listed(world.pack, run.turns[0]) == {2 if host == "codex" else 1}, "Codex lists each copy's name"


def test_copilot_is_served_as_itself_by_the_hooks_that_were_vendored_for_claude(world, rig):
    vendor_and_clone(world, rig, ["claude"])
    world.execute([world.repo / ".agents/memory/bin/memory", "on"])
    world.run("config", "distill.enabled", "false")

    run = rig.session("copilot", "Never round an invoice before tax.")

    assert run.turns[0].count(RULE) == 1
    assert {row["host"] for row in rig.ledger("hook")} == {"copilot"}
    assert "before tax" in world.run("recall").stdout


def test_codex_runs_no_hook_until_trusted_and_keeps_its_trust_across_an_upgrade(world, rig):
    world.run("remember", RULE, "--kind", "preference")
    assert "Trust all and continue" in world.run("install", "--yes", "--host=codex").stdout
    assert RULE not in rig.session("codex", "Good morning.").turns[0]
    rig.add_foreign_hook("codex")
    rig.trust_codex_hooks()
    newer = copy_pack(world.root / "newer")
    with (newer / "memory.py").open("a") as file:
        file.write("# a newer release\n")
    sums = world.execute(["python3", "-c", "import memory; print(memory.pack_sums(), end='')"], cwd=newer).stdout
    (newer / "SHA256SUMS").write_text(sums)

    upgrade = world.execute(["python3", newer / "memory.py", "install", "--yes"])
    shutil.rmtree(newer)
    world.execute([world.store / "bin/memory", "--version"])

    assert (world.store / "pack/memory.py").read_text().endswith("# a newer release\n")
    assert "Trust all" not in upgrade.stdout
    assert RULE in rig.session("codex", "Good morning.").turns[0]


@pytest.mark.parametrize(("host", "verb"), [("claude", "install"), ("codex", "add")])
def test_one_plugin_serves_claude_and_codex(world, rig, host, verb):
    checkout = copy_pack(world.root / "a checkout")
    for folder in (".claude-plugin", "hooks"):
        shutil.copytree(ROOT / folder, checkout / folder)
    world.program(
        "make", "import sys\nif len(sys.argv) < 3:\n    sys.exit('ld: error: undefined reference to osd_init')"
    )
    rig.run(["claude", "plugin", "validate", checkout])
    rig.run([host, "plugin", "marketplace", "add", checkout])
    rig.run([host, "plugin", verb, "memory@memory-py"])
    if host == "codex":
        rig.trust_codex_hooks()

    one = rig.session(host, f"{RULE} Now build it.", {"shell": "make all"}, {"shell": "make all OSD=sdl"})
    two = rig.session(host, "Good morning.")

    assert times_listed(checkout, two.turns[0]) == {1}
    assert two.turns[0].count(RULE) == 1
    assert "make all OSD=sdl" in two.turns[0]
    assert len(one.passes) == 1
    assert {row["host"] for row in rig.ledger("hook")} == {host}
    assert {"tool", "error" if host == "claude" else "output"} <= {row["moment"] for row in rig.ledger("hook")}

    rig.install(host)
    rig.session(host, "Good evening.")
    assert times_fired(rig) == (3, 3, 3), "the plugin gives way to a personal install"


def test_claude_remembers_and_searches_over_mcp(world, rig):
    world.run("remember", "Invoices round half to even.")
    rig.run(["claude", "mcp", "add", "--scope", "user", "memory", "--", "python3", world.pack / "memory.py", "mcp"])
    search = {"tool": "mcp__memory__search", "input": {"query": "invoices"}}
    remember = {"tool": "mcp__memory__remember", "input": {"text": "Tax is in cents."}}

    run = rig.session("claude", "Go on.", search, remember, options=["--allowedTools", "mcp__memory"])

    assert "half to even" not in run.turns[0]
    assert "half to even" in run.turns[1]
    assert "Tax is in cents." in json.dumps(world.json("list"))
