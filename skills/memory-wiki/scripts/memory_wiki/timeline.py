"""A subject's commits, discussions, lessons and sessions as Markdown, day by day."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby

import memory
from memory_wiki.facts import Fact
from memory_wiki.plan import Page
from memory_wiki.sheet import Sheet, cited
from memory_wiki.text import bullets, capitalised, inline, link, sentence

TITLE_BYTES = 140
MAX_CONTENTS = 1000  # entries on an overview, the newest; more could not be read at one sitting
ORDER = "Oldest first. Where two entries disagree, the later one holds."


def timeline(sheet: Sheet, page: Page) -> list[str]:
    lines = [ORDER, ""]
    told: set[str] = set()  # a merge repeats its commits, and a sentence is worth reading once
    for day, facts in groupby(sorted(page.facts + page.mentions, key=lambda fact: fact.at), lambda fact: fact.day):
        lines += [f"### {day}", "", *(line for fact in facts for line in _entry(sheet, page, fact, told)), ""]
    return lines


def _title(fact: Fact) -> str:
    return sentence(inline(memory.clip(fact.title, TITLE_BYTES).replace("**", "").rstrip(".:")))


def _label(fact: Fact) -> str:
    return capitalised(fact.kind.replace("-", " "))


def _entry(sheet: Sheet, page: Page, fact: Fact, told: set[str]) -> Iterator[str]:
    """What is told in full elsewhere, if only further up, gets its title alone."""
    home = sheet.plan.home(fact)
    if home is not page:
        where = sheet.link(home.key) if home else sheet.day_link(fact.day)
        yield cited(f"- {_label(fact)}: {_title(fact)}", fact) + f" See {where}."
        return
    if fact.lesson:
        yield cited(f"- {_label(fact)}, in force: {_title(fact)}", fact)
    else:
        told.add(sentence(fact.title))
        news = [text for text in fact.brief if text not in told]
        told.update(news)
        yield cited(" ".join([f"- **{_label(fact)}: {_title(fact)}**", *map(inline, news)]), fact)
    if later := sheet.plan.later(fact):
        sheet.rests.add(later.hash)
        its_home = sheet.plan.home(later)
        where = f" See {sheet.link(its_home.key)}." if its_home and its_home is not page else ""
        yield cited(f"  - **Later, on {later.day}:** {_title(later)}", later) + where


def contents(sheet: Sheet, pages: Sequence[Page]) -> list[str]:
    """The title of each entry under its subject, for whoever cannot tell from the index where a matter is told."""
    times = sorted(fact.at for page in pages if page.has_history for fact in page.facts)
    oldest = min(times[-MAX_CONTENTS:], default="")
    lines = []
    for page in pages:
        titles = {memory.clip(fact.title, TITLE_BYTES): fact for fact in page.facts if fact.at >= oldest}
        if page.has_history and titles:
            sheet.rests.update(fact.hash for fact in titles.values())
            links = (link(f"{sheet.names[page.key]}#{fact.day}", title) for title, fact in titles.items())
            lines += [f"### {inline(page.title)}", "", *bullets(links), ""]
    return lines
