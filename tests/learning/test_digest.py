"""A model reads the person's messages from many sessions at once, and code checks what it makes of them."""

import json

import pytest
from world import agent, ago, shell, user

import memory

NOTHING = {"lessons": []}
SAID = ["Commit, and update the changelog", "fix it and update the changelog too", "ship it, changelog as usual"]
HABIT = {
    "title": "Changelog",
    "body": "Update the changelog when you commit.",
    "kind": "preference",
    "scope": "project",
}


def end(world, *turns, env=None, **details):
    transcript = world.transcript(*turns, **details)
    world.hook("SessionEnd", transcript_path=transcript, session=transcript.stem, env=env, cwd=details.get("cwd"))
    world.settle()


def answer(world, *proposals):
    assert world.json("distill", "--prompt", "--history")["prompt"]
    return world.json("distill", "--answer", "-", stdin=json.dumps({"lessons": proposals}))


@pytest.fixture
def habit(world):
    for day, text in enumerate(SAID):
        world.transcript(user(text), agent("Done, at length."), start=ago(30 - day))
    (lesson,) = answer(world, {**HABIT, "evidence": SAID[0], "also": [*SAID[1:], "never said at all"]})["lessons"]
    return lesson


def test_a_habit_is_counted_by_the_sessions_whose_quotes_are_found(world, habit):
    assert (habit["sessions"], habit["created"][:10], habit["updated"][:10]) == (3, ago(30)[:10], ago(28)[:10])
    assert "3 sessions] Update the changelog when you commit." in world.injected("SessionStart")
    assert world.json("distill", "--prompt", "--history") == {"prompt": None}
    assert world.json("status")["backlog"] == 0


@pytest.mark.parametrize("field", ["confirms", "amends", "supersedes", "retracts"])
def test_a_later_digest_can_reinforce_amend_replace_or_retract(world, habit, field):
    world.transcript(user(text := "about the changelog: only at a release"), start=ago(2))
    answer(world, {**HABIT, "body": "Update the changelog at a release.", "evidence": text, field: habit["id"][7:15]})
    expected = {
        "confirms": [(HABIT["body"], 4)],
        "amends": [("Update the changelog at a release.", 4)],
        "supersedes": [("Update the changelog at a release.", 1)],
        "retracts": [],
    }
    assert [(lesson["body"], lesson["sessions"]) for lesson in world.json("list")] == expected[field]


@pytest.mark.parametrize("quote", ["words that nobody typed", "I have dropped the changelog"])
def test_a_retraction_needs_the_persons_own_words(world, habit, quote):
    world.transcript(agent("I have dropped the changelog"), user("no, why is that missing?"), start=ago(2))
    assert answer(world, {"evidence": quote, "retracts": habit["id"]})["rejected"] == 1
    assert len(world.json("list")) == 1


def test_a_digest_holds_the_persons_words_with_context_only_where_they_need_it(world):
    turns = [
        user("Add an export to the invoices page"),
        shell("make", "BULK"),
        agent("I added a CSV gem."),
        user("yes"),
    ]
    world.transcript(*turns, user("no, not like that"), agent("A long narration."), start=ago(9))
    data = world.run("distill", "--prompt", "--history").stdout.partition("New messages:")[2].partition("</data")[0]
    assert data.split("\n")[2:5] == [
        "> Add an export to the invoices page",
        "(agent: I added a CSV gem.)",
        "> no, not like that",
    ]
    assert "BULK" not in data and "narration" not in data


def test_a_session_is_read_when_it_ends_beside_the_earlier_messages_most_like_it(world):
    prompts = world.model(NOTHING)
    for text in ("Rename the okapi sidebar", SAID[0], SAID[1]):
        end(world, user(text))
    earlier, _, new = prompts()[2].partition("New messages:")
    assert (len(prompts()), SAID[0] in earlier, SAID[1] in new, "okapi" in earlier) == (3, True, True, False)


def test_no_account_is_shown_another_accounts_messages_or_candidates(world):
    log = world.root / "calls"
    row = "json.dumps([os.environ.get('ANTHROPIC_BASE_URL'), sys.argv, sys.stdin.read()])"
    reply = json.dumps({"structured_output": NOTHING})
    world.program("claude", f"import json, os, sys\nprint({row}, file=open({str(log)!r}, 'a'))\nprint({reply!r})")
    for _ in range(2):
        end(world, user("Commit, and ping the zeppelin team"), env={"ANTHROPIC_BASE_URL": "https://company.invalid"})
    end(world, user("Commit, and ping the other team"))
    calls = [json.loads(line) for line in log.read_text().splitlines()]
    assert [(bool(url), "zeppelin" in prompt) for url, _, prompt in calls] == [
        (True, True),
        (True, True),
        (False, False),
    ]
    assert all("sonnet" in argv for _, argv, _ in calls)


def test_the_backlog_takes_one_call_for_each_project_as_the_dry_run_says(world):
    prompts, blog = world.model(NOTHING), world.new_repo("blog")
    for number in range(30):
        struggle = [shell("make", f"error: no luck {number}", 1)] * 3 + [agent("The root cause was the cache.")]
        world.transcript(
            user(f"Look into ticket {number}"), *struggle, cwd=[world.repo, blog][number % 2], start=ago(40)
        )
    estimate = world.json("distill", "--history", "--dry-run")
    assert not world.store.exists()
    assert world.json("distill", "--history")["backlog"] == 0
    assert [prompt.count("> Look into ticket") for prompt in prompts()] == [15, 15]
    assert estimate["calls"] == 2 and estimate["tokens"] >= world.json("status")["spend"]["tokens"]
    assert world.json("distill", "--history", "--dry-run")["calls"] == 0


