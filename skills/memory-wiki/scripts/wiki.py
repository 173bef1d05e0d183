"""Compile memory into a linked, cited vault for Obsidian, and ask it questions."""

# This file holds the verbs and what they print. The others are in memory_wiki/:
#
#   ingest, pdf ─► passages ─► sources ─┐        phrases ─► subjects, later
#   commits, sessions, discussions ─────┴► facts ─► plan ◄──────┘
#   plan ─► render, timeline, daily (each on a sheet) ─► changes ─► merge ─► write, manifest
#
#   compile                runs that line, then has `model` add prose, and after an erasure has `erase` reach copies
#   query, status, link, archive, lint (with fix and compare), export (with okf and graph)      the other verbs
#   vault, note, book, tags, setup, state, files, scope          a vault, and what we keep about it
#   text, words                                                  Markdown and plain language, with no I/O

from __future__ import annotations

import argparse
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

from memory_wiki import archive, ingest
from memory_wiki.changes import Changes
from memory_wiki.compare import contradictions
from memory_wiki.compile import Outcome, compile_vault, maintain, refresh
from memory_wiki.export import FORMATS, export, export_folder
from memory_wiki.fix import fix
from memory_wiki.knowledge import gather
from memory_wiki.link import ProjectLink
from memory_wiki.lint import CHECKS, SEVERITIES, Finding, lint
from memory_wiki.query import answer_and_file, answer_question
from memory_wiki.scope import Scope
from memory_wiki.setup import OBSIDIAN_WIKI_CONFIG, adopt, existing_vault, locate, open_vault
from memory_wiki.state import locked
from memory_wiki.status import status_of
from memory_wiki.text import link, listing
from memory_wiki.vault import EXPORTS, Vault

import memory
from memory import YES, Report, Verbs, flag, option, plural

NO_MODEL = flag("--no-model", "call no model")
ALL_PROJECTS = flag("--all-projects", "every project's pages, not only this one's")
SHOWN_PER_CHECK = 10  # enough to see the pattern, and the other checks stay on the screen
verbs = Verbs("wiki", str(__doc__))


def _tally(counts: Mapping[str, int]) -> str:
    return listing([f"{count:,} {what}" for what, count in counts.items() if count])


def _named_within(scope: Scope, outcome: Outcome) -> Outcome:
    """A page's name gives its subject away."""
    created, updated, removed = (scope.pages(outcome.vault, names) for names in outcome.changed().values())
    return replace(outcome, created=created, updated=updated, removed=removed)


def _compiled(outcome: Outcome, opening: str = "", all_projects: bool = False, **more: object) -> Report:
    """The text counts what has changed in the whole vault; the data names only this project's pages."""
    lines = [opening] if opening else []
    changed = _tally({what: len(names) for what, names in outcome.changed().items()})
    if changed:
        lines.append(f"Pages and daily logs: {changed}.")
    elif outcome.pages:
        lines.append("The wiki is up to date.")
    else:
        lines.append("There are no pages yet. They come from sessions, `remember`, `wiki update` and `wiki ingest`.")
    if outcome.model_calls:
        lines.append(f"{plural(outcome.model_calls, 'model call')}.")
        if outcome.awaiting_prose:
            lines.append(f"{plural(outcome.awaiting_prose, 'page')} still without prose.")
    lines.append(f"Start at {os.path.join(outcome.vault, 'index.md')}")
    return Report({**more, **asdict(_named_within(Scope.here(all_projects), outcome))}, "\n".join(lines))


@verbs.add("init", option("folder", f"by default the vault in {OBSIDIAN_WIKI_CONFIG}, or wiki/ in the home", nargs="?"))
def _init(args: argparse.Namespace) -> Report:
    """Make a vault, or adopt one, and compile it with no model. The worker then compiles it daily."""
    with locked():
        adopt(os.path.abspath(os.path.expanduser(args.folder or locate())))
    return _compiled(compile_vault(use_model=False))


