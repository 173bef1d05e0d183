"""What it means when a file has lost text: damage, which must not spread, or an erasure, which must."""

from __future__ import annotations

import re

import memory
from memory_sync.layout import is_journal, is_lesson
from memory_sync.text import front_matter
from memory_sync.wiki import stamp_of


def damage(name: str, text: str, agreed: str) -> str:
    """Why a text may not replace the one that the machines had `agreed` on, or nothing."""
    kept = text.rstrip("\0\ufffd")  # a crash can leave zeros in the place of what had not reached the disk
    if not kept.strip():
        return "it is empty; copy it back from another machine, or delete it" if agreed.strip() else ""
    if is_lesson(name):
        is_cut, remedy = _is_start_of(kept, agreed), "shorten it with `edit`"
    elif is_journal(name):
        is_cut = _is_start_of(kept, agreed) or _lost_its_end(kept, agreed)
        remedy = "`forget --session` it"
    else:  # people do delete a page's last lines, but their editors end the line before
        is_shorter = _is_start_of(kept, agreed) or bool(stamp_of(agreed) and not stamp_of(kept))
        is_cut = is_shorter and (not kept.endswith("\n") or _lost_front_matter(kept, agreed))
        remedy = "end its last line if you meant that"
    return f"it is cut short; copy it back from another machine, or {remedy}" if is_cut else ""


def _is_start_of(text: str, whole: str) -> bool:
    """After a cut within a character, a file is read as Windows-1252."""
    spellings = (text.encode(), text.encode("cp1252", "ignore"))
    data = whole.encode().rstrip()
    return any(start and data.startswith(start) and start != data for start in spellings)


def _lost_its_end(journal: str, agreed: str) -> bool:
    """A session may have gone on after the cut."""
    headings = re.findall(r"(?m)^## .*", agreed)
    return bool(headings) and headings[0] in journal and headings[-1] not in journal


def _lost_front_matter(text: str, agreed: str) -> bool:
    return bool(front_matter(agreed)[0]) and not front_matter(text)[0]


def shows_erasure(name: str, before: str, after: str) -> bool:
    """Whether a change is one that `forget --hard` or `forget --session` makes to a file that stays."""
    if after.count(memory.ERASED) > before.count(memory.ERASED):
        return True
    if is_journal(name):
        return _has_started_afresh(before, after)
    return is_lesson(name) and not _sessions(before) <= _sessions(after)


def _has_started_afresh(before: str, after: str) -> bool:
    first = re.search(r"(?m)^## .*", before)
    return first is not None and first[0] not in after


def _sessions(lesson: str) -> set[str]:
    """The marks of the sessions that a lesson counts or quotes."""
    fields, body = front_matter(lesson)
    try:
        read = memory.lesson_from({**fields, "body": body})
    except memory.Refusal:
        return set()
    return {*read.seen_in, *(memory.session_mark(quote.session) for quote in read.evidence if quote.session)}
