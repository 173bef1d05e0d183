"""What a model is asked, and what is believed of its answer. It proposes sentences; it never names or edits a file."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import memory
from memory_wiki.book import Claim, Writing
from memory_wiki.note import MAX_SUMMARY
from memory_wiki.passages import objects
from memory_wiki.plan import Page
from memory_wiki.text import PROVENANCE, page_slug
from memory_wiki.words import key_terms

PURPOSE = "wiki compile"
PROMPT_BYTES = 24_000  # of sources in one call, whatever the size of the vault
FACT_BYTES = 3000  # of one of them: its point has been made by then
FRAMING_BYTES = 100  # that a source's id and quotation marks may take
PAGES_PER_CALL = 6  # more would save calls, and one failure would cost more prose
MAX_CLAIMS = 12  # an opening, not a second page
MAX_CLAIM_CHARS = 600
MIN_QUOTE = 8  # characters; a shorter quote is found anywhere
TEXT = {"type": "string"}
_NUMBER = re.compile(r"\d+(?:\.\d+)*")


def array(items: Mapping[str, Any]) -> dict[str, Any]:
    return {"type": "array", "items": items}


_CLAIM = {"text": TEXT, "sources": array(TEXT), "quote": TEXT, "provenance": {**TEXT, "enum": list(PROVENANCE)}}
CLAIMS = array(memory.object_schema(_CLAIM))
CLAIM_RULES = f"""Each claim is one or two plain sentences, with the ids of the `sources` that it rests on and a `quote`
copied word for word from one of them. Its `provenance` is `extracted` if a source says it, `inferred` if it is your own
conclusion, and `ambiguous` if the sources are unclear or disagree. Use no name, number, command or address that the
sources lack, and no links or headings. Give at most {MAX_CLAIMS} claims."""
_PROSE = f"""You write the opening of encyclopedia pages for a programmer's own wiki. For each page give its `id`, a
`summary` of under {MAX_SUMMARY} characters, and `claims` that read as connected prose: what it is, what holds, and
why. The sources come oldest first: where they disagree the later holds, so say what changed. Be factual and brief, and
use only that page's sources. {CLAIM_RULES}"""
_PAGES = array(memory.object_schema({"id": TEXT, "summary": TEXT, "claims": CLAIMS}))


def ask(purpose: str, instructions: str, data: object, reply_keys: dict[str, Any]) -> dict[str, Any]:
    text = json.dumps(data, ensure_ascii=False, indent=1)
    return memory.ask_model(purpose, instructions, text, memory.object_schema(reply_keys))


def _plain(text: str) -> str:
    return memory.one_line(re.sub(r"[`*\\]", "", text).lower())


def is_quoted(quote: object, text: str) -> bool:
    return isinstance(quote, str) and len(_plain(quote)) >= MIN_QUOTE and _plain(quote) in _plain(text)


def _is_grounded(text: object, sources: str) -> bool:
    """Whether a sentence is about its sources, and has no number, code or address that they lack."""
    if not isinstance(text, str) or len(text) > MAX_CLAIM_CHARS:
        return False
    code = text.split("`")[1::2]
    addresses = [word.strip("().,;") for word in text.split() if "://" in word or "www." in word]
    return (
        not key_terms(text).isdisjoint(key_terms(sources))
        and set(_NUMBER.findall(text)) <= set(_NUMBER.findall(sources))
        and all(_plain(exact) in _plain(sources) for exact in code + addresses)
    )


def checked_claims(proposed: object, sources: Mapping[str, str]) -> list[Claim]:
    """The claims that cite only what was shown and are grounded in it. One without a true quote counts as inferred."""
    claims = []
    for row in objects(proposed)[:MAX_CLAIMS]:
        cited = list(memory.unique(map(str, row["sources"]))) if isinstance(row.get("sources"), list) else []
        if not cited or not set(cited) <= sources.keys():
            continue
        texts = [sources[source] for source in cited]
        if not _is_grounded(row.get("text"), "\n".join(texts)):
            continue
        provenance = page_slug(str(row.get("provenance")))
        is_unproven = provenance == "extracted" and not any(is_quoted(row.get("quote"), text) for text in texts)
        if provenance not in PROVENANCE or is_unproven:
            provenance = "inferred"
        claims.append(Claim(memory.scrub(row["text"]), cited, provenance))
    return claims


def _shown(page: Page) -> dict[str, str]:
    """A page's facts as the model sees them, cut so that any one page fits in a call."""
    limit = min(PROMPT_BYTES // len(page.facts) - FRAMING_BYTES, FACT_BYTES)
    shown = {}
    for fact in page.facts:
        is_history = fact.kind == "commit" or fact.discussion
        texts = (fact.day, fact.title, " ".join(fact.brief)) if is_history else (fact.heading, fact.title, fact.text)
        parts = memory.unique(filter(None, texts))
        shown[fact.id] = memory.clip("\n".join(parts), limit)
    return shown


def in_calls(pages: Sequence[Page]) -> Iterator[list[Page]]:
    """Pages in groups that fit in one call."""
    batch: list[Page] = []
    size = 0
    for page in pages:
        length = sum(len(text.encode()) for text in _shown(page).values())
        if batch and (len(batch) == PAGES_PER_CALL or size + length > PROMPT_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(page)
        size += length
    if batch:
        yield batch


def calls_left() -> int:
    """Prose takes only its share of the day's calls, so that distilling is not starved."""
    spent = sum(row.get("purpose") == PURPOSE for row in memory.read_ledger(memory.now()[:10], ["model"]))
    return max(int(memory.setting("wiki.daily_calls")) - spent, 0)


def write_prose(pages: Sequence[Page]) -> dict[str, Writing]:
    """One call. A page for which nothing valid comes back gets empty prose, so that it is not paid for again."""
    numbered = {f"page-{number}": page for number, page in enumerate(pages, 1)}
    data = [{"id": label, "title": page.title, "sources": _shown(page)} for label, page in numbered.items()]
    reply = ask(PURPOSE, _PROSE, data, {"pages": _PAGES})
    proposals = {str(row.get("id")): row for row in objects(reply["pages"])}
    seen = sorted({fact.hash for page in pages for fact in page.facts})
    written = {}
    for label, page in numbered.items():
        proposal, sources = proposals.get(label, {}), _shown(page)
        has_summary = _is_grounded(proposal.get("summary"), "\n".join(sources.values()))
        summary = memory.scrub(proposal["summary"]) if has_summary else ""
        written[page.key] = Writing(summary, checked_claims(proposal.get("claims"), sources), page.hashes, seen)
    return written
