"""Journals, lessons and the ledger, read into the records that every figure is counted from."""

from __future__ import annotations

import bisect
import json
import os
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from measure_mistakes import Mistake, is_work, mark_repeats, mistakes_in

import memory
from memory import DAY

Json = dict[str, Any]
Advice = list[tuple[str, ...]]  # the ways to act on a lesson, each as the commands that it takes

WEEK = 7 * DAY
CACHE_VERSION = 1  # raise it when `_digest` changes
MAX_CACHE_BYTES = 1_000_000_000
COVERED_LESSONS = 10
# What a ledger line must hold to be counted. One that does not was damaged, and is passed over.
_PLACE = {"session": str, "host": str, "project": str}
_CALL = {"call": str, "host": str, "tokens": int, "cost": (int, float, type(None))}
SHAPES: dict[str, Mapping[str, Any]] = {
    "session": {**_PLACE, "held_out": bool, "holdout": (int, float)},
    "inject": {**_PLACE, "moment": str, "items": list, "bytes": int},
    "hook": {**_PLACE, "ms": (int, float)},
    "guard": _PLACE,
    "credit": {"id": str, "outcome": str},
    "model": _CALL,
    "model_done": _CALL,
}
_NAMED_COMMAND = (
    r"(?i)\b(?:use|run|with|via|through) `([^`]{2,200})`"
    r"|\b(?:use|run) ([\w-]{2,40})(?=\W{0,3}$| (?:here|now|for|in|to|everywhere)\b)"
)
_RULED_OUT = r"(?i)\b(?:not|never|avoid|stop|instead of|rather than|without|fail\w{0,3})\b|n['’]t\b"


@dataclass
class Session:
    """One session, its subagents included."""

    id: str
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


@dataclass
class Known:
    """A lesson, with where it belongs and the host of the session that taught it."""

    lesson: memory.Lesson
    project: str
    host: str = ""


@dataclass
class History:
    sessions: list[Session]
    lessons: list[Known]
    ledger: dict[str, list[Json]]
    names: dict[str, str]  # of projects, by key
    covered_from: dict[str, str]  # when each project that has enough active lessons got the last of those

    def only(self, project: str = "", host: str = "") -> History:
        """One project's or host's part. Model calls belong to no project, so a project's part keeps them all."""

        def fits(its_project: str, its_host: str) -> bool:
            return project in ("", its_project) and host in ("", its_host)

        return replace(
            self,
            sessions=[session for session in self.sessions if fits(session.project, session.host)],
            lessons=[known for known in self.lessons if fits(known.project, known.host)],
            ledger={
                event: [row for row in rows if event == "model" or fits(row["project"], row["host"])]
                for event, rows in self.ledger.items()
            },
        )


def load(hooks_since: str) -> History:
    """Everything in the home. Hook times are most of the ledger, so they are read only from `hooks_since`."""
    projects, ledger = memory.all_projects(), _ledger(hooks_since)
    lessons = list(_lessons(projects))
    current = {known_id: known.lesson for known in lessons for known_id in known.lesson.ids}
    offers = _offers(ledger["inject"], current)
    sessions = _sessions(projects, offers, {known.lesson.id: advice_of(known.lesson) for known in lessons})
    mistakes = mark_repeats(mistake for session in sessions.values() for mistake in session.mistakes)
    for session in sessions.values():
        session.mistakes, session.given = [], list(offers.get(session.id, ()))
    for mistake in mistakes:
        sessions[mistake.session].mistakes.append(mistake)
    _add_verdicts(sessions, offers, ledger.pop("credit"), current)
    _add_groups(sessions, ledger.pop("session"))
    lessons = [known for known in lessons if known.lesson.scope != "pool"]
    active: dict[str, list[str]] = defaultdict(list)
    for known in lessons:
        source = next((sessions[e.session] for e in known.lesson.evidence if e.session in sessions), None)
        known.host = source.host if source else ""
        active[known.project] += [known.lesson.created] * (known.lesson.state == "active")
    covered = {key: sorted(days)[COVERED_LESSONS - 1] for key, days in active.items() if len(days) >= COVERED_LESSONS}
    ordered = sorted(sessions.values(), key=lambda session: (session.started, session.id))
    return History(ordered, lessons, ledger, project_names(projects), covered)


