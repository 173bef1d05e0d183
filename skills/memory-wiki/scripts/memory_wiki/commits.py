"""A project's commit messages as a source. The core keeps those that explain something, and the wiki follows it."""

from __future__ import annotations

import os

import memory
from memory_wiki.sources import Passage, Source

COMMITS = "git:"  # and a project's key, in place of a path


def commit_source(project: memory.Project, stored: Source | None) -> Source | None:
    """The stored source, or a newer one. A known commit keeps its copy, in which words may have been erased."""
    path = project.folder("commits", "log.md")
    if not os.path.exists(path):
        return stored
    head = str(memory.journal_header(path).get("head") or "")
    if stored and stored.content_hash == head:
        return stored
    known = {passage.heading: passage for passage in stored.passages} if stored else {}
    passages = []
    for entry, _ in memory.read_journal(path):
        subject, _, body = entry.text.partition("\n")
        passages.append(known.get(entry.key) or Passage(subject, entry.key, body.strip(), entry.at))
    if not passages and not stored:
        return None
    return Source(COMMITS + project.key, "commits", project.key, head, len(passages), memory.now(), passages)
