"""Proposed decisions from the commits whose message names a choice and explains it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

import memory
from memory_project.drafts import DECISIONS, Draft, Material, impersonal, opening, sentences

COMMITS_READ = 1000
MAX_DECISIONS = 5  # each is a file that somebody has to accept or delete
REASON_BYTES = 900
LIST_BYTES = 600
MIN_REASON_WORDS = 20  # fewer only repeat the subject
TITLE_BYTES = 110
SAME_SUBJECT = 0.5  # the share of their terms at which two titles are about one choice
MAX_TAIL = 40  # characters by which the end of a message's prose is recognised
ITEM = r" *(?:[-*]|\d+[.)]) "
NOT_PROSE = r"(?m)^(?:\s*[-*] |\s*\d+[.)] | {2}|\t|```|#|\w+(?:-\w+)+: |https?:)|:\Z"
LABEL = r"^\W*(?:[\w./-]+(?:\([^()]*\))?!?: )?"  # such as `feat(cli): `
CHOOSING = r"(?i)(?:migrate|switch|move|standardi[sz]e|port)\b.* (?:to|on) |replace .* with |adopt "
ALTERNATIVE = r"(?i)\b(?:instead of|rather than|in favou?r of|we (?:chose|decided)|trade-?off)\b"
UPKEEP = r"(?i)^\W*(?:add|fix|test|style|lint|bump|revert|merge|simplify|clean)|\b(?:review|tests?|docs?)\b"
GIVEN_UP = r"(?i)(?:\bfrom|^replace) `?(.+?)`? (?:to|with) |instead of `?([^`]+)"
TAKEN_UP = r"(?i)\b(?:us(?:e|es|ing)|back to|restor(?:e|es|ing))\s+`?"
UNDOING = r"(?i)(?:remove|drop|delete|revert|replace|retire|switch|migrate|move|restore)\b"


class Commit(NamedTuple):
    id: str
    day: str
    subject: str
    body: str

    @property
    def title(self) -> str:
        title = re.sub(rf"{LABEL}| \(#\d+\)$", "", self.subject)
        return title[:1].upper() + title[1:]

    @property
    def prose(self) -> str:
        """The paragraphs before any list or code. A squashed commit's first part counts if it is the same matter."""
        part = re.match(r"\s*\* (.*)\n\n", self.body)
        body = self.body
        if part and memory.similarity(part[1], self.title) >= SAME_SUBJECT:
            body = body[part.end() :]
        paragraphs = re.split(r"\n\s*\n", body.strip())
        kept = takewhile(lambda paragraph: not re.search(NOT_PROSE, paragraph), paragraphs)
        return memory.one_line(" ".join(kept))

    @property
    def announced(self) -> list[str]:
        """The first list, after the words that lead to it. A message that opens with the problem often goes on so."""
        found = re.search(rf"(?m)^((?:\S.*\n)*?\S.*:)\n+((?:{ITEM}.*\n?(?: +\S.*\n?)*)+)", self.body)
        if not found or not self.prose.endswith(memory.one_line(self.body[: found.start()])[-MAX_TAIL:]):
            return []
        return [memory.one_line(part) for part in (found[1], *re.split(rf"\n(?={ITEM})", found[2]))]


def from_commits(root: str) -> Material:
    """A choice that the subject itself names comes first, and then the latest."""
    commits = list(_log(root))
    choices = {commit: commits[:place] for place, commit in enumerate(commits) if _is_choice(commit)}
    undone = [commit for commit, later in choices.items() if any(_may_undo(one, commit) for one in later)]
    standing = [commit for commit in choices if commit not in undone]
    chosen: list[Commit] = []
    for commit in sorted(standing, key=lambda commit: not re.match(CHOOSING, commit.title)):
        is_new = all(memory.similarity(commit.title, other.title) < SAME_SUBJECT for other in chosen)
        if is_new and len(chosen) < MAX_DECISIONS:
            chosen.append(commit)
    drafts = [_draft(commit, root) for commit in reversed(standing) if commit in chosen]
    return Material(drafts, {f"commit {commit.subject}" for commit in undone})


def _log(root: str) -> Iterator[Commit]:
    options = ("--no-merges", "--no-show-signature", "--date=short", "--format=%h%n%ad%n%s%n%b", "-z")
    for record in memory.git(root, "log", f"-{COMMITS_READ}", *options).split("\0"):
        if record.count("\n") >= 3:
            yield Commit(*record.split("\n", 3))


def _is_choice(commit: Commit) -> bool:
    """An alternative that comes up later than in the first sentence is a detail of the work."""
    lead = f"{commit.title} {sentences(commit.prose)[0]}"
    names_choice = re.match(CHOOSING, commit.title) or re.search(ALTERNATIVE, lead)
    is_upkeep = re.search(UPKEEP, commit.subject) or re.search(UPKEEP, commit.title)
    return bool(names_choice and len(commit.prose.split()) >= MIN_REASON_WORDS and not is_upkeep)


def _may_undo(later: Commit, choice: Commit) -> bool:
    """In doubt it does: a missing record costs less than a false one."""
    given_up = re.search(GIVEN_UP, choice.title)
    if given_up and re.search(TAKEN_UP + re.escape(given_up[1] or given_up[2]), f"{later.subject} {later.body}"):
        return True
    builds_on_it = re.match(CHOOSING, choice.title) and not re.match(UNDOING, later.title)
    if later.title == choice.title or builds_on_it:
        return False
    subject = set(memory.terms(choice.title.partition(" ")[2])) - memory.common_terms()
    return bool(subject) and len(subject.intersection(memory.terms(later.title))) >= SAME_SUBJECT * len(subject)


def _draft(commit: Commit, root: str) -> Draft:
    """Known by its subject, which outlives a rebase."""
    title = memory.clip(impersonal(commit.title, root), TITLE_BYTES)
    reason = opening(impersonal(commit.prose, root), REASON_BYTES)
    steps = "\n> ".join(impersonal(line, root) for line in commit.announced)
    if steps and len(steps.encode()) <= LIST_BYTES:
        reason += f"\n>\n> {steps}"
    source = "In the words of its commit; the code may have changed since:"
    text = f"## Decision\n\n{title.rstrip('.')}.\n\n## Reasons and details\n\n{source}\n\n> {reason}"
    keys = (f"commit {commit.subject}", f"decision {title}")
    return Draft(keys, DECISIONS, title, text, f"commit {commit.id}, {commit.day}")
