"""The base of sync's three-way merge: what each file was when this machine last agreed with the remote.

A base that lags behind would make one change look like two, and count it twice. So whatever a round is about to do is
recorded first, in a way that lets the next round tell whether it happened.
"""

from __future__ import annotations

import json
import os
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from memory_pool.home import FORMAT, SYNC

import memory

BASE = "base"
IF_PUSHED = "base-if-pushed"  # becomes the base once its commit is in the remote


class Version(NamedTuple):
    name: str  # in the remote
    blob: str  # its text's id in git
    stamp: str = ""  # of the file here while it has that text, which spares reading it again
    edition: str | None = None  # the id of the page that this machine has compiled instead; empty if it makes none


class Arrival(NamedTuple):
    """A remote file that is about to be taken in. It has been, if the file here has the id `written`."""

    name: str
    blob: str
    written: str


@dataclass
class Base:
    """Files are keyed by their path here."""

    commit: str = ""
    files: dict[str, Version] = field(default_factory=dict)
    arriving: dict[str, Arrival] = field(default_factory=dict)
    unsettled: list[str] = field(default_factory=list)  # new lessons, not yet compared with those that were here
    purging: bool = False  # an erasure has arrived, and the caches here may still hold its words

    def save(self, name: str = BASE) -> None:
        saved = {
            "format": FORMAT,
            "commit": self.commit,
            "files": {path: version._asdict() for path, version in self.files.items()},
            "arriving": {path: arrival._asdict() for path, arrival in self.arriving.items()},
            "unsettled": self.unsettled,
            "purging": self.purging,
        }
        memory.write_file(SYNC.state(name), json.dumps(saved) + "\n")


def load(history: Collection[str]) -> Base:
    """The base for a remote with these commits. Without one nothing counts as deleted, so any doubt gives none."""
    if _read(IF_PUSHED).commit in history:
        confirm_push()
    memory.remove_file(SYNC.state(IF_PUSHED))
    base = _read(BASE)
    return base if base.commit in history else Base()


def confirm_push() -> None:
    os.replace(SYNC.state(IF_PUSHED), SYNC.state(BASE))


def discard() -> None:
    for name in (IF_PUSHED, BASE):
        memory.remove_file(SYNC.state(name))


def _read(name: str) -> Base:
    try:
        with open(SYNC.state(name), "rb") as file:
            saved = json.load(file)
        files = {path: Version(**row) for path, row in saved["files"].items()}
        arriving = {path: Arrival(**row) for path, row in saved["arriving"].items()}
        base = Base(str(saved["commit"]), files, arriving, list(saved["unsettled"]), bool(saved.get("purging")))
        return base if saved["format"] == FORMAT else Base()
    except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
        return Base()
