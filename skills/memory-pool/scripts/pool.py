"""Publish and receive signed lessons through a git repository."""

# lessons marked general ─► scrub ─► rewrite ─► scrub ─► queue ─► the person approves ─► sign ─► branch ─► gate
# recall ◄─ count the signers ◄─ verify id, path, scrub and signatures ◄─ fetch ◄──────────────── the pool ◄─┘

from __future__ import annotations

import argparse
import os
import time
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import asdict, replace
from pathlib import Path

from memory_pool import drafting, git, init, key, publish, shelf
from memory_pool import gate as pool_gate
from memory_pool import queue as pool_queue
from memory_pool.format import Content, Learning
from memory_pool.home import POOL, REMOTE
from memory_pool.pull import Membership, Pool, joined
from memory_pool.queue import Draft

import memory
from memory import YES, Report, Verbs, flag, option, plural, short_id

ID = option("id", "an id, or any unique start of it")
DIRECT = flag("--direct", "push straight to the pool's branch, with no review, if the remote lets you")
MAX_NAMED = 10  # refused files in a sync's text; --json has them all
NAMING_DIGITS = 8  # fewer may hit another project's draft by chance
NOTICE = "pool queue"
verbs = Verbs("pool", str(__doc__), default="status")


# ── Ids ──


def digits_of(prefix: str) -> str:
    """An id's digits, also from the spelling in a pool file's name."""
    digits = prefix.strip().lower().replace("_", ":").rpartition(":")[2]
    if not digits:
        raise memory.Refusal("an id is needed; `pool queue` shows ids")
    return digits


def drafts_starting(digits: str) -> dict[str, Draft]:
    elsewhere = drafting.lessons_elsewhere() if len(digits) < NAMING_DIGITS else set()
    drafts = (draft for draft in pool_queue.drafts().values() if draft.lesson not in elsewhere)
    return {draft.id: draft for draft in drafts if digits_of(draft.id).startswith(digits)}


def only(ids: Collection[str], digits: str, where: str) -> str:
    if len(ids) > 1:
        raise memory.Refusal(f"more than one id starts with {digits}; give more of it")
    if not ids:
        raise memory.Refusal(f"nothing in {where} has the id {memory.clip(digits, 80)!r}; `pool queue` shows ids")
    return next(iter(ids))


def find_draft(prefix: str) -> Draft:
    digits = digits_of(prefix)
    found = drafts_starting(digits)
    return found[only(found, digits, "the queue")]


def find_text(prefix: str, pool: Pool) -> Draft:
    """A draft that still has its text or is blocked; or else a lesson of the pool, as the draft of a co-signature."""
    digits = digits_of(prefix)
    found = {known: draft for known, draft in drafts_starting(digits).items() if draft.content or draft.needs_person}
    if found:
        return found[only(found, digits, "the queue")]
    paths = pool.paths_by_id(digits)
    learning = pool.learning(paths[only(paths, digits, "the queue or the pool")])
    earlier = pool_queue.drafts().get(learning.id, Draft(learning.id))
    return replace(earlier, content=learning.content.as_json())


# ── What is printed ──


def quoted(content: Content) -> str:
    """Every word that a signature would stand for."""
    lines = [content.title, *content.body.splitlines(), f"Category: {content.category} ({content.type})"]
    if content.trigger:
        lines.append(f"Use when: {content.trigger}")
    if content.tags:
        lines.append(f"Tags: {', '.join(content.tags)}")
    return "\n".join(f"  | {line}" for line in "\n".join(lines).splitlines())


def offer(similar: Learning) -> str:
    command = f"`pool approve {short_id(similar.id)}`"
    return f"The pool has nearly the same, which {command} would co-sign:\n{quoted(similar.content)}"


def refusals(refused: Mapping[str, str]) -> list[str]:
    return [f"Refused {path!r}: {why}." for path, why in refused.items()]


def sync_report(outcome: shelf.Outcome, opening: str = "") -> Report:
    lines = [
        f"{opening}{plural(outcome.lessons, 'lesson')} from {outcome.url}: {outcome.added:,} new,"
        f" {outcome.removed:,} gone, {plural(outcome.checked, 'file')} verified."
    ]
    if outcome.uncorroborated:
        lines.append(f"Left out for too few signers that count: {outcome.uncorroborated:,}.")
    lines += refusals(outcome.refused)[:MAX_NAMED]
    if len(outcome.refused) > MAX_NAMED:
        lines.append(f"Refused {len(outcome.refused) - MAX_NAMED:,} more; --json lists them.")
    return Report(asdict(outcome), "\n".join(lines))


