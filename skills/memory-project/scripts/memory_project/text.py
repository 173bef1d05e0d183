"""The Markdown of a pack: its sections, and who has signed them. Nothing here reads or writes a file."""

from __future__ import annotations

import re
from collections.abc import Iterable
from datetime import datetime, timezone
from itertools import chain
from typing import NamedTuple

import memory

ACTOR = r"human|[a-z0-9][\w.-]{0,29}/[\w.:/@\[\]-]{1,60}"
SIGNATURE = r"(?:%% )?— by \S[^·]{0,99} · \d{4}-\d\d-\d\d"
HEAD = r"(?:# .*\n+)?(?:- (?:updated|updated_by|state):.*\n+)*"  # a title, and the handoff's lines under it


class Section(NamedTuple):
    heading: str  # the whole line; empty for what stands before the first one
    body: str

    @property
    def title(self) -> str:
        return title_of(self.heading)

    @property
    def is_entry(self) -> bool:
        """Whether it is one of a file's parts, and not what stands under the file's own title."""
        return self.heading.startswith("## ")

    def is_called(self, title: str) -> bool:
        return self.title.casefold() == title_of(title).casefold()


def title_of(heading: str) -> str:
    return memory.one_line(heading).lstrip("# ")


def sections(text: str) -> list[Section]:
    return [Section(heading, body) for heading, body in memory.sections(text, 2)]


def paragraphs(*parts: str) -> str:
    return "\n\n".join(part.lstrip("\n").rstrip() for part in parts if part.strip()) + "\n"


def joined(parts: Iterable[Section]) -> str:
    return paragraphs(*chain.from_iterable(parts))


def find_section(text: str, title: str) -> Section | None:
    return next((section for section in sections(text) if section.is_called(title)), None)


def with_section(text: str, title: str, body: str) -> str:
    """Replace what stands under a heading, or add the section at the end."""
    parts = sections(text)
    for position, section in enumerate(parts):
        if section.is_called(title):
            parts[position] = Section(section.heading, body)
            return joined(parts)
    return joined([*parts, Section(f"## {title_of(title)}", body)])


def leaves_code_open(text: str) -> bool:
    """A heading that follows an open code block is taken for code."""
    return sections(text + "\n# end\n")[-1] != Section("# end\n", "")


def secret_line(text: str) -> int | None:
    """The number of the first line that the scrubber would change."""
    clean = memory.scrub(text)
    if clean == text:
        return None
    for number, (line, clean_line) in enumerate(zip(text.split("\n"), clean.split("\n")), 1):
        if line != clean_line:
            return number
    return clean.count("\n") + 1


def split_head(text: str) -> tuple[str, str]:
    """A text's title with the handoff's lines under it, and the rest."""
    found = re.match(HEAD, text + "\n")
    end = found.end() if found else 0
    return text[:end], text[end:]


def stamped(handoff: str, actor: str, state: str = "") -> str:
    """A handoff under a new head. Milliseconds make each write a new version, even of the same words."""
    old_head, body = split_head(handoff.strip())
    title = old_head.partition("\n")[0] if old_head.startswith("# ") else "# Handoff"
    moment = datetime.now(timezone.utc).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    head = [f"- updated: {moment}", f"- updated_by: {actor}"]
    if state:
        head.append(f"- state: {state}")
    return paragraphs(title, "\n".join(head), body)


def unstamped(text: str) -> str:
    return re.sub(r"(?m)^- updated: .*\n", "", text, count=1)


def split_signature(text: str) -> tuple[str, str]:
    """A text without the attribution that ends it, and that line."""
    body, _, last = text.rstrip().rpartition("\n")
    if re.fullmatch(SIGNATURE, last.strip()):
        return body.rstrip(), last.strip()
    return text.rstrip(), ""


def is_signed(text: str) -> bool:
    return bool(split_signature(text)[1])


def signed(text: str, actor: str, comment_mark: str = "") -> str:
    return paragraphs(split_signature(text)[0], f"{comment_mark}— by {actor} · {memory.now()[:10]}")


def signed_by_section(text: str, before: str, actor: str) -> str:
    """Sign each section that is new or changed. The others keep the attribution that they had."""

    def wording(section: Section) -> Section:
        return Section(section.heading.strip(), split_signature(section.body)[0].strip())

    # An entry that nobody has signed is left out, and so counts as new: writing it back is how it gets an author.
    settled = {wording(old): old for old in sections(before) if is_signed(old.body) or not old.is_entry}
    parts = []
    for section in sections(text):
        said = wording(section)
        if said in settled:
            parts.append(settled[said])
        elif said.body:
            parts.append(Section(section.heading, signed(section.body, actor)))
        else:
            parts.append(section)
    return joined(parts)
