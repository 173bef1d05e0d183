"""`memory blame`: why a file is as it is."""

from __future__ import annotations

import os
import re
from argparse import Namespace
from collections.abc import Collection, Iterator, Sequence
from fnmatch import fnmatchcase

import memory
from memory_history import files
from memory_history.catalogue import Summary, sessions_of, short_ids
from memory_history.scope import PROJECT, project_of
from memory_history.table import verbs
from memory_history.titles import has_subject, plain, request_in, shortened

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Row = dict[str, Any]

LINE_BYTES = 100
REASON_BYTES = 280
MIN_REASON_WORDS = 8  # a shorter body is a reference or a signature
NOT_PROSE = r"(?m)^(?:[A-Z]\w*(?:-\w+)+: |#[ \t]).*"  # trailers, headings and what git has added
GIVES_REASON = r"(?i)\b(?:because|so that|instead of|rather than|in favou?r of|decided|chose|on purpose|deliberately)\b"
CANDIDATES = 12  # decisions that are looked at; quoting each is what costs most time


@verbs.add(
    "blame",
    memory.option("path", "a file or a folder, even one that is gone; a unique file name is enough", metavar="PATH"),
    PROJECT,
    memory.number_option("-n", "how many of each kind to list (default 3)", 1, 1000, 3),
)
def blame(args: Namespace) -> memory.Report:
    """See why a file is as it is: the lessons and decisions about it, and the sessions and commits that changed it."""
    project = project_of(args)
    summaries = sessions_of(project)
    tracked = files.tracked(project)
    edited = files.names_here(project, {path for summary in summaries for path in summary.files}, tracked)
    name, commits = _find(project, args, tracked, set(edited.values()))
    names = memory.unique([name, *(old for commit in commits for old in commit.names if not files.covers([name], old))])
    paths = {path for path, own in edited.items() if files.covers(names, own)}
    editors = [summary for summary in summaries if not paths.isdisjoint(summary.files)]
    store = memory.Store(project)
    lessons = [lesson for lesson in store.lessons() if _is_about(lesson, names)]
    decisions = _decisions(store, names, commits, args.n)
    data = {
        "path": name,
        "exists": os.path.lexists(os.path.join(project.root, name)),
        "former_paths": names[1:],
        "counts": {"lessons": len(lessons), "sessions": len(editors), "commits": len(commits)},
        "lessons": [{"id": lesson.id, "text": lesson.text} for lesson in lessons[::-1][: args.n]],
        "decisions": decisions,
        "sessions": [_edit_by(summary, paths) for summary in editors[: args.n]],
        "commits": [{"sha": x.sha, "at": x.at, "subject": _subject(x)} for x in commits[: args.n]],
    }
    return memory.Report(data, "\n".join(_screen(data, short_ids(summaries))))


def _find(
    project: memory.Project, args: Namespace, tracked: set[str], edited: set[str]
) -> tuple[str, list[files.Commit]]:
    """The name that is meant, and its commits. A path that has a past is taken as it is, and any other completed."""
    name = files.name_given(project, args.path, is_from_root=bool(args.project))
    commits = files.commits_of(project, name)
    if commits or os.path.lexists(os.path.join(project.root, name)) or any(files.covers([name], x) for x in edited):
        return name, commits
    if name := files.completed(args.path, tracked) or files.completed(args.path, edited):
        return name, files.commits_of(project, name)
    raise memory.Refusal(f"no file, commit or session of {project.name} has {memory.clip(args.path, 100)!r}")


def _is_about(lesson: memory.Lesson, names: Sequence[str]) -> bool:
    for pattern in memory.triggers(lesson)[1]:
        path = pattern.rstrip("/")
        if files.covers(names, path):
            return True
        if any(files.covers([path], name) or fnmatchcase(f"/{name}", f"*/{path}") for name in names):
            return True
    return False


