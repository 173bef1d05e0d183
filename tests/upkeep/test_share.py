"""Lessons that go to the team through git, and lessons that the person turns into guards."""

import json
from pathlib import Path

import pytest
from lifecycle_steps import bodies, distill, proposal, recalled, session, tell
from world import World, ago


@pytest.fixture
def colleague(world, pack):
    """Another person's home, with a function that clones the repository for them."""
    other = World(world.root / "colleague", pack)

    def clone():
        other.git("pull", "-q", world.repo, "main")
        return other

    yield clone
    other.settle()


def refusal(world, command, **details):
    reply = world.hook("PreToolUse", tool_name="Bash", tool_input={"command": command}, **details)
    answer = reply.get("hookSpecificOutput", {})
    return answer["permissionDecisionReason"] if answer.get("permissionDecision") == "deny" else ""


def test_sharing_moves_a_lesson_without_what_is_personal_and_recall_labels_it(world, colleague):
    rule = f"Always run {world.repo}/bin/seed with /home/dana/seed.env, or ask dana@example.com on +1 415 555 0100."
    lesson = tell(world, f"My divorce is making me careless. {rule}", session="private-session")
    shared = world.json("share", lesson["id"])
    text = Path(shared["path"]).read_text(encoding="utf-8")
    assert shared["body"] == "Always run bin/seed with ~/seed.env, or ask [email] on [number]."
    assert [word for word in ("dana", "divorce", "private-session", str(world.root)) if word in text] == []
    assert "dana" not in shared["path"]
    assert [(found["scope"], found["id"]) for found in world.json("list")] == [("team", shared["id"])]
    assert world.json("show", lesson["id"])["id"] == shared["id"]
    world.commit({})
    assert f"team] {shared['body']}" in recalled(colleague())


def test_a_title_that_was_cut_inside_a_phone_number_does_not_give_it_away(world):
    body = "Certificates for the staging cluster are renewed by telephone, on 415 555 0100, in office hours."
    lesson = world.json("remember", body)
    assert lesson["title"].endswith("415 555…")
    assert "415 555" not in Path(world.json("share", lesson["id"])["path"]).read_text(encoding="utf-8")


# Pitfall: git merge
def test_two_clones_that_add_edit_and_retract_merge_cleanly_and_the_retraction_holds(world, colleague):
    old, edited = (
        world.json("remember", body, "--scope", "team") for body in ("CI runs at noon.", "QA is on floor 2.")
    )
    world.commit({})
    other = colleague()
    other.run("remember", "Refunds go through Finance.", "--scope", "team")
    other.run("forget", old["id"])
    other.commit({})
    world.run("remember", "The kiosk has no camera.", "--scope", "team")
    for path in (Path(old["path"]), Path(edited["path"])):
        path.write_text(path.read_text().replace("noon", "one").replace("floor 2", "floor 3"))
    world.commit({})
    world.git("pull", "-q", "--no-rebase", "--no-edit", other.repo, "main")
    expected = ["QA is on floor 3.", "Refunds go through Finance.", "The kiosk has no camera."]
    assert bodies(world) == bodies(colleague()) == expected
    assert "CI runs" not in recalled(world) + recalled(other)
    assert world.git("status", "--porcelain") == ""


@pytest.mark.parametrize(("days", "disputed"), [(9, False), (1, True)], ids=["older", "newer"])
def test_a_pulled_rule_that_contradicts_the_persons_is_not_injected_beside_it(world, days, disputed):
    ours = tell(world, "Use pnpm.", days=5)
    world.commit({".memory/lessons/yarn.md": f"---\nkind: preference\ncreated: {ago(days)}\n---\nUse yarn.\n"})
    world.hook("SessionStart")
    world.settle()
    given = recalled(world)
    assert ("Use pnpm" in given, "Use yarn" in given, "disputed" in given) == (True, False, disputed)
    assert world.git("status", "--porcelain") == ""
    world.run("forget", ours["id"])
    assert "Use yarn" in recalled(world)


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