def draft_report(draft: Draft, pool: Pool) -> Report:
    origin = f"from lesson {short_id(draft.lesson)}" if draft.lesson else "a co-signature"
    heading = f"{short_id(draft.id)}  {draft.status}, {origin}"
    lines = [f"{heading}: {draft.note}" if draft.note else heading]
    learning, similar = draft.learning(), None
    if learning:
        lines.append(quoted(learning.content))
        similar = pool.similar(learning) if draft.is_open else None
    elif draft.is_open:
        lines.append("  Its file was edited, so its text is no longer what its id stands for.")
    if similar:
        lines.append(offer(similar))
    if draft.needs_person and draft.lesson and not learning:
        lines.append(f"  To word it yourself: pool queue --add {short_id(draft.lesson)} --title TEXT --body TEXT")
    data = {"id": draft.id, "status": draft.status, "lesson": draft.lesson or None, "note": draft.note}
    content = learning.content.as_json() if learning else {}
    return Report({**data, **content, "similar": similar.id if similar else None}, "\n".join(lines))


def publish_report(draft: Draft, outcome: str, similar: Learning | None = None) -> Report:
    data = {
        "id": draft.id,
        "status": draft.status,
        "branch": draft.branch or None,
        "similar": similar.id if similar else None,
        "outcome": outcome,
    }
    if draft.status == "published":
        return Report(data, f"{short_id(draft.id)} is sent. {outcome}")
    return Report(data, f"{short_id(draft.id)} stays approved. {outcome}", 1)


# ── Receiving ──


@verbs.add(
    "join",
    option("url", "any git URL or path", metavar="URL"),
    option("--branch", "the pool's branch, if it is not the repository's default"),
    option("--fork", "your fork, to push to if you may not write to the pool", metavar="URL"),
)
def _join(args: argparse.Namespace) -> Report:
    """Join a pool and fetch its lessons. Nothing of yours is sent."""
    url = git.address(args.url)
    fork = git.address(args.fork) if args.fork else ""
    current = Membership.load()
    if current and current.url != url:
        raise memory.Refusal(f"you are in the pool {current.url}; `pool leave` it first")
    branches = git.branches(url)
    if not branches:
        raise memory.Refusal(f"{url} is empty; `pool init` starts a pool in it")
    if args.branch and args.branch not in branches:
        raise memory.Refusal(f"{url} has no branch {args.branch}; its default one is {branches[0]}")
    with POOL.locked():
        me = key.signer()
        if not current:
            POOL.drop_mirror()  # a `leave` that was killed may have left part of one
        outcome = shelf.sync(Membership(url, args.branch or branches[0], fork))
    if publish.hosted(url) and not me.account:
        memory.say("A pool on GitHub may want signatures bound to your account: `config pool.github_user NAME`.")
    return sync_report(outcome, "Joined. ")


@verbs.add("leave")
def _leave(args: argparse.Namespace) -> Report:
    """Leave the pool and drop its lessons. Your key and your queue stay."""
    was_joined = os.path.exists(POOL.state(REMOTE))
    if os.path.isdir(POOL.state()):
        with POOL.locked():
            shelf.leave()
    text = "Left the pool. What you published stays there." if was_joined else "No pool is joined."
    return Report({"left": was_joined}, text)


@verbs.add("status")
def _status(args: argparse.Namespace) -> Report:
    """Show the pool, your public key and the size of your queue."""
    membership = Membership.load()
    if not membership:
        return Report({"url": None}, "No pool is joined. `pool join URL` joins one; `pool init DIR` makes one.")
    me = key.signer()
    lessons = len(shelf.lessons())
    counts = Counter(draft.status for draft in pool_queue.drafts().values())
    queue = ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))
    lines = [
        f"Pool   {membership.url} ({membership.branch}): {plural(lessons, 'lesson')}, synced {membership.synced}",
        f"Key    {me.key}, as @{me.account}" if me.account else f"Key    {me.key}",
        f"Queue  {queue or 'empty'}",
    ]
    data = {
        **asdict(membership),
        "fork": membership.fork or None,
        "lessons": lessons,
        "key": me.key,
        "github_user": me.account or None,
        "queue": counts,
    }
    return Report(data, "\n".join(lines))


@verbs.add("sync")
def _sync(args: argparse.Namespace) -> Report:
    """Fetch the pool, and verify what has changed."""
    with joined() as membership:
        return sync_report(shelf.sync(membership))


# ── Contributing ──


