"""The words and pairs of words that a text may be about, and which of them a project uses as the names of things."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from math import hypot, log, pow
from typing import NamedTuple

import memory
from memory_wiki.facts import Fact

READ_CHARS = 3000  # of a fact, which has shown by then what it is about
MAX_WORD_CHARS = 32  # a longer one is data
TITLE_WEIGHT = 1  # of a phrase in a title, beside a mention or two in the text
VECTOR_PHRASES = 30  # that stand for a fact
HIGHLIGHTS = 3  # titles by which the index tells what is on a page, with one more
FACTS_PER_HIGHLIGHT = 12  # for so many of its facts
SAME_TITLE = 0.6  # the likeness at which two titles say one thing, as a merge and its commit do
MAX_COVERED = 6  # phrases, for what those titles leave out
PAIR_BONUS = 1.5  # among those: two words name a thing more exactly than either does
ELSEWHERE = 0.25  # how much it counts against one of those that other pages have it too, from 0 to 1
NOUN_SHARE = 0.1  # of its uses, in which a name ends a noun phrase; verbs and adjectives seldom do
SURE_NOUN = 0.25  # the share,
SURE_USES = 5  # or the number of such uses, that leaves no doubt
_TOKEN = re.compile(r"[^\W_]+(?:[-_'’][^\W_]+)*|[^\w\s`*\"]|\n")
_NOT_PROSE = re.compile(r"://\S*|(?<![\w.~/-])[\w.~-]{0,80}/\S*")  # addresses and paths
_CODE_NAME = re.compile(r"\S+[A-Z_]\S*")  # an abbreviation or an identifier
_NO_NAME = re.compile(r"(?i).*[^e]ed|v\d+")  # a participle, or a version of who knows what
_OPENING_VERB = re.compile(r"^\W*(?:[\w-]+: )?\w+ ")  # a commit's title leaves out the article after it
_ARTICLES = frozenset("the a an our its their each every".split())
_BEFORE_A_NOUN = _ARTICLES.union("for of in on with from into during per via".split())
# What any work on any program is described in. Such a word names a subject only beside another, as in "error page".
_GENERAL = """
    action address agent app approach area argument base behavior block body branch byte case cleanup command comment
    commit content context copy count coverage data default description detail directory end entry error failure
    fallback feature feedback field file finding flag flow folder follow-up form function gap git guidance handle helper
    implementation improvement info input item kind level limit line list logic loop main message mode model module name
    note number operation option order output package page parameter part pass path pattern phase place plan point pr
    process reason refactor reference rename repo request response rest return review root rule scope section set setup
    shape side size source state status structure style summary support surface system target task text time tool top
    type update url usage user value variable version view word
    """

Vector = dict[str, float]  # a weight for each phrase


class Word(NamedTuple):
    stem: str
    written: str


@cache
def _stem(word: str) -> str:
    """Nothing for a word that cannot be part of a name."""
    if not 1 < len(word) <= MAX_WORD_CHARS or not word[0].isalpha() or "'" in word or "’" in word:
        return ""
    stem = next(iter(memory.terms(word)), "")
    return "" if stem in memory.common_terms() else stem


@cache
def general_terms() -> frozenset[str]:
    return frozenset(map(_stem, _GENERAL.split()))


def phrase_of(name: str) -> str:
    """The key under which all spellings of a name are counted."""
    return " ".join(_stem(word) or word.lower() for word in name.split())


def _runs(text: str) -> Iterator[tuple[str, list[Word], str]]:
    """Each run of words that say something, between the word or mark before it and the one after it."""
    run: list[Word] = []
    before = ""
    for token in [*_TOKEN.findall(_NOT_PROSE.sub(" ; ", text)), "."]:
        if stem := _stem(token):
            run.append(Word(stem, token))
            continue
        if run:
            yield before.lower(), run, token.lower()
        run, before = [], token


def _phrases(run: Sequence[Word]) -> list[Word]:
    """Its words and pairs of words. The last word and the last pair come last."""
    phrases = list(run[:1])
    for first, second in zip(run, run[1:]):
        phrases += [Word(f"{first.stem} {second.stem}", f"{first.written} {second.written}"), second]
    return phrases


def _unit(weights: Mapping[str, float], most: int) -> Vector:
    """The heaviest phrases, scaled so that the product of two such vectors is their cosine."""
    best = sorted(weights, key=lambda phrase: -weights[phrase])[:most]
    length = hypot(*(weights[phrase] for phrase in best))
    return {phrase: weights[phrase] / length for phrase in best}


@dataclass
class Profile:
    """What one fact speaks of."""

    fact: Fact
    named: set[str] = field(default_factory=set)  # in its title
    asked: list[str] = field(default_factory=list)  # in the prompt that stands for a title
    said: Counter[str] = field(default_factory=Counter)  # anywhere
    vector: Vector = field(default_factory=dict)  # high for what it dwells on and few others mention

    @cached_property
    def about(self) -> list[str]:
        return [phrase for phrase, count in self.said.items() if count > 1 or phrase in self.named]


class Vocabulary:
    """How one project's facts use each phrase."""

    def __init__(self, facts: Sequence[Fact]) -> None:
        self._spellings: dict[str, Counter[str]] = defaultdict(Counter)
        self._as_noun = Counter[str]()
        self._as_verb = Counter[str]()
        self.profiles = [self._read(fact) for fact in facts]
        self._spread = Counter(phrase for profile in self.profiles for phrase in profile.said)
        self._by_id = {profile.fact.id: profile for profile in self.profiles}
        for profile in self.profiles:
            shared = (phrase for phrase in profile.said if self._spread[phrase] > 1)
            profile.vector = _unit({phrase: self._weight(profile, phrase) for phrase in shared}, VECTOR_PHRASES)

    def _weight(self, profile: Profile, phrase: str) -> float:
        stress = log(1 + profile.said[phrase]) + TITLE_WEIGHT * (phrase in profile.named)
        return stress * log(1 + len(self.profiles) / self._spread[phrase])

    def _read(self, fact: Fact) -> Profile:
        profile = Profile(fact)
        title = self._count(_OPENING_VERB.sub(r"\g<0>the ", fact.title) if fact.kind == "commit" else fact.title)
        profile.said.update(title + self._count(fact.text[:READ_CHARS]))
        if fact.kind in ("session", "discussion"):  # a prompt is no title: it is worded before the work is done
            profile.asked = title
        else:
            profile.named.update(title)
        for part in fact.parts:
            profile.named.add(phrase_of(part))
            profile.said[phrase_of(part)] += 1
            self._spellings[phrase_of(part)][part] += 1
        return profile

    def _count(self, text: str) -> list[str]:
        found = []
        for before, run, after in _runs(text):
            phrases = _phrases(run)
            for phrase in phrases:
                self._spellings[phrase.stem][phrase.written] += 1
                found.append(phrase.stem)
            if after in _ARTICLES:
                self._as_verb[run[-1].stem] += 1
            elif before in _BEFORE_A_NOUN:
                self._as_noun.update(phrase.stem for phrase in phrases[-2:])
        return found

    def is_name(self, phrase: str) -> bool:
        """Whether the project uses a phrase as a noun, and it says more than any program's history would."""
        if phrase in general_terms() or _NO_NAME.fullmatch(self.spelling(phrase)):
            return False
        if _CODE_NAME.fullmatch(self.spelling(phrase)):
            return True
        uses = self._as_noun[phrase]
        if uses <= max(self._as_verb[phrase], 1):
            return False
        return uses >= SURE_USES or self._noun_share(phrase) >= NOUN_SHARE

    def _noun_share(self, phrase: str) -> float:
        return self._as_noun[phrase] / sum(self._spellings[phrase].values())

    def spelling(self, phrase: str) -> str:
        return self._spellings[phrase].most_common(1)[0][0]

    def _is_telling(self, profile: Profile, phrase: str) -> bool:
        """A title's words were chosen with care. Elsewhere, a phrase that no other fact has may be a slip."""
        if phrase in profile.named and phrase not in general_terms():
            is_compound = "-" in self.spelling(phrase).split()[-1]
            return is_compound or self.is_name(phrase) or self._noun_share(phrase) >= SURE_NOUN
        is_exact = " " in phrase or _CODE_NAME.fullmatch(self.spelling(phrase)) or self._noun_share(phrase) >= SURE_NOUN
        return self._spread[phrase] > 1 and bool(is_exact or phrase in profile.asked) and self.is_name(phrase)

    def highlights(self, facts: Sequence[Fact]) -> list[Fact]:
        """The facts whose titles tell most of a page, each of another matter. A prompt serves where titles are few."""
        profiles = [self._by_id[fact.id] for fact in facts]
        untold: Vector = defaultdict(float)
        for profile in profiles:
            for phrase, weight in profile.vector.items():
                untold[phrase] += weight
        left = [profile for profile in profiles if profile.fact.kind != "discussion" and profile.fact.title[-1:] != ":"]
        left = left if len(left) > 1 else profiles

        def worth(profile: Profile) -> float:
            titled = sum(untold[phrase] for phrase in sorted({*profile.named, *profile.asked}))
            return titled + sum(untold[phrase] * weight for phrase, weight in profile.vector.items())

        chosen: list[Fact] = []
        while left and len(chosen) < HIGHLIGHTS + len(facts) // FACTS_PER_HIGHLIGHT:
            best = max(left, key=worth)
            chosen.append(best.fact)
            left.remove(best)
            left = [profile for profile in left if memory.similarity(profile.fact.title, best.fact.title) < SAME_TITLE]
            untold.update(dict.fromkeys([*best.named, *best.asked], 0.0))
            untold.update({phrase: untold[phrase] / 2 for phrase in best.vector})
        return chosen

    def covered(self, facts: Sequence[Fact], title: str) -> list[str]:
        """A few exact names that tell these facts from the others, each with a word that `title` does not have."""
        holders: dict[str, dict[str, float]] = defaultdict(dict)
        for profile in (self._by_id[fact.id] for fact in facts):
            for phrase in profile.about + profile.asked:
                is_exact = " " in phrase or re.search(r"[a-z][A-Z]|\w[-_]\w", self.spelling(phrase))
                if is_exact and self._is_telling(profile, phrase):
                    bonus = (PAIR_BONUS if " " in phrase else 1) * (1 + TITLE_WEIGHT * (phrase in profile.named))
                    holders[phrase][profile.fact.id] = bonus * self._weight(profile, phrase)
        used = {word.stem for _, run, _ in _runs(title) for word in run}
        shown = Counter[str]()
        chosen: list[str] = []

        def worth(phrase: str) -> float:
            weights = [weight / (1 + shown[name]) ** 2 for name, weight in holders[phrase].items()]
            return sum(weights) * pow(len(weights) / self._spread[phrase], ELSEWHERE)

        while len(chosen) < MAX_COVERED and (left := [x for x in holders if not used.issuperset(x.split())]):
            best = max(left, key=worth)
            used.update(best.split())
            shown.update(holders[best].keys())
            chosen.append(self.spelling(best))
        return chosen
