"""First questions, drafted from the pack and the lessons with no model, and kept in step with them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, zip_longest
from pathlib import Path
from typing import NamedTuple

import memory
from memory_coach.bank import Bank
from memory_coach.records import MAX_TEXT, Question, question_id


class Prompt(NamedTuple):
    category: str
    priority: int
    question: str  # with a place for what it is about


SECTION_PROMPTS = {
    "project-card.md": Prompt("architecture", 1, "What does the project card say under “{}”?"),
    "architecture.md": Prompt("architecture", 2, "Explain “{}” in this project's architecture."),
    "runbook.md": Prompt("operations", 1, "What are the runbook's steps for “{}”?"),
    "gotchas.md": Prompt("failure", 1, "You run into “{}”. What is the cause, and what do you do?"),
}
DECISION_PROMPT = Prompt("change", 2, "Why was “{}” decided, and what would changing it affect?")
PLACE_PROMPT = Prompt("trace", 3, "Where in the code does this apply: “{}”")
LESSON_CATEGORIES = {
    "pitfall": "failure",
    "tool-quirk": "failure",
    "decision": "change",
    "procedure": "operations",
    "preference": "operations",
    "fact": "architecture",
}
MAX_LESSONS = 200  # the most trusted; a person cannot review more
MAX_CUE_WORDS, MAX_CUE_CHARACTERS = 15, 30  # of a lesson's start: enough to know it by, and too little to give it away
WALL = r'(?s)`[^`]+` failed with "(?P<error>.+?)"\.(?P<cure> .+|$)'
DRAFT_MARK = r"(?m) ?\(draft: .*\)$"
BOOKKEEPING_LINE = r"(?m)^(?:— by .*|\(Shortened\. .*)$"


def refresh(bank: Bank) -> None:
    """Draft again, so that no answer is older than its source. An agent's own questions and all attempts stay."""
    drop_forgotten(bank)
    before = bank.questions().values()
    retired = {question.id for question in before if question.retired}
    in_turn = zip_longest(_from_pack(bank.project.root, _own_lessons(bank.project)), _from_lessons(bank.project))
    drafts = filter(None, chain.from_iterable(in_turn))  # so that a first quiz has some of both
    fresh = {draft.id: replace(draft, retired=draft.id in retired) for draft in drafts if draft.expected_answer_summary}
    written = {question.id: question for question in before if not question.drafted}
    bank.save_questions({**fresh, **written}.values())


def drop_forgotten(bank: Bank) -> None:
    """What the person has erased from memory goes from here too, with what they answered."""
    forgotten = memory.forgotten_ids()
    questions = bank.questions()
    attempts = bank.attempts()
    # A draft leaves the bank when its lesson is archived, and its attempts stay; so its id is worked out again.
    doomed = {question_id(source) for lesson in forgotten for source in (lesson, _place_source(lesson))}
    short_ids = set(map(memory.short_id, forgotten))
    doomed.update(question.id for question in questions.values() if memory.short_id(question.source) in short_ids)
    if any(attempt.question in doomed for attempt in attempts):  # first, while the questions still say which they are
        bank.save_attempts(attempt for attempt in attempts if attempt.question not in doomed)
    if not doomed.isdisjoint(questions):
        bank.save_questions(question for question in questions.values() if question.id not in doomed)


