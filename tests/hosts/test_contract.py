"""What every class in HOSTS must do, shown on what the real host was recorded to send and to write."""

import json

import pytest
from opencode_db import sample_of
from world import ROOT

import memory

SAMPLES = ROOT / "tests/samples"
COMMAND = "/bin/sh /somewhere/bin/memory hook {} || true"
pytestmark = pytest.mark.parametrize("host", memory.HOSTS.values(), ids=memory.HOSTS)


def events(host):
    payloads = (json.loads(path.read_text()) for path in sorted(SAMPLES.glob(f"{host.name}/hooks/*.json")))
    return list(filter(None, map(host.event, payloads)))


def test_its_events_reach_every_moment_a_guard_and_a_capture(host):
    stages = {event.stage for event in events(host)}
    assert {moment for stage in stages for moment in memory.STAGES[stage]} == set(memory.BUDGETS)
    assert stages & {"tool", "guard"} and {"turn", "end"} <= stages


def test_its_events_carry_what_their_stages_need(host):
    found = events(host)
    assert all(event.session and event.cwd and event.transcript for event in found)
    assert all(event.prompt for event in found if event.stage == "prompt")
    assert any(event.command for event in found if event.stage in ("tool", "guard"))
    assert any(event.command and event.output for event in found if "error" in memory.STAGES[event.stage])
    assert any(event.empties_context for event in found)


@pytest.mark.parametrize("payload", [{}, {"hook_event_name": "NoSuchEvent"}, {"hook_event_name": ["odd"]}])
def test_an_event_that_it_does_not_know_is_none(host, payload):
    assert host.event(payload) is None


def test_each_part_of_an_answer_reaches_it_and_silence_prints_nothing(host):
    for event in events(host):
        assert host.printed(event, memory.Answer()) == ""
        parts = ["context"] * bool(memory.STAGES[event.stage]) + ["notice"] * (event.stage in host.notice_stages)
        for part in parts + ["refusal"] * (event.stage in ("tool", "guard")):
            assert "a word" in host.printed(event, memory.Answer(**{part: "a word"})), (event.name, part)


def test_its_wiring_is_written_once_and_taken_out_whole(host, tmp_path):
    path, command = tmp_path / "hooks", COMMAND.format(host.name)
    path.write_bytes(host.wiring(str(path), command).encoded())
    assert command in path.read_text() and not host.are_hooks_off(str(path))
    assert not host.wiring(str(path), command).is_edited
    assert "".join(host.wiring(str(path), "").text.split()) in ("", "{}")


def test_it_keeps_to_the_home_and_to_the_repository(host, tmp_path):
    assert all(memory.inside(path, str(tmp_path / "home")) for path in host.places().fields().values() if path)
    assert all(memory.is_relative(path) for path in host.repository_places().fields().values() if path)


def test_its_transcript_is_its_own_and_reads_the_same_from_any_line_on(host, tmp_path):
    path = sample_of(host.name, tmp_path)
    steps = [
        (json.dumps(session.fields()), entries, offset) for session, entries, offset in memory.read_transcript(path)
    ]
    last = memory.Session(**json.loads(steps[-1][0]))
    assert (last.host, bool(last.id), last.skipped) == (host.name, True, 0)
    entries = [entry for _, found, _ in steps for entry in found]
    assert {entry.role for entry in entries} >= {"person", "agent", "edit"}
    assert any(entry.exit and entry.error for entry in entries) or host.name == "cursor"  # which keeps no results
    for position, (saved, _, offset) in enumerate(steps, 1):
        resumed = memory.read_transcript(path, memory.Session(**json.loads(saved)), offset)
        assert [found for _, found, _ in resumed] == [found for _, found, _ in steps[position:]]


def test_its_model_is_asked_through_its_own_program_with_the_prompt_on_stdin(host):
    memory.write_file(memory.model_folder("system.md"), "Be brief.")
    for plain in (False, True) if host.has_model else ():
        call = host.model_call("the prompt", "{}", memory.Session(host.name), plain, mid=plain)
        assert (call.argv[0], call.prompt) == (host.name, "the prompt") and "the prompt" not in " ".join(call.argv)
