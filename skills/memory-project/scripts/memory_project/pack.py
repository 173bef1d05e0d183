"""A repository's docs/ai/ folder: its tiers, its lock, and how a file in it is written within its limit."""

from __future__ import annotations

import os
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

import memory
from memory_project.limits import (
    AGENTS,
    COLD_FOLDERS,
    DECISION,
    DIAGRAM,
    EXTRA,
    GOTCHAS,
    LIMITS,
    Size,
    kind_of,
    shortened,
    tightened,
    without_oldest,
)
from memory_project.text import secret_line, unstamped

LOCK = ".handoff.lock"  # the name under which other tools lock a pack too
MAX_TEXT_BYTES = 1_000_000  # of what is written at once, and of a hot or warm file that is read


@dataclass(frozen=True)
class Saved:
    file: str
    version: str
    bytes: int
    limit: int
    overflow: str | None  # the file in history/ that has what did not fit


def version_of(text: str) -> str:
    """Line ends and a BOM do not count, so every checkout of one commit has one version."""
    return memory.sha256(text)[:12]


def refuse_secrets(text: str, source: str) -> None:
    if line := secret_line(text):
        raise memory.Refusal(f"{source} seems to hold a secret or private text in line {line}; name it, not its value")


class Pack:
    def __init__(self, root: str) -> None:
        self.root = Path(os.path.realpath(root))
        self.folder = self.root / memory.PROJECT_PACK
        if not memory.inside(str(self.folder), root) or ".git" in self.folder.resolve().relative_to(self.root).parts:
            raise memory.Refusal(f"{self.folder} leads out of the work tree; replace the link with a folder")
        declared = memory.declared_tiers(root)
        self._declared_tiers = {name: tier for name, (tier, _) in declared.items()}
        self._declaring_lines = {name: line for name, (_, line) in declared.items()}

    def path(self, name: str) -> str:
        path = self.folder / name
        if ".." in Path(name).parts or os.path.realpath(path) != os.path.join(os.path.realpath(self.folder), name):
            raise memory.Refusal(f"{name} is a link or lies outside {memory.PROJECT_PACK}/; use a file in that folder")
        return str(path)

    def read(self, name: str) -> str:
        """A file's text. A missing file is empty."""
        path = self.path(name)
        return memory.read_text(path, MAX_TEXT_BYTES) if os.path.exists(path) else ""

    def names(self) -> list[str]:
        return [Path(path).relative_to(self.folder).as_posix() for path in memory.walk_files(str(self.folder))]

    def tier(self, name: str) -> str | None:
        """`hot`, `warm` or `cold`, or None for a file that nobody has declared."""
        top, kind = name.partition("/")[0], kind_of(name)
        if name in memory.HOT_FILES:
            return "hot"
        if top in COLD_FOLDERS or (kind == DECISION and memory.is_past_decision(self.read(name))):
            return "cold"
        if kind != EXTRA or top in ("decisions", "diagrams"):
            return "warm"
        declared = self._declared_tiers.get(name) or self._declared_tiers.get(top)
        return "warm" if declared == "hot" else declared  # the start block has no room for a third hot file

    def is_bounded(self, name: str) -> bool:
        return name.endswith((".md", ".mmd")) and self.tier(name) in ("hot", "warm")

    def limit(self, name: str) -> Size:
        kind = kind_of(name)
        return tightened(LIMITS[kind], self._declaring_lines.get(name) or self._declaring_lines.get(kind, ""))

    def section_limit(self) -> Size:
        return tightened(LIMITS[AGENTS], self._declaring_lines.get(AGENTS, ""))

    def locked(self) -> AbstractContextManager[None]:
        return memory.lock(self.path(LOCK))

    def save(self, name: str, text: str) -> Saved:
        """Write a file within its limit. What does not fit is safe in history/ before the file is replaced."""
        refuse_secrets(text, name)
        limit, overflow = self.limit(name), None
        if not limit.holds(text):
            text, moved = _split_overflow(name, text, limit)
            overflow = _overflow_name(name, moved)
            memory.write_file(self.path(overflow), moved.rstrip("\n") + "\n")
        memory.write_file(self.path(name), text)
        return Saved(name, version_of(text), len(text.encode()), limit.bytes, overflow)


def _split_overflow(name: str, text: str, limit: Size) -> tuple[str, str]:
    """What stays of an overlong text, and what goes to history/."""
    if kind_of(name) == DIAGRAM:
        raise memory.Refusal(f"{name} is over its limit of {limit}; split it into two diagrams")
    kept = text
    if name == GOTCHAS:
        kept, oldest = without_oldest(text, limit)
        if oldest.strip() and limit.holds(kept):
            return kept, oldest
    return shortened(kept, limit, f"(Shortened. In full: {_overflow_name(name, text)})"), text


def _overflow_name(name: str, moved: str) -> str:
    """Named by its content, so that a write that is killed and made again leaves one copy."""
    return f"history/{memory.slug(Path(name).stem)}-{memory.now()[:10]}-{version_of(unstamped(moved))[:8]}.md"
