"""`memory sessions`: the past, day by day."""

from __future__ import annotations

import time
from argparse import Namespace
from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from itertools import chain, groupby

import memory
from memory_history.catalogue import Summary, last_words, sessions_of, short_ids
from memory_history.scope import PROJECT, project_of
from memory_history.table import verbs
from memory_history.titles import edited_in, has_subject, plain, request_in, shortened

Day = dict[str, list[str]]  # what a session `asked`, `edited` and `said` on one day

MAX_REQUESTS = 6  # of one session on one day
LINE_BYTES = 160


@verbs.add(
    "sessions",
    memory.option("--day", "what was done on one day, in detail: a date, today, yesterday or last", metavar="DATE"),
    memory.option("--since", "from a date on, or yesterday, 30d or 4w", metavar="DATE"),
    memory.option("--until", "up to and including a date", metavar="DATE"),
    memory.option("--host", "only this host's sessions", choices=[*memory.HOSTS, "other"]),
    PROJECT,
    memory.flag("--all-projects", "the sessions of every project"),
    memory.number_option("-n", "how many to list (default 20)", 1, 100_000, 20),
)
def sessions(args: Namespace) -> memory.Report:
    """List past sessions by day, the latest first. `--day last` tells what was done on the last day of work."""
    if args.all_projects and args.project:
        raise memory.Refusal("give --project or --all-projects, not both")
    projects = memory.all_projects() if args.all_projects else [project_of(args)]
    known = [summary for project in projects for summary in sessions_of(project) if not _is_an_errand(summary)]
    found = [summary for summary in known if args.host in (None, summary.host)]
    found.sort(key=lambda summary: summary.ended, reverse=True)
    first, last = _period(args, found)
    found = [x for x in found if first <= memory.local_day(x.ended) and memory.local_day(x.started) <= last]
    days = {summary.path: _on_day(summary, first) for summary in found} if args.day else {}
    found = [summary for summary in found if not args.day or any(days[summary.path].values())]
    shown = found[: args.n]
    if not shown:
        return memory.Report([], _why_none(known))
    names = {project.key: project.name for project in projects if args.all_projects}
    lines = list(_listing(shown, names, days, first if args.day else ""))
    more = f"{len(found) - len(shown)} more: -n {len(found)} lists them. " if len(found) > len(shown) else ""
    lines.append(f"{more}`memory show ID` reads a session, and `memory resume ID` goes on with it.")
    return memory.Report([{**summary.as_json(), **days.get(summary.path, {})} for summary in shown], "\n".join(lines))


def _is_an_errand(summary: Summary) -> bool:
    """A subagent that changed nothing, and whose session is not known, is no work of the person's."""
    return summary.is_subagent and not summary.files


def _period(args: Namespace, found: Sequence[Summary]) -> tuple[str, str]:
    """The first and the last day that are asked for."""
    if args.day is not None and (args.since or args.until):
        raise memory.Refusal("give --day, or --since and --until, not both")
    if args.day is not None:
        latest = memory.local_day(found[0].ended) if found else ""
        day = latest if args.day.lower() == "last" else _day(args.day)
        return day, day
    first = "" if args.since is None else _day(args.since)
    last = "9999" if args.until is None else _day(args.until)
    if first > last:
        raise memory.Refusal(f"--since {first} is after --until {last}; swap them")
    return first, last


def _day(text: str) -> str:
    return memory.local_day(memory.parse_since(text))


def _on_day(summary: Summary, day: str) -> Day:
    """A session can last for weeks, so its title need not say what it did on one day."""
    own, *others = (_entries_on(path, day) for path in summary.paths)
    answer = last_words(own)
    return {
        "asked": [memory.clip(shortened(line), LINE_BYTES) for line in memory.unique(map(request_in, own)) if line],
        "edited": edited_in(chain(own, *others)),
        "said": [memory.clip(plain(answer), 2 * LINE_BYTES)] if answer else [],
    }


def _entries_on(path: str, day: str) -> list[memory.Entry]:
    return [entry for entry in memory.read_session(path) if memory.local_day(entry.at) == day]


def _why_none(known: Sequence[Summary]) -> str:
    if not known:
        return "No sessions are known here. `memory distill --all` reads past ones; --all-projects looks everywhere."
    latest = memory.local_day(max(summary.ended for summary in known))
    return f"No session matches, of {len(known):,}. The latest was on {latest}."


def _listing(shown: Sequence[Summary], names: dict[str, str], days: dict[str, Day], only_day: str) -> Iterator[str]:
    ids = short_ids(shown)
    width = max(map(len, ids.values()))
    for day, group in groupby(shown, lambda summary: only_day or memory.local_day(summary.ended)):
        yield day
        for summary in group:
            project = f"[{names[summary.project]}] " if names else ""
            row = f"  {ids[summary.id]:<{width}}  {_hours(summary, day)}  {summary.host:<6}  {project}{summary.title}"
            if days:
                yield row
                if memory.local_day(summary.started) < day:
                    yield f"      began   {_beginning(summary, day)}"
                yield from _details(days[summary.path])
            else:
                yield f"{row}  ({memory.plural(len(summary.files), 'file')})" if summary.files else row
        yield ""


def _hours(summary: Summary, day: str) -> str:
    """From when to when, with dots for an end that lies on another day."""
    clock = (
        time.strftime("%H:%M", time.localtime(memory.seconds(moment))) if memory.local_day(moment) == day else "..."
        for moment in (summary.started, summary.ended)
    )
    return "{:>5}-{:<5}".format(*clock)


def _beginning(summary: Summary, day: str) -> str:
    """When a session began that was already running at midnight, and what was asked of it until then."""
    start = memory.seconds(summary.started)
    began = time.strftime("%Y-%m-%d at %H:%M", time.localtime(start))
    is_eve = date.fromisoformat(day) - date.fromtimestamp(start) == timedelta(days=1)
    when = f"the day before, {began}" if is_eve else f"on {began}"
    earlier = (request_in(entry) for entry in memory.read_session(summary.path) if memory.local_day(entry.at) < day)
    request = next(filter(has_subject, earlier), summary.title)
    return f"{when}, with: {memory.clip(request, 2 * LINE_BYTES)}"


def _details(day: Day) -> Iterator[str]:
    asked = list(filter(has_subject, day["asked"])) or day["asked"]
    for line in asked[:MAX_REQUESTS]:
        yield f"      asked   {line}"
    if len(asked) > MAX_REQUESTS:
        yield f"              and {len(asked) - MAX_REQUESTS} more"
    if edited := day["edited"]:
        yield f"      edited  {memory.plural(len(edited), 'file')}: {memory.clip(', '.join(edited), LINE_BYTES)}"
    for line in day["said"]:
        yield f"      ended   {line}"
