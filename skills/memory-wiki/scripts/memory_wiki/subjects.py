"""A project's subjects, found in its own words, and the one under which each fact belongs.

A phrase names a subject when the facts that are about it have other words in common too. Each fact then goes to the
subject whose facts it is most like, whether or not it has that phrase.
"""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from math import sqrt

import memory
from memory_wiki.facts import Fact
from memory_wiki.phrases import Profile, Vector, Vocabulary, general_terms, phrase_of, unit

MIN_FACTS = 3  # of a subject in a young project. More are asked as it grows, so that its index stays short
GROWTH = 0.22  # times the square root of its facts: 5 of 500, and 11 of 2,500
MIN_TITLES = 2  # that name a subject; a word that is only ever used in passing is none
MAX_CREDIT = 50  # for a subject's size, so that one which spans the project does not swallow narrower ones
PART_BONUS = 1.5  # for a name that the project itself files its work under
CENTRE_PHRASES = 120  # that stand for a subject
NAMED = 0.12  # is added to a fact's likeness to a subject that its title names, and half that if its text does
MIN_LIKENESS = 0.07  # below which a fact belongs to no subject
MIN_MENTION = 0.2  # the likeness from which a subject points to what is told elsewhere


@dataclass
class Topic:
    name: str
    is_part: bool  # of the code or its tools, rather than a theme
    facts: list[Fact] = field(default_factory=list)  # that belong here
    mentions: list[Fact] = field(default_factory=list)  # that belong elsewhere, and are about this too


def topics_of(words: Vocabulary, tags: Mapping[str, Sequence[str]], project_name: str) -> list[Topic]:
    """`tags` has each lesson's tags by its id. A tag that two lessons share is a subject, and holds them."""
    told = [profile for profile in words.profiles if _is_told(profile.fact)]
    least = max(MIN_FACTS, round(GROWTH * sqrt(len(told))))
    counts = Counter(phrase_of(part) for profile in words.profiles for part in profile.fact.parts)
    parts = {part for part, count in counts.items() if count >= MIN_TITLES} - general_terms()
    topics, tagged = _tagged(told, tags)
    candidates = _candidates(words, told, parts)
    candidates.pop(phrase_of(project_name), None)
    seeds = _seeds(candidates, parts, least)
    for profile in told:
        if profile.fact.id in tagged:
            seeds.setdefault(tagged[profile.fact.id], []).append(profile)
    likeness = _likeness(words.profiles, seeds)
    likeness.update((name, {phrase: 1.0}) for name, phrase in tagged.items())
    for phrase in sorted(_survivors([likeness[profile.fact.id] for profile in told], least, kept=topics)):
        topics[phrase] = Topic(words.spelling(phrase), is_part=phrase in parts)
    for profile in words.profiles:
        _file(profile.fact, likeness[profile.fact.id], topics)
    return [topic for topic in topics.values() if topic.facts]


def _is_told(fact: Fact) -> bool:
    """A session is told in its daily log and a how-to on its own page, so a subject only points to them."""
    return not fact.sitting and not fact.is_how_to


def _tagged(told: Sequence[Profile], tags: Mapping[str, Sequence[str]]) -> tuple[dict[str, Topic], dict[str, str]]:
    """The subjects that tags make, by phrase, and the phrase for each lesson that has such a tag."""
    shared = Counter(tag for profile in told for tag in tags.get(profile.fact.id, ()))
    topics: dict[str, Topic] = {}
    phrases = {}
    for profile in told:
        if tag := next((tag for tag in tags.get(profile.fact.id, ()) if shared[tag] > 1), ""):
            name = tag if tag in memory.TOOLS else tag.replace("-", " ")
            phrases[profile.fact.id] = phrase_of(name)
            topics.setdefault(phrase_of(name), Topic(name, is_part=tag in memory.TOOLS))
    return topics, phrases


