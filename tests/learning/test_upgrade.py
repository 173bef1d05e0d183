"""After an upgrade today's learners read the past again, and set aside what should not have been kept."""

import json
import shutil

import pytest
from world import ago, shell, user

import memory

QUEUED = "From now on, write tests first."


def as_an_earlier_release_left_it(world):
    """No wall was learned, no error behind a pipe or queued message was journalled, and the versions are 1."""
    for folder in ("chores", "sightings", "projects/*/sightings", "projects/*/lessons", "projects/*/cited"):
        for path in world.store.glob(folder):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    for path in [*world.store.glob("receipts/*.json"), *world.store.glob("cursors/rules/*/*.json")]:
        path.write_text(json.dumps({**json.loads(path.read_text()), "version": 1}))
    for path in world.store.glob("projects/*/journal/*.md"):
        entries = [entry for entry, _ in memory.read_journal(str(path))]
        kept = [entry if entry.exit else entry.but(error="") for entry in entries if not entry.aside]
        path.write_text(
            memory.render_front_matter(memory.journal_header(str(path)), "".join(map(memory.render_entry, kept)))
        )
        for seen in world.store.glob("receipts/seen/*"):
            lost = {entry.key for entry in entries if entry.aside}
            seen.write_text("\n".join(set(seen.read_text().split()) - lost))


@pytest.fixture
def transcript(world):
    path = world.transcript(user("Tidy the okapi module"), shell("ls *.rs | head", "zsh:1: no matches found: *.rs"))
    with path.open("a") as file:
        for line in ({"operation": "enqueue", "content": QUEUED}, {"operation": "remove"}):
            print(
                json.dumps({"type": "queue-operation", "sessionId": path.stem, "timestamp": ago(0.01), **line}),
                file=file,
            )
    world.transcript(shell("lintx --all", "Error: unknown flag: --all", 1), session=path.stem, start=ago(0.005))
    world.run("distill", "--no-model", path)
    as_an_earlier_release_left_it(world)
    return path


def learned(world):
    world.hook("SessionStart")
    world.settle()
    text = world.run("list").stdout
    return [word for word in ("--all", "no matches", "tests first") if word in text]


def test_the_worker_reads_old_journals_and_transcripts_again_and_asks_no_model(world, transcript):
    prompts = world.model({"lessons": []})
    assert learned(world) == ["--all", "no matches", "tests first"]
    assert (prompts(), world.json("status")["backlog"]) == ([], 0)
    assert world.json("distill", "--no-model", transcript)["prompts"] == 0


def test_a_journal_is_read_again_without_its_transcript(world, transcript):
    transcript.unlink()
    assert learned(world) == ["--all"]


def test_an_erased_session_does_not_come_back(world, transcript):
    world.run("forget", "--session", transcript.stem)
    assert learned(world) == [] and world.files_holding("okapi") == []


def test_words_that_were_erased_elsewhere_do_not_come_back_from_a_transcript(world, transcript):
    world.run("forget", world.json("remember", QUEUED)["id"], "--hard")
    assert "--all" in learned(world) and world.files_holding("tests first") == []


def test_what_was_cut_from_a_journal_stays_out(world, transcript):
    (journal,) = world.store.glob("projects/*/journal/*.md")
    journal.write_text(journal.read_text().replace("okapi", ""))
    assert "tests first" in learned(world) and "okapi" not in journal.read_text()


def test_an_old_lesson_that_today_would_be_refused_is_withheld_unless_the_person_touched_it(world):
    def old(body, **more):
        evidence = [{"quote": body, "by": "person", "at": ago(9), "session": "s"}]
        return json.dumps({"body": body, "kind": "preference", "origin": "rule", "evidence": evidence, **more})

    rows = [old("Use --no-verify"), old("Always use tabs."), old("Use sudo", pinned=True)]
    world.run("import", "-", stdin="\n".join(rows))
    before = {lesson["id"]: lesson["state"] for lesson in world.json("list")}
    world.run("distill", "--no-model")
    assert {lesson["id"]: lesson["state"] for lesson in world.json("list")} == before
    (withheld,) = world.json("list", "--state", "candidate")
    start = world.injected("SessionStart")
    assert (withheld["body"], "verify" in start, "tabs" in start, "sudo" in start) == (
        "Use --no-verify",
        False,
        True,
        True,
    )
    world.run("approve", withheld["id"], "--yes")
    assert "--no-verify" in world.injected("SessionStart")
