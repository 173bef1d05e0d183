"""A repeated lesson grows stronger, a reversed one gives way, and a conflict is never two facts."""

import itertools

import pytest
from lifecycle_steps import NO_MODULE, bodies, distill, proposal, recalled, session, tell
from world import agent, ago, shell, user


def test_the_same_rule_in_other_words_adds_evidence_and_confidence(world):
    first = tell(world, "Always run the linter before committing.", days=9)
    report = distill(world, session(world, "never commit without running the linter"))
    (lesson,) = world.json("list")
    assert (report["learned"], report["reinforced"], lesson["id"]) == (0, 1, first["id"])
    assert lesson["confidence"] > first["confidence"]
    assert len({evidence["session"] for evidence in lesson["evidence"]}) == 2


def test_a_rule_said_twice_in_one_session_gains_no_confidence(world):
    (first,) = world.learn(user("Use pnpm."), agent("OK."), user("no, use pnpm not npm"))["lessons"]
    assert [lesson["confidence"] for lesson in world.json("list")] == [first["confidence"]]


def test_a_fork_our_own_text_and_the_agents_echo_add_nothing(world):
    original = session(world, "Never push to main.", days=3)
    (lesson,) = distill(world, original)["lessons"]
    fork = original.with_name("fork.jsonl")
    fork.write_text(original.read_text().replace(original.stem, "fork"))
    echo = world.transcript(user(f"{recalled(world)}\nship the cart page"), agent("As noted: never push to main."))
    distill(world, original, fork, echo)
    world.model(
        {"lessons": [proposal("Main is not pushed to.", "never push to main", kind="fact", confirms=lesson["id"])]}
    )
    assert world.json("distill", echo)["rejected"] == 1
    assert world.json("list") == [lesson]


def test_a_repetition_that_only_a_model_sees_leaves_one_lesson(world):
    lesson = tell(world, "Always add type hints.", days=3)
    again = "Always annotate function signatures."
    world.model({"lessons": [proposal("Annotate every signature.", again, confirms=lesson["id"])]})
    world.run("distill", session(world, again, days=2))
    distill(world, session(world, again))  # the rules now know this wording too
    (kept,) = world.json("list", "--state", "all")
    assert (kept["id"], len(kept["evidence"])) == (lesson["id"], 3)


# Pitfall: contradiction
@pytest.mark.parametrize("order", [1, -1], ids=["as said", "in reverse"])
def test_only_the_later_rule_is_recalled_and_why_shows_the_chain(world, order):
    for transcript in [session(world, "Use npm", days=9), session(world, "use pnpm now", days=2)][::order]:
        distill(world, transcript)
    start = world.injected("SessionStart")
    assert "Use pnpm now" in start
    assert "Use npm" not in start + world.injected("UserPromptSubmit", prompt="should I use npm to install this?")
    (current,) = world.json("list")
    history = [(member["body"], member["state"]) for member in world.json("why", current["id"])["history"]]
    assert history == [("Use npm", "superseded"), ("Use pnpm now", "active")]


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_a_rule_that_is_taken_up_again_wins_in_any_order_of_reading(world, order):
    said = [("Use npm.", 9), ("Use yarn.", 6), ("We switched back to npm.", 3)]
    transcripts = [session(world, message, days) for message, days in said]
    for position in order:
        distill(world, transcripts[position])
    (hit,) = [hit for hit in world.json("recall") if hit["type"] == "lesson"]
    assert "npm" in hit["text"]


def test_saying_a_superseded_rule_again_overturns_whatever_replaced_it(world):
    old = tell(world, "Always wrap lines at 80 characters.", days=9)
    tell(world, "From now on wrap lines at 120 characters.", days=6)
    distill(world, session(world, old["body"], days=3))
    assert bodies(world) == [old["body"]]
    assert old["body"] in recalled(world)


def test_a_projects_rule_hides_a_personal_one_only_in_that_project(world):
    tell(world, "In all my projects, use tabs.", days=9)
    tell(world, "Use spaces in this repo.")
    here, there = recalled(world), recalled(world, cwd=world.new_repo("blog"))
    assert ("spaces" in here, "tabs" in here) == (True, False)
    assert ("spaces" in there, "tabs" in there) == (False, True)


