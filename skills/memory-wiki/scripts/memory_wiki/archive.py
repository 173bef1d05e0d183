"""Snapshots of a vault: starting again from the memory, and going back."""

from __future__ import annotations

import os
import shutil
import time
from dataclasses import replace
from pathlib import Path

import memory
from memory_wiki.book import BOOK
from memory_wiki.compile import Outcome, add_prose, refresh
from memory_wiki.manifest import MANIFEST, read_manifest, write_manifest
from memory_wiki.setup import open_vault
from memory_wiki.state import locked
from memory_wiki.vault import ARCHIVES, UNFINISHED, Vault
from memory_wiki.write import write_index

META = "archive-meta.json"


def archives(vault: Vault) -> list[str]:
    """The names of the archives that we made, oldest first."""
    folders = (path for path in memory.list_folder(vault.path(ARCHIVES)) if not os.path.islink(path))
    return [os.path.basename(path) for path in folders if os.path.isfile(os.path.join(path, BOOK))]


def _new_name(vault: Vault) -> str:
    moment = time.time()
    while True:
        name = memory.now(moment).replace(":", "-")
        if not os.path.lexists(vault.path(f"{ARCHIVES}/{name}")):
            return name
        moment += 1


def _archive(vault: Vault, reason: str) -> str:
    """Copy every note and the bookkeeping. The copy gets its name only once it is whole."""
    name, unfinished = _new_name(vault), vault.path(UNFINISHED)
    shutil.rmtree(unfinished, ignore_errors=True)
    for path in [*(note.path for note in vault.notes.values()), vault.path(BOOK), vault.path(MANIFEST)]:
        if os.path.isfile(path):
            memory.write_file(os.path.join(unfinished, os.path.relpath(path, vault.root)), Path(path).read_bytes())
    meta = {"archived_at": memory.now(), "reason": reason, "total_pages": len(vault.pages)}
    memory.write_json(os.path.join(unfinished, META), meta)
    os.rename(unfinished, vault.path(f"{ARCHIVES}/{name}"))
    vault.log("ARCHIVE", reason=reason, pages=len(vault.pages), destination=f"{ARCHIVES}/{name}")
    return name


def rebuild(use_model: bool) -> tuple[str, Outcome]:
    """Archive, then compile with no edits and no earlier prose. Other pages and filed answers stay."""
    with locked():
        vault = open_vault()
        manifest = read_manifest(vault)
        name = _archive(vault, "rebuild")
        vault.book.prose.clear()
        vault.save_book()
        write_manifest(vault, replace(manifest, stats={**manifest.stats, "last_full_rebuild": memory.now()}))
        plain = refresh("REBUILD", keep_edits=False)
    return name, add_prose(plain) if use_model else Outcome.of([plain])


def last_rebuild(vault: Vault) -> str:
    """The archive that the last rebuild made."""
    for name in reversed(archives(vault)):
        if memory.read_state(vault.path(f"{ARCHIVES}/{name}/{META}")).get("reason") == "rebuild":
            return name
    raise memory.Refusal("there is no rebuild to go back on; `wiki status` lists the archives")


def restore(name: str) -> str:
    """Put back an archive's compiled pages, and others that are missing. Returns the archive that was made first."""
    with locked():
        vault = open_vault()
        if name not in archives(vault):
            raise memory.Refusal(f"there is no archive {memory.clip(name, 60)!r}; `wiki status` lists them")
        saved = Vault(vault.path(f"{ARCHIVES}/{name}"))
        book = saved.book
        manifest = replace(read_manifest(vault), stats=read_manifest(saved).stats)
        replaced = _archive(vault, "restore")
        ours = {note.name: note for note in vault.compiled().values()}
        vault.book.revisions.update(book.revisions)
        vault.book.answers.update(book.answers)
        vault.book.prose = book.prose
        vault.save_book()
        for note in saved.notes.values():
            path = vault.path(os.path.relpath(note.path, saved.root))
            if note.name == "index" or note.name in ours or not os.path.lexists(path):
                memory.write_file(path, Path(note.path).read_bytes())
        for later in ours.keys() - saved.notes.keys():
            vault.remove(ours[later])
        write_manifest(vault, manifest)
        vault = Vault(vault.root)
        write_index(vault)
        vault.settle_book()
        vault.log("RESTORE", source=f"{ARCHIVES}/{name}", pages=len(saved.pages))
    return replaced
