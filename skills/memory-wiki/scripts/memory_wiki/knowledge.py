"""What the memory holds at one moment: every fact, and whether it is still in force."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import memory
from memory_wiki.commits import COMMITS, commit_source
from memory_wiki.facts import (
    Fact,
    cited_facts,
    commit_fact,
    discussion_fact,
    discussion_id,
    lesson_fact,
    lesson_id,
    passage_fact,
    sitting_fact,
)
from memory_wiki.sessions import read_journals
from memory_wiki.sources import Source, stored_sources
from memory_wiki.state import forgotten_mark, read_state
from memory_wiki.text import page_slug

_ERASABLE = ("lesson", "session", "discussion")


@dataclass
class Knowledge:
    projects: dict[str, memory.Project]
    forgotten: str  # the `forgotten_mark`
    sources: list[Source]
    journals: dict[str, int] = field(default_factory=dict)  # the size of each
    facts: list[Fact] = field(default_factory=list)  # oldest first
    retired: list[Fact] = field(default_factory=list)  # superseded, archived, expired, muted, or of a project now off
    prompts: set[str] = field(default_factory=set)  # the key of every one in the journals

    @cached_property
    def hashes(self) -> set[str]:
        """Those of the facts that still exist, in force or not."""
        return {fact.hash for fact in self.facts + self.retired}

    @cached_property
    def ids(self) -> set[str]:
        ids = set(map(discussion_id, self.prompts))  # a discussion that is cut otherwise now is not erased
        for fact in self.facts + self.retired:
            ids.add(fact.id)
            if fact.lesson:
                ids.update(map(lesson_id, fact.lesson.former_ids))
        return ids

    @cached_property
    def folders(self) -> dict[str, str]:
        """Each project's folder in the vault. Of two namesakes, the one that came later goes by its key."""
        names: dict[str, str] = {}
        for key, project in self.projects.items():
            name = page_slug(project.name)
            names[key] = key if name in names.values() else name
        return names

    @cached_property
    def files(self) -> dict[str, Source]:
        """The documents and chat exports, by path."""
        return {source.path: source for source in self.sources if source.type != "commits"}

    def place(self, project: str) -> str:
        return self.projects[project].name if project else "every project"

    def cites_erased(self, line: str) -> bool:
        return any(label.startswith(_ERASABLE) and label not in self.ids for label in cited_facts(line))


def gather(save: bool) -> Knowledge:
    """Read the whole memory, apart from what others have put in a pool. Without `save`, a read-only home will do."""
    projects = {project.key: project for project in memory.all_projects()}
    known = Knowledge(projects, forgotten_mark(), _sources(projects.values(), save))
    facts: list[Fact] = []
    for source in known.sources:
        key = source.project if source.project in known.projects else ""
        to_fact = commit_fact if source.type == "commits" else passage_fact
        facts += [to_fact(passage, source, key) for passage in source.passages]
    for project in projects.values():
        facts += _journal_facts(known, project, save)
    for key, lessons in memory.lessons_by_project(known.projects.values(), memory.STATES).items():
        for fact, in_force in _lesson_facts(lessons, key):
            (facts if in_force else known.retired).append(fact)
    is_withdrawn = _withdrawal(known)
    for fact in sorted(facts, key=lambda fact: fact.at):
        (known.retired if is_withdrawn(fact) else known.facts).append(fact)
    return known


def _sources(projects: Iterable[memory.Project], save: bool) -> list[Source]:
    """What has been ingested, with each project's commits as far as the core has read them."""
    sources = {source.path: source for source in stored_sources()}
    left_out = read_state().without_commits
    for project in projects:
        stored = sources.get(COMMITS + project.key)
        source = stored if project.key in left_out else commit_source(project, stored)
        if source and source is not stored:
            sources[source.path] = source
            if save:
                source.save()
    return [sources[path] for path in sorted(sources)]


def _journal_facts(known: Knowledge, project: memory.Project, save: bool) -> list[Fact]:
    """A fork repeats the discussions of its session. The latest telling of each counts."""
    sittings, discussions = [], []
    for path, reading in read_journals(project, save).items():
        known.journals[os.path.relpath(path, memory.home())] = os.path.getsize(path)
        known.prompts.update(reading.prompts)
        source = f"journal/{project.key}/{os.path.basename(path)}"
        sittings += [sitting_fact(sitting, project.key, source) for sitting in reading.sittings]
        discussions += [discussion_fact(discussion, project.key, source) for discussion in reading.discussions]
    return [*sittings, *{fact.id: fact for fact in sorted(discussions, key=lambda fact: fact.at)}.values()]


def _withdrawal(known: Knowledge) -> Callable[[Fact], bool]:
    """A test for the facts of a project that is off, those that `forget` muted, and what taught a retired lesson."""
    off = {key for key, project in known.projects.items() if project.enabled is False}
    outdated = {evidence.entry for fact in known.retired if fact.lesson for evidence in fact.lesson.evidence}
    marks = (path for project in known.projects.values() for path in memory.list_folder(project.folder("muted")))
    muted = {memory.short_id(os.path.basename(path)) for path in marks}

    def is_withdrawn(fact: Fact) -> bool:
        if fact.discussion and not outdated.isdisjoint(fact.discussion.entries):
            return True
        is_muted = fact.kind in ("commit", "discussion", "plan") and fact.id.partition("-")[2] in muted
        return is_muted or fact.project in off

    return is_withdrawn


def _lesson_facts(stored: Sequence[memory.Lesson], project: str) -> Iterator[tuple[Fact, bool]]:
    """Each lesson once, with whether it is in force. A team's lesson cannot replace the person's own."""
    forgotten, now = memory.forgotten_ids(), memory.now()
    lessons = [lesson for lesson in stored if lesson.scope != "pool" and forgotten.isdisjoint(lesson.ids)]
    active = {lesson.id: lesson for lesson in lessons if lesson.state == "active"}
    inactive = {lesson.id: lesson for lesson in lessons if lesson.state != "active"}
    successors = defaultdict(list)
    for lesson in lessons:
        if lesson.state != "archived":
            for older in lesson.supersedes:
                successors[older].append(lesson)
    for lesson in {**inactive, **active}.values():
        newer = [other for known_as in lesson.ids for other in successors[known_as] if other.id != lesson.id]
        replaced = any(other.is_own or not lesson.is_own for other in newer)
        expired = bool(lesson.expires) and lesson.expires <= now
        disputed = any(other in active for other in lesson.conflicts)
        yield lesson_fact(lesson, project, disputed), lesson.state == "active" and not replaced and not expired
