"""Compiled pages, when more than one machine compiles the wiki.

Each machine knows other sessions, so each compiles its own edition of a page. If editions were merged, the machines
would undo or double each other's work for ever. Between two editions, only the lines that a person added are carried.

The stamp and the book are the wiki skill's formats. They are read here so that neither skill needs the other's code,
and a test compiles a real vault to keep the two in step.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from memory_pool.git import blob_id

import memory
from memory_sync.text import front_matter

BOOK = ".memory-wiki.json"  # the wiki's record of what it wrote; only a vault that is compiled here has one
_STAMP = re.compile(r"(?m)^<!-- memory-wiki ([0-9a-f]{12}) -->[ \t]*(?:\n|$)")  # the hash of a page as it was compiled


def is_compiled_here() -> bool:
    return os.path.isfile(os.path.join(memory.wiki_folder(), BOOK))


def stamp_of(text: str) -> str:
    """Empty for a page that was not compiled."""
    stamps = _STAMP.findall(text)
    return stamps[-1] if stamps else ""


def unstamped(text: str) -> str:
    return _STAMP.sub("", text)


def stamped(text: str, stamp: str) -> str:
    return text.removesuffix("\n") + f"\n<!-- memory-wiki {stamp} -->\n"


def is_untouched(text: str) -> bool:
    """Whether a page is just as it was compiled."""
    return stamp_of(text) == memory.sha256(unstamped(text))[:12]


def is_edited(text: str) -> bool:
    """Whether a page was compiled, and a person has changed it since."""
    return bool(stamp_of(text)) and not is_untouched(text)


def own_lines(texts: Iterable[str]) -> dict[str, list[str]]:
    """The hashes of the lines that a person has added to each page that was compiled here, by the page's id in git."""
    edited = [text for text in texts if is_edited(text)]
    compiled = _compiled_lines() if edited else {}
    found = {}
    for text in edited:
        if stamp_of(text) in compiled:
            _, body = front_matter(unstamped(text))
            hashes = {_line_hash(line) for line in body.split("\n")}
            found[blob_id(text)] = sorted(hashes.difference(compiled[stamp_of(text)].split()))
    return found


def with_their_lines(base: str, ours: str, theirs: str, hashes: Collection[str]) -> str:
    """Our edition with the person's new lines from theirs, each after the last line that the two have in common."""
    lines, place = ours.split("\n"), 0
    known = {*lines, *base.split("\n")}
    for line in theirs.split("\n"):
        if line not in known and _line_hash(line) in hashes:
            lines.insert(place, line)
            place += 1
        elif line in lines[place:] and (line or not lines[place]):  # a blank line further down marks no place
            place = lines.index(line, place) + 1
    return "\n".join(lines)


def _line_hash(line: str) -> str:
    return memory.sha256(line.rstrip())[:8]


def _compiled_lines() -> dict[str, str]:
    """The hashes of each compiled page's lines, between spaces, by its stamp."""
    try:
        book = json.loads(Path(memory.wiki_folder(), BOOK).read_bytes())
        return {stamp: str(revision["lines"]) for stamp, revision in book["revisions"].items()}
    except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
        return {}
