"""The report. Expected values are worked out in the comments, from the definitions in docs/measure.md."""

import json
import shutil
import time

import pytest
from measure_sim import DAY, Home
from world import agent, ago, shell, user

import memory

ALL = "--all-projects"
MODULE = "ModuleNotFoundError: No module named 'shop'"
PORT = "Error: listen on port {} failed: address already in use"
FIX = "PYTHONPATH=src make test"
ASK, DONE = ("person", "Fix the totals"), ("agent", "Done.")


def days_ago(days):
    return time.time() - days * DAY


@pytest.fixture
def small(world):
    """Six sessions in two projects, and twelve lessons, of which one is archived.

    a  shop  claude  20 days ago  meets MODULE and fixes it; states the pnpm rule
    b  shop  codex   10           MODULE twice, is given the fix and runs it; PORT, which is left failing
    c  blog  claude   9           MODULE, which is new to this project; ends on a prompt
    d  shop  claude   3           is given the pnpm rule, and has to be told again; its subagent meets PORT
    e  shop  codex    2           is given the pnpm rule and runs pnpm; a failed `cat`; a new rule
    f  shop  claude   running     only talks
    """
    home = Home()
    shop, blog = home.project("shop"), home.project("blog")
    failed, fixed = ("command", "make test", MODULE), ("command", FIX)
    home.journal(shop, "claude", "a", days_ago(20), [ASK, failed, fixed, ("person", "Use pnpm here, never npm."), DONE])
    busy = ("command", "make serve", PORT.format(3000))
    home.journal(shop, "codex", "b", days_ago(10), [ASK, failed, failed, fixed, busy, DONE])
    home.journal(blog, "claude", "c", days_ago(9), [ASK, failed, fixed, ("person", "Leave it")])
    again = ("person", "No, use pnpm, not npm.")
    home.journal(shop, "claude", "d", days_ago(3), [ASK, ("command", "npm install"), again, DONE])
    home.journal(shop, "claude", "d", days_ago(3) + 10, [("command", "make dev", PORT.format(8080))], agent="x")
    looked = ("command", "cat nope", "cat: nope: No such file or directory")
    rule = ("person", "Never push directly to main.")
    home.journal(shop, "codex", "e", days_ago(2), [ASK, looked, ("command", "pnpm install"), rule, DONE])
    home.journal(shop, "claude", "f", time.time() - 60, [ASK])

    fix = home.lesson(shop, days_ago(20), "Set the path.", MODULE, "tool", "a", errors=[MODULE], fix=[FIX])
    pnpm = home.lesson(shop, days_ago(20), "Use pnpm here, never npm.", session="a", kind="preference")
    for number in range(8):
        home.lesson(shop, days_ago(90), f"Old fact {number}.")
    home.lesson(blog, days_ago(9), "Posts are in Markdown.", session="c")
    home.lesson(shop, days_ago(2), "A mistake.", session="e", state="archived")

    def place(session, host):
        return {"session": session, "host": host, "project": shop.key}

    home.inject(place("b", "codex"), days_ago(10) + 21, "error", [fix], 400)
    home.inject(place("d", "claude"), days_ago(3), "start", [pnpm, fix], 1000)
    home.inject(place("e", "codex"), days_ago(2), "start", [pnpm], 1000)
    for milliseconds in range(1, 21):
        home.note("hook", days_ago(2), **place("e", "codex"), moment="tool", ms=milliseconds)
    home.note("hook", days_ago(10), **place("b", "codex"), moment="tool", ms=900)
    home.note("guard", days_ago(2), **place("e", "codex"), id=pnpm.id)
    for call, done in (("1", {"tokens": 1000, "cost": 0.25}), ("2", {"tokens": 2000, "cost": None}), ("3", None)):
        home.note("model", days_ago(3), call=call, purpose="distill", host="claude", tokens=9000)
        if done:
            home.note("model_done", days_ago(3), call=call, purpose="distill", host="claude", ok=True, **done)
    home.save()
    return world


def values(part):
    return {key: reading["value"] for key, reading in part["metrics"].items()}


def fresh(*ages):
    return sum(0.5 ** (age / 90) for age in ages) / len(ages)


def near(expected):
    return pytest.approx(expected, abs=0.001)


