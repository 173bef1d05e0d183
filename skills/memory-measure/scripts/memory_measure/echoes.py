"""The repeats that lessons bear witness to. They hold what a journal's exit codes and plain rules do not show."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import memory
from memory_measure.mistakes import Mistake
from memory_measure.sessions import Session, whole_id


def add_echoes(sessions: Mapping[str, Session], by_project: Mapping[str, Iterable[memory.Lesson]]) -> None:
    """Give each session the lessons and candidates that it said or hit after an earlier session of its project had."""
    begun = {memory.session_mark(name): session for name, session in sessions.items() if name == whole_id(name)}
    moved = [session for name, session in sessions.items() if name != whole_id(name)]
    for project, lessons in by_project.items():
        by_mark = {**begun, **{memory.session_mark(whole_id(x.id)): x for x in moved if x.project == project}}
        for lesson in lessons:
            first_met: dict[str, str] = {}
            for at, session in _meetings(lesson, by_mark):
                if session.project in first_met:
                    session.echoes.append(_echo(lesson, session, at, first_met[session.project]))
                elif project in ("", session.project):
                    first_met[session.project] = at


def _meetings(lesson: memory.Lesson, by_mark: Mapping[str, Session]) -> list[tuple[str, Session]]:
    """The sessions in which it came up, oldest first. A lesson counts more sessions than it keeps quotes of."""
    if lesson.state not in ("active", "candidate") or not (memory.is_wall(lesson) or lesson.from_person):
        return []
    quoted = {memory.session_mark(quote.session): quote.at for quote in reversed(lesson.evidence) if quote.session}
    marks = sorted(mark for mark in {*lesson.seen_in, *quoted} if mark in by_mark)
    meetings = [(quoted.get(mark) or by_mark[mark].started, by_mark[mark]) for mark in marks]
    return sorted(meetings, key=lambda meeting: meeting[0])


def _echo(lesson: memory.Lesson, session: Session, at: str, first_at: str) -> Mistake:
    kind = "error" if memory.is_wall(lesson) else "correction"
    return Mistake(kind, lesson.id, lesson.title, at, session.id, session.project, first_at=first_at)