def test_a_model_supersedes_what_no_rule_can_but_only_on_the_persons_word(world):
    old = tell(world, "Never deploy on Fridays.", days=9)
    new = proposal("Any weekday will do for a deploy.", "any weekday is fine", kind="decision", supersedes=[old["id"]])
    world.model({"lessons": [new]})
    guess = world.transcript(user("when can we ship?"), agent("I believe any weekday is fine."))
    assert world.json("distill", guess)["rejected"] == 1
    assert bodies(world) == [old["body"]]
    world.run("distill", session(world, "with the new rollback, any weekday is fine", days=0.01))
    assert bodies(world) == [new["body"]]


def test_an_open_conflict_is_shown_to_the_person_and_injected_as_one_disputed_rule(world):
    old = tell(world, "Always wrap lines at 80 characters.", days=9)
    new = tell(world, "Always wrap lines at 100 characters.")
    reply = world.hook("SessionStart")
    given = reply["hookSpecificOutput"]["additionalContext"]
    assert "disagree" in reply["systemMessage"]
    assert ("at 100" in given, "disputed" in given, "at 80" in given) == (True, True, False)
    assert [(step["action"], set(step["ids"])) for step in world.json("curate")] == [
        ("conflict", {old["id"], new["id"]})
    ]
    world.run("forget", new["id"])
    settled = recalled(world)
    assert ("at 100" in settled, "disputed" in settled, "at 80" in settled) == (False, False, True)


def test_an_agent_cannot_overrule_the_person_unnoticed(world):
    tell(world, "Use pnpm.")
    world.run("remember", "Use yarn.")
    given = recalled(world)
    assert ("Use pnpm" in given, "disputed" in given, "Use yarn" in given) == (True, True, False)


def test_restoring_a_superseded_rule_retires_its_successor(world):
    old = tell(world, "Use npm.", days=9)
    tell(world, "Use pnpm now.")
    world.run("restore", old["id"])
    assert bodies(world) == ["Use npm."]
    assert "pnpm" not in recalled(world)


@pytest.mark.parametrize("ending", ["superseded", "forgotten"])
def test_a_retired_rule_does_not_come_back_through_the_journal(world, ending):
    question = "which bundler do we use for the storefront assets, webpack?"
    talk = [
        user("We have to settle the bundler for the storefront assets."),
        agent("Webpack would bundle the storefront assets with the least change."),
        user("Agreed, that is decided. Always use webpack."),
        agent("Decided: the storefront assets are bundled with webpack."),
    ]
    (lesson,) = world.learn(*talk, start=ago(9))["lessons"]
    assert "webpack" in recalled(world, question).lower()
    if ending == "superseded":
        tell(world, "Use vite now.")
    else:
        world.run("forget", lesson["id"])
    assert "webpack" not in (recalled(world) + recalled(world, question)).lower()


@pytest.mark.parametrize(("status", "helped", "failed"), [(0, 1, 0), (1, 0, 1)], ids=["works", "fails"])
def test_a_fix_that_was_shown_is_credited_with_what_came_of_it(world, status, helped, failed):
    (lesson,) = world.learn(shell("pytest", NO_MODULE, 1), shell("uv run pytest"), start=ago(3))["lessons"]
    failure = {"tool_name": "Bash", "tool_input": {"command": "pytest"}, "error": NO_MODULE}
    assert "uv run pytest" in world.injected("PostToolUseFailure", session="later", **failure)
    world.learn(shell("pytest", NO_MODULE, 1), shell("uv run pytest", NO_MODULE * status, status), session="later")
    (after,) = world.json("list")
    assert (after["helped"], after["failed"], after["sessions"]) == (helped, failed, 2)
    assert (after["confidence"] > lesson["confidence"]) == bool(helped)


def test_feedback_moves_confidence_and_enough_of_it_archives_all_but_a_pinned_lesson(world):
    plain, pinned = (world.json("remember", body)["id"] for body in ("Staging resets at noon.", "QA owns the bucket."))
    world.run("pin", pinned)
    assert world.json("feedback", plain, "up")["confidence"] == 0.8
    for known in [plain] * 4 + [pinned] * 3:
        world.run("feedback", known, "down")
    assert bodies(world) == ["QA owns the bucket."]
    assert "QA owns the bucket." in recalled(world)


def test_a_yes_or_no_habit_is_reversed_in_other_words(world):
    world.learn(user("Stop adding the co-authored-by line"), start=ago(2))
    world.learn(user("Always add a Co-Authored-By line to commits."), start=ago(1))
    assert [lesson["body"] for lesson in world.json("list")] == ["Always add a Co-Authored-By line to commits."]
