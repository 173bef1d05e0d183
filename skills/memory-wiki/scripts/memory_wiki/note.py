"""One Markdown file of a vault, whoever wrote it: its fields, links, headings and citations."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from urllib.parse import unquote

import memory
from memory_wiki.text import CITATION, HEADING, MARKDOWN_LINK, WIKILINK, page_slug, prose_lines, split_link

MAX_NOTE_BYTES = 50_000_000  # the index of 150,000 pages; a stray file that is larger would slow every command
MAX_SUMMARY = 200  # characters, and
MAX_TAGS = 5  # tags of a page, as the obsidian-wiki layout has them
EXTENT = "Drawn from "  # opens a summary that only counts what is on its page
CATEGORIES = {
    "project": "Projects",
    "synthesis": "Synthesis",
    "entities": "Parts and Tools",
    "concepts": "Topics",
    "skills": "How-tos",
    "references": "References",
    "qa": "Questions",
}
_STAMP = re.compile(r"(?m)^<!-- memory-wiki ([0-9a-f]{12}) -->[ \t]*(?:\n|$)")
_BLOCK_ID = re.compile(r"(?:^| )\^([\w-]{1,80}) ?$")


def stamped(text: str, stamp: str) -> str:
    return text.removesuffix("\n") + f"\n<!-- memory-wiki {stamp} -->\n"


def is_stamped(text: str) -> bool:
    return _STAMP.search(text) is not None


@dataclass(frozen=True)
class Link:
    target: str
    heading: str
    line: int  # of the body, from 0


@dataclass
class Note:
    """A page, a daily log, an index or a log."""

    name: str  # its path in the vault, without `.md`
    path: str
    text: str = ""  # without our stamp
    stamp: str = ""  # the revision that we last wrote to it
    fields: dict[str, Any] = field(default_factory=dict)
    body: str = ""
    problem: str = ""  # why it, or its front matter, cannot be read

    @classmethod
    def read(cls, name: str, path: str) -> Note:
        try:
            return cls.parse(name, path, memory.read_text(path, MAX_NOTE_BYTES))
        except memory.Refusal as error:
            return cls(name, path, problem=str(error))
        except OSError as error:
            return cls(name, path, problem=error.strerror or str(error))

    @classmethod
    def parse(cls, name: str, path: str, saved: str) -> Note:
        stamps = _STAMP.findall(saved)
        stamp = stamps[-1] if stamps else ""
        text = _STAMP.sub("", saved)
        try:
            fields, body = memory.parse_front_matter(text)
        except memory.Refusal as error:
            return cls(name, path, text, stamp, body=text, problem=str(error))
        return cls(name, path, text, stamp, {key.lower(): value for key, value in fields.items()}, body)

    @cached_property
    def kind(self) -> str:
        """`page`, `daily`, `index` or `log`."""
        last = self.name.lower().rpartition("/")[2]
        if last in ("index", "log"):
            return last
        return "daily" if self.name.lower().startswith("daily/") else "page"

    @cached_property
    def lines(self) -> list[str]:
        return self.body.split("\n")

    @cached_property
    def prose(self) -> list[str]:
        return prose_lines(self.body)

    @cached_property
    def links(self) -> list[Link]:
        found = []
        for number, line in enumerate(self.prose):
            if "[" not in line:
                continue
            for inner in [*WIKILINK.findall(line), *map(unquote, MARKDOWN_LINK.findall(line))]:
                target, heading, _ = split_link(inner)
                found.append(Link(target, heading, number))
        return found

    @cached_property
    def headings(self) -> list[str]:
        matches = (HEADING.match(line) for line, prose in zip(self.lines, self.prose) if prose.startswith("#"))
        return [found[1].strip(" #") for found in matches if found]

    @cached_property
    def anchors(self) -> set[str]:
        """What may follow `#` in a link to it: its headings and block ids, as slugs."""
        blocks = [name for line in self.prose for name in _BLOCK_ID.findall(line)]
        return {page_slug(anchor) for anchor in self.headings + blocks}

    @cached_property
    def citations(self) -> set[str]:
        return {label for line in self.prose if not line.startswith("[^") for label in CITATION.findall(line)}

    @property
    def title(self) -> str:
        return self.value("title") or next(iter(self.headings), "") or self.name.rpartition("/")[2]

    @property
    def summary(self) -> str:
        return self.value("summary")

    @property
    def category(self) -> str:
        folder = self.name.rpartition("/")[0].rpartition("/")[2]
        return self.value("category").lower() or folder or "notes"

    @property
    def project(self) -> str:
        return self.name.split("/")[1] if self.name.startswith("projects/") else ""

    @property
    def tags(self) -> list[str]:
        return [tag.lstrip("#") for tag in self.values("tags")]

    def value(self, key: str) -> str:
        """A field as one line of text."""
        return memory.one_line(str(self.fields.get(key) or ""))

    def values(self, key: str) -> list[str]:
        """A field that holds a list, which people also write as one text with commas."""
        value = self.fields.get(key) or []
        items = value if isinstance(value, list) else str(value).split(",")
        texts = (str(item).strip() for item in items if item is not None)
        return [text for text in texts if text]

    def line_number(self, body_line: int) -> int:
        """Where a line of the body stands in the file, as an editor counts."""
        return self.text.count("\n", 0, len(self.text) - len(self.body)) + body_line + 1