def test_each_metric_equals_the_value_worked_out_from_its_definition(small):
    report = small.json("measure", ALL)
    assert report["sessions"] == 6
    assert values(report) == near({
        "knowledge_velocity": 12 / 90,
        "knowledge_coverage": 1 / 2,  # shop has ten active lessons, and blog one
        "hit_rate": 2 / 3,  # b and e, of b, d and e
        "error_recurrence": 2 / 3,  # shop's MODULE and PORT, and not blog's MODULE
        "task_completion": 3 / 5,  # a, d and e; f has not ended
        "first_try_success": 1 / 5,  # e; f ran nothing
        "knowledge_age": fresh(20, 20, 9, *[90] * 8),
        "repeated_corrections": 1 / 3,  # d's
    })  # fmt: skip
    assert {key: list(reading["counts"].values()) for key, reading in report["metrics"].items()} == {
        "knowledge_velocity": [12, 90, 12],
        "knowledge_coverage": [1, 2],
        "hit_rate": [2, 3, 2, 4],
        "error_recurrence": [2, 3],
        "task_completion": [3, 5],
        "first_try_success": [1, 5, 6, 11],
        "knowledge_age": [11, 90],
        "repeated_corrections": [1, 3],
    }
    assert all(reading["definition"] for reading in report["metrics"].values())


def test_cost_counts_each_call_once_and_an_unanswered_one_as_reserved(small):
    report = small.json("measure", ALL)
    assert report["cost"] == {
        "model_calls": 3,
        "model_tokens": 1000 + 2000 + 9000,
        "priced_calls": 1,
        "model_usd": 0.25,
        "injections": {"error": 1, "start": 2},
        "injected_bytes": 2400,
        "injected_sessions": 3,
        "tokens_per_session": 200,
        "guarded_commands": 1,
    }
    assert report["hooks"] == {"calls": 20, "median_ms": 10, "p95_ms": 19}  # the slow one is older than a week


def test_since_narrows_the_period_and_still_knows_what_came_before_it(small):
    report = small.json("measure", ALL, "--since", "5d")
    assert report["sessions"] == 3
    assert values(report) == near({
        "knowledge_velocity": 1 / 5, "knowledge_coverage": 1, "hit_rate": 1 / 2, "error_recurrence": 1,
        "task_completion": 1, "first_try_success": 1 / 2, "knowledge_age": fresh(20, 20, 9, *[90] * 8),
        "repeated_corrections": 1 / 2,
    })  # fmt: skip
    assert [week["sessions"] for week in report["weeks"]] == [3]
    assert small.json("measure", ALL, "--since", time.strftime("%d %B %Y", time.gmtime(days_ago(5))))["sessions"] == 3


def test_a_trend_sets_the_last_seven_days_against_the_seven_before(small):
    report = small.json("measure", ALL)
    trends = {key: reading["trend"] for key, reading in report["metrics"].items()}
    assert trends["error_recurrence"] == near({"previous": 1 / 3, "current": 1, "change": 2 / 3, "verdict": None})
    assert trends["knowledge_age"]["previous"] == near(fresh(13, 13, 2, *[83] * 8))
    assert trends["repeated_corrections"] == {"previous": None, "current": 0.5, "change": None, "verdict": None}
    weeks = [(week["sessions"], week["sessions_with_repeat"]) for week in report["weeks"]]
    assert weeks == [(1, 0), (2, 1), (3, 1)]


def test_a_trend_is_called_better_or_worse_only_beyond_chance(world):
    home = Home()
    shop = home.project("shop")
    for number in range(12):
        home.journal(shop, "claude", f"old{number}", days_ago(9) + number, [ASK, ("command", "make", MODULE), DONE])
        home.journal(shop, "claude", f"new{number}", days_ago(2) + number, [ASK, ("command", "make")])
    home.journal(shop, "claude", "odd", days_ago(9), [ASK, ("command", "make"), DONE])
    verdicts = {key: reading["trend"]["verdict"] for key, reading in world.json("measure", ALL)["metrics"].items()}
    assert (verdicts["first_try_success"], verdicts["task_completion"]) == ("better", None)


