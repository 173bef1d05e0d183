"""What a vault holds, and how far it is behind the memory."""

from __future__ import annotations

from dataclasses import dataclass

from memory_wiki.archive import archives
from memory_wiki.changes import Changes
from memory_wiki.knowledge import Knowledge
from memory_wiki.manifest import read_manifest, source_rows
from memory_wiki.scope import Scope
from memory_wiki.vault import Vault

HUBS = 5  # as many as fit on a line or two


@dataclass
class Status:
    vault: str
    pages: int
    compiled: int
    edited: list[str]
    daily_logs: int
    sources: dict[str, str]  # each as new, modified, touched, unchanged or deleted
    pending: int  # files that a compile would change
    awaiting_prose: int
    hubs: list[str]
    archives: list[str]


def status_of(vault: Vault, known: Knowledge, scope: Scope) -> Status:
    """What waits for a compile is counted in the whole vault, which is compiled as one."""
    changes, shown = Changes(vault, known), scope.view(vault)
    return Status(
        vault=vault.root,
        pages=len(shown.pages),
        compiled=sum(note.kind == "page" for note in shown.compiled().values()),
        edited=[name for name in vault.edited() if name in shown.notes],
        daily_logs=len(shown.of_kind("daily")),
        sources={name: state for name, state in _sources(changes).items() if scope.has_source(name, known)},
        pending=len(changes.created + changes.updated + changes.removed),
        awaiting_prose=len(changes.awaiting_prose()),
        hubs=[name for name, _ in shown.inbound().most_common(HUBS)],
        archives=archives(vault),
    )


def _sources(changes: Changes) -> dict[str, str]:
    """An ingested file is compared with our copy of it, and any other source with the manifest."""
    before = read_manifest(changes.vault).our_sources()
    sources = dict.fromkeys(before, "deleted")
    for name, row in source_rows(changes.plan, changes.names).items():
        if name not in before:
            sources[name] = "new"
        elif before[name].get("content_hash") != row["content_hash"]:
            sources[name] = "modified"
        else:
            sources[name] = "unchanged"
    return {**sources, **{path: file.change() for path, file in changes.known.files.items()}}
