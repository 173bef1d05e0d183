"""The handoff, drafted from the last session that changed the project."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence

from memory_history.catalogue import Summary, sessions_of
from memory_history.titles import has_subject, plain, request_in
from memory_history.uses import Use

import memory
from memory_project.drafts import Draft, impersonal
from memory_project.limits import HANDOFF
from memory_project.tasks import BUILD, CHECK, TEST, task_of
from memory_project.worked import is_repeatable

QUOTE_BYTES = 180
SUBJECT_BYTES = 70
MAX_LISTED = 3  # files, commands or commits; every session reads the handoff


def from_last_session(store: memory.Store, uses: Sequence[Use]) -> Iterator[Draft]:
    root = store.project.root
    session = next((one for one in sessions_of(store.project) if not one.is_subagent and _edited(one)), None)
    if not session:
        return
    lines = {"Goal": f"The request: “{_quoted(_request(session), root)}”"}
    if passed := _passed(session, uses, root)[:MAX_LISTED]:
        verb = "Worked" if all(session.id in use.proven for use in passed) else "Showed no error"
        lines["Verification"] = f"{verb} in that session: {_listed([use.command for use in passed])}."
    if not _is_in_start_block(store, session):
        lines["Done"] = f"Edited {_listed(_edited(session))}."
        if session.closing and not _has_moved_on(session, root):
            lines["Done"] += f" The agent's last words, unverified: “{_quoted(session.closing, root)}”"
    if commits := _commits(session, root):
        lines["Key commits"] = "; ".join(commits)
    source = f"session {session.id[:8]}, {memory.local_day(session.ended)}"
    for section, text in lines.items():
        yield Draft((f"handoff {session.id} {section}",), HANDOFF, section, impersonal(text, root), source)


def _request(session: Summary) -> str:
    """The opening one. Where that could open any session, the title adds what came of it."""
    first = next(filter(None, map(request_in, memory.read_session(session.path))), "")
    return first if has_subject(first) else session.title


def _quoted(text: str, root: str) -> str:
    return memory.clip(impersonal(plain(text), root), QUOTE_BYTES)


def _commits(session: Summary, root: str) -> list[str]:
    """Other work may have been committed meanwhile, so a commit's subject must stand in the session's commands."""
    ran = "\n".join(entry.text for entry in memory.read_session(session.path) if entry.role == "command")
    if "git commit" not in ran:
        return []
    log = memory.git(root, "log", "--no-merges", "--no-show-signature", "--format=%h %s", f"--since={session.started}")
    own = [line for line in log.splitlines() if re.sub(r"^\w+ | \(#\d+\)$", "", line) in ran]
    return [memory.clip(line, SUBJECT_BYTES) for line in own[:MAX_LISTED]]


def _has_moved_on(session: Summary, root: str) -> bool:
    """Whether a file that a session edited has been committed since it ended."""
    log = memory.git(root, "log", "--no-show-signature", "--format=", "--name-only", "-z", f"--since={session.ended}")
    return not set(log.split("\0")).isdisjoint(_edited(session))


def _edited(session: Summary) -> list[str]:
    outside = ("/", "~", "..", f"{memory.PROJECT_PACK}/")
    return [name for name in session.files if not name.startswith(outside) and not os.path.isabs(name)]


def _is_in_start_block(store: memory.Store, session: Summary) -> bool:
    """Whether the start block says how a session ended. It holds the handoff too, and must not say so twice."""
    _, hits = memory.recall(memory.Context(store), "start")
    return any(hit.type == "progress" and hit.path in session.paths for hit in hits)


def _passed(session: Summary, uses: Sequence[Use], root: str) -> list[Use]:
    """The usual builds, tests and checks that worked in a session, and have not failed since."""
    ran = [use for use in uses if session.id in use.sessions and use.failed <= use.worked and not use.folder]
    ran.sort(key=lambda use: -len(use.sessions))
    return [use for use in ran if task_of(use.command) in (BUILD, TEST, CHECK) and is_repeatable(use, root)]


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - MAX_LISTED} more" if len(names) > MAX_LISTED else ""
    return ", ".join(f"`{name}`" for name in names[:MAX_LISTED]) + more
