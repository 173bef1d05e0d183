"""The hooks, with each host's recorded payloads: they recall, they capture, and they never get in the way."""

import contextlib
import json
import shutil
import subprocess

import pytest
from sandbox import read_only_home
from world import ROOT, agent, edit, shell, user

import memory

SAMPLES = ROOT / "tests/samples"
EVENTS = {  # each host's recorded payload for a moment
    "claude": ("SessionStart.startup", "UserPromptSubmit", "PreToolUse.Bash", "PostToolUseFailure.Bash", "Stop"),
    "codex": ("SessionStart.startup", "UserPromptSubmit", "PreToolUse.Bash", "PostToolUse.Bash.failed", "Stop"),
    "gemini": (
        "SessionStart.startup",
        "BeforeAgent",
        "AfterTool.run_shell_command",
        "AfterTool.run_shell_command.failed",
        "AfterAgent",
    ),
}


def recorded(world, host, name, **changes):
    text = (SAMPLES / host / "hooks" / f"{name}.json").read_text(encoding="utf-8")
    return {
        **json.loads(text.replace("/home/dev/shop", str(world.repo)).replace("/home/dev", str(world.home))),
        **changes,
    }


def context(world, host, payload):
    """What reaches the model. Codex drops an answer that has any other key."""
    out = world.run("hook", host, stdin=json.dumps(payload)).stdout
    answer = {key: value for key, value in json.loads(out or "{}").items() if key != "systemMessage"}
    if not answer:
        return ""
    text = answer["hookSpecificOutput"]["additionalContext"]
    assert answer == {"hookSpecificOutput": {"hookEventName": payload["hook_event_name"], "additionalContext": text}}
    return text


def store(world, *lessons):
    world.run("import", "-", stdin="\n".join(map(json.dumps, lessons)))


@pytest.mark.parametrize("host", EVENTS)
def test_each_moment_recalls_its_lesson_in_each_host(world, host):
    lessons = [
        {"body": "Always rebase before merging.", "kind": "preference"},
        {"body": "Stripe webhooks need the raw request body.", "confidence": 0.4},
        {"body": "Quote what you print.", "commands": ["echo"], "confidence": 0.4},
        {"body": "Activate the venv first.", "errors": ["No module named pytest"], "confidence": 0.4},
    ]
    store(world, *lessons)
    for name, lesson in zip(EVENTS[host], lessons):
        text = context(world, host, recorded(world, host, name, prompt="Why do the Stripe webhooks reject the body?"))
        assert [known["body"] for known in lessons if known["body"] in text] == [lesson["body"]]


@pytest.mark.parametrize("host", EVENTS)
def test_a_rule_from_one_host_reaches_the_next_session_of_every_host(world, host):
    transcript = world.tmp / "chats/session.jsonl"
    transcript.parent.mkdir()
    (world.tmp / ".project_root").write_text(str(world.repo))
    sample = (SAMPLES / host / "transcripts/session.jsonl").read_text(encoding="utf-8")
    transcript.write_text(sample.replace("/home/dev/shop", str(world.repo)), encoding="utf-8")
    assert context(world, host, recorded(world, host, EVENTS[host][-1], transcript_path=str(transcript))) == ""
    for other in EVENTS:
        assert "Always use make test here." in world.injected("SessionStart", host=other)


def test_a_fix_comes_back_when_its_error_does(world):
    error = "/home/a/venv/bin/python: No module named pytest"
    world.learn(shell("python -m pytest", error, status=1), shell("uv run python -m pytest", "2 passed"))
    failure = {"tool_name": "Bash", "tool_input": {"command": "./check"}}
    assert "uv run" in world.injected("PostToolUseFailure", error="/usr/bin/python3: No module named pytest", **failure)
    assert world.injected("PostToolUseFailure", error="fatal: not a git repository", **failure) == ""


def test_a_session_whose_host_died_is_caught_up_at_the_next_start(world):
    transcript = world.transcript(session="died")
    world.hook("UserPromptSubmit", prompt="Always use tabs.", transcript_path=transcript, session="died")
    world.transcript(user("Always use tabs."), session="died")
    assert "Always use tabs." in world.injected("SessionStart")


# Pitfall: hook blocks
@pytest.mark.parametrize("trouble", ["none", "read-only", "config", "projects", "no home"])
def test_no_recorded_event_fails_or_blocks_whatever_state_the_home_is_in(world, trouble):
    world.run("remember", "Always rebase before merging.")
    if trouble in ("config", "projects"):
        (world.store / f"{trouble}.json").write_text("{broken")
    if trouble == "no home":
        world.env["MEMORY_HOME"] = str(world.store / "format.json/below-a-file")
    payloads = [(path.parts[-3], recorded(world, path.parts[-3], path.stem)) for path in SAMPLES.glob("*/hooks/*")]
    every = """import io, json, sys; sys.path.insert(0, sys.argv[1]); import memory
for host, payload in json.load(sys.stdin):
    sys.stdin = io.TextIOWrapper(io.BytesIO(json.dumps(payload).encode()))
    assert memory.main(["hook", host]) == 0"""
    with read_only_home(world) if trouble == "read-only" else contextlib.nullcontext():
        done = world.execute(["python3", "-IS", "-c", every, world.pack], stdin=json.dumps(payloads))
    answers = list(map(json.loads, done.stdout.splitlines()))
    assert done.stderr == ""
    context = {"hookSpecificOutput", "additionalContext", "additional_context", "context"}
    notice = {"systemMessage", "type", "message", "notice"}
    assert {key for answer in answers for key in answer} <= context | notice
    assert "permissionDecision" not in done.stdout
    assert ("rebase" in done.stdout) == (trouble in ("none", "read-only"))
    if trouble == "none":
        world.settle()
        assert not (world.store / "errors.log").exists()


