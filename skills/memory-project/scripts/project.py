"""Keep a small, bounded project pack in docs/ai/: what the code does not say, for any agent that comes next."""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from memory_project import check, decisions, history, init, write
from memory_project.desk import Change, Desk
from memory_project.drafting import Drafting, agrees, listing
from memory_project.limits import CARD
from memory_project.pack import MAX_TEXT_BYTES, Pack, Saved, version_of
from memory_project.text import ACTOR, find_section, sections
from memory_project.write import checked_title, section_body

import memory
from memory import PROJECT_PACK, YES, Report, Verbs, flag, option

SHORT_NAMES = {"card": CARD, "diagrams": "diagrams/README.md"}


def file_name(given: str) -> str:
    name = given.replace("\\", "/").removeprefix("./").removeprefix(f"{PROJECT_PACK}/")
    if re.fullmatch(r"(?i)ADR-\d+", name):
        return decisions.file_name(decision_number(name))
    return name if "." in name else SHORT_NAMES.get(name.lower(), f"{name.lower()}.md")


def decision_number(text: str) -> int:
    digits = text.strip().upper().removeprefix("ADR-")
    if not digits.isdecimal():
        raise argparse.ArgumentTypeError("give a decision's number, such as 3 or ADR-0003")
    return int(digits)


FILE = option("file", "card, handoff, architecture, runbook, gotchas, ADR-N, or a path in the pack", type=file_name)
SECTION = option("--section", "only what stands under this ## heading", metavar="TITLE")
BASE = option("--base", "the version that you have read", default="", metavar="VERSION")
TEXT = option("--text", "the Markdown; without this it is read from --input")
INPUT = option("--input", "a file of Markdown; `-`, the default, reads stdin", default="-", metavar="FILE")
TITLE = option("title", "one line, in the words that someone would search for")
BY = option("--actor", "who writes; a person at a terminal is `human`", metavar="HOST/MODEL")
DRY_RUN = flag("--dry-run", "say what would happen, and change nothing")
DRY_CLOSING = "A dry run: nothing was changed."
verbs = Verbs("project", str(__doc__))


def the_pack() -> Pack:
    pack = Pack(memory.find_project().root)
    if not pack.folder.is_dir():
        raise memory.Refusal(f"{pack.root} has no {PROJECT_PACK}/; create it with `project init`")
    return pack


def actor_of(args: argparse.Namespace) -> str:
    if not args.actor and memory.has_person():
        return "human"
    actor = (args.actor or "").strip().lower()
    if not re.fullmatch(ACTOR, actor):
        raise memory.Refusal("every write names its actor; add --actor HOST/MODEL or --actor human")
    return actor


def text_of(args: argparse.Namespace) -> str:
    if args.text is None:
        return "" if args.input == "-" and sys.stdin.isatty() else memory.read_text(args.input, MAX_TEXT_BYTES)
    if args.input != "-":
        raise memory.Refusal("--text and --input are not allowed with each other; give one")
    return as_read(args.text)


def as_read(argument: str) -> str:
    """An argument as it will be read back from a file, so that its version is the file's."""
    return memory.decode(argument.encode("utf-8", "replace"))


def written(saved: Saved) -> Report:
    text = f"Wrote {PROJECT_PACK}/{saved.file}: version {saved.version}, {saved.bytes:,} of {saved.limit:,} bytes."
    if saved.overflow:
        text += f" What did not fit is in {PROJECT_PACK}/{saved.overflow}."
    return Report(asdict(saved), text)


def shown(name: str, version: str, text: str, status: int = 0) -> Report:
    text = memory.scrub(text)
    return Report({"file": name, "version": version, "text": text}, f"version: {version}\n\n{text.strip()}", status)


def file_rows(pack: Pack, steps: Sequence[init.Step], changes: Sequence[Change]) -> list[dict[str, Any]]:
    """Each file that `init` creates or adds to, with its drafts if it gets any."""
    rows: dict[str, dict[str, Any]] = {}
    for step in steps:
        file = step.path.relative_to(pack.root).as_posix()
        rows[file] = {"action": step.action, "file": file}
    for change in changes:
        file = f"{PROJECT_PACK}/{change.file}"
        action = "create" if change.file.startswith("decisions/") else "merge"
        row = rows.setdefault(file, {"action": action, "file": file})
        row.setdefault("drafts", []).append(asdict(change))
    return list(rows.values())


