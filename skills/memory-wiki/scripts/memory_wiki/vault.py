"""A vault on disk: its notes, where their links lead, and which of them we wrote."""

from __future__ import annotations

import json
import os
import posixpath
from collections import Counter, defaultdict
from functools import cached_property

import memory
from memory_wiki.book import BOOK, Book, Revision
from memory_wiki.files import remove_with_folders, write_like
from memory_wiki.merge import closest_base, line_hashes
from memory_wiki.note import CATEGORIES, MAX_NOTE_BYTES, Link, Note, stamped
from memory_wiki.tags import parse_taxonomy
from memory_wiki.text import digest

EXPORTS = "wiki-export"
ARCHIVES = "_archives"
UNFINISHED = f"{ARCHIVES}/.unfinished"  # an archive until it is whole
_NOT_PAGES = ("readme", "agents", "claude", "gemini", "license")  # at the top of a vault


def path_in(folder: str, name: str) -> str:
    """The path of a file that is named with slashes. One that a symbolic link takes elsewhere is refused."""
    path = os.path.join(folder, *name.split("/"))
    if not memory.inside(path, folder):
        raise memory.Refusal(f"{path} leads outside {folder}; replace the link with a file or folder")
    return path


def _link_key(target: str) -> str:
    return target.lower().replace("\\", "/").replace(" ", "-").removesuffix(".md")


