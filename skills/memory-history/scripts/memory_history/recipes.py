"""A shell line as the commands in it that somebody could run again."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence

import memory

TOKEN = r"""#[^\n]*|&&|\|\||[;|\n]|(?:[^\s;|&"'\\]|&(?!&)|\\.|"(?:[^"\\]|\\.)*"?|'[^']*'?)+"""
HEREDOC = r"""(?s)<<-? ?["']?([A-Za-z_]\w*)["']?([^\n]*)\n.*?(?:\n\s*\1\b|\Z)"""
OUTPUT = r"(?:\d?|&)>.*|&"  # where it goes is no part of how to run a command
CHORES = frozenset(
    """case chmod cp do done elif else esac export fi for if kill ln mkdir mktemp mv open perl pkill read rm rmdir sed
    set then touch until wait while xargs""".split()
)  # the shell's own words, and one-off handling of files and processes
ANYWHERE = ("git", "gh", "glab")  # these do the same in every folder of a repository
ELIDED = '"…"'
MAX_QUOTED_WORDS = 3  # more is a message, which belongs to one occasion
MAX_RECIPE_CHARS = 200
MAX_FAMILY_WORDS = 3

Step = tuple[list[str], str]  # the words of a pipeline as they were quoted, and what joins it to the next


class Shell:
    """Follows one session's `cd`s. Folders are named from the project's root, and None is elsewhere or unknown."""

    def __init__(self, roots: Sequence[str], keeps_folder: bool) -> None:
        self.roots = roots
        self.keeps_folder = keeps_folder  # from one line to the next, though a setting or a restart may undo that
        self.left_in: str | None = ""

    def recipes_in(self, entry: memory.Entry) -> Iterator[tuple[str, str, bool, bool]]:
        """Each command of an entry, its folder, whether it worked, and whether its own exit status says so.

        A command is left out where its folder or its outcome is not known.
        """
        steps = list(_steps(entry.text))
        working = [words for words, _ in steps if not memory.is_exploring(" ".join(words))]
        has_failed = bool(entry.exit or entry.error)
        is_known = not has_failed or _has_one_culprit(entry, steps, working)
        folder = self.left_in
        is_placed = folder == ""
        for place, (words, _) in enumerate(steps):
            if words[0] in ("cd", "pushd", "(cd"):
                target = words[1].strip("\"'") if words[1:] else "~"
                folder = self._after_cd(folder, target)
                is_placed = is_placed or target.startswith("/") or folder == ""
                if self.keeps_folder and not entry.exit and words[0] != "(cd":
                    self.left_in = "" if folder is None and self._is_foreign(target) else folder
            elif is_known and folder is not None and (is_placed or words[0] in ANYWHERE):
                recipe = _recipe(words) if words in working and "&" not in words else ""
                if recipe:
                    yield recipe, folder if is_placed else "", not has_failed, _sets_status(steps, place)

    def _is_foreign(self, target: str) -> bool:
        """From outside the project a host goes back to the root. A folder of a worktree that is gone is not outside."""
        names = target.rstrip("/").split("/")
        tails = (os.path.join(self.roots[0], *names[place:]) for place in range(1, len(names)))
        return target.startswith(("/", "~")) and not any(map(os.path.isdir, tails))

    def _after_cd(self, folder: str | None, target: str) -> str | None:
        if target.startswith(("/", "~")):
            root = max((root for root in self.roots if f"{target}/".startswith(f"{root}/")), key=len, default="")
            if not root:
                return None
            folder, target = "", f".{target[len(root) :]}"
        if folder is None or target.startswith("-") or "$" in target:
            return None
        place = posixpath.normpath(posixpath.join(folder, target))
        if place.startswith(".."):
            return None
        return "" if place == "." else place


def _has_one_culprit(entry: memory.Entry, steps: Sequence[Step], working: Sequence[list[str]]) -> bool:
    """Whether a failure can be laid on one command. A status with no error may be that of a grep that found nothing."""
    if len(working) != 1:
        return False
    last, _ = steps[-1]
    return bool(entry.error) or (working[0] is last and "|" not in last)


def _sets_status(steps: Sequence[Step], place: int) -> bool:
    """Whether a line's exit status of 0 shows that this step of it ran and worked."""
    words, _ = steps[place]
    is_fallback = place > 0 and steps[place - 1][1] == "||"
    return "|" not in words and not is_fallback and all(joint == "&&" for _, joint in steps[place:-1])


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


def _steps(line: str) -> Iterator[Step]:
    """Nothing after a cut is read."""
    whole, cut, _ = re.sub(HEREDOC, r"<<\2", line).replace("\\\n", " ").partition("\n[…]\n")
    words: list[str] = []
    for token in re.findall(TOKEN, whole if cut else whole + "\n"):
        if token in ("&&", "||", ";", "\n"):
            if words:
                yield words, token
            words = []
        elif not token.startswith("#"):
            words.append(token)
    if cut:
        yield ["true"], ""  # it stands for the rest, whose status the line has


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
