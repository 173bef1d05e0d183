"""What counts as an error or a correction, and when two are the same one. The report and the replay share this."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

import memory

RECENT_RULES = 200  # per term: a term that more rules share tells them apart no better than `use`
NEAREST_RULES = 5  # that get the full comparison, which is slow
MAX_ERROR_BYTES, MAX_COMMAND_BYTES = 200, 120  # of what a report quotes

# Each command is asked about several times, and the same ones return in session after session.
_is_exploring = lru_cache(maxsize=50_000)(memory.is_exploring)


@dataclass
class Mistake:
    """An error or a correction, as one session first met it."""

    kind: str  # error or correction
    identity: str  # an error's signature; for a correction, the words in which the project first heard it
    text: str
    at: str
    session: str
    project: str
    command: str = ""
    times: int = 1  # within the session
    first_at: str = ""  # when another session of the project had met it before; empty unless this is a repeat

    @property
    def key(self) -> tuple[str, str, str]:
        return self.project, self.kind, self.identity


def is_work(entry: memory.Entry) -> bool:
    """Whether an entry is a command that does more than look around."""
    return entry.role == "command" and not _is_exploring(entry.text)


def mistakes_in(entry: memory.Entry, session: str, project: str) -> Iterator[Mistake]:
    if entry.role == "person":
        for rule in memory.standing_rules(entry.text):
            yield Mistake("correction", rule, rule, entry.at, session, project)
    elif entry.exit and is_work(entry):
        for line in entry.error.split("\n"):
            if signatures := memory.error_signatures(line):  # the first is the cause; later lines follow from it
                text = memory.clip(line, MAX_ERROR_BYTES)
                command = memory.clip(memory.one_line(entry.text), MAX_COMMAND_BYTES)
                yield Mistake("error", signatures[0], text, entry.at, session, project, command)
                return


def same_rule(one: str, other: str) -> bool:
    """Whether the store would merge two standing rules."""

    def as_lesson(rule: str) -> memory.Lesson:
        return memory.Lesson(title=rule, body=rule, id=rule.lower(), kind="preference")

    return memory.same_lesson(as_lesson(one), as_lesson(other))


class Rules:
    """One project's corrections, each known by its first wording."""

    def __init__(self) -> None:
        self.first_wording: dict[str, str] = {}
        self.by_term: dict[str, list[str]] = defaultdict(list)

    def identify(self, rule: str) -> str:
        if rule not in self.first_wording:
            self.first_wording[rule] = self._match_or_add(rule)
        return self.first_wording[rule]

    def _match_or_add(self, rule: str) -> str:
        terms = sorted(set(memory.terms(rule)))
        sharing = Counter(known for term in terms for known in self.by_term[term][-RECENT_RULES:])
        for known, _ in sharing.most_common(NEAREST_RULES):
            if same_rule(known, rule):
                return known
        for term in terms:
            self.by_term[term].append(rule)
        return rule


def mark_repeats(mistakes: Iterable[Mistake]) -> list[Mistake]:
    """Each session's first meeting with each mistake, in time order, with `first_at` set on the repeats."""
    rules: dict[str, Rules] = defaultdict(Rules)
    earliest: dict[tuple[str, str, str], str] = {}
    met: dict[tuple[str, tuple[str, str, str]], Mistake] = {}
    for mistake in sorted(mistakes, key=lambda mistake: mistake.at):
        if mistake.kind == "correction":
            mistake.identity = rules[mistake.project].identify(mistake.text)
        first = met.setdefault((mistake.session, mistake.key), mistake)
        if first is mistake:
            mistake.first_at = earliest.get(mistake.key, "")
            earliest.setdefault(mistake.key, mistake.at)
        else:
            first.times += mistake.times
    return list(met.values())
