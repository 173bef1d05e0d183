"""What `view` shows, as plain data. Each row has a `key`, by which other rows link to it."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence

import memory
from memory import Lesson, Project
from memory_history.catalogue import Summary, sessions_of, short_ids
from memory_history.injections import injections_in
from memory_history.repeats import repeats_in

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Json = dict[str, Any]
else:
    Json = dict

MAX_BODY_BYTES, MAX_QUOTE_BYTES, MAX_FILES = 4000, 800, 40  # `show` and `why` have the rest
TO_REVIEW = "to review"
STATE_ORDER = ("active", TO_REVIEW, "expired", "superseded", "archived")


def contents(projects: Sequence[Project]) -> Json:
    """The rows of some projects, with the personal and pool lessons that hold in all of them."""
    sessions = [summary for project in projects for summary in sessions_of(project)]
    sessions.sort(key=lambda summary: (not summary.is_subagent, summary.ended), reverse=True)
    by_mark = {memory.session_mark(summary.id): summary.id for summary in sessions}
    by_project = memory.lessons_by_project(projects, (*memory.STATES, "candidate"))
    placed = [(project, lesson) for project, lessons in by_project.items() for lesson in lessons]
    placed.sort(key=lambda pair: pair[1].updated, reverse=True)
    placed.sort(key=lambda pair: STATE_ORDER.index(_state(pair[1])))
    keys = {(project, known): _key(lesson, project) for project, lesson in placed for known in lesson.former_ids}
    keys.update({(project, lesson.id): _key(lesson, project) for project, lesson in placed})
    injections, left_off = injections_in(projects, keys)
    short = short_ids(sessions)
    return {
        "generated": memory.now(),
        "launcher": memory.launcher(),
        "projects": {project.key: project.name for project in projects},
        "repeats": _repeats(projects),
        "lessons": [_lesson(lesson, project, by_mark) for project, lesson in placed],
        "sessions": _sessions(sessions, short),
        "injections": injections,
        "injections_left_off": left_off,
    }


def _key(lesson: Lesson, project: str) -> str:
    """The same words have the same id in every project and scope."""
    return "-".join(filter(None, [memory.short_id(lesson.id), lesson.scope, project]))


def _state(lesson: Lesson) -> str:
    if lesson.state == "candidate" or (lesson.doubt and lesson.state == "active"):
        return TO_REVIEW
    return "expired" if lesson.state == "active" and lesson.is_expired else lesson.state


def _repeats(projects: Sequence[Project]) -> list[Json]:
    repeats = repeats_in(projects[0], projects[1:])
    repeats.sort(key=lambda repeat: (bool(repeat.after), repeat.lesson.sessions), reverse=True)
    rows = []
    for repeat in repeats:
        key = _key(repeat.lesson, "" if repeat.lesson.scope == "personal" else repeat.project.key)
        rows.append({**repeat.as_json(), "key": key, "text": ""})  # the lesson's row has the text
    return rows


def _lesson(lesson: Lesson, project: str, by_mark: Mapping[str, str]) -> Json:
    marks = [*lesson.seen_in, *(memory.session_mark(one.session) for one in lesson.evidence)]
    quotes = [
        {"quote": memory.clip(one.quote, MAX_QUOTE_BYTES), "by": one.by, "at": one.at, "session": one.session}
        for one in lesson.evidence
    ]
    as_stored = ("kind", "scope", "actor", "created", "pinned", "doubt", "helped", "failed", "hosts", "tags")
    row = {
        **{name: getattr(lesson, name) for name in (*as_stored, "commands", "files", "errors")},
        "key": _key(lesson, project),
        "id": memory.short_id(lesson.id),
        "project": project,
        "title": memory.clip(lesson.title, MAX_QUOTE_BYTES),
        "body": memory.clip(_beyond_title(lesson), MAX_BODY_BYTES),
        "state": _state(lesson),
        "at": lesson.updated,
        "count": lesson.sessions,
        "sessions": list(memory.unique(by_mark[mark] for mark in marks if mark in by_mark)),
        "evidence": quotes,
    }
    return {name: value for name, value in row.items() if value}  # most fields of most lessons are empty


def _beyond_title(lesson: Lesson) -> str:
    """Its body, less a first sentence that the title has said already."""
    if lesson.body.rstrip(".") == lesson.title.rstrip("."):
        return ""
    return lesson.body.removeprefix(f"{lesson.title.rstrip('.')}. ")


def _sessions(summaries: Sequence[Summary], short: Mapping[str, str]) -> list[Json]:
    """A session that moved has a row in each project. Links lead to the latest."""
    rows: dict[str, Json] = {}
    for summary in summaries:
        key = f"{summary.id}-{summary.project}" if summary.id in rows else summary.id
        rows[key] = {**_session(summary, short[summary.id]), "key": key}
    return list(rows.values())


def _session(summary: Summary, short: str) -> Json:
    as_stored = ("host", "project", "started", "title", "prompts", "closing")
    return {
        **{name: getattr(summary, name) for name in as_stored},
        "id": shlex.quote(short),  # it stands in commands to paste
        "at": summary.ended,
        "kind": "subagent" if summary.is_subagent else "session",
        "files": summary.files[:MAX_FILES],
        "edited": len(summary.files),
    }
