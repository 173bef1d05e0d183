"""The stores of komi-learn and of compounding-intelligence."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import memory
from memory_import import notes
from memory_import.notes import Found, Note, Skipped

KOMI_HOSTS = ("claude", "codex")
KOMI_SCHEMA = "komi.learning/1"
KOMI_CONFIDENCE = 0.3  # what komi-learn gives a learning that has none
KOMI_FILES = ("USER.md", "USER.local.md", "MEMORY.md", "MEMORY.local.md")
KOMI_KINDS = {  # by type or by category; the first that fits
    "identity": "preference",
    "preference": "preference",
    "formatting-style": "preference",
    "pitfall": "pitfall",
    "procedural": "procedure",
}


def komi(path: str) -> Iterator[Found]:
    """`path` is a komi folder; by default, each host's and this project's."""
    if path:
        yield from _komi_store(path, boundary=path)
        return
    own = [memory.HOSTS[host].folder("komi") for host in KOMI_HOSTS]
    for root in own:
        yield from _komi_store(root, boundary=root)
    project = memory.find_project().root
    for host in KOMI_HOSTS:
        root = os.path.join(project, f".{host}", "komi")
        if not any(memory.inside(root, other) for other in own):  # as it is when the home is the project
            yield from map(_confined, _komi_store(root, boundary=project))


def _confined(found: Found) -> Found:
    """Whoever has committed a store has no say over other projects, or over what is pinned."""
    if isinstance(found, Skipped):
        return found
    return replace(found, fields={**found.fields, "scope": "project", "pinned": False})


def _komi_store(root: str, boundary: str) -> Iterator[Found]:
    """A learning that is in two files counts as the later file has it."""
    paths = [os.path.join(root, name) for name in KOMI_FILES]
    for name in ("skills", "skills.local"):
        paths += [os.path.join(folder, "SKILL.md") for folder in memory.list_folder(os.path.join(root, name))]
    paths.sort(key=lambda path: os.path.getmtime(path) if os.path.exists(path) else 0)
    by_id: dict[str, Note] = {}
    for number, found in enumerate(notes.from_each(paths, boundary, _komi_file)):
        if isinstance(found, Skipped):
            yield found
            continue
        tags = notes.tags_of(found.fields["tags"], private=".local" in os.path.relpath(found.source, root))
        by_id[str(found.fields["ref"] or number)] = replace(found, fields={**found.fields, "tags": tags})
    yield from by_id.values()
    for draft in memory.list_folder(os.path.join(root, "queue"), ".json"):
        yield Skipped(draft, "it is a draft for komi's pool, not a learning of its own")


def _komi_file(path: str) -> Iterator[Found]:
    """Only an entry's `komi` block counts. Its JSON has no line that is a fence, whatever the body holds."""
    text = memory.read_text(path)
    blocks = [piece.partition("\n```")[0] for piece in re.split(r"(?m)^```komi[ \t]*\n", text)[1:]]
    for number, block in enumerate(blocks, 1):
        try:
            yield _komi_note(path, notes.lowered(memory.parse_json(block, "it")))
        except memory.Refusal as error:
            yield Skipped(f"{path}, entry {number}", str(error))
    entries = re.findall(r"(?m)^<!-- komi:", text)
    if len(entries) > len(blocks) or (text.strip() and not blocks):
        yield Skipped(path, "it has text with no `komi` block; `import --from markdown` reads such text")


def _komi_note(path: str, record: dict[str, Any]) -> Note:
    if record.get("schema", KOMI_SCHEMA) != KOMI_SCHEMA:
        raise memory.Refusal(f"its schema is not {KOMI_SCHEMA}")
    if notes.lowered(record.get("provenance")).get("origin") == "pool":
        raise memory.Refusal("it came from a pool; the `pool` skill receives those, and checks their signatures")
    lifecycle = notes.lowered(record.get("lifecycle"))
    traits = {notes.word(record.get("type")), notes.word(record.get("category"))}
    private = notes.word(record.get("visibility")) == "private" or notes.is_yes(record.get("confidential"))
    fields = {
        "title": record.get("title"),
        "body": record.get("body"),
        "kind": next((kind for trait, kind in KOMI_KINDS.items() if trait in traits), "fact"),
        "scope": "project" if notes.word(record.get("scope")) == "project" else "personal",
        "confidence": record.get("confidence", KOMI_CONFIDENCE),
        "tags": notes.tags_of(record.get("tags"), private=private),
        "keywords": [record.get("trigger")],
        "state": lifecycle.get("state"),
        "pinned": lifecycle.get("pinned"),
        "created": lifecycle.get("created_at"),
        "updated": lifecycle.get("updated_at"),
        "ref": record.get("id"),
    }
    return Note(path, fields)


def compounding(path: str) -> Iterator[Found]:
    """`path` is index.json, or a folder above it; by default this project's."""
    root = path or memory.find_project().root
    places = [root, os.path.join(root, "index.json"), os.path.join(root, "knowledge", "index.json")]
    index = next((place for place in places if os.path.isfile(place) and memory.inside(place, root)), "")
    if not index:
        return
    document = memory.parse_json(memory.read_text(index), index)
    facts = notes.lowered(document).get("facts")
    if not isinstance(facts, list):
        raise memory.Refusal(f"{index} has no list of `facts`; name compounding-intelligence's knowledge/index.json")
    folders = {project.name.lower(): project.root for project in [*memory.all_projects(), memory.find_project()]}
    for number, fact in enumerate(facts, 1):
        yield _compounding_note(f"{index}, fact {number}", notes.lowered(fact), folders)


def _compounding_note(source: str, fact: dict[str, Any], folders: dict[str, str]) -> Note:
    """Either documented shape: one has `domain`, an id and dates, the other `repo` and `migrated_at`."""
    category = notes.word(fact.get("category"))
    domain = notes.word(fact.get("domain") or fact.get("repo"))
    kind = "procedure" if category == "pattern" else re.sub(r"[_ ]", "-", category)
    fields = {
        "body": fact.get("fact"),
        "kind": kind if kind in memory.KINDS else "fact",
        "scope": "personal" if domain == "global" else "project",
        "confidence": fact.get("confidence"),
        "tags": notes.tags_of(fact.get("tags")),
        "created": fact.get("first_seen") or fact.get("migrated_at"),
        "updated": fact.get("last_confirmed"),
        "expires": fact.get("expires"),
        "ref": fact.get("id"),
    }
    if domain in ("", "global") or domain in folders:
        return Note(source, fields, folders.get(domain, "."))
    return Note(source, fields, homeless=f"it is about {memory.clip(domain, 60)!r}, which is no project known here")
