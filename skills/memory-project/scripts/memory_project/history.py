"""The search of a pack's cold files, which the index leaves out so that they are never recalled unasked."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import memory
from memory_project.pack import Pack
from memory_project.text import title_of

EXCERPT_BYTES = 600  # enough to judge a section by; `project read` gives all of it


@dataclass(frozen=True)
class Passage:
    file: str
    section: str
    text: str


def search(pack: Pack, wanted: set[str], most: int) -> list[Passage]:
    """The sections that share the most terms with a query. A rare term counts for more."""
    shared = {part: wanted.intersection(memory.terms(f"{part.section}\n{part.text}")) for part in _passages(pack)}
    found = [passage for passage, terms in shared.items() if terms]
    holders = Counter(term for terms in shared.values() for term in terms)

    def score(passage: Passage) -> float:
        return sum(math.log(1 + len(found) / holders[term]) for term in shared[passage])

    found.sort(key=score, reverse=True)
    return [replace(passage, text=_excerpt(passage.text, wanted)) for passage in found[:most]]


def _passages(pack: Pack) -> Iterator[Passage]:
    for name in pack.names():
        is_the_coachs = name.startswith("learning/")  # it would give answers away
        if name.endswith((".md", ".txt")) and not is_the_coachs and pack.tier(name) in ("cold", None):
            for heading, body in memory.sections(memory.scrub(memory.read_text(pack.path(name)))):
                if body.strip():
                    yield Passage(name, title_of(heading), body.strip())


def _excerpt(text: str, wanted: set[str]) -> str:
    """A short section whole, and a long one from its best line on."""
    if len(text.encode()) <= EXCERPT_BYTES:
        return text
    lines = text.split("\n")
    best = max(lines, key=lambda line: len(wanted.intersection(memory.terms(line))))
    return memory.clip("\n".join(lines[lines.index(best) :]), EXCERPT_BYTES)
