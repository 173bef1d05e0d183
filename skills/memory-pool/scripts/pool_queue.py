"""The review queue: drafts of the person's lessons, fit for strangers, that wait for the person's word.

A draft's id is the hash of its text, so approving an id approves exactly that text. Only a lesson's title, body and
tags go into a draft: its evidence, files, commands and dates are never read here.
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import pool_format
import pool_scrub
from pool_format import Learning
from pool_pull import FORMAT, read_versioned, state_path

import memory

MAX_PER_CALL = 10  # lessons; one call for several spares the daily cap
MAX_TAGS = 8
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
    **dict.fromkeys(("title", "body", "trigger"), _TEXT),
    "tags": {"type": "array", "items": _TEXT},
}
SCHEMA = memory.object_schema({"lessons": {"type": "array", "items": memory.object_schema(_REWRITE)}})


@dataclass(frozen=True)
class Item:
    """`pending`, then `approved`, `published` and perhaps `retracted`; or else `rejected`, `replaced` or `blocked`."""

    id: str
    status: str = "pending"
    content: Mapping[str, Any] | None = None  # None once there is no reason to keep the text
    source: str = ""  # the id of the person's lesson; empty for a co-signature
    note: str = ""
    pool: str = ""  # the URL that it was approved for
    branch: str = ""

    @property
    def is_open(self) -> bool:
        return self.status in ("pending", "approved")

    @property
    def path(self) -> str:
        return state_path("queue", f"{self.id.rpartition(':')[2]}.json")

    def learning(self) -> Learning:
        """The text, if it is still the one that the id stands for."""
        if not self.content or self.id != pool_format.content_id(self.content, self.id.partition(":")[0]):
            raise memory.Refusal(f"the text of {memory.short_id(self.id)} has changed; queue and approve it again")
        return Learning(self.id, self.content)

    def save(self, **changes: Any) -> Item:
        item = replace(self, **changes)
        memory.write_json(self.path, {"format": FORMAT, **asdict(item)})
        return item


def items() -> list[Item]:
    found = []
    for path in memory.list_folder(state_path("queue"), ".json"):
        try:
            found.append(Item(**read_versioned(path)))
        except TypeError:
            raise memory.Refusal(f"{path} is not an item of the queue; delete it") from None
    return found


def own_lessons() -> list[memory.Lesson]:
    groups = memory.lessons_by_project([*memory.all_projects(), memory.find_project()]).values()
    return [lesson for lessons in groups for lesson in lessons if lesson.is_own]


def drop_forgotten() -> None:
    """A lesson that was erased takes its drafts along. Of what was published, the id stays, for `retract`."""
    forgotten = memory.forgotten_ids()
    for item in items():
        if item.source in forgotten and not item.branch:
            os.remove(item.path)
        elif item.source in forgotten and item.content:
            item.save(content=None)


def refresh() -> int:
    """Bring the queue up to date with the lessons that the model pass has marked general. Counts the new drafts."""
    drop_forgotten()
    lessons, queued = own_lessons(), items()
    active = {known for lesson in lessons for known in lesson.ids}
    for item in queued:
        if item.source and item.source not in active and item.status in ("pending", "blocked"):
            os.remove(item.path)
    seen = {item.source for item in queued}
    fresh = {lesson.id: lesson for lesson in lessons if lesson.general and seen.isdisjoint(lesson.ids)}
    try:
        return sum(item.is_open for item in draft(list(fresh.values())[:MAX_PER_CALL]))
    except memory.Failure as failure:
        memory.say(f"memory: {memory.plural(len(fresh), 'lesson')} left to draft later: {memory.describe(failure)}")
        return 0


def draft(lessons: Sequence[memory.Lesson]) -> list[Item]:
    """Scrub, have a model rewrite if there is one, and scrub again. What cannot be masked never reaches the model."""
    names = pool_scrub.private_names() if lessons else []
    made, notes = [], {}
    for number, lesson in enumerate(lessons, 1):
        text = f"{lesson.title}\n{lesson.body}"
        grave = {pool_scrub.SECRET, pool_scrub.BUSINESS}
        if "private" in lesson.tags:
            made.append(_block(lesson, "it is tagged private"))
        elif len(text) > pool_format.MAX_TEXT:
            made.append(_block(lesson, f"it is longer than {pool_format.MAX_TEXT:,} characters"))
        elif reasons := sorted(grave.intersection(pool_scrub.objections_to_sending(text, ()))):
            made.append(_block(lesson, f"it holds {' and '.join(reasons)}"))
        else:
            title, body = (pool_scrub.without_specifics(part, names) for part in (lesson.title, lesson.body))
            tags = [tag for tag in lesson.tags if not pool_scrub.objections_to_sending(tag, names)]
            notes[number] = {"number": number, "title": title, "body": body, "tags": tags}
    if not notes or not memory.model_ready():
        return made + [_enqueue(lessons[n - 1], note, names, "no model has rewritten it") for n, note in notes.items()]
    answer = memory.ask_model("pool", INSTRUCTIONS, json.dumps(list(notes.values()), ensure_ascii=False), SCHEMA)
    rewrites = {str(row.get("number")): row for row in answer["lessons"] if isinstance(row, dict)}
    for number in notes:
        if (rewrite := rewrites.get(str(number), {})).get("general") is True:
            made.append(_enqueue(lessons[number - 1], rewrite, names, "rewritten by a model"))
        else:
            made.append(_block(lessons[number - 1], "the model found nothing in it for strangers"))
    return made


def reword(lesson: memory.Lesson, title: str, body: str) -> Item:
    """A draft in the person's own words."""
    fields, names = {"title": title or lesson.title, "body": body or lesson.body}, pool_scrub.private_names()
    if "private" in lesson.tags:
        raise memory.Refusal(f"this lesson is private; to publish it, first remove that tag from {lesson.path}")
    if problem := unfit(_learning(lesson, fields), names):
        raise memory.Refusal(f"that text cannot be published: {problem}")
    return _enqueue(lesson, fields, names, "in your words")


