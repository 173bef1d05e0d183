"""The core's writing commands and the worker, killed and run again."""

import json
import os
import shutil

import pytest
from faults import ANSWER, STRESS, TALK
from kills import Trial
from world import ago, claude_records, user

ROWS = [
    {"body": "Use tabs, not spaces.", "kind": "preference", "created": "2024-01-01"},
    {"body": "Use spaces, not tabs.", "kind": "preference", "created": "2024-02-01"},
    {"body": "Keep answers short.", "scope": "personal"},
]
SCENES = {}


def scene(prepare):
    """A scene prepares a world, and returns the call that is to be killed."""
    SCENES[prepare.__name__] = prepare
    return prepare


def known(world, text="Staging is the host called walrus.", *options):
    return world.json("remember", text, *options)["id"]


def learned(world):
    return world.learn(*TALK, session="talk")["lessons"][-1]["id"]


@scene
def first_remember(world):
    return world.call("remember", "The port is 8080.")


@scene
def superseding_remember(world):
    return world.call("remember", "Staging is now narwhal.", "--supersedes", known(world))


@scene
def import_file(world):
    return world.call("import", "-", stdin="\n".join(map(json.dumps, ROWS)))


@scene
def import_notes(world):
    (world.repo / "notes.md").write_text("# Notes\n\n- The port is 8080 on staging.\n- Deploys run on Tuesdays.\n")
    return world.call("import", "--from", "markdown", "notes.md")


@scene
def distill(world):
    known(world, "Always use npm.")
    world.model(ANSWER)
    return world.call("distill", world.transcript(*TALK, start=ago(-0.01)))


@scene
def worker(world):
    world.model(ANSWER)
    world.play(world.event("UserPromptSubmit", transcript_path=world.transcript(*TALK, session="s")))
    (note,) = world.store.glob("queue/capture/*.json")  # as if the hook at the session's end had had no time
    note.rename(note.with_name(f"{note.stem}-end.json"))
    return [world.call("worker")]


@scene
def hook(world):
    world.model(ANSWER)
    return [world.event("SessionEnd", transcript_path=world.transcript(*TALK, session="s")), world.call("worker")]


@scene
def record(world):
    return world.call("record", "--done", "Rounded once", "--next", "Release it")


@scene
def forget(world):
    lesson = known(world)
    world.run("guard", lesson, "ssh walrus", "--yes")
    return world.call("forget", lesson, "--yes")


@scene
def erase_lesson(world):
    return world.call("forget", learned(world), "--hard")


@scene
def erase_session(world):
    learned(world)
    return world.call("forget", "--session", "talk")


@scene
def restore(world):
    older = known(world)
    known(world, "Staging is now narwhal.", "--supersedes", older)
    return world.call("restore", older)


@scene
def share(world):
    return world.call("share", known(world))


@scene
def curate(world):
    rows = [
        {"body": "Run the linter before a commit.", "kind": "preference"},
        {"body": "Old.", "expires": "2020-01-01"},
    ]
    rows.append({"body": "Always run the linter before you commit.", "kind": "preference", "confidence": 0.6})
    world.run("import", "-", stdin=json.dumps(rows))
    return world.call("curate")


@scene
def reindex(world):
    learned(world)
    return world.call("reindex")


@scene
def install(world):
    (world.home / ".claude").mkdir()
    (world.home / ".claude/settings.json").write_text('{"theme": "dark"}\n')
    return world.call("install", "--yes", "--no-history")


@scene
def uninstall(world):
    world.play(install(world))
    return world.call("uninstall")


@scene
def project_init(world):
    (world.repo / "AGENTS.md").write_text("# Rules\n\nBe kind.\n")
    return world.call("project", "init")


@scene
def wiki_compile(world):
    world.run("wiki", "init")
    learned(world)
    return world.call("wiki", "compile")


@scene
def digest(world):
    world.model(ANSWER)
    world.transcript(user("Why is the zebra report slow?"), session="earlier", start=ago(2))
    world.transcript(*TALK, session="talk", start=ago(1))
    return world.call("distill", "--all", "--history")


@scene
def moving_session(world):
    """Its transcript stays in the folder of the repository in which it began."""
    path = world.transcript(user("Why is the zebra report slow?"), session="s", start=ago(0.03))
    later = claude_records("s", world.new_repo("blog"), TALK, ago(0.02))
    path.write_text(path.read_text() + "".join(json.dumps(record) + "\n" for record in later))
    return world.call("distill", "--no-model", path)