def project_names(projects: Sequence[memory.Project]) -> dict[str, str]:
    """Each project's name, or its key where two share one."""
    names = [project.name for project in projects]
    return {project.key: project.name if names.count(project.name) == 1 else project.key for project in projects}


def _ledger(hooks_since: str) -> dict[str, list[Json]]:
    rows: dict[str, list[Json]] = {event: [] for event in SHAPES}
    for since, events in (("", SHAPES.keys() - {"hook"}), (hooks_since, {"hook"})):
        for row in memory.read_ledger(since, events):
            if all(isinstance(row.get(name), kind) for name, kind in SHAPES[row["event"]].items()) and _is_dated(row):
                rows[row["event"]].append(row)
    # A call that never reported back counts as what was reserved for it, as it does for the daily cap.
    rows["model"] = list({row["call"]: row for row in rows["model"] + rows.pop("model_done")}.values())
    return rows


def _is_dated(row: Json) -> bool:
    try:
        return memory.seconds(row["at"]) > 0
    except (KeyError, ValueError):
        return False


def _lessons(projects: Sequence[memory.Project]) -> Iterator[Known]:
    for key, lessons in memory.lessons_by_project(projects, memory.STATES).items():
        yield from (Known(lesson, key) for lesson in lessons)


def _offers(injections: Sequence[Json], current: Mapping[str, memory.Lesson]) -> dict[str, dict[str, tuple[str, str]]]:
    """For each session, the time and moment at which it was first given each lesson, under the lesson's present id."""
    offers: dict[str, dict[str, tuple[str, str]]] = defaultdict(dict)
    for row in injections:
        for item in row["items"]:
            if isinstance(item, dict) and item.get("type") == "lesson" and isinstance(given := item.get("id"), str):
                present = current[given].id if given in current else given
                offers[row["session"]].setdefault(present, (row["at"], row["moment"]))
    return offers


def advice_of(lesson: memory.Lesson) -> Advice:
    """A lesson's fix, or else each command that it says to use. Most prose has none, and so can never show as used."""
    if lesson.fix:
        return [tuple(" ".join(step.split()) for step in lesson.fix)]
    clauses = (re.split(_RULED_OUT, clause)[0].strip() for clause in re.split(r"[,;:.]\s", lesson.body[:1000]))
    return [(quoted or bare,) for clause in clauses for quoted, bare in re.findall(_NAMED_COMMAND, clause)]


def _sessions(
    projects: Sequence[memory.Project],
    offers: Mapping[str, Mapping[str, tuple[str, str]]],
    advice: Mapping[str, Advice],
) -> dict[str, Session]:
    """Every session that has a journal. One is read again only when its files, or what it was given, have changed."""
    journals = defaultdict(list)
    for project in projects:
        for path, header in memory.journals(project):
            if name := header.get("session"):
                journals[str(name)].append((bool(header.get("agent")), path, project.key, header.get("host")))
    cached, digests, sessions = _read_cache(), {}, {}
    for name, files in journals.items():
        files.sort(key=lambda file: file[:2])
        is_subagent, _, key, host = files[0]
        offered = [(given, *when, advice[given]) for given, when in offers.get(name, {}).items() if advice.get(given)]
        state = zlib.crc32(ascii([offered, key, [memory.stamp(file[1]) for file in files]]).encode())
        session = _from_cache(cached.get(name), state)
        with suppress(FileNotFoundError):  # expired or forgotten since the listing
            if not session and not is_subagent:
                session = _digest(Session(name, key, str(host or "other"), "", ""), [f[:2] for f in files], offered)
        if session:
            sessions[name] = session
            digests[name] = {**vars(session), "state": state, "mistakes": [vars(m) for m in session.mistakes]}
    if digests != cached:
        with suppress(OSError):  # a read-only home reports all the same
            memory.prepare_home()
            content = {"version": [CACHE_VERSION, memory.__version__], "sessions": digests}
            memory.write_file(_cache_path(), json.dumps(content, ensure_ascii=False), durable=False)
    return sessions


