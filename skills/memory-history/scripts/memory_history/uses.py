"""How each command has fared in a project's sessions. `how` answers from this, and the project pack drafts from it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import memory
from memory_history.cache import of_each_journal
from memory_history.catalogue import sessions_of
from memory_history.recipes import Shell, family_of, terms_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

ERROR_BYTES = 100


class Use:
    """How one command has fared. Times are empty for never."""

    def __init__(self, command: str, folder: str, family: str = "", doing: str = "", done_to: str = "") -> None:
        self.command = command
        self.folder = folder
        self.family = family
        self.doing = doing.split()  # the terms of its name and options
        self.terms = {*self.doing, *done_to.split()}
        self.sessions: set[str] = set()
        self.proven: dict[str, str] = {}  # when, in each of those in which its own exit status said so
        self.runs = 0  # that worked
        self.worked = ""
        self.failed = ""
        self.error = ""

    def as_json(self) -> dict[str, Any]:
        """The command as `--json` prints it. `failed` is null unless it has failed since it last worked."""
        failed = {"at": self.failed, "error": self.error} if self.failed > self.worked else None
        counts = {"sessions": len(self.sessions), "runs": self.runs, "last": self.worked}
        return {"command": self.command, "folder": self.folder, **counts, "failed": failed}


def uses_of(project: memory.Project) -> list[Use]:
    """Every command that has worked at least once."""
    session_of = {path: summary.id for summary in sessions_of(project) for path in summary.paths}
    by_journal = of_each_journal(project, "commands-5", lambda path: _read(path, _checkouts(project.root)))
    uses: dict[tuple[str, str], Use] = {}
    for path, rows in by_journal.items():
        session = session_of.get(path, path)
        for command, folder, about, runs, worked, proven, failed, error in rows:
            key = (command.replace(f"{project.root}/", ""), folder)
            if key not in uses:
                uses[key] = Use(*key, *about)
            use = uses[key]
            use.runs += runs
            use.worked = max(use.worked, worked)
            use.failed, use.error = max((use.failed, use.error), (failed, error))
            if runs:
                use.sessions.add(session)
            if proven:
                use.proven[session] = proven
    return [use for use in uses.values() if use.runs]


@cache
def _checkouts(root: str) -> list[str]:
    """A project's root, and then those of its worktrees."""
    lines = memory.git(root, "worktree", "list", "--porcelain").splitlines()
    return [root, *(line.removeprefix("worktree ") for line in lines if line.startswith("worktree "))]


def _read(path: str, roots: Sequence[str]) -> list[list[Any]]:
    """A session that ends with a command failing does not vouch for it: a start in the background exits 0 too."""
    header = memory.journal_header(path)
    shell = Shell(roots, keeps_folder=header.get("host") == "claude" and "agent" not in header)
    uses: dict[tuple[str, str], Use] = {}
    failing = set()
    for entry in memory.read_session(path):
        if entry.role != "command" or (memory.is_exploring(entry.text) and "cd " not in entry.text):
            continue
        for command, folder, has_worked, has_status in shell.recipes_in(entry):
            use = uses.setdefault((command, folder), Use(command, folder))
            if has_worked:
                failing.discard(use)
                use.runs += 1
                use.worked = entry.at
                if has_status:
                    use.proven[path] = entry.at
            else:
                failing.add(use)
                use.failed = entry.at
                use.error = memory.clip(entry.error.partition("\n")[0].strip() or f"exit {entry.exit}", ERROR_BYTES)
    rows = []
    for use in uses.values():
        about = [family_of(use.command), *terms_of(use.command, use.folder)]
        success = [0, "", ""] if use in failing else [use.runs, use.worked, use.proven.get(path, "")]
        rows.append([use.command, use.folder, about, *success, use.failed, use.error])
    return rows
