"""Each session's journals, boiled down to what the figures need, and cached."""

from __future__ import annotations

import json
import os
import re
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import memory
from memory_measure.mistakes import Mistake, is_work, mistakes_in

Advice = list[tuple[str, ...]]  # the ways to act on a lesson, each as the commands that it takes

CACHE_VERSION = 4  # raise it when `Session` or `_digest` changes
MAX_CACHE_BYTES = 1_000_000_000  # about a million sessions
ADVICE_CHARACTERS = 1000  # of a lesson's body: a command that comes later is an example, not its point
_MOVED = " in "
_NAMED_COMMAND = (
    r"(?i)\b(?:use|run|with|via|through) `([^`]{2,200})`"
    r"|\b(?:use|run) ([\w-]{2,40})(?=\W{0,3}$| (?:here|now|for|in|to|everywhere)\b)"
)
_RULED_OUT = r"(?i)\b(?:not|never|avoid|stop|instead of|rather than|without|fail\w{0,3})\b|n['’]t\b"


@dataclass
class Session:
    """One session's work in one project, its subagents' included."""

    id: str  # see `part_id`
    project: str
    host: str
    started: str
    ended: str
    commands: int = 0  # those that do more than look around
    failed: int = 0
    completed: bool = False
    used: list[str] = field(default_factory=list)  # of the lessons in `given`
    mistakes: list[Mistake] = field(default_factory=list)
    given: list[str] = field(default_factory=list)
    holdout: float = 0.0  # the share in force; 0 when the session took no part in the comparison
    held_out: bool = False
    echoes: list[Mistake] = field(default_factory=list)  # repeats that a lesson records, each known by the lesson's id
    before_memory: bool = False  # it was only read afterwards, so recall had no part in it

    @property
    def has_repeat(self) -> bool:
        """By its journal alone, so that the hold-out's outcome does not depend on what has been learned."""
        return any(mistake.first_at for mistake in self.mistakes)


class Offer(NamedTuple):
    """When a session was first given a lesson."""

    at: str
    moment: str


class Tip(NamedTuple):
    """An offer whose use could show in the journal."""

    lesson: str
    offer: Offer
    advice: Advice


class Journal(NamedTuple):
    is_subagents: bool
    path: str
    project: str
    host: str
    started: str


@dataclass
class Digest:
    source: int  # a checksum of all that the session was worked out from
    session: Session


def advice_of(lesson: memory.Lesson) -> Advice:
    """A lesson's fix, or else each command that it says to use. Most prose has none, and so can never show as used."""
    if lesson.fix:
        return [tuple(map(memory.one_line, lesson.fix))]
    advice: Advice = []
    for clause in re.split(r"[,;:.]\s", lesson.body[:ADVICE_CHARACTERS]):
        recommended = re.split(_RULED_OUT, clause)[0].strip()
        advice += [(quoted or bare,) for quoted, bare in re.findall(_NAMED_COMMAND, recommended)]
    return advice


def part_id(session: str, project: str) -> str:
    """A session that moved keeps its id in the project in which it began, and has this one in each other."""
    return f"{session}{_MOVED}{project}"


def whole_id(part: str) -> str:
    return part.partition(_MOVED)[0]


def read_sessions(
    parts: Mapping[str, Sequence[Journal]], offers: Mapping[str, Mapping[str, Offer]], advice: Mapping[str, Advice]
) -> dict[str, Session]:
    """Every session that has a journal. One is read again only when its files, or what it was given, have changed."""
    cached, digests = _read_cache(), {}
    for name, journals in parts.items():
        offered = offers.get(name, {})
        tips = [Tip(lesson, offer, advice[lesson]) for lesson, offer in offered.items() if advice.get(lesson)]
        stamps = [(journal.project, memory.stamp(journal.path)) for journal in journals]
        source = zlib.crc32(json.dumps([stamps, tips]).encode())
        if cached and name in cached and cached[name].source == source:
            digests[name] = cached[name]
            continue
        with suppress(FileNotFoundError):  # expired or forgotten since the listing
            if session := _digest(name, journals, tips):
                digests[name] = Digest(source, session)
    if digests != cached:
        _write_cache(digests)
    return {name: digest.session for name, digest in digests.items()}


