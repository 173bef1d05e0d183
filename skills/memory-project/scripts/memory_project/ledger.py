"""The pack's record of its drafts. It is committed, so that a line which one person deletes comes back for nobody.

The ledger and the files cannot be written in one step. So the rows that are about to come or go are first saved as
pending, and a pending row counts only if its text is in the pack. That is true however far a killed run got.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import NamedTuple

import memory
from memory_project.drafts import MEMORY, REPOSITORY, Draft
from memory_project.text import split_signature

LEDGER = ".drafts"
HEADER = "# What `memory project` has drafted, as hashes. Commit this file: it keeps deleted drafts from coming back.\n"
ROW = rf"(\w{{12}}) ({REPOSITORY}|{MEMORY}) (\w{{12}}) (\w{{12}})\b"
PENDING = "pending "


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


def parsed(text: str, present: Collection[str]) -> dict[str, Row]:
    """Each row by the digest of a draft's key. `present` has the fingerprints of what stands in the pack."""
    pending = {key: row for key, row in _rows(text, PENDING).items() if row.written in present}
    return {**_rows(text, ""), **pending}


def has_pending(text: str) -> bool:
    return bool(_rows(text, PENDING))


def rendered(rows: dict[str, Row]) -> str:
    return HEADER + _lines(rows, "")


def in_transit(before: dict[str, Row], after: dict[str, Row]) -> str:
    """A ledger that holds for each file, whether or not it has been written yet."""
    staying = {key: row for key, row in before.items() if key in after}
    going = {key: row for key, row in before.items() if key not in after}
    coming = {key: row for key, row in after.items() if row != before.get(key)}
    return rendered(staying) + _lines({**going, **coming}, PENDING)


def _rows(text: str, prefix: str) -> dict[str, Row]:
    """Any other line is passed over, so a merge's conflict markers do no harm."""
    return {key: Row(*fields) for key, *fields in re.findall(f"(?m)^{prefix}{ROW}", text)}


def _lines(rows: dict[str, Row], prefix: str) -> str:
    return "".join(f"{prefix}{key} {' '.join(rows[key])}\n" for key in sorted(rows))
