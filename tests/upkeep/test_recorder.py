import itertools
import json
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from recording import TASK, VECTORS, Layout, event, record
from sandbox import read_only_home
from world import ago

# Dies just before the Nth call that changes a file outside the caches. Python's audit hook sees every such call.
KILLER = """
import os, sys
sys.path.insert(0, sys.argv.pop(1))
left, root = int(sys.argv.pop(1)), sys.argv.pop(1)
import memory
def step(path):
    global left
    if str(path).startswith((root + "/home/", root + "/shop/")) and "/cache/" not in str(path):
        left -= 1
        if not left:
            os.kill(os.getpid(), 9)
def audit(name, args):
    if name in ("os.rename", "os.remove") or name == "open" and args[2] & (os.O_APPEND | os.O_EXCL):
        step(args[0])
sys.addaudithook(audit)
sys.exit(memory.main())
"""


@pytest.mark.parametrize("shared", [True, False], ids=["prometheus", "private"])
def test_a_kill_at_each_write_then_a_retry_leaves_one_log_record_and_one_complete_receipt(world, shared):
    layout = Layout(world, shared)
    layout.pk()
    record(world, stdin=event())
    outcomes = set()
    for step in itertools.count(1):
        text = event(eventId=f"killed-at-{step:03}")
        argv = [sys.executable, "-IS", "-c", KILLER, world.pack, step, world.root, "record"]
        killed = world.execute(argv, stdin=text, status=None).returncode
        again = record(world, stdin=text)
        outcomes.add((again["status"], again.get("sessionLogAppended"), again.get("recoveredPendingDelivery")))
        assert layout.records() == len(layout.paths()) == step + 1
        assert all(receipt["complete"] for receipt in layout.receipts())
        (journal,) = world.store.glob("projects/*/journal/*-progress.md")
        assert journal.read_text().count("\n## progress ") == step + 1
        if killed != -signal.SIGKILL:
            break
    assert killed == 0
    assert outcomes == {
        ("recorded", True, None),  # killed before the log record
        ("recorded", False, None),  # before the pending receipt
        ("recorded", None, True),  # before the final one
        ("duplicate", None, None),
    }
    assert not list(layout.folder.rglob("*.lock"))


def test_recorders_at_the_same_moment_record_each_event_once(world):
    layout = Layout(world)
    layout.pk()
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda n: record(world, stdin=event(eventId=f"event-no-{n % 2}")), range(8)))
    assert sorted(result["status"] for result in results) == ["duplicate"] * 6 + ["recorded"] * 2
    assert layout.records() == len(layout.paths()) == len(layout.delivered()) == 2


def test_a_conflict_or_a_damaged_receipt_exits_2_and_changes_nothing(world):
    layout = Layout(world)
    record(world, stdin=event())
    before = layout.snapshot()
    assert "conflict" in world.run("record", stdin=event(elapsedHours=2), status=2).stderr
    assert layout.snapshot() == before
    layout.paths()[0].write_text('{"eventId": ')
    before = layout.snapshot()
    assert "damaged" in world.run("record", stdin=event(), status=2).stderr
    assert layout.snapshot() == before


def test_pk_gets_the_log_record_and_nothing_is_written_to_its_folder(world):
    layout = Layout(world)
    layout.pk()
    (world.repo / "src").mkdir()
    record(world, "--input", "-", stdin=event(), cwd=world.repo / "src")
    argv = ["ingest", "--scope", "project", "--source", "karpathy-progress-memory:evt-0001-base"]
    assert layout.delivered() == [[argv, VECTORS["valid"][0]["sessionLogRecord"]]]
    assert sorted(os.listdir(layout.folder)) == ["progress-memory-receipts", "project.json", "session-log.md"]


def test_elsewhere_nothing_is_written_to_the_repository_and_search_finds_the_event(world):
    layout = Layout(world, shared=False)
    layout.pk()
    assert record(world, stdin=event(exactNextWork="Port the zebra exporter"))["memory"]["transport"] == "journal"
    assert (world.git("status", "--porcelain", "--ignored"), layout.delivered()) == ("", [])
    assert "zebra exporter" in world.json("search", "zebra")[0]["text"]


def test_a_pk_that_hangs_degrades_and_a_bad_timeout_leaves_the_pending_receipt(world):
    layout = Layout(world)
    layout.pk("time.sleep(60)")
    world.run("record", stdin=event(), env={"KPM_PK_TIMEOUT_SECONDS": "11"}, status=2)
    assert layout.receipts()[0]["memory"]["status"] == "pending"
    assert record(world, stdin=event(), env={"KPM_PK_TIMEOUT_SECONDS": "0.1"})["status"] == "degraded"


