"""Whose event and whose transcript it is, and where its words may go. They need no host."""

import json
import re
import shutil

import pytest
from world import ROOT, ago, user

SAMPLES = ROOT / "tests/samples"
RULE = "Never push to main."
CURSOR = {"cursor_version": "3.20.17", "conversation_id": "c0ffee"}


def stand_in(world, name):
    """A host's program that answers a model call. Returns a function that gives all that it was sent."""
    log = world.root / f"{name}.log"
    answer = json.dumps({"lessons": [], "result": '{"lessons": []}'})
    world.program(
        name, f"import sys\nprint(sys.argv, sys.stdin.read(), file=open({str(log)!r}, 'a'))\nprint({answer!r})"
    )
    return lambda: log.read_text() if log.exists() else ""


def laid(world, host, name):
    path = world.home / name
    path.parent.mkdir(parents=True, exist_ok=True)
    text = (SAMPLES / host / "transcripts/session.jsonl").read_text()
    path.write_text(text.replace("/home/dev/shop", str(world.repo)).replace("2026-12-25", ago(1)[:10]))
    return path


def as_cursor(world, event, line="claude", **fields):
    payload = {"hook_event_name": event, **CURSOR, "workspace_roots": [str(world.repo)], **fields}
    given = b"\xef\xbb\xbf" + json.dumps(payload, default=str).encode()
    return json.loads(world.run("hook", line, stdin=given, cwd=world.home).stdout or "{}")


def test_cursor_is_answered_in_its_own_form_by_claude_codes_hooks_unless_it_has_its_own(world):
    world.run("guard", world.json("remember", RULE)["id"], "git push", "--yes")
    push = {"tool_name": "Shell", "tool_input": {"command": "git push"}, "cwd": ""}
    assert RULE in as_cursor(world, "sessionStart")["additional_context"]
    assert as_cursor(world, "preToolUse", **push)["permission"] == "deny"
    assert "was not tested" in world.run("install", "--yes", "--host=cursor").stdout
    assert as_cursor(world, "preToolUse", **push) == {}
    assert as_cursor(world, "preToolUse", "cursor", **push)["permission"] == "deny"


def test_cursor_gets_the_start_block_again_after_a_compaction(world):
    world.run("remember", RULE)
    as_cursor(world, "sessionStart", "cursor")
    assert as_cursor(world, "beforeSubmitPrompt", "cursor", prompt="Go on.") == {}
    as_cursor(world, "preCompact", "cursor")
    assert RULE in as_cursor(world, "beforeSubmitPrompt", "cursor", prompt="Go on.")["additional_context"]


def test_cursors_own_hooks_and_version_stay(world):
    (path := world.home / ".cursor/hooks.json").parent.mkdir()
    path.write_text('{"version": 1, "hooks": {"stop": [{"command": "chime"}]}}')
    world.run("install", "--yes")
    assert len(json.loads(path.read_text())["hooks"]["stop"]) == 2
    path.write_text(path.read_text().replace("chime", "bell"))
    world.run("uninstall")
    assert json.loads(path.read_text()) == {"version": 1, "hooks": {"stop": [{"command": "bell"}]}}


def test_a_session_of_cursors_finds_its_folder_and_waits_for_another_host(world):
    sent = stand_in(world, "claude")
    folder = re.sub(r"[^A-Za-z0-9]+", "-", str(world.repo)).strip("-")
    path = laid(world, "cursor", f".cursor/projects/{folder}/agent-transcripts/c0ffee/c0ffee.jsonl")
    as_cursor(world, "sessionEnd", transcript_path=path)
    world.settle()
    assert "uv run pytest" in world.run("recall").stdout
    assert world.json("distill")["backlog"] == 1 and not sent()
    assert "Cursor's wait until distill.host" in world.run("doctor").stdout
    world.run("config", "distill.host", "cursor", status=2)
    world.run("config", "distill.host", "claude")
    assert world.json("distill")["backlog"] == 0 and "uv run pytest" in sent()


