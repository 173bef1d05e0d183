"""`sessions` lists the past by day, under titles that tell one session from another."""

import json
import shutil

import pytest
from world import ROOT, agent, ago, edit, shell, user

PLAN = "Implement the following plan:\n\n# Plan: Retry failed refunds\n\n## Context\n\nThey are lost today."
COMMIT = "git commit -m \"$(cat <<'EOF'\nPin the linter's version\n\nIt drifted.\nEOF\n)\""


def titles(world, *options, **details):
    return [row["title"] for row in world.json("sessions", *options, **details)]


def codex_session(world, session, start, *messages, source="cli"):
    meta = {"id": session, "cwd": str(world.repo), "source": source}
    records = [("session_meta", meta), *(("event_msg", {"type": kind, "message": text}) for kind, text, _ in messages)]
    times = [start, *(at for _, _, at in messages)]
    path = world.home / f".codex/sessions/2026/01/01/rollout-{session}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = ({"timestamp": at, "type": kind, "payload": payload} for (kind, payload), at in zip(records, times))
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    world.run("distill", "--no-model", path)


@pytest.mark.parametrize(
    ("turns", "title"),
    [
        ([user("Can you add coupons to the checkout page?")], "add coupons to the checkout page?"),
        ([user("continue"), user("3"), user("Round invoice totals to cents")], "Round invoice totals to cents"),
        ([user("<system_instruction>Be brief.</system_instruction>\nCache the price list")], "Cache the price list"),
        ([user(PLAN), user("commit")], "Retry failed refunds"),
        ([user("fix ci"), shell(COMMIT)], "fix ci → Pin the linter's version"),
        ([user("go on"), edit("src/cart.py")], "edited cart.py"),
        ([user("Port https://example.com/acme/shop/pull/53 to the API")], "Port …/pull/53 to the API"),
    ],
)
def test_a_title_tells_what_the_session_was_about(world, turns, title):
    world.learn(*turns, agent("Done."))
    assert titles(world) == [title]


def test_sessions_are_grouped_by_the_persons_own_day_the_latest_first(world):
    world.learn(user("Add coupon codes"), start="2026-03-01T09:00:00Z")
    world.learn(user("Round invoice totals"), start="2026-03-01T23:30:00Z")
    lines = world.run("sessions", env={"TZ": "JST-9"}).stdout.splitlines()
    assert [lines[0], lines[3]] == ["2026-03-02", "2026-03-01"]
    assert "08:30-08:30  claude  Round invoice totals" in lines[1]


def test_dates_hosts_and_a_count_narrow_the_list(world):
    for day in (1, 2, 3):
        world.learn(user(f"Ship coupon batch b{day}"), start=f"2026-03-0{day}T09:00:00Z")
    codex_session(world, "c" * 12, "2026-03-04T09:00:00Z", ("user_message", "Tune the cache", "2026-03-04T09:00:00Z"))
    assert titles(world, "--since", "2026-03-02", "--until", "2 March 2026") == ["Ship coupon batch b2"]
    assert titles(world, "--host", "codex") == ["Tune the cache"]
    assert titles(world, "--host", "claude", "-n", "1") == ["Ship coupon batch b3"]
    assert "3 more" in world.run("sessions", "-n", "1").stdout
    assert "The latest was on 2026-03-04" in world.run("sessions", "--day", "2026-02-01").stdout


def test_the_last_day_shows_what_a_long_session_did_on_that_day(world):
    world.learn(user("Add coupon codes"), edit("coupon.py"), session="long-one", start="2026-03-01T09:00:00Z")
    turns = user("Round invoice totals"), edit("invoice.py"), agent("Totals are rounded.")
    world.learn(*turns, session="long-one", start="2026-03-03T09:00:00Z")
    (row,) = world.json("sessions", "--day", "last")
    assert (row["asked"], row["edited"]) == (["Round invoice totals"], ["invoice.py"])
    assert "Totals are rounded." in world.run("sessions", "--day", "last").stdout
    assert world.json("sessions", "--day", "2026-03-02") == []
    assert "--day last" in world.run("sessions", "--help").stdout


def test_other_projects_are_shown_only_when_asked_for(world):
    world.learn(user("Add coupon codes"), start=ago(2))
    world.learn(user("Write the launch post"), cwd=world.new_repo("blog"))
    assert titles(world) == ["Add coupon codes"]
    assert titles(world, "--project", "blog") == ["Write the launch post"]
    assert "[blog] Write the launch post" in world.run("sessions", "--all-projects").stdout