def test_projects_and_hosts_have_their_own_figures_and_filters_agree_with_them(small):
    report = small.json("measure", ALL)
    parts = {part["name"]: part for part in report["projects"] + report["hosts"]}
    assert {name: part["sessions"] for name, part in parts.items()} == {"shop": 5, "blog": 1, "claude": 4, "codex": 2}
    assert values(parts["blog"]) == near({
        "knowledge_velocity": 1 / 9, "knowledge_coverage": 0, "hit_rate": None, "error_recurrence": 0,
        "task_completion": 0, "first_try_success": 0, "knowledge_age": fresh(9), "repeated_corrections": None,
    })  # fmt: skip
    assert values(parts["codex"]) == near({
        "knowledge_velocity": 1 / 10, "knowledge_coverage": 1, "hit_rate": 1, "error_recurrence": 1 / 2,
        "task_completion": 1 / 2, "first_try_success": 1 / 2, "knowledge_age": None, "repeated_corrections": 0,
    })  # fmt: skip
    assert values(small.json("measure", "--project", "Blog")) == near(values(parts["blog"]))
    codex = small.json("measure", ALL, "--host", "codex")
    assert values(codex) == near(values(parts["codex"]))
    assert codex["cost"]["injected_bytes"] == 1400


def test_what_keeps_returning_is_listed_with_its_lesson_or_the_lack_of_one(small):
    rows = {row["text"]: row["lesson"] and row["lesson"]["text"] for row in small.json("measure", ALL)["returning"]}
    assert rows == {MODULE: "Set the path.", PORT.format(8080): None, "use pnpm, not npm.": "Use pnpm here, never npm."}


@pytest.mark.parametrize("narrowing", [["--project", "shop-0000"], ["--host", "claude", ALL]], ids=" ".join)
def test_a_narrowed_report_still_knows_a_lesson_from_elsewhere(small, narrowing):
    small.run("import", "-", stdin=json.dumps({"body": "Free it.", "errors": [PORT.format(80)], "scope": "personal"}))
    rows = {row["text"]: row["lesson"] for row in small.json("measure", *narrowing)["returning"]}
    assert rows[PORT.format(8080)]["text"] == "Free it."
    assert " ".join(narrowing[:2]).lstrip("-") in small.run("measure", "daily", *narrowing).stdout


def test_terminal_markdown_and_daily_reports_show_the_same_figures(small):
    text = " ".join(small.run("measure", ALL).stdout.split())
    assert "Hit rate 67% 2 of 3 sessions -50 pts" in text
    assert "3 calls, 12,000 tokens, $0.25 for the 1 with a price" in text
    markdown = small.run("measure", ALL, "--markdown").stdout
    assert "**Value:** 67% | **7d trend:** -50 pts\n\n- hit_sessions: 2\n- given_sessions: 3\n" in markdown
    assert [line[3:] for line in markdown.split("\n") if line.startswith("## ") and "_" in line] == list(
        small.json("measure", ALL)["metrics"]
    )
    daily = small.run("measure", "daily", ALL, ago(9)[:10]).stdout
    assert "1 session, 0 with a repeated mistake" in daily
    assert "Posts are in Markdown. (blog)" in daily
    assert "| Hit rate | no data | no session was given a lesson |" in daily
    assert small.json("measure", "daily", ALL, "3d")["cost"]["model_calls"] == 3


def test_with_no_data_there_is_no_number_and_nothing_is_written(world):
    report = world.json("measure")
    assert set(values(report).values()) == {None}
    assert "No data" in world.run("measure").stdout
    assert world.run("measure", "--markdown").stdout.count("**Value:** no data") == 8
    assert world.run("measure", "--html", "-").stdout.count('class="value none">no data') == 8 + 3
    assert not world.store.exists()


