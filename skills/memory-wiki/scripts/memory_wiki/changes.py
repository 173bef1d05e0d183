"""What a vault should hold now, set against what it does. Working that out writes nothing; `apply` does."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import count

import memory
from memory_wiki.book import Claim, Draft, Writing
from memory_wiki.daily import render_daily
from memory_wiki.facts import Fact
from memory_wiki.knowledge import Knowledge
from memory_wiki.manifest import read_manifest, updated_manifest, write_manifest
from memory_wiki.note import Note
from memory_wiki.plan import Page, Plan, daily_key
from memory_wiki.render import render_answer, render_page
from memory_wiki.sheet import Sheet
from memory_wiki.text import WIKILINK, split_link
from memory_wiki.vault import Vault
from memory_wiki.write import retract, with_edits, write_drafts, write_index


class Changes:
    def __init__(self, vault: Vault, known: Knowledge, keep_edits: bool = True) -> None:
        self.vault = vault
        self.known = known
        self.keep_edits = keep_edits
        self.plan = Plan(known, vault.tag_aliases)
        self._ours = vault.compiled()
        self.names = self._name([*self.plan.pages, *map(daily_key, self.plan.days), *vault.book.answers])
        self._prose = {key: prose for key, prose in vault.book.prose.items() if self._still_holds(key, prose)}
        self._drafts = {self.names[draft.key]: draft for draft in self._render()}
        self._obsolete = {note.name: note for note in self._ours.values() if note.name not in self._drafts}
        self._texts = dict(self._changed_texts())
        self.created = [name for name in self._texts if name not in vault.notes]
        self.updated = [name for name in self._texts if name in vault.notes]
        self.removed = list(self._obsolete)

    def _name(self, keys: Iterable[str]) -> dict[str, str]:
        """Where each page is: where it was last seen, or else under the first name that no other file has."""
        taken, names = {name.lower() for name in self.vault.files}, {}
        for key in keys:
            if key in self._ours:
                names[key] = self._ours[key].name
                continue
            for name in _candidates(key):
                if name.lower() not in taken and not os.path.islink(os.path.join(self.vault.root, name + ".md")):
                    taken.add(name.lower())
                    names[key] = name
                    break
        return names

    def _still_holds(self, key: str, prose: Writing) -> bool:
        return key in self.plan.pages and set(self.plan.pages[key].hashes).issuperset(prose.about)

    @cached_property
    def _answers(self) -> dict[str, Writing]:
        """The filed answers whose facts are in force, citing the pages where they are now."""
        ours = {note.name for note in self._ours.values()}
        places = {**self.names, **{name: name for name in self.names.values()}}
        places.update((name, name) for name in self.vault.notes if name not in ours)
        in_force = {fact.hash: fact for fact in self.known.facts}
        answers = {}
        for key, answer in self.vault.book.answers.items():
            if in_force.keys() >= set(answer.about):
                facts = [in_force[fact] for fact in answer.about]
                claims = [self._following(claim, places, facts) for claim in answer.claims]
                if all(claim.sources for claim in claims):
                    answers[key] = replace(answer, claims=claims)
        return answers

    def _following(self, claim: Claim, places: Mapping[str, str], facts: Sequence[Fact]) -> Claim:
        """A claim with the present name of each page that it cites. For one that is gone, that of its fact stands."""
        names = [places[source] for source in claim.sources if source in places]
        if facts and len(names) < len(claim.sources):
            home = self.plan.home(max(facts, key=lambda fact: memory.similarity(claim.text, fact.text)))
            names += [self.names[home.key]] if home else []
        return replace(claim, sources=list(memory.unique(names)))

    def _render(self) -> Iterator[Draft]:
        for key in self.plan.pages:
            prose = self._prose.get(key)
            yield render_page(self._sheet(key), prose if prose and prose.claims else None, self._answers)
        for day in self.plan.days:
            yield render_daily(self._sheet(daily_key(day)), day)
        for key, answer in self._answers.items():
            yield render_answer(self._sheet(key), answer)

    def _sheet(self, key: str) -> Sheet:
        return Sheet(key, self.plan, self.names)

    def _changed_texts(self) -> Iterator[tuple[str, str]]:
        for name, draft in self._drafts.items():
            note, text = self.vault.notes.get(name), draft.text
            if note and self.keep_edits:
                text = with_edits(self.vault, note, text, self._unwanted)
            if not note or (note.stamp, note.text) != (draft.stamp, text):
                yield name, text

    def _unwanted(self, line: str) -> bool:
        """Whether a line that a person changed cites what has been erased, or is only a link to a page that goes."""
        alone = WIKILINK.fullmatch(line.removeprefix("- "))
        if alone and split_link(alone[1])[0] in self._obsolete:
            return True
        return self.known.cites_erased(line)

    def awaiting_prose(self) -> list[Page]:
        """The pages whose facts are not those that a model last saw, the newest first."""
        pages = (page for page in self.plan.pages.values() if any(fact.kind != "progress" for fact in page.facts))
        due = [page for page in pages if page.key not in self._prose or self._prose[page.key].about != page.hashes]
        return sorted(due, key=lambda page: max(fact.at for fact in page.facts), reverse=True)

    def apply(self, after_erasure: bool) -> None:
        vault, manifest = self.vault, read_manifest(self.vault)
        vault.book.prose = self._prose
        vault.book.answers.update(self._answers)
        write_drafts(vault, self._drafts, self._texts)
        for note in self._obsolete.values():
            if self.keep_edits:
                retract(vault, note, self._unwanted, rename=after_erasure and rests_on_erased(vault, note, self.known))
            else:
                vault.remove(note)
        write_index(vault, gone=self._obsolete)
        vault.settle_book()
        write_manifest(vault, updated_manifest(manifest, self.plan, self.names, len(vault.pages)))


def _candidates(key: str) -> Iterator[str]:
    yield key
    yield f"{key}-memory"
    for number in count(2):
        yield f"{key}-memory-{number}"


def rests_on_erased(vault: Vault, note: Note, known: Knowledge) -> bool:
    revision = vault.revision(note)
    return revision is not None and not known.hashes.issuperset(revision.rests)
