"""Corrections as people type them, and commands as agents run them: what the rule pass makes of each."""

import pytest
from world import agent, ago, shell, user

import memory

NO_MODULE = "ModuleNotFoundError: No module named 'fastapi'"


@pytest.mark.parametrize(
    ("message", "rules"),
    [
        ("Don't use npm. Use pnpm instead.", ["Don't use npm. Use pnpm instead."]),
        ("Never mock the database. Use the test container.", ["Never mock the database. Use the test container."]),
        ("Never push to main. Fix the login page.", ["Never push to main."]),
        ("Don't use pip. Use uv.", ["Don't use pip.", "Use uv."]),
        ("I told you before, never edit the lock file.", ["never edit the lock file."]),
        ("I told you to always use pnpm", ["always use pnpm"]),
        ("For the last time: do not push to main", ["do not push to main"]),
        ("I told you to fix the header", []),
    ],
)
def test_a_correction_keeps_its_remedy_and_loses_its_scolding(message, rules):
    assert memory.standing_rules(message) == rules


def test_a_ban_with_its_remedy_replaces_the_old_rule(world):
    world.learn(user("Always use npm."), start=ago(2))
    world.learn(user("Don't use npm. Use pnpm instead."))
    assert [lesson["body"] for lesson in world.json("list")] == ["Don't use npm. Use pnpm instead."]


def test_a_rule_that_names_a_folder_comes_before_an_edit_there(world):
    world.learn(user("Never edit files in web/generated/ by hand."))
    for name, is_given in (("web/generated/api.ts", True), ("web/app.ts", False)):
        given = world.injected("PreToolUse", tool_name="Edit", tool_input={"file_path": world.repo / name})
        assert ("by hand" in given) == is_given


def test_a_fix_found_on_one_test_file_comes_before_any_run_of_the_tests(world):
    world.learn(user("test it"), shell("pytest tests/a.py", NO_MODULE, 1), shell("uv run pytest tests/a.py"))
    assert "uv run" in world.injected("PreToolUse", tool_name="Bash", tool_input={"command": "pytest -x"})


@pytest.mark.parametrize(
    ("first", "second", "is_fix"),
    [
        (shell("pytest 2>&1 | tail -20", NO_MODULE), "3 passed", True),
        (shell("pytest", NO_MODULE, 1), "3 passed", True),
        (shell("pytest", NO_MODULE, 1), NO_MODULE, False),
        (shell("pytest", NO_MODULE, 1), "1 error in 0.1s", False),
        (shell("pytest 2>&1 | tail -20", "Warning: a plugin is missing here\n3 passed"), "3 passed", False),
    ],
)
def test_behind_tail_the_output_tells_whether_a_command_worked(world, first, second, is_fix):
    report = world.learn(user("test it"), first, shell("uv run pytest 2>&1 | tail -5", second))
    assert ["uv run pytest" in lesson["body"] for lesson in report["lessons"]] == [True] * is_fix
    assert report["failed_tool_calls"] == first["status"]


def test_an_error_behind_tail_is_remembered_until_the_next_turn(world):
    path = world.transcript(user("test it"), shell("pytest | tail", NO_MODULE), agent("They cannot be imported."))
    world.run("distill", "--no-model", path)
    assert world.learn(user("go on"), shell("uv run pytest"), session=path.stem)["learned"] == 1
