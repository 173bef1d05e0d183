"""`repeats`: counts before and after a lesson, the verdict, and the next step."""

import json
import re

import pytest
from world import agent, ago, shell, user

TABS = "Always indent with tabs."
NO_FLAG = shell("cat -A notes.txt", "cat: illegal option -- A", 1)
LOCKED = shell("git commit -m x", "fatal: Unable to create '/srv/shop/.git/index.lock': File exists.", 128)


def sessions(world, days, *turns, cwd=None):
    """One session on each of some days ago."""
    paths = [world.transcript(*turns, start=ago(day), cwd=cwd) for day in days]
    world.run("distill", "--no-model", *paths, cwd=cwd)


def quiet(world, days):
    sessions(world, days, user("What does the till print?"), agent("A receipt."))


def set_back(world, days):
    """Have all that is in the ledger happen some days ago."""
    for path in world.store.glob("ledger/*.jsonl"):
        path.write_text(re.sub(r'"at": "[^"]+"', f'"at": "{ago(days)}"', path.read_text()))


def ignored(world, *turns):
    """A lesson from two sessions, which a third has not heeded."""
    sessions(world, [30, 29], *turns)
    set_back(world, 20)
    sessions(world, [10], *turns)


def counts(world):
    (row,) = world.json("repeats")
    return row["before"], row["after"], row["since"], row["verdict"]


def follow(world):
    """Run the suggested line as it is printed, and return its words after the id."""
    (row,) = world.json("repeats")
    assert f"next: {row['next']}\n" in world.run("repeats").stdout
    verb, rest = re.search(r"(\w+) [0-9a-f]{8}(.*)", row["next"].partition("memory.py ")[2]).groups()
    world.execute(["sh", "-c", row["next"] + " --yes" * (verb == "guard")])
    return verb + rest


def test_what_was_said_once_is_no_repeat(world):
    sessions(world, [3], user(TABS))
    assert world.json("repeats") == [] and "Nothing has been said" in world.run("repeats").stdout


def test_history_that_was_read_today_all_counts_as_before(world):
    sessions(world, [30, 20, 10], user(TABS))
    assert counts(world) == (3, 0, 0, "too early to tell")


def test_it_has_stopped_only_after_enough_quiet_sessions(world):
    sessions(world, [30, 29], user(TABS))
    set_back(world, 20)
    quiet(world, [19, 18])
    assert counts(world) == (2, 0, 2, "too early to tell")
    quiet(world, [17, 16, 15])
    assert counts(world) == (2, 0, 5, "stopped")
    assert "stopped: 2 sessions before the lesson, 0 of 5 since" in world.run("repeats").stdout


def test_what_was_rare_needs_a_longer_silence(world):
    sessions(world, [40, 29], user(TABS))
    quiet(world, range(30, 36))
    set_back(world, 20)
    quiet(world, range(10, 16))
    assert counts(world) == (2, 0, 6, "too early to tell")


def test_it_is_still_happening_until_it_stays_away(world):
    ignored(world, user(TABS))
    assert counts(world) == (2, 1, 1, "still happening")
    quiet(world, range(1, 7))
    assert counts(world) == (2, 1, 7, "stopped")
    assert "1 of 7 since, none of the last 6" in world.run("repeats").stdout


def test_the_session_that_taught_it_counts_as_before(world):
    sessions(world, [30], user(TABS))
    world.learn(user("What does the till print?"), start=ago(21), session="long-one")
    set_back(world, 20)
    world.learn(user(TABS), start=ago(19), session="long-one")
    assert counts(world) == (2, 0, 0, "too early to tell")


def test_an_older_versions_lesson_dates_from_its_first_injection(world):
    sessions(world, [30, 29], user(TABS))
    for path in world.store.glob("ledger/*.jsonl"):
        path.unlink()
    assert world.json("repeats")[0]["learned"] == ""
    assert TABS in world.injected("SessionStart")
    world.settle()
    set_back(world, 20)
    sessions(world, [10], user(TABS))
    assert counts(world) == (2, 1, 1, "still happening")


def test_a_lesson_written_by_hand_dates_from_its_writing(world):
    world.run(
        "import", "-", stdin=json.dumps({"body": TABS, "kind": "preference", "origin": "hand", "created": ago(20)})
    )
    sessions(world, [10, 9], user(TABS))
    assert counts(world) == (0, 2, 2, "still happening")


def test_quotes_date_the_sessions_whose_journals_are_gone(world):
    ignored(world, user(TABS))
    for path in world.store.glob("projects/*/journal/*.md"):
        path.unlink()
    assert counts(world) == (2, 1, 1, "still happening")


def test_a_reworded_wall_keeps_its_counts_and_its_heading(world):
    ignored(world, NO_FLAG)
    world.run("edit", world.json("repeats")[0]["id"], "--text", "Show line ends with cat -e.")
    assert counts(world) == (2, 1, 1, "still happening")
    assert world.run("repeats").stdout.startswith("Agents keep hitting")


def test_a_candidate_is_no_lesson_until_it_is_approved(world):
    sessions(world, [30, 29, 28], user("make meaningful commits"))
    assert counts(world) == (3, 0, 0, "not a lesson yet")
    assert "`review`" in world.run("repeats").stdout
    world.execute(["sh", "-c", world.json("repeats")[0]["next"] + " --yes"])
    assert counts(world) == (3, 0, 0, "too early to tell")


@pytest.mark.parametrize(
    ("turn", "guard"),
    [
        (user(TABS), []),
        (user("Always use pnpm, not npm."), ["guard npm"]),
        (user("Never run `git push --force`."), ["guard 'git push --force'"]),
        (user("Never run `git commit` without running the tests."), []),
        (user("Always use `git push --force-with-lease`, not `git push`."), []),
        (NO_FLAG, ["guard 'cat -A'"]),
        (LOCKED, []),
        (shell("pytest -q", "zsh: command not found: pytest", 127), []),
    ],
    ids=["habit", "rival", "banned", "conditional", "covers-the-cure", "no-such-flag", "needed", "test-runner"],
)
def test_each_step_is_suggested_once_and_no_needed_command_is_guarded(world, turn, guard):
    ignored(world, turn)
    steps = [*guard, "pin", "share --to AGENTS.md"]
    assert [follow(world) for _ in steps] == steps
    assert world.json("repeats")[0]["next"] == ""


def test_one_screen_has_both_types_and_a_flag_gives_the_rest(world):
    said = [{"body": f"Habit number {n}.", "actor": "human", "sessions": 50 + n} for n in range(10)]
    hit = [{"body": f"Wall number {n}.", "origin": "rule", "errors": ["boom"], "sessions": 2 + n} for n in range(10)]
    world.run("import", "-", stdin=json.dumps(said + hit))
    screen = world.run("repeats").stdout
    assert re.findall(r"number (\d)", screen) == list("98769876") and len(screen.splitlines()) < 24
    assert "--all` shows all 20" in screen
    assert world.run("repeats", "--all").stdout.count("number") == len(world.json("repeats")) == 20


def test_other_projects_show_only_on_request(world):
    sessions(world, [3, 2], user(TABS), cwd=world.new_repo("depot"))
    assert world.json("repeats") == []
    assert len(world.json("repeats", "--project", "depot")) == 1
    assert f"depot: {TABS}" in world.run("repeats", "--all-projects").stdout
    assert "no project" in world.run("repeats", "--project", "nowhere", status=2).stderr
