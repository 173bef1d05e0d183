"""What has been ingested, kept in the home as scrubbed passages. Pages cite this copy, so they outlast the file."""

from __future__ import annotations

import os
from dataclasses import asdict, dataclass

import memory
from memory_wiki.files import file_hash
from memory_wiki.state import MAX_RECORD_BYTES, VERSION, check_version, state_path
from memory_wiki.text import digest


@dataclass
class Passage:
    title: str  # of the document, the conversation or the commit
    heading: str  # the section, or who spoke; a commit's hash
    text: str
    at: str


@dataclass
class Source:
    path: str  # with `~` for the home folder; for commits, `git:` and the project's key
    type: str  # document, chat or commits
    project: str
    content_hash: str  # for commits, the last one that was synced
    size: int
    modified: str
    passages: list[Passage]

    def save(self) -> None:
        memory.write_json(_copy_of(self.path), {"version": VERSION, **asdict(self)})

    def remove(self) -> None:
        memory.remove_file(_copy_of(self.path))

    def change(self) -> str:
        """How its file compares with the copy: unchanged, touched, modified or deleted."""
        path = os.path.expanduser(self.path)
        if not os.path.isfile(path):
            return "deleted"
        if os.path.getsize(path) != self.size or file_hash(path) != self.content_hash:
            return "modified"
        return "unchanged" if memory.now(os.path.getmtime(path)) == self.modified else "touched"


def _copy_of(path: str) -> str:
    return state_path("sources", digest(path, length=24) + ".json")


def _load(file: str) -> Source:
    saved = memory.parse_json(memory.read_text(file, MAX_RECORD_BYTES), file)
    try:
        check_version(saved, file)
        saved.pop("version", None)
        return Source(**{**saved, "passages": [Passage(**row) for row in saved["passages"]]})
    except (KeyError, TypeError, AttributeError):
        raise memory.Refusal(f"{file} is damaged; delete it, and ingest its source again") from None


def stored_source(path: str) -> Source | None:
    return _load(_copy_of(path)) if os.path.exists(_copy_of(path)) else None


def stored_sources() -> list[Source]:
    return sorted(map(_load, memory.list_folder(state_path("sources"), ".json")), key=lambda source: source.path)
