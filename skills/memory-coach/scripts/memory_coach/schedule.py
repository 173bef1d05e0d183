"""When to ask a question again: SM-2 (P. A. Wozniak, Optimization of Learning, 1990), replayed from the grades."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import memory
from memory_coach.records import Attempt

PASS = 3  # of grades from 0 to 5
FIRST_INTERVALS = (1, 6)  # days; each later one is the last times the ease
MIN_EASE = 1.3
MASTERED_DAYS = 21  # an interval that takes at least four passes, each made when it was due
MAX_DAYS = 3650  # keeps a date a date


@dataclass(frozen=True)
class Review:
    repetitions: int = 0  # passes in a row
    ease: float = 2.5
    interval: int = 0  # days
    due: str = ""  # a day in UTC; empty for a question that was never asked

    def is_due(self, at: str) -> bool:
        return bool(self.due) and self.due <= at[:10]

    def after(self, grade: int, at: str) -> Review:
        """A pass before the question is due changes nothing, so that cramming does not count as mastery."""
        if grade < PASS:
            return replace(self, repetitions=0, interval=1, due=_day(at, 1))
        if self.due and not self.is_due(at):
            return self
        if self.repetitions < len(FIRST_INTERVALS):
            interval = FIRST_INTERVALS[self.repetitions]
        else:
            grown = round(self.interval * self.ease, 2)  # or a float's last digit could add a day
            interval = min(math.ceil(grown), MAX_DAYS)
        shortfall = 5 - grade
        ease = max(MIN_EASE, round(self.ease + 0.1 - shortfall * (0.08 + shortfall * 0.02), 2))
        return Review(self.repetitions + 1, ease, interval, _day(at, interval))


def reviews_from(attempts: Iterable[Attempt]) -> dict[str, Review]:
    """The schedule of each question that has been asked, from its attempts in time order."""
    reviews: dict[str, Review] = {}
    for attempt in attempts:
        reviews[attempt.question] = reviews.get(attempt.question, Review()).after(attempt.grade, attempt.at)
    return reviews


def _day(at: str, days_later: int) -> str:
    return memory.now(memory.seconds(at) + days_later * memory.DAY)[:10]
