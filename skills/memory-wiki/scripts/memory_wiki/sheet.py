"""A draft in the making, and how its lines cite their facts."""

from __future__ import annotations

from collections.abc import Mapping

from memory_wiki.book import Draft
from memory_wiki.facts import Fact
from memory_wiki.plan import Plan, daily_key
from memory_wiki.text import link


class Sheet:
    """It notes each fact of which the text holds a trace, so that an erasure finds it."""

    def __init__(self, key: str, plan: Plan, names: Mapping[str, str]) -> None:
        self.key = key
        self.plan = plan
        self.names = names  # where the page with each key is in the vault
        self.rests: set[str] = set()

    def link(self, key: str) -> str:
        """A link shows the page's title, whose words are those of its first fact."""
        page = self.plan.pages[key]
        self.rests.update(fact.hash for fact in page.facts[:1])
        return link(self.names[key], page.title)

    def day_link(self, day: str) -> str:
        return link(self.names[daily_key(day)], day)

    def draft(self, text: str) -> Draft:
        return Draft(self.key, text.rstrip("\n") + "\n", sorted(self.rests))


def marked(text: str, provenance: str) -> str:
    return text if provenance == "extracted" else f"{text} ^[{provenance}]"


def cited(text: str, fact: Fact) -> str:
    return marked(f"{text}[^{fact.id}]", fact.provenance)
