"""`memory how`: the commands that have worked in this project."""

from __future__ import annotations

import memory
from memory_history.cache import of_each_journal
from memory_history.catalogue import sessions_of
from memory_history.recipes import Shell, family_of, terms_of
from memory_history.scope import PROJECT, project_of
from memory_history.table import verbs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace
    from collections.abc import Iterable, Iterator, Sequence
    from typing import Any

ERROR_BYTES = 100
MAX_VARIANTS = 2  # shown below the most used one
# What people call a task, and the programs that do it under another name.
TASKS = {
    "test": "pytest unittest jest vitest mocha rspec phpunit ctest tox",
    "format": "fmt gofmt rustfmt prettier black",
    "lint": "eslint pylint ruff flake8 clippy biome rubocop",
    "type typecheck": "tsc mypy pyright typecheck",
    "build compile": "build cmake",
    "e2e": "playwright cypress",
    "dependency": "install tidy",
    "ci": "checks workflow",
}
SHORT_NAMES = {"pull request": "pr", "end to end": "e2e", "end-to-end": "e2e", "type check": "typecheck"}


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


@verbs.add(
    "how",
    memory.option("query", "the task, in any words; with none, the most used commands", nargs="*", metavar="WORDS"),
    PROJECT,
    memory.number_option("-n", "how many commands to list (default 5)", 1, 1000, 5),
)
def how(args: Namespace) -> memory.Report:
    """Find the commands that really worked here, the most used first. Example: `how run the integration tests`."""
    uses = uses_of(project_of(args))
    matching, caveat = _matching(uses, " ".join(args.query))
    families = _families(matching)[: args.n]
    if not families:
        known = f"None of the {len(uses):,} commands that worked here matches; try the name of a tool or a script."
        return memory.Report([], known if uses else "No command is known to have worked here yet.")
    rows = [_row(family) for family in families]
    lines = [f"{caveat}\n"] if caveat else []
    return memory.Report(rows, "\n".join([*lines, *(line for row in rows for line in _lines(row))]))


def uses_of(project: memory.Project) -> list[Use]:
    """Every command that has worked at least once."""
    session_of = {path: summary.id for summary in sessions_of(project) for path in summary.paths}
    root = f"{project.root}/"
    roots: list[str] = []  # asked of git only when a journal has to be read

    def read(path: str) -> list[list[Any]]:
        roots[:] = roots or _checkouts(project)
        return _read(path, roots)

    uses: dict[tuple[str, str], Use] = {}
    for path, rows in of_each_journal(project, "commands-5", read).items():
        for command, folder, about, runs, worked, proven, failed, error in rows:
            key = (command.replace(root, ""), folder)
            use = uses.get(key) or uses.setdefault(key, Use(*key, *about))
            use.runs += runs
            use.worked = max(use.worked, worked)
            use.failed, use.error = max((use.failed, use.error), (failed, error))
            if runs:
                use.sessions.add(session_of.get(path, path))
            if proven:
                use.proven[session_of.get(path, path)] = proven
    return [use for use in uses.values() if use.runs]


def _checkouts(project: memory.Project) -> list[str]:
    """The project's root, and then those of its worktrees."""
    lines = memory.git(project.root, "worktree", "list", "--porcelain").splitlines()
    return [project.root, *(line.removeprefix("worktree ") for line in lines if line.startswith("worktree "))]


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
    for key, use in uses.items():
        success = [0, "", ""] if use in failing else [use.runs, use.worked, use.proven.get(path, "")]
        rows.append([*key, [family_of(key[0]), *terms_of(*key)], *success, use.failed, use.error])
    return rows


def _wanted(query: str) -> dict[str, set[str]]:
    """Each word that tells what is asked, with the terms that would answer it."""
    for phrase, short in SHORT_NAMES.items():
        query = query.lower().replace(phrase, short)
    words = {word.strip("?,.!"): terms for word in query.split() if (terms := set(memory.terms(word)))}
    words = {word: terms for word, terms in words.items() if not terms <= memory.common_terms()} or words
    for tasks, programs in TASKS.items():
        for terms in words.values():
            if not terms.isdisjoint(memory.terms(tasks)):
                terms.update(memory.terms(programs))
    return words


def _matching(uses: Sequence[Use], query: str) -> tuple[list[Use], str]:
    """The commands that have the most of a query's words, and what to say if they are no sure answer."""
    if not query.strip():
        return list(uses), ""
    wanted = _wanted(query)
    counts = [sum(not terms.isdisjoint(use.terms) for terms in wanted.values()) for use in uses]
    most = max(counts, default=0)
    best = [use for use, count in zip(uses, counts) if count == most > 0]
    any_word = set().union(*wanted.values())
    named = [use for use in best if not any_word.isdisjoint(use.doing)]  # formatting a test is no test
    if not named:
        return best, "No command that worked here is named so. These only have it among their arguments:"
    lacking = [word for word, terms in wanted.items() if all(terms.isdisjoint(use.terms) for use in named)]
    return named, f"Nothing that worked here matches {', '.join(map(repr, lacking))}. The nearest:" if lacking else ""


def _families(uses: Iterable[Use]) -> list[list[Use]]:
    """Variants together, the most used first. Of two that as many sessions used, the plainer is the more general."""
    families: dict[str, list[Use]] = {}
    for use in sorted(uses, key=lambda use: (-len(use.sessions), len(use.terms), -use.runs)):
        families.setdefault(use.family, []).append(use)
    return sorted(families.values(), key=lambda family: (-_sessions(family), -sum(use.runs for use in family)))


def _sessions(family: Iterable[Use]) -> int:
    return len({session for use in family for session in use.sessions})


def _row(family: Sequence[Use]) -> dict[str, Any]:
    whole = {"name": family[0].family, "forms": len(family), "sessions": _sessions(family)}
    variants = [use.as_json() for use in family[1 : 1 + MAX_VARIANTS]]
    return {**family[0].as_json(), "family": whole, "variants": variants}


def _lines(row: dict[str, Any]) -> Iterator[str]:
    yield row["command"]
    yield f"    {_record(row)}"
    for variant in row["variants"]:
        yield f"    or: {variant['command']}  ({_record(variant)})"
    family = row["family"]
    if family["forms"] > 1 + len(row["variants"]):
        yield f"    {family['name']}: {family['forms']:,} such forms, in {memory.plural(family['sessions'], 'session')}"


def _record(use: dict[str, Any]) -> str:
    place = f"in {use['folder']}/, " if use["folder"] else ""
    counts = f"{memory.plural(use['sessions'], 'session')}, {memory.plural(use['runs'], 'run')}"
    record = f"{place}{counts}, last {memory.local_day(use['last'])}"
    if failed := use["failed"]:
        record += f"; FAILED since, on {memory.local_day(failed['at'])}: {failed['error']}"
    return record
