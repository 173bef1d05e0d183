"""Everything that a page may say, as facts: each is one lesson, commit, passage, discussion, event or sitting."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import memory
from memory_wiki.discussions import Discussion
from memory_wiki.sessions import Sitting, local
from memory_wiki.sources import Passage, Source
from memory_wiki.text import CITATION, capitalised, digest, page_slug, sentence, sentences
from memory_wiki.words import abridged, parts_in

COMMIT_BYTES = 1200  # of a message on a page: what it does and why. Its footnote leads to the whole
SQUASHED_BYTES = 200  # more for each commit that was squashed into it,
MAX_COMMIT_BYTES = 2400  # up to this
FACT_ID = re.compile(r"(?:lesson|commit|passage|progress|session|discussion)-[0-9a-z]{8,}")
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


def cited_facts(text: str) -> list[str]:
    return [label for label in CITATION.findall(text) if FACT_ID.fullmatch(label)]


def discussion_id(key: str) -> str:
    return f"discussion-{key[:8].lower()}"


def _as_title(text: str) -> str:
    return capitalised(text) if text.partition(" ")[0].isalpha() else text


def lesson_id(full: str) -> str:
    return f"lesson-{memory.short_id(full)}"


def _origin(lesson: memory.Lesson) -> tuple[str, str]:
    """Where a lesson came from, and the provenance that follows."""
    if lesson.scope == "team":
        return "shared by the team", "extracted"
    if lesson.from_person:
        return "from you", "extracted"
    if any(evidence.by == "tool" for evidence in lesson.evidence):
        return "seen in a command's output", "extracted"
    return "noted by an agent", "inferred"


def lesson_fact(lesson: memory.Lesson, project: str, disputed: bool) -> Fact:
    origin, provenance = _origin(lesson)
    programs = [words[0] for line in (*lesson.commands, *lesson.fix) for words in memory.shell_commands(line)]
    tools = [name for name in programs if name in memory.TOOLS]
    return Fact(
        id=lesson_id(lesson.id),
        kind=lesson.kind,
        project=project,
        title=lesson.title,
        text=lesson.body,
        at=lesson.updated,
        source=lesson_id(lesson.id),
        origin=f"{lesson.kind.replace('-', ' ').capitalize()} {origin}",
        provenance="ambiguous" if disputed else provenance,
        tags=memory.unique(map(page_slug, lesson.tags + lesson.keywords)),
        parts=memory.unique(parts_in(lesson.files) + tools),
        lesson=lesson,
    )


def sitting_fact(sitting: Sitting, project: str, source: str) -> Fact:
    if sitting.progress:
        kind, origin = "progress", "Progress event"
        title, text = local(sitting.at, "%Y-%m-%d %H:%M"), sitting.progress
    else:
        kind = "session"
        origin = f"{sitting.host.capitalize()} session {sitting.session[:8]}"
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


def discussion_fact(discussion: Discussion, project: str, source: str) -> Fact:
    return Fact(
        id=discussion_id(discussion.key),
        kind="plan" if discussion.is_plan else "discussion",
        project=project,
        title=_as_title(discussion.title),
        text=discussion.text,
        at=discussion.at,
        source=source,
        origin=f"Session {discussion.session[:8]}",
        discussion=discussion,
    )


def commit_fact(passage: Passage, source: Source, project: str) -> Fact:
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


def passage_fact(passage: Passage, source: Source, project: str) -> Fact:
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
