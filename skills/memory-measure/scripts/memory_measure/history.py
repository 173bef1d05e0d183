"""Sessions, lessons and the ledger, joined into the history that every figure is counted from."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import memory
from memory_measure.echoes import add_echoes
from memory_measure.ledger import Injection, Ledger, Start, Upvote, read_ledger
from memory_measure.ledger import Json as Json
from memory_measure.mistakes import mark_repeats
from memory_measure.sessions import Offer, Session, advice_of, journals_by_session, part_id, read_sessions, whole_id

COVERED_LESSONS = 10  # active ones, for a project to count as covered; the figure is compounding-intelligence's
UPVOTE_SECONDS = memory.DAY  # an upvote that comes later than this is not about that session


@dataclass
class Known:
    """A lesson, with where it belongs and the host of the session that taught it."""

    lesson: memory.Lesson
    project: str  # empty for a personal one
    host: str


@dataclass
class History:
    sessions: list[Session]  # oldest first
    lessons: list[Known]
    ledger: Ledger
    # These stay whole in a part of the history.
    names: dict[str, str]  # of projects, by key
    active: dict[str, list[memory.Lesson]]  # by project; the personal ones under an empty key
    covered_from: dict[str, str]  # when each project that has enough active lessons got the last of those
    memory_on: str  # when a hook first ran in a session; empty if none has

    def only(self, project: str = "", host: str = "") -> History:
        """One project's or one host's part."""

        def fits(its_project: str, its_host: str) -> bool:
            return project in ("", its_project) and host in ("", its_host)

        return replace(
            self,
            sessions=[session for session in self.sessions if fits(session.project, session.host)],
            lessons=[known for known in self.lessons if fits(known.project, known.host)],
            ledger=self.ledger.only(lambda event: fits(event.project, event.host)),
        )


def load(hooks_since: str) -> History:
    """Everything in the home, with hook times only from `hooks_since`."""
    projects, ledger = memory.all_projects(), read_ledger(hooks_since)
    by_project = memory.lessons_by_project(projects, (*memory.STATES, "candidate"))
    every_lesson = [lesson for lessons in by_project.values() for lesson in lessons]
    present_ids = {former: lesson.id for lesson in every_lesson for former in lesson.ids}
    parts = journals_by_session(projects)
    offers = _offers(ledger.injections, present_ids, parts)
    sessions = read_sessions(parts, offers, {lesson.id: advice_of(lesson) for lesson in every_lesson})
    for session in sessions.values():
        session.given = list(offers.get(session.id, ()))
    _add_repeats(sessions)
    _add_upvotes(sessions, offers, ledger.upvotes, present_ids)
    _add_groups(sessions, ledger.starts)
    known = [
        Known(lesson, project, _teaching_host(lesson, sessions))
        for project, lessons in by_project.items()
        for lesson in lessons
        if lesson.scope != "pool" and lesson.state != "candidate"
    ]
    active = _active_by_project(known)
    add_echoes(sessions, by_project)
    memory_on = min((event.at for event in [*ledger.starts, *ledger.injections]), default="")
    _mark_the_past(sessions, ledger, memory_on)
    ordered = sorted(sessions.values(), key=lambda session: (session.started, session.id))
    return History(ordered, known, ledger, project_names(projects), active, _covered_from(active), memory_on)


def project_names(projects: Sequence[memory.Project]) -> dict[str, str]:
    """Each project's name, or its key where two share one."""
    bearers = Counter(project.name for project in projects)
    return {project.key: project.name if bearers[project.name] == 1 else project.key for project in projects}


def _offers(
    injections: Iterable[Injection], present_ids: Mapping[str, str], parts: Container[str]
) -> dict[str, dict[str, Offer]]:
    """For each session, when it was first given each lesson, under the lesson's present id."""
    offers: dict[str, dict[str, Offer]] = defaultdict(dict)
    for injection in injections:
        part = part_id(injection.session, injection.project)
        offer = Offer(injection.at, injection.moment)
        offered = offers[part if part in parts else injection.session]
        for lesson in injection.lessons:
            offered.setdefault(present_ids.get(lesson, lesson), offer)
    return offers


def _add_repeats(sessions: Mapping[str, Session]) -> None:
    """Leave each session its first meeting with each mistake, marked if another session had met it before."""
    marked = mark_repeats(mistake for session in sessions.values() for mistake in session.mistakes)
    for session in sessions.values():
        session.mistakes = []
    for mistake in marked:
        sessions[mistake.session].mistakes.append(mistake)


def _add_upvotes(
    sessions: Mapping[str, Session],
    offers: Mapping[str, Mapping[str, Offer]],
    upvotes: Iterable[Upvote],
    present_ids: Mapping[str, str],
) -> None:
    """`feedback ID up` names no session. It goes to the last one that was given the lesson."""
    votes = [(present_ids.get(upvote.lesson, upvote.lesson), upvote.at) for upvote in upvotes]
    takers: dict[str, list[tuple[str, str]]] = {lesson: [] for lesson, _ in votes}
    for name, offered in offers.items():
        for lesson in offered.keys() & takers.keys():
            takers[lesson].append((offered[lesson].at, name))
    for lesson, voted_at in votes:
        earlier = [(at, name) for at, name in takers[lesson] if at <= voted_at]
        if not earlier:
            continue
        at, name = max(earlier)
        is_recent = memory.seconds(voted_at) - memory.seconds(at) <= UPVOTE_SECONDS
        if is_recent and name in sessions and lesson not in sessions[name].used:
            sessions[name].used.append(lesson)


def _add_groups(sessions: Mapping[str, Session], starts: Iterable[Start]) -> None:
    """A session that was resumed under another setting, or held out and yet given something, is in neither group."""
    draws = defaultdict(set)
    for start in starts:
        draws[start.session].add((start.holdout, start.held_out))
    for session in sessions.values():
        if len(draws[session.id]) == 1:
            share, held_out = draws[session.id].pop()
            if not (held_out and session.given):
                session.holdout, session.held_out = share, held_out


def _mark_the_past(sessions: Mapping[str, Session], ledger: Ledger, memory_on: str) -> None:
    """A session that began earlier, but was still running or was resumed, had the memory."""
    hooked = {event.session for event in [*ledger.starts, *ledger.injections]}
    for session in sessions.values():
        session.before_memory = whole_id(session.id) not in hooked and (not memory_on or session.started < memory_on)


def _teaching_host(lesson: memory.Lesson, sessions: Mapping[str, Session]) -> str:
    return next((sessions[quote.session].host for quote in lesson.evidence if quote.session in sessions), "")


def _active_by_project(lessons: Iterable[Known]) -> dict[str, list[memory.Lesson]]:
    active: dict[str, list[memory.Lesson]] = {}
    for known in lessons:
        if known.lesson.state == "active":
            active.setdefault(known.project, []).append(known.lesson)
    return active


def _covered_from(active: Mapping[str, Sequence[memory.Lesson]]) -> dict[str, str]:
    dates = {project: sorted(lesson.created for lesson in lessons) for project, lessons in active.items()}
    return {project: days[COVERED_LESSONS - 1] for project, days in dates.items() if len(days) >= COVERED_LESSONS}