def journals_by_session(projects: Iterable[memory.Project]) -> dict[str, list[Journal]]:
    """A session's own journal comes before those of its subagents."""
    found = defaultdict(list)
    for project in projects:
        for path, header in memory.journals(project):
            if name := header.get("session"):
                host = str(header.get("host") or "other")
                started = str(header.get("started") or "")
                found[str(name)].append(Journal(bool(header.get("agent")), path, project.key, host, started))
    parts = defaultdict(list)
    for name, journals in found.items():
        first = min(journals, key=lambda journal: (journal.is_subagents, journal.started, journal.path))
        for journal in sorted(journals):
            parts[name if journal.project == first.project else part_id(name, journal.project)].append(journal)
    return parts


def _digest(name: str, journals: Sequence[Journal], tips: Sequence[Tip]) -> Session | None:
    """None if the session itself has left nothing, whatever its subagents did."""
    entries, own = [], []
    for journal in journals:
        found = [entry for entry, _ in memory.read_journal(journal.path)]
        entries += found
        if not journal.is_subagents:
            own += [entry for entry in found if entry.role != "progress"]
    if not own:
        return None
    entries.sort(key=lambda entry: entry.at)
    project, work = journals[0].project, list(filter(is_work, entries))
    last_command = next(filter(is_work, reversed(own)), None)
    return Session(
        id=name,
        project=project,
        host=journals[0].host,
        started=entries[0].at,
        ended=entries[-1].at,
        commands=len(work),
        failed=sum(entry.exit != 0 for entry in work),
        completed=own[-1].role == "agent" and not (last_command and last_command.exit),
        used=_followed(tips, entries, work),
        mistakes=[mistake for entry in entries for mistake in mistakes_in(entry, name, project)],
    )


def _followed(tips: Sequence[Tip], entries: Sequence[memory.Entry], work: Sequence[memory.Entry]) -> list[str]:
    """The lessons whose advice first succeeded after the agent could have read it."""
    calls = [entry.at for entry in entries if entry.role in ("command", "edit")]
    passed = [(entry.at, memory.one_line(entry.text)) for entry in work if not entry.exit]

    def first_success(command: str) -> str:
        for at, line in passed:
            if command in line and memory.runs(line, command):  # the text too, since `runs` passes over variables
                return at
        return ""

    used = []
    for lesson, offer, advice in tips:
        readable = offer.at
        if offer.moment == "tool":  # the call that brought the lesson up was chosen before the agent could read it
            readable = next((at for at in calls if at >= offer.at), offer.at)
        if any(min(map(first_success, steps)) > readable for steps in advice):
            used.append(lesson)
    return used


def _cache_path() -> str:
    return os.path.join(memory.skill_home("measure"), "sessions.json")


def _read_cache() -> dict[str, Digest] | None:
    """None for a cache that is damaged or another version's, so that it is written over even with nothing to keep."""
    if not os.path.exists(_cache_path()):
        return {}
    with suppress(OSError, memory.Refusal, AttributeError, KeyError, TypeError):
        saved = memory.parse_json(memory.read_text(_cache_path(), MAX_CACHE_BYTES), _cache_path())
        if saved["version"] == [CACHE_VERSION, memory.__version__]:
            return {name: _digest_from(row) for name, row in saved["sessions"].items()}
    return None


def _digest_from(row: Any) -> Digest:
    session = Session(**row["session"])
    session.mistakes = [Mistake(**mistake) for mistake in row["session"]["mistakes"]]
    return Digest(row["source"], session)


def _write_cache(digests: Mapping[str, Digest]) -> None:
    content = {"version": [CACHE_VERSION, memory.__version__], "sessions": digests}
    with suppress(OSError):  # a read-only home reports all the same
        memory.prepare_home()
        memory.write_file(_cache_path(), json.dumps(content, ensure_ascii=False, default=vars), durable=False)
