"""`review`, key by key on a real terminal, and as a list for an agent."""

import json
import signal

import pytest
from keyboard import Terminal
from world import ago, user

ASKS = "q quit > "
PNPM = "Always use pnpm, not npm."
TABS = "Always indent with tabs."


def say(world, text, times=1, **details):
    for day in range(times):
        world.learn(user(text), start=ago(9 - day), **details)


def lessons(world, state="all"):
    return {lesson["body"]: lesson for lesson in world.json("list", "--state", state)}


def files(world):
    paths = [*world.store.glob("**/lessons/*"), *world.repo.glob(".memory/lessons/*"), *world.repo.glob("*.md")]
    guards = [path for path in world.store.glob("guards.json") if json.loads(path.read_text())["guards"]]
    return {path: path.read_bytes() for path in [*paths, *guards]}


def review(world, *keys, arguments=(), env=None, status=0):
    """The screen after some keys. Each follows the usual prompt, unless it comes in a pair with another."""
    with Terminal(world, [*world.memory, "review", *arguments], env) as terminal:
        for key in keys:
            prompt, typed = key if isinstance(key, tuple) else (ASKS, key)
            terminal.until(prompt)
            terminal.type(typed)
        assert terminal.finish() == status
        return terminal.screen


END = ("any other key ends > ", "q")
UNDO_AT_END = (END[0], "u")
CHOICES = {
    "keep": ["k"],
    "drop": ["d"],
    "widen": ["w"],
    "share": ["s", ("goes back > ", "t")],
    "instruct": ["s", ("goes back > ", "a")],
    "guard": ["g", ("Enter for `npm`): ", "\n")],
}
HAS_HAPPENED = {
    "keep": lambda world: lessons(world)[PNPM]["reviewed"],
    "drop": lambda world: lessons(world)[PNPM]["state"] == "archived",
    "widen": lambda world: lessons(world)[PNPM]["scope"] == "personal",
    "share": lambda world: lessons(world)[PNPM]["scope"] == "team",
    "instruct": lambda world: PNPM in (world.repo / "AGENTS.md").read_text(),
    "guard": lambda world: [guard["prefix"] for guard in world.json("guard")] == ["npm"],
}


def candidate(world):
    say(world, "make meaningful commits", times=3)
    (found,) = world.json("list", "--state", "candidate")
    return found


def conflict(world):
    world.learn(user("Always wrap lines at 80."), start=ago(3))
    world.learn(user("Always wrap lines at 100."), start=ago(2))


def editor(world, source):
    return {"EDITOR": str(world.program("editor", f"import sys\n{source}"))}


@pytest.mark.parametrize("choice", CHOICES)
def test_a_key_makes_its_change_and_the_lesson_does_not_come_again(world, choice):
    say(world, PNPM)
    assert "Nothing is left to review." in review(world, *CHOICES[choice], END)
    assert HAS_HAPPENED[choice](world)
    assert "Nothing waits" in review(world)


@pytest.mark.parametrize("choice", CHOICES)
def test_undo_takes_all_of_a_decision_back_and_asks_again(world, choice):
    say(world, PNPM)
    before = files(world)
    screen = review(world, *CHOICES[choice], UNDO_AT_END, "q")
    assert files(world) == before
    assert screen.count("[1/1]") == 2 and "Nothing was changed. 1 left" in screen


@pytest.mark.parametrize("choice", CHOICES)
def test_a_listed_command_runs_as_it_is_with_no_terminal(world, choice):
    say(world, PNPM)
    (row,) = world.json("review")
    assert row["choices"][choice] in world.run("review").stdout
    world.execute(["sh", "-c", row["choices"][choice]])
    assert HAS_HAPPENED[choice](world) and world.json("review") == []


def test_the_most_repeated_comes_first_with_its_count_and_quotes(world):
    say(world, PNPM, times=2)
    say(world, TABS)
    candidate(world)
    first, second, third = review(world, "n", " ", "n").split("\n[")[1:]
    assert "candidate" in first and "said in 3 sessions" in first and '"make meaningful commits" (you, ' in first
    assert PNPM in second and "said in 2 sessions" in second
    assert TABS in third and "Nothing was changed. 3 left" in third


@pytest.mark.parametrize("keys", [["k"], ["w"], CHOICES["share"]])
def test_a_candidate_becomes_a_lesson_that_agents_are_given(world, keys):
    candidate(world)
    assert "meaningful" not in world.injected("SessionStart")
    review(world, *keys, END)
    assert "meaningful" in world.injected("SessionStart")


def test_edit_opens_the_editor_and_a_candidate_is_then_shown_in_its_new_words(world):
    candidate(world)
    env = editor(world, "open(sys.argv[1], 'w').write('Keep each commit to one change.')")
    screen = review(world, "e", "k", END, env=env)
    assert "Keep each commit to one change." in screen.split("[1/1]")[2] and "1 kept, 1 edited." in screen
    assert list(lessons(world, "active")) == ["Keep each commit to one change."]


@pytest.mark.parametrize(("source", "said"), [("sys.exit(3)", "exited 3"), ("", "No change")])
def test_an_edit_that_comes_to_nothing_leaves_undo_nothing_to_take(world, source, said):
    say(world, PNPM)
    world.run("remember", "The staging server is in Dublin.")
    world.run("pin", lessons(world)["The staging server is in Dublin."]["id"])
    before = files(world)
    screen = review(world, "e", "u", "q", env=editor(world, source))
    assert said in screen and "Nothing has been changed in this review." in screen
    assert files(world) == before


