"""What a project's checkout adds to its map: what the project is, and in which folder each subject's work was done."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import memory
from memory_wiki.facts import Fact
from memory_wiki.text import sentences

COMMITS_READ = 2000
FOLDER_DEPTH = 2  # as in `packages/cli`; deeper folders would leave each subject a heading of its own
MIN_COMMITS = 2  # that put a subject in a folder,
MIN_SHARE = 0.5  # and their share of its work
MIN_PURPOSE_WORDS = 4  # fewer are a slogan or a label
PURPOSE_BYTES = 300
READMES = ("readme.md", "readme.rst", "readme.txt", "readme")
MANIFESTS = ("package.json", "pyproject.toml", "cargo.toml", "composer.json")
_DESCRIPTION = r"""(?m)(?:^description *=|^\{?[ \t]{0,4}"description":) *"((?:[^"\\\n]|\\.)+)\""""
_HIDDEN = r"(?s)\A---\n.*?\n---\n|<!--.*?(?:-->|\Z)|```.*?(?:```|\Z)|<h1\b.*?</h1>"
_MARKUP = r"(?m)\[?!\[[^\[\]]*\]\([^()]*\)(?:\]\([^()]*\))?|<[^<>]*>|\*\*|^> ?|^#.*|^.+\n[=~-]{3,}$"
_LINK = r"\[([^\[\]]*)\](?:\([^()]*\)|\[[^\[\]]*\])"
_NOT_PROSE = r"(?i)[-*+] |\d+[.)] |\||\.\. |\[!|\[[^\]]+\]: |\W*(?:note|warning)\b"
_OTHER_SECTION = r"(?im)^#{2,6} (?!about|overview|introduction|what\b)"


class Repository:
    """A checkout that is gone or cannot be read says nothing."""

    def __init__(self, root: str) -> None:
        self.root = root

    def purpose(self) -> str:
        """The README's first sentence of prose, or else a manifest's description."""
        paths = {os.path.basename(path).lower(): path for path in memory.list_folder(self.root)}
        for name in (*READMES, *MANIFESTS):
            text = self._read(paths[name]) if name in paths else ""
            for said in _paragraphs(text) if name in READMES else re.findall(_DESCRIPTION, text):
                if found := sentences(memory.one_line(memory.scrub(said))):
                    return memory.clip(found[0], PURPOSE_BYTES)
        return ""

    def _read(self, path: str) -> str:
        if memory.inside(path, self.root) and os.path.isfile(path):
            with suppress(OSError, memory.Refusal):
                return memory.read_text(path)
        return ""

    def folder_of(self, name: str, facts: Sequence[Fact]) -> str:
        """The folder that has a subject's name, or else that in which most of its commits' files are."""
        commits = [folders for fact in facts if (folders := self._changed.get(fact.id))]
        shares: dict[str, float] = {}
        for folders in commits:
            for folder, files in folders.items():
                shares[folder] = shares.get(folder, 0) + files / sum(folders.values()) / len(commits)
        if namesakes := [folder for folder in sorted(shares) if folder.split("/")[-1] == name.lower()]:
            return max(namesakes, key=shares.__getitem__)
        best = max(sorted(shares), key=shares.__getitem__, default="")
        is_sure = sum(best in folders for folders in commits) >= MIN_COMMITS and shares[best] >= MIN_SHARE
        return best if is_sure else ""

    @cached_property
    def _changed(self) -> dict[str, Counter[str]]:
        """How many files each commit changed in each folder that is still there and not hidden, by its fact's id."""
        options = ("--no-merges", "--no-renames", "--no-show-signature", "--name-only", "--format=%x01%H", "-z")
        log = memory.git(self.root, "log", f"-{COMMITS_READ}", *options) if os.path.isdir(self.root) else ""
        changed = {}
        for record in log.split("\x01")[1:]:
            sha, *paths = filter(None, re.split(r"[\0\n]", record))
            changed[f"commit-{sha[:8]}"] = Counter("/".join(path.split("/")[:-1][:FOLDER_DEPTH]) for path in paths)
        every = {folder for folders in changed.values() for folder in folders}
        gone = {x for x in every if x.startswith(".") or not os.path.isdir(os.path.join(self.root, x))}
        return {key: Counter({x: n for x, n in folders.items() if x not in gone}) for key, folders in changed.items()}


def _paragraphs(readme: str) -> list[str]:
    """The prose of a README's opening, before it turns to something else, such as installing."""
    opening = re.split(_OTHER_SECTION, re.sub(_HIDDEN, "", readme))[0]
    found = (paragraph.strip() for paragraph in re.split(r"\n\s*\n", re.sub(_MARKUP, "", opening)))
    return [
        re.sub(_LINK, r"\1", text)
        for text in found
        if len(re.findall(r"[\u2e80-\ud7ff]|\w+", re.sub(_LINK, "", text))) >= MIN_PURPOSE_WORDS
        and not re.match(_NOT_PROSE, text)
    ]
