"""A shell line as the commands in it that somebody could run again."""

from __future__ import annotations

import re

import memory

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Sequence

TOKEN = r"""#[^\n]*|&&|\|\||[;|\n]|(?:[^\s;|&"'\\]|&(?!&)|\\.|"(?:[^"\\]|\\.)*"?|'[^']*'?)+"""
HEREDOC = r"""(?s)<<-? ?["']?([A-Za-z_]\w*)["']?([^\n]*)\n.*?(?:\n\s*\1\b|\Z)"""
OUTPUT = r"(?:\d?|&)>.*|&"  # where it goes is no part of how to run a command
CHORES = frozenset(
    """case chmod cp do done elif else esac export fi for if kill ln mkdir mktemp mv open perl pkill read rm rmdir sed
    set then touch until wait while xargs""".split()
)  # the shell's own words, and one-off handling of files and processes
ELIDED = '"…"'
MAX_QUOTED_WORDS = 3  # more is a message, which belongs to one occasion
MAX_RECIPE_CHARS = 200
MAX_FAMILY_WORDS = 3


def recipes_in(entry: memory.Entry) -> Iterator[tuple[str, str, bool]]:
    """Each command of an entry, the folder that it ran in, and whether it worked. Left out where that is not known."""
    steps = list(_steps(entry.text))
    working = [words for words in steps if not memory.is_exploring(" ".join(words))]
    has_failed = bool(entry.exit or entry.error)
    if has_failed and len(working) != 1:
        return
    if has_failed and not entry.error and (working[0] is not steps[-1] or "|" in working[0]):
        return  # the status is that of the line's last command, such as a grep that found nothing
    folder = ""
    for words in steps:
        if words[0] == "cd":
            folder = words[-1].strip("\"'")
        elif words in working and (recipe := _recipe(words)):
            yield recipe, folder, not has_failed


def family_of(recipe: str) -> str:
    """The program and its subcommands, which the variants of one command share."""
    program, *arguments = next(iter(memory.shell_commands(recipe)), [recipe])
    family = [program]
    for word in arguments[: MAX_FAMILY_WORDS - 1]:
        if not re.fullmatch(r"[a-z][a-z\d:_-]*", word):
            break
        family.append(word)
    return " ".join(family)


def terms_of(recipe: str, folder: str) -> tuple[str, str]:
    """The terms that say what a command does, and those of what it does it to. A branch's name is neither."""
    words = recipe.split()
    if "git" in words[:2]:
        words = [word for word in words if word.startswith("-")]
    doing = [family_of(recipe), *(word for word in words if re.fullmatch(r"[a-z\d:=_-]+|[A-Z\d_]+=\S*", word))]
    done_to = ("/".join(word.split("/")[-2:]) if word.startswith("/") else word for word in [*words, folder])
    return _terms(doing), _terms(done_to)


def _terms(words: Iterable[str]) -> str:
    return " ".join(memory.unique(memory.terms(" ".join(words))))


def _steps(line: str) -> Iterator[list[str]]:
    """The words of each pipeline, as they were quoted. What follows a cut in a long line cannot be read."""
    whole, cut, _ = re.sub(HEREDOC, r"<<\2", line).replace("\\\n", " ").partition("\n[…]\n")
    words: list[str] = []
    for token in re.findall(TOKEN, whole if cut else whole + "\n"):
        if token in ("&&", "||", ";", "\n"):
            yield from [words] if words else ()
            words = []
        elif not token.startswith("#"):
            words.append(token)
    if words and not cut:
        yield words


def _recipe(pipeline: Sequence[str]) -> str:
    """A pipeline's first command without what belongs to one occasion, or nothing if that is all there is to it."""
    words = []
    for word in pipeline:
        if word == "|" or re.fullmatch(OUTPUT, word):
            break
        words.append(_without_message(word))
    recipe = re.sub(r"\bgit -C \S+", "git", " ".join(words))
    recipe = re.sub(r"( commit\b.*? -a?m) .*", rf"\1 {ELIDED}", recipe)
    is_one_off = re.search(r"""<<|\$\(|\$\{?[A-Za-z_]+\b|`|^[({]|\)$| (?:-[ce]|--eval) ["']""", recipe)
    commands = memory.shell_commands(recipe)
    if is_one_off or not commands or len(recipe) > MAX_RECIPE_CHARS or words[0] in CHORES:
        return ""
    program, *arguments = commands[0]
    is_wrapped = bool(arguments) and arguments[0] in memory.TOOLS
    if program in CHORES or "git add " in recipe or memory.is_exploring(" ".join(arguments) if is_wrapped else recipe):
        return ""
    return recipe


def _without_message(word: str) -> str:
    is_message = "\n" in word or "<<" in word or len(word.split()) > MAX_QUOTED_WORDS
    return re.sub(r"""(?s)\$?["'].*""", ELIDED, word) if is_message else word
