"""From the person's lessons to drafts that are fit for strangers: scrub, have a model rewrite, and scrub again.

Only a lesson's title, body and tags go into a draft: its evidence, files, commands and dates are never read here.
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import memory
from memory_pool import format as pool_format
from memory_pool import queue, scrub
from memory_pool.format import MAX_TEXT_CHARACTERS, Content, Learning
from memory_pool.queue import Draft

MAX_PER_CALL = 10  # lessons: more spares the daily cap, and gets each less care
MAX_TAGS = 8  # a few more than the model is asked for, and few enough to review
CATEGORIES = {"pitfall": "pitfall", "procedure": "workflow", "tool-quirk": "tooling", "preference": "workflow"}
INSTRUCTIONS = """\
You prepare a programmer's notes for a public collection that strangers' coding agents read.
Rewrite each note so that it helps in an unrelated project and reveals nothing about where it came from.
Keep the technical point, the public tool's name, its flags and its error text. Add no claim of your own.
Leave out every project, company, customer, person, host, internal path, ticket, date and long number, and every
placeholder in square brackets. `trigger` says in a few words when the note applies; `tags` are up to five single words.
Set `general` to false if nothing useful is left, if the note is one person's taste, or if it touches business
matters such as money, staff, deals or plans. Answer for every note, under its `number`."""
_TEXT = {"type": "string"}
_REWRITE = {
    "number": {"type": "integer"},
    "general": {"type": "boolean"},
    "title": _TEXT,
    "body": _TEXT,
    "trigger": _TEXT,
    "tags": {"type": "array", "items": _TEXT},
}
SCHEMA = memory.object_schema({"lessons": {"type": "array", "items": memory.object_schema(_REWRITE)}})
TOO_LONG = f"it is longer than {MAX_TEXT_CHARACTERS:,} characters"


class Wording(NamedTuple):
    title: str
    body: str
    trigger: str = ""
    tags: Sequence[str] = ()


def refresh() -> int:
    """Bring the queue up to date with the lessons that the model pass has marked general. Counts the new drafts."""
    queue.drop_forgotten()
    lessons = _own_lessons()
    active = {known for lesson in lessons for known in lesson.ids}
    queued = queue.drafts().values()
    for draft in queued:
        if draft.lesson and draft.lesson not in active and draft.status in ("pending", "blocked"):
            os.remove(draft.path)
    drafted = {draft.lesson for draft in queued}
    waiting = {lesson.id: lesson for lesson in lessons if lesson.general and drafted.isdisjoint(lesson.ids)}
    if not waiting:
        return 0
    try:
        made = draft_lessons(list(waiting.values())[:MAX_PER_CALL])
    except memory.Failure as failure:
        memory.say(f"memory: {memory.plural(len(waiting), 'lesson')} left to draft later: {memory.describe(failure)}")
        return 0
    return len([draft for draft in made if draft.is_open])


def draft_lessons(lessons: Sequence[memory.Lesson]) -> list[Draft]:
    """Queue a draft of each lesson. What cannot be masked never reaches the model."""
    names = scrub.private_names()
    made, usable = [], []
    for lesson in lessons:
        if reason := _why_blocked(lesson):
            made.append(queue.add(Draft.blocked(lesson, reason), lesson))
        else:
            usable.append(lesson)
    masked = [_masked(lesson, names) for lesson in usable]
    wordings: Sequence[Wording | None] = masked
    note = "no model has rewritten it"
    if masked and memory.model_ready():
        wordings, note = _rewritten(masked), "rewritten by a model"
    for lesson, wording in zip(usable, wordings):
        made.append(queue.add(_draft(lesson, wording, names, note), lesson))
    return made


def reword(lesson: memory.Lesson, title: str, body: str) -> Draft:
    """Queue a draft in the person's own words."""
    if "private" in lesson.tags:
        raise memory.Refusal(f"this lesson is private; to publish it, first remove that tag from {lesson.path}")
    if body and not title and lesson.text == lesson.body:  # its title only repeats the text that is being replaced
        title = memory.lesson_from({"body": body}).title
    wording = Wording(title or lesson.title, body or lesson.body)
    draft = _draft(lesson, wording, scrub.private_names(), "in your words")
    if draft.status == "blocked":
        raise memory.Refusal(f"that text cannot be published: {draft.note}")
    return queue.add(draft, lesson)


