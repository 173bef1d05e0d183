"""`import --from TOOL`: a reader gives notes, each is checked and placed, and what is new is saved."""

from __future__ import annotations

import argparse
import os
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from itertools import islice

from memory_import import hosts, notes, save, stores
from memory_import.notes import Found, Skipped
from memory_import.save import Outcome, Placed

import memory
from memory import plural

MAX_NOTES = 50_000  # more than that is a folder of documents, named by mistake
MAX_LISTED = 20  # lessons, and sources skipped for one reason, in the text; --json has them all
LINE_BYTES = 100  # of a listed lesson
READERS: dict[str, Callable[[str], Iterable[Found]]] = {
    "komi": stores.komi,
    "claude": hosts.claude,
    "codex": hosts.codex,
    "gemini": hosts.gemini,
    "compounding": stores.compounding,
    "markdown": notes.markdown,
}
FULL_NAMES = {"komi-learn": "komi", "compounding-intelligence": "compounding"}
OPTIONS = (
    memory.option("--from", f"one of {', '.join(READERS)}", dest="tool", metavar="TOOL", required=True),
    memory.option("path", "the file or folder to read; by default, where the tool keeps it", nargs="?", default=""),
    memory.option("--scope", "put every lesson in this project, or in all", choices=("project", "personal")),
    memory.flag("--dry-run", "say what would happen, and change nothing"),
)


def run(args: argparse.Namespace) -> memory.Report:
    """Bring another tool's memory along. The source is only read, and a second run adds nothing."""
    tool = FULL_NAMES.get(args.tool.lower(), args.tool.lower())
    outcome = save.bring_in(read(tool, args.path), actor_of(tool), args.scope, args.dry_run)
    return report(outcome, args.dry_run)


def read(tool: str, path: str) -> list[Found]:
    if tool not in READERS:
        raise memory.Refusal(f"--from must be one of {', '.join(READERS)}")
    if tool == "markdown" and not path:
        raise memory.Refusal("Markdown has no usual place; name the file or folder to import")
    if path and not os.path.exists(path):
        raise memory.Refusal(f"there is nothing at {path!r}; name the file or folder to import")
    found = list(islice(READERS[tool](os.path.abspath(path) if path else ""), MAX_NOTES + 1))
    if len(found) > MAX_NOTES:
        raise memory.Refusal(f"there are more than {MAX_NOTES:,} notes and files there; import a part at a time")
    if not found and tool == "markdown":
        raise memory.Refusal(f"there are no notes in {path}; name a file with some text, or a folder of such files")
    if not found:
        where = f"in {path}" if path else "in its usual places"
        raise memory.Refusal(f"no {tool} memory was found {where}; name the folder that holds it")
    return found


def actor_of(tool: str) -> str:
    """Markdown names no author, so it is by whoever imports it."""
    if tool != "markdown":
        return tool
    return "human" if memory.has_person() else "agent"


def report(outcome: Outcome, dry_run: bool) -> memory.Report:
    masked = sum(memory.MASK in placed.lesson.text for placed in outcome.added)
    skipped = [Skipped(memory.scrub(item.source), item.why) for item in outcome.skipped]
    lines = added_lines(outcome.added, dry_run)
    if outcome.known:
        lines.append(f"{outcome.known:,} known or forgotten already.")
    if masked:
        lines.append(f"Secrets {'would be' if dry_run else 'were'} masked in {plural(masked, 'lesson')}.")
    data = {
        "imported": len(outcome.added),
        "known": outcome.known,
        "masked": masked,
        "lessons": list(map(lesson_row, outcome.added)),
        "skipped": list(map(asdict, skipped)),
    }
    return memory.Report(data, "\n".join(lines + skipped_lines(skipped)))


def lesson_row(placed: Placed) -> dict[str, object]:
    fields = {name: getattr(placed.lesson, name) for name in ("id", "title", "kind", "scope")}
    return {**fields, "project": placed.project_name}


def added_lines(added: Sequence[Placed], dry_run: bool) -> list[str]:
    summary = f"{'Would import' if dry_run else 'Imported'} {plural(len(added), 'lesson')}"
    if not added:
        return [f"{summary}."]
    places = Counter(f"for {placed.project_name}" if placed.project_name else "personal" for placed in added)
    counts = ", ".join(f"{count:,} {where}" for where, count in places.items())
    lessons = [placed.lesson for placed in added]
    lines = [f"{memory.short_id(one.id)}  {memory.clip(' '.join(one.text.split()), LINE_BYTES)}" for one in lessons]
    return [f"{summary}: {counts}.", *listed(lines)]


def skipped_lines(skipped: Iterable[Skipped]) -> list[str]:
    by_reason, lines = defaultdict(list), []
    for item in skipped:
        by_reason[item.why].append(item.source)
    for why, sources in by_reason.items():
        lines += [f"Skipped: {why}", *listed(memory.unique(sources))]
    return lines


def listed(items: Sequence[str]) -> list[str]:
    lines = [f"  {item}" for item in items[:MAX_LISTED]]
    if len(items) > MAX_LISTED:
        lines.append(f"  and {len(items) - MAX_LISTED:,} more, which --json lists")
    return lines


if __name__ == "__main__":
    sys.exit(memory.Command("import", run, OPTIONS).execute(sys.argv[1:]))
