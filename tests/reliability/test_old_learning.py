"""Learning goes on from where release 0.1.0 left it, however the bookkeeping is kept by now.

Only the command line and the Python API are used. Each part of each session in fixtures/home-0.1.0 names an animal, by
which the tests tell what a model was shown. make_home.py shows how each came about.

    Session     Not to be sent          Waiting         How it was left
    read        quokka                                  a model has read all of it
    erased      ocelot                                  forgotten
    history     heron                                   journalled with no model, and never queued
    declined    dingo                                   older than an `install --no-history`
    halfway     badger                  marmot          a model has read the first part, and the rest is queued
    resumed     ibex                    lemur           as `history`, then resumed, and queued from there
    prompted                            tapir, bison    `distill --prompt` has shown the first part
    live        otter                   puffin, wombat  as `halfway`, and noted; a call's result and more came since
    cut         gecko                   vole            as `history`, then captured and noted, but not yet queued
    unread                              yak             noted, and never captured
"""

import json
import re
import shutil

import pytest
from old_homes import FIXTURES, MADE, TRANSCRIPTS, unpack
from readings import through_the_api
from world import user

NOT_TO_BE_SENT = ["quokka", "ocelot", "heron", "dingo", "badger", "ibex", "otter", "gecko"]
WAITING = ["marmot", "lemur", "tapir", "bison", "puffin", "wombat", "vole", "yak"]
SOON = MADE + 60
LATER = MADE + 45 * 60  # by when a quiet session counts as over
FEED = {"title": "The feed is Latin-1", "body": "Decode the feed as Latin-1.", "kind": "fact", "scope": "project"}
ANSWER = json.dumps({"lessons": [{**FEED, "evidence": "The tapir feed comes in Latin-1"}]})


@pytest.fixture
def old(forked):
    """Without the skills' state, whose upkeep would take most of the worker's time."""
    shutil.rmtree(unpack(forked, "home-0.1.0").store / "state")
    return forked


@pytest.fixture
def sent(old):
    """Sets up a stand-in model. Returns a function that lists the animals in what it was shown, once for each call."""
    prompts = old.model({"lessons": []})
    return lambda: sorted(animal for prompt in prompts() for animal in animals_in(prompt))


def animals_in(prompt):
    """Those of the session's entries. The lessons that come with them may name others."""
    shown = prompt.partition("New messages:")[2] or prompt.partition("\nSession:")[2]  # in a digest, or read whole
    entries = " ".join(re.findall(r"(?m)^(?:>|\[(?:person|agent|command)\b[^\]]*\]) .*", shown))
    return [animal for animal in NOT_TO_BE_SENT + WAITING if animal in entries]


def transcript(world, session):
    return world.home / TRANSCRIPTS / f"{session}.jsonl"


def start_a_session(world, clock=SOON):
    """The first thing that happens after an upgrade: a hook, and the worker that it asks for."""
    assert world.play(world.event("SessionStart", f"new-{clock}"), clock=clock).returncode == 0
    world.run("worker", clock=clock)


def journals(world):
    return {name: journal["entries"] for name, journal in through_the_api(world)["journals"].items()}


def test_the_worker_sends_each_session_from_where_it_was_and_only_once(old, sent):
    start_a_session(old)
    assert {"bison", "marmot", "tapir", "vole"} <= set(sent())  # those were due, and others may share their digest
    start_a_session(old, LATER)
    assert sent() == sorted(WAITING)
    start_a_session(old, LATER + 3600)
    assert (sent(), old.json("status")["backlog"]) == (sorted(WAITING), 0)


def test_the_queue_is_as_long_as_it_was_and_noted_sessions_join_it(old):
    assert old.json("status")["backlog"] >= len(list(FIXTURES.glob("home-0.1.0/**/queue/model/*"))) > 0
    start_a_session(old)
    assert old.json("status")["backlog"] == len(["halfway", "resumed", "prompted", "live", "cut", "unread"])


def test_a_half_read_session_goes_on_from_there_when_it_is_named(old, sent):
    old.run("distill", transcript(old, "halfway"), clock=LATER)
    assert sent() == ["marmot"]


def test_a_session_that_a_model_has_read_is_not_sent_again(old, sent):
    old.run("distill", transcript(old, "read"), clock=LATER)
    assert sent() == []
    with transcript(old, "read").open("a") as file:
        file.write(old.transcript(user("What about the bison discount?"), session="read").read_text())
    old.run("distill", transcript(old, "read"), clock=LATER)
    assert sent() == ["bison"]


def test_history_that_no_model_has_read_is_sent_when_the_person_asks(old, sent):
    old.run("distill", "--all", "--history", clock=LATER)
    assert sent() == sorted([*WAITING, "heron", "dingo", "ibex", "gecko"])


def test_the_answer_to_a_pending_prompt_is_taken_for_the_part_that_was_shown(old, sent):
    (lesson,) = old.json("distill", "--answer", "-", stdin=ANSWER, clock=SOON)["lessons"]
    assert (lesson["body"], lesson["evidence"][0]["session"]) == (FEED["body"], "prompted")
    assert lesson["id"] in {known["id"] for known in old.lessons()}
    start_a_session(old)
    start_a_session(old, LATER)
    assert sent() == sorted(set(WAITING) - {"tapir"})


def test_noted_transcripts_are_captured_from_where_they_were(old):
    before = journals(old)
    start_a_session(old)
    after = journals(old)
    assert {name: after[name][: len(entries)] for name, entries in before.items()} == before
    added = [(name, x["text"], x["exit"]) for name in sorted(after) for x in after[name][len(before.get(name, ())) :]]
    assert added == [
        ("live", "make puffin", 2),
        ("live", "Does the wombat build work?", 0),
        ("unread", "Always run the yak linter.", 0),
    ]
    assert "Always run the yak linter." in {lesson["body"] for lesson in old.lessons()}


@pytest.mark.parametrize("how", ["in place", "touched", "copied"])
def test_reading_the_old_transcripts_again_changes_nothing(old, how):
    paths = [transcript(old, x) for x in ("read", "erased", "history", "halfway", "resumed", "prompted", "cut")]
    if how == "touched":
        for path in paths:
            path.touch()
    elif how == "copied":
        paths = [shutil.copy(path, old.tmp) for path in paths]
    before = journals(old), old.lessons()
    report = old.json("distill", "--no-model", *paths, clock=LATER)
    assert (report["prompts"], report["learned"], report["reinforced"]) == (0, 0, 0)
    assert (journals(old), old.lessons()) == before


def test_reading_all_history_with_a_model_revives_nothing_and_changes_no_lesson(old):
    before = {lesson["id"]: lesson for lesson in old.lessons()}
    quotes = ("From now on use pnpm, not npm.", "Always sign the changelog.", "Never deploy from the gazebo.")
    old.model({"lessons": [{**FEED, "title": x, "body": x, "kind": "preference", "evidence": x} for x in quotes]})
    old.run("distill", "--all", "--history", clock=LATER)
    after = {lesson["id"]: lesson for lesson in old.lessons()}
    assert {key: after[key] for key in before} == before
    assert [after[key]["body"] for key in after.keys() - before.keys()] == ["Always run the yak linter."]
    assert old.files_holding("gazebo") + old.files_holding("ocelot") == []