def unfit(learning: Learning, names: Sequence[str]) -> str:
    """Why a text of ours may not be published, or nothing."""
    if not learning.field("title") or not learning.field("body"):
        return "it needs a title and a body"
    if len(learning.text) > pool_format.MAX_TEXT:
        return f"it is longer than {pool_format.MAX_TEXT:,} characters"
    if pool_format.OPENER in learning.text:
        return f"it holds {pool_format.OPENER}, which opens a pool file's record"
    reasons = pool_scrub.objections_to_sending(learning.text.removesuffix(learning.field("category")), names)
    return f"it holds {' and '.join(reasons)}" if reasons else ""


def _learning(lesson: memory.Lesson, fields: Mapping[str, Any]) -> Learning:
    title, body, trigger = (
        text if isinstance(text := fields.get(n), str) else "" for n in ("title", "body", "trigger")
    )
    tags = fields["tags"][:MAX_TAGS] if isinstance(fields.get("tags"), list) else []
    content = {
        "schema": pool_format.SCHEMA,
        "type": "semantic" if lesson.kind in ("fact", "decision", "question") else "procedural",
        "category": CATEGORIES.get(lesson.kind, "domain-knowledge"),
        "title": " ".join(_encodable(title).split()),
        "body": "\n".join(_encodable(body).splitlines()),
        "trigger": " ".join(_encodable(trigger).split()),
        "tags": [" ".join(_encodable(tag).split()) for tag in tags if isinstance(tag, str)],
    }
    return Learning.of(content)


def _encodable(text: str) -> str:
    return text.encode("utf-8", "replace").decode()


def _enqueue(lesson: memory.Lesson, fields: Mapping[str, Any], names: Sequence[str], note: str) -> Item:
    learning = _learning(lesson, fields)
    if problem := unfit(learning, names):
        return _block(lesson, problem)
    queued = items()
    for older in queued:
        if older.source in lesson.ids and older.id != learning.id and (older.is_open or older.status == "blocked"):
            os.remove(older.path)
    same = next((item for item in queued if item.id == learning.id), None)
    if same and same.source and same.source not in lesson.ids:
        return _block(lesson, f"its text is in the queue already, as {memory.short_id(same.id)}")
    if same and same.status in ("approved", "published"):
        return same.save(source=lesson.id)
    return Item(learning.id, "pending", learning.content, lesson.id, note).save()


def _block(lesson: memory.Lesson, reason: str) -> Item:
    """Keeps the reason and none of the text. It also keeps the lesson from being drafted again."""
    return Item(lesson.id, "blocked", None, lesson.id, reason).save()
