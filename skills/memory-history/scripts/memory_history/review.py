"""`review`: new lessons, candidates and conflicts, for the person to decide on."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterable, Iterator, Sequence

import memory
from memory import Project, Report, Store
from memory_history.cards import Card, cards_of
from memory_history.scope import ALL_PROJECTS, PROJECT, others_of, project_of
from memory_history.table import verbs

LISTED = 10  # as many as an agent can go through with the person at one time
NOTHING = "Nothing waits for your review."
ASK_FIRST = "These are the person's to decide: ask about each, and run the command that they choose."


@verbs.add(
    "review",
    memory.flag("--list", "list them, at a terminal too"),
    memory.flag("--all", f"list them all, not only the first {LISTED}"),
    PROJECT,
    ALL_PROJECTS,
)
def _review(args: argparse.Namespace) -> Report:
    """Go through new lessons, candidates and conflicts, the most repeated first. At a terminal, one key keeps, edits
    or drops each, widens it to all projects, shares it or guards a command with it. With no terminal they are listed,
    with the command for each choice."""
    project = project_of(args)
    others = others_of(args, project)
    cards = _waiting(project, others)
    if args.json:
        return Report([card.as_json() for card in cards])
    if not cards:
        return Report(text=NOTHING)
    if args.list or args.all or not (memory.has_person() and sys.stdout.isatty()):
        return Report(text="\n".join(_listing(cards if args.all else cards[:LISTED], len(cards))))
    from memory_history.sitting import Sitting  # only a terminal needs it

    sitting = Sitting(cards)
    status = sitting.run()
    left = len(_waiting(project, others))
    rest = f"{left:,} left for the next `review`." if left else "Nothing is left to review."
    return Report(text=f"\n{sitting.summary()} {rest}", status=status)


def _waiting(project: Project, others: Iterable[Project]) -> list[Card]:
    store = Store(project)
    cards = cards_of(store, ("personal", "project"))
    for other in others:
        cards += cards_of(store.seen_from(other), ("project",))
    store.close()
    return list(_each_conflict_once(sorted(cards, key=_urgency, reverse=True)))


def _urgency(card: Card) -> tuple[int, str]:
    return max(lesson.sessions for lesson in [card.lesson, *card.rivals]) or 1, card.lesson.updated


def _each_conflict_once(cards: Iterable[Card]) -> Iterator[Card]:
    shown: set[str] = set()
    for card in cards:
        paths = {lesson.path for lesson in [card.lesson, *card.rivals]}
        if not paths <= shown:
            yield card
        shown |= paths


def _listing(cards: Sequence[Card], total: int) -> Iterator[str]:
    yield ASK_FIRST
    for number, card in enumerate(cards, 1):
        yield f"\n[{number}/{total}] " + "\n".join(card.lines())
        yield from (f"  {choice + ':':<10}{line}" for choice, line in card.commands().items())
    if total > len(cards):
        yield f"\n`review --all` lists the other {total - len(cards):,} too."
