"""The commands that INSTALL.md and the root SKILL.md show are run as they are written."""

import json
import re
import shlex
import shutil

from installing import HOOK_FILES, fire, put, snapshot
from world import agent, edit, user


def test_an_agent_can_follow_install_md_from_top_to_bottom(world):
    shutil.copytree(world.pack, world.repo, dirs_exist_ok=True)
    world.transcript(user("From now on always use pnpm, never npm."), agent("Understood."))
    hosts_before, repository_before = snapshot(world.home), snapshot(world.repo, skip=["__pycache__"])
    text = (world.pack / "INSTALL.md").read_text(encoding="utf-8")
    said = {}
    for command in "".join(re.findall(r"(?s)```sh\n(.*?)```", text)).splitlines():
        is_doctor = command.endswith(" doctor")
        said[re.sub(r"^(python3 )?\S+ ", "", command)] = world.execute(["sh", "-c", command]).stdout
        if is_doctor:
            assert "pnpm" in fire(world, world.home / HOOK_FILES["claude"])
    assert said["verify"].endswith(" 0 failed\n"), said["verify"]
    assert "Installed for Claude Code." in said["install"]
    assert "The model pass is off." in said["install"]
    assert said["doctor"].endswith(" 0 failed\n")
    assert "Vendored" in said["install --project --lean"]
    assert snapshot(world.home, skip=[".agent-memory"]) == hosts_before
    assert snapshot(world.repo, skip=["__pycache__"]) == repository_before


def test_every_command_in_the_skill_runs(world):
    text = (world.pack / "SKILL.md").read_text(encoding="utf-8")
    world.run("install", "--host", "claude")
    world.memory = [world.store / "bin/memory"]
    world.run("config", "distill.enabled", "false")
    fire(world, world.home / HOOK_FILES["claude"])
    said = user("The ERP export drops leading zeros from postcodes, so we read them as text.")
    world.learn(said, edit(world.repo / "export.py"), agent("Noted."), session="past-session")
    lesson = world.json("remember", "Deploys go straight to production.")["id"]
    stand_ins = {"ID": lesson, "SESSION": "past-session", "PATH": "export.py"}
    stand_ins |= {"FILE": put(world.tmp / "answer.json", json.dumps({"lessons": []}))}
    commands = re.findall(r"`memory ([^`]+)`", text)
    assert {"search", "remember", "record", "distill", "doctor"} <= {command.split()[0] for command in commands}
    for command in commands:
        assert world.run(*(stand_ins.get(word, word) for word in shlex.split(command))).stdout, command
