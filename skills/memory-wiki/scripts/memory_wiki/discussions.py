"""What a session has settled: the core's findings, and the reasons with which a written plan opens."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import memory
from memory_wiki.text import sentence, sentences
from memory_wiki.words import abridged, gist

SPEAKERS = {"person": "You", "agent": "Agent", "outcome": "Agent"}  # of the turns that settle something
DISCUSSION_BYTES = 1100  # a question, its answer and the reasons
PLAN_BYTES = 700  # a plan says first what is wrong and what is wanted; the rest is steps
TITLE_BYTES = 130
MIN_WORDS = 5  # a shorter sentence, such as "do the second", means nothing apart from its session
_PLAN_TITLE = re.compile(r"(?:[^\n]{0,80}\n\n)?# (?:Plan: )?([^\n]{1,200})\n")


@dataclass
class Discussion:
    key: str  # of the prompt that opens it
    at: str
    session: str
    title: str
    text: str  # a line for each speaker in turn
    entries: list[str]  # the keys of the journal's entries that it quotes
    is_plan: bool = False


def discussions_in(path: str, entries: Sequence[memory.Entry], session: str) -> Iterator[Discussion]:
    plans = {plan.key: plan for entry in entries if (plan := _plan(entry, session))}
    yield from plans.values()
    for finding in memory.session_findings(path):
        key = finding.id.partition(":")[2]
        turns = [turn for turn in finding.turns if turn.role in SPEAKERS and turn.key not in plans]
        said = [(SPEAKERS[turn.role], line) for turn in turns for line in turn.text.split("\n") if _stands_alone(line)]
        if not said:
            continue
        if key in plans:
            plans[key].text += "\n" + _dialogue(said)
            plans[key].entries += [turn.key for turn in turns]
        else:
            opening = [line for line in finding.turns[0].text.split("\n") if memory.ERASED not in line]
            title = gist("\n\n".join(opening), TITLE_BYTES) or memory.clip(said[0][1], TITLE_BYTES)
            text = _dialogue([(speaker, line) for speaker, line in said if line not in title])
            yield Discussion(key, finding.date, session, title, text, [key, *(turn.key for turn in turns)])


def _stands_alone(text: str) -> bool:
    is_sentence = len(text.split()) >= MIN_WORDS or not text.isascii()
    return is_sentence and not text.endswith(":") and memory.ERASED not in text


def _dialogue(said: Sequence[tuple[str, str]]) -> str:
    """As much as fits, with the reasons first in line and, among equals, what was said last."""
    speakers = {text: speaker for speaker, text in said}
    lines: list[str] = []
    for text in reversed(abridged(list(speakers)[::-1], DISCUSSION_BYTES, lead=1)):
        if lines and lines[-1].startswith(speakers[text]):
            lines[-1] += f" {sentence(text)}"
        else:
            lines.append(f"{speakers[text]}: {sentence(text)}")
    return "\n".join(lines)


def _plan(entry: memory.Entry, session: str) -> Discussion | None:
    """A prompt that is a document with a title."""
    title = _PLAN_TITLE.match(entry.text) if entry.role == "person" else None
    if not title:
        return None
    first = next((text for _, text in memory.sections(entry.text[title.end() :]) if sentences(text)), "")
    opening = gist(first, PLAN_BYTES)
    if not opening or memory.ERASED in title[1] + opening:
        return None
    return Discussion(entry.key, entry.at, session, title[1], sentence(opening), [entry.key], is_plan=True)