@verbs.add("compile", NO_MODEL, flag("--dry-run", "list what would change, and write nothing"), ALL_PROJECTS)
def _compile(args: argparse.Namespace) -> Report:
    """Bring pages, daily logs and the index up to date with the memory."""
    if not args.dry_run:
        return _compiled(compile_vault(use_model=not args.no_model), all_projects=args.all_projects)
    whole = Outcome.of([Changes(Vault(locate()), gather(save=False))])
    outcome = _named_within(Scope.here(args.all_projects), whole)
    lines = [f"would be {what}: {name}" for what, names in outcome.changed().items() for name in names]
    if others := sum(map(len, whole.changed().values())) - len(lines):
        lines.append(f"{plural(others, 'page')} of other projects would change; --all-projects lists them.")
    return Report(asdict(outcome), "\n".join(lines) or "The wiki is up to date.")


@verbs.add("update", NO_MODEL)
def _update(args: argparse.Namespace) -> Report:
    """Add this project's README, and the commits since the last update that give a reason."""
    project = memory.find_project()
    if not project.git_dir:
        raise memory.Refusal(f"{project.root} is not a git repository; `wiki ingest` takes a folder's documents")
    with locked():
        open_vault()
        project = memory.register(project)
        sync = ingest.sync_commits(project)
        ingest.ingest(ingest.readmes(project), project)
    since = f" since {sync.since[:8]}" if sync.since else ""
    opening = f"{project.name}: {plural(sync.commits, 'commit')} with a reason{since}."
    return _compiled(compile_vault(not args.no_model, "WIKI_UPDATE"), opening, False, **asdict(sync))


@verbs.add(
    "ingest",
    option("paths", "documents, chat exports or folders; by default _raw/ in the vault", nargs="*", metavar="PATH"),
    flag("--remove", "take these sources out of the wiki, its archives and its exports"),
    NO_MODEL,
)
def _ingest(args: argparse.Namespace) -> Report:
    """Turn documents and chat exports into reference pages."""
    if args.remove:
        return _take_out(args.paths)
    drafts = os.path.join(locate(), "_raw")
    if not args.paths and not os.path.isdir(drafts):
        raise memory.Refusal(f"name files or folders to ingest, or put drafts in {drafts}")
    files = ingest.files_in(args.paths or [drafts])
    intake = asdict(ingest.ingest(files, memory.find_project(), named=args.paths))
    opening = f"Files: {_tally({what: len(paths) for what, paths in intake.items()})}."
    return _compiled(compile_vault(not args.no_model, "INGEST"), opening, False, **intake)


def _take_out(paths: Sequence[str]) -> Report:
    if not paths:
        raise memory.Refusal("--remove needs the files or folders to take out")
    existing_vault()
    with locked():
        taken_out = ingest.remove_sources(paths)
        outcome = compile_vault(use_model=False, verb="INGEST")  # even for none, to finish a removal that was killed
    if not taken_out:
        raise memory.Refusal(f"no source is at {listing(paths)}; `wiki status --json` lists the sources")
    return _compiled(outcome, f"Took out {plural(len(taken_out), 'source')}.", taken_out=taken_out)


