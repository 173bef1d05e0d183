"""Which pages there are, which facts each one tells, and which others it links to. No model has a say in this."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import memory
from memory_wiki.facts import Fact, Knowledge
from memory_wiki.text import capitalised, page_slug
from memory_wiki.words import alike

MAX_FACTS = 24  # on one page; more go on a second, which keeps pages readable and prompts bounded
MAX_MENTIONS = 12  # on the page of a tool or file; the newest are kept
OWN_PAGE_WORDS = 25  # a fact that fits no topic gets a page to itself from this length on
ESSAY_WORDS = 75  # a commit message of this length argues, whatever its words
ENTITY_WEIGHT = 3  # at which a tool or file gets a page; a session about it weighs 1, and any other fact 2
MAX_TITLE_BYTES = 100
OPENING_CHARS = 1000  # of a fact, which stand for it when pages are compared
MAX_COMPARED_CHARS = 3000  # a longer page shares rare words with too many others
SHARED_TERMS = 4  # make two pages related; fewer happen by chance
MAX_ALIKE = 3  # such links on a page
EVERYWHERE = "synthesis/all-projects"
_SHELVES = {
    "preference": "Preferences",
    "decision": "Decisions",
    "fact": "Facts",
    "pitfall": "Pitfalls",
    "tool-quirk": "Tool quirks",
    "question": "Open questions",
    "commit": "Changes",
    "progress": "Progress",
}
_REASON = re.compile(
    r"(?i)\b(?:because|so that|instead of|rather than|must|never|do not|don't|deliberate\w*|decided|agreed|policy|rule"
    r"|only|otherwise|not)\b"
)


class Subject(NamedTuple):
    """What a page is about, with the further parts that it may have."""

    project: str
    category: str
    title: str
    own: str = ""  # where the title is a fact's own, what tells it from a namesake


@dataclass
class Page:
    key: str
    title: str
    subject: Subject
    facts: list[Fact] = field(default_factory=list)  # told here in full
    mentions: list[Fact] = field(default_factory=list)  # told elsewhere, and pointed to
    related: list[str] = field(default_factory=list)
    members: list[Page] = field(default_factory=list)  # of an overview: the pages under it

    @property
    def project(self) -> str:
        return self.subject.project

    @property
    def category(self) -> str:
        return self.subject.category

    @property
    def is_overview(self) -> bool:
        return self.category == "project" or self.key == EVERYWHERE

    @property
    def named_after(self) -> Fact | None:
        """The fact whose words the title is."""
        return self.facts[0] if self.subject.own else None

    @property
    def hashes(self) -> list[str]:
        return sorted(fact.hash for fact in self.facts)

    def covered(self) -> list[Fact]:
        """Its facts and mentions and, for an overview, those of all the pages under it."""
        return self.facts + self.mentions + [fact for member in self.members for fact in member.covered()]


def daily_key(day: str) -> str:
    return f"daily/{day}"


def _opening(fact: Fact) -> str:
    return f"{fact.title} {fact.text[:OPENING_CHARS]}"


def _stands_alone(fact: Fact) -> bool:
    """A lesson of some length does, and a commit message that argues rather than lists."""
    words = len(fact.text.split())
    if words < OWN_PAGE_WORDS or fact.kind == "progress":
        return False
    if fact.kind != "commit":
        return True
    argues = words >= ESSAY_WORDS or bool(_REASON.search(fact.text))
    return argues and not re.search(r"(?m)^ ?[*-] ", fact.text)


def _join(page: Page, other: Page | None) -> None:
    if other and other is not page and other.key not in page.related:
        page.related.append(other.key)
        other.related.append(page.key)


class Plan:
    def __init__(self, known: Knowledge, aliases: Mapping[str, str]) -> None:
        self.known = known
        self.aliases = aliases
        self.pages: dict[str, Page] = {}
        self.days: dict[str, list[Fact]] = defaultdict(list)  # the sittings in each daily log
        self.logged: dict[tuple[str, str], list[Fact]] = {}  # the lessons of each, by its session and day
        self._homes: dict[tuple[str, str], Page] = {}  # by project and fact id
        self._parts: dict[Subject, list[Page]] = defaultdict(list)

        told = [fact for fact in known.facts if fact.kind != "session"]
        tagged = Counter((fact.project, tag) for fact in told for tag in self.tags(fact))
        weights = Counter((fact.project, name) for fact in known.facts + told for name in fact.entities)
        self._topics = {topic for topic, count in tagged.items() if count > 1}
        self._entities = {entity for entity, weight in weights.items() if weight >= ENTITY_WEIGHT}
        self._capitals = {word for fact in told if fact.tags for word in re.findall(r"\b[A-Z]{2,4}\b", _opening(fact))}

        for fact in told:
            self._place(fact)
        self._log_days()
        self._mention_entities()
        self._link_mentions()
        self._synthesise(told)
        self._link_alike()
        self._add_overviews()

    def tags(self, fact: Fact) -> Sequence[str]:
        return memory.unique(self.aliases.get(tag, tag) for tag in fact.tags)

    def home(self, fact: Fact) -> Page | None:
        """The page that tells a fact in full. A session has none but its daily log."""
        return self._homes.get((fact.project, fact.id))

    def overview(self, project: str) -> str:
        folder = self.known.folders.get(project)
        return f"projects/{folder}/{folder}" if folder else EVERYWHERE

    def _title(self, topic: str) -> str:
        """A tag as a title. A short word that lessons write in capitals is an abbreviation."""
        if topic in memory.TOOLS:
            return topic
        words = (word.upper() if word.upper() in self._capitals else word for word in topic.split("-"))
        return capitalised(" ".join(words))

    def _subject(self, fact: Fact) -> Subject:
        project = fact.project
        if fact.kind in ("document", "chat"):
            return Subject(project, "references", fact.title, own=f"{fact.source} {fact.title}")
        if fact.kind == "procedure" or (fact.lesson and fact.lesson.fix):
            return Subject(project, "skills", fact.title.rstrip("."), own=fact.id)
        for tag in self.tags(fact):
            if (project, tag) in self._topics:
                return Subject(project, "entities" if tag in memory.TOOLS else "concepts", self._title(tag))
        if _stands_alone(fact):
            return Subject(project, "concepts", memory.clip(fact.title, MAX_TITLE_BYTES).rstrip("."), own=fact.id)
        for name in fact.entities:
            if (project, name) in self._entities:
                return Subject(project, "entities", name)
        return Subject(project, "concepts", f"{_SHELVES[fact.kind]} in {self.known.place(project)}")

    def _add_page(self, subject: Subject) -> Page:
        parts = self._parts[subject]
        title = f"{subject.title}, part {len(parts) + 1}" if parts else subject.title
        folder = f"projects/{self.known.folders[subject.project]}/" if subject.project else ""
        key = f"{folder}{subject.category}/{page_slug(title)}"
        if key in self.pages or key == EVERYWHERE:
            key += "-" + memory.sha256(f"{subject.own}{title}{len(parts)}")[:6]
        page = self.pages[key] = Page(key, title, subject)
        if parts:
            _join(parts[-1], page)
        parts.append(page)
        return page

    def _first_page(self, subject: Subject) -> Page:
        parts = self._parts[subject]
        return parts[0] if parts else self._add_page(subject)

    def _place(self, fact: Fact) -> None:
        if self.home(fact):
            return
        subject = self._subject(fact)
        parts = self._parts[subject]
        page = parts[-1] if parts and len(parts[-1].facts) < MAX_FACTS else self._add_page(subject)
        page.facts.append(fact)
        self._homes[fact.project, fact.id] = page

    def _log_days(self) -> None:
        for fact in self.known.facts:
            if fact.sitting:
                self.days[fact.day].append(fact)
                if fact.sitting.session:
                    self.logged[fact.sitting.session, fact.day] = []
        for fact in self.known.facts:
            for sitting in set(fact.said_in):
                if sitting in self.logged:
                    self.logged[sitting].append(fact)

    def _mention_entities(self) -> None:
        """A tool or file that keeps coming up gets a page. It quotes no session that taught a retired lesson."""
        outdated = {session for fact in self.known.retired for session, _ in fact.said_in}
        for fact in self.known.facts:
            if fact.sitting and fact.sitting.session in outdated:
                continue
            home = self.home(fact)
            for name in fact.entities:
                if (fact.project, name) in self._entities:
                    page = self._first_page(Subject(fact.project, "entities", name))
                    if not home or home.subject.title != name:
                        page.mentions.append(fact)
        for page in self.pages.values():
            sessions_first = sorted(page.mentions, key=lambda fact: fact.kind != "session")
            page.mentions = sorted(sessions_first[-MAX_MENTIONS:], key=lambda fact: fact.at)

    def _link_mentions(self) -> None:
        """Link a page to where its mentions are told, and to the other tools and files that they name."""
        for page in self.pages.values():
            for fact in page.mentions:
                _join(page, self.home(fact))
                for name in fact.entities:
                    parts = self._parts[Subject(fact.project, "entities", name)]
                    if parts:
                        _join(page, parts[0])

    def _synthesise(self, told: Sequence[Fact]) -> None:
        """A topic or a tool on which two projects have lessons gets a page that sets them side by side."""
        topics: dict[str, dict[str, list[Fact]]] = defaultdict(lambda: defaultdict(list))
        for fact in told:
            if fact.lesson:
                tools = [name for name in fact.entities if name in memory.TOOLS]
                for topic in memory.unique([*self.tags(fact), *tools]):
                    topics[topic][fact.project].append(fact)
        covered = set()
        for topic, projects in sorted(topics.items()):
            share = max(MAX_FACTS // len(projects), 1)
            facts = [fact for group in projects.values() for fact in group[-share:]][:MAX_FACTS]
            ids = frozenset(fact.id for fact in facts)
            if len(projects) > 1 and ids not in covered:
                covered.add(ids)
                page = self._first_page(Subject("", "synthesis", f"{self._title(topic)} across projects"))
                page.facts = facts
                for fact in facts:
                    _join(page, self.home(fact))

    def _by_project(self) -> dict[str, list[Page]]:
        groups = defaultdict(list)
        for page in self.pages.values():
            groups[page.project].append(page)
        return groups

    def _link_alike(self) -> None:
        """Link the pages of a project that share rare words."""
        for pages in self._by_project().values():
            texts = {page.key: " ".join(map(_opening, page.facts)) for page in pages}
            short = {key: text for key, text in texts.items() if len(text) < MAX_COMPARED_CHARS}
            links = Counter[str]()
            for first, second in alike(short, SHARED_TERMS):
                if links[first] < MAX_ALIKE and links[second] < MAX_ALIKE:
                    links.update([first, second])
                    _join(self.pages[first], self.pages[second])

    def _add_overviews(self) -> None:
        members = self._by_project()
        sittings = defaultdict(list)
        for fact in self.known.facts:
            if fact.sitting:
                sittings[fact.project].append(fact)
        overviews = []
        for project in sorted((members.keys() | sittings.keys()) - {""}):
            subject = Subject(project, "project", self.known.place(project))
            page = Page(self.overview(project), subject.title, subject)
            page.mentions, page.members = sittings[project], members[project]
            self.pages[page.key] = page
            overviews.append(page)
        if self.pages:
            subject = Subject("", "synthesis", "All projects")
            self.pages[EVERYWHERE] = Page(EVERYWHERE, subject.title, subject, members=overviews + members[""])
