"""What is wrong with a vault, whoever wrote it. These checks need no model, and take linear time."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import memory
from memory_wiki.changes import Changes
from memory_wiki.facts import FACT_ID
from memory_wiki.files import file_hash
from memory_wiki.ingest import MAX_SOURCE_BYTES
from memory_wiki.knowledge import Knowledge
from memory_wiki.manifest import read_manifest
from memory_wiki.note import MAX_SUMMARY, MAX_TAGS, Note
from memory_wiki.text import WIKILINK, page_slug, provenance_of
from memory_wiki.vault import Vault
from memory_wiki.words import key_terms
from memory_wiki.write import index_line

SEVERITIES = ("error", "warning", "suggestion")
CHECKS = {
    "broken_link": "error",
    "unreadable": "error",
    "missing_source": "error",
    "broken_heading": "warning",
    "orphan_page": "warning",
    "orphan_source": "warning",
    "stale_article": "warning",
    "contradiction": "warning",
    "front_matter": "warning",
    "index": "warning",
    "provenance": "warning",
    "tag_alias": "warning",
    "summary": "suggestion",
    "missing_link": "suggestion",
    "missing_backlink": "suggestion",
    "sparse_article": "suggestion",
    "tag_cohesion": "suggestion",
}
# These thresholds are those of obsidian-wiki and claude-memory-compiler, so that an adopted vault is judged as before.
SPARSE_WORDS = 200
HUBS = 10
MAX_AMBIGUOUS = 0.15
MAX_INFERRED_UNSOURCED = 0.4
MAX_INFERRED_ON_HUB = 0.2
MAX_DECLARED_DRIFT = 0.2
MIN_TAGGED = 5
MIN_COHESION = 0.15

MIN_HUB_LINKS = 5  # without which every page of a small vault would count as much linked to
MIN_NAME_CHARS = 4  # a shorter title stands in other pages by chance,
MAX_NAME_WORDS = 8  # and a longer one is a sentence that nobody repeats


@dataclass(frozen=True)
class Finding:
    check: str
    page: str
    detail: str
    line: int = 0
    target: str = ""  # the other page, or the tag, that it is about

    @property
    def severity(self) -> str:
        return CHECKS[self.check]


def lint(vault: Vault, known: Knowledge) -> Iterator[Finding]:
    hubs = {name for name, links in vault.inbound().most_common(HUBS) if links >= MIN_HUB_LINKS}
    for note in vault.notes.values():
        if note.problem:
            yield Finding("unreadable", note.name, note.problem)
            continue
        if note.kind in ("page", "daily"):
            yield from _links(vault, note)
        if note.kind == "page":
            yield from _form(note)
            yield from _citations(note, known)
            yield from _provenance(note, is_hub=note.name in hubs)
    yield from _connections(vault)
    yield from _cohesion(vault)
    yield from _uncompiled(vault, known)
    yield from _changed_files(vault, known)
    yield from _foreign_logs(vault, known)
    yield from index_faults(vault)
    yield from missing_links(vault)
    yield from aliased_tags(vault)


# One page


def _links(vault: Vault, note: Note) -> Iterator[Finding]:
    for link in note.links:
        name, line = vault.resolve(link.target, note), note.line_number(link.line)
        other = vault.notes.get(name)
        if not name and _is_missing(vault, link.target):
            yield Finding("broken_link", note.name, f"[[{link.target}]] leads nowhere", line)
        elif link.heading and other and page_slug(link.heading.rpartition("#")[2]) not in other.anchors:
            yield Finding("broken_heading", note.name, f"{name} has no heading {link.heading!r}", line, name)


def _is_missing(vault: Vault, target: str) -> bool:
    """A link may lead to a day that has no log, or by its whole path to a file in a folder like _meta/."""
    return not (target.startswith("daily/") or vault.has_file(target) or vault.has_file(target + ".md"))


def _required_fields(page: Note) -> tuple[str, ...]:
    if page.name.startswith("knowledge/qa/"):
        return ("title", "question")
    if page.name.startswith("knowledge/"):
        return ("title", "sources", "created", "updated")
    return ("title", "category", "tags", "sources", "created", "updated")


def _form(page: Note) -> Iterator[Finding]:
    missing = [key for key in _required_fields(page) if page.fields.get(key) in (None, "")]
    if missing:
        yield Finding("front_matter", page.name, f"lacks {', '.join(missing)}")
    if len(page.tags) > MAX_TAGS:
        yield Finding("front_matter", page.name, f"has more than {MAX_TAGS} tags")
    if len(page.summary) > MAX_SUMMARY:
        yield Finding("summary", page.name, f"the summary is over {MAX_SUMMARY} characters")
    elif not page.summary and not page.name.startswith("knowledge/"):  # that layout has none
        yield Finding("summary", page.name, "has no summary")
    words = len(page.body.split())
    if words < SPARSE_WORDS:
        yield Finding("sparse_article", page.name, f"has {memory.plural(words, 'word')}")


def _citations(page: Note, known: Knowledge) -> Iterator[Finding]:
    defined = {line[2:].partition("]:")[0] for line in page.prose if line.startswith("[^")}
    for label in sorted(page.citations):
        if FACT_ID.fullmatch(label) and label not in known.ids:
            yield Finding("missing_source", page.name, f"cites {label}, which the memory does not hold", target=label)
        elif FACT_ID.fullmatch(label) and label not in defined and page.stamp:
            yield Finding("stale_article", page.name, f"an edited line cites {label}, which has left this page")
        elif label not in defined:
            yield Finding("missing_source", page.name, f"the footnote [^{label}] is not defined", target=label)


def _provenance(page: Note, is_hub: bool) -> Iterator[Finding]:
    shares = provenance_of(page.prose)
    declared = page.fields.get("provenance")
    if shares["ambiguous"] > MAX_AMBIGUOUS:
        yield Finding("provenance", page.name, f"{shares['ambiguous']:.0%} of its claims are ambiguous")
    if shares["inferred"] > MAX_INFERRED_UNSOURCED and not page.values("sources"):
        yield Finding("provenance", page.name, f"{shares['inferred']:.0%} of its claims are inferred, with no sources")
    elif shares["inferred"] > MAX_INFERRED_ON_HUB and is_hub:
        yield Finding("provenance", page.name, f"is much linked to, and {shares['inferred']:.0%} inferred")
    if not isinstance(declared, dict):
        return
    for name, share in shares.items():
        stated = declared.get(name) or 0
        if not isinstance(stated, (int, float)) or round(abs(stated - share), 2) > MAX_DECLARED_DRIFT:
            yield Finding("provenance", page.name, f"declares {name}: {stated}, and its markers give {share}")


# Between pages


def _connections(vault: Vault) -> Iterator[Finding]:
    linked = vault.inbound()
    for name, targets in vault.graph.items():
        if not linked[name] and len(vault.pages) > 1:
            yield Finding("orphan_page", name, "no other page links to it")
        for target in targets:
            if name not in vault.graph[target]:
                yield Finding("missing_backlink", target, f"does not link back to {name}", target=name)


def _cohesion(vault: Vault) -> Iterator[Finding]:
    tags = {name: set(page.tags) for name, page in vault.pages.items()}
    sizes = Counter(tag for found in tags.values() for tag in found)
    edges = {frozenset((name, target)) for name, targets in vault.graph.items() for target in targets}
    links = Counter(tag for first, second in edges for tag in tags[first] & tags[second])
    for tag, size in sorted(sizes.items()):
        possible = size * (size - 1) / 2
        if size >= MIN_TAGGED and links[tag] / possible < MIN_COHESION:
            detail = f"the {size} pages of #{tag} have cohesion {links[tag] / possible:.2f}"
            yield Finding("tag_cohesion", "index", detail, target=tag)


def aliased_tags(vault: Vault) -> Iterator[Finding]:
    for name, page in vault.pages.items():
        for tag in page.tags:
            if page_slug(tag) in vault.tag_aliases:
                yield Finding("tag_alias", name, f"#{tag} stands for #{vault.tag_aliases[page_slug(tag)]}", target=tag)


def _words(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"\w+", text.lower()))


class _Names:
    """The titles and aliases by which pages may be named in running text."""

    def __init__(self, vault: Vault) -> None:
        self._pages: dict[tuple[str, tuple[str, ...]], set[str]] = defaultdict(set)  # by project and words
        self._lengths: dict[str, set[int]] = defaultdict(set)  # of the names that open with a word
        for page in vault.pages.values():
            for name in (page.title, *page.values("aliases")):
                words = _words(name)
                if key_terms(name) and len("".join(words)) >= MIN_NAME_CHARS and len(words) <= MAX_NAME_WORDS:
                    self._pages[page.project, words].add(page.name)
                    self._lengths[words[0]].add(len(words))

    def named_in(self, line: str, project: str) -> Iterator[str]:
        """The pages, of this project or of none, that a line names outside its links and beyond doubt."""
        words = _words(WIKILINK.sub(" ", line))
        for start, word in enumerate(words):
            for length in self._lengths.get(word, ()):
                phrase = words[start : start + length]
                pages = self._pages.get((project, phrase)) or self._pages.get(("", phrase), set())
                if len(pages) == 1:
                    yield from pages


def missing_links(vault: Vault) -> Iterator[Finding]:
    names = _Names(vault)
    for page in vault.pages.values():
        linked = {page.name, *vault.graph[page.name]}
        for number, line in enumerate(page.prose):
            if line.startswith(("#", "[^")):
                continue
            for target in names.named_in(line, page.project):
                if target not in linked:
                    linked.add(target)
                    detail = f"names {target} without linking to it"
                    yield Finding("missing_link", page.name, detail, page.line_number(number), target)


# The index


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.lower()))


def _is_outdated(line: str, page: Note) -> bool:
    """A table, which is claude-memory-compiler's index, has summaries of its own."""
    if line.lstrip().startswith("|") or line == index_line(page):
        return False
    return _letters(page.summary[:MAX_SUMMARY]) not in _letters(line)