@verbs.add(
    "query",
    option("question", "in plain words", nargs="+"),
    flag("--file-back", "keep the answer as a page in qa/"),
    NO_MODEL,
    ALL_PROJECTS,
)
def _query(args: argparse.Namespace) -> Report:
    """Answer a question from a few pages, with citations. With no model, give the best passages."""
    question, vault = " ".join(args.question), existing_vault()
    scope = Scope.here(args.all_projects)
    if args.file_back:
        answer, filed = answer_and_file(question, not args.no_model, scope)
    else:
        answer = answer_question(vault, question, not args.no_model, scope)
        filed = None
    lines = ["The best passages, since no model wrote an answer:"] if answer.claims and not answer.by_model else []
    for claim in answer.claims:
        marker = "" if claim.provenance == "extracted" else f" ({claim.provenance})"
        lines += [f"- {claim.text}{marker}", f"  {' '.join(map(link, claim.sources))}"]
    lines += [f"Gap: {gap}" for gap in answer.gaps]
    if filed:
        lines.append(f"Filed as {vault.path(filed + '.md')}")
    elif answer.claims:
        lines.append(f"The pages are in {vault.root}")
    elif args.file_back:
        lines.append("There is no answer to file.")
    data = {**asdict(answer), "consulted": list(answer.consulted), "filed": filed, "vault": vault.root}
    return Report(data, "\n".join(lines))


@verbs.add(
    "lint",
    flag("--fix", "correct the index, add missing links and replace tag aliases, in your own pages too"),
    flag("--all", "list every finding, suggestions too"),
    NO_MODEL,
    ALL_PROJECTS,
)
def _lint(args: argparse.Namespace) -> Report:
    """Check links, sources, front matter and the index; with a model, look for contradictions. Exit 1 on an error."""
    vault, fixed, pairs_left = existing_vault(), {}, None
    scope = Scope.here(args.all_projects)
    if args.fix:
        with locked():
            fixed = fix(open_vault(), scope)
    findings = list(lint(vault, gather(save=False)))
    if not args.no_model and memory.model_ready():
        try:
            found, pairs_left = contradictions(vault)
            findings += found
        except (memory.Failure, OSError) as error:
            memory.say(f"Contradictions were not checked: {error}")
    shown = scope.view(vault)
    findings = _findings_in(shown, vault, findings)
    findings.sort(key=lambda finding: (list(CHECKS).index(finding.check), finding.page, finding.line))
    totals = {severity: sum(finding.severity == severity for finding in findings) for severity in SEVERITIES}
    lines = _finding_lines(findings, everything=args.all)
    if args.fix:
        lines.append(f"Fixed: {_tally(fixed) or 'nothing'}.")
    if pairs_left:
        lines.append(f"{plural(pairs_left, 'pair')} of similar pages still to compare; each run takes the next few.")
    counted = listing([plural(count, severity) for severity, count in totals.items()])
    lines.append(f"{plural(len(shown.pages), 'page')}: {counted}.")
    data = {
        "pages": len(shown.pages),
        **{f"{severity}s": count for severity, count in totals.items()},
        "findings": [{**asdict(finding), "severity": finding.severity} for finding in findings],
        "fixed": fixed,
        "pairs_left": pairs_left,
    }
    return Report(data, "\n".join(lines), status=1 if totals["error"] else 0)


def _findings_in(shown: Vault, vault: Vault, findings: Sequence[Finding]) -> list[Finding]:
    """Those that neither stand in another project's page nor name one."""
    hidden = vault.notes.keys() - shown.notes.keys()
    return [one for one in findings if hidden.isdisjoint([one.page, one.target, *re.split(r"[^\w/-]", one.detail)])]


def _finding_lines(findings: Sequence[Finding], everything: bool) -> list[str]:
    lines = []
    shown, hidden = Counter[str](), Counter[str]()
    for finding in findings:
        if everything or (finding.severity != "suggestion" and shown[finding.check] < SHOWN_PER_CHECK):
            place = f"{finding.page}.md:{finding.line}" if finding.line else f"{finding.page}.md"
            lines.append(f"{place}: {finding.severity}: {finding.detail} [{finding.check}]")
            shown[finding.check] += 1
        else:
            hidden[finding.check] += 1
    if hidden:
        lines.append(f"Not shown without --all: {_tally(hidden)}.")
    return lines


