"""A review at a terminal: one lesson at a time, and one key for each."""

from __future__ import annotations

import os
from collections import Counter, namedtuple
from collections.abc import Sequence

import memory
from memory import Project, Refusal, Store
from memory_history.cards import Card
from memory_history.keys import ask_key, ask_line
from memory_history.steps import INSTRUCTIONS, unwanted_command

KEYS = {"k": "keep", "e": "edit", "d": "drop", "w": "widen", "s": "share", "g": "guard"}
SHARE_KEYS = {"t": "share", "a": "instruct"}
IN_CONFLICT = {"keep": "keep only the first", "edit": "edit the first", "drop": "drop the first, keep the other"}
OUTCOMES = {
    "keep": "kept", "edit": "edited", "drop": "dropped", "widen": "widened", "share": "shared",
    "instruct": f"put in {INSTRUCTIONS}", "guard": "guarded",
}  # fmt: skip
INTERRUPTED = 130

Decision = namedtuple("Decision", "place choice changes")  # `changes` are the entries that it has left for `undo`


class Sitting:
    """The cards, how far the person has come, and what they have decided."""

    def __init__(self, cards: Sequence[Card]) -> None:
        self.cards = cards
        self.place = 0
        self.decisions: list[Decision] = []

    def run(self) -> int:
        """Go through the cards until the person stops, and return the exit status."""
        status = 0
        try:
            goes_on = True
            while goes_on:
                card = self._next_card()
                goes_on = self._ask_about(card) if card else self._at_the_end()
        except EOFError:
            print()
        except KeyboardInterrupt:
            print()
            status = INTERRUPTED
        return status

    def _next_card(self) -> Card | None:
        while self.place < len(self.cards):
            if card := _afresh(self.cards[self.place]):
                return card
            self.place += 1
        return None

    def _at_the_end(self) -> bool:
        """The last decision can be undone like any other. Says whether to go on."""
        if not self.decisions or ask_key("\nThat was all. u undo  any other key ends > ") != "u":
            return False
        self._undo()
        return True

    def _ask_about(self, card: Card) -> bool:
        """Act on one key, and say whether to go on."""
        print(f"\n[{self.place + 1}/{len(self.cards)}]", "\n".join(card.lines()))
        offered = {key: choice for key, choice in KEYS.items() if choice in card.choices()}
        labels = IN_CONFLICT if card.rivals else {"widen": "widen to all projects"}
        print("  ".join(f"{key} {labels.get(choice, choice)}" for key, choice in offered.items()))
        key = ""
        while key not in (*offered, "n", " ", "u", "q"):
            key = ask_key("n skip  u undo  q quit > ")
        if key in offered:
            self._decide(card, offered[key])
        elif key == "u":
            self._undo()
        elif key != "q":
            self.place += 1
        return key != "q"

    def _decide(self, card: Card, choice: str) -> None:
        """Carry out all of a choice's commands, or none."""
        prefix = _ask_prefix(card) if choice == "guard" else ""
        if choice == "share":
            question = f"t with the team, in .memory/  a in {INSTRUCTIONS}  any other key goes back > "
            choice = SHARE_KEYS.get(ask_key(question), "")
        if not choice or (choice == "guard" and not prefix):
            return
        earlier = set(_changes(card.project))
        try:
            is_done = all(_run(words, card.project) for words in card.choices(prefix=prefix)[choice])
        finally:  # Ctrl-C may come between two commands
            changes = [change for change in _changes(card.project) if change not in earlier]
            if changes:
                self.decisions.append(Decision(self.place, choice, changes))
        if changes and not is_done:
            self._undo()

    def _undo(self) -> None:
        """Take back the last decision of this sitting, and never a change that was made elsewhere."""
        if not self.decisions:
            print("Nothing has been changed in this review.")
            return
        last = self.decisions[-1]
        project = self.cards[last.place].project
        if _changes(project)[-len(last.changes) :] != last.changes:
            print("That can no longer be undone: it is too far back, or another change has followed it.")
        elif all(_run(["undo", "--yes"], project) for _ in last.changes):
            self.place = self.decisions.pop().place

    def summary(self) -> str:
        counts = Counter(decision.choice for decision in self.decisions)
        done = ", ".join(f"{counts[choice]:,} {outcome}" for choice, outcome in OUTCOMES.items() if counts[choice])
        return f"{done or 'Nothing was changed'}."


def _afresh(card: Card) -> Card | None:
    """A card as it stands after the decisions so far, or None if it no longer waits."""
    store = Store(card.project)
    try:
        current = Card(store.lesson(card.lesson.id), store)
    except Refusal:  # erased or merged meanwhile
        return None
    finally:
        store.close()
    return current if current.reason else None


def _ask_prefix(card: Card) -> str:
    proposed = unwanted_command(card.lesson)
    fallback = f"Enter for `{proposed}`" if proposed else "Enter goes back"
    return ask_line(f"Refuse commands that start with ({fallback}): ") or proposed


def _changes(project: Project) -> list[str]:
    return memory.list_folder(memory.home("undo", project.key), ".json")


def _run(words: Sequence[str], project: Project) -> bool:
    """Run one of the core's commands in a project, so that its checks hold, and say whether it worked."""
    try:
        os.chdir(project.root)
        return memory.COMMANDS[words[0]].execute(words[1:]) == 0
    except (memory.Failure, OSError) as error:
        memory.say(f"memory: {memory.describe(error)}")
        return False
