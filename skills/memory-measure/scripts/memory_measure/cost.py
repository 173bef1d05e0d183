"""What the memory has cost in one stretch of time: model calls, injected text, and the time that hooks took."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass

from memory_measure.metrics import Window

BYTES_PER_TOKEN = 4  # a rule of thumb: hosts do not say what injected text costs them


@dataclass(frozen=True)
class Cost:
    model_calls: int
    model_tokens: int
    priced_calls: int
    model_usd: float | None  # of the priced calls
    injections: dict[str, int]  # by moment
    injected_bytes: int
    injected_sessions: int
    tokens_per_session: int | None
    guarded_commands: int


@dataclass(frozen=True)
class HookTimes:
    calls: int
    median_ms: float
    p95_ms: float


def cost(window: Window) -> Cost:
    ledger = window.history.ledger
    calls = [call for call in ledger.model_calls if window.holds(call.at)]
    prices = [call.usd for call in calls if call.usd is not None]
    injections = [injection for injection in ledger.injections if window.holds(injection.at)]
    size = sum(injection.bytes for injection in injections)
    sessions = len({injection.session for injection in injections})
    return Cost(
        model_calls=len(calls),
        model_tokens=sum(call.tokens for call in calls),
        priced_calls=len(prices),
        model_usd=round(sum(prices), 4) if prices else None,
        injections=dict(Counter(injection.moment for injection in injections)),
        injected_bytes=size,
        injected_sessions=sessions,
        tokens_per_session=round(size / BYTES_PER_TOKEN / sessions) if sessions else None,
        guarded_commands=sum(window.holds(event.at) for event in ledger.guarded),
    )


def hook_times(window: Window) -> HookTimes | None:
    times = sorted(run.ms for run in window.history.ledger.hook_runs if window.holds(run.at))

    def percentile(rank: float) -> float:
        return times[math.ceil(rank * len(times)) - 1]

    return HookTimes(len(times), percentile(0.5), percentile(0.95)) if times else None