def test_copilot_is_told_by_its_variable_but_a_claude_code_in_its_shell_is_not(world):
    world.run("remember", RULE)
    inside = {"COPILOT_CLI": "1"}
    payload = {"hook_event_name": "SessionStart", "session_id": "one", "cwd": str(world.repo), "timestamp": ago()}
    notice, answer = world.run("hook", "claude", stdin=json.dumps(payload), env=inside).stdout.splitlines()
    assert json.loads(notice)["type"] == "progress" and RULE in json.loads(answer)["additionalContext"]
    assert RULE in world.injected("SessionStart", session="two", transcript_path="/x/two.jsonl", env=inside)


def test_copilot_gets_the_start_block_again_after_a_compaction(world):
    world.run("remember", RULE, "--kind", "preference")
    world.run("config", "notices.level", "none")
    world.hook("SessionStart", host="copilot", session="one")
    assert world.hook("UserPromptSubmit", host="copilot", session="one", prompt="Go on.") == {}
    laid(world, "copilot", ".copilot/session-state/one/events.jsonl")
    assert RULE in world.hook("UserPromptSubmit", host="copilot", session="one", prompt="Go on.")["additionalContext"]


@pytest.mark.parametrize("first", ["--plugin", "--vendored"])
def test_a_plugin_and_a_vendored_pack_answer_each_event_once_between_them(world, first):
    world.run("remember", RULE, "--scope", "team")
    payload = {"hook_event_name": "SessionStart", "session_id": "one", "cwd": str(world.repo), "source": "compact"}
    lines = sorted([["auto", "--plugin"], ["claude", "--vendored"]], key=lambda line: line[1] != first)
    for _ in range(3):
        assert sum(RULE in world.run("hook", *line, stdin=json.dumps(payload)).stdout for line in lines) == 1
    assert RULE in world.run("hook", "claude", "--vendored", stdin=json.dumps(payload)).stdout, "the plugin is gone"


@pytest.mark.parametrize(
    ("host", "name"),
    [("pi", ".pi/agent/sessions/--shop--/one.jsonl"), ("qwen", "copy.jsonl"), ("claude", ".otheragent/one.jsonl")],
)
def test_lines_that_look_like_claude_codes_never_go_to_it(world, host, name):
    sent = stand_in(world, "claude")
    assert world.json("distill", laid(world, host, name))["prompts"] == 3
    assert not sent()
    world.run("distill", world.transcript(user("Why do the totals differ?")))
    assert "totals" in sent() and "8080" not in sent()


def test_a_copilot_session_with_a_custom_provider_never_goes_to_github(world):
    sent = stand_in(world, "copilot")
    path = laid(world, "copilot", ".copilot/session-state/one/events.jsonl")
    assert world.json("distill", path)["backlog"] == 1 and not sent()
    assert world.json("distill", env={"COPILOT_PROVIDER_BASE_URL": "http://localhost"})["backlog"] == 0


@pytest.mark.parametrize(
    ("switch", "variable"),
    [
        ("CLAUDE_CODE_USE_BEDROCK", "AWS_PROFILE"),
        ("CLAUDE_CODE_USE_VERTEX", "ANTHROPIC_VERTEX_PROJECT_ID"),
        ("CLAUDECODE", "ANTHROPIC_API_KEY"),
    ],
)
def test_a_session_goes_only_to_the_account_that_it_ran_under(world, switch, variable):
    world.hook("SessionEnd", transcript_path=world.transcript(user("Keep it small.")), env={switch: "1", variable: "a"})
    world.settle()
    sent = stand_in(world, "claude")
    world.run("distill", env={switch: "1", variable: "b"})
    assert not sent()
    world.run("distill", env={switch: "1", variable: "a"})
    assert "Keep it small." in sent()


@pytest.mark.skipif(not shutil.which("gzip"), reason="it needs gzip")
@pytest.mark.parametrize("packer", ["gzip", "zstd"])
def test_a_rollout_that_was_read_and_then_compressed_adds_nothing(world, packer):
    program = shutil.which(packer) or pytest.skip(f"it needs {packer}")
    path = laid(world, "codex", ".codex/sessions/rollout-1.jsonl")
    world.execute([program, "-k", path])
    (packed,) = path.parent.glob("*.jsonl.*")
    assert f"install {packer}" in world.run("distill", packed, status=2).stderr
    (world.bin / packer).symlink_to(program)
    assert world.json("distill", "--no-model", packed)["prompts"] == 3
    assert world.json("distill", "--no-model", path)["prompts"] == 0