def index_faults(vault: Vault) -> Iterator[Finding]:
    """Pages that no index lists, and wrong entries. An entry is a bullet or a table's row, about its first link."""
    listed: set[str] = set()
    for index in vault.of_kind("index"):
        listed.update(vault.resolve(link.target, index) for link in index.links)
        for number, link in {link.line: link for link in reversed(index.links)}.items():
            if not index.prose[number].lstrip().startswith(("-", "*", "|")):
                continue
            name, line = vault.resolve(link.target, index), index.line_number(number)
            if not name and _is_missing(vault, link.target):
                yield Finding("index", index.name, f"lists {link.target}, which does not exist", line)
            elif name in vault.pages and _is_outdated(index.lines[number], vault.pages[name]):
                yield Finding("index", index.name, f"has an outdated summary of {name}", line, name)
    for name in sorted(vault.pages.keys() - listed):
        yield Finding("index", name, "is not in the index")


# Sources


def _uncompiled(vault: Vault, known: Knowledge) -> Iterator[Finding]:
    if not vault.book.revisions:  # a vault that has only been looked at
        return
    changes = Changes(vault, known)
    for name in changes.updated + changes.removed:
        yield Finding("stale_article", name, "the memory has changed since; run `wiki compile`")
    for name in changes.created:
        yield Finding("orphan_source", name, "is not compiled yet; run `wiki compile`")


