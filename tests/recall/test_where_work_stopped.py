"""A session is told where work stopped on its own branch or in its own checkout, unless that work was finished."""

import re

import pytest
from world import agent, ago, edit, shell, user

DONE = agent("Refunds now round down, in every currency.")
LEFT = agent("Refunds now round down.\n\nThe heron fixture is still to do.")


def worked(world, *closing, **details):
    world.learn(user("Round refunds down."), edit(world.repo / "refunds.py"), *closing, **details)


def test_each_worktree_gets_its_own_next_step(world):
    world.commit({})
    trees = {branch: world.root / branch for branch in ("billing", "search")}
    for branch, tree in trees.items():
        world.git("worktree", "add", "-q", "-b", branch, tree)
        world.run("record", "--done", "half", "--next", f"finish the {branch} tables", cwd=tree)
    told = [world.injected("SessionStart", cwd=tree) for tree in [*trees.values(), world.repo]]
    assert [("billing tables" in text, "search tables" in text) for text in told] == [(1, 0), (0, 1), (0, 0)]


def test_a_step_follows_its_branch(world):
    world.commit({})
    world.git("checkout", "-qb", "billing")
    world.run("record", "--done", "half", "--next", "drop the old table")
    world.git("checkout", "-q", "main")
    assert world.injected("SessionStart") == ""
    world.git("worktree", "add", "-q", world.root / "two", "billing")
    assert "drop the old table" in world.injected("SessionStart", cwd=world.root / "two")


def test_a_session_in_another_worktree_is_not_told(world):
    world.commit({})
    world.git("worktree", "add", "-q", "-b", "billing", world.root / "two")
    worked(world, LEFT, cwd=world.root / "two")
    assert world.injected("SessionStart") == ""
    assert "heron fixture" in world.injected("SessionStart", cwd=world.root / "two")


@pytest.mark.parametrize(
    ("closing", "is_told"),
    [([DONE], True), ([shell("git commit -am round"), DONE], False), ([shell("git commit -am round"), LEFT], True)],
    ids=["uncommitted", "committed", "something is left"],
)
def test_finished_work_is_left_out(world, closing, is_told):
    worked(world, *closing)
    assert ("edited refunds.py" in world.injected("SessionStart")) == is_told


def test_work_that_the_person_has_committed_since_is_finished(world):
    worked(world, DONE, start=ago(1))
    world.commit({"README.md": ""})
    (world.repo / "refunds.py").write_text("half")
    assert "refunds.py" in world.injected("SessionStart")
    world.commit({"refunds.py": ""})
    assert world.injected("SessionStart") == ""


def test_a_complete_step_with_nothing_next_ends_the_earlier_one(world):
    world.run("record", "--done", "half", "--next", "the other half")
    world.run("record", "--done", "the other half")
    assert world.injected("SessionStart") == ""


SITUATIONS = {
    "a closing": lambda world: worked(world, DONE, user("ok"), LEFT),
    "a record": lambda world: world.run("record", "--done", "half", "--next", "the other half"),
}


@pytest.mark.parametrize("situation", SITUATIONS)
def test_the_id_that_an_agent_is_given_can_be_explained_and_forgotten(world, situation):
    SITUATIONS[situation](world)
    (known,) = re.findall(r"\[(\w{8}) \S+ progress\]", world.injected("SessionStart"))
    assert f"{known}  where work stopped" in world.run("why").stdout
    assert "Recalled 1 time." in world.run("why", known).stdout
    world.run("forget", known)
    assert world.injected("SessionStart") == ""
    world.run("restore", known)
    assert known in world.injected("SessionStart")


def test_a_failed_edit_is_not_listed(world):
    worked(world, {**edit(world.repo / "ledger.py"), "status": 1, "output": "String not found"}, DONE)
    text = world.injected("SessionStart")
    assert "refunds.py" in text and "ledger.py" not in text and "not found" not in text


def test_a_question_in_between_does_not_hide_unfinished_work(world):
    worked(world, LEFT, start=ago(1))
    world.learn(user("What does git bisect do?"), agent("It searches the history for a commit."))
    assert "heron fixture" in world.injected("SessionStart")


def test_nothing_left_to_do_is_finished(world):
    worked(world, shell("git commit -am round"), agent("Requests are no longer blocked, with nothing left to do."))
    assert world.injected("SessionStart") == ""
