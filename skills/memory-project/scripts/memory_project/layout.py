"""How a draft looks in its file, and how it is put in and taken out with no change to the text around it."""

from __future__ import annotations

import re
from collections.abc import Callable

from memory_project.decisions import label, number_of
from memory_project.drafts import RUNBOOK, Draft
from memory_project.init import TEMPLATES
from memory_project.limits import CARD, DECISION, GOTCHAS, HANDOFF, kind_of
from memory_project.tasks import SECTIONS
from memory_project.text import Section, paragraphs, sections, signed, split_head, split_signature

ACTOR = "memory/draft"
OUR_SIGNATURE = rf"(?m)^— by {ACTOR} · .*\n*"
ORDER = {**TEMPLATES, RUNBOOK: SECTIONS}


def piece_of(draft: Draft, name: str) -> str:
    """A draft as it stands in a file."""
    if kind_of(name) == DECISION:
        heading = f"# {label(number_of(name))}: {draft.heading}"
        return signed(paragraphs(heading, "Status: proposed", draft.mark, draft.text), ACTOR)
    if name == GOTCHAS:
        return signed(paragraphs(f"## {draft.heading}", f"{draft.text} {draft.mark}"), ACTOR)
    return f"- {draft.text} {draft.mark}\n"


def pieces(name: str, text: str) -> list[str]:
    """A file cut into the parts that may each be a draft. Joined, they are the file again."""
    if kind_of(name) == DECISION:
        return [text]
    if name == GOTCHAS:
        return [section.heading + section.body for section in sections(text)]
    return re.findall(r".*\n(?:[ \t]{2,}\S.*\n?)*|.+", text)  # what is indented below a line belongs to it


def swapped(name: str, text: str, old: str, new: str) -> str:
    """Replace one piece, or with nothing remove it."""
    parts = pieces(name, text)
    if not new:
        parts.remove(old)
        return _tidied(name, "".join(parts))
    line_ends = old[len(old.rstrip("\n")) :]
    parts[parts.index(old)] = new.rstrip("\n") + line_ends
    return "".join(parts)


def added(name: str, text: str, draft: Draft) -> str:
    piece = piece_of(draft, name)
    if name == GOTCHAS or kind_of(name) == DECISION:
        return paragraphs(text, piece)
    text, signature = split_signature(text) if name == CARD else (text, "")
    parts = sections(text)
    place = next((place for place, part in enumerate(parts) if part.is_called(draft.heading)), None)
    if place is None:
        later = ORDER[name][ORDER[name].index(draft.heading) :]
        followers = (place for place, part in enumerate(parts) if part.is_entry and part.title in later)
        place = next(followers, len(parts))
        parts.insert(place, Section(f"## {draft.heading}", ""))
    body, author = split_signature(parts[place].body)
    gap = "\n" if re.match(r"[-*] ", body.rpartition("\n")[2]) else "\n\n"
    body = f"{body}{gap}{piece}"
    body = signed(body, ACTOR) if name == RUNBOOK and not parts[place].body.strip() else paragraphs(body, author)
    texts = [part.heading + part.body for part in parts]
    return paragraphs("".join(texts[:place]), parts[place].heading, body, "".join(texts[place + 1 :]), signature)


def without(name: str, text: str, is_draft: Callable[[str], bool]) -> str:
    return _tidied(name, "".join(piece for piece in pieces(name, text) if not is_draft(piece)))


def is_blank(text: str) -> bool:
    """Whether a file has nothing but headings, and what a program has put around them."""
    _, body = split_head(re.sub(OUR_SIGNATURE, "", text).strip())
    return not any(section.body.strip() for section in sections(body))


def _tidied(name: str, text: str) -> str:
    """Without the headings and signatures that were added for drafts which are no longer there."""
    if name not in (CARD, HANDOFF, RUNBOOK):
        return text
    parts = []
    for part in sections(text):
        is_ours = name == RUNBOOK and re.search(OUR_SIGNATURE, part.body)
        if re.sub(OUR_SIGNATURE, "", part.body).strip() or not is_ours:
            parts.append(part.heading + (part.body if part.body.strip() else part.body[:1]))
        elif part.title in TEMPLATES[name]:
            parts.append(f"{part.heading}\n")
    text = "".join(parts)
    return paragraphs(re.sub(OUR_SIGNATURE, "", text) if is_blank(text) else text)
