"""Drafts for the runbook from the commands that have worked in past sessions, as `memory how` knows them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence

from memory_history.uses import Use

import memory
from memory_project.drafts import RUNBOOK, Draft, Material, impersonal
from memory_project.repository import Repository
from memory_project.tasks import BUILD, CHECK, OTHER, PULL_REQUEST, SECTIONS, SET_UP, TEST, command_key, task_of

MAX_COMMANDS = 6  # in one section
MAX_FORMS = 3  # of one program and subcommand
MIN_SESSIONS = 2  # once may be chance, and counts only where a task has nothing better
MIN_OTHER_SESSIONS = 4  # for a command whose task is not known
# A place outside the repository, a message, or a question to a tool about itself.
ONE_OFF = r"""^command |(?:^|[ ='"])(?:/|\.\./|[A-Za-z]:\\)|://|…|\$|(?:^| )(?:(?:--)?(?:help|version)|-[hV])(?: |$)"""
CHANGING_PACKAGES = r"\S+ (?:add|remove|uninstall|get)\b|\S+ install(?: -\S+)* [^-.]"
PATHS = r"(?: (?!\./\.\.\.(?: |$))(?:\.?[\w.-]+/[\w./-]*|[\w.-]+\.[a-z]{1,4})(?= |$))+$"
BUILD_TOOLS = """npm npx pnpm yarn bun bunx deno go cargo make just mise task uv poetry pip pdm python python3 bundle
    rake composer mvn gradle dotnet mix swift flutter cmake bazel nix docker""".split()
# The steps to a pull request, in their order.
STEPS = (
    r"git (?:checkout -b|switch -c) \S+(?: origin/\S+)?",
    r"git commit -a?m \S+",
    r"git push (?:-u|--set-upstream) \w+ \S+",
    r"(?:gh pr|glab mr) create\b(?!.* --help).*",
)
BRANCH = r"(checkout -b |switch -c |push -\S+ \w+ |--head |--source-branch )(?!HEAD$)\S+"
MESSAGE = r"""( (?:-a?m|-t|--title|--body|--body-file|--description)[ =])(?:"[^"]*"|'[^']*'|\S+)"""


def from_commands(uses: Sequence[Use], repository: Repository) -> Material:
    gone = [use for use in uses if _is_gone(use, repository)]
    current = [use for use in uses if use not in gone]
    forms = _forms(current, repository.root)
    drafts = [_draft(task, use, repository) for task in SECTIONS for use in _chosen(forms, task)]
    return Material([*drafts, *_pull_request(current, repository.root)], set(map(_key, gone)))


def is_repeatable(use: Use, root: str) -> bool:
    """Whether a command would do the same for somebody else, on another day."""
    line = f"{use.command} {use.folder}".strip()
    is_of_git = bool({"git", "gh", "glab"}.intersection(use.command.split()[:3]))
    is_one_off = re.search(ONE_OFF, line) or re.match(CHANGING_PACKAGES, use.command)
    return not is_of_git and not is_one_off and impersonal(line, root) == line


def _key(use: Use) -> str:
    return f"{command_key(use.command)} {use.folder}".strip()


def _is_gone(use: Use, repository: Repository) -> bool:
    if use.folder:
        return not os.path.isdir(os.path.join(repository.root, use.folder))
    return repository.has_dropped(use.command)


def _forms(uses: Iterable[Use], root: str) -> list[Use]:
    """Commands that differ only in the files that they end with count as one."""
    repeatable = (use for use in uses if is_repeatable(use, root))
    return _merged((_with_any_path(use.command), use) for use in repeatable)


def _with_any_path(command: str) -> str:
    """In `node build.js` the file is the program, so it stays."""
    general = re.sub(PATHS, " PATH", command)
    return general if task_of(general) else command


def _merged(forms: Iterable[tuple[str, Use]]) -> list[Use]:
    """One record for each form, under its commonest spelling, the most used first."""
    merged: dict[str, Use] = {}
    for form, use in sorted(forms, key=lambda pair: -len(pair[1].sessions)):
        fresh = Use(form, use.folder, use.family)
        whole = merged.setdefault(_key(fresh), fresh)
        whole.sessions |= use.sessions
        whole.proven.update({one: max(at, whole.proven.get(one, "")) for one, at in use.proven.items()})
        whole.worked = max(whole.worked, use.worked)
        whole.failed = max(whole.failed, use.failed)
    return sorted(merged.values(), key=lambda use: (-len(use.sessions), len(use.command), use.command))


def _chosen(forms: Sequence[Use], task: str) -> list[Use]:
    """A task's most used commands, with one form of every program before a second of any."""
    uses = [use for use in forms if (task_of(use.command) or OTHER) == task]
    if task not in (BUILD, TEST, CHECK):  # an unknown program with a `setup` or a `status` is somebody's own
        uses = [use for use in uses if use.family.partition(" ")[0] in BUILD_TOOLS or use.family.startswith("./")]
    usual = [use for use in uses if len(use.sessions) >= (MIN_OTHER_SESSIONS if task == OTHER else MIN_SESSIONS)]
    if not usual and task in (SET_UP, BUILD, TEST, CHECK):
        return [use for use in uses if use.failed <= use.worked][:1]
    families: dict[str, list[Use]] = {}
    for use in usual:
        is_habit = any(use.command.endswith(f" {other.command}") for other in usual)  # somebody's own wrapper
        if not is_habit:
            families.setdefault(use.family, []).append(use)
    for family in families.values():
        whole = [use for use in family if not use.command.endswith(" PATH")]  # these can be run as they stand
        family[:] = dict.fromkeys([*whole[:1], family[0], *whole, *family])
    rounds = (family[place] for place in range(MAX_FORMS) for family in families.values() if place < len(family))
    chosen = list(rounds)[:MAX_COMMANDS]
    return [use for family in families.values() for use in family if use in chosen]


def _pull_request(uses: Sequence[Use], root: str) -> Iterator[Draft]:
    """The commonest form of each step, if a pull request was ever opened here."""
    forms = [(re.sub(BRANCH, r"\1BRANCH", re.sub(MESSAGE, r'\1"…"', use.command)), use) for use in uses]
    forms = [(form, use) for form, use in forms if not use.folder and impersonal(form, root) == form]
    steps = [_merged((form, use) for form, use in forms if re.fullmatch(step, form))[:1] for step in STEPS]
    if not steps[-1]:
        return
    for number, step in enumerate(steps):
        for use in step:
            yield Draft((f"pull request {number}",), RUNBOOK, PULL_REQUEST, f"`{use.command}`", _record(use))


def _draft(task: str, use: Use, repository: Repository) -> Draft:
    if use.folder:
        return Draft((_key(use),), RUNBOOK, task, f"`{use.command}` in `{use.folder}/`", _record(use))
    text, manifest = repository.described(use.command)
    source = f"{manifest}; {_record(use)}" if manifest else _record(use)
    return Draft((_key(use),), RUNBOOK, task, text, source)


def _record(use: Use) -> str:
    """Behind a pipe or before another command, all that is known is that it printed no error."""
    verb = "worked" if use.proven else "showed no error"
    count = len(use.proven or use.sessions)
    last = memory.local_day(max(use.proven.values(), default=use.worked))
    record = f"{verb} in {memory.plural(count, 'session')}, last on {last}"
    if use.failed > use.worked:
        record += f"; a later run failed on {memory.local_day(use.failed)}"
    return record
