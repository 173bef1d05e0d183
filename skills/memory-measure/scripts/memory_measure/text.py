"""The report and the replay as text for a terminal."""

from __future__ import annotations

import textwrap
from collections.abc import Container, Sequence

from memory import plural
from memory_measure import words
from memory_measure.history import Json
from memory_measure.metrics import METRICS
from memory_measure.report import Overview, Part, Returning
from memory_measure.words import paragraphs, printable

# What fits on one screen. --json has the rest.
MAX_PARTS, MAX_RETURNING = 10, 5
WIDTH, MISTAKE_WIDTH, LESSON_WIDTH = 100, 64, 240
CHANCES = {"start": "session starts", "prompt": "prompts", "tool": "commands and edits", "error": "failed commands"}
MOMENTS = {"start": "at the start", "prompt": "at a prompt", "tool": "with the call", "error": "at the error"}


def overview(report: Overview) -> str:
    if not report.sessions and all(finding.value is None for finding in report.metrics.values()):
        advice = "`distill --all` reads your past sessions, and `measure replay` tries the memory on them."
        return f"No data: {words.scope_text(report)}.\n{advice}"
    holdout = report.holdout
    return paragraphs(
        [printable(words.scope_text(report)), *textwrap.wrap(words.past_text(report), WIDTH)],
        [words.REPEATED, *_columns(words.stretch_rows(report))] if report.sessions else [],
        [holdout.headline, *textwrap.wrap(holdout.detail, WIDTH, initial_indent="  ", subsequent_indent="  ")],
        _columns(words.outcome_table(holdout), right=(1, 2)),
        _metrics(report),
        ["Cost", *_columns(words.cost_rows(report.cost, report.hooks))],
        _returning(report.returning[:MAX_RETURNING]),
        _parts("By project", report.projects),
        _parts("By host", report.hosts),
        ["`measure --help` defines each metric, `measure --html` draws them, and `view` shows what is behind them."],
    )


def _columns(rows: Sequence[Sequence[str]], right: Container[int] = ()) -> list[str]:
    """Rows as indented lines. `right` names the columns that are set flush right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]

    def padded(column: int, cell: str) -> str:
        return cell.rjust(widths[column]) if column in right else cell.ljust(widths[column])

    return ["".join(f"  {padded(column, cell)}" for column, cell in enumerate(row)).rstrip() for row in cells]


def _metrics(report: Overview) -> list[str]:
    table = [["", "Value", "Counts", "7-day trend"]]
    for metric in METRICS:
        finding = report.metrics[metric.key]
        trend = words.trend_text(metric, finding.trend) or "–"
        table.append([metric.title, words.value_text(metric, finding.value), words.counts_text(metric, finding), trend])
    return ["Metrics", *_columns(table, right=[1])]


def _returning(rows: Sequence[Returning]) -> list[str]:
    table = [
        [f"{row.repeats}×", row.project, words.lesson_text(row), printable(row.text, MISTAKE_WIDTH)] for row in rows
    ]
    return ["Keeps coming back", *_columns(table, right=[0])] if rows else []


def _parts(title: str, parts: Sequence[Part]) -> list[str]:
    if len(parts) < 2:  # a lone part is the whole
        return []
    table = words.part_table("", parts[:MAX_PARTS])
    lines = [title, *_columns(table, right=range(1, len(table[0])))]
    if len(parts) > MAX_PARTS:
        lines.append(f"  and {len(parts) - MAX_PARTS:,} more in --json")
    return lines


def replay(report: Json) -> str:
    if not report["sessions"]:
        return "No past sessions to replay. Transcripts kept elsewhere can be named: `measure replay FILE…`."
    opening = [
        f"Replayed {plural(report['sessions'], 'session')} in {plural(report['projects'], 'project')}, "
        f"{report['first'][:10]} to {report['last'][:10]}, each seeing only what came before it.",
        f"The rules alone, with no model, would have learned {plural(report['learned'], 'lesson')}.",
    ]
    counts = [["", "Met", "Repeats", "Answer at hand"]]
    for title, found in (("Errors", report["errors"]), ("Corrections", report["corrections"])):
        counts.append([title, f"{found['total']:,}", f"{found['repeats']:,}", f"{found['answered']:,}"])
    spoke = [
        [f"{row['times']:,}", f"of {row['of']:,} {CHANCES[moment]}", f"{row['times'] / row['of']:.0%}"]
        for moment, row in report["spoke"].items()
        if row["of"]
    ]
    examples = report["errors"]["examples"] + report["corrections"]["examples"]
    return paragraphs(
        opening,
        _columns(counts, right=(1, 2, 3)),
        [f"It would have spoken in {plural(report['spoke_in_sessions'], 'session')}:", *_columns(spoke, right=(0, 2))],
        _examples("Repeats that it had the answer for", [row for row in examples if row["lesson"]]),
        _examples("Repeats that it had no answer for", [row for row in examples if not row["lesson"]]),
        ["Whether an agent would have heeded an answer, a replay cannot say. Your memory was not changed."],
    )


def _examples(title: str, rows: Sequence[Json]) -> list[str]:
    lines = [title]
    for row in rows:
        span = f"{printable(row['project'])}, first met {row['first'][:10]}, last {row['last'][:10]}"
        lines.append(f"  {row['repeats']}× {printable(row['text'], WIDTH)}  ({span})")
        if row["lesson"]:
            lines.append(f"     {MOMENTS[row['moment']]}: {printable(row['lesson']['text'], LESSON_WIDTH)}")
    return lines if rows else []
