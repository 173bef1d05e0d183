"""Show whether the memory helps, and what it costs."""

from __future__ import annotations

import argparse
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import asdict

from memory_measure import html, markdown, replay, text
from memory_measure import report as measure_report
from memory_measure.history import History, load
from memory_measure.metrics import METRICS
from memory_measure.report import WEEK, Filters, Overview, shifted
from memory_measure.words import printable

import memory
from memory import DAY, Report, Verbs, flag, option

SAVED_PAGE = os.path.join(memory.skill_home("measure"), "dashboard.html")
SAVED_DASHBOARD = os.path.join(memory.skill_home("measure"), "dashboard.md")
VIEW_PAGE = os.path.join(memory.skill_cache("history"), "view.html")
PROGRESS_STEPS = 200  # of a replay, between two updates of its line
SINCE = option("--since", "from a date on, or the last days or weeks: 30d, 4w", metavar="WHEN")
PROJECT = option("--project", "another project, by its name or folder", metavar="NAME")
ALL_PROJECTS = flag("--all-projects", "every project, not only this one")
HOST = option("--host", "one host's sessions", choices=[*memory.HOSTS, "other"])
DEFINITIONS = "\n".join(f"  {metric.title:<21} {metric.definition}" for metric in METRICS)
ABOUT = f"{__doc__} `measure report --help` lists the filters and the formats.\n\n{DEFINITIONS}"
verbs = Verbs("measure", ABOUT, default="report")


def start_of(when: str | None, now: str) -> str:
    """The moment that a date or a span such as `30d` names; for none, the empty text that sorts before all."""
    if when is None:
        return ""
    if span := re.fullmatch(r"(\d{1,4}) ?(d|w)(?:ays?|eeks?)?", when.strip().lower()):
        unit = DAY if span[2] == "d" else WEEK
        return memory.now(max(memory.seconds(now) - int(span[1]) * unit, 0))
    start = memory.parse_time(when)
    if start > now:
        raise memory.Refusal(f"{start[:10]} is in the future; give today or an earlier date")
    return max(start, memory.now(0))


def project_key(args: argparse.Namespace, projects: Sequence[memory.Project]) -> str:
    """Empty for all projects, which is the default outside any."""
    wanted: str | None = args.project
    if wanted is None:
        here = memory.find_project()
        is_in_a_project = here.git_dir or any(project.key == here.key for project in projects)
        return here.key if is_in_a_project and not args.all_projects else ""
    if args.all_projects:
        raise memory.Refusal("give --project or --all-projects, not both")
    keys = {project.key for project in projects if wanted.lower() in (project.key, project.name.lower())}
    if len(keys) > 1:
        raise memory.Refusal(f"more than one project has that name; give one of {', '.join(sorted(keys))}")
    if not keys and not os.path.isdir(wanted):
        raise memory.Refusal(f"there is no project or folder {memory.clip(wanted, 60)!r}; --all-projects takes in all")
    return keys.pop() if keys else memory.find_project(wanted).key


def chosen_history(args: argparse.Namespace, now: str) -> tuple[History, Filters]:
    """The history that the filters leave, and the filters as a report names them."""
    key = project_key(args, memory.all_projects())
    history = load(hooks_since=shifted(now, -WEEK))
    name = history.names.get(key) or args.project or memory.find_project().name
    return history.only(key, args.host or ""), Filters(name if key else None, args.host)


def overview_of(history: History, filters: Filters, since: str, now: str) -> Overview:
    return measure_report.overview(history, filters, since, now, memory.setting("measure.holdout"))


@verbs.add(
    "report",
    SINCE,
    PROJECT,
    ALL_PROJECTS,
    HOST,
    flag("--markdown", "print the dashboard as Markdown"),
    option(
        "--html",
        "write one offline page, and print its path; `-` prints it",
        nargs="?",
        const=SAVED_PAGE,
        metavar="FILE",
    ),
)
def _report(args: argparse.Namespace) -> Report | None:
    """Show the metrics and the cost, as text, Markdown or an offline page."""
    if [args.json, args.markdown, args.html is not None].count(True) > 1:
        raise memory.Refusal("--json, --markdown and --html are not allowed with each other; give one")
    now = memory.now()
    since, target = start_of(args.since, now), page_target(args)
    args.all_projects |= target == SAVED_PAGE
    history, filters = chosen_history(args, now)
    report = overview_of(history, filters, since, now)
    if target is None:
        render = markdown.dashboard if args.markdown else text.overview
        return Report(asdict(report), render(report))
    page = html.page(report, measure_report.usage(history, since), view_link() if target == SAVED_PAGE else "")
    if target == "-":  # as bytes, since the page declares its encoding and its policy holds hashes
        sys.stdout.buffer.write(page.encode("utf-8", "replace"))
        return None
    if target == SAVED_PAGE:
        memory.prepare_home()
    memory.write_file(target, page)
    return Report(None, target)


