"""The gate alone: facts go in, and a verdict with its reason comes out."""

import pytest

import memory

LESSON = memory.Lesson("Staging needs the VPN", "Bring it up first.", id="blake3:1", updated="2026-01-01T00:00:00Z")
WORDS = ("stag", "vpn", "deploi")
CLEAR = memory.Match(1, 0.5, coverage=0.5, found=WORDS, surprise=7)


def verdict(lesson=LESSON, **facts):
    return memory.gate(memory.Facts(memory.Hit.of(lesson).but(score=0.5), **facts))


def finding(score=0.7, excerpt=(), **facts):
    hit = memory.Hit("journal:1", "journal", "", "", score=score)
    shown = memory.Excerpt("", WORDS, 8, 8, True, False, False).but(**dict(excerpt))
    overlap = memory.Overlap(dict.fromkeys(WORDS, 4.5), asked=20)
    return memory.gate(memory.Facts(hit, CLEAR, overlap=overlap, excerpt=shown, **{"chance": 0.3, **facts}))


@pytest.mark.parametrize(
    ("facts", "reason"),
    [
        ({"was_given": True}, "has it already"),
        ({"lesson": LESSON.but(state="archived")}, "archived"),
        ({"lesson": LESSON.but(hosts=("codex",)), "host": "claude"}, "other hosts"),
        ({"is_expired": True}, "expired"),
        ({"is_erased": True}, "erased"),
        ({"is_superseded": True}, "replaces"),
        ({"is_own_again": True}, "their own"),
        ({"is_told": True}, "instructions file"),
        ({"are_files_gone": True}, "not in this checkout"),
        ({"rivals": [LESSON.but(actor="human")]}, "rival"),
        ({"bar": 0.6}, "stand out"),
    ],
)
def test_one_fact_against_a_lesson_withholds_it_however_well_it_matches(facts, reason):
    assert verdict(match=CLEAR).is_given
    withheld = verdict(match=CLEAR, **facts)
    assert not withheld.is_given and reason in withheld.reason


@pytest.mark.parametrize(
    ("changes", "is_given", "reason"),
    [
        ({}, True, "the prompt is about it"),
        ({"surprise": 0.5}, False, "chance"),
        ({"coverage": 0.1}, False, "too little"),
        ({"coverage": 0.1, "focus": 0.7}, True, "names its subject"),
        ({"found": ("vpn",)}, False, "one telling word"),
        ({"found": ("vpn",), "focus": 0.5}, True, "word of its title"),
        ({"found": ("thing", "good")}, False, "every conversation"),
        ({"found": (), "cosine": 0.6}, True, "means the same"),
    ],
)
def test_a_match_is_judged_with_a_reason(changes, is_given, reason):
    found = verdict(match=CLEAR.but(**changes), sentences=[{*WORDS, "rel"}])
    assert found.is_given == is_given and reason in found.reason


def test_a_lesson_from_the_start_block_needs_a_plain_occasion():
    loose = {"match": CLEAR.but(coverage=0.1), "sentences": [{"custom"}, set(WORDS)]}
    assert verdict(**loose).is_given and not verdict(**loose, is_reminder=True).is_given
    assert verdict(match=CLEAR, is_reminder=True).is_given


def test_one_sentence_of_a_long_prompt_can_be_about_a_lesson():
    assert "sentence" in verdict(match=CLEAR.but(coverage=0.1), sentences=[{"custom", "complain"}, set(WORDS)]).reason


@pytest.mark.parametrize(
    ("changes", "is_given", "reason"),
    [
        ({}, True, "the prompt is about it"),
        ({"chance": 0.6}, False, "about as well"),
        ({"chance": 0.5, "excerpt": {"names_cause": True, "densest": 5}}, True, "names a cause"),
        ({"score": 1.0, "chance": 0.9, "excerpt": {"names_cause": True}}, True, "names a cause"),
        ({"score": 0.55}, False, "too little"),
        ({"score": 0.55, "excerpt": {"rarity": 13}}, True, "rare words"),
        ({"score": 0.55, "chance": 0.1}, True, "far more than anything else"),
        ({"score": 0.55, "excerpt": {"is_brief_discussion": True}}, True, "talked this matter through"),
        ({"excerpt": {"densest": 3}}, False, "common here"),
        ({"excerpt": {"explains": False}}, False, "no reason"),
        ({"is_for_an_error": True}, False, "no cause"),
        ({"is_echo": True}, False, "says little"),
        ({"strays": 2}, False, "unrelated prompts"),
        ({"is_retired": True}, False, "no longer stands"),
    ],
)
def test_a_finding_is_judged_with_a_reason(changes, is_given, reason):
    found = finding(**changes)
    assert found.is_given == is_given and reason in found.reason
