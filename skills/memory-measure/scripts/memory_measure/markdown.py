"""The dashboard and the daily report as Markdown."""

from __future__ import annotations

import re
from collections.abc import Sequence

import memory
from memory_measure import words
from memory_measure.cost import Cost, HookTimes
from memory_measure.metrics import METRICS, Metric
from memory_measure.report import Daily, Finding, Overview, Returning
from memory_measure.words import NO_DATA, paragraphs, printable


def dashboard(report: Overview) -> str:
    """Its layout is that of compounding-intelligence's dashboard."""
    return paragraphs(
        ["# Memory metrics", "", f"**Generated:** {report.generated}", "", _escaped(words.scope_text(report))],
        [words.past_text(report)] if report.before_memory.sessions else [],
        _section(words.REPEATED, [f"- {title}: {text}" for title, text in words.stretch_rows(report)]),
        _section("Hold-out", [f"**{report.holdout.headline}** {report.holdout.detail}"]),
        _table(words.outcome_table(report.holdout)),
        *(_metric(metric, report.metrics[metric.key]) for metric in METRICS),
        _cost(report.cost, report.hooks),
        _returning(report.returning),
        _section("By project", _table(words.part_table("Project", report.projects))),
        _section("By host", _table(words.part_table("Host", report.hosts))),
    )


def daily(report: Daily) -> str:
    summary = memory.plural(report.sessions, "session")
    if report.sessions:
        summary += f", {report.sessions_with_repeat:,} with a repeated mistake"
    table = [["Metric", "Value", "Counts"]]
    for metric in METRICS:
        reading = report.metrics[metric.key]
        table.append([metric.title, words.value_text(metric, reading.value), words.counts_text(metric, reading)])
    learned = [f"{memory.short_id(row.id)} {row.title} ({row.project or 'personal'})" for row in report.learned]
    return paragraphs(
        [f"# Memory on {report.day}", "", _escaped(" · ".join([summary, *words.filters_text(report.filters)]))],
        _table(table),
        _section("Learned", [f"- {_escaped(line)}" for line in learned]),
        _cost(report.cost, None),
        _returning(report.returning),
    )


def _metric(metric: Metric, finding: Finding) -> list[str]:
    value = words.value_text(metric, finding.value, f"{NO_DATA} ({metric.missing})")
    trend = words.trend_text(metric, finding.trend) or NO_DATA
    lines = [metric.definition, "", f"**Value:** {value} | **7d trend:** {trend}"]
    if finding.value is not None:
        lines += ["", *(f"- {name}: {count}" for name, count in finding.counts.items())]
    return _section(metric.key, lines)


def _cost(cost: Cost, hooks: HookTimes | None) -> list[str]:
    return _section("Cost", [f"- {name}: {text}" for name, text in words.cost_rows(cost, hooks)])


def _returning(rows: Sequence[Returning]) -> list[str]:
    table = [["Repeats", "Project", "Error or correction", "Answer"]]
    table += [[str(row.repeats), row.project, row.text, words.lesson_text(row)] for row in rows]
    return _section("Keeps coming back", _table(table))


def _section(title: str, lines: Sequence[str]) -> list[str]:
    return [f"## {title}", "", *lines] if lines else []


def _table(table: words.Table) -> list[str]:
    if len(table) < 2:
        return []
    head, *rows = (f"| {' | '.join(map(_escaped, row))} |" for row in table)
    return [head, "|" + "---|" * len(table[0]), *rows]


def _escaped(text: str) -> str:
    """Text that Markdown shows as it is: no tag, link, emphasis or table cell can begin in it."""
    return re.sub(r"[\\`*_\[\]<>|&~!$]|(?<=:)/|(?<=www)\.", r"\\\g<0>", printable(text))
