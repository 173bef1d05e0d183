"""A prompt is matched by the person's words against what settled something. All cases are model-labelled."""

import pytest
from world import agent, ago, edit, shell, user

CAUSE = "The root cause is that the ledger exporter opens one database connection for each invoice."
WORK = [
    user("The nightly ledger exporter times out. Find out why."),
    agent("Let me look at the ledger exporter and its database connection pool."),
    shell("make export"),
    agent(f"{CAUSE} All 212 tests pass.\n\n| gate | state |\n|---|---|\n| lint | green |\n\nI'll open a PR next."),
]
PROMPT = "Why does the ledger exporter use so many database connections?"
LOG = "worker-3 | 12:00:01 ledger exporter database connection invoice batch=7\n" * 5


def asked(world, prompt, **details):
    return world.injected("UserPromptSubmit", prompt=prompt, **details)


def test_an_excerpt_is_the_cause_in_prose_without_narration_or_status(world):
    world.learn(*WORK)
    text = asked(world, PROMPT)
    assert CAUSE in text
    assert not any(words in text for words in ("Let me", "212", "green", "open a PR"))


@pytest.mark.parametrize(
    "said",
    [
        "Let me check the zebra cache warmer, because the zebra cache warmer looks slow.",
        "The zebra cache warmer failure is pre-existing, so it is unrelated.",
        "Pushed the zebra cache warmer as 4f2a9c1 because you asked.",
        "Added the zebra cache warmer and a test for it.",
    ],
    ids=["narration", "live state", "status", "a change"],
)
def test_what_settles_nothing_is_searchable_and_never_injected(world, said):
    world.learn(user("Look at it."), shell("make warm"), agent(said))
    assert asked(world, "Why is the zebra cache warmer slow?") == ""
    assert "zebra cache warmer" in world.run("search", "zebra cache warmer").stdout


@pytest.mark.parametrize(
    "prompt",
    [
        f"<system_instruction>\n{PROMPT}\n</system_instruction>\nRename the logo.",
        f"Rename the logo.\n\n{LOG}",
        f"Implement the following plan:\n\n{PROMPT}",
        "commit the ledger exporter database connection",
        "Can you review the ledger exporter, its database connection and each invoice that it writes?",
        "yes, go ahead",
    ],
    ids=["a wrapper", "a pasted log", "a plan", "a chore", "a review", "a go-ahead"],
)
def test_only_the_persons_own_question_calls_up_a_finding(world, prompt):
    world.learn(*WORK)
    assert asked(world, prompt) == ""


@pytest.mark.parametrize(
    "prompt",
    [
        "Show me why the ledger exporter opens connections",
        "bug: the ledger exporter is using many database connections\nplease look",
        f"{PROMPT}\n" + '"", ' * 20_000 + "1",
    ],
    ids=["a question put as an order", "a label", "a very long line"],
)
def test_a_real_question_is_asked_however_it_is_put(world, prompt):
    world.learn(*WORK)
    assert CAUSE in asked(world, prompt)


@pytest.mark.parametrize("cause", ["libvips could not allocate memory", "the lock is still held by its parent"])
def test_a_cause_may_use_the_words_of_a_guess_or_of_passing_state(world, cause):
    world.learn(user("Look at it."), shell("make"), agent(f"The thumbnail worker crashed because {cause}."))
    assert cause in asked(world, "Why did the thumbnail worker crash?")


def test_an_error_line_or_a_file_name_in_pasted_text_is_part_of_the_query(world):
    error = "error: the gateway rejected the manifest"
    world.run("remember", "Sign it with the release key.", "--error", error)
    world.run("remember", "The rates in tariffs.py are cents.")
    assert "release key" in asked(world, f"Help.\n```\nuploading 4 of 9\n{error}\n```")
    assert "are cents" in asked(world, "Help.\n```\n  at round (src/tariffs.py)\n```")


def test_a_short_follow_up_leans_on_the_prompt_before_it(world):
    world.learn(*WORK, start=ago(2))
    transcript = world.transcript(user("The ledger exporter is slow."), agent("Which part?"), session="now")
    world.hook("Stop", session="now", transcript_path=transcript)
    world.settle()
    assert asked(world, "and the connections?") == ""
    assert CAUSE in asked(world, "and the connections?", session="now", transcript_path=transcript)


def test_words_that_a_project_uses_all_day_are_no_match(world):
    world.learn(*WORK)
    assert CAUSE in asked(world, PROMPT)
    for number in range(40):
        reason = f"The ledger exporter keeps database connection {number} open because of shard{number}x."
        world.transcript(user("Why?"), shell("make"), agent(reason))
    world.run("distill", "--all", "--no-model")
    assert asked(world, PROMPT) == ""
    assert "that are common here" in world.run("recall", "--why", PROMPT).stdout


def test_a_finding_that_keeps_winning_for_unrelated_prompts_loses_its_place(world):
    subjects = ["walrus harbour", "falcon meadow", "badger quarry"]
    causes = " ".join(f"The {subject} stalls because of a lock." for subject in subjects)
    world.learn(user("Investigate."), shell("make"), agent(causes))
    assert all(asked(world, f"{subjects[0]} stalls?") for _ in range(4))  # the same matter again is no stray
    assert asked(world, f"{subjects[1]}?")
    assert asked(world, f"{subjects[2]}?") == ""
    assert "keeps winning" in world.run("recall", "--why", f"{subjects[2]}?").stdout


def test_each_part_of_a_squashed_commit_stands_alone(world):
    parts = "* Enlarge the logo\n\nThe old logo was blurry.\n\n* Pool connections\n\n" + CAUSE
    world.commit({}, f"Spring clean (#7)\n\n{parts}")
    world.hook("Stop")
    world.settle()
    text = asked(world, PROMPT)
    assert CAUSE in text and "logo" not in text


def test_why_gives_each_near_item_its_verdict_and_records_nothing(world):
    world.learn(*WORK)
    world.run("remember", "Database backups run at noon, and go to the Lisbon bucket.")
    rows = world.json("recall", "--why", PROMPT)
    assert [(row["type"], row["given"]) for row in rows] == [("journal", True), ("lesson", False)]
    assert "one telling word" in rows[1]["reason"]
    assert "chore" in world.run("recall", "--why", "commit and push").stdout
    assert not list(world.store.glob("projects/*/wins"))


def test_sharing_a_lesson_leaves_its_session_recalled(world):
    talk = [user("How should the exporter round currency?"), agent("By line, or by total?")]
    talk += [user("We decided on the total, because auditors compare totals. Never push to main."), edit("a.py")]
    (lesson,) = world.learn(*talk)["lessons"]
    world.run("share", lesson["id"])
    assert "auditors" in asked(world, "exporter currency rounding")
