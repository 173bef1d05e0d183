"""`import --from TOOL`: a reader gives notes, each is checked and placed, and what is new is saved."""

from __future__ import annotations

import argparse
import os
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from functools import cache
from itertools import islice

import import_hosts
import import_notes
import import_stores
from import_notes import Found, Note, Skipped

import memory

MAX_NOTES = 50_000  # more than that is a folder of documents, named by mistake
MAX_LISTED = 20  # lessons, and sources skipped for one reason, in the text; --json has them all
READERS: dict[str, Callable[[str], Iterable[Found]]] = {
    "komi": import_stores.komi,
    "claude": import_hosts.claude,
    "codex": import_hosts.codex,
    "gemini": import_hosts.gemini,
    "compounding": import_stores.compounding,
    "markdown": import_notes.markdown,
}
FULL_NAMES = {"komi-learn": "komi", "compounding-intelligence": "compounding"}
OPTIONS = (
    memory.option("--from", f"one of {', '.join(READERS)}", dest="tool", metavar="TOOL", required=True),
    memory.option("path", "the file or folder to read; by default, where the tool keeps it", nargs="?", default=""),
    memory.option("--scope", "put every lesson in this project, or in all", choices=("project", "personal")),
    memory.flag("--dry-run", "say what would happen, and change nothing"),
)


@dataclass
class Outcome:
    added: list[tuple[memory.Lesson, str]] = field(default_factory=list)  # each with its project's name, if it has one
    known: int = 0
    skipped: list[Skipped] = field(default_factory=list)


def run(args: argparse.Namespace) -> memory.Report:
    """Bring another tool's memory along. The source is only read, and a second run adds nothing."""
    tool = FULL_NAMES.get(args.tool.lower(), args.tool.lower())
    found, outcome = read(tool, args.path), Outcome()
    actor = tool if tool != "markdown" else "human" if memory.has_person() else "agent"
    projects, lessons = {}, defaultdict(list)
    for item in found:
        if isinstance(item, Skipped):
            outcome.skipped.append(item)
            continue
        try:
            lesson, project = place(item, actor, args.scope)
        except memory.Refusal as error:
            outcome.skipped.append(Skipped(item.source, memory.describe(error)))
        else:
            projects[project.key] = project
            lessons[project.key].append(lesson)
    seen: set[tuple[str, str]] = set()
    for key, project in projects.items():
        save(project, lessons[key], seen, outcome, args.dry_run)
    return report(outcome, args.dry_run)


def read(tool: str, path: str) -> list[Found]:
    if tool not in READERS:
        raise memory.Refusal(f"--from must be one of {', '.join(READERS)}")
    if not os.path.exists(path) and (path or tool == "markdown"):
        raise memory.Refusal(f"there is nothing at {path!r}; name the file or folder to import")
    found = list(islice(READERS[tool](path and os.path.abspath(path)), MAX_NOTES + 1))
    if len(found) > MAX_NOTES:
        raise memory.Refusal(f"there are more than {MAX_NOTES:,} notes and files there; import a part at a time")
    if not found:
        where = f"in {path}" if path else "in its usual places"
        raise memory.Refusal(f"no {tool} memory was found {where}; name the folder that holds it")
    return found


project_of = cache(memory.find_project)


def place(note: Note, actor: str, scope: str | None) -> tuple[memory.Lesson, memory.Project]:
    """A note as a checked and scrubbed lesson, with the project to save it through."""
    chosen = {"scope": scope} if scope else {}
    lesson = memory.lesson_from({**note.fields, **chosen, "origin": "import", "actor": actor})
    if scope or lesson.scope == "personal":
        note = Note(note.source, note.fields)
    if note.homeless:
        raise memory.Refusal(f"{note.homeless}; import it from that project's folder, or choose with --scope")
    project = project_of(note.folder)
    if lesson.scope == "project" and project.enabled is False:
        raise memory.Refusal(f"memory is off for {project.name}; run `on` there first")
    if lesson.scope == "project" and "private" in lesson.tags and memory.setting("store.repository"):
        raise memory.Refusal("it is private, and store.repository would put it in the repository")
    return lesson, project


