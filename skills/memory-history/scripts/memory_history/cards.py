"""What waits for the person's review: how each is shown, and the commands behind each choice."""

from __future__ import annotations

import re
from collections.abc import Iterator

import memory
from memory import Lesson, Project, Store, short_id
from memory_history.steps import INSTRUCTIONS, is_guarded, pasteable, unwanted_command, was_hit

MAX_QUOTES = 3
QUOTE_BYTES = 200
TEXT_BYTES = 1200
SPEAKERS = {"person": "you", "agent": "an agent", "tool": "an error"}
_STEERING = r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"  # moves the cursor, or turns the text round


class Card:
    """One lesson as it stands now, with the reason why it waits."""

    def __init__(self, lesson: Lesson, store: Store) -> None:
        self.lesson = lesson
        self.project: Project = store.project
        self.rivals = store.rivals(lesson) if lesson.conflicts and not lesson.doubt else []
        self.reason = self._reason()

    def _reason(self) -> str:
        """`candidate`, `conflict` or `new`. Empty if it does not wait."""
        lesson = self.lesson
        if not lesson.is_own or lesson.is_expired or lesson.state not in ("active", "candidate"):
            return ""
        if lesson.doubt:
            return "candidate"
        if self.rivals:
            return "conflict"
        return "new" if lesson.awaits_review and lesson.origin != "import" and not is_guarded(lesson) else ""

    def choices(self, text: str = "", prefix: str = "") -> dict[str, list[list[str]]]:
        """The commands for each choice. To widen, share or guard a lesson is to keep it too."""
        known = short_id(self.lesson.id)
        keep = ["approve", known, "--yes"]
        edit = ["edit", known, "--text", text] if text else ["edit", known]
        choices = {"keep": [keep], "edit": [edit], "drop": [["forget", known]]}
        if self.rivals:  # which of them holds comes before how far it goes
            choices["keep"].insert(0, ["forget", *(short_id(rival.id) for rival in self.rivals)])
            choices["drop"] += [["approve", short_id(x.id), "--yes"] for x in self.rivals if x.is_own and not x.doubt]
            return choices
        if self.lesson.scope == "project":
            choices["widen"] = [keep, ["edit", known, "--scope", "personal"]]
        choices["share"] = [keep, ["share", known]]
        choices["instruct"] = [keep, ["share", known, "--to", INSTRUCTIONS]]
        choices["guard"] = [keep, ["guard", known, prefix, "--yes"]]
        return choices

    def commands(self) -> dict[str, str]:
        """Each choice as a shell line that needs no terminal."""
        choices = self.choices("NEW WORDS", unwanted_command(self.lesson) or "PREFIX")
        return {name: pasteable(commands, self.project) for name, commands in choices.items()}

    def as_json(self) -> dict[str, object]:
        """The lesson as `--json` prints it, with what there is to decide."""
        rivals = [rival.as_json() for rival in self.rivals]
        more = {"reason": self.reason, "project": self.project.key, "rivals": rivals, "choices": self.commands()}
        return {**self.lesson.as_json(), **more}

    def lines(self) -> Iterator[str]:
        lesson = self.lesson
        yield f"{self.reason}: {_plain(lesson.doubt)}" if lesson.doubt else self.reason
        yield from self._described(lesson)
        for rival in self.rivals:
            yield "disagrees with"
            yield from self._described(rival)

    def _described(self, lesson: Lesson) -> Iterator[str]:
        places = {"personal": "all projects", "team": "the team's"}
        about = [lesson.kind, places.get(lesson.scope) or _plain(self.project.name)]
        if lesson.sessions:
            verb = "hit" if was_hit(lesson) else "said"
            about.append(f"{verb} in {memory.plural(lesson.sessions, 'session')}")
        elif lesson.actor == "agent":
            about.append("written by an agent")
        yield f"  {short_id(lesson.id)}  {', '.join(about)}"
        yield f"  {_plain(lesson.gist, TEXT_BYTES)}"
        distinct = {_plain(one.quote).lower(): one for one in lesson.evidence}
        for one in list(distinct.values())[-MAX_QUOTES:]:
            yield f'    "{_plain(one.quote)}" ({SPEAKERS.get(one.by, "someone")}, {memory.local_day(one.at)})'


def cards_of(store: Store, scopes: tuple[str, ...]) -> list[Card]:
    """Every lesson that waits. Both sides of a conflict are among them."""
    cards = (Card(lesson, store) for lesson in store.lessons(scopes, ("active", "candidate")))
    return [card for card in cards if card.reason]


def _plain(text: str, limit: int = QUOTE_BYTES) -> str:
    return memory.clip(re.sub(_STEERING, "", memory.one_line(text)), limit)
