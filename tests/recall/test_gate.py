"""The prompt hook speaks when a lesson clearly applies, and otherwise not. The cases are model-labelled."""

import json
import random
import shutil

import pytest

LESSONS = {
    "vpn": "Deploys to staging need the VPN to be up first.",
    "webhook": "The payment webhook must be idempotent, because Stripe redelivers events.",
    "migration": "Generate database migrations with alembic, never by hand.",
    "changelog": "Changelog entries go under Unreleased.",
    "clock": "The invoice tests are flaky unless the clock is frozen with freezegun.",
}
APPLIES = {
    "Can you deploy this to staging?": "vpn",
    "add retries to the payment webhook handler": "webhook",
    "We got a customer complaint about double charges last night and support is asking for an update. "
    "Please look into the payment webhook. I will be in meetings until three, so leave me a summary.": "webhook",
    "write a db migration for the new column": "migration",
    "update the changelog": "changelog",
    "why is test_invoice flaky?": "clock",
}
SILENT = [
    "thanks",
    "ok, go ahead",
    "good morning! ready to work?",
    "yes please do that first",
    "hmm, that looks wrong, try again",
    "are you done?",
    "run the tests",
    "What is the capital of Portugal?",
    "Rename the sidebar component and make its icons larger.",
    "The events page shows the wrong timezone for attendees in Australia.",
    "Write a haiku about a frozen lake.",
    "<task-notification>Deploys to staging need the VPN</task-notification>",
]


def filler(count):
    """Lessons about other things, in words of which a few are frequent and most are rare, as in any language."""
    rng = random.Random(1)
    words = ["".join(rng.choice("bdgklmnprtvz") + rng.choice("aiou") for _ in range(3)) for _ in range(4000)]
    words[:0] = "test run page event error file component work wrong timezone icon write large good morning".split()
    weights = [1 / (rank + 5) for rank in range(len(words))]
    return [" ".join(rng.choices(words, weights, k=14)) + "." for _ in range(count)]


@pytest.mark.parametrize("others", [0, 1500])
def test_the_gate_holds_in_a_small_store_and_a_large_one(world, others):
    rows = [{"body": body, "ref": ref} for ref, body in LESSONS.items()] + [{"body": body} for body in filler(others)]
    world.run("import", "-", stdin="".join(json.dumps(row) + "\n" for row in rows))
    prompts = [*APPLIES, *SILENT]
    lines = world.run("recall", "--batch", "--json", stdin="\n".join(prompts)).stdout.splitlines()
    given = {prompt: [hit["ref"] for hit in json.loads(line)] for prompt, line in zip(prompts, lines)}
    assert given == {**{prompt: [ref] for prompt, ref in APPLIES.items()}, **{prompt: [] for prompt in SILENT}}


def test_recall_prints_what_the_hook_injects_and_records_nothing(world):
    world.run("remember", LESSONS["vpn"])
    shutil.rmtree(world.store / "ledger")
    printed = [world.run("recall", *prompt).stdout.rstrip("\n") for prompt in (["deploy to staging"], [])]
    assert not (world.store / "ledger").exists()
    assert LESSONS["vpn"] in printed[0]
    assert printed == [world.injected("UserPromptSubmit", prompt="deploy to staging"), world.injected("SessionStart")]


def test_at_most_three_lessons_come_with_a_prompt(world):
    rows = (
        {"body": f"The kafka broker in {city} has its own certificate."} for city in "Oslo Rome Lima Pune Kobe".split()
    )
    world.run("import", "-", stdin="".join(json.dumps(row) + "\n" for row in rows))
    assert len(world.json("recall", "renew the kafka broker certificate")) == 3
