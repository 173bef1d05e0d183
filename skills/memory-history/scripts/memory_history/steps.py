"""What to try next with a lesson that agents ignore, and the line that does it."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable, Sequence
from functools import cache

import memory
from memory import Lesson, Project

INSTRUCTIONS = "AGENTS.md"
_REFUSED_WORD = r"(?i)(?:unknown|unrecognized|illegal|invalid|unexpected) (?:option|flag|(?:sub)?command|argument)\W+"
_RULED_OUT = (
    r"(?i:(?:\b(?:never|don't|do not|stop|avoid)(?: ever)?(?: run(?:ning)? | use | using | (?=`))"
    r"|(?:, not|, never|\binstead of) ))"
    r"(?:`(?P<quoted>[^`]+)`|(?P<bare>\w+(?:(?: [a-z]+)?(?: --?\w[\w-]*)+)?))"
    r"(?: again| here| anymore| in this \w+)?(?:[.,;:!](?: |$)| because |$)"
)
_CONDITION = r"(?i)\b(?:unless|without|until|before|after|if|when|while|except|only|for|in|on)\b"


def next_step(lesson: Lesson, project: Project) -> list[str]:
    """The words of the command that presses a lesson harder. Empty when all has been tried."""
    known = memory.short_id(lesson.id)
    prefix = unwanted_command(lesson)
    if prefix and not is_guarded(lesson):
        return ["guard", known, prefix]
    if not lesson.pinned:
        return ["pin", known]
    if "private" not in lesson.tags and not _is_in_instructions(lesson, project):
        return ["share", known, "--to", INSTRUCTIONS]
    return []


def pasteable(commands: Iterable[Sequence[str]], project: Project) -> str:
    """Some commands as one shell line. They act on the project in which they run, so it first goes to any other."""
    program, way = _start_of_line(project.root)
    return way + " && ".join(f"{program} {shlex.join(words)}" for words in commands)


@cache
def _start_of_line(root: str) -> tuple[str, str]:
    return memory.launcher(), "" if memory.inside(os.getcwd(), root) else f"cd {shlex.quote(root)} && "


def was_hit(lesson: Lesson) -> bool:
    """Whether it is about an error that agents hit, even if the person has since reworded it."""
    return memory.is_wall(lesson) or (bool(lesson.errors) and any(one.by == "tool" for one in lesson.evidence))


def is_guarded(lesson: Lesson) -> bool:
    return any(guard.id in lesson.ids for guard in memory.read_guards())


def unwanted_command(lesson: Lesson) -> str:
    """The start of a command that should never run, if the lesson leaves no doubt of one."""
    prefix = _unaccepted(lesson) if was_hit(lesson) else _forbidden(lesson.body)
    advised = [*lesson.fix, *re.findall(r"`([^`]+)`", "" if lesson.errors else lesson.body)]
    if any(line != prefix and memory.runs(line, prefix) for line in advised):  # a guard would refuse the cure too
        return ""
    return prefix if re.fullmatch(r"[\w./:=+ -]+", prefix) else ""


def _unaccepted(wall: Lesson) -> str:
    """A command whose program has no such flag or verb. Any other that hits a wall may well be needed."""
    for prefix in wall.commands:
        program, _, word = prefix.rpartition(" ")
        refusal = _REFUSED_WORD + re.escape(word.lstrip("-")) + r"(?![\w-])"
        if program and re.search(refusal, wall.errors[0]):
            return prefix
    return ""


def _forbidden(rule: str) -> str:
    """A command that a rule bans outright. One that it bans on a condition is needed at other times."""
    rule = memory.one_line(rule[:1000]).replace("’", "'")
    found = re.search(_RULED_OUT, rule)
    if not found or re.search(_CONDITION, re.sub(r"`[^`]*`| because .*| in this \w+", "", rule)):
        return ""
    prefix = found["quoted"] or found["bare"]
    is_command = prefix.partition(" ")[0] in memory.TOOLS or (found["quoted"] and " -" in prefix)
    return prefix if is_command else ""


def _is_in_instructions(lesson: Lesson, project: Project) -> bool:
    paths = (os.path.join(project.root, name) for name in (INSTRUCTIONS, "CLAUDE.md"))
    text = memory.one_line(" ".join(memory.read_text(path) for path in paths if os.path.isfile(path)))
    marks = (f"<!-- {memory.short_id(known)} -->" for known in lesson.ids)
    return memory.one_line(lesson.body) in text or any(mark in text for mark in marks)
