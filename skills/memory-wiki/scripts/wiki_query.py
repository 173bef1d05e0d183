"""An answer from a few pages, with citations, that says what the wiki does not know."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import wiki_model
from wiki_compile import cited_facts, compile_vault, open_vault, something_was_erased
from wiki_facts import gather
from wiki_text import MARKER, key_terms, page_slug, sentences, unmarked
from wiki_vault import Claim, Vault, Writing, locked, read_state

import memory

MAX_QUESTION = 2000
MAX_PAGES = 6
MAX_PASSAGES = 4
PAGE_BYTES = 3000  # of each page in the prompt
PASSAGE_BYTES = 700
MIN_COVERAGE = 0.4  # of the question's terms, below which a passage is about something else
_NAVIGATION = re.compile(r".*: (?:Related(?: Concepts)?|Sources(?: Consulted)?|Recent Days|Gaps)")
_INSTRUCTIONS = f"""Answer the question from these pages of a programmer's own wiki, and from nothing else. Cite
pages by name. Put the direct answer first. Under `gaps`, say briefly what the question asks that the pages do not
settle; if they settle nothing, give no claims. {wiki_model.CLAIM_RULES}"""
_SCHEMA = memory.object_schema({"claims": wiki_model.CLAIMS, "gaps": wiki_model.array(wiki_model.TEXT)})


@dataclass
class Answer:
    writing: Writing
    consulted: dict[str, str]  # each page's name, and what was read of it
    by_model: bool


def _consult(vault: Vault, question: str) -> dict[str, list[str]]:
    """The paragraphs and list items of the best sections, by page. Both come best first."""
    daily = os.path.join(vault.root, "daily")
    folders = [vault.root, *([daily] if memory.inside(daily, vault.root) else [])]
    wanted = key_terms(question) or set(memory.terms(question))
    hits = memory.search_pages(folders, question, 40, lambda hit: not _NAVIGATION.fullmatch(hit.title))
    least = max(MIN_COVERAGE * len(wanted), min(len(wanted), 2))
    pages: dict[str, list[str]] = {}
    for hit in sorted(hits, key=lambda hit: -hit.score * (0.7 if hit.path.startswith(daily + os.sep) else 1)):
        name = os.path.relpath(hit.path, vault.root).replace(os.sep, "/")[:-3]
        covers = len(wanted & set(memory.terms(f"{hit.title} {hit.text}"))) >= least and hit.score >= hits[0].score / 2
        if covers and not name.startswith("qa/") and (name in pages or len(pages) < MAX_PAGES):
            parts = re.split(r"\n\n+(?=\S)|\n(?=[-*] |<!--)", hit.text)
            told = [
                part for part in parts if not re.match(r"<!--|\[\^|\*\*Context:|\S+ ?\w*:\*\*$|- \[\[[^\]]*\]\]$", part)
            ]
            pages.setdefault(name, []).extend(told)
    ranked = {name: sorted(parts, key=lambda part: -len(wanted & key_terms(part))) for name, parts in pages.items()}
    return {name: parts for name, parts in ranked.items() if parts}


def _best_passages(pages: Mapping[str, Sequence[str]], question: str) -> list[Claim]:
    claims: list[Claim] = []
    wanted = key_terms(question)
    for name, (best, *_) in pages.items():
        found = sentences(unmarked(MARKER.sub("", best))) or [unmarked(best)]
        start = max(range(len(found)), key=lambda n: len(wanted & key_terms(found[n])))
        text = " ".join(found if len(" ".join(found).encode()) <= PASSAGE_BYTES else found[start:])
        if all(memory.similarity(text, claim.text) < 0.5 and claim.text[:80] not in text for claim in claims):
            claims.append(Claim(memory.clip(text, PASSAGE_BYTES), [name], [*MARKER.findall(best), "extracted"][0]))
    return claims[:MAX_PASSAGES]


def ask(vault: Vault, question: str, use_model: bool) -> Answer:
    if not memory.terms(question[:MAX_QUESTION]) or len(question) > MAX_QUESTION:
        raise memory.Refusal(f"ask a question with a word to search for, in at most {MAX_QUESTION:,} characters")
    question = " ".join(memory.scrub(question).split())
    pages = _consult(vault, question)
    read = {name: memory.clip("\n".join(parts), PAGE_BYTES) for name, parts in pages.items()}
    if pages and use_model and memory.model_ready():
        shown = {name: unmarked(text) for name, text in read.items()}
        try:
            data = json.dumps({"question": question, "pages": shown}, ensure_ascii=False, indent=1)
            reply = memory.ask_model("wiki query", _INSTRUCTIONS, data, _SCHEMA)
        except (memory.Failure, OSError) as error:  # in a sandbox, the call cannot be counted
            memory.say(f"Giving passages instead of an answer: {error}")
        else:
            claims = wiki_model.checked_claims(reply["claims"], shown)
            gaps = [memory.clip(memory.scrub(gap), 300) for gap in reply["gaps"][:5] if isinstance(gap, str) and gap]
            if claims or not reply["claims"]:
                gaps = gaps or ([] if claims else ["The pages that were consulted do not answer this."])
                return Answer(Writing(question, claims, [], [], gaps, memory.now()), read, True)
            memory.say("Giving passages instead of an answer: the pages bear out none of the model's claims.")
    found = key_terms(" ".join([*read, *read.values()]))
    words = memory.unique(word.strip("?!.,;:\"'`()") for word in question.split())
    missing = [word for word in words if key_terms(word) and key_terms(word).isdisjoint(found)]
    gaps = [f"The pages found do not mention: {', '.join(missing)}."] if missing else []
    gaps = gaps if pages else ["Nothing in the wiki answers this."]
    return Answer(Writing(question, _best_passages(pages, question), [], [], gaps, memory.now()), read, False)


def ask_and_file(question: str, use_model: bool) -> tuple[Answer, str]:
    """Answer from an up-to-date vault, and keep the answer as a page for as long as what it cites holds."""
    vault, state = Vault(compile_vault(use_model=False).vault), read_state()
    answer = ask(vault, question, use_model)
    writing, key = answer.writing, f"qa/{page_slug(answer.writing.heading)}"
    if not writing.claims:
        return answer, ""
    with locked():
        if something_was_erased(state):
            raise memory.Failure("something was forgotten while the answer was written; ask again")
        vault = open_vault()
        cited = {
            label for claim in writing.claims for name in claim.sources for label in cited_facts(answer.consulted[name])
        }
        writing.about = sorted(fact.hash for fact in gather().facts if fact.id in cited and not fact.sitting)
        notes = [vault.notes[name] for name in answer.consulted if name in vault.notes]
        writing.rests = sorted({fact for note in notes if (made := vault.revision(note)) for fact in made.rests})
        vault.book.answers[key] = writing
        vault.save_book()
        compile_vault(use_model=False, verb="QUERY")
        return answer, next((one.name for one in Vault(vault.root).book.revisions.values() if one.key == key), "")
