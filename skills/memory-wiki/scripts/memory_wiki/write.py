"""Putting drafts into a vault, and taking them out of it, around what a person has written there."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

import memory
from memory_wiki.book import Draft, Revision
from memory_wiki.merge import Unwanted, line_hashes, merge
from memory_wiki.note import CATEGORIES, EXTENT, MAX_SUMMARY, MAX_TAGS, Note
from memory_wiki.text import WIKILINK, digest, inline, link, page_slug, split_link
from memory_wiki.vault import Vault


def with_edits(vault: Vault, note: Note, compiled: str, unwanted: Unwanted) -> str:
    """A compiled text with what a person has done to the note that it replaces."""
    revision = vault.revision(note)
    if not revision:
        return merge([], note.text, compiled, unwanted)
    if vault.is_edited(note):
        return merge(revision.lines.split(), note.text, compiled, unwanted)
    return compiled


def write_drafts(vault: Vault, drafts: Mapping[str, Draft], texts: Mapping[str, str]) -> None:
    """Note all drafts in the book, and write the `texts` of those that have changed. Both go by name in the vault.

    The book learns of each text before it is written, so that a kill in between leaves every page explained.
    """
    for name in texts:
        vault.path(name + ".md")  # refuses a link out of the vault before anything has changed
    for name, draft in drafts.items():
        before = vault.book.revisions.get(draft.stamp)
        lines = before.lines if before else " ".join(line_hashes(draft.text))
        vault.book.revisions[draft.stamp] = Revision(draft.key, name, lines, draft.rests)
    if texts:
        vault.save_book()
    for name, text in texts.items():
        vault.write(name, text, drafts[name].stamp)


def retract(vault: Vault, note: Note, unwanted: Unwanted, rename: bool) -> None:
    """Take out of a note all that we wrote, with `rename` its name too. What a person added stays, as their page."""
    left = with_edits(vault, note, "", unwanted)
    if not left.strip():
        vault.remove(note)
    elif rename:
        vault.write(f"concepts/your-notes-{digest(left, length=8)}", left)
        vault.remove(note)
    else:
        vault.write(note.name, left)


def index_line(page: Note) -> str:
    line = f"- {link(page.name, page.title)}"
    titles = [f"“{title}”" for title in page.values("highlights")]
    summary = "" if titles and page.summary.startswith(EXTENT) else memory.clip(page.summary, 2 * MAX_SUMMARY)
    if about := " ".join(filter(None, [summary, "; ".join(titles) + "." * bool(titles)])):
        line += f" — {inline(memory.clip(about, 6 * MAX_SUMMARY))}"
    if covers := page.values("covers"):
        line += f" {'Also' if titles else 'Covers'} {inline(memory.clip(', '.join(covers), 3 * MAX_SUMMARY))}."
    if page.tags:
        line += f" ( {' '.join(f'#{page_slug(tag)}' for tag in page.tags[:MAX_TAGS])})"
    return line


def _field(page: Note, name: str) -> str:
    return inline(memory.clip(memory.one_line(str(page.fields.get(name) or "")), 2 * MAX_SUMMARY))


def _render_index(pages: Iterable[Note], has_title: bool) -> str:
    """A map: what each project is, its subjects by folder, its other pages by kind, and then what is of no project."""
    groups: dict[str, dict[str, list[Note]]] = defaultdict(lambda: {category: [] for category in CATEGORIES})
    for page in sorted(pages, key=lambda page: (not page.project, page.project, page.title.lower(), page.name)):
        groups[page.project].setdefault(page.category, []).append(page)
    lines = [] if has_title else ["# Wiki Index", ""]
    for project, categories in groups.items():
        overviews = categories.pop("project")
        lines += [f"## {inline(project) or 'Across projects'}", ""]
        for overview in overviews:
            purpose = _field(overview, "purpose")
            lines += [*([purpose, ""] if purpose else []), index_line(overview), ""]
        folders = defaultdict(list)
        for page in (page for members in categories.values() for page in members):
            folders[_field(page, "folder")].append(page)
        for folder in sorted(folders.keys() - {""}):
            lines += [f"### In {folder}/", "", *map(index_line, folders[folder]), ""]
        for category, members in categories.items():
            if members := [page for page in members if not _field(page, "folder")]:
                heading = CATEGORIES.get(category) or inline(category.capitalize())
                lines += [f"### {heading}", "", *map(index_line, members), ""]
    return "\n".join(lines).rstrip("\n") + "\n"


def write_index(vault: Vault, gone: Collection[str] = ()) -> None:
    """List every page that the index does not list in someone else's words. Their lines on `gone` pages go."""

    def is_dead(line: str) -> bool:
        first = WIKILINK.search(line)
        return first is not None and split_link(first[1])[0] in gone

    index = vault.notes.get("index")
    if index and index.problem and not index.text:
        raise memory.Refusal(f"{index.path} cannot be read: {index.problem}")
    theirs = Note("index", "", body=with_edits(vault, index, "", is_dead) if index else "")
    listed = {vault.resolve(entry.target, theirs) for entry in theirs.links}
    unlisted = (page for name, page in vault.pages.items() if name not in listed)
    has_title = any(line.startswith("# ") for line in theirs.prose)
    draft = Draft("index", _render_index(unlisted, has_title), rests=["every page"])
    text = with_edits(vault, index, draft.text, is_dead) if index else draft.text
    is_current = index and (index.stamp, index.text) == (draft.stamp, text)
    write_drafts(vault, {"index": draft}, {} if is_current else {"index": text})
