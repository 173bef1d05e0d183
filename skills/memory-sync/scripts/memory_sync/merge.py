"""One file that two machines have both changed. The result never holds conflict markers, and drops nobody's words."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Mapping
from typing import Any

from memory_pool.home import SYNC

import memory
from memory_sync.layout import is_lesson
from memory_sync.text import front_matter
from memory_sync.wiki import stamp_of, stamped, unstamped

COUNTERS = ("helped", "failed")
MAX_QUOTES = 12  # as the store keeps them: the first and the latest
MAX_LIST = 200  # the most that a lesson's list may hold


def merge(name: str, base: str, ours: str, theirs: str) -> str | None:
    """Both sides' changes in one text, or None when they changed the same words and both versions must be kept."""
    if stamp_of(ours) or stamp_of(theirs):
        return _merge_compiled(base, ours, theirs)
    if _is_log(name):
        return _merge_lines(base, ours, theirs, union=True)
    return _merge_page(base, ours, theirs, union=False)


def conflict_copy(name: str, text: str) -> tuple[str, str]:
    """The file name and text that keep one side's version beside the other's. A lesson becomes one of its own."""
    stem = os.path.splitext(name.rpartition("/")[2])[0]
    copy = f"{stem}-conflict-{memory.sha256(text)[:6]}.md"
    fields, _ = front_matter(text)
    if is_lesson(name) and fields:
        return copy, memory.update_front_matter(text, {"id": None, "former_ids": None})
    return copy, text


def _is_log(name: str) -> bool:
    """Files that are lists of entries, in which both machines' lines belong."""
    return bool(re.match(r"projects/[^/]+/journal/|wiki/(?:daily/|(?:.*/)?(?:index|log)\.md$)", name))


def _merge_compiled(base: str, ours: str, theirs: str) -> str | None:
    """Keeps both sides' lines, since a copy of a compiled page would never be updated again, and the newer stamp."""
    merged = _merge_page(unstamped(base), unstamped(ours), unstamped(theirs), union=True)
    if merged is None:
        return None
    newer, older = (theirs, ours) if stamp_of(ours) == stamp_of(base) else (ours, theirs)
    return stamped(merged, stamp_of(newer) or stamp_of(older))


def _merge_page(base: str, ours: str, theirs: str, union: bool) -> str | None:
    base_fields, base_body = front_matter(base)
    our_fields, our_body = front_matter(ours)
    their_fields, their_body = front_matter(theirs)
    if not our_fields or not their_fields:
        return _merge_lines(base, ours, theirs, union)
    body = _merge_lines(base_body, our_body, their_body, union)
    new_titles = {str(our_fields.get("title")), str(their_fields.get("title"))} - {str(base_fields.get("title"))}
    if body is None or len(new_titles) > 1:
        return None
    fields = _merge_fields(base_fields, our_fields, their_fields)
    changes = {key: value for key, value in fields.items() if value != our_fields.get(key)}
    return memory.update_front_matter(ours, changes).removesuffix(our_body) + body


def _merge_lines(base: str, ours: str, theirs: str, union: bool) -> str | None:
    """With `union`, lines that both sides have changed are all kept. Without it they are a conflict."""
    if theirs in (base, ours):
        return ours
    if _trimmed(ours) in (_trimmed(base), _trimmed(theirs)):
        return theirs
    if _trimmed(theirs) == _trimmed(base):
        return ours
    options = ["--union"] if union else []
    with tempfile.TemporaryDirectory(dir=SYNC.cache()) as folder:
        for side, text in {"ours": ours, "base": base, "theirs": theirs}.items():
            ended = text.rstrip("\n") + "\n" if text else ""  # or a lost last line end would be a change to that line
            memory.write_file(os.path.join(folder, side), ended, durable=False)
        ran = memory.run_program(["git", "merge-file", "--stdout", *options, "ours", "base", "theirs"], cwd=folder)
    if ran.status < 0:  # which says nothing about the texts
        raise memory.Failure("git was killed while it merged a file; run `sync` again")
    return None if ran.status else ran.out


def _trimmed(text: str) -> list[str]:
    """A text's lines without the blanks that editors add or strip unasked."""
    return [line.rstrip() for line in text.rstrip().split("\n")]


def _merge_fields(base: Mapping[str, Any], ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> dict[str, Any]:
    """Field by field. Where both sides have set a single value, the side that was touched last wins."""
    later = max(theirs, ours, key=_last_touched)
    merged = {}
    for key in {**ours, **theirs}:
        old, mine, other = base.get(key), ours.get(key), theirs.get(key)
        counts = [old or 0, mine or 0, other or 0]
        if key in COUNTERS and all(isinstance(count, int) for count in counts):
            merged[key] = _merge_counts(*counts) if base else max(counts)  # with no base, they may be the same uses
        elif mine == old:
            merged[key] = other
        elif other in (old, mine):
            merged[key] = mine
        elif isinstance(mine, list) and isinstance(other, list):
            merged[key] = _merge_lists(key, old if isinstance(old, list) else [], mine, other)
        elif key == "created" and mine and other:
            merged[key] = min(str(mine), str(other))
        elif key in ("updated", "retired") and mine and other:
            merged[key] = max(str(mine), str(other))
        else:
            merged[key] = later.get(key)
    return merged


def _last_touched(fields: Mapping[str, Any]) -> str:
    return max(str(fields.get("updated") or ""), str(fields.get("retired") or ""))


def _merge_counts(base: int, ours: int, theirs: int) -> int:
    return max(ours + theirs - base, ours, theirs)


def _merge_lists(key: str, base: list[Any], ours: list[Any], theirs: list[Any]) -> list[Any]:
    kept = [item for item in ours if item in theirs or item not in base]
    kept += [item for item in theirs if item not in ours and item not in base]
    if key != "evidence":
        return kept[:MAX_LIST]
    kept.sort(key=_quoted_at)
    first, rest = kept[:1], kept[1:]
    return first + rest[-(MAX_QUOTES - 1) :]


def _quoted_at(quote: object) -> str:
    return str(quote.get("at") or "") if isinstance(quote, dict) else ""