def test_the_backlog_includes_sessions_whose_transcripts_are_gone(world):
    prompts = world.model(NOTHING)
    world.learn(user(SAID[0]), session="gone", start=ago(40))
    next(world.home.glob(".claude/projects/*/gone.jsonl")).unlink()
    world.run("distill", "--history")
    assert SAID[0] in prompts()[0]


def test_what_the_cap_held_back_goes_in_one_call_and_nothing_is_dropped(world):
    prompts = world.model(NOTHING)
    for number in range(4):
        end(world, user(f"Look into ticket {number}"), env={"MEMORY_DISTILL_DAILY_CALLS": "1"})
    end(world, user("Look into ticket 4"))
    assert [prompt.partition("New messages:")[2].count("> Look into") for prompt in prompts()] == [1, 4]


def test_a_busy_days_last_calls_are_saved_up(world):
    prompts = world.model(NOTHING)
    memory.prepare_home()
    for number in range(16):
        memory.write_ledger("model", call=str(number), tokens=1)
    end(world, user(SAID[0]))
    assert (prompts(), world.json("distill")["backlog"], len(prompts())) == ([], 0, 1)


def test_a_new_session_in_which_the_agent_found_a_cause_is_also_read_whole(world):
    prompts = world.model(NOTHING)
    struggle = [shell(f"make step{number}", "error: the linker gave up", 1) for number in range(3)]
    end(world, user("Get the build going"), *struggle, agent("The root cause was a stale cache."))
    end(world, user("Get the docs going"), *struggle[:1], agent("Done."))
    assert ["New messages:" in prompt for prompt in prompts()] == [True, False, True]
    assert "stale cache" in prompts()[1]


def test_a_digest_can_supply_a_walls_cure(world):
    error = "Error: you must specify a project"
    steps = [shell("vault run", error, 1), shell("vault pick shop"), shell("vault run")]
    (wall,) = world.learn(user("Deploy the docs please"), *steps)["lessons"]
    assert "vault pick shop" in world.run("distill", "--prompt", "--history").stdout
    cure = {**HABIT, "kind": "pitfall", "body": "Run `vault pick shop` first.", "evidence": error, "amends": wall["id"]}
    answer(world, cure)
    assert "vault pick shop" in world.injected("PostToolUseFailure", error=error)
    assert len(world.json("list")) == 1


def test_the_start_block_holds_the_most_repeated_and_the_latest_in_about_3000_bytes(world):
    texts = [f"Mind the {word}{number} gauge" for number, word in enumerate(["alpha"] * 40)]
    for day in range(3):
        world.transcript(*map(user, texts[: (40, 5, 2)[day]]), start=ago(20 + day))
    world.transcript(user(last := "Mind the newest gauge"), start=ago(1))
    padding = "whenever the build runs on the shared machines of the platform team"
    answer(
        world, *({**HABIT, "title": text, "body": f"{text} {padding}.", "evidence": text} for text in [*texts, last])
    )
    lines = world.injected("SessionStart").split("\n")[2:-1]
    assert ["3 sessions" in line for line in lines[:3]] == [True, True, False]
    assert all("2 sessions" in line for line in lines[2:5]) and any(last in line for line in lines)
    assert 2700 < len("\n".join(lines).encode()) <= 3000


def test_the_old_part_of_a_resumed_session_waits_until_the_person_asks(world):
    prompts = world.model(NOTHING)
    world.transcript(user("An old question about okapis"), session="s", start=ago(40))
    end(world, user("A new question about zebras"), session="s")
    world.run("distill", "--all")
    assert [("okapis" in prompt, "zebras" in prompt) for prompt in prompts()] == [(False, True)]
    world.run("distill", "--history")
    assert "okapis" in prompts()[1]


def test_what_was_said_under_one_provider_does_not_follow_a_session_to_another(world):
    prompts = world.model(NOTHING)
    transcript = world.transcript(user("The zeppelin contract is confidential"), session="s")
    world.hook("Stop", transcript_path=transcript, session="s", env={"ANTHROPIC_BASE_URL": "https://company.invalid"})
    world.settle()
    assert world.json("distill", "--prompt", "--history") == {"prompt": None}
    end(world, user("Now fix the footer"), session="s")
    assert ["zeppelin" in prompt for prompt in prompts()] == [False]


def test_a_forgotten_lesson_is_shown_as_dropped_and_older_words_do_not_bring_it_back(world, habit):
    world.run("forget", habit["id"])
    world.transcript(user(text := "also refresh the changelog file"), start=ago(50))
    assert "Dropped lessons:" in world.run("distill", "--prompt", "--history").stdout
    answer(world, {**HABIT, "body": "Refresh the changelog.", "evidence": text, "amends": habit["id"]})
    assert world.json("list") == []


def test_a_second_answer_to_a_digest_is_refused(world, habit):
    world.learn(user("A session that no model has seen"))
    world.run("distill", "--answer", "-", stdin=json.dumps(NOTHING), status=2)
