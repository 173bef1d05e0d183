"""`memory resume`: the way back into a session, or a brief with which any agent can take it over."""

from __future__ import annotations

import os
import shlex
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence

import memory
from memory_history.catalogue import SHORT_ID, Summary, sessions_of, short_ids
from memory_history.scope import PROJECT, project_of
from memory_history.table import verbs
from memory_history.titles import has_subject, is_a_nod, plain, request_in

MAX_STEPS = 5  # the latest requests after the first, each with its outcome
MAX_FILES = 15
STEP_BYTES = 260
END_BYTES = 700  # for the goal and for the last words, which matter most


@verbs.add(
    "resume",
    memory.option("session", "a session's id, or its start (default: the latest here)", nargs="?", metavar="ID"),
    memory.option("--host", "where to go on; another host gets a brief", choices=[*memory.HOSTS, "other"]),
    PROJECT,
)
def resume(args: Namespace) -> memory.Report:
    """Print the command that reopens a past session. For another host, or a lost transcript, print a brief to paste."""
    project = project_of(args)
    summary = _latest(project) if args.session is None else _named(args.session, project)
    is_own_host = args.host in (None, summary.host)
    way_back = _way_back(summary) if is_own_host and not summary.is_subagent else None
    if way_back and (command := _shell_line(*way_back)):
        data = {**summary.as_json(), "cwd": way_back[0], "argv": way_back[1], "command": command, "brief": None}
        return memory.Report(data, command)
    if is_own_host and not args.json:
        memory.say("Its host cannot reopen this session: its transcript or folder is gone. Paste this into any agent:")
    brief = "\n".join(_brief(summary))
    return memory.Report({**summary.as_json(), "cwd": None, "argv": None, "command": None, "brief": brief}, brief)


def _latest(project: memory.Project) -> Summary:
    for summary in sessions_of(project):
        if not summary.is_subagent:
            return summary
    raise memory.Refusal(f"no session of {project.name} is known; `memory sessions --all-projects` lists the others")


def _way_back(summary: Summary) -> tuple[str, list[str]] | None:
    """A session that moved has a journal in each project, and its transcript is known by the last of them."""
    others = (path for path, header in memory.session_journals(summary.id) if "agent" not in header)
    return next(filter(None, map(memory.resuming, memory.unique([summary.path, *others]))), None)


def _named(prefix: str, project: memory.Project) -> Summary:
    """Another project's session takes its whole id, or eight digits of it."""
    wanted = prefix.strip().lower()
    here = [summary for summary in sessions_of(project) if wanted and summary.id.lower().startswith(wanted)]
    here = [summary for summary in here if summary.id.lower() == wanted] or here
    if len(here) > 1:
        raise memory.Refusal(f"more than one session starts with {memory.clip(prefix, 60)!r}; give more of it")
    if here:
        return here[0]
    for path, header in memory.session_journals(prefix):
        owners = (other for other in memory.all_projects() if other.folder("journal") == os.path.dirname(path))
        if len(wanted) < SHORT_ID and str(header.get("session")).lower() != wanted:
            break
        for summary in sessions_of(next(owners)):
            if path in summary.paths:
                return summary
    raise memory.Refusal(f"no session starts with {memory.clip(prefix, 60)!r}; `memory sessions` lists them")


def _shell_line(folder: str, argv: Sequence[str]) -> str:
    """Empty if a transcript has given an id that reads as an option, or a name that would not print as it is."""
    if argv[-1].startswith("-") or not (folder + argv[-1]).isprintable():
        return ""
    if sys.platform == "win32":  # PowerShell, in whose single quotes only a quote is special
        quoted = ("'" + word.replace("'", "''") + "'" for word in (folder, *argv))
        return f"Set-Location -LiteralPath {next(quoted)}; & {' '.join(quoted)}"
    return f"cd {shlex.quote(folder)} && {shlex.join(argv)}"


def _brief(summary: Summary) -> Iterator[str]:
    entries = list(memory.read_session(summary.path))
    (goal, first_outcome), *rest = _steps(entries) or [(summary.title, "")]
    later = [(request, outcome) for request, outcome in rest if has_subject(request)]
    closing = next((plain(entry.text) for entry in reversed(entries) if entry.role == "agent"), "")
    yield f"Take over from a {summary.host} session that ended on {memory.local_day(summary.ended)}."
    yield "This is a record of it, and the code may have changed since: check before you rely on it."
    yield f"\nGoal: {memory.clip(goal, END_BYTES)}"
    if first_outcome not in ("", closing):
        yield f"Outcome: {memory.clip(first_outcome, STEP_BYTES)}"
    if len(later) > MAX_STEPS:
        yield f"\nThen (the last {MAX_STEPS} of {len(later)} requests):"
    elif later:
        yield "\nThen:"
    for request, outcome in later[-MAX_STEPS:]:
        yield f"- Asked: {memory.clip(request, STEP_BYTES)}"
        if outcome not in ("", closing):
            yield f"  Outcome: {memory.clip(outcome, STEP_BYTES)}"
    if summary.files:
        more = f", and {len(summary.files) - MAX_FILES} more" if len(summary.files) > MAX_FILES else ""
        yield f"\nFiles edited: {', '.join(summary.files[:MAX_FILES])}{more}"
    yield f"\nWhere it stopped: {memory.clip(closing, END_BYTES) or 'the agent had said nothing.'}"
    yield from _loose_ends(entries)
    yield f"\n`memory show {short_ids([summary])[summary.id]}` prints the whole session."


def _steps(entries: Sequence[memory.Entry]) -> list[tuple[str, str]]:
    """Each request with the agent's last words on it. A "yes" or a "go on" belongs to the request before it."""
    steps: list[tuple[str, str]] = []
    for entry in entries:
        if not is_a_nod(request := request_in(entry)):
            steps.append((request, ""))
        elif steps and entry.role == "agent":
            steps[-1] = (steps[-1][0], plain(entry.text))
    return steps


def _loose_ends(entries: Sequence[memory.Entry]) -> Iterator[str]:
    if entries and (request := request_in(entries[-1])):
        yield f"Not yet answered: {memory.clip(request, STEP_BYTES)}"
    commands = [entry for entry in entries if entry.role == "command"]
    last = next((entry for entry in reversed(commands) if not memory.is_exploring(entry.text)), None)
    if last and last.exit:
        yield f"The last command failed: {memory.clip(memory.one_line(last.whole), STEP_BYTES)}"
