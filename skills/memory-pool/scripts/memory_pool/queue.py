"""The queue: drafts that wait for the person's word, and a record of what became of each.

A draft's id is the hash of its text, so approving an id approves exactly that text.
"""

from __future__ import annotations

import os
from dataclasses import dataclass, field, replace
from typing import Any

import memory
from memory_pool import home
from memory_pool.format import Learning
from memory_pool.home import POOL
from memory_pool.pull import NEAR, Pool, nearness

STATUSES = ("pending", "approved", "published", "retracted", "rejected", "replaced", "blocked")


@dataclass(frozen=True)
class Draft:
    """`pending`, then `approved`, `published` and perhaps `retracted`; or else `rejected`, `replaced` or `blocked`."""

    id: str  # that of its lesson if it is blocked, since it then has no text
    status: str = "pending"
    content: dict[str, Any] = field(default_factory=dict)  # empty once there is no reason to keep the text
    lesson: str = ""  # the id of the person's lesson; empty for a co-signature
    note: str = ""
    pool: str = ""  # the URL that it was approved for
    branch: str = ""  # where it was published

    @classmethod
    def blocked(cls, lesson: memory.Lesson, reason: str) -> Draft:
        """Keeps the reason and none of the text. It also keeps the lesson from being drafted again."""
        return cls(lesson.id, "blocked", lesson=lesson.id, note=reason)

    @property
    def is_open(self) -> bool:
        return self.status in ("pending", "approved")

    @property
    def needs_person(self) -> bool:
        return self.is_open or self.status == "blocked"

    @property
    def path(self) -> str:
        return POOL.state("queue", f"{self.id.rpartition(':')[2]}.json")

    def learning(self) -> Learning | None:
        """The text, if there is one and it is still what the id stands for."""
        learning = Learning(self.id, self.content)
        try:
            return learning if learning.is_intact() else None
        except memory.Refusal:
            return None

    def checked_learning(self) -> Learning:
        learning = self.learning()
        if not learning:
            remedy = "`pool queue --add LESSON --body TEXT` makes a new draft"
            raise memory.Refusal(f"the text of {memory.short_id(self.id)} has changed; {remedy}")
        return learning

    def save(self, **changes: Any) -> Draft:
        draft = replace(self, **changes)
        home.save(draft, draft.path)
        return draft


def drafts() -> dict[str, Draft]:
    """Everything in the queue, by id."""
    found = {}
    for path in memory.list_folder(POOL.state("queue"), ".json"):
        draft = home.load(Draft, path, "delete it")
        if draft.path != path:
            raise memory.Refusal(f"{path} is not named after its `id`; delete it")
        if draft.status not in STATUSES:
            raise memory.Refusal(f"{path} has no valid `status`; delete it")
        found[draft.id] = draft
    return found


def add(draft: Draft, lesson: memory.Lesson) -> Draft:
    """Queue a lesson's new draft. One that has a text takes the place of those of the lesson that still wait."""
    queued = drafts()
    same = queued.get(draft.id)
    if draft.status == "blocked":
        return draft.save()
    if same and same.lesson and same.lesson not in lesson.ids:
        return Draft.blocked(lesson, f"its text is in the queue already, as {memory.short_id(same.id)}").save()
    if same and same.status in ("approved", "published"):
        draft = replace(same, content=draft.content, lesson=lesson.id)
    draft.save()
    for older in queued.values():
        if older.lesson in lesson.ids and older.id != draft.id and older.needs_person:
            os.remove(older.path)
    return draft


def approve(draft: Draft, pool: Pool) -> None:
    """A co-signature takes the place of the person's own drafts that say nearly the same."""
    learning = draft.checked_learning()
    draft.save(status="approved", pool=pool.membership.url)
    if learning.path not in pool.files:
        return
    for other in drafts().values():
        is_own_wording = other.is_open and other.lesson and other.id != draft.id
        wording = other.learning() if is_own_wording else None
        if wording and nearness(wording.content, learning.content) >= NEAR:
            other.save(status="replaced", note=f"by a co-signature on {memory.short_id(draft.id)}")


def drop_forgotten() -> None:
    """A lesson that was erased takes its drafts along. Of what was published, the id stays, for `retract`."""
    forgotten = memory.forgotten_ids()
    for draft in drafts().values():
        if draft.lesson not in forgotten:
            continue
        if not draft.branch:
            os.remove(draft.path)
        elif draft.content:
            draft.save(status="published", content={})
