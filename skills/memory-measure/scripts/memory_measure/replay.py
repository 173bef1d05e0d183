"""What the memory would have done, had it been there: past sessions, through the real rule pass and recall.

Nothing of today may reach a step of the past. So the steps of all sessions run on one clock, since sessions overlap; a
turn is learned only when it is over; the store is an empty one in a temporary folder; and each project gets an empty
folder for its root, in place of today's files, team lessons, instructions and git log.
"""

from __future__ import annotations

import os
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cache, partial

import memory
from memory_measure.history import Json, project_names
from memory_measure.mistakes import Mistake, mark_repeats, mistakes_in
from memory_measure.report import VERSION, answer_to, described

MAX_EXAMPLES = 5  # of each kind, answered and not
MOMENTS = ("start", "prompt", "tool", "error")


@dataclass
class Past:
    """One transcript's scrubbed entries in one project."""

    session: memory.Session
    project: memory.Project
    entries: list[memory.Entry]


@dataclass
class Seat:
    """A session as the replay goes through it."""

    past: Past
    context: memory.Context
    intake: memory.Intake
    given: list[tuple[str, memory.Lesson]] = field(default_factory=list)  # each with its moment


def read_pasts(paths: Sequence[str], since: str, skipped: Callable[[str, str], None]) -> list[Past]:
    """The transcripts that can be placed in time. What a fork has copied stays with the file that came first."""
    pasts: list[Past] = []
    seen: set[str] = set()
    project_at = cache(memory.find_project)
    for path in paths:
        session = memory.Session()
        try:
            records = memory.read_transcript(path, session)
            found = [(entry, then.moved_to) for then, entries, _ in records for entry in entries if entry.text]
        except (memory.Refusal, OSError) as error:
            skipped(path, (error.strerror or "") if isinstance(error, OSError) else str(error))
            continue
        dated = [(entry, folder) for entry, folder in found if entry.is_dated]
        if found and not dated:
            skipped(path, "it has no times, so nothing says what came before it")
        fresh = {entry.key: (entry, folder) for entry, folder in dated if entry.key not in seen and entry.at >= since}
        if fresh and not session.ours:
            seen.update(fresh)
            first = project_at(session.cwd or os.path.dirname(path), session.remote)
            pasts += _by_project(session, first, fresh.values())
    parents = {past.session.id for past in pasts if not past.session.agent}
    return [past for past in pasts if past.session.id in parents]


def _by_project(
    session: memory.Session, first: memory.Project, placed: Collection[tuple[memory.Entry, str]]
) -> list[Past]:
    """Each entry, given with the folder that the session had moved to, counts where capture would journal it."""
    projects = {folder: _moved_to(folder, first) for folder in {folder for _, folder in placed}}
    parts: dict[str, Past] = {}
    for entry, folder in sorted(placed, key=lambda pair: pair[0].at):
        if (project := projects[folder]).is_on:
            parts.setdefault(project.key, Past(session, project, [])).entries.append(entry)
    return list(parts.values())


def _moved_to(folder: str, first: memory.Project) -> memory.Project:
    """A folder that is no repository, and that the person has not named as a project, is only a place to work in."""
    found = memory.find_project(folder) if folder else first
    is_named = found.enabled is not None or any(project.key == found.key for project in memory.all_projects())
    return found if found.git_dir or is_named else first


@contextmanager
def empty_home() -> Iterator[str]:
    """A home with no lessons and default settings, for as long as the block lasts."""
    saved = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("MEMORY_")}
    try:
        with tempfile.TemporaryDirectory(prefix="memory-replay-") as folder:
            os.environ["MEMORY_HOME"] = os.path.join(folder, "home")
            memory.prepare_home()
            yield folder
    finally:
        os.environ.pop("MEMORY_HOME", None)
        os.environ.update(saved)


