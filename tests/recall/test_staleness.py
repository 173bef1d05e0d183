"""A lesson follows the files that it is about, and its own expiry date."""

import pytest
from lifecycle_steps import recalled
from world import ago

NOTE = "The tax table is generated from rates.csv."
PROMPT = "how is the tax table generated?"


@pytest.fixture
def noted(world):
    world.commit({"tax.py": "RATE = 19\nREDUCED = 7\n"})
    return world.json("remember", NOTE, "--file", "tax.py")


# Pitfall: stale memory
def test_a_lesson_is_dated_marked_when_its_file_changes_and_withheld_when_it_is_gone(world, noted):
    fresh = world.injected("UserPromptSubmit", prompt=PROMPT)
    assert (NOTE in fresh, noted["updated"][:10] in fresh, "changed since" in fresh) == (True, True, False)
    (world.repo / "tax.py").write_text("RATE = 20\n")
    assert "tax.py has changed since" in world.injected("UserPromptSubmit", prompt=PROMPT)
    (world.repo / "tax.py").unlink()
    assert NOTE not in world.injected("SessionStart") + world.injected("UserPromptSubmit", prompt=PROMPT)


def test_other_line_ends_are_no_change(world, noted):
    (world.repo / "tax.py").write_bytes(b"RATE = 19\r\nREDUCED = 7\r\n")
    given = recalled(world, PROMPT)
    assert (NOTE in given, "changed since" in given) == (True, False)


def test_a_lesson_follows_its_file_through_two_renames(world, noted):
    world.git("mv", "tax.py", "vat.py")
    world.commit({})
    world.git("mv", "vat.py", "duty.py")
    assert "tax.py is now duty.py" in recalled(world, PROMPT)
    edit = {"tool_name": "Edit", "tool_input": {"file_path": world.repo / "duty.py"}}
    assert NOTE in world.injected("PreToolUse", **edit)


def test_a_lesson_about_another_branchs_file_is_back_with_that_branch(world, noted):
    world.git("checkout", "-q", "-b", "without-tax")
    world.git("rm", "-q", "tax.py")
    world.commit({})
    assert NOTE not in recalled(world, PROMPT)
    assert world.json("curate") == []
    world.git("checkout", "-q", "main")
    assert NOTE in recalled(world, PROMPT)


def test_a_lesson_stays_while_one_of_its_files_does(world):
    world.commit({"tax.py": "RATE = 19\n", "rates.csv": "de,19\n"})
    world.run("remember", NOTE, "--file", "tax.py", "--file", "rates.csv")
    (world.repo / "rates.csv").unlink()
    assert "rates.csv is gone" in recalled(world, PROMPT)


def test_remembering_a_lesson_again_clears_its_mark(world, noted):
    (world.repo / "tax.py").write_text("RATE = 20\n")
    world.run("remember", NOTE)
    given = recalled(world, PROMPT)
    assert (NOTE in given, "changed since" in given) == (True, False)


def test_a_lesson_is_recalled_until_it_expires(world):
    world.run("remember", "The release branch is frozen.", "--expires", ago(-3))
    world.run("remember", "Staging is down for the move.", "--expires", ago(3))
    given = recalled(world)
    assert ("frozen" in given, "Staging is down" in given) == (True, False)
