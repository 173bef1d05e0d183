"""Taking files and commit messages in as sources, and taking them out again."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

import memory
from memory_wiki.commits import COMMITS, commit_source
from memory_wiki.files import file_hash, portable
from memory_wiki.note import is_stamped
from memory_wiki.passages import File, chat_passages, document_passages
from memory_wiki.pdf import is_pdf, pdf_text
from memory_wiki.setup import open_vault
from memory_wiki.sources import Source, stored_source, stored_sources
from memory_wiki.state import locked, read_state, update_state
from memory_wiki.text import listing

CHATS = (".json", ".jsonl")
TEXTS = (".md", ".markdown", ".txt", ".rst", ".pdf", *CHATS)  # what is taken from a folder
READMES = ("readme.md", "readme.rst", "readme.txt", "readme")
MAX_SOURCE_BYTES = 100_000_000  # years of chats, and still little enough to parse in memory
MAX_FILES = 5000  # more is most likely the wrong folder
SNIFFED_CHARS = 8000  # the opening by which text is told from other files,
MAX_ILLEGIBLE = 0.02  # and the share of it that may be NUL or undecodable


@dataclass
class Intake:
    """What became of each file."""

    ingested: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)


@dataclass
class Sync:
    since: str | None  # the commit that the last sync reached
    head: str | None
    commits: int  # how many were added


def files_in(paths: Sequence[str]) -> list[str]:
    """The files that some paths stand for. In a folder, hidden files and symbolic links are passed over."""
    found: list[str] = []
    for path in paths:
        if os.path.isdir(path):
            found += _documents_in(path)
        elif os.path.isfile(path):
            found.append(path)
        else:
            raise memory.Refusal(f"{path} is not a file or a folder")
    if not found:
        raise memory.Refusal(f"there is nothing to ingest in {listing(paths)}; it takes {', '.join(TEXTS)}")
    if len(found) > MAX_FILES:
        raise memory.Refusal(f"that is {len(found):,} files, and the limit is {MAX_FILES:,}; name smaller folders")
    return found


def _documents_in(folder: str) -> list[str]:
    """What git ignores may be private, and the project pack is searched where it is, so both must be named."""
    ignored = memory.git(folder, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    below = [os.path.join(folder, *name.split("/")) for name in ignored.split("\0") if name not in ("", "./")]
    pack = os.path.join(memory.find_project(folder).root, memory.PROJECT_PACK)
    skipped = {name for name in os.listdir(folder) if name[0] == "."} | {".git", "node_modules"}
    files = [path for path in memory.walk_files(folder, skipped) if path.lower().endswith(TEXTS)]
    files = [path for path in files if os.path.basename(path)[0] != "." and not path.startswith(tuple(below))]
    return files if memory.inside(folder, pack) else [path for path in files if not memory.inside(path, pack)]


def readmes(project: memory.Project) -> list[str]:
    paths = (path for path in memory.list_folder(project.root) if os.path.basename(path).lower() in READMES)
    return [path for path in paths if os.path.isfile(path) and memory.inside(path, project.root)]


def ingest(files: Sequence[str], project: memory.Project, named: Sequence[str] = ()) -> Intake:
    """A file that was `named` must be readable, or none is taken. One that was only found is skipped with a word."""
    intake, sources = Intake(), []
    for path in files:
        try:
            source = _read_if_changed(path, project)
        except (memory.Refusal, OSError) as error:
            if path in named:
                raise
            memory.say(f"Skipped: {memory.describe(error)}")
            intake.skipped.append(portable(path))
            continue
        if source:
            sources.append(source)
            intake.ingested.append(source.path)
        else:
            intake.unchanged.append(portable(path))
    with locked():
        open_vault()
        if any(source.project for source in sources):
            memory.register(project)
        for source in sources:
            source.save()
    return intake


def _read_if_changed(path: str, project: memory.Project) -> Source | None:
    if os.path.getsize(path) > MAX_SOURCE_BYTES:
        raise memory.Refusal(f"{path} is larger than the limit of {MAX_SOURCE_BYTES:,} bytes")
    stored, content_hash = stored_source(portable(path)), file_hash(path)
    if stored and stored.content_hash == content_hash:
        return None
    text = pdf_text(path) if is_pdf(path) else memory.read_text(path, MAX_SOURCE_BYTES)
    file = File(path, text, memory.now(os.path.getmtime(path)))
    opening = text[:SNIFFED_CHARS]
    if opening.count("\0") + opening.count("\ufffd") > MAX_ILLEGIBLE * len(opening):
        raise memory.Refusal(f"{path} is not text; convert it to Markdown or plain text in UTF-8 first")
    if is_stamped(file.text):
        raise memory.Refusal(f"{path} was compiled from the memory, and a copy would outlast `forget`")
    is_chat = path.lower().endswith(CHATS)
    passages = list(chat_passages(file) if is_chat else document_passages(file))
    if not passages:
        raise memory.Refusal(f"{path} holds no {'chat messages' if is_chat else 'text'}")
    return Source(
        path=portable(path),
        type="chat" if is_chat else "document",
        project=project.key if project.git_dir and memory.inside(path, project.root) else "",
        content_hash=content_hash,
        size=os.path.getsize(path),
        modified=file.modified,
        passages=passages,
    )


def remove_sources(paths: Sequence[str]) -> list[str]:
    """Drop the copies of some files, or of everything in some folders. The next compile erases what came of them."""
    names = [path if path.startswith(COMMITS) else portable(path) for path in paths]
    chosen = [source for source in stored_sources() if any(_is_under(source.path, name) for name in names)]
    if chosen:
        projects = [source.project for source in chosen if source.type == "commits"]
        left_out = sorted({*read_state().without_commits, *projects})
        update_state(forgotten="", without_commits=left_out)  # first, so that the erasure is still owed after a kill
    for source in chosen:
        source.remove()
    return [source.path for source in chosen]


def _is_under(path: str, name: str) -> bool:
    return path == name or path.startswith(name + "/")


def sync_commits(project: memory.Project) -> Sync:
    """Add the commits that explain something and are new since the last sync. Those rebased away are dropped."""
    stored = stored_source(COMMITS + project.key)
    known = {passage.heading for passage in stored.passages} if stored else set()
    update_state(without_commits=[key for key in read_state().without_commits if key != project.key])
    memory.capture_commits(project)
    source = commit_source(project, stored)
    if source and source is not stored:
        source.save()
    added = [passage for passage in source.passages if passage.heading not in known] if source else []
    head = memory.git(project.root, "rev-parse", "HEAD").strip()
    return Sync(stored.content_hash if stored else None, head or None, len(added))
