"""Crowds of writers, and a machine in trouble."""

import time
from pathlib import Path

import pytest
from faults import ANSWER, STRESS, TALK
from troubles import TROUBLES, every_hook, furnish
from world import agent, user


@pytest.mark.parametrize("attempt", range(10 if STRESS else 1))
def test_32_writers_beside_hooks_and_curation_lose_nothing(forked, attempt):
    target = forked.json("remember", "The walrus is staging.")["id"]
    prompts, calls = forked.model({"lessons": []}), []
    for n in range(8):
        transcript = forked.transcript(user(f"Why is zebra{n} so slow?"), session=f"s{n}")
        calls += [
            forked.call("remember", f"Service alpha{n} listens on {8000 + n}."),
            forked.call("import", "-", stdin=f'{{"body": "Queue beta{n} holds {n}0 jobs."}}'),
            forked.call("feedback", target, "up"),
            forked.call("record", "--done", f"Step gamma{n}"),
            {**forked.event("SessionEnd", f"s{n}", transcript_path=transcript), "wakes_worker": True},
            forked.event("UserPromptSubmit", f"s{n}", prompt="which is staging, the walrus?"),
            *[forked.call("curate", "--no-model"), forked.call("reindex")][n % 2 : n % 2 + (n < 4)],
        ]
    endings = forked.together(calls)
    assert [(call["argv"], end.stderr) for call, end in zip(calls, endings) if end.returncode] == []
    forked.settle()
    forked.assert_sound()
    assert sorted(lesson["helped"] for lesson in forked.json("list")) == [0] * 16 + [8]
    journals = "".join(path.read_text(encoding="utf-8") for path in forked.store.glob("projects/*/journal/*"))
    sent = "".join(prompt.partition("New messages:")[2] for prompt in prompts())  # a digest may recall earlier ones
    for n in range(8):
        assert [journals.count(f"zebra{n}"), journals.count(f"gamma{n}"), sent.count(f"zebra{n}")] == [1, 1, 1]


def test_distill_beside_the_worker_sends_each_chunk_once(forked):
    prompts = forked.model(ANSWER)
    model = Path(forked.env["MEMORY_DISTILL_COMMAND"])
    model.write_text(model.read_text() + "\nimport time; time.sleep(0.3)")
    forked.play(forked.event("SessionEnd", transcript_path=forked.transcript(*TALK, session="s")))
    assert [end.returncode for end in forked.together([forked.call("worker"), *[forked.call("distill")] * 3])] == [
        0
    ] * 4
    assert len(prompts()) == 1


@pytest.mark.parametrize("word", ["zebra ", "斑马很慢 "])
def test_a_small_daily_cap_still_reads_a_long_session_a_part_each_day(forked, word):
    prompts = forked.model({"lessons": []})
    forked.run("config", "distill.daily_tokens", "15000")
    turns = [turn for n in range(24) for turn in (user(f"Question{n}: {word * 300}"), agent(f"Answer {n}."))]
    transcript = forked.transcript(*turns)
    for day in range(24):
        if not forked.json("distill", transcript, clock=time.time() + day * 86_400)["backlog"]:
            break
    assert ["".join(prompts()).count(f"Question{n}:") for n in range(24)] == [1] * 24


@pytest.mark.parametrize("trouble", TROUBLES)
def test_in_trouble_hooks_exit_0_commands_name_the_cause_and_nothing_is_lost(forked, trouble):
    during, cause = TROUBLES[trouble]
    transcript = furnish(forked)
    with during(forked) as faults:
        endings = [forked.play(call, **faults) for call in every_hook(forked, transcript)]
        assert {(end.returncode, end.stderr) for end in endings} == {(0, "")}
        assert "rebase" in endings[0].stdout
        done = forked.run("pin", forked.lesson_files()[0].id, status=1 if cause else 0, **faults)
        assert done.stderr.count("\n") == bool(cause) and cause in done.stderr
    forked.run("distill", "--no-model")
    forked.assert_sound()
    assert {"Always rebase before merging.", "From now on use pnpm, not npm."} <= {x["body"] for x in forked.lessons()}


def test_a_rule_said_after_the_clock_was_set_back_still_replaces_the_one_it_names(forked):
    older = forked.json("remember", "Staging is the walrus.", clock=time.time() + 86_400)["id"]
    forked.run("remember", "Staging is the narwhal.", "--supersedes", older)
    assert [lesson["body"] for lesson in forked.json("list")] == ["Staging is the narwhal."]
