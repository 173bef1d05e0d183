"""The wording that the terminal, Markdown and the page share."""

from __future__ import annotations

import re
from collections.abc import Sequence

import memory
from memory import plural
from memory_measure.cost import Cost, HookTimes
from memory_measure.holdout import Holdout, Outcome
from memory_measure.metrics import METRICS, Metric, Reading
from memory_measure.report import Filters, Overview, Part, Returning, Trend

Table = list[list[str]]  # the first row is the head
NO_DATA = "no data"
REPEATED = "Sessions that repeated an earlier error or correction"


def printable(text: str, limit: int = 400) -> str:
    """Someone's text on one line, with nothing in it that a terminal would act on."""
    return memory.clip("".join(filter(str.isprintable, memory.one_line(text))), limit)


def value_text(metric: Metric, value: float | None, missing: str = NO_DATA) -> str:
    if value is None:
        return missing
    return f"{value:.0%}" if metric.is_share else f"{value:.1f}/day"


def counts_text(metric: Metric, reading: Reading) -> str:
    if reading.value is None:
        return metric.missing
    return re.sub(r"( 1 [a-z]+)s$", r"\1", metric.summary.format(**reading.counts))  # `1 day`, not `1 days`


def trend_text(metric: Metric, trend: Trend) -> str:
    """Empty when one of the two weeks has no data."""
    if trend.change is None:
        return ""
    if metric.is_share:
        amount: float = round(100 * trend.change)
        unit = " pt" if abs(amount) == 1 else " pts"
    else:
        amount, unit = round(trend.change, 1), "/day"
    change = f"{amount:+}{unit}" if amount else "steady"
    return f"{change} {trend.verdict}" if trend.verdict else change


def filters_text(filters: Filters) -> list[str]:
    return [f"{name} {value}" for name, value in vars(filters).items() if value]


def scope_text(report: Overview) -> str:
    parts = [plural(report.sessions, "session"), *filters_text(report.filters)]
    if report.since:
        parts.append(f"{report.since[:10]} to {report.generated[:10]}")
    return " · ".join(parts)


def past_text(report: Overview) -> str:
    """What a reader must know of sessions that were only read afterwards. Empty if there are none."""
    if not report.before_memory.sessions:
        return ""
    if not report.with_memory.sessions:
        return "All of this is from before the memory was on: it is your baseline, and no effect of recall."
    return (
        f"The memory has been on since {(report.memory_on or '')[:10]}. "
        "Before and after differ in more than the memory, so a change between them shows no cause."
    )


def stretch_rows(report: Overview) -> list[tuple[str, str]]:
    stretches = {"Before the memory": report.before_memory, "With the memory": report.with_memory}
    return [
        (title, f"{part.sessions_with_repeat:,} of {plural(part.sessions, 'session')}")
        for title, part in stretches.items()
        if part.sessions
    ]


def lesson_text(row: Returning) -> str:
    return f"lesson {memory.short_id(row.lesson.id)}" if row.lesson else "no lesson yet"


def cost_rows(cost: Cost, hooks: HookTimes | None) -> list[tuple[str, str]]:
    rows = [("Model", _model_text(cost)), ("Injected", _injected_text(cost))]
    if hooks:
        times = f"median {hooks.median_ms:.0f} ms, 95th percentile {hooks.p95_ms:.0f} ms"
        rows.append(("Hooks", f"{times}, over {plural(hooks.calls, 'call')} in the last 7 days"))
    if cost.guarded_commands:
        rows.append(("Guards", f"{plural(cost.guarded_commands, 'command')} refused"))
    return rows


def _model_text(cost: Cost) -> str:
    if not cost.model_calls:
        return "no calls"
    spent = f"{plural(cost.model_calls, 'call')}, {cost.model_tokens:,} tokens"
    if cost.model_usd is None:
        return f"{spent}, no price reported"
    if cost.priced_calls < cost.model_calls:
        return f"{spent}, ${cost.model_usd:,.2f} for the {cost.priced_calls:,} with a price"
    return f"{spent}, ${cost.model_usd:,.2f}"


def _injected_text(cost: Cost) -> str:
    if cost.tokens_per_session is None:
        return "nothing"
    size = f"{cost.injected_bytes:,} bytes into {plural(cost.injected_sessions, 'session')}"
    return f"{size}, about {cost.tokens_per_session:,} tokens each"


def interval_text(outcome: Outcome) -> str:
    if outcome.difference is None or outcome.interval is None:
        return "too few to compare"
    low, high = outcome.interval
    return f"{100 * outcome.difference:+.1f} pts ({100 * low:+.1f} to {100 * high:+.1f})"


def group_counts(outcome: Outcome, holdout: Holdout) -> tuple[str, str]:
    """How often it happened with recall, and how often without."""
    return (
        f"{outcome.recall:,} of {holdout.recall_sessions:,}",
        f"{outcome.held_out:,} of {holdout.held_out_sessions:,}",
    )


def outcome_table(holdout: Holdout) -> Table:
    head = ["Sessions that", "With recall", "Held out", f"Difference ({holdout.confidence:.0%} interval)"]
    rows = [[outcome.title, *group_counts(outcome, holdout), interval_text(outcome)] for outcome in holdout.outcomes]
    return [head, *rows] if rows else []


def part_table(title: str, parts: Sequence[Part]) -> Table:
    table = [[title, "Sessions", *(metric.column for metric in METRICS)]]
    for part in parts:
        values = (value_text(metric, part.metrics[metric.key].value, "–") for metric in METRICS)
        table.append([part.name, f"{part.sessions:,}", *values])
    return table if parts else []


def paragraphs(*blocks: Sequence[str]) -> str:
    """Blocks of lines, with a blank line between them. An empty block is left out."""
    return "\n\n".join("\n".join(lines) for lines in blocks if lines)
