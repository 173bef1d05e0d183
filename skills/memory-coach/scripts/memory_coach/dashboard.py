"""How a person stands with a project's questions. Nothing here reads or writes a file."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import memory
from memory_coach.records import CATEGORIES, FORMAT, Attempt, Question
from memory_coach.schedule import MASTERED_DAYS, Review, reviews_from

CLEARING_GRADE = 4  # a later answer this good closes a misconception and its task


@dataclass(frozen=True)
class Standing:
    """Counts only, so that it can be shown anywhere."""

    category: str
    questions: int
    new: int
    due: int
    mastered: int
    attempts: int
    mean_grade: float | None


@dataclass(frozen=True)
class Row:
    id: str
    question: str
    category: str
    last_grade: int | None
    review: Review
    misconceptions: tuple[str, ...]  # those still open
    tasks: tuple[str, ...]


@dataclass(frozen=True)
class Dashboard:
    project: str
    day: str
    next_due: str | None
    total: Standing
    categories: list[Standing]
    questions: list[Row]
    format: int = FORMAT


def mean_grade(grades: Sequence[int]) -> float | None:
    return round(sum(grades) / len(grades), 1) if grades else None


def dashboard(project: str, questions: Sequence[Question], attempts: Sequence[Attempt], today: str) -> Dashboard:
    reviews, asked = reviews_from(attempts), defaultdict(list)
    for attempt in attempts:
        asked[attempt.question].append(attempt)
    rows = [_row(question, reviews.get(question.id, Review()), asked[question.id]) for question in questions]
    groups = {category: [row for row in rows if row.category == category] for category in CATEGORIES}
    return Dashboard(
        project=project,
        day=today,
        next_due=min((row.review.due for row in rows if row.review.due), default=None),
        total=_standing("all", rows, asked, today),
        categories=[_standing(category, group, asked, today) for category, group in groups.items() if group],
        questions=rows,
    )


def _row(question: Question, review: Review, attempts: Sequence[Attempt]) -> Row:
    uncleared: list[Attempt] = []
    for attempt in attempts:
        if attempt.grade >= CLEARING_GRADE:
            uncleared.clear()
        uncleared.append(attempt)
    return Row(
        id=question.id,
        question=question.question,
        category=question.category,
        last_grade=attempts[-1].grade if attempts else None,
        review=review,
        misconceptions=memory.unique(attempt.misconception for attempt in uncleared if attempt.misconception),
        tasks=memory.unique(attempt.task for attempt in uncleared if attempt.task),
    )


def _standing(category: str, rows: Sequence[Row], asked: Mapping[str, Sequence[Attempt]], today: str) -> Standing:
    grades = [attempt.grade for row in rows for attempt in asked[row.id]]
    return Standing(
        category=category,
        questions=len(rows),
        new=sum(row.last_grade is None for row in rows),
        due=sum(row.review.is_due(today) for row in rows),
        mastered=sum(row.review.interval >= MASTERED_DAYS for row in rows),
        attempts=len(grades),
        mean_grade=mean_grade(grades),
    )