def _cache_path() -> str:
    return os.path.join(memory.skill_home("measure"), "sessions.json")


def _read_cache() -> Json:
    """A cache that is missing, damaged or from another version is an empty one. Damage gets written over."""
    with suppress(OSError, memory.Refusal, KeyError, TypeError, ValueError):
        saved = memory.parse_json(memory.read_text(_cache_path(), MAX_CACHE_BYTES), _cache_path())
        if saved["version"] == [CACHE_VERSION, memory.__version__]:
            return dict(saved["sessions"])
    return {"": None} if os.path.exists(_cache_path()) else {}


def _from_cache(saved: Any, state: int) -> Session | None:
    with suppress(KeyError, TypeError):
        if saved["state"] == state:
            fields = {name: value for name, value in saved.items() if name != "state"}
            return Session(
                **{**fields, "used": [*saved["used"]], "mistakes": [Mistake(**m) for m in saved["mistakes"]]}
            )
    return None


def _digest(
    session: Session, files: Sequence[tuple[bool, str]], offered: Sequence[tuple[str, str, str, Advice]]
) -> Session | None:
    """Fill in a session from its journals, each marked as a subagent's or not."""
    read = [(entry, is_subagent) for is_subagent, path in files for entry, _ in memory.read_journal(path)]
    entries = sorted((entry for entry, _ in read), key=lambda entry: entry.at)
    own = [entry for entry, is_subagent in read if not is_subagent and entry.role != "progress"]
    if not own:
        return None
    work = list(filter(is_work, entries))
    session.started, session.ended = entries[0].at, entries[-1].at
    session.commands, session.failed = len(work), sum(bool(entry.exit) for entry in work)
    session.completed = own[-1].role == "agent" and not next((e.exit for e in reversed(own) if is_work(e)), 0)
    session.mistakes = [mistake for entry in entries for mistake in mistakes_in(entry, session.id, session.project)]
    calls = [entry.at for entry in entries if entry.role in ("command", "edit")]
    worked = [(entry.at, " ".join(entry.text.split())) for entry in work if not entry.exit]
    for given, at, moment, advice in offered:
        # The call that brought a lesson up was chosen before the agent could read it.
        readable = next((call for call in calls if call >= at), at) if moment == "tool" else at
        if any(all(_first_run(worked, step) > readable for step in steps) for steps in advice):
            session.used.append(given)
    return session


def _first_run(worked: Sequence[tuple[str, str]], command: str) -> str:
    """When a command first succeeded. The plain text must match too, since `runs` passes over variables."""
    return next((at for at, line in worked if command in line and memory.runs(line, command)), "")


def _add_verdicts(
    sessions: Mapping[str, Session],
    offers: Mapping[str, Mapping[str, tuple[str, str]]],
    credits: Sequence[Json],
    current: Mapping[str, memory.Lesson],
) -> None:
    """`feedback ID up` names no session. It goes to the last one that was given the lesson, within the day before."""
    praise = [
        (current[row["id"]].id if row["id"] in current else row["id"], row["at"])
        for row in credits
        if row["outcome"] == "up"
    ]
    takers: dict[str, list[tuple[str, str]]] = {given: [] for given, _ in praise}
    for name, offered in offers.items():
        for given in offered.keys() & takers.keys():
            bisect.insort(takers[given], (offered[given][0], name))
    for given, at in praise:
        place = bisect.bisect(takers[given], (at, "\U0010ffff"))
        for when, name in takers[given][max(place - 1, 0) : place]:
            if name in sessions and memory.seconds(at) - memory.seconds(when) <= DAY:
                sessions[name].used = list(dict.fromkeys([*sessions[name].used, given]))


def _add_groups(sessions: Mapping[str, Session], starts: Sequence[Json]) -> None:
    """A session that was resumed under another setting, or held out and yet given something, is in neither group."""
    draws = defaultdict(set)
    for row in starts:
        draws[row["session"]].add((row["holdout"], row["held_out"]))
    for name, ((share, held_out), *others) in draws.items():
        if name in sessions and not others and not (held_out and sessions[name].given):
            sessions[name].holdout, sessions[name].held_out = share, held_out