def file_line(row: dict[str, Any]) -> str:
    count = f" ({memory.plural(len(row['drafts']), 'draft')})" if "drafts" in row else ""
    return f"{row['action']:<6} {row['file']}{count}"


@verbs.add(
    "init",
    option("--host", "point this host to AGENTS.md in any case", action="append", choices=[*init.POINTER_FILES]),
    DRY_RUN,
    flag("--empty", "headings only, with no drafts"),
    YES,
)
def _init(args: argparse.Namespace) -> Report:
    """Create what is missing of docs/ai/, draft it from the repository and from memory, and add one section to
    AGENTS.md. What comes from memory is shown first, and needs the person's yes. Nothing is overwritten."""
    pack = Pack(memory.find_project().root)
    steps = init.init(pack, args.host or (), dry_run=True)
    changes, remarks = [], []
    if not args.empty:
        with_memory = args.yes or memory.has_person()
        drafting = Drafting(pack, Desk.fill, with_memory)
        drafting.ask_about_memory(args.yes or args.dry_run)
        desk = drafting.planned()
        changes, remarks = desk.changes, list(drafting.remarks(desk))
        if not with_memory:
            remarks.append("Nothing was drafted from memory, which needs the person's yes: `memory project refresh`.")
    if not args.dry_run:
        steps = init.init(pack, args.host or (), dry_run=False)
        if not args.empty:
            drafting.write(desk)
    rows = file_rows(pack, steps, changes)
    warnings = init.missing_skill(pack)
    if not rows:
        return Report([], "\n".join(["The pack is complete; nothing was changed.", *warnings]))
    if args.dry_run:
        closing = DRY_CLOSING
    elif changes:
        closing = "Next, correct or delete the drafts, and ask your agent to fill in the rest."
    else:
        closing = "Next, ask your agent to fill the project pack."
    return Report(rows, "\n".join([*map(file_line, rows), *remarks, *warnings, closing]))


@verbs.add("refresh", DRY_RUN, YES)
def _refresh(args: argparse.Namespace) -> Report:
    """Propose drafts for what has changed in the repository and in memory, and write them with the person's yes.
    Text that anybody has written or edited stays, and a deleted draft does not come back."""
    drafting = Drafting(the_pack(), Desk.refresh, with_memory=True)
    desk = drafting.planned()
    proposal = "\n".join(listing(desk.changes)).strip()
    is_written = False
    if not desk.changes:
        text = "There is nothing new to draft."
        if not args.dry_run:
            drafting.write(desk)  # a killed run may have left its ledger pending
    elif args.dry_run:
        text = f"{proposal}\n\n{DRY_CLOSING}"
    elif not args.yes and not memory.has_person():
        text = f"{proposal}\n\nNothing was changed: the person can run this in a terminal, or with --yes."
    else:
        memory.say(f"{proposal}\n")
        if is_written := agrees("Make these changes, in files that others will read?", args.yes):
            drafting.write(desk)
        text = f"Made {memory.plural(len(desk.changes), 'change')}." if is_written else "Nothing was changed."
    data = {"written": is_written, "changes": list(map(asdict, desk.changes)), "left_out": desk.left_out}
    return Report(data, "\n".join([text, *drafting.remarks(desk)]))


@verbs.add("read", FILE, SECTION)
def _read(args: argparse.Namespace) -> Report:
    """Print a file or one section, with the version that `write --base` needs."""
    pack = the_pack()
    text = pack.read(args.file)
    if not text:
        others = ", ".join(filter(pack.is_bounded, pack.names()))
        raise memory.Refusal(f"{args.file} is missing or empty, and needs no --base; the pack has: {others}")
    if not args.section:
        return shown(args.file, version_of(text), text)
    section = find_section(text, args.section)
    if not section:
        titles = ", ".join(part.title for part in sections(text) if part.is_entry)
        raise memory.Refusal(f"{args.file} has no such section; it has: {titles or 'none'}")
    return shown(args.file, version_of(text), section.body)


