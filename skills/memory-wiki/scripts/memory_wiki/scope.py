"""The part of a vault that a command may show: one project's pages, with those that hold everywhere."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import memory
from memory_wiki.knowledge import Knowledge
from memory_wiki.note import Note
from memory_wiki.text import WIKILINK, split_link
from memory_wiki.vault import Vault

_BEFORE_SITTING = re.compile(r"(?m)^(?=### Session )")
_CONTEXT = re.compile(r"(?m)^\*\*Context:\*\*.*")


@dataclass(frozen=True)
class Scope:
    key: str = ""  # a project's; none stands for all

    @classmethod
    def here(cls, all_projects: bool = False) -> Scope:
        return cls("" if all_projects else memory.find_project().key)

    @cached_property
    def _project(self) -> memory.Project:
        known = (project for project in memory.all_projects() if project.key == self.key)
        return next(known, memory.Project(self.key, "", ""))

    @cached_property
    def _others(self) -> set[str]:
        return {project.key for project in memory.all_projects()} - {self.key}

    def has_page(self, root: str, name: str) -> bool:
        """A page that is gone, or not yet written, tells by its folder."""
        if not self.key:
            return True
        is_in_keyed_folder = name.startswith("projects/") and name.split("/")[1] in self._others
        return not is_in_keyed_folder and memory.is_page_of(os.path.join(root, f"{name}.md"), [self._project])

    def pages(self, root: str, names: Iterable[str]) -> list[str]:
        return [name for name in names if self.has_page(root, name)]

    def has_source(self, name: str, known: Knowledge) -> bool:
        """A journal's and a history's name holds its project's key."""
        owner = known.files[name].project if name in known.files else ""
        return not self.key or self._others.isdisjoint([owner, *re.split(r"[/:]", name)])

    def view(self, vault: Vault) -> Vault:
        """The vault for reading only, without other projects' pages and their sessions in the daily logs."""
        if not self.key:
            return vault
        shown = {name: vault.notes[name] for name in self.pages(vault.root, vault.notes)}
        logs = {name: _own_sittings(vault, note, shown) for name, note in shown.items() if note.kind == "daily"}
        view = Vault(vault.root)
        view.notes = {name: note for name, note in {**shown, **logs}.items() if note}
        return view


def _own_sittings(vault: Vault, log: Note, shown: dict[str, Note]) -> Note | None:
    """Each sitting of a compiled log links to its project's page."""

    def is_shown(sitting: str) -> bool:
        links = (inner for context in _CONTEXT.findall(sitting) for inner in WIKILINK.findall(context))
        return all(vault.resolve(split_link(inner)[0], log) in shown for inner in links)

    opening, *sittings = _BEFORE_SITTING.split(log.text)
    kept = list(filter(is_shown, sittings))
    if len(kept) == len(sittings):
        return log
    return Note.parse(log.name, log.path, "".join([opening, *kept])) if kept else None
