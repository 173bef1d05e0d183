"""Curation archives and merges, never deletes, and leaves alone what is the person's."""

import os
import time

import pytest
from lifecycle_steps import bodies, distill, imported, recalled, session
from world import ago

WEAK = {"body": "The mailer may need a restart.", "confidence": 0.4, "created": ago(90), "actor": "agent"}
CLUSTER = [
    {"body": "The nightly export job times out after 30 minutes on large tenants.", "actor": "agent"},
    {"body": "The nightly export job times out on large tenants unless run with `--chunk`.", "actor": "agent"},
]
UMBRELLA = "On large tenants the nightly export times out after 30 minutes; run it with `--chunk`."


def actions(world, *options):
    return [step["action"] for step in world.json("curate", *options)]


def test_only_what_is_weak_old_and_unused_or_expired_is_archived(world):
    spared = [
        {**WEAK, "body": "Leap years break the billing report.", "confidence": 0.8},  # rare is not stale
        {**WEAK, "body": "Thumbnails may be cached twice.", "created": ago(5)},
        {**WEAK, "body": "Ask Finance about refunds.", "pinned": True},
        {**WEAK, "body": "The kiosk runs an ancient browser.", "actor": "human"},
        {**WEAK, "body": "Terraform wants its state unlocked.", "commands": ["terraform apply"]},
    ]
    expired = {"body": "The freeze lasts a week.", "expires": ago(1), "actor": "agent"}
    imported(world, WEAK, expired, *spared)
    assert "Terraform" in world.injected("PreToolUse", tool_name="Bash", tool_input={"command": "terraform apply"})
    (world.store / "lessons").mkdir(exist_ok=True)
    (world.store / "lessons/mine.md").write_text("---\nconfidence: 0.2\ncreated: 2020-01-01\n---\nWritten by hand.\n")
    assert actions(world) == ["archive", "archive"]
    assert bodies(world, "--state", "archived") == [expired["body"], WEAK["body"]]
    assert len(bodies(world)) == len(spared) + 1


def test_a_dry_run_reports_and_changes_nothing(world):
    before = imported(world, WEAK, *CLUSTER)
    prompts = world.model({"merge": True, "title": "Export", "body": UMBRELLA})
    report = world.run("curate", "--dry-run").stdout
    assert f"archive: weak, and unused for 60 days\n  {before[WEAK['body']]['id'][7:15]}  {WEAK['body']}" in report
    assert (world.json("list"), prompts()) == (list(before.values()), [])


def test_what_is_restored_is_not_archived_again(world):
    lesson = imported(world, WEAK)[WEAK["body"]]
    assert actions(world) == ["archive"]
    world.run("restore", lesson["id"])
    assert actions(world) == []
    assert WEAK["body"] in recalled(world)


def test_plain_duplicates_merge_without_a_model_and_stay_merged(world):
    said = ["Never push directly to main.", "Don't push to main."]
    imported(world, *({"body": body, "kind": "preference", "actor": "agent", "created": ago(9)} for body in said))
    assert actions(world, "--no-model") == ["merge"]
    (heir,), (parent,) = world.json("list"), world.json("list", "--state", "archived")
    assert heir["parents"] == [parent["id"]]
    distill(world, session(world, parent["body"], days=-0.01))
    assert bodies(world) == [heir["body"]]


def test_a_model_merges_a_cluster_into_an_umbrella_that_names_its_parents(world):
    parents = imported(world, *CLUSTER)
    assert actions(world, "--no-model") == ["similar"]
    world.model({"merge": True, "title": "The nightly export times out", "body": UMBRELLA})
    assert actions(world) == ["umbrella"]
    (umbrella,) = world.json("list")
    assert (umbrella["body"], set(umbrella["parents"])) == (UMBRELLA, {lesson["id"] for lesson in parents.values()})
    world.run("restore", umbrella["parents"][0])
    assert len(bodies(world)) == 2


@pytest.mark.parametrize(
    "answer",
    [
        {"merge": False, "title": "", "body": ""},
        {"merge": True, "title": "Export", "body": "The export times out after 45 minutes; use `--chunk`."},
    ],
    ids=["declined", "a number is lost"],
)
def test_a_cluster_without_a_sound_umbrella_stays_and_is_asked_about_once(world, answer):
    imported(world, *CLUSTER)
    prompts = world.model(answer)
    assert actions(world) + actions(world) == ["similar", "similar"]
    assert (len(bodies(world)), len(prompts())) == (2, 1)


def test_the_worker_curates_once_a_week(world):
    def start_a_session_after(days):
        for marker in (world.store / "chores").glob("curate-*"):
            os.utime(marker, (time.time() - days * 86400,) * 2)
        world.hook("SessionStart")
        world.settle()
        return bodies(world)

    imported(world, WEAK)
    assert start_a_session_after(0) == start_a_session_after(6) == [WEAK["body"]]
    assert start_a_session_after(8) == []


def test_a_procedure_becomes_a_skill_once_it_is_proven(world):
    steps = "1. Run `make dump`.\n2. Run `make load`."
    lesson = world.json("remember", steps, "--kind", "procedure", "--title", "Refresh the <staging> data: safely")
    assert "not proven" in world.run("export", "--skill", lesson["id"], status=2).stderr
    world.run("feedback", lesson["id"], "up")
    name = world.json("export", "--skill", lesson["id"])["name"]
    _, header, body = (world.repo / ".agents/skills" / name / "SKILL.md").read_text(encoding="utf-8").split("---\n", 2)
    fields = dict(line.split(": ", 1) for line in header.splitlines())
    assert (list(fields), fields["name"].strip('"')) == (["name", "description"], "refresh-the-staging-data-safely")
    assert "<" not in fields["description"]
    assert steps in body


def test_a_lesson_for_every_host_is_never_narrowed_to_one(world):
    rule = {"body": "Run the linter before a commit.", "kind": "preference", "actor": "agent"}
    imported(world, rule, {**rule, "body": "Always run the linter before you commit.", "hosts": ["codex"]})
    assert actions(world) == []
    assert world.json("remember", rule["body"], "--host", "codex")["hosts"] == []


def test_facts_that_differ_in_what_they_are_about_are_never_merged(world):
    export = "Nightly invoice exports {} are encrypted and uploaded to the Frankfurt archive bucket."
    facts = [export.format(about) for about in ("for tenant A", "for tenant B", "from staging", "to staging", "")]
    facts += [
        "Billing retries webhooks through the Lisbon gateway.",
        "The Lisbon gateway retries webhooks through billing.",
    ]
    facts += [f"Always keep the audit logs of the gateway for a {span}." for span in ("week", "month")]
    facts += ["Never merge main into develop.", "Never merge develop into main."]
    facts += [f"The API needs node {sign} 18 to build." for sign in (">=", "<=")]
    facts += [f"Remove a merged branch with git branch {flag}." for flag in ("-d", "-D")]
    for fact in facts:
        world.run("remember", fact)
    world.run("curate", "--no-model")
    assert len(world.json("list")) == len(facts)


def test_a_team_lesson_that_was_just_pulled_is_not_given_beside_ones_own_opposite(world):
    world.run("remember", "The staging database is read-only.")
    world.commit({".memory/lessons/staging.md": "The staging database is not read-only.\n"})
    assert world.run("recall").stdout.count("read-only") == 1
