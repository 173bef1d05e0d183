"""After an erasure: reaching the copies of compiled pages, which no compile brings up to date."""

from __future__ import annotations

import os
import shutil
from collections.abc import Collection

import memory
from memory_wiki.book import BOOK
from memory_wiki.changes import rests_on_erased
from memory_wiki.export import refresh_exports
from memory_wiki.files import remove_leftovers
from memory_wiki.knowledge import Knowledge
from memory_wiki.manifest import read_manifest, write_manifest
from memory_wiki.state import read_state
from memory_wiki.vault import ARCHIVES, UNFINISHED, Vault
from memory_wiki.write import retract, write_index


def purge_copies(vault: Vault, known: Knowledge) -> None:
    """Copies that a person made inside the vault, vaults that were in use before it, archives and exports."""
    _purge(vault, known, spared={note.name for note in vault.compiled().values()})
    for root in filter(os.path.isdir, read_state().vaults):
        shutil.rmtree(os.path.join(root, UNFINISHED), ignore_errors=True)
        archives = [path for path in memory.list_folder(os.path.join(root, ARCHIVES)) if not os.path.islink(path)]
        for copy in map(Vault, [root, *archives]):
            if copy.has_file(BOOK) and not os.path.samefile(copy.root, vault.root):
                remove_leftovers(copy.files.values())
                _purge(copy, known)
                write_manifest(copy, read_manifest(copy).theirs())
    refresh_exports(vault, known)


def _purge(vault: Vault, known: Knowledge, spared: Collection[str] = ()) -> None:
    """Retract every note that rests on a fact which no longer exists."""
    vault.book.forget(known.hashes)
    notes = (note for note in vault.notes.values() if note.name != "index" and note.name not in spared)
    doomed = [note for note in notes if rests_on_erased(vault, note, known)]
    for note in doomed:
        retract(vault, note, known.cites_erased, rename=True)
    write_index(vault, gone={note.name for note in doomed})
    vault.settle_book()