class Replay:
    def __init__(self, folder: str, store: memory.Store) -> None:
        self.folder, self.store = folder, store
        self.learned = 0
        self.chances: Counter[str] = Counter()
        self.spoken: Counter[str] = Counter()
        self.bytes = 0
        self.spoken_in: set[str] = set()
        self.mistakes: list[Mistake] = []
        self.answers: dict[int, tuple[str, memory.Lesson]] = {}  # by the `id` of a mistake
        self.writers: dict[str, set[str]] = defaultdict(set)  # of journals that a project's index has not read yet

    def steps(self, past: Past) -> Iterator[tuple[str, bool, Callable[[], None]]]:
        """Each step with its time, and whether it learns. Within one second, all recall goes before any learning."""
        root = os.path.join(self.folder, "roots", past.project.key)
        os.makedirs(root, exist_ok=True)
        store = self.store.seen_from(memory.Project(past.project.key, past.project.name, root))
        context = memory.Context(store, past.session.host, past.session.id, reads_instructions=False)
        seat, turn = Seat(past, context, memory.Intake(store, past.session)), []
        if not past.session.agent:
            yield past.entries[0].at, False, partial(self._offer, seat, "start")
        for entry, following in zip(past.entries, [*past.entries[1:], None]):
            yield entry.at, False, partial(self._meet, seat, entry)
            turn.append(entry)
            if not following or (following.role == "person" and not following.aside):
                yield entry.at, True, partial(self._learn, seat, turn)
                turn = []

    def _meet(self, seat: Seat, entry: memory.Entry) -> None:
        if entry.role == "command":
            self._offer(seat, "tool", entry.text)
            if entry.exit:
                self._offer(seat, "error", entry.error)
        elif entry.role == "edit":
            files = [seat.past.project.relative(name) for name in entry.text.split("\n")]
            self._offer(seat, "tool", files=files)
        for mistake in mistakes_in(entry, seat.past.session.id, seat.past.project.key):
            self.mistakes.append(mistake)
            self._look_for_answer(seat, mistake, entry)
        # Last, since a lesson that the correction itself calls up has come too late to spare it.
        if entry.role == "person" and not entry.aside:
            self._offer(seat, "prompt", entry.text)

    def _look_for_answer(self, seat: Seat, mistake: Mistake, entry: memory.Entry) -> None:
        signatures = set(memory.error_signatures(entry.error))
        for moment, lesson in seat.given:
            fits = not signatures.isdisjoint(map(memory.signature, lesson.errors)) or answer_to(mistake, [lesson])
            if fits and any(evidence.session != mistake.session for evidence in lesson.evidence):
                self.answers[id(mistake)] = moment, lesson
                return

    def _offer(self, seat: Seat, moment: str, subject: str = "", files: Sequence[str] = ()) -> None:
        context = seat.context
        if self.writers[context.project.key] - {context.session}:
            self.writers[context.project.key].clear()
            self.store.refresh()
        text, kept = memory.recall(context, moment, subject, files=files)
        self.chances[moment] += 1
        if kept:
            self.spoken[moment] += 1
            self.bytes += len(text.encode())
            self.spoken_in.add(context.session)
            seat.given += [(moment, hit.lesson) for hit in kept if hit.lesson]

    def _learn(self, seat: Seat, turn: Sequence[memory.Entry]) -> None:
        self.learned += sum(is_new for _, is_new in seat.intake.take(turn))
        self.writers[seat.context.project.key].add(seat.context.session)


def replay(pasts: Sequence[Past], progress: Callable[[int, int], None]) -> Json:
    with empty_home() as folder, closing(memory.Store(memory.find_project(folder))) as store:
        run = Replay(folder, store)
        steps = sorted((step for past in pasts for step in run.steps(past)), key=lambda step: step[:2])
        for done, (_, _, step) in enumerate(steps, 1):
            step()
            progress(done, len(steps))
    names = project_names(list({past.project.key: past.project for past in pasts}.values()))
    mistakes = mark_repeats(run.mistakes)
    return {
        "version": VERSION,
        "sessions": len({past.session.id for past in pasts}),
        "projects": len(names),
        "first": steps[0][0] if steps else None,
        "last": steps[-1][0] if steps else None,
        "learned": run.learned,
        "errors": _counted([mistake for mistake in mistakes if mistake.kind == "error"], run, names),
        "corrections": _counted([mistake for mistake in mistakes if mistake.kind == "correction"], run, names),
        "spoke": {moment: {"times": run.spoken[moment], "of": run.chances[moment]} for moment in MOMENTS},
        "spoke_in_sessions": len(run.spoken_in),
        "injected_bytes": run.bytes,
    }


def _counted(mistakes: Sequence[Mistake], run: Replay, names: dict[str, str]) -> Json:
    repeats = [mistake for mistake in mistakes if mistake.first_at]
    answered = [mistake for mistake in repeats if id(mistake) in run.answers]
    examples = []
    for group in (answered, [mistake for mistake in repeats if id(mistake) not in run.answers]):
        latest = {mistake.key: mistake for mistake in group}
        for key, count in Counter(mistake.key for mistake in group).most_common(MAX_EXAMPLES):
            moment, lesson = run.answers.get(id(latest[key]), (None, None))
            examples.append({**described(latest[key], names, lesson), "repeats": count, "moment": moment})
    return {"total": len(mistakes), "repeats": len(repeats), "answered": len(answered), "examples": examples}
