"""Everything that a page may say, as facts: each is one lesson, commit, passage, progress event or sitting."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import memory
from memory_wiki.sessions import MAX_ENTITIES, Sitting, local, read_sittings
from memory_wiki.sources import Passage, Source, stored_sources
from memory_wiki.state import forgotten_mark
from memory_wiki.text import CITATION, capitalised, digest, page_slug
from memory_wiki.words import entities_in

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

    @property
    def day(self) -> str:
        return local(self.at)

    @property
    def said_in(self) -> list[tuple[str, str]]:
        """The session and local day of each quote that a lesson rests on."""
        if not self.lesson:
            return []
        return [(evidence.session, local(evidence.at or self.at)) for evidence in self.lesson.evidence]


@dataclass
class Knowledge:
    """What the memory holds at one moment."""

    projects: dict[str, memory.Project]
    forgotten: str  # the `forgotten_mark`
    sources: list[Source]
    journals: dict[str, int] = field(default_factory=dict)  # the size of each
    facts: list[Fact] = field(default_factory=list)  # oldest first
    retired: list[Fact] = field(default_factory=list)  # superseded, archived, expired, or of a project that is off

    @cached_property
    def hashes(self) -> set[str]:
        """Those of the facts that still exist, in force or not."""
        return {fact.hash for fact in self.facts + self.retired}

    @cached_property
    def ids(self) -> set[str]:
        ids = set()
        for fact in self.facts + self.retired:
            ids.add(fact.id)
            if fact.lesson:
                ids.update(map(_lesson_id, fact.lesson.former_ids))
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
        return any(label.startswith(("lesson", "session")) and label not in self.ids for label in cited_facts(line))


def cited_facts(text: str) -> list[str]:
    return [label for label in CITATION.findall(text) if FACT_ID.fullmatch(label)]


def gather(save: bool) -> Knowledge:
    """Read the whole memory, apart from what others have put in a pool. Without `save`, a read-only home will do."""
    known = Knowledge({project.key: project for project in memory.all_projects()}, forgotten_mark(), stored_sources())
    facts: list[Fact] = []
    for source in known.sources:
        key = source.project if source.project in known.projects else ""
        to_fact = _commit_fact if source.type == "commits" else _passage_fact
        facts += [to_fact(passage, source, key) for passage in source.passages]
    for key, project in known.projects.items():
        for path, sittings in read_sittings(project, save).items():
            known.journals[os.path.relpath(path, memory.home())] = os.path.getsize(path)
            facts += [_sitting_fact(sitting, key, os.path.basename(path)) for sitting in sittings]
    for key, lessons in memory.lessons_by_project(known.projects.values(), memory.STATES).items():
        for fact, in_force in _lesson_facts(lessons, key):
            if in_force:
                facts.append(fact)
            else:
                known.retired.append(fact)
    off = {key for key, project in known.projects.items() if project.enabled is False}
    known.retired += [fact for fact in facts if fact.project in off]
    known.facts = sorted((fact for fact in facts if fact.project not in off), key=lambda fact: fact.at)
    return known


def _lesson_id(full: str) -> str:
    return f"lesson-{memory.short_id(full)}"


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
        yield _lesson_fact(lesson, project, disputed), lesson.state == "active" and not replaced and not expired


def _origin(lesson: memory.Lesson) -> tuple[str, str]:
    """Where a lesson came from, and the provenance that follows."""
    if lesson.scope == "team":
        return "shared by the team", "extracted"
    if lesson.from_person:
        return "from you", "extracted"
    if any(evidence.by == "tool" for evidence in lesson.evidence):
        return "seen in a command's output", "extracted"
    return "noted by an agent", "inferred"


def _lesson_fact(lesson: memory.Lesson, project: str, disputed: bool) -> Fact:
    origin, provenance = _origin(lesson)
    programs = [words[0] for line in (*lesson.commands, *lesson.fix) for words in memory.shell_commands(line)]
    tools = [name for name in programs if name in memory.TOOLS]
    return Fact(
        id=_lesson_id(lesson.id),
        kind=lesson.kind,
        project=project,
        title=lesson.title,
        text=lesson.body,
        at=lesson.updated,
        source=_lesson_id(lesson.id),
        origin=f"{lesson.kind.replace('-', ' ').capitalize()} {origin}",
        provenance="ambiguous" if disputed else provenance,
        tags=memory.unique(map(page_slug, lesson.tags + lesson.keywords)),
        entities=memory.unique(entities_in(" ".join(lesson.files)) + tools + entities_in(lesson.text))[:MAX_ENTITIES],
        lesson=lesson,
    )


def _sitting_fact(sitting: Sitting, project: str, journal: str) -> Fact:
    if sitting.progress:
        kind, origin = "progress", "Progress event"
        title, text = local(sitting.at, "%Y-%m-%d %H:%M"), sitting.progress
    else:
        kind, origin = "session", f"{sitting.host.capitalize()} session {sitting.session[:8]}"
        title, text = sitting.title, "\n".join(sitting.said + sitting.edited)
    return Fact(
        id=f"{kind}-{sitting.key[:8].lower()}",
        kind=kind,
        project=project,
        title=title,
        text=text,
        at=sitting.at,
        source=f"journal/{project}/{journal}",
        origin=origin,
        entities=sitting.entities,
        sitting=sitting,
    )


def _commit_fact(passage: Passage, source: Source, project: str) -> Fact:
    subject = re.sub(_COMMIT_FRILLS, "", passage.title)
    opens_with_a_word = subject.partition(" ")[0].isalpha()
    return Fact(
        id=f"commit-{passage.heading[:8]}",
        kind="commit",
        project=project,
        title=capitalised(subject) if opens_with_a_word else subject,
        text=passage.text.removeprefix(f"* {subject}\n").strip(),  # a squashed merge repeats its subject
        at=passage.at,
        source=source.path,
        origin="Commit message",
        entities=entities_in(f"{subject}\n{passage.text}")[:MAX_ENTITIES],
    )


def _passage_fact(passage: Passage, source: Source, project: str) -> Fact:
    return Fact(
        id="passage-" + digest(source.path, passage.title, passage.heading, passage.text, length=8),
        kind=source.type,
        project=project,
        title=passage.title,
        text=passage.text,
        at=passage.at,
        source=source.path,
        origin=source.path,
        entities=entities_in(passage.text)[:MAX_ENTITIES],
        heading=passage.heading,
    )
