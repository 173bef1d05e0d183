"""The recorder against the results of the original. Most run in this process, through the same `main`."""

import json
import os
import re

import pytest
from recording import TASK, VECTORS, Layout, event, named

import memory


@pytest.fixture
def run(world, monkeypatch, capsys):
    """`record`, with the world's environment and nothing else. Gives the exit status, the JSON line and stderr."""
    monkeypatch.chdir(world.repo)

    def call(text=None, *arguments, **variables):
        if text is not None:
            (world.tmp / "event.json").write_bytes(text.encode() if isinstance(text, str) else text)
            arguments = ("--input", str(world.tmp / "event.json"))
        with monkeypatch.context() as patch:
            for name in list(os.environ):
                patch.delenv(name)
            for name, value in {**world.env, **variables}.items():
                patch.setenv(name, value)
            try:
                status = memory.main(["record", *arguments])
            except SystemExit as crash:
                status = crash.code
        out, err = capsys.readouterr()
        return status, json.loads(out) if out else None, err

    return call


def assert_refused(world, result):
    status, out, err = result
    assert (status, out) == (2, None)
    assert re.fullmatch(r"karpathy-progress-memory: [^\n]+\n", err)
    assert not list(world.root.rglob("session-log.md"))


@pytest.mark.parametrize("shared", [True, False], ids=["prometheus", "private"])
@pytest.mark.parametrize("vector", **named(VECTORS["valid"]))
def test_a_valid_event_gives_its_hashes_receipt_name_and_log_record(world, run, vector, shared):
    layout = Layout(world, shared)
    status, out, _ = run(vector["input"])
    assert (status, out["status"]) == (0, "recorded")
    (path,), (receipt,) = layout.paths(), layout.receipts()
    assert (path.name, str(path)) == (vector["receiptName"], out["receipt"])
    assert receipt["eventSha256"] == vector["eventSha256"]
    assert receipt["eventIdentitySha256"] == vector["eventIdentitySha256"]
    assert json.dumps(receipt["event"]) == json.dumps(json.loads(vector["input"]))
    assert layout.log.read_bytes().decode() == vector["sessionLogRecord"]


def test_a_receipt_is_the_originals_byte_for_byte_but_for_its_time_and_the_source_of_state(world, run):
    layout, example = Layout(world), VECTORS["receiptTextExample"]
    layout.pk()
    run(next(vector["input"] for vector in VECTORS["valid"] if vector["name"] == example["of"]))
    (path,), clock = layout.paths(), r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z"
    written = re.sub(r'  "canonicalState": "\w+",\n', "", path.read_text())
    assert re.sub(clock, "", written) == re.sub(clock, "", example["text"])
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("vector", **named(VECTORS["invalid"]))
def test_an_invalid_event_is_refused(world, run, vector):
    assert_refused(world, run(vector["input"]))


SHAPES = {
    "blocker-4001": ["x" * 4001],
    "oversize": [],
    "secret-assignment": [f"{word}{sign}{value}" for word in ("Password", "secret", "api-key", "accesstoken")
                          for sign, value in (("=", "zq"), (" : ", "zq9"), (": ", '"zq"'))],
    "secret-bearer": ["Bearer " + "zq" * 6],
    "secret-pem": ["-----BEGIN " + "RSA PRIVATE KEY-----", "-----begin " + "private key-----"],
    "secret-github": [f"gh{kind}_" + "zq" * 10 for kind in "pousr"],
    "secret-slack": [f"xox{kind}-" + "zq" * 5 for kind in "baprs"],
    "secret-aws": ["AK" + "IA" + "ZQ" * 8],
    "secret-sk": ["sk" + "-" + "zq" * 8],
}  # fmt: skip


@pytest.mark.parametrize("vector", **named(VECTORS["invalidByShape"]))
def test_an_oversized_or_secret_event_is_refused_and_not_echoed(world, run, vector):
    checks = [{"command": "make", "exitCode": 0, "summary": "zq" * 2000}] * 70
    for text in [event(blocker=f"see {value}") for value in SHAPES[vector["name"]]] or [event(verification=checks)]:
        assert_refused(world, result := run(text))
        assert "zq" not in result[2].lower()
        assert result[2].endswith("record again\n") == vector["name"].startswith("secret")


def test_the_bound_is_256000_bytes_of_the_spaced_form(world, run):
    checks = [{"command": "make", "exitCode": 0, "summary": "é" * 2000}] * 63
    room = 256_000 - len(json.dumps({**TASK, "verification": checks, "blocker": ""}, ensure_ascii=False).encode())
    assert_refused(world, run(event(verification=checks, blocker="x" * (room + 1))))
    assert run(event(verification=checks, blocker="x" * room))[0] == 0


ACCEPTED = (
    "harmless-id-taken-for-secret", "harmless-path-taken-for-secret", "date-only", "no-offset", "nullable-keys-absent",
)  # fmt: skip


