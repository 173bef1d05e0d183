"""The reports, as the records that `--json` prints and that every other form is drawn from."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace

import memory
from memory import DAY
from memory_measure.cost import Cost, HookTimes, cost, hook_times
from memory_measure.history import History, Json, Known
from memory_measure.holdout import Holdout, compare, newcombe
from memory_measure.ledger import Ledger
from memory_measure.metrics import METRICS, Metric, Reading, Window, readings
from memory_measure.mistakes import Mistake, same_rule
from memory_measure.sessions import Session

VERSION = 1
WEEK = 7 * DAY
MAX_WEEKS = 26  # in the charts; more would be too narrow to read
MAX_RETURNING = 10
MAX_ANSWER_BYTES = 400  # of a lesson that is quoted beside a mistake
RULE_CHARACTERS = 1000  # of a lesson's body: a longer one is no restatement of a correction


@dataclass(frozen=True)
class Trend:
    """The last 7 days against the 7 before."""

    previous: float | None
    current: float | None
    change: float | None = None
    verdict: str | None = None  # better or worse


@dataclass(frozen=True)
class Finding(Reading):
    """A metric over a report's whole period."""

    definition: str
    better: str
    trend: Trend


@dataclass(frozen=True)
class Answer:
    id: str
    text: str


@dataclass(frozen=True)
class Returning:
    """A mistake that has come back, with the lesson that should have stopped it, if there is one."""

    kind: str
    text: str
    command: str | None
    project: str
    first: str
    last: str
    lesson: Answer | None
    repeats: int
    before_memory: int = 0  # of the repeats


@dataclass(frozen=True)
class Part:
    """One project or one host."""

    name: str
    sessions: int
    metrics: dict[str, Reading]


@dataclass(frozen=True)
class Period:
    start: str
    sessions: int
    sessions_with_repeat: int
    sessions_before_memory: int
    metrics: dict[str, Reading]
    cost: Cost


@dataclass(frozen=True)
class Stretch:
    """The sessions from before the memory was on, or those since."""

    sessions: int
    sessions_with_repeat: int


@dataclass(frozen=True)
class Filters:
    project: str | None = None  # its name
    host: str | None = None


@dataclass(frozen=True)
class Overview:
    version: int
    generated: str
    since: str | None
    filters: Filters
    sessions: int
    memory_on: str | None
    before_memory: Stretch
    with_memory: Stretch
    metrics: dict[str, Finding]
    holdout: Holdout
    cost: Cost
    hooks: HookTimes | None  # over the last 7 days
    returning: list[Returning]
    projects: list[Part]
    hosts: list[Part]
    weeks: list[Period]


@dataclass(frozen=True)
class Learned:
    id: str
    title: str
    project: str | None


@dataclass(frozen=True)
class Daily(Period):
    version: int
    day: str
    filters: Filters
    learned: list[Learned]
    returning: list[Returning]


@dataclass(frozen=True)
class Usage:
    lesson: memory.Lesson
    project: str | None
    given: int  # sessions
    used: int


def shifted(moment: str, seconds: float) -> str:
    return memory.now(memory.seconds(moment) + seconds)


def overview(history: History, filters: Filters, since: str, now: str, holdout_setting: float) -> Overview:
    end = shifted(now, 1)
    window = Window(history, since, end, now)

    def week(back: int, not_before: str = "") -> Window:
        return Window(history, max(not_before, shifted(end, -WEEK * (back + 1))), shifted(end, -WEEK * back), now)

    began = since or next((session.started for session in window.sessions), None)
    age = memory.seconds(now) - memory.seconds(began or now)
    weeks = min(math.ceil(age / WEEK), MAX_WEEKS)
    return Overview(
        version=VERSION,
        generated=now,
        since=began,
        filters=filters,
        sessions=len(window.sessions),
        memory_on=history.memory_on or None,
        before_memory=_stretch([session for session in window.sessions if session.before_memory]),
        with_memory=_stretch([session for session in window.sessions if not session.before_memory]),
        metrics=_findings(window, previous=week(1), current=week(0)),
        holdout=compare(window.finished, holdout_setting),
        cost=cost(window),
        hooks=hook_times(week(0, since)),
        returning=_returning(window),
        projects=_parts(window, lambda item: history.names.get(item.project, "")),
        hosts=_parts(window, lambda item: item.host),
        weeks=[_period(week(back, since)) for back in reversed(range(weeks))],
    )


def daily(history: History, filters: Filters, day: str, now: str) -> Daily:
    """One day (UTC): what was learned, what came back, and what it cost."""
    start = f"{day}T00:00:00Z"
    window = Window(history, start, min(shifted(start, DAY), shifted(now, 1)), now)
    new = [known for known in history.lessons if known.lesson.created.startswith(day)]
    return Daily(
        **vars(_period(window)),
        version=VERSION,
        day=day,
        filters=filters,
        learned=[Learned(known.lesson.id, known.lesson.title, history.names.get(known.project)) for known in new],
        returning=_returning(window),
    )


def usage(history: History, since: str) -> list[Usage]:
    """The active lessons, the most used first, then the most repeated, and then the newest."""
    given: Counter[tuple[str, str]] = Counter()
    used: Counter[tuple[str, str]] = Counter()
    for session in history.sessions:
        if session.started >= since:
            for project in (session.project, ""):  # two projects can hold one id; a personal lesson has no project
                given.update((project, lesson) for lesson in session.given)
                used.update((project, lesson) for lesson in session.used)
    rows = []
    for known in history.lessons:
        key = (known.project, known.lesson.id)
        if known.lesson.state == "active":
            rows.append(Usage(known.lesson, history.names.get(known.project), given[key], used[key]))
    return sorted(rows, key=lambda row: (row.used, row.lesson.sessions, row.lesson.updated), reverse=True)


