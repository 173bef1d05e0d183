"""`completion`: tab completion, made from the tables that the commands are parsed with.

Each shell gets the same table, and a function that finds the key for the word at the cursor:

    memory wiki export -          the options of a command
    memory wiki export --format   the values of an option that takes one
    memory wiki 0                 a command's first argument; `memory distill n` is any further one
"""

from __future__ import annotations

import argparse
import os
import runpy
import shlex
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import memory
from memory import Option, Report
from memory_history.table import verbs

PATH = "/"  # stands for the names of files
PATH_NAMES = {"file", "dir", "folder", "path", "transcript", "project"}  # of arguments, or of their values
SKILL = os.path.abspath(os.path.join(__file__, "..", "..", ".."))
ROWS = {"bash": "    {}) reply={} ;;", "zsh": "    {}) reply={} ;;", "fish": "        case {}; echo {}"}


@verbs.add("completion", memory.option("shell", "the shell that will run the script", choices=tuple(ROWS)))
def _completion(args: argparse.Namespace) -> Report:
    """Print tab completion for bash, zsh or fish. To switch it on in bash, run `memory completion bash >
    ~/.memory.bash` and add `source ~/.memory.bash` to ~/.bashrc. In zsh do the same with ~/.memory.zsh and ~/.zshrc.
    In fish, run `memory completion fish > ~/.config/fish/completions/memory.fish`. Print it again after an upgrade."""
    table = _table()
    rows = (ROWS[args.shell].format(shlex.quote(key), shlex.quote(" ".join(words))) for key, words in table.items())
    frame = memory.read_text(os.path.join(SKILL, "assets", f"completion.{args.shell}"))
    script = frame.replace("# TABLE", "\n".join(rows)).rstrip()
    return Report({"shell": args.shell, "script": script}, script)


def _table() -> dict[str, Sequence[str]]:
    plain = {**memory.COMMANDS, **_script("memory-history", "history")["verbs"].table}
    options = {name: list(command.options) for name, command in plain.items()}
    options["import"] += _script("memory-import", "import").get("OPTIONS", ())
    below: dict[str, Sequence[str]] = {}
    for name, (folder, _) in memory.SKILLS.items():
        if skill := _script(folder, name).get("verbs"):
            options.update({command.name: command.options for command in skill.table.values()})
            options[name] = options.get(f"{name} {skill.default}", [])
            below[f"memory {name} 0"] = list(skill.table)
    table = dict(row for name, taken in options.items() for row in _rows(f"memory {name}", taken))
    return {"memory -": ["--help", "--version"], "memory 0": [x for x in options if " " not in x], **table, **below}


def _script(folder: str, name: str) -> dict[str, Any]:
    """What a skill's script defines. Nothing, if this copy of the pack does without the skill."""
    scripts = os.path.join(os.path.dirname(SKILL), folder, "scripts")
    if not os.path.isdir(scripts):
        return {}
    sys.path.append(scripts)
    return runpy.run_path(os.path.join(scripts, f"{name}.py"))


def _rows(command: str, options: Sequence[Option]) -> Iterator[tuple[str, Sequence[str]]]:
    named = [option for option in options if option.name.startswith("-")]
    yield f"{command} -", memory.unique([*(option.name for option in named), "--json", "--help"])
    for option in named:
        if option.details.get("action") != "store_true":
            yield f"{command} {option.name}", _values(option)
    for place, option in enumerate(option for option in options if option not in named):
        if values := _values(option):
            yield f"{command} {'n' if option.details.get('nargs') in ('*', '+') else place}", values


def _values(option: Option) -> Sequence[str]:
    names = {option.name.lstrip("-"), str(option.details.get("metavar")).lower()}
    return [str(choice) for choice in option.details.get("choices", ())] or ([PATH] if names & PATH_NAMES else [])
