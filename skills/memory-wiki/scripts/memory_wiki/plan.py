"""Which pages there are, which facts each one tells, and which others it links to. No model has a say in this."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import ceil
from typing import NamedTuple

import memory
from memory_wiki.facts import Fact
from memory_wiki.knowledge import Knowledge
from memory_wiki.later import followers
from memory_wiki.phrases import Vocabulary
from memory_wiki.repository import Repository
from memory_wiki.subjects import Topic, topics_of
from memory_wiki.text import capitalised, page_slug

MAX_FACTS = 48  # on one page; more go on a second, which keeps pages readable and prompts bounded
MAX_PASSAGES = 24  # and of a document, whose passages are longer
MAX_MENTIONS = 30  # of what is told elsewhere; the newest are kept
OWN_PAGE_WORDS = 25  # a lesson that fits no subject gets a page to itself from this length on
MAX_TITLE_BYTES = 100
MAX_RELATED = 6  # subjects, those with which a page shares most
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
    "discussion": "Changes",
    "plan": "Changes",
}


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
    highlights: list[str] = field(default_factory=list)  # the titles that tell most of what is on it
    covers: list[str] = field(default_factory=list)  # phrases for the rest
    folder: str = ""  # of the repository, if its work was mostly done in one
    purpose: str = ""  # of an overview: what the project is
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
    def has_history(self) -> bool:
        """Whether it has more than a list of lessons to tell."""
        return bool(self.mentions) or any(fact.kind == "commit" or fact.discussion for fact in self.facts)

    @property
    def hashes(self) -> list[str]:
        return sorted(fact.hash for fact in self.facts)

    def covered(self) -> list[Fact]:
        """Its facts and mentions and, for an overview, those of all the pages under it."""
        return self.facts + self.mentions + [fact for member in self.members for fact in member.covered()]


def daily_key(day: str) -> str:
    return f"daily/{day}"


def _highlight(fact: Fact) -> str:
    """A title without the emoji that some projects put first."""
    return memory.clip(re.sub(r"^[^\x00-\x7f\w]+:? +", "", fact.title), MAX_TITLE_BYTES).rstrip(".")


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
        self._later: dict[str, dict[str, Fact]] = {}  # by project, and the id of the earlier fact
        tagged = (f"{fact.title} {fact.text}" for fact in known.facts if fact.tags)
        self._capitals = {word for text in tagged for word in re.findall(r"\b[A-Z]{2,4}\b", text)}

        projects: dict[str, dict[str, Fact]] = defaultdict(dict)
        for fact in known.facts:
            projects[fact.project].setdefault(fact.id, fact)
        for project, facts in projects.items():
            self._add_project(project, list(facts.values()))
        self._log_days()
        self._synthesise()
        self._add_overviews()

    def tags(self, fact: Fact) -> Sequence[str]:
        return memory.unique(self.aliases.get(tag, tag) for tag in fact.tags)

    def home(self, fact: Fact) -> Page | None:
        """The page that tells a fact in full. A session has none but its daily log."""
        return self._homes.get((fact.project, fact.id))

    def later(self, fact: Fact) -> Fact | None:
        """The latest fact that comes back to this one's matter."""
        return self._later[fact.project].get(fact.id)

    def overview(self, project: str) -> str:
        folder = self.known.folders.get(project)
        return f"projects/{folder}/{folder}" if folder else EVERYWHERE

    def _title(self, name: str) -> str:
        """A tag or a phrase as a title. A short word that lessons write in capitals is an abbreviation."""
        if name in memory.TOOLS:
            return name
        words = (word.upper() if word.upper() in self._capitals else word for word in name.split(" "))
        return capitalised(" ".join(words))

    def _add_project(self, project: str, facts: Sequence[Fact]) -> None:
        history = [fact for fact in facts if fact.kind not in ("document", "chat", "progress")]
        tags = {fact.id: self.tags(fact) for fact in history if fact.tags and not fact.is_how_to}
        words = Vocabulary(history)
        self._later[project] = followers(words.profiles)
        topics = [
            (topic, self._add_topic(project, topic)) for topic in topics_of(words, tags, self.known.place(project))
        ]
        for fact in facts:
            if fact.kind != "session" and not self.home(fact):
                self._place(fact, self._without_subject(fact))
        for topic, pages in topics:
            self._mention(pages, topic.mentions)
        repository = Repository(self.known.projects[project].root) if project else None
        for page in self.pages.values():
            if page.project == project and any(fact.kind == "commit" or fact.discussion for fact in page.facts):
                shown = words.highlights(page.facts)
                page.highlights = [_highlight(fact) for fact in shown]
                rest = [fact for fact in page.facts if fact not in shown]
                page.covers = words.covered(
                    rest, ". ".join([page.subject.title, self.known.place(project), *page.highlights])
                )
                if repository and any(page in pages for _, pages in topics):
                    page.folder = repository.folder_of(page.subject.title, page.facts)

    def _add_topic(self, project: str, topic: Topic) -> list[Page]:
        """A subject's pages, of like lengths."""
        subject = Subject(project, "entities" if topic.is_part else "concepts", self._title(topic.name))
        size = ceil(len(topic.facts) / ceil(len(topic.facts) / MAX_FACTS))
        for fact in topic.facts:
            self._place(fact, subject, size)
        return self._parts[subject]

    def _without_subject(self, fact: Fact) -> Subject:
        project = fact.project
        if fact.kind in ("document", "chat"):
            return Subject(project, "references", fact.title, own=f"{fact.source} {fact.title}")
        if fact.is_how_to:
            return Subject(project, "skills", fact.title.rstrip("."), own=fact.id)
        if fact.lesson and len(fact.text.split()) >= OWN_PAGE_WORDS:
            return Subject(project, "concepts", memory.clip(fact.title, MAX_TITLE_BYTES).rstrip("."), own=fact.id)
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

    def _place(self, fact: Fact, subject: Subject, size: int = MAX_FACTS) -> None:
        parts = self._parts[subject]
        room = MAX_PASSAGES if subject.category == "references" else size
        page = parts[-1] if parts and len(parts[-1].facts) < room else self._add_page(subject)
        page.facts.append(fact)
        self._homes[fact.project, fact.id] = page

    def _mention(self, pages: Sequence[Page], facts: Sequence[Fact]) -> None:
        """Each goes on the page for its time. A session that is quoted there, or taught a retired lesson, does not."""
        outdated = {session for fact in self.known.retired for session, _ in fact.said_in}
        for fact in facts:
            page = next((page for page in pages if fact.at <= page.facts[-1].at), pages[-1])
            quoted = (session for told in page.facts for session, _ in told.said_in)
            if not fact.sitting or not (fact.sitting.session in outdated or fact.sitting.session in quoted):
                page.mentions.append(fact)
        for page in pages:
            del page.mentions[:-MAX_MENTIONS]
            shared = Counter(home.key for fact in page.mentions if (home := self.home(fact)))
            for key, _ in shared.most_common(MAX_RELATED):
                _join(page, self.pages[key])

    def _log_days(self) -> None:
        for fact in self.known.facts:
            if fact.sitting:
                self.days[fact.day].append(fact)
                if fact.sitting.session:
                    self.logged[fact.sitting.session, fact.day] = []
        for fact in self.known.facts:
            for sitting in set(fact.said_in):
                if fact.lesson and sitting in self.logged:
                    self.logged[sitting].append(fact)

    def _synthesise(self) -> None:
        """A tag or a tool on which two projects have lessons gets a page of links. Their words stay on their pages."""
        topics: dict[str, list[Fact]] = defaultdict(list)
        for fact in self.known.facts:
            if fact.lesson:
                for topic in memory.unique([*self.tags(fact), *(name for name in fact.parts if name in memory.TOOLS)]):
                    topics[topic].append(fact)
        covered = set()
        for topic, facts in sorted(topics.items()):
            homes = {home.key: home for fact in facts if (home := self.home(fact))}
            if len({fact.project for fact in facts}) > 1 and frozenset(homes) not in covered:
                covered.add(frozenset(homes))
                title = self._title(topic if topic in memory.TOOLS else topic.replace("-", " "))
                page = self._add_page(Subject("", "synthesis", f"{title} across projects"))
                page.mentions = facts
                for home in homes.values():
                    home.related.append(page.key)

    def _by_project(self) -> dict[str, list[Page]]:
        groups = defaultdict(list)
        for page in self.pages.values():
            groups[page.project].append(page)
        return groups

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
            page.purpose = Repository(self.known.projects[project].root).purpose()
            self.pages[page.key] = page
            overviews.append(page)
        if self.pages:
            subject = Subject("", "synthesis", "All projects")
            self.pages[EVERYWHERE] = Page(EVERYWHERE, subject.title, subject, members=overviews + members[""])
