"""What the wiki keeps in the memory's home between two runs, and the lock under which it writes."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import memory
from memory_wiki.files import write_changed
from memory_wiki.text import digest

VERSION = 1  # of the book, the state, the stored sources and an export's receipt
MAX_RECORD_BYTES = 500_000_000  # of any of those, and of the manifest: far above the largest vault that compiles
LOCK_SECONDS = 600  # a compile of a very large vault; no model is called while the lock is held


def check_version(saved: Mapping[str, Any], path: str) -> None:
    if saved.get("version", VERSION) != VERSION:
        raise memory.Refusal(f"{path} was written by a newer version; upgrade memory.py")


def state_path(*parts: str) -> str:
    return os.path.join(memory.skill_home("wiki"), *parts)


def forgotten_mark() -> str:
    """Changes whenever a lesson is erased."""
    return digest(*sorted(memory.forgotten_ids()))


@dataclass(frozen=True)
class State:
    vaults: list[str] = field(default_factory=list)  # every one that was ever compiled, for an erasure to reach
    exports: list[str] = field(default_factory=list)  # and every folder that was exported to
    forgotten: str = ""  # the `forgotten_mark` of the last compile; empty while an erasure is owed
    journals: dict[str, int] = field(default_factory=dict)  # the size of each at the last compile
    without_commits: list[str] = field(default_factory=list)  # the projects whose commits were taken out
    maintained: str = ""  # the local day of the worker's last compile

    def erased_since(self) -> bool:
        """Whether a lesson or a source has been erased since, or a journal has been erased, cut or has expired."""
        for name, size in self.journals.items():
            path = memory.home(name)
            if not os.path.exists(path) or os.path.getsize(path) < size:
                return True
        return self.forgotten != forgotten_mark()


def read_state() -> State:
    path = state_path("state.json")
    saved = memory.read_state(path)
    check_version(saved, path)
    return State(**{name: saved[name] for name in vars(State()) if name in saved})


def update_state(**changes: Any) -> None:
    saved = {**asdict(replace(read_state(), **changes)), "version": VERSION}
    write_changed(state_path("state.json"), json.dumps(saved, indent=2, sort_keys=True) + "\n")


@contextmanager
def locked() -> Iterator[None]:
    memory.prepare_home()
    with memory.lock(memory.home("locks", "wiki"), LOCK_SECONDS):
        yield
