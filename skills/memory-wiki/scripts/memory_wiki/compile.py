"""A compile from start to end: plain pages under the lock, then a model's prose outside it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import memory
from memory_wiki.changes import Changes
from memory_wiki.erase import purge_copies
from memory_wiki.files import remove_leftovers
from memory_wiki.knowledge import gather
from memory_wiki.model import calls_left, in_calls, write_prose
from memory_wiki.plan import Page
from memory_wiki.sessions import local
from memory_wiki.setup import open_vault
from memory_wiki.state import locked, read_state, state_path, update_state
from memory_wiki.vault import Vault


@dataclass
class Outcome:
    """What a compile did, as it is reported."""

    vault: str
    created: list[str]
    updated: list[str]
    removed: list[str]
    pages: int
    model_calls: int
    awaiting_prose: int

    @classmethod
    def of(cls, passes: Sequence[Changes], model_calls: int = 0) -> Outcome:
        """A page that one pass created and the next updated counts as created."""
        created = [name for changes in passes for name in changes.created]
        updated = {name for changes in passes for name in changes.updated}.difference(created)
        last = passes[-1]
        return cls(
            vault=last.vault.root,
            created=created,
            updated=sorted(updated),
            removed=[name for changes in passes for name in changes.removed],
            pages=len(last.vault.pages),
            model_calls=model_calls,
            awaiting_prose=len(last.awaiting_prose()),
        )

    def changed(self) -> dict[str, list[str]]:
        return {"created": self.created, "updated": self.updated, "removed": self.removed}


def refresh(verb: str = "COMPILE", keep_edits: bool = True) -> Changes:
    """One pass with no model. What it changes is logged under `verb`."""
    with locked():
        vault, erased = open_vault(), read_state().erased_since()
        remove_leftovers([*vault.files.values(), *memory.walk_files(state_path())])
        known = gather(save=True)
        if erased:
            vault.book.forget(known.hashes)
        changes = Changes(vault, known, keep_edits)
        changes.apply(after_erasure=erased)
        if erased:
            purge_copies(vault, known)
        update_state(forgotten=known.forgotten, journals=known.journals)
        created = len(changes.created)
        updated = len(changes.updated)
        removed = len(changes.removed)
        if created or updated or removed:
            vault.log(verb, pages_created=created, pages_updated=updated, pages_removed=removed)
    return changes


def compile_vault(use_model: bool, verb: str = "COMPILE") -> Outcome:
    """The plain pages come first, so a model that fails or reaches its cap leaves a whole vault behind."""
    plain = refresh(verb)
    return add_prose(plain) if use_model else Outcome.of([plain])


def add_prose(plain: Changes) -> Outcome:
    calls = _ask_for_prose(plain.vault.root, plain.awaiting_prose()) if memory.model_ready() else 0
    return Outcome.of([plain, refresh()] if calls else [plain], calls)


def _ask_for_prose(root: str, pages: Sequence[Page]) -> int:
    """Returns the number of calls. No lock is held during one, so that `forget --hard` never waits for a model."""
    state, calls = read_state(), 0
    for batch in islice(in_calls(pages), calls_left()):
        if state.erased_since():
            break
        memory.say(f"Writing prose for {memory.plural(len(batch), 'page')}…")
        try:
            prose = write_prose(batch)
        except memory.Failure as error:
            memory.say(f"The remaining pages stay without prose: {error}")
            break
        calls += 1
        with locked():
            if not state.erased_since():
                vault = Vault(root)
                vault.book.prose.update(prose)
                vault.save_book()
    return calls


def maintain() -> None:
    """The worker's hourly call: compile at once after an erasure, and otherwise once a day."""
    state, today = read_state(), local(memory.now())
    if not state.vaults:
        return
    if state.erased_since():
        refresh()
    elif state.maintained != today and memory.setting("wiki.daily"):
        compile_vault(use_model=True)
        with locked():
            update_state(maintained=today)
