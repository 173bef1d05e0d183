"""Our YAML, against a real parser."""

import contextlib

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from memory import Refusal, parse_front_matter, render_front_matter, update_front_matter

QUICKLY = settings(max_examples=120, deadline=None, database=None, derandomize=True)
TEXTS = st.text("ab :#-'\"\\[]{},&*!|>%@`\n\r\t\0\x1b\x7f\x85\xa0\u2028\ufeff\uffffé用😀", max_size=12)
VALUES = TEXTS | st.booleans() | st.integers(-99, 99) | st.lists(TEXTS | st.fixed_dictionaries({"quote": TEXTS}))

WRITTEN_BY_PEOPLE = [
    "title: Use tabs, not spaces # why not\npinned: true\nconfidence: 0.9\nref:",
    "title: 'It''s \"quoted\": twice'\nurl: https://example.com/a#b",
    'title: "caf\\u00e9\\n"',
    "title: a long line\n  that goes on",
    "tags:\n  - one\n  - two words\n\n# a comment\naliases:\n- flush left",
    "tags: [one, 'two, too', three words]\nempty: []",
    "tags: [\n  one,\n  two,\n]",
    "evidence:\n  - quote: Use tabs\n    by: person\n  - {quote: again, by: agent}",
    "metadata:\n  type: feedback\n  nested:\n    depth: 2",
    "text: |-\n  one\n    two\n\n  # three\nafter: 1",
    "text: >-\n  one\n  two\nafter: 1",
    "text: |- # a comment\n  one",
    '"quoted key": 1\nkey with spaces: 2\n标题: 用户',
    "commands: [make all, npm run test:unit]\nfiles: [src/*.py]",
    "tags: [don't, won't]",
]


@pytest.mark.parametrize("fields", WRITTEN_BY_PEOPLE)
def test_front_matter_reads_as_a_yaml_parser_reads_it(fields):
    assert parse_front_matter(f"---\n{fields}\n---\nBody\n---\nMore") == (yaml.safe_load(fields), "Body\n---\nMore")


@QUICKLY
@given(st.fixed_dictionaries({"title": TEXTS, "other": VALUES}), TEXTS)
def test_what_we_write_reads_back_here_and_in_a_yaml_parser(fields, body):
    text = render_front_matter(fields, body)
    assert parse_front_matter(text) == (fields, body)
    assert yaml.safe_load(text[4:].partition("\n---\n")[0]) == fields


@QUICKLY
@given(st.lists(TEXTS, max_size=5))
def test_any_front_matter_gives_fields_or_a_refusal(values):
    with contextlib.suppress(Refusal):
        assert isinstance(parse_front_matter("---\nkey: " + "\nkey: ".join(values) + "\n---\n")[0], dict)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("---\ntitle: open", "no closing"),
        ("---\ntags: [one, two\n---\n", "unclosed quote or bracket"),
        ('---\ntitle: "open\n---\n', "unclosed quote or bracket"),
        ("---\ntitle: one\n<<<<<<< HEAD\n---\n", "not `name: value`"),
        ("---\n- a list\n---\n", "lines of `name: value`"),
        ("---\n" + "".join(" " * depth + "a:\n" for depth in range(99)) + "---\n", "nested more than"),
        ("---\na: " + "[" * 50_000 + "\n---\n", "unclosed quote or bracket"),
    ],
    ids=lambda value: value[:24],
)
def test_broken_front_matter_is_refused_with_its_cause(text, cause):
    with pytest.raises(Refusal, match=cause):
        parse_front_matter(text)


def test_a_file_without_front_matter_is_all_body():
    assert parse_front_matter("# Title\n---\nText") == ({}, "# Title\n---\nText")


def test_an_update_leaves_other_fields_comments_and_the_body_as_written():
    before = "---\n# mine\nState: active\ncssclass:   wide\ntags:\n  - old\npinned: true\n---\nBody  \n"
    after = '---\n# mine\nstate: "archived"\ncssclass:   wide\ntags: ["new"]\nhelped: 1\n---\nBody  \n'
    assert update_front_matter(before, {"state": "archived", "tags": ["new"], "pinned": None, "helped": 1}) == after