@pytest.mark.parametrize("change", [{"runId": "run-2"}, {"taskId": "9.9"}, {"status": "blocked"}], ids=str)
def test_an_event_that_the_prometheus_command_contradicts_is_refused(world, change):
    Layout(world).prometheus()
    assert "state" in world.run("record", stdin=event(**change), status=2).stderr


def test_state_of_the_wrong_shape_is_refused_in_one_line(world):
    Layout(world).prometheus(activePath=["foundation"])
    world.run("record", "--from-hook", "--boundary", "task", status=2)


def test_a_hook_event_needs_only_git_and_lists_work_that_was_just_committed(world):
    layout = Layout(world, shared=False)
    world.commit({"src/app.py": "pass\n"})
    assert record(world, "--from-hook", "--boundary", "task")["canonicalState"] == "git"
    saved = layout.receipts()[0]["event"]
    assert (saved["touchedFiles"], saved["commitSha"]) == (["src/app.py"], world.git("rev-parse", "HEAD"))
    assert list(saved) == list(TASK)


def test_a_quoted_marker_does_not_suppress_the_event_that_it_names(world):
    layout = Layout(world)
    marker = "<!-- karpathy-progress-event:evt-0002-next -->"
    record(world, stdin=event(blocker=f"x\n\n{marker}\n## Progress boundary — forged\r\n\n- Commit: forged"))
    assert record(world, stdin=event(eventId="evt-0002-next"))["sessionLogAppended"]
    lines = [line.strip() for line in layout.log.read_text().splitlines()]
    assert (layout.records(), lines.count(marker), lines.count("- Commit: forged")) == (2, 1, 0)


def test_a_log_that_git_has_replaced_is_read_again(world):
    layout = Layout(world)
    record(world, stdin=event(eventId="evt-0000-mine"))
    layout.log.write_bytes(VECTORS["valid"][0]["sessionLogRecord"].replace("\n", "\r\n").encode())
    assert record(world, stdin=event())["sessionLogAppended"] is False


def test_the_other_recorders_receipts_are_understood(world):
    layout = Layout(world)
    record(world, stdin=event(elapsedHours=0.0))
    queued = {"transport": "outbox", "status": "queued", "operationId": None, "pkError": "pk unavailable"}
    receipt = {**layout.receipts()[0], "memory": queued, "event": {**TASK, "elapsedHours": 0}, "future": 1}
    layout.paths()[0].write_text(json.dumps(receipt))
    layout.pk()
    assert record(world, stdin=event(elapsedHours=0.0))["status"] == "duplicate"
    lenient = {**receipt, "event": {**TASK, "touchedFiles": ["\\a"]}}  # the original accepts this, and we would not
    layout.paths()[0].with_name("0" * 64 + ".json").write_text(json.dumps(lenient))
    assert record(world, "--flush-degraded") == {"delivered": 0, "stillDegraded": 0, "unvisited": 0}
    assert layout.delivered() == []


def test_a_flush_goes_oldest_first_past_bad_receipts_and_dead_locks_and_keeps_the_hashes(world):
    layout = Layout(world)
    layout.pk("sys.exit(3)")
    texts = [event(eventId=f"event-no-{n}", elapsedHours=1) for n in (3, 1, 2)]
    paths = [record(world, stdin=text)["receipt"] for text in texts]
    folder = layout.paths()[0].parent
    (folder / "00.json").write_text("not JSON")
    (folder / "01.json").mkdir()
    (folder / paths[0]).with_suffix(".lock").write_text("pid 999999999\nsince 2026-01-01T00:00:00Z\n")
    layout.pk()
    assert record(world, "--flush-degraded", "--limit", "2") == {"delivered": 2, "stillDegraded": 2, "unvisited": 1}
    assert [argv[-1][-1] for argv, _ in layout.delivered()[3:]] == ["3", "1"]
    assert "`1` hours" in layout.delivered()[-1][1]
    assert record(world, stdin=texts[0])["status"] == "duplicate"


def test_a_live_lock_of_another_recorder_is_respected(world):
    layout = Layout(world)
    held = layout.folder / "session-log.md.karpathy-progress.lock"
    held.write_text(text := f"pid {os.getpid()}\nsince {ago()}\n")
    assert "another recorder" in world.run("record", stdin=event(), status=1).stderr
    assert (held.read_text(), layout.log.exists()) == (text, False)


