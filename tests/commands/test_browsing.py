"""The core's part in looking back: a session in full, a narrowed search, and the first things that a newcomer types."""

import json
import re

import pytest
from installing import on_terminal
from reference import all_commands
from world import agent, ago, edit, shell, user

import memory


@pytest.fixture
def past(world):
    old = [user("Round the refunds down."), edit(world.repo / "src/tax.py"), shell("make", "Error 2", status=2)]
    world.learn(*old, agent("Refunds now round down."), session="abc123-old", start=ago(40))
    world.learn(user("Email the refunds report."), edit(world.repo / "src/syntax.py"), session="abc123-new")


def sessions_found(world, *options):
    return sorted(hit["ref"] for hit in world.json("search", "refunds", *options))


def test_show_reads_a_session_and_an_unclear_id_gets_one_line(world, past):
    text = world.run("show", "ABC123-o").stdout
    for part in ("[person] Round the refunds down.", "1 failed; edited src/tax.py", "[agent] Refunds now"):
        assert part in text
    assert [entry["role"] for entry in world.json("show", "abc123-new")["entries"]] == ["person", "edit"]
    assert world.run("show", "abc123", status=2).stderr.startswith("memory: more than one session")
    assert world.run("show", "abc999", status=2).stderr.count("\n") == 1


def test_search_narrows_by_day_file_and_host(world, past):
    assert sessions_found(world) == sessions_found(world, "--host", "claude") == ["abc123-new", "abc123-old"]
    assert sessions_found(world, "--host", "codex") == []
    assert sessions_found(world, "--file", "tax.py") == sessions_found(world, "--file", "src/tax.py") == ["abc123-old"]
    for since in ("2w", "10 days ago", "Yesterday", ago(5)[:10]):
        assert sessions_found(world, "--since", since) == ["abc123-new"]
    for unclear in ("soon", "01/02/2026", "2999-01-01", ""):
        assert world.run("search", "refunds", "--since", unclear, status=2).stderr.count("\n") == 1


def test_a_commit_is_found_by_a_file_that_it_changed_and_does_not_name(world):
    for name in ("tax.py", "mail.py"):
        world.commit({name: ""}, f"Round refunds in step {len(name)}, because the auditors ask for it")
    world.run("distill", "--all", "--no-model")
    assert [hit["title"][:23] for hit in world.json("search", "refunds", "--file", "mail.py")] == [
        "Round refunds in step 7"
    ]


def test_a_day_begins_on_the_persons_own_calendar(world):
    world.learn(user("Round the refunds down."), session="late", start="2026-03-13T20:00:00Z")
    for zone, found in {"UTC0": 0, "JST-9": 1}.items():
        assert len(world.json("search", "refunds", "--since", "14 March 2026", env={"TZ": zone})) == found


def test_the_matched_words_are_in_view_and_bold_on_a_terminal_only(world):
    world.learn(user("Hello."), agent("The weather was fine that day. " * 20 + "Then the refund failed."))
    assert "… Then the refund failed." in world.run("search", "refunds").stdout
    assert world.json("search", "refunds")[0]["marked"] == ["refund"]
    assert "the \x1b[1mrefund\x1b[0m failed" in on_terminal(world, ["search", "refunds"], [])[1]
    world.env["NO_COLOR"] = "1"
    assert "\x1b" not in on_terminal(world, ["search", "refunds"], [])[1]


def test_why_did_we_is_answered_with_the_decision_ahead_of_mere_mentions(world):
    reason = "We keep the ledger in SQLite rather than Postgres, because shops run it offline."
    world.learn(user("Which store for the ledger?"), agent(f"Let me look around.\n\n{reason}"))
    for _ in range(3):
        world.learn(user("Open the SQLite ledger."), shell("sqlite3 ledger.db"), agent("The SQLite ledger is open."))
    first = world.json("search", "why did we pick SQLite for the ledger?")[0]
    assert first["note"] == "decision" and reason in first["text"] and "look around" not in first["text"]
    assert reason not in world.json("search", "SQLite ledger")[0]["text"]


def test_a_bare_memory_shows_the_project_and_five_commands_that_exist(world, past):
    world.learn(user("Always use tabs."))
    text = world.run().stdout
    assert text.startswith("shop: 1 lesson from 3 sessions.") and "To review: 1" in text
    everyday = re.findall(r"(?m)^  memory (\w+)", text)
    assert len(everyday) == 5 and set(everyday) <= all_commands().keys()
    assert world.json()["to_review"] == 1


def test_the_help_lists_each_command_once_under_a_task(world):
    listed = re.findall(r"(?m)^  (\w+) ", world.run("--help").stdout)
    assert sorted(listed) == sorted([*memory.COMMANDS, *memory.SKILLS, *memory.HISTORY_COMMANDS])
    assert world.run("help", "blame").stdout == world.run("blame", "--help").stdout


def test_record_answers_a_person_in_words_and_a_program_in_json(world):
    status, screen = on_terminal(world, ["record", "--next", "Wire it in"], [])
    assert (status, screen.split(".")[0]) == (0, "Recorded")
    assert json.loads(world.run("record", "--next", "Test it").stdout)["status"] == "recorded"
