"""Every session of a project in a few lines, so that no command has to read all the journals."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence

import memory
from memory_history.cache import of_each_journal
from memory_history.titles import edited_in, title_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

CLOSING_BYTES = 300
SHORT_ID = 8


class Summary:
    """One session, with its subagents' work counted as its own."""

    def __init__(self, project: str, journals: Sequence[dict[str, Any]]) -> None:
        main = journals[0]
        self.id: str = main["id"]
        self.host: str = main["host"]
        self.project = project  # its key
        self.path: str = main["path"]
        self.paths: tuple[str, ...] = tuple(journal["path"] for journal in journals)  # with its subagents'
        self.started: str = min(journal["started"] for journal in journals)
        self.ended: str = max(journal["ended"] for journal in journals)
        self.title: str = main["title"]
        self.prompts: int = main["prompts"]
        self.files: tuple[str, ...] = tuple(dict.fromkeys(name for journal in journals for name in journal["files"]))
        self.closing: str = main["closing"]
        self.is_subagent: bool = main["is_subagent"]  # the session that started it is not known

    def as_json(self) -> dict[str, object]:
        """The session as `--json` prints it."""
        shown = ("id", "host", "project", "path", "started", "ended", "title", "prompts", "files", "closing")
        return {name: getattr(self, name) for name in shown}


def sessions_of(project: memory.Project) -> list[Summary]:
    """A project's sessions, the one that ended last first."""
    journals = filter(None, of_each_journal(project, "sessions-5", _summarise).values())
    by_session: dict[str, list[dict[str, Any]]] = {}
    for journal in sorted(journals, key=lambda journal: (journal["is_subagent"], journal["started"])):
        is_stray = journal["is_subagent"] and journal["id"] not in by_session
        session = _parent(journal, by_session.values()) if is_stray else journal["id"]
        by_session.setdefault(session, []).append(journal)
    summaries = (Summary(project.key, journals) for journals in by_session.values())
    return sorted(summaries, key=lambda summary: (summary.ended, summary.id), reverse=True)


def short_ids(summaries: Iterable[Summary]) -> dict[str, str]:
    """Each id's shortest prefix that no other has. Codex's ids begin with the time, so eight digits may not do."""
    ids = {summary.id for summary in summaries}
    alike: dict[str, list[str]] = {}
    for other in ids | _ids_on_file():
        alike.setdefault(other[:SHORT_ID], []).append(other)
    short = {}
    for full in ids:
        rivals = [other for other in alike[full[:SHORT_ID]] if other in ids or not other.startswith(full)]
        size = SHORT_ID
        while size < len(full) and any(other != full and other.startswith(full[:size]) for other in rivals):
            size += 1
        short[full] = full[:size]
    return short


def last_words(entries: Sequence[memory.Entry]) -> str:
    """The agent's last answer, unless the work went on after it: then it does not say how things ended."""
    for entry in reversed(entries):
        if entry.role == "agent":
            return entry.text
        if entry.role == "edit" or (entry.role == "command" and not memory.is_exploring(entry.text)):
            break
    return ""


def _ids_on_file() -> set[str]:
    """`show` and `resume` look in every project, so a prefix must be unique among them all."""
    folders = (project.folder("journal") for project in memory.all_projects())
    names = (os.path.basename(path) for folder in folders for path in memory.list_folder(folder, ".md"))
    return {name.split("-", 4)[-1].removesuffix(".md") for name in names}  # DATE-HOST-SESSION.md


def _parent(stray: dict[str, Any], sessions: Iterable[list[dict[str, Any]]]) -> str:
    """Some hosts give a subagent an id of its own. It belongs to the one session of that host that was then running."""
    mains = (journals[0] for journals in sessions if not journals[0]["is_subagent"])
    of_host = (main for main in mains if main["host"] == stray["host"])
    running = [main for main in of_host if main["started"] <= stray["started"] <= main["ended"]]
    return str((running[0] if len(running) == 1 else stray)["id"])


def _summarise(path: str) -> dict[str, Any] | None:
    entries = list(memory.read_session(path))
    if not entries:
        return None
    header = memory.journal_header(path)
    return {
        "id": str(header.get("session") or os.path.basename(path).removesuffix(".md")),
        "host": str(header.get("host") or "other"),
        "path": path,
        "is_subagent": "agent" in header,
        "started": min(entry.at for entry in entries),
        "ended": max(entry.at for entry in entries),
        "title": title_of(entries),
        "prompts": len({entry.key for entry in entries if entry.role in ("person", "relayed")}),
        "files": edited_in(entries),
        "closing": memory.clip(memory.one_line(last_words(entries)), CLOSING_BYTES),
    }
