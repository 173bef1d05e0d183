"""What a text says, as far as rules can tell: its gist, its reasons, and which other texts are like it."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations

import memory
from memory_wiki.text import sentences

READ_CHARS = 20_000  # a text has shown by then what it is about, and the rest only costs time
MAX_COURTESY_CHARS = 70  # a longer sentence that opens with thanks goes on to say something
RARE = 6  # a term in more texts than this says little about any two of them

_COURTESY = re.compile(
    r"(?i)(?:ah|oh|ok(?:ay)?|yes|yeah|yep|right|sure|hey|hi|hmm|great|good|perfect|excellent|exactly|understood|got it"
    r"|absolutely|definitely|thanks|thank you|sounds|anytime|you're (?:\w+ )?right|will do"
    r"|cool|th(?:at's|is is) (?:a |an )?(?:\w+ )?(?:good|great|valid|fair|solid|excellent|reasonable)|gotcha"
    r"|(?:that )?makes (?:\w+ )?sense)\b"
)
_NARRATION = re.compile(r"(?i)my apologies|i apologi[sz]e|(?:now |first,? )?(?:let me|i'll (?:start|begin)) ")
_LABELLED_LINK = re.compile(r"\[([^\[\]\n]{1,200})\]\([^()\n]{1,400}\)")
_REASON = re.compile(
    r"(?i)\b(?:because|since|cause[ds]?|due to|why|reason|so|otherwise|instead|rather than|previously|used to|no longer"
    r"|avoid\w*|prevent\w*|enabl\w+|allow\w*|without|deliberate\w*|intentional\w*|decided|must|never|cannot|\w+n't)\b"
)
_FOLDERS_OF_ANY_PROJECT = frozenset("src lib app apps pkg packages internal cmd main java tmp test tests".split())


def is_filler(sentence: str) -> bool:
    """Whether a sentence only greets, agrees, apologises or announces the next."""
    if _NARRATION.match(sentence) or sentence.endswith((":", "：")):
        return True
    has_detail = len(sentence) >= MAX_COURTESY_CHARS or re.search(r"[\d`]", sentence)
    return not has_detail and bool(_COURTESY.match(sentence))


def gist(text: str, limit: int) -> str:
    """The first whole sentences that say something and fit in `limit` bytes."""
    found = sentences(_LABELLED_LINK.sub(r"\1", text[:READ_CHARS]))
    if not found:
        return ""
    told, *rest = [sentence for sentence in found if not is_filler(sentence)] or found
    for sentence in rest:
        if len(f"{told} {sentence}".encode()) > limit:
            break
        separator = " " if told[-1] in ".!?。！？" else "; "
        told += separator + sentence
    return memory.clip(told, limit)


def abridged(said: Sequence[str], limit: int, lead: int) -> list[str]:
    """The sentences that fit in `limit` bytes, in their order. The first `lead` and the reasons have precedence."""
    kept = set()
    for number in sorted(range(len(said)), key=lambda number: number >= lead and not _REASON.search(said[number])):
        size = len(said[number].encode())
        if size <= limit:
            kept.add(number)
            limit -= size
    return [said[number] for number in sorted(kept)]


def parts_in(paths: Iterable[str]) -> list[str]:
    """The part of the project that each of its files is in: the innermost folder with a name of its own."""
    parts = []
    for path in paths:
        folders = [] if re.match(r"[/~.]|\w:", path) else path.replace("\\", "/").split("/")[:-1]
        parts += [name for name in folders if name[:1].isalpha() and name not in _FOLDERS_OF_ANY_PROJECT][-1:]
    return parts


def key_terms(text: str) -> set[str]:
    return set(memory.terms(text)) - memory.common_terms()


def alike(texts: Mapping[str, str], least: int) -> list[tuple[str, str]]:
    """Pairs of names whose texts share at least `least` rare terms, the closest first. Takes linear time."""
    holders = defaultdict(list)
    for name in sorted(texts):
        for term in key_terms(texts[name]):
            holders[term].append(name)
    shared = Counter(pair for names in holders.values() if len(names) <= RARE for pair in combinations(names, 2))
    return sorted((pair for pair, count in shared.items() if count >= least), key=lambda pair: (-shared[pair], pair))
