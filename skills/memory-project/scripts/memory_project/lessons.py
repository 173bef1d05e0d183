"""Drafts from the project's lessons: gotchas from walls, conventions from what was said, and decisions."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

import memory
from memory import Lesson, Store
from memory_project.drafts import DECISIONS, HOME_PATH, RUNBOOK, Draft, Material, impersonal, opening, sentences
from memory_project.limits import GOTCHAS
from memory_project.tasks import CONVENTIONS, task_of

MAX_OF_A_FILE = 15  # the most repeated; a newcomer reads no more
TEXT_BYTES = 700
TITLE_BYTES = 100
SYMPTOM_CHARS = 70
MAX_TERSE_WORDS = 6  # so short a rule is a reply, and means little without what it answered
MIN_REST_WORDS = 2  # beside a clause; one is a "no" or a "remember"
CONTEXT_BYTES = 220
SCOPES = ("project", "team")


def from_lessons(store: Store) -> Material:
    lessons = store.lessons(SCOPES)
    replaced = {older for lesson in lessons for older in lesson.supersedes}
    fit = [lesson for lesson in lessons if replaced.isdisjoint(lesson.ids) and _is_for_everyone(store, lesson)]
    fit.sort(key=lambda lesson: (_is_of_a_machine(lesson), -lesson.sessions, lesson.id))
    drafts = [draft for lesson in fit for draft in _drafts(lesson, store.project)]
    kept = [[draft for draft in drafts if draft.file == file][:MAX_OF_A_FILE] for file in (RUNBOOK, GOTCHAS, DECISIONS)]
    # Only what this memory knows to be out is withdrawn: a teammate's has never heard of these lessons.
    known = {one for lesson in store.lessons(("personal", *SCOPES), memory.STATES) for one in lesson.ids}
    out = known.union(memory.forgotten_ids()).difference(*(lesson.ids for lesson in fit))
    return Material([draft for drafts in kept for draft in drafts], set(map(_key, out)))


def _key(lesson_id: str) -> str:
    return f"lesson {memory.short_id(lesson_id)}"


def _is_for_everyone(store: Store, lesson: Lesson) -> bool:
    """A rule or a fact about a place outside the repository is about one person's machine."""
    is_in_doubt = lesson.doubt or lesson.is_expired or (lesson.conflicts and store.rivals(lesson))
    is_about_a_place = not lesson.errors and re.search(rf"{HOME_PATH}|(?<![\w./])\.\./", lesson.text)
    return not (is_in_doubt or is_about_a_place or "private" in lesson.tags or lesson.kind == "question")


def _is_of_a_machine(lesson: Lesson) -> bool:
    """The rule pass words a wall of the shell or the system as a lasting state, and any other as what has failed."""
    return memory.is_wall(lesson) and lesson.origin == "rule" and "` failed" not in lesson.body


def _drafts(lesson: Lesson, project: memory.Project) -> Iterator[Draft]:
    keys = tuple(map(_key, lesson.ids))
    text = opening(impersonal(lesson.gist, project.root), TEXT_BYTES)
    whole = sentences(text)[0] if lesson.title.endswith("…") else lesson.title  # half a path would not be recognised
    title = memory.clip(impersonal(whole, project.root).lstrip("# "), TITLE_BYTES).rstrip(".")
    text = _whole_sentence(lesson, project) or text
    source = _source(lesson)
    if lesson.kind == "decision":
        yield Draft((*keys, f"decision {title}"), DECISIONS, title, f"## Decision\n\n{text}", source)
    elif lesson.kind not in ("pitfall", "tool-quirk"):
        tasks = filter(None, map(task_of, re.findall(r"`([^`]+)`", text)))
        yield Draft(keys, RUNBOOK, next(tasks, CONVENTIONS), _in_context(text, lesson, project), source)
    elif lesson.origin != "rule" or lesson.sessions > 1 or lesson.fix or lesson.reviewed or lesson.from_person:
        title = _symptom(text) or title
        if _is_of_a_machine(lesson):
            title = f"On one machine: {title}"
            text = f"Met on one contributor's machine, and maybe not on yours. {text}"
        yield Draft((*keys, f"gotcha {title}"), GOTCHAS, title, text.lstrip("#~ ").replace("```", "`"), source)


def _symptom(wall: str) -> str:
    """A wall's command and the end of its error, where the cause is. In the past tense, since it seldom fails."""
    found = re.match(r'(`[^`]+`) failed with "(.+?)"\.(?: |$)', wall)
    if not found:
        return ""
    clauses = re.sub(r"(?i)^(?:error|fatal): ", "", found[2]).rstrip(".:").split(": ")
    while len(found[1] + ": ".join(clauses)) > SYMPTOM_CHARS and len(clauses) > 1:
        del clauses[0]
    return memory.clip(f"{found[1]} failed: {': '.join(clauses)}", TITLE_BYTES)


def _source(lesson: Lesson) -> str:
    day = memory.local_day(max((one.at for one in lesson.evidence), default="") or lesson.updated)
    if lesson.scope == "team":
        return f"{_key(lesson.id)}, the team's, {day}"
    if not memory.is_wall(lesson):
        verb = "said" if lesson.from_person else "noted by an agent"
    elif len(lesson.errors) > 1 and lesson.sessions > 1:
        verb = "this or a like error"
    else:
        verb = "hit"
    when = f"in {lesson.sessions} sessions, last on" if lesson.sessions > 1 else "on"
    return f"{_key(lesson.id)}, {verb} {when} {day}"


def _until_said(lesson: Lesson, project: memory.Project) -> list[memory.Entry]:
    """The session in which a lesson was first said, ending with those words. Empty once its journal is gone."""
    for said in lesson.evidence:
        path = project.folder("journal", os.path.basename(said.journal))
        entries = list(memory.read_session(path)) if os.path.isfile(path) else []
        for place, entry in enumerate(entries):
            if entry.key == said.entry:
                return entries[: place + 1]
    return []


def _whole_sentence(lesson: Lesson, project: memory.Project) -> str:
    """The person's sentence, where a lesson is only a clause of it. The rest may be its condition or its reason."""
    clause = memory.one_line(lesson.gist).rstrip(".!").lower()
    said = _until_said(lesson, project)[-1:] if lesson.from_person else []
    for sentence in (one for entry in said for line in entry.text.split("\n") for one in sentences(line)):
        before, found, after = memory.one_line(sentence).lower().partition(clause)
        if found and len(f"{before} {after}".split()) >= MIN_REST_WORDS:
            whole = opening(impersonal(sentence, project.root).lstrip("-*#> "), TEXT_BYTES)
            return whole if clause in whole.lower() else ""
    return ""


def _in_context(text: str, lesson: Lesson, project: memory.Project) -> str:
    """A terse rule, with the sentence of the agent's last answer that has most of its words."""
    if len(text.split()) > MAX_TERSE_WORDS or len(lesson.evidence) != 1:
        return text
    answer = next((entry.text for entry in reversed(_until_said(lesson, project)) if entry.role == "agent"), "")
    subject = set(memory.terms(text)) - memory.common_terms()
    lines = (one for line in reversed(answer.split("\n")) for one in sentences(line))
    nearest = max(lines, key=lambda one: len(subject.intersection(memory.terms(one))))
    if 2 * len(subject.intersection(memory.terms(nearest))) <= len(subject):
        return text
    context = memory.clip(impersonal(nearest.replace("**", "").lstrip("-* "), project.root), CONTEXT_BYTES)
    return f"“{text}”, in reply to an agent's “{context}”"
