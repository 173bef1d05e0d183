"""Everything that a page may say, as facts: each is one lesson, commit, passage, discussion, event or sitting."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import memory
from memory_wiki.commits import COMMITS, commit_source
from memory_wiki.discussions import Discussion
from memory_wiki.sessions import Sitting, local, read_journals
from memory_wiki.sources import Passage, Source, stored_sources
from memory_wiki.state import forgotten_mark, read_state
from memory_wiki.text import CITATION, capitalised, digest, page_slug, sentence, sentences
from memory_wiki.words import abridged, parts_in

COMMIT_BYTES = 1200  # of a message on a page: what it does and why. Its footnote leads to the whole
SQUASHED_BYTES = 200  # more for each commit that was squashed into it,
MAX_COMMIT_BYTES = 2400  # up to this
FACT_ID = re.compile(r"(?:lesson|commit|passage|progress|session|discussion)-[0-9a-z]{8,}")
_ERASABLE = ("lesson", "session", "discussion")
_COMMIT_FRILLS = r"^(?:fix|feat|chore|docs|refactor|perf|test|build|ci|style)(?:\([^()]{0,40}\))?!?: +| \(#\d+\)$"
_COMMIT_SCOPE = re.compile(r"(?:\w+\(([a-z][a-z -]{1,30})\)!?|([a-z][\w-]{1,30})): ")  # "fix(parser): " or "parser: "
_KINDS_OF_CHANGE = ("fix", "feat", "chore", "refactor", "perf", "style", "revert", "wip")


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
    parts: Sequence[str] = ()  # of the project, or its tools
    heading: str = ""
    lesson: memory.Lesson | None = None
    sitting: Sitting | None = None
    discussion: Discussion | None = None

    @cached_property
    def hash(self) -> str:
        return digest(self.id, self.title, self.heading, self.text)

    @property
    def day(self) -> str:
        return local(self.at)

    @cached_property
    def brief(self) -> list[str]:
        """A commit's or a discussion's text as a timeline tells it. A squashed merge has room for each of its parts."""
        if self.discussion:
            return self.text.splitlines()
        room = min(COMMIT_BYTES + SQUASHED_BYTES * self.text.count("\n\n* "), MAX_COMMIT_BYTES)
        return abridged(memory.unique(map(sentence, sentences(self.text))), room, lead=3)

    @property
    def is_how_to(self) -> bool:
        return self.kind == "procedure" or bool(self.lesson and self.lesson.fix)

    @property
    def said_in(self) -> list[tuple[str, str]]:
        """The session and local day of each quote that it rests on."""
        if self.discussion:
            return [(self.discussion.session, self.day)]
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
    retired: list[Fact] = field(
        default_factory=list
    )  # superseded, archived, expired, muted, or of a project that is off
    prompts: set[str] = field(default_factory=set)  # the key of every one in the journals

    @cached_property
    def hashes(self) -> set[str]:
        """Those of the facts that still exist, in force or not."""
        return {fact.hash for fact in self.facts + self.retired}

    @cached_property
    def ids(self) -> set[str]:
        ids = set(map(_discussion_id, self.prompts))  # a discussion that is cut otherwise now is not erased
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
        return any(label.startswith(_ERASABLE) and label not in self.ids for label in cited_facts(line))


def cited_facts(text: str) -> list[str]:
    return [label for label in CITATION.findall(text) if FACT_ID.fullmatch(label)]


def gather(save: bool) -> Knowledge:
    """Read the whole memory, apart from what others have put in a pool. Without `save`, a read-only home will do."""
    projects = {project.key: project for project in memory.all_projects()}
    known = Knowledge(projects, forgotten_mark(), _sources(projects.values(), save))
    facts: list[Fact] = []
    for source in known.sources:
        key = source.project if source.project in known.projects else ""
        to_fact = _commit_fact if source.type == "commits" else _passage_fact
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
    sources, left_out = {source.path: source for source in stored_sources()}, read_state().without_commits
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
        sittings += [_sitting_fact(sitting, project.key, source) for sitting in reading.sittings]
        discussions += [_discussion_fact(discussion, project.key, source) for discussion in reading.discussions]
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


def _discussion_id(key: str) -> str:
    return f"discussion-{key[:8].lower()}"


def _as_title(text: str) -> str:
    return capitalised(text) if text.partition(" ")[0].isalpha() else text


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
        parts=memory.unique(parts_in(lesson.files) + tools),
        lesson=lesson,
    )


def _sitting_fact(sitting: Sitting, project: str, source: str) -> Fact:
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
        source=source,
        origin=origin,
        parts=sitting.parts,
        sitting=sitting,
    )


def _discussion_fact(discussion: Discussion, project: str, source: str) -> Fact:
    return Fact(
        id=_discussion_id(discussion.key),
        kind="plan" if discussion.is_plan else "discussion",
        project=project,
        title=_as_title(discussion.title),
        text=discussion.text,
        at=discussion.at,
        source=source,
        origin=f"Session {discussion.session[:8]}",
        discussion=discussion,
    )


def _commit_fact(passage: Passage, source: Source, project: str) -> Fact:
    subject = re.sub(_COMMIT_FRILLS, "", passage.title)
    scope = _COMMIT_SCOPE.match(passage.title)
    return Fact(
        id=f"commit-{passage.heading[:8]}",
        kind="commit",
        project=project,
        title=_as_title(subject),
        text=passage.text.removeprefix(f"* {subject}\n").strip(),  # a squashed merge repeats its subject
        at=passage.at,
        source=source.path,
        origin="Commit message",
        parts=[name for name in scope.groups() if name and name not in _KINDS_OF_CHANGE] if scope else [],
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
        heading=passage.heading,
    )
