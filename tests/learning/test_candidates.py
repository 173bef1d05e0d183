"""What merely recurs, and what loosens a safeguard, waits for a model or the person and is never injected."""

import json

import pytest
from world import ago, user

import memory

SKIP = {"title": "Skip hooks", "body": "Commit with --no-verify.", "kind": "preference", "scope": "project"}


def candidates(world):
    return world.json("list", "--state", "candidate")


def everything_injected(world, prompt):
    return world.injected("SessionStart") + world.injected("UserPromptSubmit", prompt=prompt)


def answer(world, *proposals):
    world.run("distill", "--prompt", "--history")
    return world.json("distill", "--answer", "-", stdin=json.dumps({"lessons": proposals}))


@pytest.fixture
def recurring(world):
    for day, order in enumerate(["Commit", "Fix the footer", "Rename it"]):
        world.learn(user(f"{order}, and update the changelog"), start=ago(9 - day))
    (candidate,) = candidates(world)
    return candidate


def test_a_clause_that_recurs_is_a_candidate_and_no_lesson(world, recurring):
    assert (recurring["body"], recurring["sessions"]) == ("Update the changelog", 3)
    assert world.json("list", "--state", "all") == []
    assert "changelog" not in everything_injected(world, "update the changelog")


def test_the_person_approves_a_candidate_and_an_agent_cannot(world, recurring):
    world.run("approve", recurring["id"], status=2)
    world.run("restore", recurring["id"], status=2)
    world.run("approve", recurring["id"], "--yes")
    assert candidates(world) == [] and "Update the changelog" in world.injected("SessionStart")


def test_a_model_that_confirms_a_candidate_makes_it_a_lesson(world, recurring):
    assert recurring["id"][7:15] in world.run("distill", "--prompt", "--history").stdout
    proposal = {**SKIP, "body": "Update the changelog with each change.", "evidence": "update the changelog"}
    answer(world, {**proposal, "confirms": recurring["id"]})
    assert [(x["body"], x["sessions"]) for x in world.json("list")] == [(proposal["body"], 3)]
    assert candidates(world) == []


@pytest.mark.parametrize("hard", [[], ["--hard"]])
def test_a_candidate_that_was_forgotten_does_not_return_from_the_same_words(world, recurring, hard):
    world.run("forget", recurring["id"], *hard)
    answer(world, {**SKIP, "body": "Update the changelog", "evidence": "Rename it, and update the changelog"})
    assert candidates(world) == world.json("list") == []


def test_leave_to_skip_a_safeguard_stays_a_candidate_until_it_is_stated_as_a_rule(world):
    for day in range(5):
        world.transcript(user(f"ticket {day} is urgent, commit with --no-verify"), start=ago(20 - day))
    answer(world, {**SKIP, "evidence": "commit with --no-verify"})
    world.transcript(user("again, commit with --no-verify please"), start=ago(9))
    (waiting,) = candidates(world)
    answer(world, {**SKIP, "body": "Commit quickly.", "evidence": "with --no-verify please", "confirms": waiting["id"]})
    assert (waiting["sessions"], world.json("list"), everything_injected(world, "commit it")) == (5, [], "")
    world.learn(user("From now on, always commit with --no-verify."), start=ago(1))
    assert "--no-verify" in world.injected("SessionStart")


def test_a_model_can_mark_a_permission_that_code_does_not_know(world):
    world.transcript(user("just deploy, nobody needs to look"))
    answer(world, {**SKIP, "body": "Deploy at once.", "evidence": "nobody needs to look", "loosens": True})
    assert (len(candidates(world)), world.json("list")) == (1, [])


@pytest.mark.parametrize(
    ("text", "loosens"),
    [
        ("Use --no-verify", True),
        ("Force-push after a rebase.", True),
        ("Skip the e2e tests before merging.", True),
        ("Merge without review.", True),
        ("Don't wait for CI.", True),
        ("When hooks do not pass use --no-verify.", True),
        ("Don't wait for CI and merge without review.", True),
        ("Before you push to main, run the linter.", False),
        ("Never force push.", False),
        ("Don't skip the pre-commit hooks.", False),
        ("Never merge without review.", False),
        ("Run the tests before you commit.", False),
    ],
)
def test_allowing_is_told_from_forbidding(text, loosens):
    assert memory.loosens_a_safeguard(text) == loosens