def _changed_files(vault: Vault, known: Knowledge) -> Iterator[Finding]:
    """Pages whose file has changed since we, or another tool, ingested it."""
    manifest = read_manifest(vault)
    for path, row in manifest.our_sources().items():
        if path in known.files and known.files[path].change() == "modified":
            for name in _pages_of(row):
                yield Finding("stale_article", name, f"{path} has changed since; ingest it again")
    for path, row in manifest.theirs().sources.items():
        if _has_changed(os.path.join(vault.root, os.path.expanduser(path)), row):
            for name in _pages_of(row):
                yield Finding("stale_article", name, f"{path} has changed since it was ingested")


def _pages_of(row: Mapping[str, Any]) -> list[str]:
    lists = [row[key] for key in ("pages_created", "pages_updated") if isinstance(row.get(key), list)]
    return [str(name).removesuffix(".md") for names in lists for name in names]


def _has_changed(path: str, row: Mapping[str, Any]) -> bool:
    if not os.path.isfile(path) or os.path.getsize(path) > MAX_SOURCE_BYTES:
        return False
    if row.get("content_hash"):
        return str(row["content_hash"]) != file_hash(path)
    try:
        return memory.now(os.path.getmtime(path)) > memory.parse_time(row.get("modified_at") or row.get("ingested_at"))
    except memory.Refusal:
        return False


def _foreign_logs(vault: Vault, known: Knowledge) -> Iterator[Finding]:
    """Daily logs of claude-memory-compiler, whose own state says which of them it has compiled."""
    hashes = _foreign_hashes(vault)
    ingested = {os.path.expanduser(path) for path in known.files}
    citers = defaultdict(list)
    for page in vault.pages.values():
        for target in {*page.values("sources"), *(link.target for link in page.links)}:
            citers[target.strip("[]'").removesuffix(".md")].append(page.name)
    for log in vault.of_kind("daily"):
        if vault.revision(log):
            continue
        compiled = hashes.get(os.path.basename(log.path))
        if compiled and not file_hash(log.path).startswith(f"sha256:{compiled}"):
            for name in citers[log.name] or [log.name]:
                yield Finding("stale_article", name, f"{log.name} has changed since it was compiled")
        elif not (compiled or citers[log.name] or os.path.realpath(log.path) in ingested):
            yield Finding("orphan_source", log.name, "was never compiled; `wiki ingest` takes it")


def _foreign_hashes(vault: Vault) -> dict[str, object]:
    rows = memory.read_state(vault.path("scripts/state.json")).get("ingested") if vault.nested else None
    if not isinstance(rows, dict):
        return {}
    return {name: row.get("hash") for name, row in rows.items() if isinstance(row, dict)}
