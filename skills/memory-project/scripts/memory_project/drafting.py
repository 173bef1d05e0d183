"""The course of a draft: gather, show the person what is theirs to allow, and write."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

import memory
from memory_project import HAS_HISTORY
from memory_project.commits import from_commits
from memory_project.desk import Change, Desk
from memory_project.drafts import MEMORY, Material, plain
from memory_project.lessons import from_lessons
from memory_project.pack import Pack
from memory_project.repository import Repository

Way = Callable[[Desk, Material], None]  # `Desk.fill` or `Desk.refresh`
SIGNS = {"add": "+", "update": "~", "remove": "-"}


class Drafting:
    def __init__(self, pack: Pack, way: Way, with_memory: bool) -> None:
        self.pack, self.way = pack, way
        repository = Repository(str(pack.root))
        self.public = self.material = repository.material()
        self.candidates = 0
        if with_memory:
            store = memory.Store(memory.find_project())
            self.material = _remembered(store, repository) + self.public
            self.candidates = len(store.lessons(("project",), ("candidate",)))

    def planned(self) -> Desk:
        desk = Desk(self.pack)
        self.way(desk, self.material)
        return desk

    def ask_about_memory(self, yes: bool) -> None:
        """Show what comes from memory, and leave it out unless the person agrees."""
        if private := [change for change in self.planned().changes if change.origin == MEMORY]:
            memory.say("\n".join(["From your memory, for files that others will read:", *listing(private), ""]))
            if not agrees("Put these in the pack?", yes):
                self.material = self.public

    def write(self, shown: Desk) -> None:
        """Planned again under the lock, since the person may have taken their time."""
        if shown.changes or shown.was_interrupted:
            with self.pack.locked():
                desk = self.planned()
                if desk.changes != shown.changes:
                    raise memory.Failure("the pack has changed meanwhile, so no draft was written; run this again")
                desk.save()

    def remarks(self, desk: Desk) -> Iterator[str]:
        if desk.left_out:
            yield f"No room for {memory.plural(desk.left_out, 'more draft')}; shorten a file, then `project refresh`."
        if self.candidates:
            waiting = memory.plural(self.candidates, "candidate")
            yield f"Left out: {waiting}. Approve any with `memory review`, then run `memory project refresh`."


def _remembered(store: memory.Store, repository: Repository) -> Material:
    """All that needs the person's yes. Only this needs the history skill, so its modules are imported late."""
    material = from_lessons(store) + from_commits(repository.root)
    if not HAS_HISTORY:
        memory.say("memory: no commands or handoff are drafted from sessions; copy skills/memory-history from the pack")
        return material
    from memory_history.uses import uses_of

    from memory_project.last_session import from_last_session
    from memory_project.worked import from_commands

    uses = uses_of(store.project)
    return from_commands(uses, repository) + material + Material(list(from_last_session(store, uses)))


def agrees(question: str, yes: bool) -> bool:
    try:
        memory.confirm(question, yes)
    except memory.Refusal:
        return False
    return True


def listing(changes: Sequence[Change]) -> Iterator[str]:
    """Each change whole, under its file."""
    for name, of_file in groupby(sorted(changes, key=lambda change: change.file), lambda change: change.file):
        yield f"\n{memory.PROJECT_PACK}/{name}"
        for change in of_file:
            said = f"{change.section}: {change.text} ({change.source})" if change.source else change.text
            yield f"  {SIGNS[change.action]} {memory.scrub(plain(said))}"
