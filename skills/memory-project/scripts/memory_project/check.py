"""What is wrong with a pack. Reads only, and needs no memory home, so it suits CI."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import memory
from memory_project.init import instructions_file, marked_section
from memory_project.limits import AGENTS, DECISION, GOTCHAS, HANDOFF, Size, kind_of
from memory_project.pack import Pack
from memory_project.text import is_signed, secret_line, sections

HOT_TOTAL_BYTES = 21_000  # about 7,000 tokens, for all that every session reads
SNIFFED_BYTES = 4096  # a picture or an archive shows a NUL byte well before this
HOUSEKEEPING = r"\.(?:gitignore|gitkeep|gitattributes|drafts|handoff\.lock|DS_Store|.+\.tmp)"
UNSIGNED = "must end with the line `— by HOST/MODEL · YYYY-MM-DD`"


class Fault(NamedTuple):
    rule: str  # overrun, secret, attribution, undeclared, missing or unreadable
    message: str


@dataclass(frozen=True)
class Problem:
    file: str
    rule: str
    message: str


def problems(pack: Pack) -> Iterator[Problem]:
    for name in memory.HOT_FILES:
        if not os.path.lexists(pack.folder / name):
            yield Problem(f"{memory.PROJECT_PACK}/{name}", "missing", "run `project init`")
    for path in sorted(pack.folder.rglob("*")):
        name = path.relative_to(pack.folder).as_posix()
        if path.is_symlink() or not (path.is_dir() or re.fullmatch(HOUSEKEEPING, path.name)):
            yield from _problems_of(f"{memory.PROJECT_PACK}/{name}", _file_faults(pack, name))
    yield from _problems_of(AGENTS, _section_faults(pack))


def warnings(pack: Pack) -> Iterator[str]:
    """The rest of AGENTS.md and CLAUDE.md is the team's own, so its size fails nothing."""
    paths = [pack.root / AGENTS, pack.root / "CLAUDE.md", *(pack.folder / name for name in memory.HOT_FILES)]
    distinct = {path.resolve() for path in paths if path.is_file()}
    total = sum(path.stat().st_size for path in distinct)
    if total > HOT_TOTAL_BYTES:
        yield f"{AGENTS}, CLAUDE.md and the hot files come to {total:,} bytes; aim at {HOT_TOTAL_BYTES:,}"


def _problems_of(file: str, faults: Iterator[Fault]) -> Iterator[Problem]:
    """A file that cannot be checked fails, and the others are still checked."""
    try:
        for rule, message in faults:
            yield Problem(memory.scrub(file), rule, memory.scrub(message))
    except (memory.Refusal, OSError) as error:
        yield Problem(memory.scrub(file), "unreadable", memory.describe(error))


def _file_faults(pack: Pack, name: str) -> Iterator[Fault]:
    path = pack.path(name)
    if pack.tier(name) is None:
        line = f"- `{name.partition('/')[0]}`: WARM"
        yield Fault("undeclared", f'add a line like "{line}" to {AGENTS}, or move it to history/')
    if not _is_text(path):
        return
    text = memory.read_text(path)
    yield from _secret(text)
    if pack.is_bounded(name):
        remedy = "split it into two diagrams" if name.endswith(".mmd") else "run `project trim`"
        yield from _overrun(text, pack.limit(name), remedy)
    for message in _lacking_attribution(name, text):
        yield Fault("attribution", message)


def _section_faults(pack: Pack) -> Iterator[Fault]:
    _, text = instructions_file(pack, AGENTS)
    section = marked_section(text)
    if section is None:
        yield Fault("missing", "it has no Project Memory section; run `project init`")
    else:
        yield from _secret(section, lines_before=text[: text.index(section)].count("\n"))
        yield from _overrun(section, pack.section_limit(), "shorten the Project Memory section")


def _is_text(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return "\0" not in memory.decode(file.read(SNIFFED_BYTES))


def _secret(text: str, lines_before: int = 0) -> Iterator[Fault]:
    if line := secret_line(text):
        yield Fault(
            "secret", f"line {lines_before + line} seems to hold a secret or private text; remove and rotate it"
        )


def _overrun(text: str, limit: Size, remedy: str) -> Iterator[Fault]:
    if not limit.holds(text):
        yield Fault("overrun", f"{Size.of(text)} against a limit of {limit}; {remedy}")


def _lacking_attribution(name: str, text: str) -> Iterator[str]:
    if name == HANDOFF:
        if not re.search(r"(?im)^[-*] updated: *\d{4}-\d\d-\d\d", text):
            yield "its head needs the line `- updated: YYYY-MM-DD`"
        if not re.search(r"(?im)^[-*] updated_by: *\S", text):
            yield "its head needs the line `- updated_by: HOST/MODEL`"
    elif kind_of(name) == DECISION and not is_signed(text):
        yield f"it {UNSIGNED}"
    elif name == GOTCHAS:
        for section in sections(text):
            # Under the file's title, prose is an introduction, and only a list or a subheading is a gotcha.
            has_gotcha = section.body.strip() if section.is_entry else re.search(r"(?m)^(?:[-*]|###) ", section.body)
            if has_gotcha and not is_signed(section.body):
                yield f"{memory.clip(section.title, 60)!r} {UNSIGNED}"
