"""A day's sessions and progress events as Markdown, in the form of claude-memory-compiler's daily logs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import memory
from memory_wiki.book import Draft
from memory_wiki.facts import Fact
from memory_wiki.sessions import Sitting, local
from memory_wiki.sheet import Sheet
from memory_wiki.text import inline, listing

MAX_EDITED = 5  # files that are named; the others are counted


def render_daily(sheet: Sheet, day: str) -> Draft:
    lines = [f"# Daily Log: {day}", "", "## Sessions", ""]
    for fact in sheet.plan.days[day]:
        assert fact.sitting
        sheet.rests.add(fact.hash)
        title = "Progress" if fact.kind == "progress" else inline(fact.title)
        lines += [f"### Session ({local(fact.at, '%H:%M')}) - {title}", ""]
        lines += [f"**Context:** {_context(sheet, fact, fact.sitting)}", ""]
        groups = defaultdict(list)
        for label, line in _entries(sheet, day, fact.sitting):
            groups[label].append(line)
        for label, group in groups.items():
            lines += [f"**{label}:**", *group, ""]
    return sheet.draft("\n".join(lines))


def _context(sheet: Sheet, fact: Fact, sitting: Sitting) -> str:
    counts = []
    if sitting.prompts:
        counts.append(memory.plural(sitting.prompts, "prompt"))
    if sitting.commands:
        failures = f" ({sitting.failed} failed)" if sitting.failed else ""
        counts.append(memory.plural(sitting.commands, "command") + failures)
    files = [inline(name) for name in sitting.edited[:MAX_EDITED]]
    if len(sitting.edited) > MAX_EDITED:
        files.append(f"{len(sitting.edited) - MAX_EDITED} more")
    where = f"{inline(fact.origin)} in {sheet.link(sheet.plan.overview(fact.project))}"
    context = f"{where}: {listing(counts)}." if counts else f"{where}."
    return f"{context} Edited {listing(files)}." if files else context


def _entries(sheet: Sheet, day: str, sitting: Sitting) -> Iterator[tuple[str, str]]:
    """Each bullet of a sitting, after the label under which it stands."""
    if sitting.progress:
        for step in sitting.progress.split("\n"):
            label = "Action Items" if step.startswith(("Next", "Blocked")) else "Progress"
            yield label, f"- {inline(step)}"
    for asked, answered in sitting.exchanges:
        if asked:
            yield "Key Exchanges", f"- You: {inline(asked)}"
        if answered:
            indent = "  " if asked else ""
            yield "Key Exchanges", f"{indent}- Agent: {inline(answered)}"
    for lesson in sheet.plan.logged.get((sitting.session, day), ()):
        home = sheet.plan.home(lesson)
        assert home
        sheet.rests.add(lesson.hash)
        label = "Decisions Made" if lesson.kind in ("decision", "preference") else "Lessons Learned"
        told = "" if home.named_after else f"{inline(lesson.title)} → "
        yield label, f"- {told}{sheet.link(home.key)}"
