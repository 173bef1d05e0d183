"""`repeats`: what was said or hit in several sessions, and whether its lesson has put an end to that."""

from __future__ import annotations

import argparse
import os
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence

import memory
from memory import Lesson, Project, Report, Store, plural
from memory_history.catalogue import sessions_of
from memory_history.scope import ALL_PROJECTS, PROJECT, others_of, project_of
from memory_history.steps import next_step, pasteable, was_hit
from memory_history.table import verbs

STOPPED = "stopped"
TOO_EARLY = "too early to tell"
HAPPENING = "still happening"
NO_LESSON = "not a lesson yet"
QUIET_GAPS = 3  # chance alone gives a silence of three times the usual gap once in twenty
MIN_QUIET_SESSIONS = 5
SCREEN = 8  # repeats that fit 24 lines
PIPED_COLUMNS = 160
MIN_ROOM = 30  # for a lesson's words, however narrow the terminal
INDENT = " " * 12  # past the id
HEADINGS = {"said": "You keep saying", "hit": "Agents keep hitting"}


class Timeline:
    """When the sessions of some projects started."""

    def __init__(self, projects: Iterable[Project]) -> None:
        self.by_mark = {memory.session_mark(one.id): one.started for x in projects for one in sessions_of(x)}
        self.starts = sorted(self.by_mark.values())

    def sightings(self, lesson: Lesson) -> list[str]:
        """The starts of the sessions that said or hit a lesson, in order. A quote dates one whose journal is gone."""
        quoted = {memory.session_mark(one.session): one.at for one in reversed(lesson.evidence) if one.session}
        times = (self.by_mark.get(mark) or quoted.get(mark) for mark in {*lesson.seen_in, *quoted})
        return sorted(filter(None, times))

    def after(self, moment: str) -> int:
        return len(self.starts) - bisect_right(self.starts, moment)

    def between(self, first: str, last: str) -> int:
        return bisect_right(self.starts, last) - bisect_left(self.starts, first)


class Repeat:
    """A lesson that came up in several sessions. A session counts as `after` if it started with the lesson there."""

    def __init__(self, lesson: Lesson, project: Project, timeline: Timeline, learned: str) -> None:
        sightings = timeline.sightings(lesson) or [lesson.updated]
        self.lesson = lesson
        self.project = project
        self.type = "hit" if was_hit(lesson) else "said"
        self.learned = "" if lesson.doubt else learned  # empty too when nothing tells when
        self.after = sum(start > self.learned for start in sightings) if self.learned else 0
        self.before = lesson.sessions - self.after
        self.since = max(timeline.after(self.learned), self.after) if self.learned else 0  # sessions that have run
        self.quiet = min(timeline.after(sightings[-1]), self.since)  # the latest of those, in which it has not come up
        self.verdict = self._verdict(timeline, sightings)
        self.step = next_step(lesson, project) if self.verdict == HAPPENING else []  # a command's words

    def _verdict(self, timeline: Timeline, sightings: Sequence[str]) -> str:
        """What was rare has to stay away for longer to count as stopped."""
        if self.lesson.doubt:
            return NO_LESSON
        if not self.learned:
            return TOO_EARLY
        usual_gap = timeline.between(sightings[0], max(self.learned, sightings[-1])) / len(sightings)
        if self.quiet >= max(QUIET_GAPS * usual_gap, MIN_QUIET_SESSIONS):
            return STOPPED
        return HAPPENING if self.after else TOO_EARLY

    def as_json(self) -> dict[str, object]:
        """The repeat as `--json` prints it."""
        lesson = self.lesson
        about = {"id": lesson.id, "text": lesson.gist, "project": self.project.key, "last": lesson.updated}
        counts = {name: getattr(self, name) for name in ("before", "after", "since", "quiet", "learned", "verdict")}
        return {**about, "type": self.type, "sessions": lesson.sessions, **counts, "next": self.command()}

    def command(self) -> str:
        """The next step as a line to paste, if there is one."""
        words = ["approve", memory.short_id(self.lesson.id)] if self.lesson.doubt else self.step
        return pasteable([words], self.project) if words else ""


def repeats_in(project: Project, others: Iterable[Project]) -> list[Repeat]:
    """The personal ones come once, with the first project's."""
    store = Store(project)
    repeats = _repeats_of(store, ("personal", "project"))
    for other in others:
        repeats += _repeats_of(store.seen_from(other), ("project",))
    store.close()
    return repeats