@pytest.mark.parametrize(
    ("lesson", "moment", "given_at", "steps", "is_hit"),
    [
        ({"fix": [FIX]}, "error", 1, [("command", "make test", MODULE), ("command", f"cd api && {FIX}")], True),
        ({"fix": [FIX]}, "start", -1, [("command", "make test")], False),  # not the fix
        ({"fix": [FIX]}, "start", -1, [("command", FIX, MODULE)], False),  # it did not work
        ({"fix": [FIX]}, "start", -1, [("command", f"echo {FIX}")], False),
        ({"fix": [FIX]}, "prompt", 10, [("command", FIX), ("command", FIX)], False),  # it knew already
        ({"fix": [FIX]}, "tool", -1, [("command", FIX)], False),  # the call came first, and brought the lesson up
        ({"fix": [FIX]}, "tool", -1, [("command", "make test", MODULE), ("command", FIX)], True),
        ({"fix": ["make db", "make test"]}, "start", -1, [("command", "make test")], False),  # half of it
        ({"body": "Run tests with `make check`, never with `pytest`."}, "start", -1, [("command", "make check")], True),
        ({"body": "Run tests with `make check`, never with `pytest`."}, "start", -1, [("command", "pytest")], False),
        ({"body": "Don't use npm."}, "start", -1, [("command", "npm ci")], False),
        ({"body": "Use git rebase to update."}, "start", -1, [("command", "git merge main")], False),
    ],
)
def test_a_hit_is_advice_that_was_given_and_only_then_acted_on(lesson, moment, given_at, steps, is_hit):
    from memory_measure.history import load

    home, start = Home(), days_ago(1)
    shop = home.project("shop")
    saved = home.lesson(shop, days_ago(5), **{"body": "A fix.", **lesson})
    for session in ("given", "not given"):
        home.journal(shop, "claude", session, start, steps)
    home.inject({"session": "given", "host": "claude", "project": shop.key}, start + given_at, moment, [saved])
    home.save()
    assert {s.id: bool(s.used) for s in load("").sessions} == {"given": is_hit, "not given": False}


def test_the_real_loop_from_error_to_hit(world):
    world.learn(user("Run the tests"), shell("make test", MODULE, 2), shell(FIX), agent("Green."), start=ago(2))
    failure = {"tool_name": "Bash", "tool_input": {"command": "make test"}, "error": f"Exit code 2\n{MODULE}"}
    assert FIX in world.injected("PostToolUseFailure", session="next", **failure)
    assert values(world.json("measure", "--project", "."))["hit_rate"] is None  # no journal yet
    world.learn(shell("make test", MODULE, 2), session="next", start=ago(0.001))
    assert values(world.json("measure"))["hit_rate"] == 0
    world.learn(shell(FIX), session="next", start=ago(0))
    report = world.json("measure")
    assert (values(report)["hit_rate"], values(report)["error_recurrence"]) == (1, 1)


def test_an_upvote_is_a_hit_for_the_session_that_was_last_given_the_lesson(world):
    lesson = world.json("remember", "Keep replies short.", "--kind", "preference")
    for session in ("first", "second"):
        world.learn(user("Hello there"), agent("Hello."), session=session)
        assert "Keep replies short" in world.injected("SessionStart", session=session, source="startup")
    assert values(world.json("measure"))["hit_rate"] == 0
    world.run("feedback", lesson["id"], "up")
    assert values(world.json("measure"))["hit_rate"] == 0.5


@pytest.mark.parametrize("damage", [None, b"\xff{junk", b'{"version": [99], "sessions": {}}', b"[]"])
def test_the_cache_changes_no_figure(small, damage):
    first, cache = values(small.json("measure", ALL)), small.store / "state/measure/sessions.json"
    if damage:
        cache.write_bytes(damage)
    assert values(small.json("measure", ALL)) == near(first)
    assert len(json.loads(cache.read_text())["sessions"]) == 6


def test_a_home_that_cannot_take_the_cache_still_reports(small):
    (small.store / "state").write_text("in the way")
    assert small.json("measure", ALL)["sessions"] == 6


def test_damaged_ledger_lines_are_passed_over(small):
    before, at = small.json("measure", ALL)["cost"], memory.now()
    lines = [
        '{"event": "inject", "at": "2020-01-01T00:0',
        json.dumps({"event": "inject", "at": at, "items": 7}),
        json.dumps({"event": "model_done", "at": at, "call": "9", "host": "claude", "tokens": "many"}),
        json.dumps({"event": "credit", "at": "soon", "id": "x", "outcome": "up"}),
        json.dumps({"event": "from_a_later_version", "at": at}),
    ]
    memory.append_file(memory.home("ledger", f"{at[:10]}.jsonl"), "\n".join(lines) + "\n")
    assert small.json("measure", ALL)["cost"] == before


def test_a_forgotten_session_leaves_the_cache_and_the_saved_dashboards(world):
    error = "Error: the zebrafish service refused the connection"
    for session in ("one", "two"):
        world.learn(user("Start it"), shell("make up", error, 1), session=session)
    world.run("measure", "--html")
    world.run("measure", "maintain")
    state = world.store / "state/measure"
    names = {path.name for path in world.files_holding("zebrafish", state)}
    assert names == {"sessions.json", "dashboard.html", "dashboard.md"}
    for session in ("one", "two"):
        world.run("forget", "--session", session)
    assert world.files_holding("zebrafish", state) == []


