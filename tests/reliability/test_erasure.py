"""After an erasure that reports success, no file of ours holds the words, here or on a machine that syncs."""

import json
import random
import shlex

import pytest
from faults import STRESS, Forked
from world import agent, ago, shell, user

MARKS = ("zebrafish", "axolotl")  # the first and the last telling word, between which the odd signs stand
ODD = """isn't|"quoted"|naïve café|a\nb|$HOME|`tick`|C:\\temp|100%|<b>&|日本語|a\tb|wow!|[x]*""".split("|")
QUOTINGS = (
    shlex.quote,
    lambda text: "'" + text.replace("'", "'\\''") + "'",
    lambda text: '"' + "".join("\\" * (sign in '"$`\\') + sign for sign in text) + '"',
    lambda text: shlex.quote(json.dumps({"body": text})),
    lambda text: shlex.quote(json.dumps({"body": text}, ensure_ascii=False)),
)
IN_USE = ("wiki compile", "wiki export", "wiki rebuild --yes", "view", "measure --html", "sessions", "search contract")
SEEDS = range(40 if STRESS else 1)


def odd_text(chance):
    return f"The {MARKS[0]} contract {' and '.join(chance.sample(ODD, 3))} belongs to the {MARKS[1]} account."


@pytest.fixture
def machines(forked):
    other = Forked(forked.root / "other", forked.pack)
    other.server = forked.server
    forked.git("init", "-q", "--bare", forked.root / "remote.git")
    for machine in (forked, other):
        machine.git("remote", "add", "origin", "https://example.invalid/team/shop.git")
        machine.run("remember", "The port is 8080.")
    forked.run("wiki", "init")
    return forked, other


def spread(machines, chance):
    """Let both machines make their copies. The second compiles a wiki of its own every other time."""
    here, other = machines
    compiles = chance.random() < 0.5
    for line in IN_USE:
        here.run(*line.split())
    for machine in machines:
        machine.run("sync", "join", here.root / "remote.git", "--journal", "--yes")
    for line in ("wiki init", *IN_USE) if compiles else IN_USE[3:]:
        other.run(*line.split())
    assert all(machine.files_holding(mark) for machine in machines for mark in MARKS)


def assert_gone(machines):
    here, other = machines
    other.run("sync")
    here.run("sync")
    for machine in machines:
        assert [path for mark in MARKS for path in machine.files_holding(mark)] == []
        assert [path for mark in MARKS for path in machine.store.rglob(f"*{mark}*")] == []
        assert "8080" in machine.run("list").stdout


@pytest.mark.parametrize("seed", SEEDS)
def test_an_erased_lesson_is_in_no_file_however_it_was_quoted(machines, seed):
    here, chance = machines[0], random.Random(seed)
    text = odd_text(chance)
    lesson = here.json("remember", text, "--kind", chance.choice(["fact", "procedure"]))["id"]
    commands = (shell(f"memory remember {quoted(text)}", "Saved.") for quoted in QUOTINGS)
    here.learn(user("Please save what the contract says."), *commands, agent(f"I saved this: {text}"), start=ago(1))
    here.run("pin", lesson)
    here.run("guard", lesson, "make contract", "--yes")
    here.play(here.event("SessionStart", source="startup"))
    spread(machines, chance)
    here.run("forget", lesson, "--hard", "--yes")
    assert_gone(machines)
    here.run("undo", "--yes", status=None)
    assert not here.files_holding(MARKS[0])


@pytest.mark.parametrize("seed", SEEDS)
def test_an_erased_session_is_in_no_file_and_neither_is_what_it_taught(machines, seed):
    here, chance = machines[0], random.Random(f"session {seed}")
    text = odd_text(chance)
    turns = (
        user(f"Why is this so? {text}"),
        shell(f"grep {chance.choice(QUOTINGS)(text)} notes", f"error: {MARKS[0]} is missing", 2),
        agent(f"We decided on it because of the audit. {text}"),
        user(f"From now on always check the {MARKS[1]} account before a commit."),
    )
    taught = here.learn(*turns, session="talk", start=ago(1))["lessons"]
    here.run("pin", taught[-1]["id"])
    here.learn(user("How does the invoice export work?"), agent("It writes one row for each order."))
    spread(machines, chance)
    here.run("forget", "--session", "talk")
    assert_gone(machines)
