"""What a text says, as far as rules can tell: its gist, the things that it names, and which other texts are like it."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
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
_SOURCE_FILE = re.compile(
    r"(?<![\w.-])[A-Za-z_][\w.-]{0,60}\."
    r"(?:py|[jt]sx?|go|rs|rb|java|kt|swift|php|cs|cpp|sql|sh|toml|ya?ml|ini|tf)(?![\w(-])"
)
_NOT_FILES = re.compile(r"(?:Node|Next|Vue|React|Nuxt|Express|Three|D3)\.js|__init__\.py")
_ALSO_WORDS = frozenset("black brew bun bundle composer go helm jest just make mocha node poetry rake yarn".split())
_UNREMARKABLE = frozenset(["git", "python", "python3"])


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


def entities_in(text: str) -> list[str]:
    """The source files and tools that a text names. A tool whose name is also a word counts only as code."""
    text = re.sub(r"://\S*", " ", text[:READ_CHARS])
    words = set(re.findall(r"(?<![\w./-])[a-z][a-z0-9-]{1,20}(?![\w/-])", text.lower())) - _ALSO_WORDS
    words.update(re.findall(r"`([a-z0-9-]{2,20}) ", text))
    files = (name for name in _SOURCE_FILE.findall(text) if not _NOT_FILES.fullmatch(name))
    return [*memory.unique(files), *sorted((words & memory.TOOLS) - _UNREMARKABLE)]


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
