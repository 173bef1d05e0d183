"""A sitting: which questions it asks, which one is open, and whether the person has replied to it."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from itertools import chain, zip_longest

import memory
from memory_coach.bank import Bank, all_banks
from memory_coach.records import CATEGORIES, FORMAT, Attempt, Fields, Question
from memory_coach.schedule import Review, reviews_from

SITTING = "session.json"


@dataclass(frozen=True)
class Mode:
    name: str
    categories: tuple[str, ...] = CATEGORIES
    due_only: bool = False
    mixed: bool = False  # the categories take turns


@dataclass(frozen=True)
class Item:
    """A question, with the bank that takes its grade. One sitting can draw on several."""

    bank: Bank
    question: Question

    @property
    def key(self) -> str:
        return item_key(self.bank, self.question.id)


def item_key(bank: Bank, question_id: str) -> str:
    return f"{bank.project.key}/{question_id}"


def select(banks: Iterable[Bank], mode: Mode, count: int) -> list[Item]:
    """The longest overdue first, then new questions by priority, then those due soonest."""
    today, reviews = memory.now(), {}
    for bank in banks:
        asked = reviews_from(bank.attempts())
        for question in bank.live_questions():
            review = asked.get(question.id, Review())
            if question.category in mode.categories and (review.is_due(today) or not mode.due_only):
                reviews[Item(bank, question)] = review

    def rank(item: Item) -> tuple[bool, str, int]:
        return not reviews[item].is_due(today), reviews[item].due, item.question.priority

    items = sorted(reviews, key=rank)
    if mode.mixed:
        groups = ([item for item in items if item.question.category == category] for category in CATEGORIES)
        items = [item for item in chain.from_iterable(zip_longest(*groups)) if item]
    return items[:count]


@dataclass(frozen=True)
class State:
    """What is stored of a sitting. Which question is open follows from the attempts, so grading is one write."""

    id: str
    mode: str
    items: list[str]
    answered: str = ""  # the item that `answer` is the reply to
    answer: str = ""

    @classmethod
    def read(cls, bank: Bank) -> State | None:
        path = bank.path(SITTING)
        if not os.path.exists(path):
            return None
        fields = Fields(memory.read_json(path), path)
        return cls(
            id=fields.text("id", required=True),
            mode=fields.text("mode"),
            items=fields.text("items").split("\n"),
            answered=fields.text("answered"),
            answer=fields.text("answer"),
        )

    def write(self, bank: Bank) -> None:
        bank.write(SITTING, json.dumps({"format": FORMAT, **asdict(self)}, indent=2, ensure_ascii=False) + "\n")


@dataclass(frozen=True)
class Sitting:
    state: State
    items: list[Item]  # without those that have since been retired or removed
    grades: dict[str, int]  # by item

    @classmethod
    def read(cls, own: Bank) -> Sitting:
        state = State.read(own)
        if not state:
            raise memory.Refusal("no sitting is under way; start one with `coach quiz`")
        projects = {key.rpartition("/")[0] for key in state.items}
        banks = [bank for key, bank in all_banks(own.project).items() if key in projects]
        live, grades = {}, {}
        for bank in banks:
            for question in bank.live_questions():
                live[item_key(bank, question.id)] = Item(bank, question)
            for attempt in bank.attempts():
                if attempt.session == state.id:
                    grades[item_key(bank, attempt.question)] = attempt.grade
        return cls(state, [live[key] for key in state.items if key in live], grades)

    @property
    def waiting(self) -> list[Item]:
        return [item for item in self.items if item.key not in self.grades]

    def current(self) -> Item:
        if not self.waiting:
            raise memory.Refusal("this sitting is over; start another with `coach quiz`")
        return self.waiting[0]


def start(bank: Bank, mode: Mode, items: Iterable[Item]) -> None:
    with bank.locked():
        State(os.urandom(4).hex(), mode.name, [item.key for item in items]).write(bank)


def reply(bank: Bank, answer: str) -> tuple[Item, str]:
    """Keep the reply to the open question. The first one stands, since the expected answer is out after it."""
    with bank.locked():
        sitting = Sitting.read(bank)
        item = sitting.current()
        if sitting.state.answered == item.key:
            return item, sitting.state.answer
        replace(sitting.state, answered=item.key, answer=answer).write(bank)
        return item, answer


def grade(own: Bank, given: int, misconception: str, task: str) -> Item:
    """Only the question's own bank is locked: two sittings that each held their own too could wait for each other."""
    sitting = Sitting.read(own)
    item, state = sitting.current(), sitting.state
    if state.answered != item.key:
        raise memory.Refusal("the person has not replied yet; ask, wait, and pass their words to `coach answer`")
    attempt = Attempt(item.question.id, memory.now(), given, state.answer, misconception, task, state.id)
    with item.bank.locked():
        attempts = item.bank.attempts()
        if any((old.session, old.question) == (attempt.session, attempt.question) for old in attempts):
            raise memory.Refusal("this reply has just been graded; `coach ask` prints the next question")
        item.bank.save_attempts([*attempts, attempt])
    return item


def drop_stray_reply(own: Bank) -> None:
    """Forget a reply whose question is gone from its bank, as it is once its lesson has been erased."""
    with own.locked():
        state = State.read(own)
        if not state or not state.answered:
            return
        project, _, question = state.answered.rpartition("/")
        bank = all_banks(own.project).get(project)
        if not bank or question not in bank.questions():
            replace(state, answered="", answer="").write(own)


def bank_of(own: Bank, question_id: str) -> Bank:
    """The bank that an id refers to. Projects can share an id, and the open question may be another project's."""
    waiting = Sitting.read(own).waiting if State.read(own) else []
    return waiting[0].bank if waiting and waiting[0].question.id == question_id else own
