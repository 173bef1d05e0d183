"""Create what a pack lacks, and tell each host about it. Nothing that exists is overwritten."""

from __future__ import annotations

import json
import os
import re
import shutil
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import memory
from memory_project.limits import AGENTS, CARD, COLD_FOLDERS, DECISION, GOTCHAS, HANDOFF, LIMITS
from memory_project.pack import LOCK, Pack
from memory_project.text import paragraphs, sections, stamped

BEGIN, END = "<!-- project-memory:begin -->", "<!-- project-memory:end -->"
VENDORED = ".agents/memory"
TEMPLATE_ACTOR = "memory/init"
POINTER_FILES = {"claude": "CLAUDE.md", "gemini": "GEMINI.md"}  # of the hosts that may not read AGENTS.md unasked
# Headings only: an empty section reaches neither the start block nor a search.
TEMPLATES = {
    CARD: ("Project card", "Purpose", "Constraints", "Where to start"),
    HANDOFF: ("Handoff", "Goal", "Next steps", "Blockers", "In progress", "Done", "Verification", "Key commits"),
    "architecture.md": ("Architecture", "Parts and boundaries", "Data flow", "Outside systems", "Invariants"),
    "runbook.md": ("Runbook", "Set up", "Test", "Release", "Recover"),
    GOTCHAS: ("Gotchas",),
    "diagrams/README.md": ("Diagrams",),
}


@dataclass(frozen=True)
class Step:
    action: str  # create or merge
    path: Path
    data: bytes


def init(pack: Pack, hosts: Collection[str], dry_run: bool) -> list[Step]:
    """Planned twice: first so that whatever refuses does so before the lock is made, and then under the lock."""
    steps = _plan(pack, hosts)
    if steps and not dry_run:
        with pack.locked():
            steps = _plan(pack, hosts)
            for step in steps:
                memory.write_file(str(step.path), step.data)
    return steps


def missing_skill(pack: Pack) -> list[str]:
    """What to say where AGENTS.md names a command that the repository's own copy of memory does not have."""
    vendored = pack.root / VENDORED
    if not (vendored / "memory.py").exists() or (vendored / "skills/memory-project").is_dir():
        return []
    return [
        f"The lean pack in {VENDORED} lacks `memory project`, which {AGENTS} tells agents to write with. "
        "Add it for your teammates: `memory install --project --skill project`."
    ]


def template(name: str) -> str:
    title, *headings = TEMPLATES.get(name) or (Path(name).stem.replace("-", " ").capitalize(),)
    return paragraphs(f"# {title}", *(f"## {heading}" for heading in headings))


def marked_section(text: str) -> str | None:
    """Our section of AGENTS.md, or else the unmarked one that another tool has written."""
    if BEGIN not in text and END not in text:
        return next((part.body for part in sections(text) if "project memory" in part.title.lower()), None)
    if text.count(BEGIN) != 1 or text.count(END) != 1 or text.index(END) < text.index(BEGIN):
        raise memory.Refusal(f"{AGENTS} must have {BEGIN} once and then {END} once; repair or remove them")
    return text[text.index(BEGIN) + len(BEGIN) : text.index(END)].strip("\n")


def instructions_file(pack: Pack, name: str) -> tuple[Path, str]:
    """Where a host's instructions really are, and their text. Teams often link one such file to another."""
    path = Path(os.path.realpath(pack.root / name))
    if not memory.inside(str(path), str(pack.root)) or path.suffix.lower() != ".md":
        raise memory.Refusal(f"{name} is a link to something other than Markdown in this repository; make it a file")
    return path, memory.read_text(str(path)) if path.exists() else ""


def _plan(pack: Pack, hosts: Collection[str]) -> list[Step]:
    return [*_missing_files(pack), *_instructions(pack, hosts)]


def _missing_files(pack: Pack) -> Iterator[Step]:
    files = {".gitignore": f"{LOCK}\n.*.tmp\n", **{name: template(name) for name in TEMPLATES}}
    files[HANDOFF] = stamped(files[HANDOFF], TEMPLATE_ACTOR)
    for folder in ("decisions", "history"):
        if not memory.list_folder(str(pack.folder / folder)):
            files[f"{folder}/.gitkeep"] = ""
    for name, text in files.items():
        path = Path(pack.path(name))
        if not path.exists():
            yield Step("create", path, text.encode())


def _instructions(pack: Pack, hosts: Collection[str]) -> Iterator[Step]:
    agents, text = instructions_file(pack, AGENTS)
    if marked_section(text) is None or BEGIN not in text:  # another tool's section says nothing of our command
        yield _appended(agents, _agents_section())
    told = {agents}
    for host, name in POINTER_FILES.items():
        if host in hosts or _needs_pointer(pack, host):
            path, text = instructions_file(pack, name)
            if path not in told and not re.search(r"(?<!\S)@(\./)?AGENTS\.md(?!\S)", text):
                told.add(path)
                yield _appended(path, f"@{AGENTS}\n")


def _needs_pointer(pack: Pack, host: str) -> bool:
    """Claude Code reads AGENTS.md until there is a CLAUDE.md. Gemini CLI never does."""
    if host == "claude":
        return (pack.root / "CLAUDE.md").exists() or (pack.root / ".claude/CLAUDE.md").exists()
    signs = (pack.root / "GEMINI.md", pack.root / ".gemini", Path(memory.HOSTS[host].folder()))
    return any(sign.exists() for sign in signs) or bool(shutil.which(host))


def _appended(path: Path, text: str) -> Step:
    """Add to a file in its own encoding and line ends, leaving every byte that it has."""
    if not path.exists():
        return Step("create", path, text.encode())
    data = path.read_bytes()
    encoding = json.detect_encoding(data).removesuffix("-sig")
    if encoding in ("utf-16", "utf-32"):  # with the byte order named, no second BOM is written
        encoding += "-le" if data[0] == 0xFF else "-be"
    old = memory.decode(data)
    if old and not old.endswith("\n\n"):
        text = ("\n" if old.endswith("\n") else "\n\n") + text
    if "\r\n".encode(encoding) in data:
        text = text.replace("\n", "\r\n")
    return Step("merge", path, data + text.encode(encoding))


def _agents_section() -> str:
    hot = [f"- `{name}`: HOT, {LIMITS[name]}" for name in memory.HOT_FILES]
    warm = [f"- `{name}`: WARM, {LIMITS[name]}" for name in (*memory.WARM_FILES, DECISION)]
    cold = ", ".join(f"`{name}/`" for name in COLD_FOLDERS)
    files = "\n".join([*hot, *warm, f"- {cold}: COLD"])
    return f"""{BEGIN}
## Project Memory

`{memory.PROJECT_PACK}/` holds what the code does not say. Code, configuration and tests outrank it.

{files}

Read HOT files at the start, unless a memory block has given them. Search WARM ones for the task's paths, symbols
or errors, and read that section. Open COLD ones only when history is asked for.

Write with `memory project` (the memory-project skill), which enforces the limits and names the author.
Whoever did the work updates the handoff. No secret values and no diffs; label doubts `inferred` or `unknown`.
To add a file, declare it in the list above. A limit there can be lowered, not raised.
{END}
"""