@verbs.add(
    "queue",
    option("--add", "draft this lesson of yours, whether or not it is marked general", metavar="LESSON"),
    option("--title", "with --add: your own title"),
    option("--body", "with --add: your own text"),
    flag("--all", "also what is published, rejected, replaced or retracted"),
    flag("--all-projects", "also the drafts of other projects' lessons"),
)
def _queue(args: argparse.Namespace) -> Report:
    """Show the drafts that wait for you, word for word. Lessons that are marked general are drafted first."""
    if (args.title or args.body) and not args.add:
        raise memory.Refusal("--title and --body need --add LESSON")
    with joined() as membership:
        if args.add:
            drafts = [_add_draft(args.add, args.title, args.body)]
        else:
            drafting.refresh()
            drafts = [draft for draft in pool_queue.drafts().values() if args.all or draft.needs_person]
        elsewhere = set() if args.add or args.all_projects else drafting.lessons_elsewhere()
        left_out = sum(draft.lesson in elsewhere for draft in drafts)
        drafts = [draft for draft in drafts if draft.lesson not in elsewhere]
        pool = Pool.last_fetched(membership)
        rows = [draft_report(draft, pool) for draft in sorted(drafts, key=lambda draft: not draft.is_open)]
    memory.notify(NOTICE, "")
    paragraphs = [row.text for row in rows] or ["Nothing waits. `pool queue --add LESSON` drafts a lesson."]
    if left_out:
        paragraphs.append(f"Other projects have {plural(left_out, 'draft')}; --all-projects shows them.")
    if any(draft.status == "pending" for draft in drafts):
        paragraphs.append("`pool approve ID` allows that exact text to be published; `pool reject ID` drops it.")
    if any(draft.status == "approved" for draft in drafts):
        paragraphs.append("`pool publish` sends what is approved.")
    return Report([row.data for row in rows], "\n\n".join(paragraphs))


def _add_draft(prefix: str, title: str, body: str) -> Draft:
    lesson = memory.Store(memory.find_project()).lesson(prefix)
    if not lesson.is_own or lesson.state != "active":
        raise memory.Refusal("only an active lesson of your own can be drafted; `pool approve` co-signs")
    if title or body:
        return drafting.reword(lesson, title, body)
    return drafting.draft_lessons([lesson])[0]


@verbs.add("approve", option("id", "a draft's id; or a pool lesson's, to co-sign it"), YES)
def _approve(args: argparse.Namespace) -> Report:
    """Allow one exact text to be signed and published. This is the person's to decide."""
    with joined() as membership:
        pool = Pool.last_fetched(membership)
        draft = find_text(args.id, pool)
        if draft.status == "blocked":
            raise memory.Refusal(f"that lesson is blocked, since {draft.note}; reword it with `pool queue --add`")
        account = key.signer().account
        signed_with = f"your key and the account @{account}" if account else "your key"
        memory.say(quoted(draft.checked_learning().content))
        memory.confirm(f"Allow this text to go to {membership.url}, signed with {signed_with}?", args.yes)
        pool_queue.approve(draft, pool)
    return Report({"id": draft.id, "status": "approved"}, f"Approved {short_id(draft.id)}. `pool publish` sends it.")


@verbs.add("reject", ID)
def _reject(args: argparse.Namespace) -> Report:
    """Drop a draft, or take an approval back. Its lesson is not offered again."""
    with joined():
        draft = find_draft(args.id)
        if draft.status == "published":
            raise memory.Refusal(f"{short_id(draft.id)} is published; `pool retract` takes it back")
        draft.save(status="rejected", content={}, note="")
    return Report({"id": draft.id, "status": "rejected"}, f"Rejected {short_id(draft.id)}.")


@verbs.add(
    "publish",
    option("id", "one approved draft; by default all of them", nargs="?"),
    flag("--separate", "publish a draft even though the pool has nearly the same lesson"),
    DIRECT,
)
def _publish(args: argparse.Namespace) -> Report:
    """Sign and send what is approved: a branch for each, and a pull request where `gh` can open one."""
    with joined() as membership:
        pool_queue.drop_forgotten()
        drafts = [draft for draft in pool_queue.drafts().values() if draft.status == "approved"]
        if args.id:
            named = find_draft(args.id)
            if named not in drafts:
                raise memory.Refusal(f"{short_id(named.id)} is {named.status}; only what is approved is sent")
            drafts = [named]
        if not drafts:
            return Report([], "Nothing is approved. `pool queue` shows the drafts.")
        pool = Pool.fetch(membership)
        rows = [_publish_draft(draft, pool, args.separate, args.direct) for draft in drafts]
    return Report([row.data for row in rows], "\n".join(row.text for row in rows), max(row.status for row in rows))


def _publish_draft(draft: Draft, pool: Pool, separate: bool, direct: bool) -> Report:
    try:
        learning = draft.checked_learning()
        if draft.pool != pool.membership.url:
            raise memory.Refusal("it was approved for another pool; approve it again for this one")
        similar = None if separate else pool.similar(learning)
        if similar:
            declining = f"`pool publish {short_id(draft.id)} --separate` publishes yours all the same."
            return publish_report(draft, f"{offer(similar)}\n{declining}", similar)
        sent = publish.publish(pool.membership, learning, key.signer(), direct)
    except memory.Failure as failure:
        return publish_report(draft, f"It failed: {memory.describe(failure)}")
    return publish_report(draft.save(status="published", branch=sent.branch), sent.outcome)