# Pitfall: hook blocks
@pytest.mark.parametrize(
    ("arguments", "given"),
    [
        (["claude"], b""),
        (["claude"], b"\xff\xfe\x00{"),
        (["claude"], b"[1]"),
        (["codex"], b'{"hook_event_name": "UserPromptSubmit", "prompt": 7, "cwd": "\\u0000", "tool_input": []}'),
        (["emacs", "--unknown"], b'{"hook_event_name": "SessionStart"}'),
        ([], b"{}"),
    ],
)
def test_a_hook_is_silent_about_input_that_it_cannot_use(world, arguments, given):
    done = world.run("hook", *arguments, stdin=given)
    assert done.stdout + done.stderr == ""


def test_a_hook_gives_up_when_its_input_never_ends(world):
    env = {**world.env, "MEMORY_HOOK_TIMEOUT": "0.1"}
    with subprocess.Popen([*world.memory, "hook", "claude"], stdin=subprocess.PIPE, env=env, cwd=world.repo) as hook:
        assert hook.wait(timeout=60) == 0


def test_a_hook_leaves_no_thread_behind_that_has_yet_to_start(world):
    late_watchdog = """import _thread, sys, time; sys.path.insert(0, sys.argv[1]); import memory
start, started = _thread.start_new_thread, []
_thread.start_new_thread = lambda job, _: start(lambda: (time.sleep(0.5), started.append(job), job()), ())
memory.main(["hook", "claude"])
print(len(started))"""
    assert world.execute(["python3", "-IS", "-c", late_watchdog, world.pack]).stdout == "1\n"


def test_a_hook_does_not_wait_for_another_writer(world):
    world.run("remember", "Always rebase before merging.")
    transcript = world.transcript(user("Always use tabs."))
    with memory.lock(str(world.store / "locks/capture")):
        assert "tabs" not in str(world.hook("Stop", transcript_path=transcript, env={"MEMORY_HOOK_TIMEOUT": "1"}))
    assert "Always use tabs." in world.injected("SessionStart")


# Pitfall: hook blocks
@pytest.mark.parametrize("trigger", ["manual", "auto"])
def test_a_compaction_goes_ahead_and_the_work_before_it_is_captured(world, trigger):
    assert world.hook("PreCompact", trigger=trigger, transcript_path=world.transcript(user("Always use tabs."))) == {}
    assert [lesson["body"] for lesson in world.json("list")] == ["Always use tabs."]


# Pitfall: hook loop
def test_the_end_of_a_turn_says_nothing_to_the_model(world):
    world.run("record", "--done", "Added the form", "--next", "Write its tests")
    transcript = world.transcript(user("Always use tabs."), agent("TODO: write the tests, update the docs."))
    for event in ("Stop", "SubagentStop", "SessionEnd"):
        assert world.hook(event, transcript_path=transcript).keys() <= {"systemMessage"}


# Pitfall: recursion
def test_the_installed_stop_hook_never_blocks_from_another_folder_or_with_our_script_gone(world):
    world.run("install", "--host", "codex")
    command = json.loads((world.home / ".codex/hooks.json").read_text())["hooks"]["Stop"][0]["hooks"][0]["command"]
    payload = json.dumps(
        recorded(world, "codex", "Stop", transcript_path=str(world.transcript(user("Always use tabs."))))
    )
    assert list(json.loads(world.execute(["sh", "-c", command], stdin=payload, cwd=world.tmp).stdout)) == [
        "systemMessage"
    ]
    world.settle()
    assert len(world.json("list")) == 1
    for gone in (world.store / "pack", world.store):
        shutil.rmtree(gone)
        assert world.execute(["sh", "-c", command], stdin=payload, cwd=world.tmp).stdout == ""


# Pitfall: repository pollution
def test_a_session_leaves_the_repository_as_it_was(world):
    world.commit({"src/deep/app.py": "port = 80\n"})
    files = {path: path.read_bytes() for path in world.repo.rglob("*") if path.is_file()}
    for folder in (world.repo / "src/deep", world.repo / ".git/refs"):
        transcript = world.transcript(user("Always use tabs."), edit(folder / "app.py"), cwd=folder)
        for event in ("SessionStart", "SessionEnd"):
            world.hook(event, cwd=folder, transcript_path=transcript)
    world.settle()
    assert len(world.json("list")) == 1
    assert {path: path.read_bytes() for path in world.repo.rglob("*") if path.is_file()} == files
    assert world.git("status", "--porcelain", "--ignored") == world.git("fsck", "--no-dangling") == ""


def test_a_plugins_first_session_says_that_the_model_pass_is_on(world):
    payload = json.dumps({"hook_event_name": "SessionStart", "session_id": "s", "cwd": str(world.repo)})
    first, second = (world.run("hook", "auto", "--plugin", stdin=payload).stdout for _ in range(2))
    assert "config distill.enabled false" in json.loads(first)["systemMessage"] and not second
