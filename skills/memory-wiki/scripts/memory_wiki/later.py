"""Which fact comes back to the matter of an earlier one. Rules cannot tell whether it amends it, so none claims to."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

from memory_wiki.facts import Fact
from memory_wiki.phrases import Profile

MAX_HOLDERS = 30  # of one phrase, the latest, with which a fact is compared; that keeps the time linear
MIN_SHARED = 4  # phrases; fewer are shared by chance
SAME_MATTER = 0.36  # the cosine from which two facts are on one matter


def followers(profiles: Sequence[Profile]) -> dict[str, Fact]:
    """By the id of a fact, the latest commit or lesson on the same matter. Talk alone changes nothing."""
    holders: dict[str, list[tuple[Fact, float]]] = defaultdict(list)
    later = {}
    for profile in profiles:
        if profile.fact.sitting:
            continue
        cosines: dict[str, float] = defaultdict(float)
        shared = Counter[str]()
        for phrase, weight in profile.vector.items():
            for earlier, its_weight in holders[phrase][-MAX_HOLDERS:]:
                if not profile.fact.discussion and _can_follow(profile.fact, earlier):
                    cosines[earlier.id] += weight * its_weight
                    shared[earlier.id] += 1
            holders[phrase].append((profile.fact, weight))
        for name, cosine in cosines.items():
            if cosine >= SAME_MATTER and shared[name] >= MIN_SHARED:
                later[name] = profile.fact
    return later


def _can_follow(fact: Fact, earlier: Fact) -> bool:
    """A merge repeats its commit's title, and lessons that are both in force do not outrank each other."""
    return earlier.at < fact.at and earlier.title != fact.title and not (earlier.lesson and fact.lesson)
