"""Each home that a release wrote opens whole: what that release read in it, this version reads too."""

import json
import re

import pytest
from old_homes import FIXTURES, MADE, unpack
from readings import readings, through_the_api

HOMES = sorted(path.name.removesuffix("-readings.json") for path in FIXTURES.glob("*-readings.json"))
SOON = MADE + 60


@pytest.fixture(params=HOMES)
def name(request):
    return request.param


@pytest.fixture
def old(forked, name):
    return unpack(forked, name)


def on_file(name):
    return json.loads((FIXTURES / f"{name}-readings.json").read_text(encoding="utf-8"))


def json_lines(paths):
    return [json.loads(line) for path in paths for line in path.read_text(encoding="utf-8").splitlines()]


def as_far_as(found, expected):
    """What was found, less the keys that have been added since."""
    if isinstance(found, dict) and isinstance(expected, dict):
        return {key: as_far_as(value, expected[key]) for key, value in found.items() if key in expected}
    if isinstance(found, list) and isinstance(expected, list) and len(found) == len(expected):
        return list(map(as_far_as, found, expected))
    return found


def test_everything_reads_as_it_did(old, name):
    found, expected = readings(old), on_file(name)
    for count in ("pending", "awaiting_prose"):  # of what a compile would do, which follows today's form of pages
        del expected["wiki status"][count]
    for part in expected:
        assert as_far_as(found[part], expected[part]) == expected[part], part
    for part in ("lessons", "journals", "projects", "pool queue --all"):
        assert found[part].keys() == expected[part].keys()


def test_the_readings_leave_out_nothing_that_the_files_hold(name):
    expected, store = on_file(name), FIXTURES / name / "home/dot-agent-memory"
    journals = "".join(path.read_text(encoding="utf-8") for path in store.glob("projects/*/journal/*.md"))
    keys = [entry["key"] for journal in expected["journals"].values() for entry in journal["entries"]]
    assert sorted(keys) == sorted(re.findall(r"(?m)^## .* \^(\w+)$", journals))
    assert expected["ledger"] == json_lines(sorted(store.glob("ledger/*")))
    assert len(expected["wiki pages"]) == len(list(store.glob("wiki/**/*.md")))
    lessons = {**expected["lessons"], **expected["lessons in the repository"]}
    assert len(lessons) == len(list((FIXTURES / name).rglob("lessons/*.md")))


def test_the_first_releases_home_has_each_state_that_a_scope_can_have():
    found = {(lesson["scope"], lesson["state"]) for lesson in on_file("home-0.1.0")["lessons"].values()}
    states = ("active", "archived", "superseded")
    assert found == {(x, y) for x in ("personal", "project", "team", "pool") for y in states} - {("pool", "superseded")}


def test_each_guard_refuses_its_command(old, name):
    guards = json.loads((FIXTURES / name / "home/dot-agent-memory/guards.json").read_text())["guards"]
    for guard in guards:
        call = old.event("PreToolUse", tool_name="Bash", tool_input={"command": guard["prefix"]})
        answer = json.loads(old.play(call).stdout)["hookSpecificOutput"]
        assert answer["permissionDecision"] == "deny" and guard["reason"] in answer["permissionDecisionReason"]
    assert guards


def test_each_progress_event_is_known_by_its_receipt(old, name):
    receipts = list((FIXTURES / name).rglob("progress-memory-receipts/*.json"))
    for event in (json.loads(path.read_text())["event"] for path in receipts):
        assert old.json("record", "--input", "-", stdin=json.dumps(event))["status"] == "duplicate"
        old.run("record", "--input", "-", stdin=json.dumps({**event, "exactNextWork": "Other work"}), status=2)
    assert receipts


def test_each_question_is_asked_and_has_its_answer(old):
    bank = json_lines([old.repo / "docs/ai/learning/question-bank.jsonl"])
    asked, step = {}, old.json("coach", "exam", "--count", len(bank))
    while not step["finished"]:
        asked[step["question"]] = old.json("coach", "answer", "I forget.")["expected_answer_summary"]
        step = old.json("coach", "grade", "0")["next"]
    assert asked == {row["question"]: row["expected_answer_summary"] for row in bank if not row["retired"]} != {}


def test_compiling_the_wiki_keeps_each_page_and_the_persons_edit(forked):
    old, before = unpack(forked, "home-0.1.0"), on_file("home-0.1.0")["wiki pages"]
    old.run("wiki", "compile", "--no-model", clock=SOON)
    after = through_the_api(old)["wiki pages"]
    assert after.keys() == before.keys()
    for page in ("projects/shop/concepts/decisions-in-shop.md", "references/brewing.md"):
        now, then = (re.sub("<!-- memory-wiki .*\n", "", pages[page]["body"]) for pages in (after, before))
        assert now == then


def test_the_pool_and_sync_go_on_where_they_were(forked):
    old = unpack(forked, "home-0.1.0")
    result = old.json("sync", clock=SOON)
    assert (result["sent"], result["received"]) == (0, 0)
    (approved,) = (draft["id"] for draft in old.json("pool", "queue", "--all") if draft["status"] == "approved")
    assert [sent["id"] for sent in old.json("pool", "publish", "--direct")] == [approved]
    old.run("pool", "sync")
    states = {lesson["title"]: lesson["state"] for lesson in old.lessons() if lesson["scope"] == "pool"}
    assert states == {"Say less": "archived", "Bisect regressions": "active", "Tag before release": "active"}


def test_the_hook_lines_of_the_old_install_answer_after_an_upgrade(old):
    files = (".claude/settings.json", ".codex/hooks.json", ".gemini/settings.json")
    groups = [json.loads((old.home / file).read_text())["hooks"]["SessionStart"] for file in files]
    old.run("install", "--yes", "--no-history")
    for number, (group,) in enumerate(groups):
        event = {"hook_event_name": "SessionStart", "session_id": f"new-{number}", "cwd": str(old.repo)}
        assert (
            "Keep answers short." in old.execute(["sh", "-c", group["hooks"][0]["command"]], json.dumps(event)).stdout
        )
    old.settle()
