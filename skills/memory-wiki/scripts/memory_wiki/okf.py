"""A vault as a bundle in the Open Knowledge Format, version 0.2."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import memory
from memory_wiki.facts import FACT_ID, Fact
from memory_wiki.knowledge import Knowledge
from memory_wiki.note import CATEGORIES, Note
from memory_wiki.passages import objects
from memory_wiki.text import MARKER, WIKILINK, inline, page_slug, provenance_of, split_link
from memory_wiki.vault import Vault

_TYPES = {
    "concepts": "Concept",
    "entities": "Entity",
    "skills": "How-to",
    "references": "Reference",
    "qa": "Question",
    "connections": "Connection",
    "daily": "Daily Log",
}
_LINK_OR_MARKER = re.compile(f"{WIKILINK.pattern}|{MARKER.pattern}")


def bundle(vault: Vault, known: Knowledge) -> dict[str, str]:
    """Each file's text, by its name."""
    concepts = _Concepts(vault, known)
    files = {f"{name}.md": concepts.render(note) for name, note in concepts.notes.items()}
    return {**files, "index.md": _index(concepts.notes.values()), "log.md": _log(concepts.notes.values())}


def _address(name: str) -> str:
    return quote(f"/{name}.md")


def _entry(note: Note) -> str:
    return f"[{inline(note.title)}]({_address(note.name)})"


def _type(note: Note) -> str:
    return note.value("type") or _TYPES.get(note.category, note.category.capitalize())


def _time(note: Note, *keys: str) -> str:
    """The first of some fields that holds a time, else the day in a daily log's name, else the file's time."""
    for value in [*map(note.value, keys), note.name.removeprefix("daily/")[:10]]:
        with suppress(memory.Refusal):
            return memory.parse_time(value)
    return memory.now(os.path.getmtime(note.path))


def _updated(note: Note) -> str:
    return _time(note, "updated", "filed", "created")


def _index(notes: Iterable[Note]) -> str:
    sections = defaultdict(list)
    for note in notes:
        summary = f" - {inline(note.summary)}" if note.summary else ""
        sections[CATEGORIES.get(note.category, _type(note))].append(f"* {_entry(note)}{summary}\n")
    body = "\n".join(f"# {inline(heading)}\n\n{''.join(lines)}" for heading, lines in sections.items())
    return memory.render_front_matter({"okf_version": "0.2"}, body)


def _log(notes: Iterable[Note]) -> str:
    days = defaultdict(list)
    for note in notes:
        if note.kind == "page":
            created, updated = _time(note, "created")[:10], _updated(note)[:10]
            days[created].append(f"* **Creation**: {_entry(note)}\n")
            if updated != created:
                days[updated].append(f"* **Update**: {_entry(note)}\n")
    return "# Log\n" + "".join(f"\n## {day}\n\n{''.join(days[day])}" for day in sorted(days, reverse=True))


def _status(note: Note, shares: Mapping[str, float]) -> str:
    stated = note.value("status").lower()
    if stated in ("draft", "stable", "deprecated"):
        return stated
    return "draft" if shares["ambiguous"] else "stable"


def _reviews(note: Note) -> list[dict[str, str]]:
    """What a person wrote under `verified`: one review, or a list of them."""
    given = note.fields.get("verified")
    reviews = []
    for row in objects(given if isinstance(given, list) else [given]):
        if row.get("by"):
            with suppress(memory.Refusal):
                reviews.append({"by": str(row["by"]), "at": memory.parse_time(row.get("at"))})
    return reviews


class _Concepts:
    """The pages and daily logs, each of which the format calls a concept."""

    def __init__(self, vault: Vault, known: Knowledge) -> None:
        self.vault = vault
        self.facts = {fact.id: fact for fact in known.facts}
        self.notes = {name: note for name, note in sorted(vault.notes.items()) if _is_concept(note)}
        self.lifetime = memory.setting("wiki.stale_days") * memory.DAY

    def render(self, note: Note) -> str:
        lines = [self._line(note, line, prose) for line, prose in zip(note.lines, note.prose)]
        return memory.render_front_matter(self._fields(note), "\n".join(lines))

    def _fields(self, note: Note) -> dict[str, Any]:
        is_ours, updated = self.vault.revision(note) is not None, _updated(note)
        labels = [label for label in note.citations if FACT_ID.fullmatch(label)]
        cited = [self.facts[label] for label in labels if label in self.facts]
        expiries = [fact.lesson.expires for fact in cited if fact.lesson and fact.lesson.expires]
        shares, reviews = provenance_of(note.prose), _reviews(note)
        rests_on_facts = 0 < len(labels) == len(cited) and shares["extracted"] == 1
        if is_ours and rests_on_facts and not self.vault.is_edited(note):
            reviews.append({"by": "process:memory-wiki-citations", "at": memory.now()})
        producer = f"memory-wiki/{memory.__version__}" if is_ours else "process:vault-import"
        fields = {
            "type": _type(note),
            "title": note.title,
            "description": note.summary,
            "tags": note.tags,
            "sources": [self._source(note, text) for text in note.values("sources") + note.values("consulted")],
            "generated": {"by": producer, "at": updated},
            "verified": reviews,
            "status": _status(note, shares),
            "stale_after": min([memory.now(memory.seconds(updated) + self.lifetime), *expiries]),
        }
        return {name: value for name, value in fields.items() if value}

    def _source(self, note: Note, text: str) -> dict[str, str]:
        if text in self.facts:
            return _fact_source(self.facts[text])
        name = self.vault.resolve(text.strip("[]'"), note)
        return {"id": page_slug(text), "resource": _address(name) if name in self.notes else text}

    def _line(self, note: Note, line: str, prose: str) -> str:
        """A line with ordinary Markdown for the wikilinks and markers outside its code."""
        parts, done = [], 0
        for found in _LINK_OR_MARKER.finditer(prose):
            inner, marker = found.groups()
            before = line[done : found.start()]
            if inner:
                parts += [before.removesuffix("!"), self._link(note, inner)]  # an embedded page becomes a link
            else:
                parts += [before, "" if marker == "extracted" else f"*({marker})*"]
            done = found.end()
        return "".join(parts) + line[done:]

    def _link(self, note: Note, inner: str) -> str:
        target, heading, label = split_link(inner)
        other = self.notes.get(self.vault.resolve(target, note))
        if not other:
            return inline(label or target)
        anchor = f"#{quote(page_slug(heading))}" if heading else ""
        return f"[{inline(label or other.title)}]({_address(other.name)}{anchor})"


def _is_concept(note: Note) -> bool:
    return note.kind in ("page", "daily") and bool(note.text)


def _fact_source(fact: Fact) -> dict[str, str]:
    if fact.kind in ("document", "chat"):
        resource, title = fact.source, fact.title
    else:
        resource, title = "memory:" + fact.id.replace("-", "/"), fact.origin
    return {"id": fact.id, "resource": resource, "title": title, "last_modified": fact.at}