def test_a_refused_guard_does_not_keep_the_candidate_either(world):
    candidate(world)
    before = files(world)
    screen = review(world, "g", ("): ", "git push*\n"), "g", ("Enter goes back): ", "\n"), "q")
    assert "a prefix is whole words" in screen and files(world) == before


def test_a_typed_prefix_is_guarded(world):
    say(world, PNPM)
    review(world, "g", ("): ", "npm install\n"), END)
    assert [guard["prefix"] for guard in world.json("guard")] == ["npm install"]


@pytest.mark.parametrize(("key", "stays"), [("k", "100"), ("d", "80")])
def test_a_conflict_is_shown_once_as_a_pair_and_one_key_ends_it(world, key, stays):
    conflict(world)
    (row,) = world.json("review")
    assert row["reason"] == "conflict" and len(row["rivals"]) == 1
    screen = review(world, key, END)
    assert screen.index("at 100") < screen.index("disagrees with") < screen.index("at 80")
    assert list(lessons(world, "active")) == [f"Always wrap lines at {stays}."]
    assert "Nothing is left" in screen


def test_other_keys_arrows_and_pasted_text_decide_nothing(world):
    say(world, PNPM)
    before = files(world)
    review(world, "x", "\x1b[D", "\n", "kd", "é", "s", ("goes back > ", "\x1b"), "q")
    assert files(world) == before


@pytest.mark.parametrize(("key", "status"), [("q", 0), ("\x04", 0), ("\x03", 130)])
def test_leaving_early_restores_the_terminal_and_says_what_was_done(world, key, status):
    say(world, PNPM, times=2)
    say(world, TABS)
    assert "1 dropped. 1 left for the next `review`." in review(world, "d", key, status=status)


@pytest.mark.parametrize(("key", "status"), [("\x04", 0), ("\x03", 130)])
def test_leaving_at_the_guards_question_changes_nothing(world, key, status):
    say(world, PNPM)
    assert "Nothing was changed. 1 left" in review(world, "g", ("): ", key), status=status)


def test_being_told_to_end_restores_the_terminal(world):
    say(world, PNPM)
    with Terminal(world, [*world.memory, "review"]) as terminal:
        terminal.until(ASKS)
        terminal.process.send_signal(signal.SIGTERM)
        assert terminal.finish() == 143


def test_undo_leaves_a_change_that_was_made_elsewhere_meanwhile(world):
    say(world, PNPM, times=2)
    say(world, TABS)
    with Terminal(world, [*world.memory, "review"]) as terminal:
        terminal.until(ASKS)
        terminal.type("d")
        terminal.until(ASKS)
        world.run("pin", lessons(world)[TABS]["id"])
        terminal.type("u")
        terminal.until("can no longer be undone")
    assert lessons(world)[TABS]["pinned"]


def test_stored_text_cannot_steer_the_terminal(world):
    say(world, PNPM)
    path = next(world.store.glob("projects/*/lessons/*.md"))
    path.write_text(path.read_text().replace('"quote": "', '"quote": "' + json.dumps("\x1b[2J\x9b0m\u202e\x07")[1:-1]))
    for screen in (review(world, "q"), world.run("review").stdout):
        assert "[2J" in screen and not set(screen) & set("\x1b\x9b\u202e\x07")


def test_what_the_person_wrote_or_pinned_does_not_wait_but_an_agents_note_does(world):
    say(world, PNPM)
    world.run("pin", lessons(world)[PNPM]["id"])
    with Terminal(world, [*world.memory, "remember", "Invoices are numbered by year."]) as terminal:
        assert terminal.finish() == 0
    world.run("import", "-", stdin='{"body": "The staging server is in Dublin."}')
    world.run("remember", "Prices are kept in cents.")
    assert [row["body"] for row in world.json("review")] == ["Prices are kept in cents."]


def test_an_agents_rewording_does_not_take_a_lesson_out_of_the_review(world):
    say(world, PNPM)
    world.run("edit", lessons(world)[PNPM]["id"], "--text", "Install packages with pnpm.")
    assert [row["body"] for row in world.json("review")] == ["Install packages with pnpm."]
    assert world.json("status")["to_review"] == 1


def test_an_agents_terminal_gets_the_list_and_no_question(world):
    say(world, PNPM)
    assert "the person's to decide" in review(world, env={"CLAUDECODE": "1"})


def test_another_projects_lesson_comes_only_on_request_and_is_shared_there(world):
    other = world.new_repo("depot")
    say(world, PNPM, cwd=other)
    assert world.json("review") == []
    assert world.json("review", "--project", "depot")[0]["choices"]["share"].startswith(f"cd {other} && ")
    review(world, *CHOICES["instruct"], END, arguments=["--all-projects"])
    assert PNPM in (other / "AGENTS.md").read_text() and not (world.repo / "AGENTS.md").exists()


@pytest.mark.parametrize("state", ["new", "imported", "guarded", "expired"])
def test_status_counts_just_the_lessons_that_review_lists(world, state):
    say(world, TABS)
    if state == "imported":
        world.run("import", "-", stdin=json.dumps({"body": "The port is 8080."}))
    else:
        say(world, PNPM)
    if state == "guarded":
        world.run("guard", lessons(world)[PNPM]["id"], "npm", "--yes")
    if state == "expired":
        (path,) = world.store.glob("**/lessons/*pnpm*")
        path.write_text(path.read_text().replace("---\n", "---\nexpires: 2020-01-01\n", 1))
    assert world.json("status")["to_review"] == len(world.json("review")) > 0