def view_link() -> str:
    """From the saved page to that of `view`, if it is there. A page saved elsewhere may travel, so has none."""
    if not os.path.isfile(VIEW_PAGE):
        return ""
    return os.path.relpath(VIEW_PAGE, os.path.dirname(SAVED_PAGE)).replace(os.sep, "/")


def page_target(args: argparse.Namespace) -> str | None:
    """Where --html sends the page: a path, or `-`."""
    given: str | None = args.html
    if given is None or given == "-":
        return given
    if given == SAVED_PAGE:
        if args.since or args.project or args.host:
            raise memory.Refusal("the saved page always shows everything; name a file for this one: --html FILE")
        return SAVED_PAGE
    path = os.path.abspath(given)
    if os.path.isdir(path) or not path.lower().endswith((".html", ".htm")):
        raise memory.Refusal(f"{path} is no name for a page; give a file that ends in .html")
    return path


@verbs.add(
    "daily",
    option("day", "a date, or 1d for yesterday; by default today (UTC)", nargs="?", default="0d"),
    PROJECT,
    ALL_PROJECTS,
    HOST,
)
def _daily(args: argparse.Namespace) -> Report:
    """Show one day in Markdown: what was learned, what came back, what it cost."""
    now = memory.now()
    day = start_of(args.day, now)[:10]
    history, filters = chosen_history(args, now)
    report = measure_report.daily(history, filters, day, now)
    return Report(asdict(report), markdown.daily(report))


def show_progress(done: int, total: int) -> None:
    if sys.stderr.isatty() and (done % PROGRESS_STEPS == 0 or done == total):
        line = f"Replaying: {done / total:.0%}" if done < total else ""
        print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)


@verbs.add(
    "replay",
    option("transcripts", "transcripts; by default all that the hosts keep", nargs="*", metavar="FILE"),
    SINCE,
    PROJECT,
    ALL_PROJECTS,
    HOST,
)
def _replay(args: argparse.Namespace) -> Report:
    """Count the repeats in your past sessions that the memory would have had the answer for. It changes nothing."""
    since, skipped = start_of(args.since, memory.now()), []
    hosts = [host for name, host in memory.HOSTS.items() if args.host in (None, name)]
    paths = args.transcripts or [path for host in hosts for path in host.history()]

    def skip(path: str, reason: str) -> None:
        message = reason if path in reason else f"{path}: {reason}"
        if args.transcripts:
            raise memory.Refusal(message)
        skipped.append(path)
        memory.say(f"skipped: {printable(memory.scrub(message), 600)}")

    pasts = replay.read_pasts(paths, since, skip)
    args.all_projects |= bool(args.transcripts) and args.project is None  # they are named
    key = project_key(args, [past.project for past in pasts] + memory.all_projects())
    chosen = [past for past in pasts if key in ("", past.project.key) and args.host in (None, past.session.host)]
    report = {**replay.replay(chosen, show_progress), "skipped": len(skipped)}
    return Report(report, text.replay(report))


@verbs.add("maintain")
def _maintain(args: argparse.Namespace) -> None:
    """Renew the saved dashboards. The worker runs this hourly, and `forget --hard` at once."""
    now = memory.now()
    history = load(hooks_since=shifted(now, -WEEK))
    report = overview_of(history, Filters(), "", now)
    memory.prepare_home()
    memory.write_file(SAVED_DASHBOARD, markdown.dashboard(report) + "\n", durable=False)
    if os.path.exists(SAVED_PAGE):
        page = html.page(report, measure_report.usage(history, ""), view_link())
        memory.write_file(SAVED_PAGE, page, durable=False)


if __name__ == "__main__":
    verbs.main()
