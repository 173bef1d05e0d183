"""The changes to a pack's files. Each names its actor, and holds the pack's lock from its read to its write."""

from __future__ import annotations

import re

import memory
from memory_project import layout, ledger
from memory_project.drafts import REPOSITORY
from memory_project.init import template
from memory_project.limits import AGENTS, CARD, DECISION, DIAGRAM, GOTCHAS, HANDOFF, kind_of
from memory_project.pack import Pack, Saved, refuse_secrets, version_of
from memory_project.text import (
    Section,
    find_section,
    leaves_code_open,
    paragraphs,
    sections,
    signed,
    signed_by_section,
    split_head,
    split_signature,
    stamped,
    title_of,
    with_section,
)

MAX_TITLE = 120  # characters
DIFF_LINE = r"(?m)^(?:diff --git |@@ -\d{1,9}(?:,\d{1,9})? \+\d)"


class Unseen(memory.Refusal):
    """The writer has not read what it would replace."""

    def __init__(self, name: str, current: str) -> None:
        super().__init__(
            f"{name} is at version {version_of(current)}, which you have not seen; nothing was written. "
            f"Merge your text with the current one, and write again with --base {version_of(current)}"
        )
        self.current = current


def check_text(text: str) -> None:
    if "\0" in text:
        raise memory.Refusal("the text holds a NUL byte, so it is binary or damaged; give Markdown")
    if not text.strip():
        raise memory.Refusal("there is no text to write; give Markdown on stdin, with --input FILE or with --text")
    refuse_secrets(text, "the text")
    if re.search(DIFF_LINE, text):
        raise memory.Refusal("the text holds a diff; say what changed and name the commit instead")
    if leaves_code_open(text):
        raise memory.Refusal("the text has a code block that is never closed; close it")


def section_body(title: str, text: str) -> str:
    """The checked text of a section. Writers often open it with its own heading, which is dropped."""
    first_line, _, rest = text.lstrip().partition("\n")
    body = rest if first_line.startswith("#") and Section(first_line, rest).is_called(title) else text
    check_text(body)
    if len(sections(body)) > 1:
        raise memory.Refusal("a section cannot hold a # or ## heading; use ### in it")
    return body


def checked_title(given: str) -> str:
    title = title_of(given)
    if not 0 < len(title) <= MAX_TITLE:
        raise memory.Refusal(f"a title must have 1 to {MAX_TITLE} characters")
    return title


def write(pack: Pack, name: str, text: str, actor: str, base: str, section: str | None) -> Saved:
    """Replace a file or one section of it. Whatever has content is replaced only by a writer who has seen it."""
    _check_writable(pack, name)
    if section is None:
        check_text(text)
    else:
        text = section_body(section, text)
    state = _work_state(pack) if name == HANDOFF else ""
    with pack.locked():
        before = pack.read(name)
        is_guarded = base or _has_content(name, _worth_seeing(pack, name, before), section)
        if before and base != version_of(before) and is_guarded:
            raise Unseen(name, before)
        if section is not None:
            around = split_signature(before)[0] if name == CARD else before
            text = with_section(around or template(name), checked_title(section), text)
        if name == HANDOFF:
            return pack.save(name, stamped(text, actor, state))
        if name == CARD:
            return pack.save(name, signed(text, actor))
        if kind_of(name) == DIAGRAM:
            return pack.save(name, signed(text, actor, comment_mark="%% "))
        return pack.save(name, signed_by_section(text, before, actor))


def _check_writable(pack: Pack, name: str) -> None:
    pack.path(name)  # refuses a link, and a name that leads outside
    if kind_of(name) == DECISION or name.startswith("decisions/"):
        raise memory.Refusal("a decision is never rewritten; use `project decide --supersedes` or `project deprecate`")
    if not pack.is_bounded(name):
        raise memory.Refusal(f"{name} is no hot or warm file of the pack; to add one, declare it in {AGENTS} first")


def _worth_seeing(pack: Pack, name: str, text: str) -> str:
    """What `init` has drafted from the repository's files stands in those, and is no more to lose than a template."""
    rows = ledger.parsed(pack.read(ledger.LEDGER), set(map(ledger.fingerprint, layout.pieces(name, text))))
    drafted = {row.written for row in rows.values() if row.origin == REPOSITORY}
    return layout.without(name, text, lambda piece: ledger.fingerprint(piece) in drafted) if drafted else text


def _has_content(name: str, text: str, section: str | None) -> bool:
    """Whether a write would replace anything. The handoff is one snapshot, so all of it counts for any section."""
    if section is None or name == HANDOFF:
        _, body = split_head(text)
        return not set(body.split("\n")) <= set(template(name).split("\n"))
    found = find_section(text, section)
    return bool(found and found.body.strip())


def _work_state(pack: Pack) -> str:
    """Where git stands, and whether the handoff speaks of work that no commit holds."""
    root, state = str(pack.root), []
    if commit := memory.git(root, "rev-parse", "--short", "HEAD").strip():
        state.append(f"at {commit}")
    if memory.git(root, "status", "--porcelain", "--", ".", f":!{memory.PROJECT_PACK}"):
        state.append("with uncommitted work (WIP/unverified)")
    return ", ".join(state)


def add_gotcha(pack: Pack, title: str, text: str, actor: str) -> Saved:
    title, text = checked_title(title), section_body(title, text)
    with pack.locked():
        before = pack.read(GOTCHAS) or template(GOTCHAS)
        if find_section(before, title):
            raise memory.Refusal("a gotcha with this title exists; change it with `project write gotchas --section`")
        return pack.save(GOTCHAS, paragraphs(before, f"## {title}", signed(text, actor)))


def trim(pack: Pack) -> list[Saved]:
    """Bring files that were edited by hand, or written by another tool, within their limits.

    No attribution changes. A diagram is left as it is, since a part of one is useless.
    """
    with pack.locked():
        names = [name for name in pack.names() if pack.is_bounded(name) and kind_of(name) != DIAGRAM]
        texts = {name: pack.read(name) for name in names}
        overlong = {name: text for name, text in texts.items() if not pack.limit(name).holds(text)}
        for name, text in overlong.items():
            refuse_secrets(text, name)
        return [pack.save(name, text) for name, text in overlong.items()]
