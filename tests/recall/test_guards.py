"""Lessons that the person turns into guards."""

import json

import pytest
from lifecycle_steps import distill, proposal, session, tell
from world import shell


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
        world.run(*(["forget"] if ending == "forgotten" else ["guard", "--off"]), lesson["id"], "--yes")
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


LIFTING = {
    "an opposite note": lambda world, _: world.run("remember", "Always run terraform destroy here."),
    "an import": lambda world, known: world.run(
        "import", "-", stdin=json.dumps({"title": "Tear it down.", "actor": "human", "supersedes": [known]})
    ),
    "forget": lambda world, known: world.run("forget", known),
    "a hard forget": lambda world, known: world.run("forget", known, "--hard"),
    "an edit to its file": lambda world, known: [
        path.write_text(path.read_text().replace('"active"', '"superseded"'))
        for path in world.store.glob("projects/*/lessons/*.md")
    ],
    **{
        f"{name} {harm}": lambda world, _, name=name, text=text: (world.store / name).write_text(text)
        for name in ("guards.json", "projects.json", "format.json", "config.json")
        for harm, text in {"emptied": "", "cut": '{"a'}.items()
    },
}


@pytest.mark.parametrize("act", LIFTING)
def test_nothing_lifts_a_guard_but_the_person(world, act):
    known = world.json("remember", "Never run terraform destroy here.")["id"]
    world.run("guard", known, "terraform destroy", "--yes")
    LIFTING[act](world, known)
    assert refusal(world, "terraform destroy")


def test_a_guard_that_outlasts_its_erased_lesson_holds_none_of_its_words_and_can_be_lifted(world):
    known = world.json("remember", "Bluefinch forbids pushing.")["id"]
    world.run("guard", known, "git push", "--yes")
    assert "its guards stay" in world.run("forget", known, "--hard").stderr
    assert world.files_holding("Bluefinch") == []
    world.run("guard", known[7:15], "--off", "--yes")
    assert refusal(world, "git push") == ""


def test_a_guard_holds_wherever_the_command_runs_in_its_project(world):
    known = world.json("remember", "Only CI ships.")["id"]
    blog = world.new_repo("blog")
    world.run("guard", known, "git push", "--yes", cwd=blog)
    assert refusal(world, "git push", cwd=world.new_repo("shop/infra"))
    assert refusal(world, f"cd {world.repo} && git push", cwd=blog)
    assert refusal(world, "git -C ../shop push", cwd=blog)
    assert not refusal(world, "git push", cwd=blog)


def test_a_new_guard_shows_what_it_would_have_refused(world):
    world.learn(shell("git -C . push -f"), shell("git push"), shell("echo git push -f"))
    known = world.json("remember", "Only CI ships.")["id"]
    text = world.run("guard", known, "git push --force", "--dry-run").stdout
    assert "refused 1 command" in text and "git -C . push -f" in text and "no sandbox" in text
    assert world.json("guard") == []
    assert world.json("guard", known, "git push", "--yes")[0]["would_refuse"] == 2


def test_a_refusal_is_no_error_of_the_commands(world):
    denied = shell("git push", "The user has guarded against `git push` (lesson 0): permission denied", status=1)
    world.learn(denied, shell("ls"))
    assert world.files_holding("git push") == []