@verbs.add("write", FILE, SECTION, BASE, TEXT, INPUT, BY)
def _write(args: argparse.Namespace) -> Report:
    """Replace a file or one section. A writer who has not seen the current version is refused, and shown it."""
    pack, actor = the_pack(), actor_of(args)
    try:
        return written(write.write(pack, args.file, text_of(args), actor, args.base, args.section))
    except write.Unseen as unseen:
        memory.say(f"memory: {memory.describe(unseen)}")
        return shown(args.file, version_of(unseen.current), unseen.current, unseen.status)


@verbs.add("gotcha", TITLE, TEXT, INPUT, BY)
def _gotcha(args: argparse.Namespace) -> Report:
    """Add a lasting trap. When the file is full, the oldest move to history/."""
    pack, actor = the_pack(), actor_of(args)
    return written(write.add_gotcha(pack, as_read(args.title), text_of(args), actor))


@verbs.add(
    "decide",
    TITLE,
    option("--context", "what forced a choice, and the alternatives", required=True, metavar="TEXT"),
    option("--decision", "what was chosen", required=True, metavar="TEXT"),
    option("--consequences", "what follows from it, good and bad", required=True, metavar="TEXT"),
    option("--supersedes", "the decision that this one replaces", type=decision_number, metavar="NUMBER"),
    BY,
)
def _decide(args: argparse.Namespace) -> Report:
    """Record a lasting decision as the next ADR."""
    pack, actor = the_pack(), actor_of(args)
    title = checked_title(as_read(args.title))
    decision = decisions.Decision(
        title,
        context=section_body("Context", as_read(args.context)),
        decision=section_body("Decision", as_read(args.decision)),
        consequences=section_body("Consequences", as_read(args.consequences)),
        supersedes=args.supersedes,
    )
    return written(decisions.decide(pack, decision, actor))


@verbs.add("accept", option("number", "the decision's number", type=decision_number), BY)
def _accept(args: argparse.Namespace) -> Report:
    """Accept a decision that was drafted as proposed."""
    name = decisions.accept(the_pack(), args.number, actor_of(args))
    return Report({"file": name}, f"Accepted {PROJECT_PACK}/{name}.")


@verbs.add("deprecate", option("number", "the decision's number", type=decision_number), BY)
def _deprecate(args: argparse.Namespace) -> Report:
    """Withdraw a decision that nothing replaces. It becomes cold."""
    name = decisions.deprecate(the_pack(), args.number, actor_of(args))
    return Report({"file": name}, f"Deprecated {PROJECT_PACK}/{name}.")


@verbs.add(
    "history",
    option("query", "words to look for", nargs="+"),
    option("-k", "most sections to print; by default 5", type=int, default=5, metavar="N"),
)
def _history(args: argparse.Namespace) -> Report:
    """Search the cold files, which `search` leaves out."""
    wanted = set(memory.terms(" ".join(args.query)))
    if not wanted or args.k < 1:
        raise memory.Refusal("history needs some words to look for, and -k of at least 1")
    passages = history.search(the_pack(), wanted, args.k)
    if not passages:
        return Report([], "Nothing found.")
    texts = [f"{passage.file}: {passage.section}\n{passage.text}" for passage in passages]
    return Report(list(map(asdict, passages)), "\n\n".join(["Cold text: check it against the code.", *texts]))


@verbs.add("check")
def _check(args: argparse.Namespace) -> Report:
    """Exit 1 on an overrun, a secret, a missing attribution or an undeclared file. It writes nothing, and suits CI."""
    pack = the_pack()
    problems = list(check.problems(pack))
    warnings = list(check.warnings(pack))
    lines = [f"{problem.file}: {problem.rule}: {problem.message}" for problem in problems] or ["The pack is in order."]
    lines += [f"warning: {warning}" for warning in warnings]
    data = {"ok": not problems, "problems": list(map(asdict, problems)), "warnings": warnings}
    return Report(data, "\n".join(lines), 1 if problems else 0)


@verbs.add("trim")
def _trim(args: argparse.Namespace) -> Report:
    """Bring overlong files within their limits, keeping what is cut in history/."""
    reports = [written(saved) for saved in write.trim(the_pack())]
    text = "\n".join(report.text for report in reports) or "There is nothing to trim."
    return Report([report.data for report in reports], text)


if __name__ == "__main__":
    verbs.main()