def _candidates(words: Vocabulary, told: Sequence[Profile], parts: Collection[str]) -> dict[str, list[Profile]]:
    """Each phrase that could be a subject's name, with the facts that are about it."""
    titles = Counter(phrase for profile in words.profiles for phrase in profile.named)
    about = defaultdict(list)
    for profile in told:
        for phrase in profile.about:
            if phrase in parts or (titles[phrase] >= MIN_TITLES and words.is_name(phrase)):
                about[phrase].append(profile)
    return dict(about)


def _sum(profiles: Iterable[Profile]) -> Vector:
    total: Vector = defaultdict(float)
    for profile in profiles:
        for phrase, weight in profile.vector.items():
            total[phrase] += weight
    return total


def _merit(phrase: str, profiles: Sequence[Profile]) -> float:
    """The mean likeness of two of the facts, with some credit for their number and for titles that have the phrase."""
    count = len(profiles)
    likeness = (sum(weight**2 for weight in _sum(profiles).values()) - count) / (count * (count - 1))
    return likeness * sqrt(min(count + 2 * sum(phrase in profile.named for profile in profiles), MAX_CREDIT))


def _seeds(candidates: Mapping[str, list[Profile]], parts: Collection[str], least: int) -> dict[str, list[Profile]]:
    """The best phrase takes its facts, and the others are judged again on what is left to them."""
    queue = [(-float("inf"), phrase) for phrase in sorted(candidates)]
    taken: set[str] = set()
    seeds = {}
    while queue:
        _, phrase = heapq.heappop(queue)
        left = [profile for profile in candidates[phrase] if profile.fact.id not in taken]
        if len(left) < least:
            continue
        merit = _merit(phrase, left) * (PART_BONUS if phrase in parts else 1)
        if queue and merit < -queue[0][0]:
            heapq.heappush(queue, (-merit, phrase))
        else:
            seeds[phrase] = left
            taken.update(profile.fact.id for profile in left)
    return seeds


def _likeness(profiles: Sequence[Profile], seeds: Mapping[str, Sequence[Profile]]) -> dict[str, dict[str, float]]:
    """For each fact by its id, the subjects that it could belong to, the most like it first."""
    centres = defaultdict(list)
    for subject, members in seeds.items():
        for phrase, weight in unit(_sum(members), CENTRE_PHRASES).items():
            centres[phrase].append((subject, weight))
    found = {}
    for profile in profiles:
        scores: Vector = defaultdict(float)
        for phrase, weight in profile.vector.items():
            for subject, its_weight in centres.get(phrase, ()):
                scores[subject] += weight * its_weight
        for phrase in profile.about:
            if phrase in seeds:
                scores[phrase] += NAMED if phrase in profile.named else NAMED / 2
        ranked = sorted(scores.items(), key=lambda pair: -pair[1])
        found[profile.fact.id] = {subject: score for subject, score in ranked if score >= MIN_LIKENESS}
    return found


def _survivors(choices: Sequence[Collection[str]], least: int, kept: Collection[str]) -> set[str]:
    """The subjects beside the `kept` ones. The smallest gives up its facts to their next choice until all have enough."""
    alive = {phrase for ranked in choices for phrase in ranked if phrase not in kept}
    while alive:
        held = Counter(next((x for x in ranked if x in alive or x in kept), "") for ranked in choices)
        smallest = min(alive, key=lambda phrase: (held[phrase], phrase))
        if held[smallest] >= least:
            break
        alive.remove(smallest)
    return alive


def _file(fact: Fact, likeness: Mapping[str, float], topics: Mapping[str, Topic]) -> None:
    ranked = [phrase for phrase in likeness if phrase in topics]
    if ranked and _is_told(fact):
        topics[ranked.pop(0)].facts.append(fact)
    for phrase in ranked[: 1 if fact.sitting else None]:
        if likeness[phrase] >= MIN_MENTION:
            topics[phrase].mentions.append(fact)
