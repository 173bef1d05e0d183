"""What a command has made of each journal, kept until the journal changes."""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Callable
from contextlib import suppress

import memory

TYPE_CHECKING = False  # importing typing would cost a tenth of a command's time
if TYPE_CHECKING:
    from typing import Any


def of_each_journal(project: memory.Project, name: str, read: Callable[[str], Any]) -> dict[str, Any]:
    """What `read` gives for each of a project's journals, by path. `name` must change when `read` does."""
    path = os.path.join(memory.skill_cache("history"), project.key, name)
    saved = _load(path)
    fresh = {}
    for journal in memory.list_folder(project.folder("journal"), ".md"):
        stamp = memory.stamp(journal)
        known = saved.get(journal)
        with suppress(FileNotFoundError):  # it has expired or been erased this very moment
            fresh[journal] = known if known and known[0] == stamp else [stamp, read(journal)]
    if fresh != saved:
        _save(path, fresh)
    return {journal: value for journal, (_, value) in fresh.items()}


def _load(path: str) -> dict[str, Any]:
    """The checksum on the first line spares each reader a check of every field."""
    with suppress(OSError, ValueError), open(path, "rb") as file:
        checksum, _, body = file.read().partition(b"\n")
        if int(checksum) == zlib.crc32(body):
            return dict(json.loads(body))
    return {}


def _save(path: str, values: dict[str, Any]) -> None:
    body = json.dumps(values, separators=(",", ":")).encode()
    with suppress(OSError):  # a sandbox makes the home read-only
        memory.write_file(path, b"%d\n%s" % (zlib.crc32(body), body), durable=False)
