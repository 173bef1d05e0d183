"""The comparison of sessions that got recall with those that were held out: the one figure that can show cause."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from memory_measure.sessions import Session

CONFIDENCE, Z = 0.95, 1.959964
# With fewer, the interval misses more often than it says; with more, a person waits longer for any answer.
MIN_SESSIONS = 30  # in each group
MIN_EVENTS = 10  # sessions with the outcome, and sessions without it, in both groups together
TOO_THIN = "Too little data to tell yet."


class Share(NamedTuple):
    part: int
    whole: int

    @property
    def value(self) -> float:
        return self.part / self.whole


class Interval(NamedTuple):
    low: float
    high: float


@dataclass(frozen=True)
class Outcome:
    key: str
    title: str
    recall: int  # sessions of that group in which it happened
    held_out: int
    difference: float | None  # None, as the interval is, while there are too few to compare
    interval: Interval | None


class Verdict(NamedTuple):
    verdict: str  # off, too_thin, unclear, helps or harms
    headline: str
    detail: str


@dataclass(frozen=True)
class Holdout:
    verdict: str
    headline: str
    detail: str
    share: float
    recall_sessions: int
    held_out_sessions: int
    outcomes: list[Outcome]
    confidence: float = CONFIDENCE


def _was_stuck(session: Session) -> bool:
    return any(mistake.kind == "error" and mistake.times > 1 for mistake in session.mistakes)


# Less is better in each. Only the first decides the verdict: the best of four would be luck far more often than 5%.
OUTCOMES: tuple[tuple[str, str, Callable[[Session], bool]], ...] = (
    ("repeated_mistake", "Repeated an earlier mistake", lambda session: session.has_repeat),
    ("stuck", "Hit one error twice or more", _was_stuck),
    ("failed_command", "Had a command fail", lambda session: session.failed > 0),
    ("incomplete", "Ended incomplete", lambda session: not session.completed),
)


def wilson(share: Share) -> Interval:
    """Wilson's score interval."""
    middle = share.part + Z * Z / 2
    spread = Z * math.sqrt(share.part * (1 - share.value) + Z * Z / 4)
    return Interval((middle - spread) / (share.whole + Z * Z), (middle + spread) / (share.whole + Z * Z))


def newcombe(one: Share, other: Share) -> Interval:
    """Newcombe's interval for one share minus another, which keeps its level in small and unequal groups."""
    gap, ones, others = one.value - other.value, wilson(one), wilson(other)
    below = math.hypot(one.value - ones.low, others.high - other.value)
    above = math.hypot(ones.high - one.value, other.value - others.low)
    return Interval(gap - below, gap + above)


def compare(finished: Sequence[Session], setting: float) -> Holdout:
    """Compare the sessions, given in time order, that were drawn with the latest share.

    Mixing shares would put more of one period in one group, and any drift over time would then read as an effect.
    """
    shares = [session.holdout for session in finished if 0 < session.holdout < 1]
    if not shares:
        return Holdout(*_not_begun(setting), setting, 0, 0, [])
    drawn = [session for session in finished if session.holdout == shares[-1]]
    recall = [session for session in drawn if not session.held_out]
    held = [session for session in drawn if session.held_out]
    outcomes = [
        _outcome(key, title, Share(sum(map(happened, recall)), len(recall)), Share(sum(map(happened, held)), len(held)))
        for key, title, happened in OUTCOMES
    ]
    return Holdout(*_verdict(outcomes[0], len(recall), len(held)), shares[-1], len(recall), len(held), outcomes)


def _outcome(key: str, title: str, recall: Share, held: Share) -> Outcome:
    events, sessions = recall.part + held.part, recall.whole + held.whole
    if min(recall.whole, held.whole) < MIN_SESSIONS or min(events, sessions - events) < MIN_EVENTS:
        return Outcome(key, title, recall.part, held.part, None, None)
    low, high = newcombe(recall, held)
    difference = round(recall.value - held.value, 4)
    interval = Interval(round(low, 4), round(high, 4))
    return Outcome(key, title, recall.part, held.part, difference, interval)


def _not_begun(setting: float) -> Verdict:
    if 0 < setting < 1:
        return Verdict("too_thin", TOO_THIN, "The hold-out is on, and no session under it has ended.")
    advice = (
        "These figures describe your sessions, but only a hold-out can show what recall has changed. To give "
        "one session in five no recall, for comparison, run `memory config measure.holdout 0.2`."
    )
    return Verdict("off", "Cause is not being measured.", advice)


def _verdict(outcome: Outcome, recall: int, held: int) -> Verdict:
    if min(recall, held) < MIN_SESSIONS:
        lack = f"So far {recall:,} with recall and {held:,} held out; each group needs {MIN_SESSIONS} sessions."
        return Verdict("too_thin", TOO_THIN, lack)
    if outcome.difference is None or outcome.interval is None:
        seen = f"{outcome.recall + outcome.held_out:,} of {recall + held:,} sessions repeated a mistake"
        return Verdict("too_thin", TOO_THIN, f"{seen}; it takes {MIN_EVENTS} that did and {MIN_EVENTS} that did not.")
    low, high = outcome.interval
    detail = (
        f"{outcome.recall / recall:.0%} of {recall:,} sessions with recall repeated an earlier error or correction, "
        f"against {outcome.held_out / held:.0%} of {held:,} held out. The difference is "
        f"{100 * outcome.difference:+.1f} points ({CONFIDENCE:.0%} interval {100 * low:+.1f} to {100 * high:+.1f})."
    )
    if high < 0:
        return Verdict("helps", "With recall, fewer sessions repeat a mistake.", detail)
    if low > 0:
        return Verdict("harms", "With recall, more sessions repeat a mistake.", detail)
    return Verdict("unclear", "No difference can be shown so far.", detail)
