"""The lint check that needs a model: similar pages that contradict each other."""

from __future__ import annotations

from collections.abc import Sequence

import memory
from memory_wiki.lint import Finding
from memory_wiki.model import TEXT, array, ask, is_quoted
from memory_wiki.note import Note
from memory_wiki.passages import objects
from memory_wiki.text import digest, unmarked
from memory_wiki.vault import Vault
from memory_wiki.words import alike

SHARED_TERMS = 2  # few, since a pair that is missed here is never compared
PAIRS_PER_CALL = 8
EXCERPT_BYTES = 1500  # of each page, so that a call is no larger than one for prose
SOURCE_CHARS = 8 * EXCERPT_BYTES  # of a page with its links and citations, from which the excerpt is taken
QUOTE_LINES = 5  # over which a quote may be wrapped
SHOWN_BYTES = 160  # of each statement in a finding
_INSTRUCTIONS = """Each numbered pair holds two pages of a programmer's own wiki. Report a pair only if a statement in
the first and a statement in the second cannot both be true, and copy each of the two word for word. A difference of
subject, project or detail is no contradiction. An empty list is a good answer."""
_REPORTS = array(memory.object_schema({"pair": {"type": "integer"}, "first": TEXT, "second": TEXT}))

Pair = tuple[Note, Note]


def contradictions(vault: Vault) -> tuple[list[Finding], int]:
    """Ask about the next few pairs of similar pages. Returns what has been found so far, and how many pairs are left.

    A verdict is kept as two line numbers under a hash of both pages, so no pair is paid for twice.
    """
    pages = {name: page for name, page in vault.pages.items() if page.category != "project"}
    similar = alike({name: _excerpt(page) for name, page in pages.items()}, SHARED_TERMS)
    pairs = {digest(pages[first].text, pages[second].text): (pages[first], pages[second]) for first, second in similar}
    cache = memory.home("cache", "wiki", "compared.json")
    verdicts = {key: lines for key, lines in memory.read_state(cache).items() if key in pairs}
    due = [key for key in pairs if key not in verdicts][:PAIRS_PER_CALL]
    if due:
        verdicts.update(zip(due, _compare([pairs[key] for key in due])))
        memory.write_json(cache, verdicts, durable=False)
    findings = [_finding(pairs[key], *lines) for key, lines in verdicts.items() if all(lines)]
    return findings, len(pairs) - len(verdicts)


def _excerpt(page: Note) -> str:
    lines = page.body[:SOURCE_CHARS].split("\n")
    statements = (line for line in lines if line.strip() and not line.startswith(("[^", "- [[", "## ")))
    return memory.clip(unmarked("\n".join(statements)), EXCERPT_BYTES)


def _compare(pairs: Sequence[Pair]) -> list[tuple[int, int]]:
    """One call. For each pair, the lines that are at odds, with 0 where there is none."""
    data = [
        {"pair": number, "pages": {page.name: _excerpt(page) for page in pair}} for number, pair in enumerate(pairs)
    ]
    reply = ask("wiki lint", _INSTRUCTIONS, data, {"contradictions": _REPORTS})
    reports = {str(row.get("pair")): row for row in objects(reply["contradictions"])}
    verdicts = []
    for number, (first, second) in enumerate(pairs):
        report = reports.get(str(number), {})
        verdicts.append((_line_with(report.get("first"), first), _line_with(report.get("second"), second)))
    return verdicts


def _line_with(quote: object, page: Note) -> int:
    """The line on which a quote begins, or 0 if the page does not say it."""
    lines = [unmarked(line) for line in page.body[:SOURCE_CHARS].split("\n")]
    for number in reversed(range(len(lines))):
        if is_quoted(quote, " ".join(lines[number : number + QUOTE_LINES])):
            return page.line_number(number)
    return 0


def _statement(page: Note, line: int) -> str:
    return memory.clip(unmarked(page.text.split("\n")[line - 1]), SHOWN_BYTES)


def _finding(pair: Pair, first_line: int, second_line: int) -> Finding:
    first, second = pair
    detail = f"says {_statement(first, first_line)!r}, but {second.name} says {_statement(second, second_line)!r}"
    return Finding("contradiction", first.name, detail, first_line, second.name)