def save(
    project: memory.Project, lessons: list[memory.Lesson], seen: set[tuple[str, str]], outcome: Outcome, dry_run: bool
) -> None:
    """Add what is new. A lesson that has since been edited, shared, archived or erased does not come back."""
    store = memory.Store(project if dry_run else memory.register(project))
    present = store.lessons(states=memory.STATES) if os.path.isdir(memory.home()) else []
    held = {(known, lesson.scope.replace("team", "project")): lesson for lesson in present for known in lesson.ids}
    forgotten, fresh = memory.forgotten_ids(), []
    for lesson in sorted(lessons, key=lambda lesson: "private" not in lesson.tags):  # of twins, the private one counts
        twin, identity = held.get((lesson.id, lesson.scope)), (lesson.id, project.key * (lesson.scope == "project"))
        if twin and twin.is_own and "private" in set(lesson.tags) - set(twin.tags) and not dry_run:
            store.change(twin, tags=(*twin.tags, "private"))
        if twin or lesson.id in forgotten or identity in seen:
            outcome.known += 1
        else:
            fresh.append(lesson)
        seen.add(identity)
    if not dry_run:
        store.add_many(as_revisions(fresh, lessons, present))
    outcome.added += [(lesson, project.name if lesson.scope == "project" else "") for lesson in fresh]


def as_revisions(
    fresh: list[memory.Lesson], offered: list[memory.Lesson], present: list[memory.Lesson]
) -> Iterable[memory.Lesson]:
    """Where a source gave one lesson and now gives one other, the new one replaces the old."""
    imported = [old for old in present if old.origin == "import" and old.is_own and old.state == "active"]
    earlier = {(old.ref, old.scope): old for old in imported}
    counts = [Counter((lesson.ref, lesson.scope) for lesson in group) for group in (offered, imported)]
    for lesson in fresh:
        source = (lesson.ref, lesson.scope)
        is_revision = lesson.ref and all(count[source] == 1 for count in counts) and not earlier[source].edited
        yield lesson.but(supersedes=(earlier[source].id,)) if is_revision else lesson


def report(outcome: Outcome, dry_run: bool) -> memory.Report:
    masked = sum(memory.MASK in lesson.text for lesson, _ in outcome.added)
    skipped = [Skipped(memory.scrub(item.source), item.why) for item in outcome.skipped]
    rows = [
        {"id": lesson.id, "title": lesson.title, "kind": lesson.kind, "scope": lesson.scope, "project": name or None}
        for lesson, name in outcome.added
    ]
    places = Counter(f"for {name}" if name else "personal" for _, name in outcome.added)
    counts = [f"{count:,} {where}" for where, count in places.items()]
    lines = [f"{'Would import' if dry_run else 'Imported'} {memory.plural(len(rows), 'lesson')}"]
    lines[0] += f": {', '.join(counts)}." if counts else "."
    for lesson, _ in outcome.added[:MAX_LISTED]:
        lines.append(f"  {memory.short_id(lesson.id)}  {memory.clip(' '.join(lesson.text[:400].split()), 100)}")
    if outcome.known:
        lines.append(f"{outcome.known:,} known or forgotten already.")
    if masked:
        lines.append(f"Secrets were masked in {memory.plural(masked, 'lesson')}.")
    data = {"imported": len(rows), "known": outcome.known, "masked": masked, "lessons": rows}
    return memory.Report({**data, "skipped": list(map(asdict, skipped))}, "\n".join(lines + skipped_lines(skipped)))


def skipped_lines(skipped: list[Skipped]) -> list[str]:
    by_reason, lines = defaultdict(list), []
    for item in skipped:
        by_reason[item.why].append(item.source)
    for why, sources in by_reason.items():
        names = list(dict.fromkeys(sources))
        lines += [f"Skipped: {why}", *(f"  {name}" for name in names[:MAX_LISTED])]
        if len(names) > MAX_LISTED:
            lines.append(f"  and {len(names) - MAX_LISTED:,} more, which --json lists")
    return lines


if __name__ == "__main__":
    sys.exit(memory.Command("import", run, OPTIONS).execute(sys.argv[1:]))