def why_unfit(content: Content, names: Sequence[str]) -> str:
    """Why a text of ours may not be published, or nothing."""
    if not content.title or not content.body:
        return "it needs a title and a body"
    if len(content.text) > MAX_TEXT_CHARACTERS:
        return TOO_LONG
    if pool_format.OPENER in content.text:
        return f"it holds {pool_format.OPENER}, which opens a pool file's record"
    reasons = scrub.objections_to_sending(content.text, names)
    return f"it holds {' and '.join(reasons)}" if reasons else ""


def _own_lessons() -> list[memory.Lesson]:
    groups = memory.lessons_by_project([*memory.all_projects(), memory.find_project()]).values()
    return [lesson for lessons in groups for lesson in lessons if lesson.is_own]


def lessons_elsewhere() -> set[str]:
    """The ids of the lessons that only other projects have."""
    here = memory.find_project()
    groups = memory.lessons_by_project([*memory.all_projects(), here], (*memory.STATES, "candidate"))
    ids = {key: {known for lesson in lessons for known in lesson.ids} for key, lessons in groups.items()}
    return set().union(*ids.values()) - ids[""] - ids[here.key]


def _why_blocked(lesson: memory.Lesson) -> str:
    """What no placeholder can mend, or nothing."""
    text = f"{lesson.title}\n{lesson.body}"
    if "private" in lesson.tags:
        return "it is tagged private"
    if len(text) > MAX_TEXT_CHARACTERS:
        return TOO_LONG
    grave = {scrub.SECRET, scrub.BUSINESS}.intersection(scrub.objections_to_sending(text, ()))
    return f"it holds {' and '.join(sorted(grave))}" if grave else ""


def _masked(lesson: memory.Lesson, names: Sequence[str]) -> Wording:
    return Wording(
        title=scrub.without_specifics(lesson.title, names),
        body=scrub.without_specifics(lesson.body, names),
        tags=[tag for tag in lesson.tags if not scrub.objections_to_sending(tag, names)],
    )


def _rewritten(wordings: Sequence[Wording]) -> list[Wording | None]:
    """The model's version of each, or None where it finds nothing for strangers."""
    notes = [{"number": number, **wording._asdict()} for number, wording in enumerate(wordings, 1)]
    answer = memory.ask_model("pool", INSTRUCTIONS, json.dumps(notes, ensure_ascii=False), SCHEMA)
    rows = {str(row.get("number")): row for row in answer["lessons"] if isinstance(row, dict)}
    return [_wording(rows.get(str(note["number"]), {})) for note in notes]


def _wording(row: Mapping[str, Any]) -> Wording | None:
    """A model's answer, in which any value may be of the wrong type."""
    if row.get("general") is not True:
        return None
    texts = {name: value for name, value in row.items() if isinstance(value, str)}
    listed = row["tags"] if isinstance(row.get("tags"), list) else []
    tags = [tag for tag in listed if isinstance(tag, str)]
    return Wording(texts.get("title", ""), texts.get("body", ""), texts.get("trigger", ""), tags)


def _draft(lesson: memory.Lesson, wording: Wording | None, names: Sequence[str], note: str) -> Draft:
    if not wording:
        return Draft.blocked(lesson, "the model found nothing in it for strangers")
    content = Content(
        type="semantic" if lesson.kind in ("fact", "decision", "question") else "procedural",
        category=CATEGORIES.get(lesson.kind, "domain-knowledge"),
        title=memory.one_line(wording.title),
        body="\n".join(wording.body.splitlines()).strip(),
        trigger=memory.one_line(wording.trigger),
        tags=tuple(memory.one_line(tag) for tag in wording.tags[:MAX_TAGS]),
    )
    if reason := why_unfit(content, names):
        return Draft.blocked(lesson, reason)
    learning = Learning.of(content)
    return Draft(learning.id, content=dict(learning.record), lesson=lesson.id, note=note)
