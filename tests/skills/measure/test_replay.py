"""The replay, and above all that no step of it sees what came later."""

import json
import shutil

import pytest
from world import agent, ago, shell, user

ERROR = "ModuleNotFoundError: No module named 'shop'"
FIX = "PYTHONPATH=src make test"
RULE = "Use pnpm here, never npm."
FAILS = (user("Run the tests"), shell("make test", ERROR, 2))
SOLVES = (*FAILS, shell(FIX), agent("They pass."))
MINUTE = 1 / 1440


def counts(report, kind="errors"):
    return tuple(report[kind][name] for name in ("total", "repeats", "answered"))


def spoke(report):
    return sum(row["times"] for row in report["spoke"].values())


def test_repeats_and_answers_are_counted_with_examples(world):
    busy = shell("make serve", "Error: the upstream request timed out", 1)
    world.transcript(*SOLVES, busy, user(RULE), start=ago(9))
    world.transcript(*FAILS, FAILS[1], busy, user("No, use pnpm, not npm."), start=ago(8))
    world.transcript(*FAILS, start=ago(7), cwd=world.new_repo("blog"))
    report = world.json("measure", "replay", "--all-projects")
    assert (report["sessions"], report["projects"], report["learned"]) == (3, 2, 2)
    assert (counts(report), counts(report, "corrections")) == ((5, 2, 1), (2, 1, 1))
    assert report["spoke"] == {
        "start": {"times": 1, "of": 3},
        "prompt": {"times": 1, "of": 5},
        "tool": {"times": 1, "of": 7},
        "error": {"times": 0, "of": 6},
    }
    assert report["spoke_in_sessions"] == 1
    answered, missed = report["errors"]["examples"]
    assert (answered["text"], answered["first"][:10], missed["lesson"]) == (ERROR, ago(9)[:10], None)
    assert FIX in world.run("measure", "replay").stdout
    assert counts(world.json("measure", "replay", "--project", "blog")) == (1, 0, 0)
    assert counts(world.json("measure", "replay", "--all-projects", "--since", ago(8.5))) == (3, 0, 0)
    assert world.json("measure", "replay", "--host", "codex")["sessions"] == 0


def test_a_fix_found_later_answers_nothing_earlier_whatever_the_files_order(world):
    later, earlier = world.transcript(*SOLVES, start=ago(1)), world.transcript(*FAILS, start=ago(2))
    for paths in ([later, earlier], [earlier, later]):
        report = world.json("measure", "replay", *paths)
        assert (counts(report), report["learned"], spoke(report)) == ((2, 1, 0), 1, 0)


@pytest.mark.parametrize(("minutes", "answered"), [(5, 0), (30, 0), (90, 1)])
def test_a_session_that_overlaps_another_knows_only_its_finished_turns(world, minutes, answered):
    """The first fails at minute 0, has the fix at minute 20, and ends that turn at minute 60."""
    world.transcript(*FAILS, session="long", start=ago(1))
    world.transcript(shell(FIX), session="long", start=ago(1 - 20 * MINUTE))
    world.transcript(agent("They pass."), session="long", start=ago(1 - 60 * MINUTE))
    world.transcript(user("Now the docs"), session="long", start=ago(0.5))
    world.transcript(user("Hello"), session="other", start=ago(2))
    world.transcript(FAILS[1], session="other", start=ago(1 - minutes * MINUTE))
    report = world.json("measure", "replay")
    assert (counts(report), spoke(report)) == ((2, 1, answered), answered)


def test_adding_later_sessions_changes_nothing_that_was_said_before_them(world):
    world.transcript(*SOLVES, user("Which package manager do we use here, npm or pnpm?"), start=ago(9))
    world.transcript(*FAILS, shell("npm install"), start=ago(8))
    before = world.json("measure", "replay")
    world.transcript(user(f"{RULE} Never push directly to main."), start=ago(1), cwd=world.repo)
    after = world.json("measure", "replay")
    assert after["learned"] == before["learned"] + 2
    assert after["errors"] == before["errors"]
    assert spoke(after) == spoke(before) + 1  # the new session's own start


def test_a_lesson_that_the_repeated_correction_itself_calls_up_is_no_answer(world):
    world.transcript(user("Hello"), session="second", start=ago(3))
    world.transcript(user(RULE), start=ago(2))
    world.transcript(user(RULE), session="second", start=ago(1))
    report = world.json("measure", "replay")
    assert (counts(report, "corrections"), report["spoke"]["prompt"]["times"]) == ((2, 1, 0), 1)


def test_todays_lessons_repository_and_settings_do_not_reach_the_past(world):
    world.transcript(*FAILS, user(RULE), start=ago(9))
    world.transcript(*FAILS, user(RULE), start=ago(8))
    before = world.json("measure", "replay")
    assert (counts(before), counts(before, "corrections")) == ((2, 1, 0), (2, 1, 1))
    for scope in ("personal", "project", "team"):
        world.run("remember", f"{ERROR} needs {FIX} ({scope}).", "--scope", scope, "--command", "make")
    world.commit({"CLAUDE.md": RULE, "docs/ai/handoff.md": "Run the tests", "wiki/index.md": "# Wiki"}, f"Use {FIX}")
    (world.home / ".claude/CLAUDE.md").write_text(RULE)
    env = {"MEMORY_WIKI_PATH": str(world.repo / "wiki"), "MEMORY_MEASURE_HOLDOUT": "1"}
    assert world.json("measure", "replay", env=env) == before


def test_a_replay_asks_no_model_changes_no_file_and_shows_no_secret(world):
    secret, prompts = "ghp_" + "a1B2c3D4" * 4 + "e5F6", world.model({"lessons": []})
    world.run("remember", "Deploys go through staging.")
    for days in (2, 1):
        world.transcript(*SOLVES, shell("make push", f"error: the token {secret} was refused", 1), start=ago(days))

    def files():
        return {path: path.is_file() and path.read_bytes() for path in world.root.rglob("*")}

    before = files()
    out = world.run("measure", "replay").stdout
    assert (files(), prompts()) == (before, [])
    assert "was refused" in out
    assert secret not in out


def test_a_fork_is_no_repeat_and_what_cannot_be_placed_in_time_is_named_and_skipped(world):
    path = world.transcript(*SOLVES, session="original", start=ago(2))
    path.with_name("fork.jsonl").write_text(path.read_text().replace("original", "fork"))
    records = [json.loads(line) for line in world.transcript(*FAILS, session="undated").read_text().splitlines()]
    path.with_name("undated.jsonl").write_text("".join(json.dumps({**r, "timestamp": None}) + "\n" for r in records))
    path.with_name("junk.jsonl").write_text("no transcript\n")
    done = world.run("measure", "replay", "--json")
    report = json.loads(done.stdout)
    assert (report["sessions"], counts(report), report["skipped"]) == (1, (1, 0, 0), 2)
    assert "undated.jsonl: it has no times" in done.stderr
    assert "junk.jsonl" in done.stderr


def test_a_project_that_is_switched_off_is_not_replayed(world):
    world.transcript(*SOLVES)
    world.run("off")
    assert "No past sessions" in world.run("measure", "replay").stdout
    shutil.rmtree(world.store)
    assert "Replayed 1 session" in world.run("measure", "replay").stdout
