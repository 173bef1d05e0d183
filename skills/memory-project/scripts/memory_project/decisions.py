"""Decision records. Each is written once, and after that only its status changes."""

from __future__ import annotations

import re
from dataclasses import dataclass

import memory
from memory_project.limits import DECISION, kind_of
from memory_project.pack import Pack, Saved, refuse_secrets
from memory_project.text import Section, find_section, joined, paragraphs, signed, split_signature, with_section

STATUS_LINE = r"(?im)^[*> -]{0,4}status\W{0,3}:.*"


@dataclass(frozen=True)
class Decision:
    title: str
    context: str
    decision: str
    consequences: str
    supersedes: int | None

    @property
    def status(self) -> str:
        return "accepted" if self.supersedes is None else f"accepted; supersedes {label(self.supersedes)}"

    def heading(self, number: int) -> str:
        return f"# {label(number)}: {self.title}\n"

    def text(self, number: int) -> str:
        parts = [
            Section(self.heading(number), f"Status: {self.status}"),
            Section("## Context", self.context),
            Section("## Decision", self.decision),
            Section("## Consequences", self.consequences),
        ]
        return joined(parts)


def label(number: int) -> str:
    return f"ADR-{number:04}"


def file_name(number: int) -> str:
    return f"decisions/{label(number)}.md"


def number_of(name: str) -> int:
    return int(re.findall(r"\d+", name)[0])


def decide(pack: Pack, decision: Decision, actor: str) -> Saved:
    """The older decision is marked second, so that a kill in between leaves two decisions and not none."""
    with pack.locked():
        older = None if decision.supersedes is None else _current_file(pack, decision.supersedes)
        number = _number_for(pack, decision)
        saved = pack.save(file_name(number), signed(decision.text(number), actor))
        if older:
            _set_status(pack, older, pack.read(older), f"superseded by {label(number)}", actor)
        return saved


def deprecate(pack: Pack, number: int, actor: str) -> str:
    """Returns the decision's file."""
    with pack.locked():
        name = _current_file(pack, number)
        _set_status(pack, name, pack.read(name), "deprecated", actor)
        return name


def accept(pack: Pack, number: int, actor: str) -> str:
    """Returns the decision's file. Its source stays, and is no longer called a draft."""
    with pack.locked():
        name = _current_file(pack, number)
        text = pack.read(name)
        if not re.search(r"(?im)^\W{0,4}status\W{1,9}proposed", text):
            raise memory.Refusal(f"{label(number)} is not a proposed decision, so there is nothing to accept")
        _set_status(pack, name, text.replace("\n(draft: ", "\n(source: ", 1), "accepted", actor)
        return name


def files(pack: Pack) -> dict[int, str]:
    return {number_of(name): name for name in pack.names() if kind_of(name) == DECISION}


def _current_file(pack: Pack, number: int) -> str:
    """The file of a decision whose status may change."""
    name = files(pack).get(number)
    if not name or pack.tier(name) == "cold":
        raise memory.Refusal(f"there is no current decision {number}; see {memory.PROJECT_PACK}/decisions/")
    refuse_secrets(pack.read(name), name)
    return name


def _number_for(pack: Pack, decision: Decision) -> int:
    """The next free number, unless a killed run wrote this decision and did not get to mark the older one."""
    known = files(pack)
    for number, name in known.items():
        text = pack.read(name)
        is_namesake = text.startswith(decision.heading(number)) and not memory.is_past_decision(text)
        if is_namesake and number != decision.supersedes:
            if decision.supersedes is not None and f"Status: {decision.status}\n" in text:
                return number
            raise memory.Refusal(f"{label(number)} has this title; to replace it, give --supersedes {number}")
    return max(known, default=0) + 1


def _set_status(pack: Pack, name: str, text: str, status: str, actor: str) -> None:
    """The author's line stays. No limit applies: the file turns cold, or is a draft with room to spare."""
    body, signature = split_signature(text)
    status = f"{status} ({actor}, {memory.now()[:10]})"
    if find_section(body, "Status"):
        body = with_section(body, "Status", status)
    elif line := re.search(STATUS_LINE, body):
        body = f"{body[: line.start()]}Status: {status}{body[line.end() :]}"
    else:
        body = paragraphs(body, f"Status: {status}")
    memory.write_file(pack.path(name), paragraphs(body, signature))