class Vault:
    """A reading of a vault, which its own writes keep true. It follows no symbolic link, and writes only inside."""

    def __init__(self, root: str) -> None:
        self.root = root
        self.nested = os.path.isfile(os.path.join(root, "knowledge", "index.md"))  # claude-memory-compiler's layout

    def path(self, name: str) -> str:
        return path_in(self.root, name)

    def has_file(self, name: str) -> bool:
        """Unlike `files`, this looks in hidden and reserved folders too."""
        path = os.path.join(self.root, name)
        return os.path.isfile(path) and memory.inside(path, self.root)

    @cached_property
    def files(self) -> dict[str, str]:
        """The path of every file but those in hidden and reserved folders, by its name without `.md`."""
        top = os.listdir(self.root) if os.path.isdir(self.root) else []
        skipped = {name for name in top if name[0] in "._"} | {EXPORTS, ".git", "node_modules"}
        found = {}
        for path in memory.walk_files(self.root, skipped):
            name = path.removeprefix(os.path.join(self.root, "")).replace(os.sep, "/")
            found[name[:-3] if name.lower().endswith(".md") else name] = path
        return found

    @cached_property
    def notes(self) -> dict[str, Note]:
        return {
            name: Note.read(name, path)
            for name, path in self.files.items()
            if path.lower().endswith(".md") and self._holds_knowledge(name)
        }

    def _holds_knowledge(self, name: str) -> bool:
        folder, _, rest = name.partition("/")
        if not name.isprintable() or name.rpartition("/")[2][:1] in "._":
            return False
        if not rest:
            return name.lower() not in _NOT_PAGES
        return not self.nested or folder in (*CATEGORIES, "projects", "daily", "knowledge")

    def of_kind(self, *kinds: str) -> list[Note]:
        return [note for note in self.notes.values() if note.kind in kinds]

    @cached_property
    def pages(self) -> dict[str, Note]:
        return {note.name: note for note in self.of_kind("page")}

    @cached_property
    def tag_aliases(self) -> dict[str, str]:
        name = "_meta/taxonomy.md"
        return parse_taxonomy(memory.read_text(self.path(name))) if self.has_file(name) else {}

    # What is ours

    @cached_property
    def book(self) -> Book:
        return Book.read(self.path(BOOK))

    def save_book(self) -> None:
        self.book.save(self.path(BOOK))

    def settle_book(self) -> None:
        """End a round of writing: the book keeps only the revisions that a note still comes from."""
        stamps = {self._stamp(note) for note in self.notes.values()}
        self.book.revisions = {stamp: revision for stamp, revision in self.book.revisions.items() if stamp in stamps}
        self.save_book()

    @cached_property
    def _written(self) -> dict[str, dict[str, Revision]]:
        """The revisions under each name. After a kill there may be two, of which one never reached the file."""
        found: dict[str, dict[str, Revision]] = defaultdict(dict)
        for stamp, revision in self.book.revisions.items():
            found[revision.name][stamp] = revision
        return found

    def _stamp(self, note: Note) -> str:
        """The stamp under which the book knows a note. If the note has lost it, its name and its lines tell."""
        if note.stamp in self.book.revisions:
            return note.stamp
        bases = {stamp: revision.lines.split() for stamp, revision in self._written[note.name].items()}
        return closest_base(bases, note.text) if bases else ""

    def revision(self, note: Note) -> Revision | None:
        """What we wrote to a note, wherever it has been moved, and even if the stamp or the book is lost."""
        if note.stamp not in self.book.revisions and note.stamp == digest(note.text):
            return Revision(note.name, note.name, " ".join(line_hashes(note.text)), rests=["unknown"])
        return self.book.revisions.get(self._stamp(note))

    def is_edited(self, note: Note) -> bool:
        return self.revision(note) is not None and note.stamp != digest(note.text)

    def compiled(self) -> dict[str, Note]:
        """The pages and daily logs that we wrote, by key. A copy that a person made of one is theirs."""
        found: dict[str, Note] = {}
        for note in self.of_kind("page", "daily"):
            revision = self.revision(note)
            if revision and (revision.key not in found or note.name == revision.name):
                found[revision.key] = note
        return found

    def edited(self) -> list[str]:
        return [note.name for note in self.compiled().values() if self.is_edited(note)]

    # Links

    @cached_property
    def _by_path(self) -> dict[str, str]:
        return {_link_key(name): name for name in self.files}

    @cached_property
    def _by_short_name(self) -> dict[str, str]:
        """Files by each ending of their path, and then pages by their aliases. The first to have a name keeps it."""
        found: dict[str, str] = {}
        for name in self.files:
            parts = _link_key(name).split("/")
            for start in range(1, len(parts)):
                found.setdefault("/".join(parts[start:]), name)
        for name, page in self.pages.items():
            for alias in page.values("aliases"):
                found.setdefault(_link_key(alias), name)
        return found

    def resolve(self, target: str, origin: Note) -> str:
        """The name of the file that a link in `origin` leads to, or nothing."""
        key, folder = _link_key(target), _link_key(origin.name).rpartition("/")[0]
        if not key:
            return origin.name
        candidates = [key.lstrip("/"), posixpath.normpath(posixpath.join(folder, key))]
        if folder.partition("/")[0] == "knowledge":
            candidates.insert(0, f"knowledge/{key}")
        for candidate in candidates:
            if candidate in self._by_path:
                return self._by_path[candidate]
        return self._by_short_name.get(key, "")

    @cached_property
    def graph(self) -> dict[str, dict[str, Link]]:
        """For each page, the other pages that it links to, each with the first such link."""
        graph = {}
        for name, page in self.pages.items():
            found = {self.resolve(link.target, page): link for link in reversed(page.links)}
            graph[name] = {target: found[target] for target in sorted(found) if target in self.pages and target != name}
        return graph

    def inbound(self) -> Counter[str]:
        """How many pages link to each."""
        return Counter(target for targets in self.graph.values() for target in targets)

    # Writing

    def write(self, name: str, text: str, stamp: str = "") -> None:
        """A compiled note that is new holds nothing that cannot be made again, so it does not wait for the disk."""
        path = self.notes[name].path if name in self.notes else self.path(name + ".md")
        write_like(path, stamped(text, stamp) if stamp else text, durable=name in self.notes or not stamp)
        self.files[name] = path
        self.notes[name] = Note.read(name, path)
        self._forget_links()

    def remove(self, note: Note) -> None:
        remove_with_folders(note.path, self.root)
        del self.notes[note.name], self.files[note.name]
        self._forget_links()

    def _forget_links(self) -> None:
        for derived in ("pages", "_by_path", "_by_short_name", "graph"):
            vars(self).pop(derived, None)

    def log(self, verb: str, **details: int | str) -> None:
        """Add a line to log.md. It holds counts and no one's words, so there is nothing in it to forget."""
        path = self.path("log.md")
        before = memory.read_text(path, MAX_NOTE_BYTES).rstrip("\n") if os.path.exists(path) else "# Wiki Log\n"
        pairs = "".join(f" {key}={json.dumps(value)}" for key, value in details.items())
        write_like(path, f"{before}\n- [{memory.now()}] {verb}{pairs}\n")