def _repeats_of(store: Store, scopes: Sequence[str]) -> list[Repeat]:
    """What the person has said again and again, then what agents have hit: each the most often first."""
    lessons = {x.path: x for x in store.lessons(scopes, ("active", "candidate")) if not x.is_expired}
    # `edit` changes a wall's origin, and the wall is no less there.
    said, hit = memory.most_repeated(x.but(origin="rule") if was_hit(x) else x for x in lessons.values())
    repeated = [lessons[lesson.path] for lesson in [*said, *hit]]
    learned = _times_learned([lesson for lesson in repeated if not lesson.doubt])
    timelines = {
        scope: Timeline(memory.all_projects() if scope == "personal" else [store.project])
        for scope in {lesson.scope for lesson in repeated}
    }
    return [Repeat(x, store.project, timelines[x.scope], learned.get(x.id, "")) for x in repeated]


def _times_learned(lessons: Sequence[Lesson]) -> dict[str, str]:
    """By id, when each began to be given to agents. A learner's `created` is when it was first said, so is no use."""
    times = {lesson.id: lesson.created for lesson in lessons if _was_written_by_hand(lesson)}
    for event in ("learned", "inject"):
        unknown = {known: lesson.id for lesson in lessons if lesson.id not in times for known in lesson.ids}
        for row in memory.read_ledger(events=[event]) if unknown else ():
            for item in row.get("items", [row]):
                if item.get("id") in unknown:
                    times.setdefault(unknown[item["id"]], row["at"])
    return times


def _was_written_by_hand(lesson: Lesson) -> bool:
    """And still has that date, which an older quote replaces."""
    return lesson.origin in ("hand", "remember") and all(lesson.created < one.at for one in lesson.evidence)


@verbs.add(
    "repeats",
    memory.flag("--all", "every repeat, not only one screen of them"),
    PROJECT,
    ALL_PROJECTS,
)
def _repeats(args: argparse.Namespace) -> Report:
    """See what you keep saying and agents keep hitting, and whether it has stopped. Each has its count of sessions
    before and after it became a lesson. Where a lesson is ignored, a command for the next step follows."""
    project = project_of(args)
    repeats = repeats_in(project, others_of(args, project))
    repeats.sort(key=lambda repeat: (repeat.verdict != HAPPENING, -repeat.lesson.sessions))
    shown = repeats if args.all else _one_screen(repeats)
    text = "\n".join(_lines(shown, len(repeats), args.all_projects)).lstrip()
    return Report([repeat.as_json() for repeat in repeats], text or "Nothing has been said or hit in two sessions yet.")


def _one_screen(repeats: Sequence[Repeat]) -> list[Repeat]:
    """Half for each type, and to one what the other leaves."""
    said, hit = ([repeat for repeat in repeats if repeat.type == name] for name in HEADINGS)
    said = said[: max(SCREEN // 2, SCREEN - len(hit))]
    return [*said, *hit[: SCREEN - len(said)]]


def _lines(shown: Sequence[Repeat], total: int, names_projects: bool) -> Iterator[str]:
    room = _columns() - len(INDENT)
    for name, heading in HEADINGS.items():
        group = [repeat for repeat in shown if repeat.type == name]
        if group:
            yield f"\n{heading}"
        for repeat in group:
            lesson = repeat.lesson
            place = f"{repeat.project.name}: " if names_projects and lesson.scope == "project" else ""
            yield f"  {memory.short_id(lesson.id)}  {place}{memory.headline(lesson, max(room - len(place), MIN_ROOM))}"
            yield f"{INDENT}{_standing(repeat)}"
            if repeat.step:
                yield f"{INDENT}next: {repeat.command()}"
    advice = [f"`repeats --all` shows all {total:,}."] if total > len(shown) else []
    if any(repeat.verdict == NO_LESSON for repeat in shown):
        advice.append("To make lessons: `review`, or `approve ID`.")
    if advice:
        yield f"\n{' '.join(advice)}"


def _standing(repeat: Repeat) -> str:
    count = f"{repeat.verdict}: {plural(repeat.before, 'session')}"
    if repeat.verdict == NO_LESSON:
        return f"{count}, the last on {memory.local_day(repeat.lesson.updated)}"
    since = f"{repeat.after:,} of {repeat.since:,} since" if repeat.since else "none run since"
    quiet = f", none of the last {repeat.quiet:,}" if repeat.verdict == STOPPED and repeat.after else ""
    return f"{count} before the lesson, {since}{quiet}"


def _columns() -> int:
    return (os.get_terminal_size(1).columns if os.isatty(1) else 0) or PIPED_COLUMNS