@pytest.mark.parametrize("vector", **named(VECTORS["quirks"]))
def test_where_the_originals_err_or_differ_an_event_is_recorded_or_cleanly_refused(world, run, vector):
    result = run(vector["input"])
    if vector["name"] in ACCEPTED:
        assert result[1]["status"] == "recorded"
    else:
        assert_refused(world, result)


@pytest.mark.parametrize(
    "text",
    [
        event(blocker='{"pass' + 'word": "zq9-long-one"}'),
        event(touchedFiles=["/zq/private.txt"]),
        event(zq=1),
        event(observedAt="2026-09-21T10:10:12 zq Z"),
        event(observedAt="0001-01-01T00:00:00Z"),
        '{"zq": ' + "[" * 100_000,
    ],
    ids=["quoted-key", "path", "key", "time", "year", "nesting"],
)
def test_a_refusal_names_the_rule_and_never_the_value(world, run, text):
    assert_refused(world, result := run(text))
    assert "zq" not in result[2]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_event_saved_on_windows_is_the_same_event(run, encoding):
    run(event())
    assert run(json.dumps(TASK, indent=2).replace("\n", "\r\n").encode(encoding))[1]["status"] == "duplicate"


@pytest.mark.parametrize("source", ["cli", "projection"])
@pytest.mark.parametrize("case", VECTORS["hookIds"]["cases"])
def test_a_hook_event_has_the_originals_id_from_either_source_of_state(world, run, case, source):
    layout = Layout(world)
    point = {"runId": "run-1", "activePhaseId": "foundation", "change": "add-login", "currentTask": "1.1"}
    point.update(projectId=case["projectId"] if source == "projection" else "older", exactNextCommand="Start 1.2")
    (world.repo / ".kbd-orchestrator/current-waypoint.json").write_text(json.dumps(point))
    (world.repo / ".kbd-orchestrator/project.json").write_text('{"projectId": "another"}')
    if source == "cli":
        layout.prometheus(projectId=case["projectId"])
    _, out, _ = run(None, "--from-hook", "--boundary", case["boundary"], KBD_HOOK_NAME=case["KBD_HOOK_NAME"])
    (receipt,) = layout.receipts()
    assert (out["eventId"], layout.paths()[0].name) == (case["eventId"], case["receiptName"])
    assert receipt["eventIdentitySha256"] == case["eventIdentitySha256"]
    assert out["canonicalState"] == receipt["canonicalState"] == source
    assert receipt["event"]["exactNextWork"] == "Start 1.2"


HOOK = (None, "--from-hook", "--boundary", "task")
SEQUENCES = {
    "replayAndConflict": [
        ([event()], {}), ([event(observedAt="2026-09-22T00:00:00Z")], {}), ([event(exactNextWork="Other")], {}),
    ],
    "crashBeforeDelivery": [([event()], {"KPM_TEST_CRASH_BEFORE_MEMORY": "1"}), ([event()], {})],
    "crashAfterDelivery": [([event()], {"KPM_TEST_CRASH_AFTER_PK": "1"}), ([event()], {})],
    "hookReplay": [(HOOK, {}), (HOOK, {"KBD_TASK_ELAPSED_HOURS": "3"})],
}  # fmt: skip


@pytest.mark.parametrize("name", SEQUENCES)
def test_a_sequence_goes_as_the_originals_does(world, run, name):
    layout = Layout(world)
    layout.prometheus()
    layout.pk()
    assert len(SEQUENCES[name]) == len(VECTORS["sequences"][name])
    for (arguments, variables), step in zip(SEQUENCES[name], VECTORS["sequences"][name]):
        status, out, _ = run(*arguments, **variables)
        (receipt,) = layout.receipts()
        told = out and {key: value for key, value in out.items() if key not in ("receipt", "canonicalState")}
        assert (status, told) == (step["exit"], step["stdoutWithoutReceiptPath"])
        assert (receipt["complete"], receipt["memory"]["status"]) == (
            step["receiptComplete"],
            step["receiptMemoryStatus"],
        )
        assert layout.records() == step["logRecords"]
    assert len(layout.delivered()) == 1


def test_the_originals_degraded_receipt_is_delivered_on_the_next_try(world, run):
    layout = Layout(world)
    layout.pk("sys.exit(3)")
    status, out, _ = run(event())
    assert (status, out["status"], layout.receipts()[0]["complete"]) == (0, "degraded", False)
    theirs = VECTORS["sequences"]["degradedNeverRetried"][0]["stdoutWithoutReceiptPath"]["memory"]
    layout.paths()[0].write_text(json.dumps({**layout.receipts()[0], "memory": theirs, "complete": True}))
    layout.pk()
    assert run(event())[1]["status"] == "recorded"
    assert (layout.records(), layout.receipts()[0]["complete"]) == (1, True)