@scene
def undo(world):
    """Of a change to two files. No earlier one is kept, since a second `undo` is meant to take that back."""
    older = known(world)
    shutil.rmtree(world.store / "undo")
    known(world, "Staging is now narwhal.", "--supersedes", older)
    return world.call("undo", "--yes")


@scene
def share_to_instructions(world):
    (world.repo / "AGENTS.md").write_text("# Rules\n\nBe kind.\n")
    return world.call("share", known(world), "--to", "AGENTS.md")


@scene
def lift_guard(world):
    lesson = known(world)
    world.run("guard", lesson, "ssh walrus", "--yes")
    return world.call("guard", lesson, "--off", "--yes")


@scene
def project_refresh(world):
    world.run("project", "init")
    learned(world)
    (world.repo / "Makefile").write_text("test:\n\tpytest\n")
    return world.call("project", "refresh", "--yes")


@scene
def on(world):
    """What was said before `off` is still there to be read, and what was said since is not."""
    os.utime(world.transcript(user("Why is the zebra report slow?"), session="before", start=ago(2)), (1e9, 1e9))
    world.run("off")
    world.transcript(*TALK, session="meanwhile")
    return [world.call("on"), world.call("distill", "--all", "--no-model")]


SCENES["edit"] = lambda world: world.call("edit", known(world), "--text", "Staging is the host called narwhal.")
SCENES["widen"] = lambda world: world.call("edit", known(world), "--scope", "personal")
SCENES["approve"] = lambda world: world.call("approve", learned(world), "--yes")
SCENES["pin"] = lambda world: world.call("pin", known(world))
SCENES["guard"] = lambda world: world.call("guard", known(world), "ssh walrus", "--yes")
SCENES["config"] = lambda world: world.call("config", "distill.turns", "3")
SCENES["off"] = lambda world: world.call("off")


@pytest.mark.parametrize("name", SCENES)
def test_a_command_killed_at_a_write_step_and_run_again_stores_what_a_clean_run_does(forked, name, record_property):
    trial = Trial(forked, SCENES[name], changes_files=name != "reindex")
    record_property("kills", trial.kill_at_steps(sample=1 if "install" in name else 3))


@pytest.mark.parametrize("name", SCENES if STRESS else ["hook"])
def test_a_command_killed_at_a_random_moment_and_run_again_stores_what_a_clean_run_does(forked, name, record_property):
    trial = Trial(forked, SCENES[name], changes_files=name != "reindex")
    record_property("kills", trial.kill_at_random(50 if STRESS else 3))


@pytest.mark.parametrize("name", ["moving_session", "undo", "on"])
def test_a_change_that_spans_several_files_is_finished_by_a_second_run_whichever_step_was_killed(forked, name):
    trial = Trial(forked, SCENES[name])
    assert all(trial.survives(kill_at_step=step) for step in range(min(trial.clean.steps, 16)))


def test_feedback_that_is_killed_counts_once_or_not_at_all(forked):
    call = forked.call("feedback", known(forked), "up")
    go_back, counts = forked.checkpoint(), set()
    go_back()
    for step in range(forked.play(call).steps):
        go_back()
        forked.play(call, kill_at_step=step)
        forked.assert_sound()
        counts.add(forked.lessons()[0]["helped"])
    assert counts == {0, 1}


def test_a_session_that_goes_on_after_its_hook_was_killed_reaches_the_journal_and_the_model_once(forked):
    prompts = forked.model({"lessons": []})
    turn = forked.event("Stop", transcript_path=forked.transcript(user("Why is the zebra slow?"), session="s"))
    go_back = forked.checkpoint()
    go_back()
    for step in range(forked.play(turn).steps):
        go_back()
        forked.play(turn, kill_at_step=step)
        transcript, asked = forked.transcript(user("And why is the yak fast?"), session="s"), len(prompts())
        forked.play(forked.event("SessionEnd", transcript_path=transcript))
        forked.run("worker")
        (journal,) = forked.store.glob("projects/*/journal/*.md")
        for text in (journal.read_text(encoding="utf-8"), "".join(prompts()[asked:])):
            assert (text.count("zebra"), text.count("yak")) == (1, 1), step