def _findings(whole: Window, previous: Window, current: Window) -> dict[str, Finding]:
    findings = {}
    for metric in METRICS:
        reading = metric.read(whole)
        trend = _trend(metric, metric.read(previous), metric.read(current))
        findings[metric.key] = Finding(reading.value, reading.counts, metric.definition, metric.better, trend)
    return findings


def _trend(metric: Metric, previous: Reading, current: Reading) -> Trend:
    """A week is a small sample, so a change is called better or worse only when it is more than chance would give."""
    if previous.value is None or current.value is None:
        return Trend(previous.value, current.value)
    verdict = None
    before = metric.events(previous)
    after = metric.events(current)
    if before and after:
        low, high = newcombe(after, before)
        if low > 0 or high < 0:
            direction = "higher" if low > 0 else "lower"
            verdict = "better" if direction == metric.better else "worse"
    return Trend(previous.value, current.value, round(current.value - previous.value, 4), verdict)


def _stretch(sessions: Sequence[Session]) -> Stretch:
    return Stretch(len(sessions), sum(session.has_repeat or bool(session.echoes) for session in sessions))


def _period(window: Window) -> Period:
    repeating = _stretch(window.sessions).sessions_with_repeat
    past = sum(session.before_memory for session in window.sessions)
    return Period(window.start, len(window.sessions), repeating, past, readings(window), cost(window))


def _parts(window: Window, name_of: Callable[[Session | Known], str]) -> list[Part]:
    """The metrics of each project or host, the busiest first. One pass sorts all, since there can be thousands."""
    sessions, lessons = defaultdict(list), defaultdict(list)
    for session in window.history.sessions:
        sessions[name_of(session)].append(session)
    for known in window.history.lessons:
        lessons[name_of(known)].append(known)
    parts = []
    for name, count in Counter(map(name_of, window.sessions)).most_common():
        own = replace(window.history, sessions=sessions[name], lessons=lessons[name], ledger=Ledger())
        parts.append(Part(name, count, readings(Window(own, window.start, window.end, window.now))))
    return parts


def _returning(window: Window) -> list[Returning]:
    """The mistakes that came back most often. Those that one lesson answers are one row, with each session once."""
    history = window.history
    found = defaultdict(list)
    echoed = defaultdict(list)
    for session in window.sessions:
        for mistake in session.mistakes:
            if mistake.first_at:
                found[mistake.key].append(mistake)
        for echo in session.echoes:
            echoed[echo.project, echo.identity].append(echo)
    lessons = {lesson.id: lesson for active in history.active.values() for lesson in active}
    groups: list[tuple[memory.Lesson | None, list[Mistake]]] = []
    for group in sorted(found.values(), key=_weight, reverse=True)[:MAX_RETURNING]:
        last = max(group, key=lambda mistake: mistake.at)
        answer = answer_to(last, history.active.get("", []) + history.active.get(last.project, []))
        if answer and (last.project, answer.id) in echoed:
            echoed[last.project, answer.id] += group
        else:
            groups.append((answer, group))
    groups += [(lessons.get(lesson), group) for (_, lesson), group in echoed.items()]
    groups.sort(key=lambda pair: _weight(pair[1]), reverse=True)
    past = {session.id for session in window.sessions if session.before_memory}
    return [_summed(group, history.names, lesson, past) for lesson, group in groups[:MAX_RETURNING]]


def _weight(group: Sequence[Mistake]) -> tuple[int, str]:
    return len({mistake.session for mistake in group}), max(mistake.at for mistake in group)


def _summed(
    group: Sequence[Mistake], names: Mapping[str, str], lesson: memory.Lesson | None, past: set[str]
) -> Returning:
    sessions = {mistake.session for mistake in group}
    row = _returned(max(group, key=lambda mistake: mistake.at), names, lesson, len(sessions))
    return replace(row, first=min(mistake.first_at for mistake in group), before_memory=len(sessions & past))


def answer_to(mistake: Mistake, candidates: Sequence[memory.Lesson]) -> memory.Lesson | None:
    """The lesson that holds this error's signature, or that says what this correction says."""
    terms = set(memory.terms(mistake.text))

    def answers(lesson: memory.Lesson) -> bool:
        if mistake.kind == "error":
            return mistake.identity in map(memory.signature, lesson.errors)
        if lesson.errors:
            return False
        quotes = [evidence.quote for evidence in lesson.evidence if evidence.by == "person"]
        related = (said for said in [lesson.body[:RULE_CHARACTERS], *quotes] if terms.intersection(memory.terms(said)))
        return any(same_rule(said, mistake.text) for said in related)

    return next(filter(answers, candidates), None)


def _returned(mistake: Mistake, names: Mapping[str, str], lesson: memory.Lesson | None, repeats: int) -> Returning:
    return Returning(
        kind=mistake.kind,
        text=mistake.text,
        command=mistake.command or None,
        project=names[mistake.project],
        first=mistake.first_at,
        last=mistake.at,
        lesson=Answer(lesson.id, memory.clip(lesson.text, MAX_ANSWER_BYTES)) if lesson else None,
        repeats=repeats,
    )


def described(mistake: Mistake, names: Mapping[str, str], lesson: memory.Lesson | None) -> Json:
    """One repeat, as the replay reports it."""
    row = asdict(_returned(mistake, names, lesson, repeats=1))
    del row["before_memory"]  # a replay has the memory on throughout
    return row