def _draft(source: str, prompt: Prompt, subject: str, answer: str) -> Question:
    def stored(text: str) -> str:
        return memory.scrub(memory.clip(text.strip(), MAX_TEXT // 2))  # the other half is room for masks

    return Question(
        id=question_id(source),
        question=stored(prompt.question.format(subject)),
        expected_answer_summary=stored(re.sub(BOOKKEEPING_LINE, "", answer)),
        category=prompt.category,
        source=source[:MAX_TEXT],
        priority=prompt.priority,
        drafted=True,
    )


def _from_pack(root: str, lessons: set[str]) -> Iterator[Question]:
    folder = os.path.join(root, memory.PROJECT_PACK)
    if not memory.inside(folder, root):
        return
    for path in memory.walk_files(folder):
        name = Path(path).relative_to(folder).as_posix()
        source = f"{memory.PROJECT_PACK}/{name}"
        if name in SECTION_PROMPTS:
            for heading, body in memory.sections(_prose(path, lessons), 2):
                title = heading.strip("# \n") or name
                yield _draft(f"{source}#{title}", SECTION_PROMPTS[name], title.rstrip(".?"), body)
        elif name.startswith("decisions/") and name.endswith(".md"):
            text = _prose(path, lessons)
            heading, _, body = text.strip().partition("\n")
            if not memory.is_past_decision(text) and _cited(memory.read_text(path)).isdisjoint(lessons):
                yield _draft(source, DECISION_PROMPT, heading.strip("# ."), body)


def _own_lessons(project: memory.Project) -> set[str]:
    """The short ids of all that this memory holds or has erased. A teammate's lessons are known only from the pack."""
    lessons = memory.Store(project).lessons(("personal", "project", "team"), memory.STATES)
    return set(map(memory.short_id, [*memory.forgotten_ids(), *(known for one in lessons for known in one.ids)]))


def _cited(text: str) -> set[str]:
    return set(re.findall(r"\(draft: lesson (\w+)", text))


def _prose(path: str, lessons: set[str]) -> str:
    """A file's text with no comments, secrets or marks of drafts. A draft of a lesson is asked as that lesson."""
    text = memory.scrub(re.sub(r"(?s)<!--.*?(?:-->|\Z)", "", memory.read_text(path)))
    return re.sub(DRAFT_MARK, "", "\n".join(line for line in text.split("\n") if _cited(line).isdisjoint(lessons)))


def _from_lessons(project: memory.Project) -> Iterator[Question]:
    lessons = memory.Store(project).lessons(("project", "team"))
    replaced = {older for lesson in lessons for older in lesson.supersedes}
    current = [lesson for lesson in lessons if lesson.kind in LESSON_CATEGORIES and replaced.isdisjoint(lesson.ids)]
    current.sort(key=lambda lesson: (_priority(lesson), -lesson.confidence, lesson.id))
    for lesson in current[:MAX_LESSONS]:
        yield _from_lesson(lesson)
        if lesson.files and not any(Path(name).name in lesson.text for name in lesson.files):
            yield _draft(_place_source(lesson.id), PLACE_PROMPT, memory.clip(lesson.body, 300), ", ".join(lesson.files))


def _from_lesson(lesson: memory.Lesson) -> Question:
    """A lesson's title often is its answer, so the question shows an error, or only the lesson's first words."""
    quoted = re.match(WALL, lesson.body)  # a wall has many errors, and its cure is for the one that it quotes
    if quoted and not quoted["cure"]:
        question = "Which command has failed here with: {}?"
        cue = quoted["error"].rstrip(".")
    elif lesson.errors:
        question = "A command fails with: {}. What is the cause, and what gets past it?"
        cue = (quoted["error"] if quoted else lesson.errors[0]).rstrip(".")
    else:
        question = f"Finish this {lesson.kind}, and say why it holds: “{{}} …”"
        cue = _first_half(lesson.body)
    return _draft(lesson.id, Prompt(LESSON_CATEGORIES[lesson.kind], _priority(lesson), question), cue, lesson.text)


def _priority(lesson: memory.Lesson) -> int:
    """What the pack would draft comes first: what is repeated, and a wall with a cure. Any other wall may be chance."""
    if lesson.sessions > 1 or lesson.fix:
        return 1
    return 3 if memory.is_wall(lesson) and lesson.origin == "rule" else 2


def _first_half(text: str) -> str:
    words = text.split()
    if len(words) < 4:  # a script without spaces
        return text[: min(len(text) // 2, MAX_CUE_CHARACTERS)]
    return " ".join(words[: min(len(words) // 2, MAX_CUE_WORDS)])


def _place_source(lesson_id: str) -> str:
    return f"{lesson_id}#files"
