"""The ledger and the hold-out, as the hooks keep them, and the comparison that rests on them."""

import json
from collections import Counter

import pytest
from measure_sim import DAY, Home, trial
from world import agent, ago, user

import memory

RULE = "Use pnpm for the zebrafish dashboard, never npm."


def ledger(world, event):
    lines = (line for path in sorted((world.store / "ledger").iterdir()) for line in path.read_text().splitlines())
    return [row for row in map(json.loads, lines) if row["event"] == event]


def test_the_ledger_says_what_was_injected_where_why_and_how_large_and_holds_nobodys_text(world):
    lesson = world.json("remember", RULE, "--kind", "preference")
    start = world.injected("SessionStart", session="s1", source="startup")
    before = {path: path.read_bytes() for path in (world.store / "ledger").iterdir()}
    prompt = world.injected("UserPromptSubmit", host="codex", session="s2", prompt="pnpm for the zebrafish dashboard?")
    rows = [
        (row["session"], row["host"], row["moment"], row["bytes"], [item["id"] for item in row["items"]])
        for row in ledger(world, "inject")
    ]
    assert rows == [
        ("s1", "claude", "start", len(start.encode()), [lesson["id"]]),
        ("s2", "codex", "prompt", len(prompt.encode()), [lesson["id"]]),
    ]
    assert [(row["moment"], row["ms"] > 0) for row in ledger(world, "hook")] == [("start", True), ("prompt", True)]
    assert all(path.read_bytes().startswith(content) for path, content in before.items())
    assert world.files_holding("zebrafish", world.store / "ledger") == []
    report = world.json("measure")
    assert (report["cost"]["injected_bytes"], report["hooks"]["calls"]) == (len((start + prompt).encode()), 2)


def test_a_model_calls_tokens_and_the_price_that_its_host_reports_reach_the_report(world):
    usage = {"input_tokens": 1200, "output_tokens": 34}
    reply = {"type": "result", "result": '{"lessons": []}', "total_cost_usd": 0.0125, "usage": usage}
    world.program("claude", f"print({json.dumps(reply)!r})")
    world.run("distill", world.transcript(user("Why does the export lose its zeros?"), agent("It casts to int.")))
    cost = world.json("measure")["cost"]
    assert (cost["model_calls"], cost["model_tokens"], cost["model_usd"]) == (1, 1234, 0.0125)


def test_a_held_out_session_gets_no_recall_but_keeps_its_guards_and_is_still_learned_from(world):
    lesson = world.json("remember", RULE, "--kind", "preference", "--command", "yarn")
    world.run("guard", lesson["id"], "npm", "--yes")
    world.learn(user("Before the hold-out"), session="early", start=ago(1))
    world.hook("SessionStart", session="early", source="startup")
    world.run("config", "measure.holdout", "0.5")
    groups = {memory.held_out(f"session-{number}"): f"session-{number}" for number in range(20)}
    events = [
        ("SessionStart", {"source": "startup"}),
        ("UserPromptSubmit", {"prompt": "pnpm for the zebrafish dashboard?"}),
        ("PreToolUse", {"tool_name": "Bash", "tool_input": {"command": "yarn add x"}}),
    ]
    assert [world.injected(event, session=groups[True], **fields) for event, fields in events] == ["", "", ""]
    assert "zebrafish" in world.injected("SessionStart", session=groups[False], source="startup")
    refusal = world.hook("PreToolUse", session=groups[True], tool_name="Bash", tool_input={"command": "npm ci"})
    assert refusal["hookSpecificOutput"]["permissionDecision"] == "deny"
    world.settle()
    assert world.learn(user("Never push directly to main."), session=groups[True], start=ago(0.5))["learned"] == 1
    world.learn(user("With recall"), session=groups[False], start=ago(0.5))
    holdout = world.json("measure")["holdout"]
    assert (holdout["recall_sessions"], holdout["held_out_sessions"], holdout["verdict"]) == (1, 1, "too_thin")
    assert {outcome["interval"] for outcome in holdout["outcomes"]} == {None}
    assert "each group needs 30 sessions" in world.run("measure").stdout


def test_the_hash_holds_out_the_set_share_and_nobody_by_default(monkeypatch):
    names = [f"0199{number:08x}" for number in range(2000)]  # ids that are ordered by time differ very little
    assert not any(map(memory.held_out, names[:100]))
    monkeypatch.setenv("MEMORY_MEASURE_HOLDOUT", "0.2")
    assert 340 < sum(map(memory.held_out, names)) < 460


def test_the_interval_matches_an_independent_implementation():
    """The values are those of statsmodels: confint_proportions_2indep(..., method="newcomb")."""
    from memory_measure.holdout import Share, newcombe

    assert newcombe(Share(56, 70), Share(48, 80)) == pytest.approx((0.0524, 0.3339), abs=1e-4)
    assert newcombe(Share(5, 56), Share(0, 29)) == pytest.approx((-0.0381, 0.1926), abs=1e-4)


def verdicts(runs, sessions, share, chance, effect):
    return Counter(trial(seed, sessions, share, chance, effect).verdict for seed in range(runs))


def test_the_hold_out_claims_an_effect_that_is_not_there_about_one_time_in_twenty():
    found = verdicts(400, 130, 0.4, 0.35, effect=1)
    assert found["too_thin"] == 0
    assert 9 <= found["helps"] + found["harms"] <= 32  # where 99% of a binomial(400, 0.05) lies


@pytest.mark.parametrize(("effect", "verdict", "opposite"), [(0.4, "helps", "harms"), (1.6, "harms", "helps")])
def test_the_hold_out_finds_a_planted_effect(effect, verdict, opposite):
    found = verdicts(30, 300, 0.4, 0.4, effect)
    assert found[verdict] >= 27
    assert found[opposite] == 0


def test_an_outcome_that_is_too_rare_gets_no_interval():
    assert verdicts(3, 200, 0.5, 0.01, effect=1) == {"too_thin": 3}


def test_only_sessions_drawn_with_the_latest_share_are_compared(world):
    home, failing = Home(), [("command", "make", "error: no rule to make the target")]
    shop = home.project("shop")
    # Share, held out, sessions, and how many of those meet the one error.
    periods = [(0.0, False, 5, 5), (0.9, True, 5, 5), (0.5, False, 40, 10), (0.5, True, 32, 24), (0.0, False, 5, 0)]
    start = memory.seconds(ago(30))
    for period, (share, held_out, sessions, repeating) in enumerate(periods):
        for number in range(sessions):
            place = {"session": f"s{period}-{number}", "host": "claude", "project": shop.key}
            at = start + period * DAY + 60 * number
            home.note("session", at, **place, source="startup", held_out=held_out, holdout=share)
            home.journal(shop, "claude", place["session"], at, failing if number < repeating else [("agent", "Hi")])
    resumed = {"session": "s2-39", "host": "claude", "project": shop.key}
    home.note("session", start + 9 * DAY, **resumed, source="resume", held_out=True, holdout=0.9)
    home.save()
    holdout = world.json("measure", "--all-projects")["holdout"]
    assert (holdout["recall_sessions"], holdout["held_out_sessions"], holdout["verdict"]) == (39, 32, "helps")
    assert holdout["outcomes"][0]["difference"] == pytest.approx(10 / 39 - 24 / 32, abs=1e-4)
    assert "26% of 39 sessions with recall" in world.run("measure", "--all-projects").stdout
