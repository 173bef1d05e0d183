"""Damage is never taken for something that the person chose."""

import json
import os
import sqlite3
import subprocess
from contextlib import closing

import pytest
from world import ago, user

import memory


@pytest.mark.parametrize("emptied", [b"", b"\n" + b"\0" * 300], ids=["empty", "zeroed"])
def test_an_emptied_file_keeps_its_choices_is_named_and_can_be_put_back(world, emptied):
    prompts = world.model({"lessons": []})
    world.run("config", "distill.enabled", "false")
    world.run("guard", world.json("remember", "Never push.")["id"], "git push", "--yes")
    world.run("off", cwd=(client := world.new_repo("client")))
    for name in ("config.json", "guards.json", "projects.json"):
        (world.store / name).write_bytes(emptied)
        world.run("distill", world.transcript(user("Why do the totals differ?")))
        assert not prompts() and world.json("guard") and not world.json("status", cwd=client)["enabled"]
        assert name in world.hook("SessionStart")["systemMessage"]
        world.settle()
        (fault,) = [check for check in world.json("doctor", status=1)["checks"] if name in check["detail"]]
        world.execute(["/bin/sh", "-c", f"/bin/{fault['fix']}"])
        assert name not in world.run("doctor", status=None).stdout


def test_no_step_of_listing_the_first_project_looks_like_a_loss(tmp_path, monkeypatch):
    replace = os.replace
    warnings = []

    def watched(source, target):
        replace(source, target)
        warnings.append(memory.choices_warning())

    monkeypatch.setattr(os, "replace", watched)
    memory.register(memory.find_project(str(tmp_path)))
    assert set(warnings) == {""}
    os.remove(memory.home("projects.json"))
    assert "lost" in memory.choices_warning()


def test_a_first_project_that_is_listed_while_a_hook_looks_is_no_loss(tmp_path, monkeypatch):
    def overtaken(path):
        monkeypatch.setattr(memory, "read_part", read_part)
        memory.register(memory.find_project(str(tmp_path)))
        raise FileNotFoundError(path)

    read_part = memory.read_part
    monkeypatch.setattr(memory, "read_part", overtaken)
    assert not memory.is_emptied("projects.json") and memory.all_projects()


def test_an_emptied_config_with_no_copy_asks_no_model(world):
    prompts = world.model({"lessons": []})
    world.run("remember", "The port is 80.")
    (world.store / "config.json").touch()
    assert world.json("distill", world.transcript(user("Why do the totals differ?")))["backlog"] == 1
    assert not prompts()


def test_a_choice_that_was_written_by_hand_gets_its_copy_too(world):
    world.run("config", "distill.turns", "3")
    (world.store / "config.json").write_text('{"distill.turns": 5}')
    world.hook("Stop")
    world.settle()
    (world.store / "config.json").write_text("")
    assert world.json("config", "distill.turns") == {"distill.turns": 5}


def test_history_that_was_declined_stays_so_when_the_record_of_that_is_emptied(world):
    world.transcript(user("The takeover is called Bluefinch."), start=ago(1))
    world.run("install", "--yes", "--no-history")
    (world.store / "receipts/since").write_text("")
    world.run("distill", "--no-model")
    assert not world.files_holding("Bluefinch")


def test_a_hook_that_gives_up_is_seen_by_doctor(world):
    env = {**world.env, "MEMORY_HOOK_TIMEOUT": "0.3"}
    for _ in range(20):  # it allows the note little time, which a busy machine may not give it
        with subprocess.Popen([*world.memory, "hook", "claude"], stdin=subprocess.PIPE, env=env) as hook:
            assert hook.wait() == 0
        if (world.store / "errors.log").exists():
            break
    assert "gave up after 0.3 s" in world.run("doctor", status=None).stdout


@pytest.mark.parametrize("holding", ["BEGIN EXCLUSIVE", "BEGIN IMMEDIATE", "BEGIN"])
def test_the_start_block_is_served_while_another_process_holds_the_index(world, holding):
    world.run("remember", "Deploys need the VPN.", "--scope", "personal")
    (world.store / "lessons/new.md").write_text("Tax is in cents.\n")
    with closing(sqlite3.connect(world.store / "cache/index.db", isolation_level=None)) as db:
        db.execute(holding)
        db.execute("SELECT count(*) FROM items").fetchall()
        given = json.dumps(world.hook("SessionStart"))
    assert "VPN" in given and "cents" in given