@verbs.add("status", ALL_PROJECTS)
def _status(args: argparse.Namespace) -> Report:
    """Show what the vault holds, which sources have changed since it was compiled, and its archives."""
    known = gather(save=False)
    status = status_of(existing_vault(), known, Scope.here(args.all_projects))
    pages = f"{status.pages:,} ({status.compiled:,} compiled, {len(status.edited):,} edited)"
    pending = f"`wiki compile` would change {plural(status.pending, 'file')}"
    rows = {
        "Vault": status.vault,
        "Pages": f"{pages}, and {plural(status.daily_logs, 'daily log')}",
        "Sources": _tally(dict(Counter(status.sources.values()).most_common())),
        "Prose": f"{plural(status.awaiting_prose, 'page')} waiting" if memory.model_ready() else "no model to ask",
        "Most linked": ", ".join(status.hubs),
        "Archives": ", ".join(status.archives),
        "To ingest": ", ".join(path for path in known.files if status.sources.get(path) == "modified"),
        "Next": pending if status.pending else "nothing to compile",
    }
    return Report(asdict(status), "\n".join(f"{label:<12} {text}" for label, text in rows.items() if text))


@verbs.add("rebuild", NO_MODEL, YES)
def _rebuild(args: argparse.Namespace) -> Report:
    """Archive the vault, then compile it afresh. Your edits to compiled pages and a model's prose are dropped."""
    edited = existing_vault().edited()
    if edited:
        memory.say(f"Your edits to {plural(len(edited), 'compiled page')} would be left only in the archive.")
        memory.confirm("Rebuild all the same?", args.yes)
    name, outcome = archive.rebuild(use_model=not args.no_model)
    return _compiled(outcome, f"Archived first; `wiki restore {name}` goes back.", archive=name)


@verbs.add("restore", option("archive", "a name from `wiki status`; by default that of the last rebuild", nargs="?"))
def _restore(args: argparse.Namespace) -> Report:
    """Archive the vault, then put back the compiled pages of an earlier archive."""
    vault = existing_vault()
    name = args.archive or archive.last_rebuild(vault)
    replaced = archive.restore(name)
    text = f"Restored {name}. What it replaced is archived; `wiki restore {replaced}` goes back."
    return Report({"restored": name, "archive": replaced}, text)


@verbs.add("link", flag("--remove", "take the link and the line away again"), YES)
def _link(args: argparse.Namespace) -> Report:
    """Give this project a git-ignored `wiki` link and a line in AGENTS.md. That opens the whole vault to its agents."""
    project = memory.find_project()
    way_in = ProjectLink.of(project, existing_vault().root)
    if args.remove:
        way_in.remove()
        text = "This project has no link to the wiki now, and AGENTS.md names none."
    else:
        memory.say(f"This opens the whole vault, with every project's pages, to any agent in {project.root}.")
        memory.confirm("Link it?", args.yes)
        way_in.add()
        text = f"Linked {way_in.path}, and named it in AGENTS.md."
    return Report({"link": way_in.path, "vault": way_in.vault, "linked": not args.remove}, text)


@verbs.add(
    "export",
    option("--to", f"by default {EXPORTS}/ in the vault", metavar="FOLDER"),
    option("--format", "may be repeated; by default all", action="append", choices=FORMATS),
    ALL_PROJECTS,
)
def _export(args: argparse.Namespace) -> Report:
    """Write an Open Knowledge Format bundle, and the graph as JSON, GraphML, Cypher and an offline page."""
    folder = export_folder(existing_vault(), args.to)
    with locked():
        current = refresh()
        files = export(current.vault, current.known, folder, args.format or FORMATS, Scope.here(args.all_projects))
    names = memory.unique("okf/" if name.startswith("okf/") else name for name in files)
    return Report({"folder": folder, "files": files}, f"Wrote {listing(names)} in {folder}")


@verbs.add("maintain")
def _maintain(args: argparse.Namespace) -> Report:
    """What the worker runs: drop what has been erased, and compile once a day."""
    maintain()
    return Report({}, "")


if __name__ == "__main__":
    verbs.main()
