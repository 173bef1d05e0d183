"""`memory how`: the commands that have worked in this project."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence

import memory
from memory_history.scope import PROJECT, project_of
from memory_history.table import verbs
from memory_history.uses import Use, uses_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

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
    if lacking:
        return named, f"Nothing that worked here matches {', '.join(map(repr, lacking))}. The nearest:"
    return named, ""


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
