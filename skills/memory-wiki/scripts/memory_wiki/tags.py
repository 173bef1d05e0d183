"""A vault's taxonomy: the other names that people give to a tag."""

from __future__ import annotations

import re
from collections.abc import Iterator

from memory_wiki.text import page_slug


def parse_taxonomy(text: str) -> dict[str, str]:
    """Each alias with its tag."""
    aliases = {}
    for tag, listed in _entries(text.lower()):
        for alias in re.split(r"[,;]", listed.partition(")")[0]):
            if re.search(r"\w", tag) and re.search(r"\w", alias) and page_slug(alias) != page_slug(tag):
                aliases[page_slug(alias)] = page_slug(tag)
    return aliases


def _entries(text: str) -> Iterator[tuple[str, str]]:
    """A tag opens a bullet, a heading or a table's row. Its aliases follow `Aliases:`, or stand in that column."""
    tag, column = "", 0
    for line in text.split("\n"):
        plain = re.sub(r"[`*#]", "", line).strip(" \t-+")
        opening, _, listed = plain.replace("aliases:", "alias:").partition("alias:")
        if plain.startswith("|") and not listed:
            cells = [cell.strip() for cell in plain.strip("|").split("|")]
            tag = cells[0]
            headers = [number for number, cell in enumerate(cells) if cell in ("alias", "aliases")]
            if headers:
                column = headers[0]
            elif 0 < column < len(cells):
                listed = cells[column]
        elif line.lstrip().startswith(("-", "*", "+", "#", "`")) and opening.strip(" \t(").split():
            tag = opening.split()[0].rstrip(":")
        yield tag, listed
