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
from memory_wiki.phrases import Profile, Vector, Vocabulary, general_terms, phrase_of

MIN_FACTS = 3  # of a subject in a young project. More are asked as it grows, so that its index stays short
GROWTH = 0.22  # times the square root of its facts: 5 of 500, and 11 of 2,500
MIN_TITLES = 2  # that name a subject; a word that is only ever used in passing is none
MAX_CREDIT = 50  # for a subject's size, so that one which spans the project does not swallow narrower ones
NAME_BONUS = 1.3  # for a pair of words, which is exact, and for a name that the project itself files its work under
ROUNDS = 3  # of sorting and naming, in which a word with two meanings gives way to a better name
NAMED = 0.08  # is added to a fact's likeness to a subject that its title names, and half that if its text does
MIN_LIKENESS = 0.06  # below which a fact belongs to no subject
MIN_MENTION = 0.16  # the likeness from which a subject points to what is told elsewhere

Groups = Mapping[str, Sequence[Profile]]  # facts, by a phrase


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
    for _ in range(ROUNDS):
        seeds = _renamed(_members(told, _likeness(told, seeds), least), candidates, parts)
    for profile in told:
        if profile.fact.id in tagged:
            members = seeds.setdefault(tagged[profile.fact.id], [])
            if all(member is not profile for member in members):
                members.append(profile)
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


def _seeds(candidates: Groups, parts: Collection[str], least: int) -> dict[str, list[Profile]]:
    """The best phrase takes its facts, and the others are judged again on what is left to them."""
    queue = [(-float("inf"), phrase) for phrase in sorted(candidates)]
    taken: set[str] = set()
    seeds = {}
    while queue:
        _, phrase = heapq.heappop(queue)
        left = [profile for profile in candidates[phrase] if profile.fact.id not in taken]
        if len(left) < least:
            continue
        merit = _merit(phrase, left) * _bonus(phrase, parts)
        if queue and merit < -queue[0][0]:
            heapq.heappush(queue, (-merit, phrase))
        else:
            seeds[phrase] = left
            taken.update(profile.fact.id for profile in left)
    return seeds


def _likeness(profiles: Sequence[Profile], groups: Groups) -> dict[str, Vector]:
    """For each fact by its id, the subjects that it could belong to, the most like it first."""
    centres, squares = defaultdict(list), {}
    for subject, members in groups.items():
        total = _sum(members)
        squares[subject] = sum(weight**2 for weight in total.values())
        for phrase, weight in total.items():
            centres[phrase].append((subject, weight))
    held = {(subject, profile.fact.id) for subject, members in groups.items() for profile in members}
    found = {}
    for profile in profiles:
        products: Vector = defaultdict(float)
        for phrase, weight in profile.vector.items():
            for subject, its_weight in centres.get(phrase, ()):
                products[subject] += weight * its_weight
        scores = {x: _cosine(product, squares[x], (x, profile.fact.id) in held) for x, product in products.items()}
        for phrase in profile.about:
            if phrase in scores:
                scores[phrase] += NAMED if phrase in profile.named else NAMED / 2
        ranked = sorted(scores.items(), key=lambda pair: -pair[1])
        least = MIN_MENTION if profile.fact.lesson else MIN_LIKENESS  # a lesson on the wrong page would mislead
        found[profile.fact.id] = {subject: score for subject, score in ranked if score >= least}
    return found


def _cosine(product: float, square: float, is_member: bool) -> float:
    """Of a fact and the sum of a subject's other facts. With its own share left in, no fact would ever move."""
    if is_member:
        square, product = square - 2 * product + 1, product - 1
    return product / sqrt(max(square, 1))


def _survivors(choices: Sequence[Collection[str]], least: int, kept: Collection[str]) -> set[str]:
    """The subjects beside the `kept` ones. The smallest gives its facts to their next choice until all have enough."""
    alive = {phrase for ranked in choices for phrase in ranked if phrase not in kept}
    while alive:
        held = Counter(next((x for x in ranked if x in alive or x in kept), "") for ranked in choices)
        smallest = min(alive, key=lambda phrase: (held[phrase], phrase))
        if held[smallest] >= least:
            break
        alive.remove(smallest)
    return alive


def _members(told: Sequence[Profile], likeness: Mapping[str, Vector], least: int) -> dict[str, list[Profile]]:
    """The facts of each subject that has enough."""
    alive = _survivors([likeness[profile.fact.id] for profile in told], least, kept=())
    members = defaultdict(list)
    for profile in told:
        if subject := next((phrase for phrase in likeness[profile.fact.id] if phrase in alive), ""):
            members[subject].append(profile)
    return members


def _renamed(groups: Groups, candidates: Groups, parts: Collection[str]) -> dict[str, list[Profile]]:
    """Each group under the phrase that most of its facts, and fewest others, are about. Namesakes become one."""
    named: dict[str, list[Profile]] = defaultdict(list)
    for members in groups.values():
        held = Counter(phrase for profile in members for phrase in profile.about if phrase in candidates)
        titles = Counter(phrase for profile in members for phrase in profile.named)
        fits = {
            phrase: (count + titles[phrase]) * sqrt(count / len(candidates[phrase])) * _bonus(phrase, parts)
            for phrase, count in held.items()
        }
        if fits:
            named[max(fits, key=fits.__getitem__)] += members
    return dict(named)


def _bonus(phrase: str, parts: Collection[str]) -> float:
    return NAME_BONUS if phrase in parts or " " in phrase else 1


def _file(fact: Fact, likeness: Mapping[str, float], topics: Mapping[str, Topic]) -> None:
    ranked = [phrase for phrase in likeness if phrase in topics]
    if ranked and _is_told(fact):
        topics[ranked.pop(0)].facts.append(fact)
    for phrase in ranked[: 1 if fact.sitting else None]:
        if likeness[phrase] >= MIN_MENTION:
            topics[phrase].mentions.append(fact)
