"""First questions, drafted from the pack and the lessons with no model, and kept in step with them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from coach_bank import ATTEMPTS, MAX_TEXT, QUESTIONS, Bank, Question, question_id

import memory

# For each file of the pack: the category, the priority and the question that one of its sections makes.
PROMPTS = {
    "project-card.md": ("architecture", 1, "What does the project card say under “{}”?"),
    "architecture.md": ("architecture", 2, "Explain “{}” in this project's architecture."),
    "runbook.md": ("operations", 2, "What are the runbook's steps for “{}”?"),
    "gotchas.md": ("failure", 1, "You run into “{}”. What is the cause, and what do you do?"),
}
LESSON_CATEGORIES = {
    "pitfall": "failure", "tool-quirk": "failure", "decision": "change", "procedure": "operations",
    "preference": "operations", "fact": "architecture",
}  # fmt: skip
MAX_LESSONS = 200  # the most trusted; a person cannot review more


def _draft(source: str, question: str, answer: str, category: str, priority: int) -> Question:
    answer = re.sub(r"(?m)^(?:— by .*|\(Shortened\. .*)$", "", answer).strip()
    question, answer = (memory.scrub(memory.clip(text, MAX_TEXT // 2)) for text in (question, answer))
    return Question(question_id(source), question, answer, category, source=source, priority=priority, drafted=True)


def _from_pack(root: str) -> Iterator[Question]:
    folder = os.path.join(root, memory.PACK_FOLDER)
    for path in memory.walk_files(folder) if memory.inside(folder, root) else ():
        name = Path(path).relative_to(folder).as_posix()
        if name not in PROMPTS and not (name.startswith("decisions/") and name.endswith(".md")):
            continue
        text = memory.scrub(re.sub(r"(?s)<!--.*?(?:-->|\Z)", "", memory.read_text(path)))
        source = f"{memory.PACK_FOLDER}/{name}"
        if name in PROMPTS:
            category, priority, prompt = PROMPTS[name]
            for heading, body in memory.sections(text, 2):
                title = heading.strip("# \n") or name
                yield _draft(f"{source}#{title}", prompt.format(title.rstrip(".?")), body, category, priority)
        elif not memory.is_past_decision(text):
            heading, _, body = text.strip().partition("\n")
            question = f"Why was “{heading.strip('# .')}” decided, and what would changing it affect?"
            yield _draft(source, question, body, "change", 2)


def _from_lesson(lesson: memory.Lesson) -> Iterator[Question]:
    """A lesson's title often is its answer, so the question shows an error, or only the lesson's first words."""
    category, words = LESSON_CATEGORIES[lesson.kind], lesson.body.split()
    if len(words) < 4:  # a script without spaces
        opening = lesson.body[: min(len(lesson.body) // 2, 30)]
    else:
        opening = " ".join(words[: min(len(words) // 2, 15)])
    question = f"Finish this {lesson.kind}, and say why it holds: “{opening} …”"
    if lesson.errors:
        question = f"A command fails with: {lesson.errors[0]}. What is the cause, and what gets past it?"
    yield _draft(lesson.id, question, lesson.text, category, 2)
    if lesson.files and not any(Path(name).name in lesson.text for name in lesson.files):
        question = f"Where in the code does this apply: “{memory.clip(lesson.body, 300)}”"
        yield _draft(f"{lesson.id}#files", question, ", ".join(lesson.files), "trace", 3)


def drafts(project: memory.Project) -> dict[str, Question]:
    lessons = memory.Store(project).lessons(("project", "team"))
    replaced = {older for lesson in lessons for older in lesson.supersedes}
    current = [x for x in lessons if x.kind in LESSON_CATEGORIES and replaced.isdisjoint(x.ids)]
    current.sort(key=lambda lesson: (-lesson.confidence, lesson.id))
    found = [*_from_pack(project.root), *(question for x in current[:MAX_LESSONS] for question in _from_lesson(x))]
    return {question.id: question for question in found if question.expected_answer_summary}


def refresh(bank: Bank) -> dict[str, Question]:
    """Draft again, so that no answer is older than its source. An agent's own questions and all attempts stay."""
    drop_forgotten(bank)
    before = bank.questions()
    fresh = {
        key: replace(draft, retired=key in before and before[key].retired)
        for key, draft in drafts(bank.project).items()
    }
    questions = {**fresh, **{key: question for key, question in before.items() if not question.drafted}}
    bank.save(QUESTIONS, questions.values())
    return questions


def drop_forgotten(bank: Bank) -> set[str]:
    """What the person has erased from memory goes from here too, with what they answered. Returns the ids."""
    forgotten = memory.forgotten_ids()
    questions = bank.questions()
    doomed = {question_id(source) for lesson in forgotten for source in (lesson, f"{lesson}#files")}
    short = set(map(memory.short_id, forgotten))
    doomed.update(key for key, question in questions.items() if memory.short_id(question.source) in short)
    attempts = bank.attempts()
    if any(attempt.question in doomed for attempt in attempts):
        bank.save(ATTEMPTS, (attempt for attempt in attempts if attempt.question not in doomed))
    if not doomed.isdisjoint(questions):
        bank.save(QUESTIONS, (question for key, question in questions.items() if key not in doomed))
    return doomed
