"""What a session or a request was about, in one line."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence

import memory

TITLE_BYTES = 100
MAX_FOLLOW_UPS = 2  # a later one is about a detail, and would misname the session
MIN_SUBJECT_TERMS = 2
MAX_CHOICE_CHARS = 2  # an answer to a menu
ROUTINE = """address branch commit comment create current diff document file finish implement issue main merge message
    plan pr pull push rebase repo resume retry review state update workspace"""  # said of any work at all
NODS = "resume retry"  # beside the words of any conversation
COURTESY = r"(?i)^(?:(?:ok|okay|so|now|hi|hey|great|please|(?:can|could|would) you)\b[\s,.!]+)+"
COMMIT_SUBJECT = r"""\bgit commit\b[^\n]*? -a?m (["'])(?:\$\(cat <<\S+\n)?(.+?)(?:\1|\n|$)"""


def title_of(entries: Sequence[memory.Entry]) -> str:
    """The opening request. One that could open any session, such as "fix CI", is followed by what came of it."""
    asked = [shortened(line) for entry in entries if (line := request_in(entry))]
    opening, *later = [line for line in asked if has_subject(line) or not is_a_nod(line)] or [""]
    if has_subject(opening):
        return memory.clip(opening, TITLE_BYTES)
    sequel = _first_commit(entries) or next(filter(has_subject, later[:MAX_FOLLOW_UPS]), "") or _deed(entries)
    if opening and sequel:
        return memory.clip(f"{memory.clip(opening, TITLE_BYTES // 2)} → {sequel}", TITLE_BYTES)
    return memory.clip(opening or sequel or next(iter(asked), "") or "(nothing was asked)", TITLE_BYTES)


def request_in(entry: memory.Entry) -> str:
    """What an entry asks for, if anything: the person's prose, else what they pasted, or a plan's heading."""
    if entry.role == "relayed":
        heading = re.search(r"(?m)^#+ +(?:Plan: *)?(.+)", entry.text[:300])
        return plain(heading[1]) if heading else ""
    if entry.role != "person":
        return ""
    prose = re.sub(r"^/[\w:-]+(?:\s|$)", "", memory.prose_in(entry.text) or entry.text)
    return re.sub(COURTESY, "", plain(prose))


def has_subject(line: str) -> bool:
    """Whether a line would tell one piece of work from another."""
    subject = set(memory.terms(line[: 2 * TITLE_BYTES])) - memory.common_terms() - set(memory.terms(ROUTINE))
    return len(subject) >= MIN_SUBJECT_TERMS


def is_a_nod(line: str) -> bool:
    """Whether a request only keeps the work going, as "yes", "continue" and "go ahead" do."""
    terms = set(memory.terms(line[:TITLE_BYTES])) - memory.common_terms() - set(memory.terms(NODS))
    return not terms or len(line) <= MAX_CHOICE_CHARS


def plain(text: str) -> str:
    """Prose on one line, without its markup."""
    return memory.one_line(re.sub(r"\[Image[^\]]*\]|\*\*|(?m:^#+ )", "", text[:2000]))


def shortened(line: str) -> str:
    """A line with only the telling end of each address and long path."""
    line = re.sub(r"\[([^\[\]]+)\]\([^\s()]+\)", r"\1", line)
    return re.sub(r"(?<![\w.])(?:https?:/|~)?(?:/[^\s/]+){2,}/([^\s/]+/[^\s/]+)", r"…/\1", line)


def edited_in(entries: Iterable[memory.Entry]) -> list[str]:
    """The paths of the files that were edited, each once."""
    return list(memory.unique(name for entry in entries if entry.role == "edit" for name in entry.text.splitlines()))


def _first_commit(entries: Sequence[memory.Entry]) -> str:
    subjects = (re.search(COMMIT_SUBJECT, entry.text) for entry in entries if entry.role == "command")
    return next((subject[2] for subject in subjects if subject), "")


def _deed(entries: Sequence[memory.Entry]) -> str:
    if edited := edited_in(entries):
        return "edited " + ", ".join(memory.unique(map(os.path.basename, edited)))
    said = (plain(memory.prose_in(entry.text)) for entry in entries if entry.role in ("agent", "relayed"))
    return shortened(next(filter(has_subject, said), ""))
