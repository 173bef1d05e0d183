import cProfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from memory_wiki import text as wiki_text
from memory_wiki import words as wiki_words
from memory_wiki.merge import line_hashes, merge

CLAIMS = st.lists(st.integers(0, 12), unique=True, min_size=1)
MARKUP = st.lists(st.sampled_from([*"[]`\\\n<^%!# a", "[[", "]]", "```", "~~~", "[^x]", "<!--", "- "])).map("".join)


def compiled(numbers):
    return "".join(f"- claim {n}[^lesson-{n}]\n" + "\n" * (n % 3 == 0) for n in numbers) + "## Sources\n"


@settings(max_examples=100, deadline=None, database=None)
@given(CLAIMS, CLAIMS, st.lists(st.integers(0, 30), max_size=4), st.sets(st.integers(0, 12), max_size=2))
def test_a_merge_keeps_each_added_line_each_deletion_and_only_current_claims(old, new, places, struck):
    lines = compiled([n for n in old if n not in struck]).split("\n")
    for number, place in enumerate(places):
        lines.insert(place, f"mine {number}")
    merged = merge(line_hashes(compiled(old)), "\n".join(lines), compiled(new), lambda _: False).split("\n")
    assert [line for line in merged if "mine" in line] == [line for line in lines if "mine" in line]
    wanted = [f"- claim {n}[^lesson-{n}]" for n in new if not (n in struck and n in old)]
    assert sorted(line for line in merged if "claim" in line) == sorted(wanted)


def test_a_page_whose_front_matter_was_broken_by_hand_still_loses_a_claim():
    old, new = (f'---\ntitle: "T"\n---\n{compiled(numbers)}' for numbers in ([1, 2], [1]))
    merged = merge(line_hashes(old), old.replace('"T"', '"T'), new, lambda _: False)
    assert merged == new.replace('"T"', '"T')


def test_a_merge_of_a_long_page_with_every_other_line_changed_takes_linear_work():
    def calls(count):
        base = "".join(f"- line {number}\n" for number in range(count))
        edited = "".join(f"- line {number}{' mine' if number % 2 else ''}\n" for number in range(count))
        with cProfile.Profile() as profile:
            assert merge(line_hashes(base), edited, base, lambda _: False) == edited
        return sum(entry.callcount for entry in profile.getstats())

    assert calls(2000) < 12 * calls(200)


@settings(max_examples=200, deadline=None, database=None)
@given(MARKUP)
def test_no_text_makes_a_link_or_a_citation_or_hides_what_follows(text):
    for lines in ([wiki_text.inline(text)], wiki_text.block(text)):
        *prose, after = wiki_text.prose_lines("\n".join([*lines, "[[after]]"]))
        assert after == "[[after]]"
        assert not any(wiki_text.WIKILINK.search(line) or wiki_text.CITATION.search(line) for line in prose)


@pytest.mark.parametrize(
    ("said", "told"),
    [
        ("Great question! Let me look. The cache is per user.", "The cache is per user."),
        ("Fixed in [go.mod](/a/go.mod:6).\n\n```\nnoise\n```", "Fixed in go.mod."),
        ("Right, leave it at 7. Thanks!", "Right, leave it at 7."),
        ("Thanks!", "Thanks!"),
    ],
)
def test_a_gist_is_what_was_said_without_the_courtesies(said, told):
    assert wiki_words.gist(said, 200) == told
