"""An answer from a few pages, with citations, that says what the wiki does not know."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import memory
from memory_wiki.book import Claim, Writing
from memory_wiki.compile import refresh
from memory_wiki.facts import cited_facts
from memory_wiki.knowledge import Knowledge
from memory_wiki.model import CLAIM_RULES, CLAIMS, TEXT, array, ask, checked_claims
from memory_wiki.scope import Scope
from memory_wiki.setup import open_vault
from memory_wiki.state import locked, read_state
from memory_wiki.text import MARKER, digest, first_marker, page_slug, sentences, unmarked
from memory_wiki.vault import Vault
from memory_wiki.words import key_terms

MAX_QUESTION = 2000  # characters; a longer text is a document, and matches everything
MAX_SECTIONS = 40  # that the search returns, from which
MAX_PAGES = 6  # pages are read, each up to
PAGE_BYTES = 3000  # so that the prompt does not grow with the vault
DAILY_WEIGHT = 0.7  # what was said on a day counts for less than what was learned from it
MIN_COVERAGE = 0.4  # of the question's terms, below which a section is about something else
MIN_SCORE = 0.5  # of the best section's, below which one only adds noise
MAX_PASSAGES = 4  # in an answer without a model, each up to
PASSAGE_BYTES = 700  # so that it fits on a screen
SAME_PASSAGE = 0.5  # the similarity from which a passage adds nothing to an earlier one,
SAME_OPENING = 80  # as when it holds this much of that one's opening
MAX_GAPS = 5
GAP_BYTES = 300
_NAVIGATION = re.compile(r".*: (?:Related(?: Concepts)?|Sources(?: Consulted)?|Recent Days|Gaps)")
_SOURCE_LINE = re.compile(r"(?m)^Source:\[\^.*")  # the citation under a list or code
_BETWEEN_PARTS = re.compile(r"\n\n+(?=\S)|\n(?=[-*] |<!--)")
_SAYS_NOTHING = re.compile(  # footnotes, labels, bare links, and a timeline's pointers to what is told elsewhere
    r"<!--|\[\^|\*\*Context:|\S+ ?\w*:\*\*$|- \[\[[^\]]*\]\]$|- \w+(?: \w+)?(?:, in force:|: .* See \[\[[^\]]*\]\]\.$)"
)
_INSTRUCTIONS = f"""Answer the question from these pages of a programmer's own wiki, and from nothing else. Cite
pages by name. Put the direct answer first. Under `gaps`, say briefly what the question asks that the pages do not
settle; if they settle nothing, give no claims. {CLAIM_RULES}"""


@dataclass
class Answer:
    question: str
    claims: list[Claim]
    gaps: list[str]
    consulted: dict[str, str]  # each page's name, and what was read of it
    by_model: bool


def answer_question(vault: Vault, question: str, use_model: bool, scope: Scope) -> Answer:
    if len(question) > MAX_QUESTION or not memory.terms(question):
        raise memory.Refusal(f"ask a question with a word to search for, in at most {MAX_QUESTION:,} characters")
    question = memory.one_line(memory.scrub(question))
    pages = _consult(vault, question, scope)
    read = {name: memory.clip("\n".join(parts), PAGE_BYTES) for name, parts in pages.items()}
    if pages and use_model and memory.model_ready():
        try:
            return _written_answer(question, read)
        except (memory.Failure, OSError) as error:  # in a sandbox, the call cannot be counted
            memory.say(f"Giving passages instead of an answer: {error}")
    return Answer(question, _best_passages(pages, question), _gaps(question, read), read, by_model=False)


def _search(vault: Vault, question: str, scope: Scope) -> list[memory.Hit]:
    """The sections that are about a question, the best first."""
    daily = os.path.join(vault.root, "daily")
    folders = [vault.root, daily] if memory.inside(daily, vault.root) else [vault.root]
    answers = os.path.join(vault.root, "qa", "")

    shown = {note.path: note for note in scope.view(vault).notes.values()} if scope.key else {}

    def is_shown(hit: memory.Hit) -> bool:
        note = shown.get(hit.path)
        if not note or note.kind != "daily":
            return note is not None or not scope.key
        return all(line.strip() in note.text for line in hit.text.split("\n") if not line.startswith("<!--"))

    def is_source(hit: memory.Hit) -> bool:
        return not hit.path.startswith(answers) and not _NAVIGATION.fullmatch(hit.title) and is_shown(hit)

    def weight(hit: memory.Hit) -> float:
        return hit.score * DAILY_WEIGHT if hit.path.startswith(daily + os.sep) else hit.score

    hits = memory.search_pages(folders, question, MAX_SECTIONS, is_source)
    wanted = key_terms(question) or set(memory.terms(question))
    least = max(MIN_COVERAGE * len(wanted), min(len(wanted), 2))
    found = []
    for hit in sorted(hits, key=weight, reverse=True):
        covers = len(wanted.intersection(memory.terms(f"{hit.title} {hit.text}"))) >= least
        if covers and hit.score >= MIN_SCORE * hits[0].score:
            found.append(hit)
    return found


def _consult(vault: Vault, question: str, scope: Scope) -> dict[str, list[str]]:
    """The paragraphs and list items of the best sections, by page. Both come best first."""
    pages: dict[str, list[str]] = {}
    wanted = key_terms(question)
    for hit in _search(vault, question, scope):
        name = os.path.relpath(hit.path, vault.root).replace(os.sep, "/")[:-3]
        parts = _parts(hit, wanted)
        if parts and (name in pages or len(pages) < MAX_PAGES):
            pages.setdefault(name, []).extend(parts)
    return {name: sorted(parts, key=lambda part: -len(wanted & key_terms(part))) for name, parts in pages.items()}


def _parts(section: memory.Hit, wanted: set[str]) -> list[str]:
    """A section that was found by its heading answers as a whole."""
    parts = [part for part in _BETWEEN_PARTS.split(section.text) if not _SAYS_NOTHING.match(part)]
    page, _, heading = section.title.rpartition(": ")
    if parts and page and wanted & (key_terms(heading) - key_terms(section.text)):
        return ["\n".join([f"{heading}:", *parts])]
    return parts


def _written_answer(question: str, read: dict[str, str]) -> Answer:
    shown = {name: unmarked(text) for name, text in read.items()}
    data = {"question": question, "pages": shown}
    reply = ask("wiki query", _INSTRUCTIONS, data, {"claims": CLAIMS, "gaps": array(TEXT)})
    claims = checked_claims(reply["claims"], shown)
    if reply["claims"] and not claims:
        raise memory.Failure("the pages bear out none of the model's claims")
    proposed = [gap for gap in reply["gaps"] if isinstance(gap, str) and gap]
    gaps = [memory.clip(memory.scrub(gap), GAP_BYTES) for gap in proposed[:MAX_GAPS]]
    if not claims and not gaps:
        gaps = ["The pages that were consulted do not answer this."]
    return Answer(question, claims, gaps, read, by_model=True)


def _best_passages(pages: Mapping[str, Sequence[str]], question: str) -> list[Claim]:
    claims: list[Claim] = []
    for name, (best, *_) in pages.items():
        text = _passage(best, key_terms(question))
        if text and not any(_repeats(text, claim.text) for claim in claims):
            claims.append(Claim(text, [name], first_marker(best)))
    return claims[:MAX_PASSAGES]


def _passage(part: str, wanted: set[str]) -> str:
    """A paragraph as plain text. One that is too long starts at the sentence with the most `wanted` terms."""
    plain = unmarked(MARKER.sub("", _SOURCE_LINE.sub("", part)))
    found = sentences(plain) or [plain]
    if len(" ".join(found).encode()) > PASSAGE_BYTES:
        best = max(found, key=lambda sentence: len(wanted & key_terms(sentence)))
        found = found[found.index(best) :]
    return memory.clip(" ".join(found), PASSAGE_BYTES)


def _repeats(text: str, earlier: str) -> bool:
    return earlier[:SAME_OPENING] in text or memory.similarity(text, earlier) >= SAME_PASSAGE


def _gaps(question: str, read: Mapping[str, str]) -> list[str]:
    if not read:
        return ["Nothing in the wiki answers this."]
    found = key_terms(" ".join([*read, *read.values()]))
    words = memory.unique(word.strip("?!.,;:\"'`()") for word in question.split())
    missing = [word for word in words if key_terms(word) and key_terms(word).isdisjoint(found)]
    return [f"The pages found do not mention: {', '.join(missing)}."] if missing else []


def answer_and_file(question: str, use_model: bool, scope: Scope) -> tuple[Answer, str | None]:
    """Answer from an up-to-date vault, and keep the answer for as long as what it cites holds. Returns its page too."""
    with locked():
        current, state = refresh(), read_state()
    answer = answer_question(current.vault, question, use_model, scope)
    if not answer.claims:
        return answer, None
    with locked():
        if state.erased_since():
            raise memory.Failure("something was forgotten while the answer was written; ask again")
        vault = open_vault()
        key = _answer_key(answer.question, vault.book.answers)
        vault.book.answers[key] = _writing(answer, current.vault, current.known)
        vault.save_book()
        page = refresh("QUERY").vault.compiled().get(key)
    return answer, page.name if page else None


def _answer_key(question: str, filed: Mapping[str, Writing]) -> str:
    """A question that is asked again replaces its answer. Another that has the same slug does not."""

    def plain(text: str) -> str:
        return text.lower().rstrip("?. ")

    key = f"qa/{page_slug(question)}"
    if key in filed and plain(filed[key].heading) != plain(question):
        return f"{key}-{digest(plain(question), length=6)}"
    return key


def _writing(answer: Answer, vault: Vault, known: Knowledge) -> Writing:
    pages = {name for claim in answer.claims for name in claim.sources}
    cited = {label for name in pages for label in cited_facts(answer.consulted[name])}
    about = sorted(fact.hash for fact in known.facts if fact.id in cited and not fact.sitting)
    revisions = (vault.revision(vault.notes[name]) for name in answer.consulted if name in vault.notes)
    rests = sorted({fact for revision in revisions if revision for fact in revision.rests})
    return Writing(answer.question, answer.claims, about, rests, answer.gaps, memory.now())
