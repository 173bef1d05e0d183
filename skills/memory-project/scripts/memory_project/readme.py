"""What a README says that its project is for."""

from __future__ import annotations

import re

import memory

MIN_PURPOSE_WORDS = 4  # fewer are a slogan or a label
INTRODUCTIONS = r"(?i)about|overview|introduction|description|what\b|why\b"
NOT_PROSE = r"\s*(?:[-*+] |\d+[.)] |\||\.\. |:\w+:|\[!\w+\]|\[[^\]]+\]: |\W*(?:note|warning)\b)| {4}|\t"


def introduction(readme: str) -> str:
    """A README's first paragraph of prose, unless that is already about something else, such as installing."""
    text = re.sub(r"(?s)\A\s*---\n.*?\n---\n|<!--.*?(?:-->|\Z)|(```|~~~).*?(?:\1|\Z)", "", readme)
    text = re.sub(r"(?is)<h\d[^<>]*>(.{0,300}?)</h\d>", r"\n# \1\n", text)
    text = re.sub(r"(?m)^(?:[=~^-]{3,}\n)?(\S.*)\n[=~^-]{3,}[ \t]*$", r"# \1", text)
    for place, (heading, body) in enumerate(memory.sections(text, 6)):
        if place > 1 and not re.match(INTRODUCTIONS, heading.lstrip("# ")):
            break
        for paragraph in re.split(r"\n\s*\n", body.strip("\n")):
            unlinked = _without_markup(re.sub(r"(?s)<a\b.{0,500}?</a>|\[[^\[\]]*\]\([^()]*\)", "", paragraph))
            words = re.findall(r"[\u2e80-\ud7ff]|\w[\w'-]*", unlinked)  # in Chinese or Japanese, each character
            if len(words) >= MIN_PURPOSE_WORDS and not re.match(NOT_PROSE, paragraph):
                said = _before_list(_without_markup(paragraph))
                if said:
                    return said
    return ""


def _before_list(paragraph: str) -> str:
    """A sentence that ends in a colon is nothing without what follows it."""
    prose = memory.one_line(re.split(r"\n\s*[-*+] ", paragraph)[0])
    return "".join(prose.rpartition(". ")[:2]).strip() if prose.endswith(":") else prose


def _without_markup(text: str) -> str:
    link = r"\[([^\[\]]*)\](?:\([^()]*\)|\[[^\[\]]*\])"
    tag = r"(?i)</?(?:a|b|i|p|br|em|strong|div|span|img|picture|source|center|sub|sup)\b[^<>]*>"
    text = re.sub(rf"{tag}|!{link}|\*\*|(?m:^> ?)", "", text)
    return re.sub(link, r"\1", text)
