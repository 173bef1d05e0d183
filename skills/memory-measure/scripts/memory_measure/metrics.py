"""The eight metrics. Each is a pure function of one stretch of time, and gives None where it has nothing to count."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import memory
from memory import DAY
from memory_measure.history import COVERED_LESSONS, History
from memory_measure.holdout import Share
from memory_measure.mistakes import Mistake

HALF_LIFE_DAYS = 90  # a quarter: long enough that a quiet month does not read as rot
IDLE_SECONDS = 1800  # a session this quiet is over; less would count a coffee break as an ending


class Window:
    """From `start` up to but not including `end`. A session belongs to the window in which it began."""

    def __init__(self, history: History, start: str, end: str, now: str) -> None:
        self.history, self.start, self.end, self.now = history, start, end, now
        self.sessions = [session for session in history.sessions if start <= session.started < end]
        self.lessons = [known.lesson for known in history.lessons if known.lesson.created < end]
        quiet_since = memory.now(memory.seconds(now) - IDLE_SECONDS)
        self.finished = [session for session in self.sessions if session.ended <= quiet_since]

    def holds(self, moment: str) -> bool:
        return self.start <= moment < self.end

    def mistakes(self, kind: str) -> list[Mistake]:
        return [mistake for session in self.sessions for mistake in session.mistakes if mistake.kind == kind]


@dataclass(frozen=True)
class Reading:
    value: float | None
    counts: Mapping[str, float | None]  # those behind the value


def share(part: float, whole: float) -> float | None:
    return round(part / whole, 4) if whole else None


def velocity(window: Window) -> Reading:
    dates = [lesson.created for lesson in window.lessons]
    new = sum(created >= window.start for created in dates)
    first_session = [session.started for session in window.history.sessions[:1]]
    began = max(window.start, min(dates + first_session, default=window.end))
    days = max((memory.seconds(window.end) - memory.seconds(began)) / DAY, 1)
    counts = {"new_lessons": new, "period_days": round(days, 1), "total_lessons": len(dates)}
    return Reading(share(new, days) if new or window.sessions else None, counts)


def coverage(window: Window) -> Reading:
    projects = {session.project for session in window.sessions}
    covered = sum(window.history.covered_from.get(key, window.end) < window.end for key in projects)
    return Reading(share(covered, len(projects)), {"covered_projects": covered, "projects": len(projects)})


def hit_rate(window: Window) -> Reading:
    given = [session for session in window.sessions if session.given]
    hits = [session for session in given if session.used]
    counts = {
        "hit_sessions": len(hits),
        "given_sessions": len(given),
        "lessons_used": sum(len(session.used) for session in given),
        "lessons_given": sum(len(session.given) for session in given),
    }
    return Reading(share(len(hits), len(given)), counts)


def error_recurrence(window: Window) -> Reading:
    errors = window.mistakes("error")
    distinct = len({error.key for error in errors})
    recurring = len({error.key for error in errors if error.first_at})
    return Reading(share(recurring, distinct), {"recurring_errors": recurring, "unique_errors": distinct})


def task_completion(window: Window) -> Reading:
    completed = sum(session.completed for session in window.finished)
    ended = len(window.finished)
    return Reading(share(completed, ended), {"completed": completed, "ended_sessions": ended})


def first_try_success(window: Window) -> Reading:
    working = [session for session in window.sessions if session.commands]
    clean = [session for session in working if not session.failed]
    counts = {
        "clean_sessions": len(clean),
        "working_sessions": len(working),
        "failed_commands": sum(session.failed for session in working),
        "commands": sum(session.commands for session in working),
    }
    return Reading(share(len(clean), len(working)), counts)


def knowledge_age(window: Window) -> Reading:
    end, ages = memory.seconds(window.end), []
    for lesson in window.lessons:
        if lesson.state == "active":
            dates = (lesson.created, lesson.updated, *(evidence.at for evidence in lesson.evidence))
            confirmed = max(date for date in dates if date < window.end)
            ages.append((end - memory.seconds(confirmed)) / DAY)
    counts = {"active_lessons": len(ages), "median_days": round(statistics.median(ages), 1) if ages else None}
    return Reading(share(sum(0.5 ** (age / HALF_LIFE_DAYS) for age in ages), len(ages)), counts)


def repeated_corrections(window: Window) -> Reading:
    said = window.mistakes("correction")
    repeated = [correction for correction in said if correction.first_at]
    return Reading(share(len(repeated), len(said)), {"repeated": len(repeated), "corrections": len(said)})


@dataclass(frozen=True)
class Metric:
    key: str
    title: str
    column: str  # the title in a narrow table
    read: Callable[[Window], Reading]
    definition: str
    summary: str  # the counts, as a format
    missing: str  # why there is no value
    better: str = "higher"  # or lower, or neither
    is_share: bool = True
    ratio: tuple[str, str] | None = None  # the two counts, where it is a share of events and so open to chance

    def events(self, reading: Reading) -> Share | None:
        if not self.ratio:
            return None
        part, whole = self.ratio
        return Share(int(reading.counts[part] or 0), int(reading.counts[whole] or 0))


METRICS = (
    Metric(
        key="knowledge_velocity",
        title="Velocity",
        column="Velocity",
        read=velocity,
        definition="Lessons learned per day. More is not better in itself.",
        summary="{new_lessons:,} new in {period_days:,.0f} days",
        missing="no sessions or new lessons",
        better="neither",
        is_share=False,
    ),
    Metric(
        key="knowledge_coverage",
        title="Coverage",
        column="Coverage",
        read=coverage,
        definition=f"Of the projects worked in, those that have {COVERED_LESSONS} or more active lessons.",
        summary="{covered_projects:,} of {projects:,} projects",
        missing="no sessions",
    ),
    Metric(
        key="hit_rate",
        title="Hit rate",
        column="Hits",
        read=hit_rate,
        definition="Of the sessions given a lesson, those that then ran its advice or upvoted it.",
        summary="{hit_sessions:,} of {given_sessions:,} sessions",
        missing="no session was given a lesson",
        ratio=("hit_sessions", "given_sessions"),
    ),
    Metric(
        key="error_recurrence",
        title="Error recurrence",
        column="Recurring",
        read=error_recurrence,
        definition="Of the distinct errors, those that an earlier session of the project had met.",
        summary="{recurring_errors:,} of {unique_errors:,} errors",
        missing="no errors",
        better="lower",
        ratio=("recurring_errors", "unique_errors"),
    ),
    Metric(
        key="task_completion",
        title="Task completion",
        column="Complete",
        read=task_completion,
        definition="Of the ended sessions, those that closed on an answer, not on a failure.",
        summary="{completed:,} of {ended_sessions:,} sessions",
        missing="no session has ended",
        ratio=("completed", "ended_sessions"),
    ),
    Metric(
        key="first_try_success",
        title="First-try success",
        column="First try",
        read=first_try_success,
        definition="Of the sessions that ran commands, those in which none failed.",
        summary="{clean_sessions:,} of {working_sessions:,} sessions",
        missing="no session ran a command",
        ratio=("clean_sessions", "working_sessions"),
    ),
    Metric(
        key="knowledge_age",
        title="Knowledge age",
        column="Fresh",
        read=knowledge_age,
        definition=f"Freshness of the active lessons: 100% when just confirmed, halving every {HALF_LIFE_DAYS} days.",
        summary="{active_lessons:,} active, median {median_days:,.0f} days",
        missing="no active lessons",
    ),
    Metric(
        key="repeated_corrections",
        title="Repeated corrections",
        column="Repeated",
        read=repeated_corrections,
        definition="Of the standing rules that you stated, those that you had stated in an earlier session.",
        summary="{repeated:,} of {corrections:,} corrections",
        missing="no corrections",
        better="lower",
        ratio=("repeated", "corrections"),
    ),
)


def readings(window: Window) -> dict[str, Reading]:
    return {metric.key: metric.read(window) for metric in METRICS}
