"""Everything that a page may say, as facts: each is one lesson, commit, passage, progress event or sitting."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from wiki_ingest import Source, stored_sources
from wiki_sessions import MAX_ENTITIES, Sitting, entities_in, local, read_sittings
from wiki_text import digest, page_slug

import memory

FACT_ID = re.compile(r"(?:lesson|commit|passage|progress|session)-[0-9a-z]{8,}")
_COMMIT_FRILLS = r"^(?:fix|feat|chore|docs|refactor|perf|test|build|ci|style)(?:\([^()]{0,40}\))?!?: +| \(#\d+\)$"


@dataclass
class Fact:
    id: str  # as pages cite it: its type, a hyphen, and the id that `memory show` takes where there is one
    kind: str  # a lesson's kind, or else its type
    project: str  # a key, or nothing for what holds everywhere
    title: str
    text: str
    at: str
    source: str  # what the manifest lists it under
    origin: str  # where it came from, in words
    provenance: str = "extracted"
    tags: Sequence[str] = ()
    entities: Sequence[str] = ()
    heading: str = ""
    lesson: memory.Lesson | None = None
    sitting: Sitting | None = None

    @cached_property
    def hash(self) -> str:
        return digest(self.id, self.title, self.heading, self.text)


@dataclass
class Knowledge:
    """What the memory holds at one moment."""

    projects: dict[str, memory.Project] = field(default_factory=dict)
    facts: list[Fact] = field(default_factory=list)  # oldest first
    retired: list[Fact] = field(default_factory=list)  # superseded, archived, expired, or of a project that is off
    sources: list[Source] = field(default_factory=list)
    journals: dict[str, int] = field(default_factory=dict)  # the size of each
    forgotten: str = ""

    @cached_property
    def hashes(self) -> set[str]:
        """Those of the facts that still exist, in force or not."""
        return {fact.hash for fact in self.facts + self.retired}

    @cached_property
    def ids(self) -> set[str]:
        lessons = (fact.lesson for fact in self.facts + self.retired if fact.lesson)
        former = {lesson_id(known) for lesson in lessons for known in lesson.former_ids}
        return {fact.id for fact in self.facts + self.retired} | former

    @cached_property
    def folders(self) -> dict[str, str]:
        """Each project's folder in the vault. Of two namesakes, the one that came later goes by its key."""
        names: dict[str, str] = {}
        for key, project in self.projects.items():
            names[key] = key if page_slug(project.name) in names.values() else page_slug(project.name)
        return names


def lesson_id(full: str) -> str:
    return f"lesson-{memory.short_id(full)}"


def forgotten_mark() -> str:
    return digest(*sorted(memory.forgotten_ids()))


def gather(save: bool = True) -> Knowledge:
    """Read the whole memory, apart from what others have put in a pool. With `save=False` a read-only home will do."""
    known = Knowledge({project.key: project for project in memory.all_projects()}, forgotten=forgotten_mark())
    known.sources = stored_sources()
    facts = [fact for source in known.sources for fact in _source_facts(source, known)]
    for project in known.projects.values():
        for path, sittings in read_sittings(project, save).items():
            known.journals[os.path.relpath(path, memory.home())] = os.path.getsize(path)
            facts += [_sitting_fact(sitting, project, os.path.basename(path)) for sitting in sittings]
    lessons = list(_lesson_facts(known))
    off = {key for key, project in known.projects.items() if project.enabled is False}
    for fact, in_force in [*((fact, True) for fact in facts), *lessons]:
        (known.facts if in_force and fact.project not in off else known.retired).append(fact)
    known.facts.sort(key=lambda fact: fact.at)
    return known


def _lesson_facts(known: Knowledge) -> Iterator[tuple[Fact, bool]]:
    """Each lesson, with whether it is in force. A team's lesson cannot replace the person's own."""
    forgotten, now = memory.forgotten_ids(), memory.now()
    for key, group in memory.lessons_by_project(known.projects.values(), memory.STATES).items():
        lessons = [lesson for lesson in group if lesson.scope != "pool" and forgotten.isdisjoint(lesson.ids)]
        active = {lesson.id for lesson in lessons if lesson.state == "active"}
        successors = defaultdict(list)
        for lesson in lessons:
            for older in lesson.supersedes if lesson.state != "archived" else ():
                successors[older].append(lesson)
        for lesson in {one.id: one for one in sorted(lessons, key=lambda one: one.state == "active")}.values():
            newer = (one for older in lesson.ids for one in successors[older] if one.id != lesson.id)
            replaced = any(one.is_own or not lesson.is_own for one in newer)
            in_force = lesson.state == "active" and not replaced and not "" < lesson.expires <= now
            yield _lesson_fact(lesson, key, disputed=not active.isdisjoint(lesson.conflicts)), in_force


def _lesson_fact(lesson: memory.Lesson, project: str, disputed: bool) -> Fact:
    observed = any(evidence.by == "tool" for evidence in lesson.evidence)
    if lesson.scope == "team":
        origin = "shared by the team"
    else:
        origin = "from you" if lesson.from_person else "seen in a command's output" if observed else "noted by an agent"
    programs = [words[0] for line in (*lesson.commands, *lesson.fix) for words in memory.shell_commands(line)]
    named = [*entities_in(" ".join(lesson.files)), *(name for name in programs if name in memory.TOOLS)]
    return Fact(
        lesson_id(lesson.id), lesson.kind, project, lesson.title, lesson.body, lesson.updated, lesson_id(lesson.id),
        f"{lesson.kind.replace('-', ' ').capitalize()} {origin}",
        "ambiguous" if disputed else "inferred" if origin == "noted by an agent" else "extracted",
        memory.unique(map(page_slug, lesson.tags + lesson.keywords)),
        memory.unique([*named, *entities_in(lesson.text)])[:MAX_ENTITIES], lesson=lesson,
    )  # fmt: skip


def _sitting_fact(sitting: Sitting, project: memory.Project, journal: str) -> Fact:
    source, short = f"journal/{project.key}/{journal}", sitting.key[:8].lower()
    if sitting.progress:
        title, text, origin = local(sitting.at, "%Y-%m-%d %H:%M"), sitting.progress, "Progress event"
        return Fact(
            f"progress-{short}", "progress", project.key, title, text, sitting.at, source, origin, sitting=sitting
        )
    text = "\n".join([*(said for exchange in sitting.exchanges for said in exchange), *sitting.edited])
    return Fact(
        f"session-{short}", "session", project.key, sitting.title, text, sitting.at, source,
        f"{sitting.host.capitalize()} session {sitting.session[:8]}", entities=sitting.entities, sitting=sitting,
    )  # fmt: skip


def _source_facts(source: Source, known: Knowledge) -> Iterator[Fact]:
    project = source.project if source.project in known.projects else ""
    for passage in source.passages:
        if source.type == "commits":
            title = re.sub(_COMMIT_FRILLS, "", passage.title)
            body = passage.text.removeprefix(f"* {title}\n").strip()
            entities = entities_in(f"{title}\n{passage.text}")[:MAX_ENTITIES]
            title = title[:1].upper() + title[1:] if title.partition(" ")[0].isalpha() else title
            id_, origin = f"commit-{passage.heading[:8]}", "Commit message"
            yield Fact(id_, "commit", project, title, body, passage.at, source.path, origin, entities=entities)
        else:
            id_ = "passage-" + digest(source.path, passage.title, passage.heading, passage.text, length=8)
            yield Fact(
                id_, source.type, project, passage.title, passage.text, passage.at, source.path, source.path,
                entities=entities_in(passage.text)[:MAX_ENTITIES], heading=passage.heading,
            )  # fmt: skip
