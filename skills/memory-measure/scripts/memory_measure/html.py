"""The report as one page that needs no network. Its policy lets nothing run or load but its own script and style."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

import memory
from memory_measure import charts, words
from memory_measure.charts import Html, tag
from memory_measure.holdout import Holdout, Outcome
from memory_measure.metrics import METRICS, Metric
from memory_measure.report import Overview, Returning, Usage
from memory_measure.words import NO_DATA

ASSETS = Path(__file__).resolve().parents[2] / "assets"
MAX_LESSONS, MAX_BODY_BYTES = 5000, 2000  # more make the page slow to open
TITLE = "Is the memory helping?"
TREND_NOTE = "Badges: the last 7 days against the 7 before, in colour when it is more than chance."
COST_NOTE = "Model calls serve the whole memory, whichever project is shown."
SOURCES = {"error": "in the words of what was learned", "correction": "your correction"}
SPEAKERS = {"person": "You said", "agent": "An agent said", "tool": "A command printed"}


def page(report: Overview, lessons: Sequence[Usage], view_link: str = "") -> str:
    style, script = (memory.read_text(str(ASSETS / name)) for name in ("page.css", "page.js"))
    policy = f"default-src 'none'; style-src {_source(style)}; script-src {_source(script)}; base-uri 'none'"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("title", TITLE),
        tag("style", Html(style)),
    )
    heading = tag("div", tag("h1", TITLE), tag("p.muted", words.scope_text(report)))
    verdict = _holdout(report.holdout) if report.holdout.outcomes else _glance(report)
    footer = f"Made by memory.py at {report.generated}. It quotes your sessions: read before sharing."
    theme = tag("button", "Light / dark", id="theme", type="button")
    main = tag(
        "main",
        tag("header", heading, tag("div.row", _way_to_view(view_link), theme)),
        _past(report),
        tag("section.pair", verdict, _repeats(report)),
        _returning(report),
        _section("Metrics", TREND_NOTE, "cards", *(_card(metric, report) for metric in METRICS)),
        _section("Cost", COST_NOTE, "pair", _learning_cost(report), _recall_cost(report)),
        _parts(report),
        _lessons(lessons),
        tag("footer.muted", footer),
    )
    whole = tag("html", head, tag("body", main, tag("script", Html(script))), lang="en")
    return f"<!doctype html>\n{whole}\n"


def _source(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _section(title: str, note: str, layout: str, *content: Html) -> Html:
    heading = tag("div.heading", tag("h2", title), tag("p.muted", note))
    return tag("section", heading, tag(f"div.{layout}", *content), id=memory.slug(title))


def _with_code(text: str) -> list[str]:
    """Text in which what stands between backticks is set as code."""
    if text.count("`") % 2:
        return [text]
    return [tag("code", part) if position % 2 else part for position, part in enumerate(text.split("`"))]


def _table(classes: str, table: words.Table) -> Html:
    titles, *rows = table
    head = tag("thead", tag("tr", *(tag("th", title, scope="col") for title in titles)))
    body = tag("tbody", *(tag("tr", *(tag("td", cell) for cell in row)) for row in rows))
    return tag("div.scroll", tag(f"table.{classes}", head, body))


def _figure(value: str, note: str) -> Html:
    return tag("div", tag("p.value.none" if value == NO_DATA else "p.value", value), tag("p.muted", note))


def _glance(report: Overview) -> Html:
    """Stands in for the comparison until there is one."""
    kept = _figure(f"{report.metrics['knowledge_age'].counts['active_lessons']:,}", "lessons kept")
    figures = tag("div.figures", kept, *_past_figures(report), *_recall_figures(report))
    caveat = tag("div.caveat", tag("h3", report.holdout.headline), tag("p.muted", *_with_code(report.holdout.detail)))
    return tag("div.panel.verdict", tag("p.label", "At a glance"), figures, caveat)


def _recall_figures(report: Overview) -> list[Html]:
    if not report.memory_on:
        return []
    return [
        _figure(f"{sum(report.cost.injections.values()):,}", "times recall spoke"),
        _figure(f"{report.metrics['hit_rate'].counts['lessons_used']:,}", "times a lesson was seen to be used"),
        _figure(f"{report.cost.guarded_commands:,}", "commands stopped by a guard"),
    ]


def _past_figures(report: Overview) -> list[Html]:
    if not report.before_memory.sessions:
        return []
    return [
        _figure(f"{report.before_memory.sessions:,}", "past sessions read"),
        _figure(f"{report.before_memory.sessions_with_repeat:,}", "of them had a repeat"),
    ]


def _past(report: Overview) -> str:
    if not report.before_memory.sessions:
        return ""
    counts = [f"{title}, {text} had a repeat." for title, text in words.stretch_rows(report)]
    return tag("p.notice", tag("b", words.past_text(report)), " ", " ".join(counts), id="past")


def _way_to_view(link: str) -> Html:
    if link:
        return tag("a.button", "Browse the memory", href=link, title="`memory view` renews that page")
    return tag("span.muted", *_with_code("Browse it with `memory view`"))


def _holdout(holdout: Holdout) -> Html:
    intervals = [outcome.interval for outcome in holdout.outcomes if outcome.interval]
    reach = max((abs(end) for interval in intervals for end in interval), default=1)
    table = [["Sessions that", "Recall", "Held out", f"Difference, {holdout.confidence:.0%}"]]
    table += [_outcome_row(outcome, holdout, reach) for outcome in holdout.outcomes]
    return tag(
        f"div.panel.verdict.{holdout.verdict}",
        tag("p.label", f"Hold-out · {holdout.share:.0%} of sessions get no recall"),
        tag("h2", holdout.headline),
        tag("p.muted", *_with_code(holdout.detail)),
        _table("numbers.outcomes", table),
    )


def _outcome_row(outcome: Outcome, holdout: Holdout, reach: float) -> list[str]:
    recall, held_out = words.group_counts(outcome, holdout)
    if outcome.difference is None or outcome.interval is None:
        return [outcome.title, recall, held_out, "too few"]
    label = words.interval_text(outcome)
    plot = charts.interval(outcome.interval.low, outcome.difference, outcome.interval.high, reach, label)
    return [
        outcome.title,
        tag("span", f"{outcome.recall / holdout.recall_sessions:.0%}", title=recall),
        tag("span", f"{outcome.held_out / holdout.held_out_sessions:.0%}", title=held_out),
        tag("span", plot, title=label),
    ]


def _repeats(report: Overview) -> Html:
    weeks = report.weeks
    past = sum(1 for _ in takewhile(lambda week: week.sessions_before_memory == week.sessions, weeks))
    past = past if report.before_memory.sessions else 0
    totals = [week.sessions for week in weeks]
    repeating = [week.sessions_with_repeat for week in weeks]
    chart = charts.weekly_sessions([week.start for week in weeks], totals, repeating, past, words.REPEATED)
    keys = [tag("span.key.repeat", "with a repeat"), tag("span.key.all", "all sessions")]
    if past:
        keys.append(tag("span.key.before", "before the memory"))
    note = tag("p.muted", "The first weeks have little history to repeat, which flatters them.")
    title = tag("h3", words.REPEATED)
    return tag("div.panel", tag("p.label", "Week by week"), title, note, chart, tag("p.keys.muted", *keys))


def _card(metric: Metric, report: Overview) -> Html:
    finding = report.metrics[metric.key]
    trend = words.trend_text(metric, finding.trend)
    badge = tag(f"span.badge.{finding.trend.verdict or ''}", trend) if trend else ""
    values = [week.metrics[metric.key].value for week in report.weeks]
    return tag(
        "div.panel.card",
        tag("div.row", tag("h3", metric.title), badge),
        _figure(words.value_text(metric, finding.value), words.counts_text(metric, finding)),
        charts.sparkline(values, f"{metric.title}, week by week"),
        tag("p.definition", metric.definition),
        id=metric.key,
    )


def _learning_cost(report: Overview) -> Html:
    cost = report.cost
    tokens = _figure(charts.compact(cost.model_tokens), f"tokens in {memory.plural(cost.model_calls, 'call')}")
    if cost.model_usd is None:
        price = _figure(NO_DATA, "no call reported a price")
    else:
        price = _figure(f"${cost.model_usd:,.2f}", f"as reported for {cost.priced_calls:,} of them")
    amounts = {week.start: week.cost.model_tokens for week in report.weeks}
    return _cost_panel("Learning", [tokens, price], "Model tokens a week", amounts)


def _recall_cost(report: Overview) -> Html:
    tokens, hooks = report.cost.tokens_per_session, report.hooks
    size = _figure(NO_DATA if tokens is None else f"≈{tokens:,}", "tokens per session that got any")
    if hooks:
        time = _figure(f"{hooks.median_ms:.0f} ms", f"per hook; 95% within {hooks.p95_ms:.0f} ms")
    else:
        time = _figure(NO_DATA, "no hooks in the last 7 days")
    amounts = {week.start: week.cost.injected_bytes for week in report.weeks}
    return _cost_panel("Recall", [size, time], "Bytes injected a week", amounts)


def _cost_panel(title: str, figures: Sequence[Html], label: str, amounts: dict[str, int]) -> Html:
    chart = charts.weekly_amounts(list(amounts), list(amounts.values()), label)
    return tag("div.panel", tag("h3", title), tag("div.figures", *figures), tag("p.label", label), chart)


def _returning(report: Overview) -> Html:
    rows, has_memory = report.returning, report.with_memory.sessions > 0
    table = [["Repeats", "Error or correction", "Project", "With memory", "Last", "Lesson"]]
    table += [_returning_row(row, rows[0].repeats, has_memory) for row in rows]
    content = _table("returning", table) if rows else tag("p.empty", "No error or correction has come back.")
    return _section("Keeps coming back", "Met again by a later session of the same project.", "panel", content)


def _returning_row(row: Returning, most: int, has_memory: bool) -> list[str]:
    count = tag("div.count", tag("b", f"{row.repeats:,}×"), charts.meter(row.repeats / most))
    source = f"from `{row.command}`" if row.command else SOURCES[row.kind]
    mistake = tag("div", tag(f"p.{row.kind}", row.text), tag("p.muted", *_with_code(source)))
    recent = f"{row.repeats - row.before_memory:,}×" if has_memory else "–"
    if row.lesson:
        answer = tag("a", memory.short_id(row.lesson.id), href="#lessons", title=row.lesson.text)
    else:
        answer = tag("span.badge.worse", "none yet")
    return [count, mistake, row.project, recent, charts.short_date(row.last), answer]


def _parts(report: Overview) -> Html:
    tables = [words.part_table("Project", report.projects), words.part_table("Host", report.hosts)]
    content = [_table("numbers.parts", table) for table in tables if table] or [tag("p.empty", "No sessions yet.")]
    return _section("By project and host", "The same eight metrics. A dash means no data.", "panel", *content)


def _lessons(lessons: Sequence[Usage]) -> Html:
    note = f"{len(lessons):,} active, the most used first. Open one for its evidence."
    if len(lessons) > MAX_LESSONS:
        note += f" The page holds the first {MAX_LESSONS:,}."
    box = tag("input", id="search", type="search", placeholder="Search lessons and evidence", aria_label="Search")
    search = tag("div.row", box, tag("span.muted", id="found", role="status"))
    listed = tag("div", *map(_lesson, lessons[:MAX_LESSONS]), id="list")
    more = tag("button", "Show more", id="more", type="button", hidden="")
    return _section("Lessons", note, "panel", search, listed, more)


def _lesson(usage: Usage) -> Html:
    lesson, name = usage.lesson, memory.short_id(usage.lesson.id)
    summary = tag(
        "summary",
        tag("span.badge", lesson.kind),
        tag("span.title", *_with_code(lesson.title)),
        tag("span.muted", f"{usage.project or 'personal'} · given {usage.given:,}× · used {usage.used:,}×"),
    )
    content = []
    if lesson.body != lesson.title:
        content.append(tag("p.body", *_with_code(memory.clip(lesson.body, MAX_BODY_BYTES))))
    content += map(_quote, lesson.evidence)
    if not lesson.evidence:
        content.append(tag("p.muted", f"No quote: saved directly, by {lesson.actor}."))
    facts = f"{name} · {lesson.scope} · confidence {lesson.confidence:.2f} · confirmed {lesson.updated[:10]}"
    return tag("details", summary, tag("div", *content, tag("p.muted", facts)), data_lesson=name)


def _quote(evidence: memory.Evidence) -> Html:
    source = " · ".join(filter(None, [SPEAKERS.get(evidence.by, evidence.by), evidence.at[:10]]))
    return tag("blockquote", tag("p", evidence.quote), tag("p.muted", source))
