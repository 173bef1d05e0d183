"""Notes into lessons: each is checked and given a project, and what is new is saved."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import memory
from memory import Lesson, Project
from memory_import.notes import Found, Note, Skipped

_project_of = cache(memory.find_project)  # thousands of notes share a few folders


class Placed(NamedTuple):
    lesson: Lesson
    project: Project  # through which it is saved, even if it is personal

    @property
    def project_name(self) -> str | None:
        return self.project.name if self.lesson.scope == "project" else None


@dataclass
class Outcome:
    added: list[Placed] = field(default_factory=list)
    known: int = 0
    skipped: list[Skipped] = field(default_factory=list)


def bring_in(found: Iterable[Found], actor: str, scope: str | None, dry_run: bool) -> Outcome:
    outcome = Outcome()
    projects: dict[str, Project] = {}
    lessons: dict[str, list[Lesson]] = {}
    for item in found:
        placed = _place(item, actor, scope) if isinstance(item, Note) else item
        if isinstance(placed, Skipped):
            outcome.skipped.append(placed)
        else:
            projects[placed.project.key] = placed.project
            lessons.setdefault(placed.project.key, []).append(placed.lesson)
    for key, project in projects.items():
        new = _save(project, lessons[key], dry_run)
        outcome.added += [Placed(lesson, project) for lesson in new]
        outcome.known += len(lessons[key]) - len(new)
    return outcome


def _place(note: Note, actor: str, scope: str | None) -> Placed | Skipped:
    """A note as a checked and scrubbed lesson. If personal or placed by --scope, it is saved from here."""
    fields = {**note.fields, "scope": scope or note.fields.get("scope"), "origin": "import", "actor": actor}
    try:
        lesson = memory.lesson_from(fields)
        if lesson.scope == "personal":
            return Placed(lesson, _project_of("."))
        if note.homeless and not scope:
            raise memory.Refusal(f"{note.homeless}; import it from that project's folder, or choose with --scope")
        project = _project_of("." if scope else note.folder)
        if project.enabled is False:
            raise memory.Refusal(f"memory is off for {project.name}; run `on` there first")
        if "private" in lesson.tags and memory.setting("store.repository"):
            raise memory.Refusal("it is private, and store.repository would put it in the repository")
    except memory.Refusal as error:
        return Skipped(note.source, memory.describe(error))
    return Placed(lesson, project)


def _save(project: Project, offered: Sequence[Lesson], dry_run: bool) -> list[Lesson]:
    """Add what is new, and return it. What has since been edited, shared, archived or erased does not come back."""
    store = memory.Store(project if dry_run else memory.register(project))
    present = store.lessons(states=memory.STATES) if os.path.isdir(memory.home()) else []
    held = {(known, _home_scope(lesson)): lesson for lesson in present for known in lesson.ids}
    forgotten, distinct = memory.forgotten_ids(), _distinct(offered)
    new = [lesson for identity, lesson in distinct.items() if identity not in held and lesson.id not in forgotten]
    if dry_run:
        return new
    twins = []
    for identity, lesson in distinct.items():
        twin = held.get(identity)
        if twin and twin.is_own:
            if "private" in lesson.tags and "private" not in twin.tags:
                twin = store.change(twin, tags=(*twin.tags, "private"))
            twins.append(twin)
    # The store leaves a twin as it is, but retires what it replaces, which an import that was killed may not have done.
    store.add_many([*twins, *_as_revisions(new, offered, present)])
    return new


def _home_scope(lesson: Lesson) -> str:
    """A team lesson is a project's that has been shared."""
    return "project" if lesson.scope == "team" else lesson.scope


def _distinct(lessons: Iterable[Lesson]) -> dict[tuple[str, str], Lesson]:
    """By id and scope. Of two that say the same, a private one counts."""
    found: dict[tuple[str, str], Lesson] = {}
    for lesson in lessons:
        first = found.setdefault((lesson.id, lesson.scope), lesson)
        if "private" in lesson.tags and "private" not in first.tags:
            found[lesson.id, lesson.scope] = lesson
    return found


def _as_revisions(new: Iterable[Lesson], offered: Sequence[Lesson], present: Sequence[Lesson]) -> Iterable[Lesson]:
    """Where a source gave one lesson and now gives one other, the new one replaces the old."""
    imported = [old for old in present if old.origin == "import" and old.is_own and old.state == "active"]
    before = _only_of_their_source(imported)
    now = _only_of_their_source(offered)
    for lesson in new:
        source = (lesson.ref, lesson.scope)
        if source in before and source in now and not before[source].edited:
            yield lesson.but(supersedes=(before[source].id,))
        else:
            yield lesson


def _only_of_their_source(lessons: Sequence[Lesson]) -> dict[tuple[object, str], Lesson]:
    counts = Counter((lesson.ref, lesson.scope) for lesson in lessons)
    alone = [lesson for lesson in lessons if lesson.ref and counts[lesson.ref, lesson.scope] == 1]
    return {(lesson.ref, lesson.scope): lesson for lesson in alone}