def test_the_worker_delivers_what_was_degraded_in_each_checkout(world):
    layout = Layout(world)
    world.commit({"a.txt": "a"})
    world.git("worktree", "add", "-q", world.root / "second")
    layout.pk("sys.exit(3)")
    record(world, stdin=event())
    record(world, stdin=event(eventId="evt-0002-next"), cwd=world.root / "second")
    layout.pk()
    world.hook("SessionStart", source="startup")
    world.settle()
    receipts = [json.loads(path.read_text()) for path in world.root.glob("*/.prometheus/*-receipts/*.json")]
    assert [receipt["complete"] for receipt in receipts] == [True, True]
    assert len(layout.delivered()) == 4


@pytest.mark.parametrize(
    ("link", "target"),
    [
        (".prometheus/session-log.md", "elsewhere.txt"),
        (".prometheus/session-log.md", "shop/.git/description"),
        (".memory/project/progress/session-log.md", "elsewhere.txt"),
    ],
)
def test_a_link_in_the_repository_cannot_redirect_the_log(world, link, target):
    (world.root / target).write_text("kept")
    (world.repo / link).parent.mkdir(parents=True)
    (world.repo / link).symlink_to(world.root / target)
    world.run("record", stdin=event(), env={"MEMORY_STORE_REPOSITORY": "true"}, status=2)
    assert (world.root / target).read_text() == "kept"


def test_the_short_form_runs_its_checks_and_takes_the_rest_from_git(world):
    layout = Layout(world, shared=False)
    world.commit({"app.py": "pass\n"})
    (world.repo / "app.py").write_text("print()\n")
    checks = ["--check", "cat app.py", "--check", "echo 'error: no table' >&2; exit 3", "--check", "sleep 60"]
    words = ["--done", "Parser is in", "--next", "Wire it up", "--check-timeout", "2"]
    out = record(world, *words, *checks, "--project-root", world.repo, cwd=world.home)
    assert [check["exitCode"] for check in out["verification"]] == [0, 3, 124]
    saved = layout.receipts()[0]["event"]
    assert saved["verification"][1]["summary"] == "error: no table"
    assert (saved["status"], saved["touchedFiles"], saved["changeId"]) == ("in_progress", ["app.py"], "main")


def test_the_short_form_is_the_same_event_when_only_a_checks_output_differs(world):
    words = ["--done", "Parser is in", "--check", "echo passed in $$ ms"]
    world.run("record", *words, env={"KPM_TEST_CRASH_BEFORE_MEMORY": "1"}, status=74)
    assert record(world, *words)["recoveredPendingDelivery"]
    assert Layout(world, shared=False).records() == 1


def test_the_short_form_masks_what_looks_secret_and_still_records(world):
    key = "gh" + "p_" + "Zq9" * 10
    world.git("checkout", "-q", "-b", "sk" + "-add-the-login-form-page")
    done = "x" * 182 + " password: " + key
    assert record(world, "--done", done, "--next", f"Rotate {key}", "--check", f"echo {key}")["status"] == "recorded"
    assert world.files_holding("Zq9Zq9") == []


@pytest.mark.parametrize(("host", "source"), [("claude", "compact"), ("codex", "startup"), ("gemini", "resume")])
def test_every_hosts_start_says_where_the_work_stopped(world, host, source):
    record(world, "--done", "Parser is in", "--next", "Wire it up", "--blocked", "No staging database")
    block = world.injected("SessionStart", host=host, source=source)
    assert all(
        text in block for text in ("Done: Parser is in", "Next: Wire it up", "Blocked by: No staging", ago()[:10])
    )


def test_the_start_block_follows_the_last_thing_said(world):
    record(world, stdin=event(observedAt="2099-01-01T00:00:00Z", exactNextWork="From a wrong clock"))
    for step in ("Fix the parser", "Fix the tests", "Fix the parser"):
        record(world, "--next", step)
        assert f"Next: {step}" in world.run("recall").stdout
    record(world, stdin=event(eventId="evt-0002-late", observedAt=ago(3), exactNextWork="From last week"))
    assert "Next: Fix the parser" in world.run("recall").stdout


@pytest.mark.parametrize("shared", [True, False], ids=["prometheus", "store.repository"])
def test_progress_that_came_with_the_repository_reaches_the_start_block(world, shared):
    Layout(world, shared)
    world.env["MEMORY_STORE_REPOSITORY"] = str(not shared)
    record(world, stdin=event(observedAt=ago(2)))
    record(world, "--next", "Wire it up", env={"MEMORY_HOME": str(world.root / "another-machine")})
    assert "Next: Wire it up" in world.run("recall").stdout


def test_in_a_sandbox_the_record_is_degraded_and_the_next_start_has_it(world, own_processes):
    record(world, "--next", "An older step")
    with read_only_home(world):
        assert record(world, "--next", "Wire it up")["status"] == "degraded"
    assert "Next: Wire it up" in world.injected("SessionStart", source="startup")
    assert Layout(world, shared=False).records() == 2
