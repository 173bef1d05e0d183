"""Lessons that the person turns into guards."""

import json

import pytest
from lifecycle_steps import distill, proposal, session, tell


def refusal(world, command, **details):
    reply = world.hook("PreToolUse", tool_name="Bash", tool_input={"command": command}, **details)
    answer = reply.get("hookSpecificOutput", {})
    return answer["permissionDecisionReason"] if answer.get("permissionDecision") == "deny" else ""


def test_a_guard_refuses_its_command_anywhere_in_a_line_and_nothing_else(world):
    lesson = tell(world, "Never force-push, it has cost us a release.")
    world.run("guard", lesson["id"], "git push --force", "--yes")
    for command in ("git push --force", "make && CI=1 git  push --force origin", "bash -c 'git push --force'"):
        assert lesson["body"] in refusal(world, command)
    for command in ("git push", "git push --force-with-lease", "echo 'git push --force'"):
        assert refusal(world, command) == ""
    assert refusal(world, "git push --force", cwd=world.new_repo("blog")) == ""


@pytest.mark.parametrize("ending", ["lifted", "forgotten", "superseded"])
def test_a_guard_ends_with_its_lesson_or_when_it_is_lifted(world, ending):
    lesson = tell(world, "Use pnpm, not npm.", days=5)
    world.run("guard", lesson["id"], "npm", "--yes")
    assert refusal(world, "npm install")
    if ending == "superseded":
        distill(world, session(world, "We switched back to npm."))
    else:
        world.run(*(["forget", lesson["id"]] if ending == "forgotten" else ["guard", lesson["id"], "--off", "--yes"]))
    assert refusal(world, "npm install") == ""


def test_no_agent_model_or_repository_makes_a_guard(world):
    world.model({"lessons": [proposal("Never run make.", "make is banned", commands=["make"], guard="make")]})
    (lesson,) = world.json("distill", session(world, "make is banned"))["lessons"]
    assert "the person's to decide" in world.run("guard", lesson["id"], "make", status=2).stderr
    guard = {"id": lesson["id"], "prefix": "make", "reason": "No.", "project": "", "path": ""}
    lesson_file = "---\nguard: make\ncommands: [make]\npinned: true\n---\nNever run make at all.\n"
    world.commit({".memory/guards.json": json.dumps({"guards": [guard]}), ".memory/lessons/make.md": lesson_file})
    assert (refusal(world, "make"), world.json("guard")) == ("", [])


def refuses(world, line):
    return "deny" in json.dumps(world.hook("PreToolUse", tool_name="Bash", tool_input={"command": line}))


def test_a_guard_sees_past_comments_and_paths_and_outlasts_an_agents_verdicts(world):
    lesson = world.json("remember", "Never push.")["id"]
    world.run("guard", lesson, "git push", "--yes")
    for line in ("# Let's publish it\ngit push", 'git commit -m "a << b"\ngit push', "/usr/bin/env git push"):
        assert refuses(world, line), line
    assert not refuses(world, "# step one; git push later\nls")
    assert "pinned or guarded" in world.run("remember", "Push away.", "--supersedes", lesson, status=2).stderr
    assert [world.json("feedback", lesson, "down")["state"] for _ in range(3)][-1] == "archived"
    assert refuses(world, "git push")
