"""The memory that Claude Code, Codex and Gemini CLI keep by themselves."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

import memory
from memory_import import notes
from memory_import.notes import Found, Note, Section, Skipped

CLAUDE_TYPES = {
    "user": {"kind": "preference", "scope": "personal"},
    "feedback": {"kind": "preference"},
    "project": {"kind": "fact"},
    "reference": {"kind": "fact"},
}
# The sections of Codex's files that hold knowledge, by how their headings start. The others index its sessions.
CODEX_KINDS = {
    "user profile": "fact",
    "user preferences": "preference",
    "general tips": "fact",
    "reusable knowledge": "fact",
    "failures": "pitfall",
}
CODEX_FILES = ("memory_summary.md", "MEMORY.md")
CODEX_CITATION = r" ?\[Task \d{1,4}\]"
INDEX_LINE = r"[-*] \[[^\]]*\]\([^):]+\.md\)"


def _in_project(found: Iterable[Found], folder: str) -> Iterator[Found]:
    """An empty `folder` stands for a project that could not be found."""
    for item in found:
        if isinstance(item, Skipped):
            yield item
        elif folder:
            yield replace(item, folder=folder)
        else:
            yield replace(item, homeless="its project is not known")


def _memory_folder(folder: str) -> Iterator[Found]:
    """A folder of notes around MEMORY.md, which both Claude Code and Gemini CLI keep for a project."""
    return notes.from_each(memory.list_folder(folder, ".md"), folder, _memory_file)


def _memory_file(path: str) -> Iterable[Note]:
    front, body = notes.read_markdown(path)
    if front:
        written_as = notes.word(notes.lowered(front.get("metadata")).get("type") or front.get("type"))
        return [notes.whole(path, front, body, **CLAUDE_TYPES.get(written_as, {}))]
    if os.path.basename(path) == "MEMORY.md":
        body = "\n".join(line for line in body.split("\n") if not re.match(INDEX_LINE, line))
    return notes.split(path, notes.sections(body))


def claude(path: str) -> Iterator[Found]:
    """`path` is one project's memory folder, taken to be this project's."""
    if path:
        yield from _memory_folder(path)
        return
    for project in memory.list_folder(memory.HOSTS["claude"].folder("projects")):
        if found := list(_memory_folder(os.path.join(project, "memory"))):
            yield from _in_project(found, _claude_project(project))


def _claude_project(folder: str) -> str:
    """A folder's name is the project's path with dashes, which cannot be undone: only matched, or read in a session."""
    for project in [memory.find_project(), *memory.all_projects()]:
        if re.sub(r"[^A-Za-z0-9]", "-", project.root) == os.path.basename(folder):
            return project.root
    for transcript in memory.list_folder(folder, ".jsonl"):
        with suppress(memory.Refusal, OSError):
            for session, _, _ in memory.read_transcript(transcript):
                if session.cwd:
                    return session.cwd
    return ""


def gemini(path: str) -> Iterator[Found]:
    """`path` is a .gemini folder."""
    root = path or memory.HOSTS["gemini"].folder()
    rules = os.path.join(root, "GEMINI.md")
    yield from notes.from_each([rules], rules, _gemini_rules)  # it is often a link into the person's dotfiles
    for project in memory.list_folder(os.path.join(root, "tmp")):
        yield from _in_project(_memory_folder(os.path.join(project, "memory")), _gemini_project(project))


def _gemini_project(folder: str) -> str:
    marker = os.path.join(folder, ".project_root")
    with suppress(memory.Refusal, OSError):
        if os.path.isfile(marker):
            return memory.read_text(marker).strip()
    return ""


def _gemini_rules(path: str) -> Iterable[Note]:
    _, body = notes.read_markdown(path)
    before, _, rest = body.partition("<!-- memory.py: start -->")
    theirs = before + rest.rpartition("<!-- memory.py: end -->")[2]  # the marked lines are our installer's
    return notes.split(path, notes.sections(theirs), scope="personal")


def codex(path: str) -> Iterator[Found]:
    """`path` is a memories folder."""
    root = path or memory.HOSTS["codex"].folder("memories")
    wanted = [os.path.join(root, name) for name in CODEX_FILES]
    yield from notes.from_each(wanted, root, _codex_file)
    for other in memory.list_folder(root):
        if other not in wanted:
            yield Skipped(other, f"of Codex's files, only {' and '.join(CODEX_FILES)} hold settled memory")


def _codex_file(path: str) -> Iterator[Found]:
    """What is in a task group belongs to the folder that the group names, and the rest is personal."""
    parts = notes.sections(notes.read_markdown(path)[1])
    if not any(_codex_kind(part) or _is_task_group(part) for part in parts):
        yield from notes.split(path, parts, scope="personal")
        return
    group = None
    for part in parts:
        if part.level == 1:
            group = part if _is_task_group(part) else None
        elif kind := _codex_kind(part):
            plain = replace(part, text=re.sub(CODEX_CITATION, "", part.text))
            if group:
                yield from _in_project(notes.split(path, [plain], kind=kind), _codex_folder(group))
            else:
                yield from notes.split(path, [plain], kind=kind, scope="personal")
    if any(part.level > 1 and not _codex_kind(part) for part in parts):
        yield Skipped(path, "its other sections, which list Codex's own sessions; `distill --all` reads those")


def _codex_kind(part: Section) -> str:
    return next((kind for start, kind in CODEX_KINDS.items() if part.heading.lower().startswith(start)), "")


def _is_task_group(part: Section) -> bool:
    return part.heading.lower().startswith("task group")


def _codex_folder(group: Section) -> str:
    """The first folder of `applies_to: cwd=FOLDER, FOLDER; ...`, if it is a path on this system."""
    named = re.search(r"(?im)^applies_to: *cwd=([^;\n]+)", group.text)
    folder = re.split(r", | and | plus ", named[1])[0].strip("` ") if named else ""
    return folder if os.path.isabs(folder) else ""
