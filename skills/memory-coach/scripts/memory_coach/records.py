"""Questions and attempts, and how they are read from JSON that a person or an agent has written."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import memory

FORMAT = 1
CATEGORIES = ("architecture", "trace", "failure", "change", "operations")
STALE = "stale/conflicting"
BASES = ("observed", "inferred", "unknown", STALE)
GRADES = range(6)
MAX_TEXT = 8000  # characters of any one field: a long reply fits, and a pasted file does not
T = TypeVar("T")


@dataclass(frozen=True)
class Question:
    id: str
    question: str
    expected_answer_summary: str
    category: str
    rubric: str = ""
    source: str = ""  # a file from the repository's root, with `#heading` for a section; or a lesson's id
    source_hash: str = ""  # of the file when an agent wrote the question
    basis: str = "unknown"
    priority: int = 2  # 1 is asked first
    drafted: bool = False  # by this script, which then keeps it in step with its source
    retired: bool = False


@dataclass(frozen=True)
class Attempt:
    question: str  # its id
    at: str
    grade: int
    answer: str = ""
    misconception: str = ""
    task: str = ""
    session: str = ""  # the id of the sitting


def clean_text(text: str, name: str) -> str:
    """A text as it is stored. A mask can be longer than its secret, so it is cut to what can be read back."""
    if len(text) > MAX_TEXT:
        raise memory.Refusal(f"{name} is longer than the limit of {MAX_TEXT:,} characters; shorten it")
    return memory.scrub(text).strip()[:MAX_TEXT]


class Fields:
    """One record from outside, read field by field. A refusal names the place and the rule, and no value."""

    def __init__(self, row: object, place: str) -> None:
        if not isinstance(row, dict):
            raise memory.Refusal(f"{place} must be a JSON object")
        self.place = place
        self.row: dict[str, Any] = {key.strip().lower(): value for key, value in row.items() if value not in (None, "")}
        if self._word("format", FORMAT) != str(FORMAT):
            raise memory.Refusal(f"{place} has a format that this version does not read; upgrade memory.py")

    def text(self, name: str, required: bool = False) -> str:
        """A number counts as its digits, and a list as its lines."""
        value = self.row.get(name, "")
        lines = value if isinstance(value, list) else [value]
        if any(type(line) not in (str, int, float) for line in lines):
            raise memory.Refusal(f"{self.place} needs `{name}` as a text")
        text = clean_text("\n".join(map(str, lines)), f"{self.place} `{name}`")
        if required and not text:
            raise memory.Refusal(f"{self.place} needs `{name}`")
        return text

    def choice(self, name: str, choices: Iterable[T], default: T | None = None) -> T:
        allowed = {str(choice).lower(): choice for choice in choices}
        given = self._word(name, default)
        if given not in allowed:
            raise memory.Refusal(f"{self.place} needs `{name}` as one of {', '.join(allowed)}")
        return allowed[given]

    def time(self, name: str) -> str:
        given = self.text(name, required=True)
        try:
            return memory.parse_time(given)
        except memory.Refusal:
            raise memory.Refusal(f"{self.place} needs `{name}` as a date that reads one way: YYYY-MM-DD") from None

    def _word(self, name: str, default: object) -> str:
        return str(self.row.get(name, default)).strip().lower().removesuffix(".0")


def question_id(text: str) -> str:
    return "q-" + memory.sha256(memory.one_line(unicodedata.normalize("NFC", text).lower()))[:8]


def question_from(fields: Fields) -> Question:
    question = fields.text("question", required=True)
    return Question(
        id=memory.slug(fields.text("id")) or question_id(question),
        question=question,
        expected_answer_summary=fields.text("expected_answer_summary", required=True),
        category=fields.choice("category", CATEGORIES),
        rubric=fields.text("rubric"),
        source=fields.text("source"),
        source_hash=fields.text("source_hash"),
        basis=fields.choice("basis", BASES, "unknown"),
        priority=fields.choice("priority", (1, 2, 3), 2),
        drafted=fields.choice("drafted", (True, False), False),
        retired=fields.choice("retired", (True, False), False),
    )


def attempt_from(fields: Fields) -> Attempt:
    return Attempt(
        question=memory.slug(fields.text("question", required=True)),
        at=fields.time("at"),
        grade=fields.choice("grade", GRADES),
        answer=fields.text("answer"),
        misconception=fields.text("misconception"),
        task=fields.text("task"),
        session=fields.text("session"),
    )


def records(text: str, source: str, build: Callable[[Fields], T]) -> list[T]:
    """JSON Lines, or what an agent may write instead: one array or object, or any of these in a code fence."""
    text = re.sub(r"(?m)^```\w* *$", "", text)  # no line of JSON looks so, and the others keep their numbers
    opening = text.strip().partition("\n")[0].strip()
    if opening.startswith("[") or (opening and not opening.endswith("}")):
        whole = memory.parse_json(text, source)
        rows = whole if isinstance(whole, list) else [whole]
        return [build(Fields(row, f"{source}, item {number},")) for number, row in enumerate(rows, 1)]
    found = []
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            place = f"{source}, line {number},"
            found.append(build(Fields(memory.parse_json(line, place), place)))
    return found
