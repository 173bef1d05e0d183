"""What a draft is, and what it may hold. Nothing here reads or writes a file."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field

import memory

RUNBOOK, DECISIONS = "runbook.md", "decisions"
REPOSITORY, MEMORY = "repository", "memory"
# The whole path goes, since the folders in a home are as personal as its name. Hosts spell one with dashes too.
HOME_PATH = (
    r"(?:(?<![\w.])(?:/home/|/Users/|/root\b|[A-Za-z]:[\\/]+Users\b|~[/\\]|\$\{?HOME\b|%USERPROFILE%)"
    r"|(?<![\w-])-(?:Users|home)-|/mnt/[a-z]/Users/|/var/home/)"
)
REST_OF_PATH = r"""(?:[^\s'"`]| (?=[^\s'"`/\\]+[/\\]))*"""  # a folder's name may have a space
STEERING = r"\x1b\[[\d;]*m|[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
EMAIL = r"(?<![\w.+-])(?!git@)[\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){0,5}\.[A-Za-z]{2,20}\b"


@dataclass(frozen=True)
class Draft:
    """One line of a section, one gotcha or one decision."""

    keys: tuple[str, ...]  # what it is about, under every name that this has had
    file: str
    heading: str  # of its section, or its own title
    text: str
    source: str
    origin: str = MEMORY

    @property
    def mark(self) -> str:
        return f"(draft: {self.source})"

    @property
    def is_safe(self) -> bool:
        whole = "\n".join([self.heading, self.text, self.source])
        return memory.scrub(whole) == whole and memory.MASK not in whole and memory.ERASED not in whole


@dataclass
class Material:
    """All that can be drafted now. Of two drafts with one key the first counts."""

    drafts: list[Draft] = field(default_factory=list)
    gone: set[str] = field(default_factory=set)  # the keys of what is known to hold no longer
    is_whole: bool = True  # every file of the repository could be read, so what none of them says is gone too

    def __add__(self, other: Material) -> Material:
        return Material(self.drafts + other.drafts, self.gone | other.gone, self.is_whole and other.is_whole)


def plain(text: str) -> str:
    """Text on one line that opens no comment and steers no terminal."""
    return re.sub(STEERING, "", memory.one_line(text)).replace("<!--", "&lt;!--")


def impersonal(text: str, root: str) -> str:
    """`plain`, with paths from the repository's root, and no home path or email address."""
    text = re.sub(rf"{re.escape(root)}(?:[/\\]|(?![\w.-]))", "", plain(text))
    home = os.path.expanduser("~")
    homes = rf"{re.escape(home)}(?![\w-])|{HOME_PATH}" if len(home) > 1 else HOME_PATH
    return re.sub(EMAIL, "[email]", re.sub(rf"(?:{homes}){REST_OF_PATH}", "…", text))


def sentences(text: str) -> list[str]:
    return re.split(r"(?<=[.!?])(?<!e\.g\.)(?<!i\.e\.)(?<!vs\.) +", text)


def opening(text: str, limit: int) -> str:
    """As many whole sentences as fit, since half of one may say the opposite."""
    kept = ""
    for sentence in sentences(text):
        longer = f"{kept} {sentence}".strip()
        if len(longer.encode()) > limit:
            break
        kept = longer
    return kept or memory.clip(text, limit)