def _decisions(store: memory.Store, names: Sequence[str], commits: Sequence[files.Commit], most: int) -> list[Row]:
    """What sessions settled in so many words about the file, then the reasons that its latest commits give."""
    mention = "|".join(rf"(?<![\w.-]){re.escape(os.path.basename(name))}(?![\w-])" for name in names)
    hits = memory.search_decisions(store, " ".join(map(os.path.basename, names)), CANDIDATES)
    said = [hit for hit in hits if hit.type == "journal" and _explains(hit.text, mention)][: (most + 1) // 2]
    rows = [{"at": hit.date, "session": hit.ref, "commit": None, "text": hit.text} for hit in said]
    for commit in commits:
        if len(rows) < most and (reason := _reason(commit)):
            rows.append({"at": commit.at, "session": None, "commit": commit.sha, "text": reason})
    return sorted(rows, key=lambda row: str(row["at"]), reverse=True)


def _explains(text: str, mention: str) -> bool:
    """Whether one statement both names the file and gives a choice or a reason. Most talk only points at a file."""
    statements = (one for one in re.split(r"(?<=[.!?])\s+|\n", text) if not one.endswith("?"))
    return any(re.search(mention, one) and re.search(GIVES_REASON, one) for one in statements)


def _subject(commit: files.Commit) -> str:
    return memory.scrub(commit.message.strip().partition("\n")[0])


def _reason(commit: files.Commit) -> str:
    body = re.sub(NOT_PROSE, "", commit.message.strip().partition("\n")[2])
    return f"{_subject(commit)}: {plain(memory.scrub(body))}" if len(body.split()) >= MIN_REASON_WORDS else ""


def _edit_by(summary: Summary, paths: Collection[str]) -> Row:
    """A session with the request that led to most of its edits of the file, which its title need not be."""
    request = summary.title
    edits: dict[str, list[str]] = {}
    for entry in memory.read_session(summary.path):
        if has_subject(asked := request_in(entry)):
            request = shortened(asked)
        elif entry.role == "edit" and any(path in paths for path in entry.text.splitlines()):
            edits.setdefault(request, []).append(entry.at)
    request, times = max(edits.items(), key=lambda edit: len(edit[1]), default=(summary.title, [summary.ended]))
    asked = memory.clip(request, REASON_BYTES)
    return {"id": summary.id, "host": summary.host, "title": summary.title, "at": times[-1], "asked": asked}


def _screen(data: Row, ids: dict[str, str]) -> Iterator[str]:
    counts = data["counts"]
    totals = ", ".join(memory.plural(counts[f"{kind}s"], kind) for kind in ("lesson", "session", "commit"))
    yield f"{data['path']}{'' if data['exists'] else ' (not there now)'}: {totals}"
    if data["former_paths"]:
        yield f"Formerly {', '.join(data['former_paths'])}"
    quoted = {decision["commit"] for decision in data["decisions"]}
    commits = [commit for commit in data["commits"] if commit["sha"] not in quoted]
    parts = {
        "Lessons": [f"{memory.short_id(x['id'])}  {_fit(x['text'], REASON_BYTES)}" for x in data["lessons"]],
        "Why": [f"{_day(x)}  {_source(x, ids)}  {_fit(x['text'], REASON_BYTES)}" for x in data["decisions"]],
        "Sessions that edited it": [line for x in data["sessions"] for line in _session_lines(x, ids[x["id"]])],
        "Other commits" if quoted - {None} else "Commits": [
            f"{_day(x)}  {x['sha'][:8]}  {_fit(x['subject'], LINE_BYTES)}" for x in commits
        ],
    }
    for heading, rows in parts.items():
        if rows:
            yield f"\n{heading}"
            yield from (f"  {row}" for row in rows)
    if any(count > len(data[kind]) for kind, count in counts.items()):
        yield "\nThese are the latest; -n lists more. `memory show ID` reads a session or a lesson."


def _session_lines(session: Row, short_id: str) -> Iterator[str]:
    yield f"{_day(session)}  {short_id}  {session['title']}"
    if not session["asked"].startswith(session["title"].rstrip("…")):
        yield f"{'after':>20}  {_fit(session['asked'], LINE_BYTES)}"


def _source(decision: Row, ids: dict[str, str]) -> str:
    session = decision["session"]
    return f"commit {decision['commit'][:8]}" if decision["commit"] else f"session {ids.get(session, session)}"


def _day(row: Row) -> str:
    return memory.local_day(row["at"])


def _fit(text: str, size: int) -> str:
    return memory.clip(memory.one_line(text), size)