def test_a_sessions_text_stays_text_in_the_terminal_and_in_markdown(world):
    home = Home()
    shop, error = home.project("shop"), "error: <img src=x> | [a](b) \x1b]0;title\x07 was not found"
    for session in "ab":
        home.journal(shop, "claude", session, days_ago(1), [("command", "make", error)])
    text = world.run("measure", ALL).stdout
    assert "<img src=x>" in text
    assert text.replace("\n", "").isprintable()
    assert r"\<img src=x\> \| \[a\](b)" in world.run("measure", ALL, "--markdown").stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--since", "01/02/2026"], "YYYY-MM-DD"),
        (["--since", "2999-01-01"], "in the future"),
        (["--project", "nothing"], "no project or folder"),
        (["--host", "vim"], "invalid choice"),
        (["--json", "--markdown"], "not allowed with"),
        (["--html", "README.md"], "ends in .html"),
        (["--html", "--since", "7d"], "name a file"),
        (["dialy"], "no verb 'dialy'"),
        (["daily", "someday"], "YYYY-MM-DD"),
        (["replay", "missing.jsonl"], "No such file"),
    ],
)
def test_bad_input_gets_one_line_that_names_the_cause(world, arguments, cause):
    done = world.run("measure", *arguments, status=2)
    assert cause in done.stderr
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)


def test_real_transcripts_of_every_host_are_counted_alike_by_the_report_and_the_replay(world, data):
    paths = [shutil.copy(path, world.tmp) for path in sorted((data / "transcripts").glob("*-*.json*"))]
    replayed = world.json("measure", "replay", *paths)
    world.run("distill", "--no-model", *paths)
    report = world.json("measure")
    assert {host["name"] for host in report["hosts"]} == {"claude", "codex", "gemini"}
    assert replayed["sessions"] == report["sessions"]
    assert replayed["errors"]["total"] == report["metrics"]["error_recurrence"]["counts"]["unique_errors"] > 0


@pytest.fixture
def past(world):
    """Five sessions in which a lesson saw a wall that no exit code shows. Only the last had the hooks."""
    home, names = Home(), "abcde"
    shop = home.project("shop")
    for age, session in zip((40, 30, 20, 10, 1), names):
        home.journal(shop, "claude", session, days_ago(age), [ASK, ("command", "ls *.rs | head"), DONE])
    wall = {"errors": ["zsh: no matches found: *.rs"], "origin": "rule", "kind": "pitfall"}
    marks = [memory.session_mark(session) for session in names]
    home.lesson(shop, days_ago(40), "Quote globs.", by="tool", session="a", seen_in=marks, **wall)
    home.note("session", days_ago(1) + 5, session="e", host="claude", project=shop.key, held_out=False, holdout=0)
    return home


def test_old_history_fills_the_report_and_is_called_the_baseline(past, world):
    report = world.json("measure", ALL)
    assert (report["memory_on"], report["before_memory"]) == (None, {"sessions": 5, "sessions_with_repeat": 4})
    assert [(row["text"], row["repeats"], row["before_memory"]) for row in report["returning"]] == [
        ("Quote globs.", 4, 4)
    ]
    assert sum(week["sessions_with_repeat"] for week in report["weeks"]) == 4
    for form in ([], ["--markdown"], ["--html", "-"]):
        assert "from before the memory was on" in world.run("measure", ALL, *form).stdout


def test_sessions_with_the_memory_are_told_from_those_before_it(past, world):
    past.save()
    report = world.json("measure", ALL)
    assert (report["before_memory"]["sessions"], report["with_memory"]["sessions"]) == (4, 1)
    assert (report["returning"][0]["repeats"], report["returning"][0]["before_memory"]) == (4, 3)
    assert report["weeks"][-1]["sessions_before_memory"] == 0
    assert "shows no cause" in " ".join(world.run("measure", ALL).stdout.split())


def test_a_repeat_that_a_journal_and_a_lesson_both_show_counts_once(world):
    for age in (3, 2, 1):
        world.learn(user("Run the tests"), shell("make test", MODULE, 2), shell(FIX), agent("Green."), start=ago(age))
    assert [(row["repeats"], bool(row["lesson"])) for row in world.json("measure")["returning"]] == [(2, True)]
