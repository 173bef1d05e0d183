"""What recall gave to agents, and when. The ledger holds only ids, so the words are looked up again."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Mapping, Sequence

import memory
from memory import Project

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Json = dict[str, Any]
    Placed = tuple[str, str]  # a project's key and an id

MAX_INJECTIONS = 10_000  # the latest; a start block alone has a dozen items
MAX_EXCERPT_BYTES = 600
PLACE = ("at", "session", "host", "project", "moment")
FINDINGS = ("journal", "commit")
GIVEN_ROLES = ("person", "agent", "outcome")  # a finding's other turns are only matched against


def injections_in(projects: Sequence[Project], lesson_keys: Mapping[Placed, str]) -> tuple[list[Json], int]:
    """The latest first, and how many older ones are left off."""
    wanted = {project.key for project in projects}
    lines = (line for line in memory.read_ledger(events=["inject"]) if _is_whole(line) and line["project"] in wanted)
    latest = deque(enumerate(lines, 1), MAX_INJECTIONS)
    given = {(line["project"], x["id"]) for _, line in latest for x in line["items"] if x["type"] in FINDINGS}
    excerpts = _excerpts(projects, given)
    rows = []
    for number, line in reversed(latest):
        items = [_item(item, line["project"], lesson_keys, excerpts) for item in line["items"]]
        rows.append({**{name: line[name] for name in PLACE}, "key": str(number), "items": items})
    return rows, latest[0][0] - 1 if latest else 0


def _is_whole(line: Json) -> bool:
    try:
        memory.seconds(line["at"])
        texts = [*(line[name] for name in PLACE), *(item[name] for item in line["items"] for name in ("id", "type"))]
    except (KeyError, TypeError, ValueError):
        return False
    return all(isinstance(text, str) for text in texts)


def _item(item: Json, project: str, lesson_keys: Mapping[Placed, str], excerpts: Mapping[Placed, Json]) -> Json:
    known = item["id"]
    shown = {"type": item["type"], "reason": str(item.get("reason") or "")}
    if item["type"] == "lesson":
        return {**shown, "lesson": lesson_keys.get((project, known)) or lesson_keys.get(("", known))}
    return {**shown, **excerpts.get((project, known), {})}


def _excerpts(projects: Sequence[Project], given: Collection[Placed]) -> dict[Placed, Json]:
    """The findings that excerpts were cut from. One whose journal has expired is left out."""
    excerpts = {}
    for project in projects:
        store = memory.Store(project)
        for known in (known for key, known in given if key == project.key):
            if finding := store.finding(known):
                said = [turn.text for turn in finding.turns if turn.role in GIVEN_ROLES]
                text = memory.clip("\n".join(said) or finding.text or finding.title, MAX_EXCERPT_BYTES)
                session = finding.ref if finding.type == "journal" else None
                excerpts[project.key, known] = {"id": memory.short_id(known), "text": text, "session": session}
        store.close()
    return excerpts
