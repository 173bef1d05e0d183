"""The pack's record of its drafts. It is committed, so that a line which one person deletes comes back for nobody."""

from __future__ import annotations

import re
from typing import NamedTuple

import memory
from memory_project.drafts import MEMORY, REPOSITORY, Draft
from memory_project.text import split_signature

LEDGER = ".drafts"
HEADER = "# What `memory project` has drafted, as hashes. Commit this file: it keeps deleted drafts from coming back.\n"
ROW = rf"(?m)^(\w{{12}}) ({REPOSITORY}|{MEMORY}) (\w{{12}}) (\w{{12}})\b"  # so a merge's conflict markers do no harm


class Row(NamedTuple):
    origin: str
    gist: str  # of what the draft says, without the counts and dates of its source
    written: str  # of the text that went into the file


def digest(text: str) -> str:
    return memory.sha256(text)[:12]


def fingerprint(piece: str) -> str:
    """The same while a text has the same words, whoever has signed it and whichever bullet it has."""
    return digest(memory.one_line(split_signature(piece)[0]).lstrip("-*+ "))


def gist_of(draft: Draft) -> str:
    return digest(f"{draft.origin} {draft.heading} {draft.text}")


def parsed(text: str) -> dict[str, Row]:
    """Each row by the digest of a draft's key."""
    return {key: Row(*fields) for key, *fields in re.findall(ROW, text)}


def rendered(rows: dict[str, Row]) -> str:
    return HEADER + "".join(f"{key} {' '.join(rows[key])}\n" for key in sorted(rows))