def test_a_subagent_is_part_of_its_session_and_ids_stay_apart(world):
    at = "2026-03-04T09:0{}:00Z".format
    main = ("user_message", "Tune the price cache", at(0)), ("agent_message", "Tuned.", at(5))
    codex_session(world, "019d7e30-aaaa", at(0), *main)
    codex_session(world, "019d7e30-bbbb", at(1), ("agent_message", "Looked.", at(1)), source={"subagent": "review"})
    codex_session(world, "019d7f00-cccc", at(8), ("agent_message", "Clean.", at(8)), source={"subagent": "review"})
    assert [row["id"] for row in world.json("sessions")] == ["019d7e30-aaaa"]
    assert "  019d7e30-a  " in world.run("sessions").stdout
    assert world.json("resume", "019d7e30-b")["id"] == "019d7e30-aaaa"


def test_the_cache_follows_the_journal_and_may_be_damaged_or_unwritable(world):
    world.learn(user("Add coupon codes"))
    assert titles(world) == ["Add coupon codes"]
    (journal,) = world.store.glob("projects/*/journal/*.md")
    journal.write_text(journal.read_text().replace("coupon", "voucher"))
    assert titles(world) == ["Add voucher codes"]
    (cache,) = world.store.glob("cache/skills/history/*/sessions*")
    for damaged in (b"", b"\xff\n[", cache.read_bytes().replace(b'"title"', b'"other"')):
        cache.write_bytes(damaged)
        assert titles(world) == ["Add voucher codes"]
    shutil.rmtree(cache.parent)
    cache.parent.write_text("in the way")
    assert titles(world) == ["Add voucher codes"]


@pytest.mark.parametrize(
    "options",
    [
        ["--day", "soonish"],
        ["--since", ""],
        ["--since", "2026-03-02", "--until", "2026-03-01"],
        ["--day", "today", "--since", "3d"],
        ["--project", "nowhere"],
        ["--host", "nobody"],
        ["-n", "0"],
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(world, options):
    done = world.run("sessions", *options, status=2)
    assert len(done.stderr.splitlines()) == 1 and not done.stdout and not world.store.exists()


def test_the_tools_for_agents_agree_with_the_commands(world):
    scripts = world.pack / "skills/memory-history/scripts"
    source = """import json, sys
sys.path[:0] = sys.argv[1:]
import history
table = {name: [c.help, [o.fields() for o in c.options]] for name, c in history.verbs.table.items()}
print(json.dumps(table, default=str))
"""
    table = json.loads(world.execute(["python3", "-B", "-c", source, world.pack, scripts]).stdout)
    tools = json.loads((ROOT / "skills/memory-history/tools.json").read_text())
    assert list(tools) == ["sessions", "resume", "blame", "how", "repeats"]
    for name, tool in tools.items():
        text, options = table[name]
        takes_text = [x for x in options if "action" not in x["details"] and x["name"] not in ("--project", "-n")]
        named = {x["name"] + "?" * (x["details"].get("nargs") in ("?", "*")): x["help"] for x in takes_text}
        assert tool["help"].split() == text.split()  # Python 3.13 strips a docstring's indentation
        assert list(tool["options"].items()) == ([] if name == "repeats" else list(named.items()))


def test_a_day_says_that_a_session_began_before_it_and_quotes_no_stale_ending(world):
    session = {"session": "cafe0009"}
    eve = world.transcript(user("Round invoice totals to cents"), start="2026-03-13T12:00:00Z", **session).read_text()
    turns = user("Leave the tax table alone"), agent("Waiting for the reviewers."), edit("src/cart.py")
    path = world.transcript(*turns, start="2026-03-14T12:00:00Z", **session)
    path.write_text(eve + path.read_text())
    world.run("distill", "--all", "--no-model")
    out = world.run("sessions", "--day", "last", env={"TZ": "UTC"}).stdout
    assert "began   the day before, 2026-03-13 at 12:00, with: Round invoice totals to cents" in out
    assert "Leave the tax table alone" in out and "Waiting" not in out
    assert "began" not in world.run("sessions", "--day", "2026-03-13", env={"TZ": "UTC"}).stdout
