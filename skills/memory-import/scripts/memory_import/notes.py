"""What every source gives, and how Markdown is cut into lessons."""

from __future__ import annotations

import os
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Union

import memory

MAX_NOTE_BYTES = 2_000_000  # of one Markdown file; a larger one is a document, not notes
MAX_RULE_CHARACTERS = 300  # a longer note is not a preference for having one rule in it
# Headings that say nothing of the items under them, and so make poor titles. A longer heading says something.
BARE_HEADING = r"(?i)\b(?:memor(?:y|ies)|notes|preferences|knowledge|tips|failures|rules|profile|lessons)\b"
MAX_BARE_HEADING_WORDS = 6
BULLET = r"[-*+•]\s+"
COLOUR_CODE = r"\x1b\[[\d;]*m"
DIVIDER = r" {0,3}(?:-{3,}|\*{3,}|_{3,})"


@dataclass(frozen=True)
class Note:
    """A lesson's fields as a source gives them. `lesson_from` checks them."""

    source: str
    fields: dict[str, Any]
    folder: str = "."  # of the project, for one in project scope
    homeless: str = ""  # why no project is known for it; then only --scope can place it


@dataclass(frozen=True)
class Skipped:
    source: str
    why: str


Found = Union[Note, Skipped]


@dataclass(frozen=True)
class Section:
    """A heading, with the text up to the next one of any level. What comes before the first has level 0."""

    level: int
    heading: str
    text: str

    @property
    def title(self) -> str:
        is_bare = re.search(BARE_HEADING, self.heading) and len(self.heading.split()) <= MAX_BARE_HEADING_WORDS
        return "" if is_bare else self.heading


def from_each(paths: Iterable[str], root: str, read: Callable[[str], Iterable[Found]]) -> Iterator[Found]:
    """Read the files that exist. One that cannot be read, or is a link out of `root`, is named and the rest go on."""
    for path in filter(os.path.lexists, paths):
        if not memory.inside(path, root) or not os.path.isfile(path):
            yield Skipped(path, "it is a link that leads elsewhere, or not a plain file")
            continue
        try:
            yield from list(read(path))  # all of a file, or none of it
        except (memory.Refusal, OSError) as error:
            yield Skipped(path, memory.describe(error).removeprefix(path).lstrip(": "))


def lowered(fields: object) -> dict[str, Any]:
    """A mapping with its names in lower case. Anything else is an empty one."""
    return {str(name).strip().lower(): value for name, value in fields.items()} if isinstance(fields, dict) else {}


def word(value: object) -> str:
    return str(value or "").strip().lower()


def is_yes(value: object) -> bool:
    """In doubt it is, since these flags keep a note private."""
    return word(value) not in ("", "false", "no", "n", "off", "0")


def tags_of(value: object, *, private: bool = False) -> list[Any]:
    tags = value if isinstance(value, list) else str(value or "").split(",")
    return [*tags, "private"] if private else tags


def read_markdown(path: str) -> tuple[dict[str, Any], str]:
    """Front matter and body. The body is scrubbed whole, since a key or a <private> part can span sections."""
    text = memory.read_text(path, MAX_NOTE_BYTES)
    if "\0" in text:
        raise memory.Refusal("it is not text")
    fields, body = memory.parse_front_matter(_as_typed(text))
    return lowered(fields), memory.scrub(body)


def _as_typed(text: str) -> str:
    """Without what pasting brings along unseen: a web page's no-break spaces, a terminal's colours and padding."""
    plain = re.sub(COLOUR_CODE, "", text).replace("\N{NO-BREAK SPACE}", " ")
    return "\n".join(line.rstrip() for line in plain.split("\n"))


def sections(text: str) -> list[Section]:
    found = []
    for line, body in memory.sections(text, 6):
        marks, _, heading = line.partition(" ")
        found.append(Section(len(marks), heading.strip(), body))
    return found


def bullets(text: str) -> list[str]:
    """The items of a text that is one unnumbered list and nothing else. Numbered steps belong together."""
    items: list[list[str]] = []
    for line in textwrap.dedent(text).split("\n"):
        if bullet := re.match(BULLET, f"{line} "):
            items.append([line[bullet.end() :]])
        elif items and (line[:1].isspace() or not line):
            items[-1].append(line.removeprefix("  "))
        elif line.strip():
            return []
    return ["\n".join(lines) for lines in items]


def split(path: str, parts: Iterable[Section], **fields: Any) -> Iterator[Note]:
    """A note for each item of a list, and for each other section."""
    for part in parts:
        above, _, last_line = part.text.rstrip().rpartition("\n")
        text = above if re.fullmatch(DIVIDER, last_line) else part.text
        for body in bullets(text) or [text]:
            if body.strip():
                yield _note(path, body, title=part.title, **fields)


def whole(path: str, front: dict[str, Any], body: str, **fields: Any) -> Note:
    """A file with front matter is one note. Its fields describe it, and give it no say in where it is recalled."""
    heading = ""
    first_line, _, rest = body.strip().partition("\n")
    if first_line.startswith("# "):
        heading, body = first_line.removeprefix("# "), rest
    kind = word(front.get("kind"))
    own = {
        "title": front.get("title") or heading or front.get("description") or front.get("name"),
        "kind": kind if kind in memory.KINDS else None,
        "tags": tags_of(front.get("tags"), private=is_yes(front.get("private"))),
        "created": front.get("created") or front.get("date"),
        "updated": front.get("updated") or front.get("date") or front.get("created"),
        "expires": front.get("expires"),
    }
    return _note(path, body, **{**own, **fields})


def _note(path: str, body: str, **fields: Any) -> Note:
    """Unless `fields` say otherwise, a note is dated by its file, and is a preference if it reads as a rule."""
    body = body.strip()
    kind = "preference" if len(body) < MAX_RULE_CHARACTERS and memory.standing_rules(body) else "fact"
    defaults = {"body": body, "kind": kind, "updated": memory.now(os.path.getmtime(path)), "ref": path}
    given = {name: value for name, value in fields.items() if value not in (None, "")}
    return Note(path, {**defaults, **given})


def markdown(path: str) -> Iterator[Found]:
    """A file, or the Markdown files below a folder. Hidden folders hold a program's files, not notes."""
    if not os.path.isdir(path):
        yield from from_each([path], path, _markdown_file)
        return
    for file in _visible_files(path):
        if file.lower().endswith((".md", ".markdown")):
            yield from from_each([file], path, _markdown_file)
        else:
            yield Skipped(file, "it is not a Markdown file")


def _visible_files(root: str) -> Iterator[str]:
    """A link to a folder counts as a file, so that it is named as skipped."""
    for parent, folders, names in os.walk(root):
        links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "node_modules")
        yield from (os.path.join(parent, name) for name in sorted(names + links) if not name.startswith("."))


def _markdown_file(path: str) -> Iterable[Note]:
    front, body = read_markdown(path)
    return [whole(path, front, body)] if front else split(path, sections(body))
