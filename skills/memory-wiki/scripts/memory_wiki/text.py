"""Markdown as Obsidian reads it: what is code, what is a link, and how other people's text stays text."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import memory

WIKILINK = re.compile(r"(?<!\\)\[\[([^\[\]\n]{1,500})\]\]")
MARKDOWN_LINK = re.compile(r"(?<![\\\]])\[[^\[\]\n]{0,300}\]\(<?([^():<>\n]{1,300}\.md(?:#[^()<>\n]{0,200})?)>?\)")
CITATION = re.compile(r"(?<!\\)\[\^([\w-]{1,80})\]")
MARKER = re.compile(r"\^\[(extracted|inferred|ambiguous)\]")
HEADING = re.compile(r"#{1,6}[ \t]+(.*)")
PROVENANCE = ("extracted", "inferred", "ambiguous")
FENCE = "```"
MAX_SLUG_BYTES = 60  # enough to tell pages apart, and short enough for a deep path on Windows
MAX_LIST_INDENT = 8  # deeper items would read as code

_FENCE = re.compile(r"[ \t>]{0,40}(?:[-*+] )?(`{3,}(?=[^`]*$)|~{3,})")
_COMMENT_MARK = re.compile(r"((?<!\\)(?:<!--|%%)|-->)")
_COMMENT_ENDS = {"<!--": "-->", "%%": "%%"}
_ACTIVE = re.compile(
    r"""[\[\]`<]                             # links, code and HTML
      | \\(?=[^\w\s]|$)                      # a backslash that would escape something
      | (?<=%)%                              # comments
      | (?<!\S)\#(?=\d{0,20}[^\s\d.,;)])     # tags
      | \$(?=\S) | _(?=_) | (?<=_)_ | ~(?=~) # mathematics, bold and strikethrough
    """,
    re.VERBOSE,
)
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\be\.g\.)(?<!\bi\.e\.)(?<!\bvs\.) (?=[^a-z])|(?<=[。！？])")


def digest(*parts: str, length: int = 12) -> str:
    return memory.sha256("\0".join(parts))[:length]


def page_slug(text: str) -> str:
    """A file name in any script: lower case, hyphens, whole words, and never one that a vault or Windows reserves."""
    plain = unicodedata.normalize("NFKC", text[:400]).lower().replace("'", "").replace("’", "")
    words = "".join(char if unicodedata.category(char)[0] in "LMN" else " " for char in plain).split()
    name = memory.clip(" ".join(words), MAX_SLUG_BYTES).rstrip("…").replace(" ", "-")
    if re.fullmatch(r"index|log|con|prn|aux|nul|com\d|lpt\d", name):
        return f"{name}-page"
    return name or digest(text, length=8)


# Reading


def fenced(lines: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each line with what it is: `text`, `code`, or the `fence` that opens or closes code."""
    opening = ""
    for line in lines:
        fence = _FENCE.match(line)
        if fence and not opening:
            opening = fence[1]
            yield "fence", line
        elif fence and fence[1].startswith(opening) and not line[fence.end() :].strip():
            opening = ""
            yield "fence", line
        else:
            yield "code" if opening else "text", line


def _spans(line: str) -> Iterator[tuple[bool, str]]:
    """A line in pieces, each with whether it is a code span. A run of backticks is closed by the next of its length."""
    runs = list(re.finditer(r"`+", line))
    span_ends: dict[int, int] = {}
    next_ends: dict[str, int] = {}
    for run in reversed(runs):
        if run[0] in next_ends:
            span_ends[run.start()] = next_ends[run[0]]
        next_ends[run[0]] = run.end()
    done = 0
    for start in sorted(span_ends):
        if start >= done and not line.endswith("\\", 0, start):
            yield False, line[done:start]
            done = span_ends[start]
            yield True, line[start:done]
    yield False, line[done:]


def _without_code(line: str) -> str:
    if "`" not in line:
        return line
    return "".join(" " * len(part) if is_code else part for is_code, part in _spans(line))


def prose_lines(body: str) -> list[str]:
    """A page line by line, with code and comments blanked, so that every character keeps its place."""
    lines = []
    awaited = ""  # the mark that ends the comment which is open
    for kind, line in fenced(body.split("\n")):
        text = _without_code(line) if kind == "text" else ""
        parts = []
        for part in _COMMENT_MARK.split(text):
            parts.append(" " * len(part) if awaited or part in _COMMENT_ENDS else part)
            if not awaited:
                awaited = _COMMENT_ENDS.get(part, "")
            elif part == awaited:
                awaited = ""
        lines.append("".join(parts))
    return lines


def split_link(inner: str) -> tuple[str, str, str]:
    """The target, heading and label of what stands between double brackets. In a table the bar is escaped."""
    address, _, label = inner.replace("\\|", "|").partition("|")
    target, _, heading = address.partition("#")
    return target.strip(), heading.strip(), label.strip()


def unmarked(text: str) -> str:
    """A page's text for reading outside the vault: labels for links, and no citations, escapes or emphasis."""

    def shown(found: re.Match[str]) -> str:
        target, _, label = split_link(found[1])
        return label or target

    text = WIKILINK.sub(shown, CITATION.sub("", text))
    text = MARKER.sub(r"(\1)", text)
    return re.sub(r"\\([^\w\s]|_)", r"\1", text).replace("**", "").strip()


def sentences(text: str) -> list[str]:
    """The sentences of a text, outside its code blocks, headings and tables."""
    lines = (line.strip() for kind, line in fenced(text.split("\n")) if kind == "text")
    flowing = "\n".join(re.sub(r"^(?:[-*+]|\d+\.) ", "\n", line) for line in lines if line[:1] not in ("#", "|"))
    paragraphs = (memory.one_line(printable(part).replace("**", "")) for part in flowing.split("\n\n"))
    return [sentence for part in paragraphs for sentence in _SENTENCE_END.split(part) if sentence.strip(" .-")]


def first_marker(text: str) -> str:
    found = MARKER.search(text)
    return found[1] if found else "extracted"


def provenance_of(prose: Iterable[str]) -> dict[str, float]:
    """The share of a page's claims under each marker. Where claims carry citations, other lines are no claims."""
    lines = [line for line in map(str.strip, prose) if line and not line.startswith(("#", "[^", "- [[", "|"))]
    if any(CITATION.search(line) for line in lines):
        lines = [line for line in lines if CITATION.search(line) or MARKER.search(line)]
    if not lines:
        return {"extracted": 1.0, "inferred": 0.0, "ambiguous": 0.0}
    counts = Counter[str]()
    for line in lines:  # a paragraph has as many claims as it has runs of citations
        runs = sum(not line.startswith("[^", found.end()) for found in CITATION.finditer(line))
        markers = MARKER.findall(line)
        counts.update(markers)
        counts["extracted"] += max(max(runs, 1) - len(markers), 0)
    total = sum(counts.values())
    return {name: round(counts[name] / total, 2) for name in PROVENANCE}


# Writing


def printable(text: str) -> str:
    """Without colour codes, and with blanks for other control characters. Some scripts and emoji need the joiners."""
    plain = re.sub(r"\x1b\[[0-9;]{0,30}m", "", text)
    if plain.isprintable():
        return plain
    return "".join(char if char.isprintable() or char in "\n\u200c\u200d" else " " for char in plain)


def inline(text: str) -> str:
    """Text as one line of Markdown that makes no link, tag, citation, HTML or plug-in query."""
    parts = []
    for is_code, part in _spans(memory.one_line(printable(text))):
        is_query = part.strip("` ").startswith(("=", "$=")) or "<%" in part  # of Dataview or Templater
        parts.append(part if is_code and not is_query else _ACTIVE.sub(r"\\\g<0>", part))
    return re.sub(r"^(?=[#>]|[-=~*_]{3})", r"\\", "".join(parts))


def _inert_code(line: str) -> str:
    """A line of code that neither ends its block nor runs as a template: zero-width spaces break the marks."""
    return line.rstrip().replace(FENCE, "`\u200b`\u200b`\u200b").replace("<%", "<\u200b%")


def block(text: str) -> list[str]:
    """Text as lines of Markdown that keep its paragraphs, lists and code, and are otherwise like `inline`."""
    lines: list[str] = []
    in_code = False
    for kind, line in fenced(text.strip().split("\n")):
        previous = lines[-1] if lines else ""
        if kind == "fence":
            lines.append(FENCE)  # without its language, which a plug-in might run
            in_code = not in_code
        elif kind == "code":
            lines.append(_inert_code(line))
        elif not line.strip():
            if previous:
                lines.append("")
        elif previous not in ("", FENCE) and not re.match(r"\s*(?:[-*+|]|\d+[.)])", line):
            lines[-1] += " " + inline(line)
        else:
            item = re.match(r"( +)(?:[-*+]|\d+[.)]) ", line)
            indent = item[1][:MAX_LIST_INDENT] if item else ""
            lines.append(indent + inline(line))
    return [*lines, FENCE] if in_code else lines


def link(target: str, label: str = "") -> str:
    shown = memory.one_line(re.sub(r"[\[\]|<>\\^]|%%", " ", label.replace("`", "")))
    return f"[[{target}|{shown}]]" if shown else f"[[{target}]]"


def bullets(items: Iterable[str]) -> list[str]:
    return [f"- {item}" for item in items]


def section(heading: str, lines: Iterable[str]) -> list[str]:
    """Some lines under their heading, or nothing if there are none."""
    body = "\n".join(lines).strip("\n")
    return [f"## {heading}", "", body, ""] if body else []


def listing(words: Sequence[str]) -> str:
    if len(words) < 2:
        return "".join(words)
    return f"{', '.join(words[:-1])} and {words[-1]}"


def sentence(text: str) -> str:
    """A title or a list's item, with a full stop unless it has an ending."""
    return text if text.rstrip('"”’)').endswith(tuple(".!?…。！？")) else text.rstrip(",;:") + "."


def capitalised(text: str) -> str:
    """Unlike `str.capitalize`, this leaves the other letters as they are."""
    return text[:1].upper() + text[1:]