@verbs.add("retract", ID, DIRECT, YES)
def _retract(args: argparse.Namespace) -> Report:
    """Take your signature back, for good. A lesson leaves the pool with its last signer."""
    digits = digits_of(args.id)
    with joined() as membership:
        in_queue = [known for known, draft in drafts_starting(digits).items() if draft.status != "blocked"]
        chosen = only({*in_queue, *Pool.fetch(membership).paths_by_id(digits)}, digits, "the queue or the pool")
        memory.confirm(f"Take back your signature on {short_id(chosen)} for good?", args.yes)
        outcomes = publish.retract(membership, chosen, key.signer(), args.direct)
        draft = pool_queue.drafts().get(chosen)
        if draft and draft.pool == membership.url:
            draft.save(status="retracted", content={})
        elif not outcomes:
            raise memory.Refusal(f"the pool has no signature of yours on {short_id(chosen)}")
    outcome = " ".join(outcomes) or "Your signature is neither in the pool nor proposed any more."
    text = f"{outcome}\nThe text stays in the repository's history, and in every clone."
    return Report({"id": chosen, "status": "retracted", "outcome": outcome}, text)


# ── Running a pool ──


@verbs.add(
    "init",
    option("place", "a new folder, or the URL or path of an empty repository", metavar="DIR"),
    option("--owner", "who reviews changes, such as @acme/reviewers; may be repeated", action="append", default=[]),
)
def _init(args: argparse.Namespace) -> Report:
    """Make a new pool, with its README, code owners, hardening steps and CI gate."""
    url = git.address(args.place)
    files = init.starter_files(["@" + owner.lstrip("@") for owner in args.owner])
    steps = []
    if not args.owner:
        steps.append("Name its reviewers in .github/CODEOWNERS.")
    if init.is_remote(url):
        init.start_remote(url, files)
    else:
        init.start_folder(url, files)
        steps.append("Push it to where your people can reach it.")
    steps.append("Follow its HARDENING.md. Everyone then runs `pool join URL`.")
    return Report({"url": url, "branch": init.BRANCH}, f"Made a pool in {url}.\n{' '.join(steps)}")


@verbs.add(
    "verify",
    option("folder", "a checkout of a pool; by default this folder", nargs="?", default=".", metavar="DIR"),
    option("--base", "check only what differs from this commit, and that no signer is lost", metavar="REV"),
    option("--author", "with --base: the account to which each new signature must be bound", metavar="NAME"),
    option("--author-since", "with --author: when that account was made; a young one is refused", metavar="DATE"),
    flag("--allow-removal", "with --base: let whole lessons be deleted, as a maintainer may"),
)
def _verify(args: argparse.Namespace) -> Report:
    """Run the gate on a pool's files, as its CI does. Exits 1 if any file fails."""
    # An option that is given but empty is a look-up that failed in CI. It must not switch its check off.
    if args.author is not None and not (args.author and args.base):
        raise memory.Refusal("--author needs a name, and --base")
    if args.author_since is not None and not args.author:
        raise memory.Refusal("--author-since needs --author")
    since = "" if args.author_since is None else memory.parse_time(args.author_since)
    gate = pool_gate.Gate(Path(args.folder).absolute(), args.base or "", args.author or "", since, args.allow_removal)
    result = gate.run()
    lines = [*refusals(result.refused), f"{plural(result.checked, 'file')} checked, {len(result.refused):,} refused."]
    return Report({"ok": not result.refused, **asdict(result)}, "\n".join(lines), 1 if result.refused else 0)


@verbs.add("maintain")
def _maintain(args: argparse.Namespace) -> Report:
    """Draft and sync if `pool.sync_hours` have passed. The worker runs this; it never publishes."""
    with POOL.locked():
        pool_queue.drop_forgotten()
        membership = Membership.load()
        if not membership or not _is_due(membership):
            return Report({"synced": False}, "")
        if drafting.refresh():
            memory.notify(NOTICE, "Some of your lessons could help others. `pool queue` shows the drafts.")
        shelf.sync(membership)  # last, since its date says that the round is done
    return Report({"synced": True}, "")


def _is_due(membership: Membership) -> bool:
    hours: float = memory.setting("pool.sync_hours")
    age = time.time() - memory.seconds(memory.parse_time(membership.synced))
    return hours > 0 and abs(age) >= hours * 3600  # a sync far in the future was dated by a wrong clock


if __name__ == "__main__":
    verbs.main()
