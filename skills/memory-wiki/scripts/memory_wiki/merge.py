"""A three-way merge of what was compiled last time, what a person made of it, and what is compiled now.

Of the last compile, the `base`, only a hash of each line is kept, so the book never holds a forgotten lesson's words.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher

import memory
from memory_wiki.text import digest

COMPUTED = ("sources", "provenance", "updated")  # fields that follow from the claims, whoever else has set them
WORDED = (
    "title",
    "summary",
    "question",
    "tags",
    "covers",
    "highlights",
    "purpose",
    "folder",
)  # fields of ours in which `forget --hard` may have blanked a phrase
DISTINCT = 20  # characters from which a line is no fence, heading or blank that a person may have written as well

Unwanted = Callable[[str], bool]  # says of a line that a person wrote whether it has to go all the same


def _line_hash(line: str) -> str:
    return digest(line.rstrip(), length=8)


def line_hashes(text: str) -> list[str]:
    return [_line_hash(line) for line in text.split("\n")]


def merge(base: Sequence[str], current: str, compiled: str, unwanted: Unwanted) -> str:
    """The compiled text with the person's changes."""
    try:
        theirs, their_body = memory.parse_front_matter(current)
    except memory.Refusal:  # broken by hand: lines are all that there is to go by
        return _merge_lines(base, current, compiled, unwanted)
    ours, our_body = memory.parse_front_matter(compiled)
    rule = _line_hash("---")
    body_start = base.index(rule, 1) + 1 if base and base[0] == rule else 0
    body = _merge_lines(base[body_start:], their_body, our_body, unwanted)
    fields = _our_fields(base[:body_start], theirs, ours)
    if not ours and theirs.keys() <= fields.keys():
        return body
    changes = {name: value for name, value in fields.items() if value != theirs.get(name)}
    return memory.update_front_matter(current.removesuffix(their_body), changes) + body


def _our_fields(base: Sequence[str], theirs: Mapping[str, object], ours: Mapping[str, object]) -> dict[str, object]:
    """The fields that the person has not made their own, with None for those that are no longer compiled."""
    fields = {name: value for name, value in ours.items() if name not in theirs or name in COMPUTED}
    for name, value in theirs.items():
        line = memory.render_front_matter({name: value}, "").split("\n")[1]
        is_untouched = _line_hash(line) in base
        is_blanked = name in WORDED and memory.ERASED in str(value)
        if is_untouched or is_blanked or (base and name in COMPUTED):
            fields[name] = ours.get(name)
    return fields


def _lone_lines(hashes: Sequence[str]) -> dict[str, int]:
    counts = Counter(hashes)
    return {line: number for number, line in enumerate(hashes) if counts[line] == 1}


def _anchors(base: Sequence[str], other: Sequence[str]) -> Iterator[tuple[int, int]]:
    """The places of lines that stand once in each text, as far as they are in the same order."""
    in_base, in_other = _lone_lines(base), _lone_lines(other)
    shared = [line for line in in_base if line in in_other]
    for start, _, size in SequenceMatcher(None, shared, sorted(shared, key=in_other.__getitem__)).get_matching_blocks():
        for line in shared[start : start + size]:
            yield in_base[line], in_other[line]


def _differences(base: Sequence[str], other: Sequence[str]) -> Iterator[tuple[str, range, range]]:
    """difflib's opcodes, taken from anchor to anchor, since over a whole text each change costs a pass."""
    left = right = 0
    for next_left, next_right in [*_anchors(base, other), (len(base), len(other))]:
        matcher = SequenceMatcher(None, base[left:next_left], other[right:next_right])
        for change, start, end, first, last in matcher.get_opcodes():
            yield change, range(left + start, left + end), range(right + first, right + last)
        left, right = next_left, next_right


@dataclass
class _Edits:
    """What a person did to the lines of the base."""

    struck: set[str]  # the hashes of lines that are nowhere any more
    removed: set[int] = field(default_factory=set)
    added: dict[int, list[str]] = field(default_factory=lambda: defaultdict(list))  # before the line with this number


def _edits(base: Sequence[str], current: str) -> _Edits:
    lines, hashes = current.split("\n"), line_hashes(current)
    edits = _Edits(struck=set(base) - set(hashes))
    for change, old, new in _differences(base, hashes):
        if change == "equal":
            continue
        added = [lines[number] for number in new]
        if change == "replace" and any(memory.ERASED in line for line in added):  # `forget --hard` did this, not they
            added = [line for line in added if memory.ERASED not in line]
            edits.struck.difference_update(base[number] for number in old)
        else:
            edits.removed.update(old)
        edits.added[old.start] += added
    return edits


def _merge_lines(base: Sequence[str], current: str, compiled: str, unwanted: Unwanted) -> str:
    lines, hashes = compiled.split("\n"), line_hashes(compiled)
    edits, withdrawn = _edits(base, current), set(base) - set(hashes)

    def added_before(number: int) -> list[str]:
        """A line of ours that they only moved still goes when it is withdrawn."""
        return [line for line in edits.added[number] if not _is_among(line, withdrawn) and not unwanted(line)]

    merged = []
    for change, old, new in _differences(base, hashes):
        if change != "equal":
            merged += [lines[number] for number in new if not _is_among(lines[number], edits.struck)]
        for offset, number in enumerate(old):
            merged += added_before(number)
            if change == "equal" and number not in edits.removed:
                merged.append(lines[new[offset]])
    rest = added_before(len(base))
    merged = merged + rest if base else rest + merged  # what was there before our first compile stays on top
    return "\n".join(merged).strip("\n") + "\n"


def closest_base(bases: Mapping[str, Sequence[str]], current: str) -> str:
    """The name of the base from which a text differs least, or nothing if it has no distinct line of any."""
    distances = {}
    for name, base in bases.items():
        hashes = set(base)
        if any(_is_among(line, hashes) for line in current.split("\n")):
            distances[name] = len(hashes.symmetric_difference(line_hashes(current)))
    return min(distances, key=lambda name: distances[name], default="")


def _is_among(line: str, hashes: set[str]) -> bool:
    is_distinct = len(line) >= DISTINCT or "[" in line
    return is_distinct and _line_hash(line) in hashes
