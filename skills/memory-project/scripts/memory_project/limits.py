"""How large each file of a pack may be, and how an overlong one is cut to size. Nothing here reads or writes a file."""

from __future__ import annotations

import re
from dataclasses import dataclass

import memory
from memory_project.text import Section, joined, leaves_code_open, paragraphs, sections, split_head, split_signature

CARD, HANDOFF, GOTCHAS, AGENTS = "project-card.md", "handoff.md", "gotchas.md", "AGENTS.md"
DECISION, DIAGRAM, EXTRA = "decisions/ADR-*.md", "diagrams/*.mmd", "a declared file"
COLD_FOLDERS = ("history", "reports", "screenshots", "learning")
_THOUSANDS_MARK = r"[,.'’_\s]"
_NUMBER = rf"(?<![\d.,])(?:\d{{1,3}}(?:{_THOUSANDS_MARK}\d{{3}}){{1,2}}|\d{{1,9}})"


@dataclass(frozen=True)
class Size:
    bytes: int
    lines: int

    @classmethod
    def of(cls, text: str) -> Size:
        lines = text.rstrip("\n").count("\n") + 1 if text.strip() else 0
        return cls(len(text.encode()), lines)

    def holds(self, text: str) -> bool:
        size = Size.of(text)
        return size.bytes <= self.bytes and size.lines <= self.lines

    def __str__(self) -> str:
        return f"{self.bytes:,} bytes, {self.lines} lines"


# A hot file is no larger than what the start block takes of it. A warm one has about 80 bytes for each of its lines.
LIMITS = {
    CARD: Size(memory.HOT_FILE_BYTES, 60),
    HANDOFF: Size(memory.HOT_FILE_BYTES, 120),
    AGENTS: Size(3000, 40),  # of our section in it
    "architecture.md": Size(20_000, 250),
    "runbook.md": Size(12_000, 150),
    GOTCHAS: Size(24_000, 300),
    "diagrams/README.md": Size(5000, 60),
    DIAGRAM: Size(12_000, 150),
    DECISION: Size(6000, 80),
    EXTRA: Size(12_000, 150),
}


def kind_of(name: str) -> str:
    """The row of LIMITS that a file of the pack belongs to."""
    if re.fullmatch(r"(?i)decisions/ADR-\d{1,9}[^/]*\.md", name):
        return DECISION
    if re.fullmatch(r"diagrams/[^/]+\.mmd", name):
        return DIAGRAM
    return name if name in memory.HOT_FILES + memory.WARM_FILES else EXTRA


def tightened(limit: Size, line: str) -> Size:
    """A limit as a line of AGENTS.md lowers it. A line that names several files lowers none."""
    if line.count("`") != 2:
        return limit

    def asked(unit: str) -> list[int]:
        numbers = re.findall(rf"(?i)({_NUMBER})\s*{unit}\b", line)
        return [int(re.sub(_THOUSANDS_MARK, "", number)) for number in numbers]

    return Size(min([limit.bytes, *asked("bytes")]), min([limit.lines, *asked("lines")]))


def without_oldest(gotchas: str, limit: Size) -> tuple[str, str]:
    """The newest gotchas that fit, the very newest in any case; and the others."""
    parts = sections(gotchas)
    first_entry = next((position for position, part in enumerate(parts) if part.is_entry), len(parts))
    title, entries = parts[:first_entry], parts[first_entry:]
    kept = 1
    while kept < len(entries) and limit.holds(joined(title + entries[-kept - 1 :])):
        kept += 1
    return joined(title + entries[-kept:]), joined(entries[:-kept])


def shortened(text: str, limit: Size, pointer: str) -> str:
    """Cut the longest sections first, so that a short `Next steps` outlives a long `Done`. The head always stays."""
    unsigned, signature = split_signature(text)
    head, rest = split_head(unsigned)

    def capped(parts: list[Section], cap: int) -> str:
        openings = joined(Section(part.heading, _opening(part.body, cap)) for part in parts)
        return paragraphs(head, pointer, openings, signature)

    parts = sections(rest)
    if not limit.holds(capped(parts, 0)):  # too many sections to keep a part of each, so the end is cut off
        parts = [Section("", rest)]
    if not limit.holds(capped(parts, 0)):
        raise memory.Refusal(f"not even the title fits in {limit}; shorten it, or raise the limit in {AGENTS}")
    fits, overruns = 0, limit.bytes
    while overruns - fits > 1:
        middle = (fits + overruns) // 2
        if limit.holds(capped(parts, middle)):
            fits = middle
        else:
            overruns = middle
    return capped(parts, fits)


def _opening(body: str, cap: int) -> str:
    """The start of a section, in whole lines where it has any, with no code block left open."""
    text, signature = split_signature(body.lstrip("\n"))
    if len(text.encode()) > cap:
        clipped = memory.clip(text, cap)
        text = clipped.rpartition("\n")[0] or clipped
        if leaves_code_open(text):
            text = re.split(r"(?m)^ *(?:```|~~~)", text)[0].rstrip() or "…"
    return paragraphs(text, signature)
