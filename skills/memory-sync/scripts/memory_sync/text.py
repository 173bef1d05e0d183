"""A file's text as it travels: UTF-8 with Unix line ends, of a bounded size, and with no secret."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import memory

MAX_BYTES = 16_000_000  # of one file; a round holds all that has changed in memory


def read(path: str) -> str:
    """Refuses a file that must stay on this machine."""
    text = memory.read_text(path, MAX_BYTES).encode("utf-8", "replace").decode()
    if holds_secret(text):
        raise memory.Refusal("it holds a secret or a <private> passage")
    return text


def plain(remote_text: str) -> str:
    """A person may have committed a file with Windows' line ends or a BOM."""
    return memory.decode(remote_text.encode())


def front_matter(text: str) -> tuple[dict[str, Any], str]:
    """A file's fields and body. Front matter that cannot be read counts as part of the body."""
    try:
        return memory.parse_front_matter(text)
    except memory.Refusal:
        return {}, text


def lesson_ids(text: str) -> set[str]:
    """Every id by which a lesson's file can have been forgotten."""
    fields, body = front_matter(text)
    try:
        return {*memory.lesson_from({**fields, "body": body}).ids, str(fields.get("id"))}
    except memory.Refusal:
        return set()


def holds_secret(text: str) -> bool:
    """Front matter is judged by its values and comments, since quoting can make a masked secret look like a new one."""
    if memory.scrub(text) == text:
        return False
    fields, body = front_matter(text)
    comments = [line for line in text.split("\n") if line.lstrip().startswith("#")]
    return any(memory.scrub(piece) != piece for piece in [body, *_values(fields), *comments])


def _values(value: object, label: str = "") -> Iterator[str]:
    """Each value under its field's name, which may be all that marks it as a secret."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _values(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from _values(item, label)
    else:
        yield f"{label}: {value}"
