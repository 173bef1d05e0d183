"""The ledger's lines as records. docs/measure.md describes each event."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import memory

Json = dict[str, Any]

# What a line must hold to be counted. One that does not was damaged, and is passed over.
_PLACE = {"session": str, "host": str, "project": str}
_CALL = {"call": str, "tokens": int, "cost": (int, float, type(None))}
SHAPES: dict[str, Mapping[str, Any]] = {
    "session": {**_PLACE, "held_out": bool, "holdout": (int, float)},
    "inject": {**_PLACE, "moment": str, "items": list, "bytes": int},
    "hook": {**_PLACE, "ms": (int, float)},
    "guard": _PLACE,
    "credit": {"id": str, "outcome": str},
    "model": _CALL,
    "model_done": _CALL,
}


@dataclass
class Event:
    """Something that happened in a session."""

    at: str
    session: str
    host: str
    project: str


@dataclass
class Start(Event):
    holdout: float  # the share in force
    held_out: bool


@dataclass
class Injection(Event):
    moment: str
    lessons: list[str]  # ids
    bytes: int


@dataclass
class HookRun(Event):
    ms: float


@dataclass
class Upvote:
    at: str
    lesson: str


@dataclass
class ModelCall:
    at: str
    tokens: int
    usd: float | None


@dataclass
class Ledger:
    starts: list[Start] = field(default_factory=list)
    injections: list[Injection] = field(default_factory=list)
    hook_runs: list[HookRun] = field(default_factory=list)
    guarded: list[Event] = field(default_factory=list)
    upvotes: list[Upvote] = field(default_factory=list)
    model_calls: list[ModelCall] = field(default_factory=list)

    def only(self, fits: Callable[[Event], bool]) -> Ledger:
        """Model calls and upvotes belong to no session, so they all stay."""
        return replace(
            self,
            starts=list(filter(fits, self.starts)),
            injections=list(filter(fits, self.injections)),
            hook_runs=list(filter(fits, self.hook_runs)),
            guarded=list(filter(fits, self.guarded)),
        )


def read_ledger(hooks_since: str) -> Ledger:
    """Hook times are most of the ledger, so they are read only from `hooks_since`."""
    rows: dict[str, list[Json]] = defaultdict(list)
    for row in chain(memory.read_ledger("", SHAPES.keys() - {"hook"}), memory.read_ledger(hooks_since, {"hook"})):
        if _is_whole(row):
            rows[row["event"]].append(row)
    # A call that never reported back counts as what was reserved for it, as it does for the daily cap.
    calls = {row["call"]: row for row in rows["model"] + rows["model_done"]}
    return Ledger(
        starts=[Start(*_place(row), row["holdout"], row["held_out"]) for row in rows["session"]],
        injections=[Injection(*_place(row), row["moment"], _lesson_ids(row), row["bytes"]) for row in rows["inject"]],
        hook_runs=[HookRun(*_place(row), row["ms"]) for row in rows["hook"]],
        guarded=[Event(*_place(row)) for row in rows["guard"]],
        upvotes=[Upvote(row["at"], row["id"]) for row in rows["credit"] if row["outcome"] == "up"],
        model_calls=[ModelCall(row["at"], row["tokens"], row.get("cost")) for row in calls.values()],
    )


def _is_whole(row: Json) -> bool:
    try:
        memory.seconds(row["at"])
        return all(isinstance(row.get(name), kind) for name, kind in SHAPES[row["event"]].items())
    except (KeyError, ValueError):
        return False


def _place(row: Json) -> tuple[str, str, str, str]:
    return row["at"], row["session"], row["host"], row["project"]


def _lesson_ids(injection: Json) -> list[str]:
    lessons = [item for item in injection["items"] if isinstance(item, dict) and item.get("type") == "lesson"]
    return [lesson["id"] for lesson in lessons if isinstance(lesson.get("id"), str)]
