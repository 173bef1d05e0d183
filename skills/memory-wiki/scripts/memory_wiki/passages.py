"""The text of a document or a chat export, as scrubbed passages."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import memory
from memory_wiki.sources import Passage
from memory_wiki.text import HEADING, fenced

MAX_DOCUMENT_CHARS = 4_000_000  # a few hundred pages; more would bury the rest of the wiki
FULL_CHARS = 600  # a passage ends at the next blank line from here on: a point and its reason
LONG_CHARS = 3600  # and at the next line from here on, so that a page's passages fit in a prompt
MAX_TITLE_BYTES = 120
MAX_SPEAKER_BYTES = 40
MAX_WRAPPING = 5  # levels of JSON around a message's text
_LONG_LINE = re.compile(rf"(?m)^.{{{LONG_CHARS},}}")
_OBJECT_LINES = re.compile(r"\s*\{.*\}[ \t]*\n\s*\{")
_UNDERLINE = re.compile(r"(?:={3,}|-{3,})[ \t]*")
_LINE_PART = re.compile(r".{1,1200}(?: |$)|.{1,1200}")

Row = dict[str, Any]  # an object in another program's JSON


@dataclass(frozen=True)
class File:
    path: str
    text: str
    modified: str

    @property
    def title(self) -> str:
        return re.sub(r"[_\s]+", " ", Path(self.path).stem)


def objects(value: object) -> list[Row]:
    """The objects in what should be a JSON list of them."""
    return [row for row in value if isinstance(row, dict)] if isinstance(value, list) else []


def _pieces(text: str) -> list[str]:
    """A text cut between paragraphs where there are any, and never inside a code block."""
    wrapped = _LONG_LINE.sub(lambda line: "\n".join(_LINE_PART.findall(line[0])), text)
    pieces: list[list[str]] = [[]]
    size = 0
    for kind, line in fenced(wrapped.split("\n")):
        limit = LONG_CHARS if line.strip() else FULL_CHARS
        if kind == "text" and size > limit:
            pieces.append([])
            size = 0
        pieces[-1].append(line)
        size += len(line) + 1
    texts = ("\n".join(lines).strip() for lines in pieces)
    return [text for text in texts if text]


def document_passages(file: File) -> Iterator[Passage]:
    if len(file.text) > MAX_DOCUMENT_CHARS:
        raise memory.Refusal(f"{file.path} is longer than the limit of {MAX_DOCUMENT_CHARS:,} characters; split it")
    text = memory.scrub(file.text)
    if file.path.lower().endswith(".rst"):
        text = re.sub(r"(?m)^[~^]{3,}$", "---", text)  # underlines there; in Markdown, tildes open code
    title, sections = _outline(text)
    title = memory.clip(title or memory.scrub(file.title), MAX_TITLE_BYTES)
    for heading, lines in sections:
        if not heading.startswith("Memory Flush"):  # claude-memory-compiler's note of a capture that came to nothing
            for piece in _pieces("\n".join(lines)):
                yield Passage(title, memory.clip(heading, MAX_TITLE_BYTES), piece, file.modified)


def _without_underlines(text: str) -> list[str]:
    """A document's lines, with `#` before each heading that was underlined instead."""
    lines = ["", ""]
    for kind, line in fenced(text.split("\n")):
        above, last = lines[-2:]
        is_underline = kind == "text" and _UNDERLINE.fullmatch(line) and re.match(r" {0,3}\w", last)
        if is_underline and above.strip() in ("", line.strip()):  # a paragraph before a rule is no heading
            marks = "#" if line.startswith("=") else "##"
            lines[-2:] = ["", f"{marks} {last.strip()}"]
        else:
            lines.append(line)
    return lines


def _outline(text: str) -> tuple[str, list[tuple[str, list[str]]]]:
    """A document's title, from its front matter or its first heading, and the lines under each other heading."""
    title = ""
    with suppress(memory.Refusal):  # a rule at the top need not open front matter
        fields, text = memory.parse_front_matter(text)
        title = next((str(value) for key, value in fields.items() if key.lower() == "title" and value), "")
    sections: list[tuple[str, list[str]]] = [("", [])]
    for kind, line in fenced(_without_underlines(text)):
        found = HEADING.match(line) if kind == "text" else None
        if not found:
            sections[-1][1].append(line)
            continue
        heading = found[1].strip(" #")
        if len(sections) == 1 and not line.startswith("##") and title in ("", heading):
            title = heading
        else:
            sections.append((heading, []))
    return title, sections


def chat_passages(file: File) -> Iterator[Passage]:
    """ChatGPT's and Claude's conversations.json, a Slack channel's day, or any list of messages."""
    for talk in _conversations(file):
        title = memory.clip(memory.scrub(str(_first(talk, "title", "name") or file.title)), MAX_TITLE_BYTES)
        for message in _thread(talk) or objects(_first(talk, "chat_messages", "messages")):
            speaker = _words(_first(message, "user_profile", "author", "sender", "role", "user", "from")).strip()
            if speaker.lower() in ("system", "tool"):
                continue
            speaker = memory.clip(memory.scrub(speaker or "someone"), MAX_SPEAKER_BYTES)
            said = _words(_first(message, "text", "content", "message"))
            at = _sent_at(message) or file.modified
            for piece in _pieces(memory.scrub(said[:MAX_DOCUMENT_CHARS])):
                yield Passage(title, speaker, piece, at)


def _parse_json(file: File) -> object:
    """One JSON value, or one object to a line, whichever the file holds. Exporters name both either way."""
    if not _OBJECT_LINES.match(file.text):
        return memory.parse_json(file.text, file.path)
    lines = enumerate(file.text.split("\n"), 1)
    return [memory.parse_json(line, f"line {number} of {file.path}") for number, line in lines if line.strip()]


def _conversations(file: File) -> list[Row]:
    value = _parse_json(file)
    rows = objects(value.get("conversations", [value]) if isinstance(value, dict) else value)
    if any("sessionId" in row or "payload" in row for row in rows[:20]):
        raise memory.Refusal(f"{file.path} is a coding agent's transcript; `distill` reads those")
    return [row for row in rows if row.keys() & {"mapping", "chat_messages", "messages"}] or [{"messages": rows}]


def _first(row: Row, *keys: str) -> object:
    return next((row[key] for key in keys if row.get(key)), "")


def _sent_at(message: Row) -> str:
    try:
        return memory.parse_time(_first(message, "create_time", "created_at", "timestamp", "ts", "date"))
    except memory.Refusal:
        return ""


def _words(value: object, depth: int = 0) -> str:
    """The text of a message or the name of its author, however the exporter wrapped it."""
    if isinstance(value, dict) and depth < MAX_WRAPPING:
        return _words(_first(value, "parts", "text", "content", "role", "real_name", "name"), depth + 1)
    if isinstance(value, list) and depth < MAX_WRAPPING:
        return "\n\n".join(_words(part, depth + 1) for part in value)
    return value if isinstance(value, str) else ""


def _thread(talk: Row) -> list[Row]:
    """ChatGPT keeps a tree of edits and retries. The conversation is the path to its current node."""
    if not isinstance(talk.get("mapping"), dict):
        return []
    nodes = {key: node for key, node in talk["mapping"].items() if isinstance(node, dict)}
    key = str(talk.get("current_node"))
    path: list[Row] = []
    while key in nodes:
        path.append(nodes.pop(key))  # so that a circle of parents ends
        key = str(path[-1].get("parent"))
    return objects([node.get("message") for node in path[::-1] or nodes.values()])
