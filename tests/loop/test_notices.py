"""The person is told, in one line with an id, what was learned, recalled or retracted."""

import pytest
from world import agent, shell, user

RULE = "Always rebase before merging."


def notice(world, event, **details):
    return world.hook(event, **details).get("systemMessage", "")


def short(lesson):
    return lesson["id"][7:15]


def test_a_lesson_is_announced_once_at_the_end_of_its_turn_and_the_notices_command_takes_it_back(world):
    told = notice(world, "Stop", transcript_path=world.transcript(user(RULE), agent("Understood.")))
    (lesson,) = world.json("list")
    assert told == f'memory.py: Learned {short(lesson)} "{RULE}" (memory forget {short(lesson)}).'
    assert notice(world, "Stop") == ""
    world.run(*told.partition("(memory ")[2].rstrip(").").split())
    assert world.json("list") == []


def test_a_spoken_retraction_is_announced(world):
    world.hook("Stop", transcript_path=world.transcript(user(RULE), session="one", start="2026-01-05T09:00:00Z"))
    (lesson,) = world.json("list")
    told = notice(world, "Stop", transcript_path=world.transcript(user("Forget that rule about rebasing.")))
    assert f"Retracted {short(lesson)}" in told and f"restore {short(lesson)}" in told


def test_many_lessons_are_one_line_in_their_own_project_and_one_that_is_gone_is_no_news(world):
    world.learn(user(RULE), user("Never commit secrets files."), user("Always use tabs."))
    world.run("forget", next(short(lesson) for lesson in world.json("list") if "tabs" in lesson["body"]))
    assert notice(world, "Stop", cwd=world.new_repo("other")) == ""
    told = notice(world, "UserPromptSubmit", prompt="Hello.")
    assert "and 1 more (memory review)" in told and "\n" not in told


def test_news_waits_through_the_events_at_which_a_host_would_drop_it_or_show_it_to_the_model(world):
    transcript = world.transcript(user(RULE))
    for event, fields in {"PreCompact": {}, "SubagentStop": {"agent_id": "a1"}, "SessionEnd": {}}.items():
        assert world.hook(event, transcript_path=transcript, **fields) == {}
    answer = world.hook("SessionStart")
    assert "Learned" in answer["systemMessage"] and "Learned" not in str(answer["hookSpecificOutput"])


@pytest.mark.parametrize(("level", "verbs"), [("all", "Learned Recalled"), ("changes", "Learned"), ("none", "")])
def test_the_setting_makes_notices_rarer_or_silent_and_changes_nothing_for_the_model(world, level, verbs):
    world.run("config", "notices.level", level)
    world.learn(user(RULE))
    answer = world.hook("SessionStart")
    assert [verb for verb in ("Learned", "Recalled") if verb in answer.get("systemMessage", "")] == verbs.split()
    assert RULE in answer["hookSpecificOutput"]["additionalContext"]


def test_why_with_no_id_explains_the_last_notice(world):
    assert "Nothing has been recalled" in world.run("why").stdout
    world.learn(shell("pytest", "zsh: command not found: pytest", status=127), shell("uv run pytest", "2 passed"))
    (lesson,) = world.json("list")
    told = notice(world, "PreToolUse", tool_name="Bash", tool_input={"command": "pytest -q"})
    assert f"Recalled {short(lesson)}" in told and "(memory why)" in told
    said = world.run("why").stdout
    assert all(part in said for part in (short(lesson), "before a tool call", "about that command", "`forget ID`"))
    assert [(row["id"], row["moment"]) for row in world.json("why")] == [(lesson["id"], "tool")]
    assert "because it is about that command" in world.run("why", short(lesson)).stdout
    assert "Nothing has been recalled" in world.run("why", cwd=world.new_repo("other")).stdout


def test_a_lessons_words_cannot_break_the_line_or_steer_a_terminal(world):
    world.run("remember", "Always ring\x1b[2J the\nbell " + "twice " * 100, "--kind", "preference")
    told = notice(world, "SessionStart")
    assert told.isprintable() and len(told) < 300 and "Always ring" in told
