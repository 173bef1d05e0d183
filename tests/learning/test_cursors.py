"""Capture only journals. Learning reads the journal from a cursor, and a later version reads it again."""

import json
import shutil

import pytest
from world import shell, user

import memory

RULES = {
    "tabs": "Always use tabs.",
    "sudo": "Never use sudo.",
    "pnpm": "Always use pnpm.",
    "docs": "Always write docstrings.",
}


def lessons(world):
    return {lesson["body"]: lesson for lesson in world.json("list", "--state", "all")}


@pytest.fixture
def upgrade(world, monkeypatch):
    """Have a later rule pass, which words lessons anew and also sees wishes, take one round of the worker."""

    def better(message):
        return [message] if message.startswith(("Always", "Never", "I wish")) else []

    def reworded(rule, entry):
        return memory.Proposal("rule", {"body": f"Reworded: {rule}", "kind": "fact"}, rule, entry)

    def run():
        monkeypatch.setitem(memory.LEARNERS, "rules", memory.LEARNERS["rules"] + 1)
        monkeypatch.setattr(memory, "standing_rules", better)
        monkeypatch.setattr(memory, "rule_proposal", reworded)
        memory.learn_again(memory.find_project(str(world.repo)), memory.Index(), memory.Tally())

    return run


def test_capture_alone_learns_nothing_and_the_rule_pass_needs_no_transcript(world):
    transcript = world.transcript(user(RULES["tabs"]))
    bookmark = memory.Capture(memory.Tally()).read(str(transcript))
    transcript.unlink()
    assert lessons(world) == {}
    memory.rule_pass(memory.Journal.of(bookmark), memory.Index(), memory.Tally())
    assert list(lessons(world)) == [RULES["tabs"]]


def test_a_fix_is_found_across_two_readings(world):
    assert world.learn(shell("make", "error: SDL.h is missing", 2), session="s")["learned"] == 0
    assert world.learn(shell("OSD=sdl make"), session="s")["learned"] == 1
    assert world.learn(shell("OSD=sdl make"), session="s")["reinforced"] == 0


def test_a_later_version_reads_a_journal_again_when_its_transcript_is_gone(world, upgrade):
    assert world.learn(user("I wish for short summaries."), session="old")["learned"] == 0
    shutil.rmtree(world.home / ".claude")
    shutil.rmtree(world.store / "receipts")
    upgrade()
    (lesson,) = lessons(world).values()
    assert (lesson["body"], lesson["evidence"][0]["session"]) == ("Reworded: I wish for short summaries.", "old")
    (cursor,) = world.store.glob("cursors/rules/*/*.json")
    assert json.loads(cursor.read_text())["version"] == memory.LEARNERS["rules"]


def test_reading_again_revives_nothing_that_was_forgotten_even_in_other_words(world, upgrade):
    world.learn(*map(user, RULES.values()))
    known = lessons(world)
    world.run("forget", known[RULES["tabs"]]["id"])
    world.run("forget", known[RULES["sudo"]]["id"], "--hard")
    memory.remove_file(known[RULES["pnpm"]]["path"])
    upgrade()
    assert [lesson["body"] for lesson in world.json("list") if "docstrings" not in lesson["body"]] == []


def test_lost_cursors_cost_only_a_second_reading(world):
    transcript = world.transcript(*map(user, RULES.values()))
    world.run("distill", "--no-model", transcript)
    memory.remove_file(lessons(world)[RULES["pnpm"]]["path"])
    before = lessons(world)
    shutil.rmtree(world.store / "cursors")
    assert world.json("distill", "--no-model", transcript)["learned"] == 0
    assert list(world.store.glob("cursors/rules/*/*.json")) and len(before) == 3
    assert lessons(world) == before


def test_what_follows_a_cut_in_the_journal_is_read(world):
    world.learn(user("A long opening. " * 50), session="s")
    (journal,) = world.store.glob("projects/*/journal/*.md")
    journal.write_text(journal.read_text().replace("A long opening. " * 45, ""))
    assert world.learn(user(RULES["tabs"]), session="s")["learned"] == 1


def test_the_old_part_of_a_resumed_session_goes_to_a_model_only_when_asked(world):
    prompts = world.model({"lessons": []})
    for session in ("unasked", "asked"):
        world.learn(user(f"An old question, {session}"), session=session)
        transcript = world.transcript(user(f"A new question, {session}"), session=session)
        world.hook("SessionEnd" if session == "unasked" else "Stop", session=session, transcript_path=transcript)
        world.settle()
    world.run("distill", transcript)
    assert [("An old" in prompt, "A new" in prompt) for prompt in prompts()] == [(False, True), (True, True)]
