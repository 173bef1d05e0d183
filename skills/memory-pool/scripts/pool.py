"""Publish and receive signed lessons through a git repository."""

# lessons marked general ─► scrub ─► rewrite ─► scrub ─► queue ─► the person approves ─► sign ─► branch ─► gate
# recall ◄─ count the signers ◄─ verify id, path, scrub and signatures ◄─ fetch ◄──────────────── the pool ◄─┘

from __future__ import annotations

import argparse
import os
import time
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pool_gate
import pool_git
import pool_publish
import pool_pull
import pool_queue
from pool_format import Learning
from pool_pull import Membership, Pool, joined
from pool_queue import Item

import memory
from memory import YES, Report, Verbs, flag, option, plural, short_id

ID = option("id", "an id, or any unique start of it")
DIRECT = flag("--direct", "push straight to the pool's branch, with no review, if the remote lets you")
MAX_NAMED = 10  # refused files in a sync's text; --json has them all
verbs = Verbs("pool", str(__doc__), default="status")


def shown(learning: Learning) -> str:
    """Every word that a signature would stand for."""
    facts = {"Category": f"{learning.field('category')} ({learning.field('type')})"}
    facts |= {"Use when": learning.field("trigger"), "Tags": ", ".join(learning.tags)}
    lines = [learning.field("title"), learning.field("body"), *(f"{n}: {text}" for n, text in facts.items() if text)]
    return "\n".join(f"  | {line}" for line in "\n".join(lines).splitlines())


def digits_of(prefix: str) -> str:
    return prefix.strip().lower().replace("_", ":").rpartition(":")[2] or "none"


def only(prefix: str, ids: Collection[str], where: str) -> str:
    if len(ids) > 1:
        raise memory.Refusal(f"more than one id starts with {digits_of(prefix)}; give more of it")
    if not ids:
        raise memory.Refusal(f"nothing {where} has the id {memory.clip(prefix, 80)!r}; `pool queue` shows ids")
    return next(iter(ids))


def queued(prefix: str) -> dict[str, Item]:
    return {item.id: item for item in pool_queue.items() if digits_of(item.id).startswith(digits_of(prefix))}


def sync_report(result: Mapping[str, Any], opening: str = "") -> Report:
    lines = [
        f"{opening}{plural(result['lessons'], 'lesson')} from {result['url']}: {result['added']:,} new,"
        f" {result['removed']:,} gone, {plural(result['checked'], 'file')} verified."
    ]
    if result["uncorroborated"]:
        lines.append(f"Left out for too few signers that count: {result['uncorroborated']:,}.")
    lines += [f"Refused {path!r}: {why}." for path, why in list(result["refused"].items())[:MAX_NAMED]]
    if len(result["refused"]) > MAX_NAMED:
        lines.append(f"Refused {len(result['refused']) - MAX_NAMED:,} more; --json lists them.")
    return Report(result, "\n".join(lines))


@verbs.add(
    "init",
    option("place", "a new folder, or the URL or path of an empty repository", metavar="DIR"),
    option("--owner", "who reviews changes, such as @acme/reviewers; may be repeated", action="append", default=[]),
)
def _init(args: argparse.Namespace) -> Report:
    """Make a new pool, with its README, code owners, hardening steps and CI gate."""
    url = pool_git.address(args.place)
    is_remote = pool_gate.create(url, ["@" + owner.lstrip("@") for owner in args.owner])
    steps = [] if args.owner else ["Name its reviewers in .github/CODEOWNERS."]
    steps += [] if is_remote else ["Push it to where your people can reach it."]
    steps += ["Follow its HARDENING.md.", "Everyone then runs `pool join URL`."]
    return Report({"url": url, "branch": "main"}, f"Made a pool in {url}.\n{' '.join(steps)}")


@verbs.add(
    "join",
    option("url", "any git URL or path", metavar="URL"),
    option("--branch", "the pool's branch, if it is not the repository's default"),
    option("--fork", "your fork, to push to if you may not write to the pool", metavar="URL"),
)
def _join(args: argparse.Namespace) -> Report:
    """Join a pool and fetch its lessons. Nothing of yours is sent."""
    url, fork = pool_git.address(args.url), pool_git.address(args.fork) if args.fork else ""
    if (current := Membership.load()) and current.url != url:
        raise memory.Refusal(f"you are in the pool {current.url}; `pool leave` it first")
    branches = pool_git.branches(url)
    if not branches or (args.branch and args.branch not in branches):
        raise memory.Refusal(f"{url} has no branch {args.branch or 'yet'}; `pool init` starts a pool in an empty one")
    with pool_pull.locked():
        result = Pool(Membership(url, args.branch or branches[0], fork)).sync()
        pool_publish.signer()
    if pool_publish.hosted(url) and not memory.setting("pool.github_user"):
        memory.say("A pool on GitHub may want signatures bound to your account: `config pool.github_user NAME`.")
    return sync_report(result, "Joined. ")


@verbs.add("leave")
def _leave(args: argparse.Namespace) -> Report:
    """Leave the pool and drop its lessons. Your key and your queue stay."""
    was_in = os.path.exists(pool_pull.state_path("joined.json"))
    if was_in:
        pool_pull.leave()
    return Report(
        {"left": was_in}, "Left the pool. What you published stays there." if was_in else "No pool is joined."
    )


@verbs.add("status")
def _status(args: argparse.Namespace) -> Report:
    """Show the pool, your public key and the size of your queue."""
    if not (pool := Membership.load()):
        return Report({"url": None}, "No pool is joined. `pool join URL` joins one; `pool init DIR` makes one.")
    me, counts = pool_publish.signer(), Counter(item.status for item in pool_queue.items())
    lessons = len(memory.list_folder(memory.pool_folder(), ".md"))
    data = {"url": pool.url, "branch": pool.branch, "fork": pool.fork or None, "synced": pool.synced}
    lines = [
        f"Pool   {pool.url} ({pool.branch}): {plural(lessons, 'lesson')}, synced {pool.synced}",
        f"Key    {me.key}{f', as @{me.account}' if me.account else ''}",
        f"Queue  {', '.join(f'{count} {status}' for status, count in sorted(counts.items())) or 'empty'}",
    ]
    more = {"lessons": lessons, "key": me.key, "github_user": me.account or None, "queue": counts}
    return Report({**data, **more}, "\n".join(lines))


@verbs.add("sync")
def _sync(args: argparse.Namespace) -> Report:
    """Fetch the pool, and verify what has changed."""
    with joined() as pool:
        return sync_report(pool.sync())


@verbs.add(
    "queue",
    option("--add", "draft this lesson of yours, whether or not it is marked general", metavar="LESSON"),
    option("--title", "with --add: your own title"),
    option("--body", "with --add: your own text"),
    flag("--all", "also what is published, rejected, replaced or retracted"),
)
def _queue(args: argparse.Namespace) -> Report:
    """Show the drafts that wait for you, word for word. Lessons that are marked general are drafted first."""
    if (args.title or args.body) and not args.add:
        raise memory.Refusal("--title and --body need --add LESSON")
    with joined() as pool:
        if args.add:
            lesson = memory.Store(memory.find_project()).lesson(args.add)
            if not lesson.is_own or lesson.state != "active":
                raise memory.Refusal("only an active lesson of your own can be drafted; `pool approve` co-signs")
            worded = args.title or args.body
            items = [pool_queue.reword(lesson, args.title, args.body)] if worded else pool_queue.draft([lesson])
        else:
            pool_queue.refresh()
            items = [item for item in pool_queue.items() if args.all or item.is_open or item.status == "blocked"]
        rows = [_queue_row(pool, item) for item in sorted(items, key=lambda item: not item.is_open)]
    memory.notify("pool queue", "")
    text = "\n\n".join(row.text for row in rows) or "Nothing waits. `pool queue --add LESSON` drafts a lesson."
    if any(item.status == "pending" for item in items):
        text += "\n\n`pool approve ID` allows that exact text to be published; `pool reject ID` drops it."
    return Report([row.data for row in rows], text)


def _queue_row(pool: Pool, item: Item) -> Report:
    origin = f"from lesson {short_id(item.source)}" if item.source else "a co-signature"
    lines, twin = [f"{short_id(item.id)}  {item.status}, {origin}{': ' * bool(item.note)}{item.note}"], None
    if item.status == "blocked":
        lines.append(f"  To word it yourself: pool queue --add {short_id(item.source)} --title TEXT --body TEXT")
    elif item.content:
        learning = Learning(item.id, item.content)
        lines.append(shown(learning))
        twin = pool.twin(learning) if item.is_open else None
        lines += [_offer(twin)] if twin else []
    data = {"id": item.id, "status": item.status, "lesson": item.source or None, "note": item.note}
    return Report({**(item.content or {}), **data, "similar": twin.id if twin else None}, "\n".join(lines))


def _offer(twin: Learning) -> str:
    return f"The pool has nearly the same, which `pool approve {short_id(twin.id)}` would co-sign:\n{shown(twin)}"


@verbs.add("approve", option("id", "a draft's id; or a pool lesson's, to co-sign it"), YES)
def _approve(args: argparse.Namespace) -> Report:
    """Allow one exact text to be signed and published. This is the person's to decide."""
    with joined() as pool:
        found = {known: item for known, item in queued(args.id).items() if item.content or item.status == "blocked"}
        for path in pool.paths_starting(digits_of(args.id))[:2] if not found else ():
            learning = pool.learning(path)
            earlier = queued(learning.id).get(learning.id, Item(learning.id))
            found[learning.id] = replace(earlier, content=learning.content)
        item, me = found[only(args.id, found, "in the queue or the pool")], pool_publish.signer()
        if item.status == "blocked":
            raise memory.Refusal(f"that lesson is blocked, since {item.note}; reword it with `pool queue --add`")
        signed = f"your key{f' and the account @{me.account}' if me.account else ''}"
        memory.say(shown(item.learning()))
        memory.confirm(f"Allow this text to go to {pool.membership.url}, signed with {signed}?", args.yes)
        _allow(pool, item)
    return Report({"id": item.id, "status": "approved"}, f"Approved {short_id(item.id)}. `pool publish` sends it.")


def _allow(pool: Pool, item: Item) -> Item:
    """A co-signature takes the place of the drafts that it was offered for."""
    learning = item.learning()
    drafts = [draft for draft in pool_queue.items() if draft.is_open and draft.source and draft.id != item.id]
    for draft in drafts if learning.path in pool.files else ():
        if pool_pull.nearness(Learning(draft.id, draft.content or {}), learning) >= pool_pull.NEAR:
            draft.save(status="replaced", note=f"by a co-signature on {short_id(item.id)}")
    return item.save(status="approved", pool=pool.membership.url)


@verbs.add("reject", ID)
def _reject(args: argparse.Namespace) -> Report:
    """Drop a draft, or take an approval back. Its lesson is not offered again."""
    with joined():
        found = queued(args.id)
        item = found[only(args.id, found, "in the queue")]
        if item.status == "published":
            raise memory.Refusal(f"{short_id(item.id)} is published; `pool retract` takes it back")
        item.save(status="rejected", content=None, note="")
    return Report({"id": item.id, "status": "rejected"}, f"Rejected {short_id(item.id)}.")


@verbs.add(
    "publish",
    option("id", "one approved draft; by default all of them", nargs="?"),
    flag("--separate", "publish a draft even though the pool has nearly the same lesson"),
    DIRECT,
)
def _publish(args: argparse.Namespace) -> Report:
    """Sign and send what is approved: a branch for each, and a pull request where `gh` can open one."""
    with joined() as pool:
        pool_queue.drop_forgotten()
        items = [item for item in pool_queue.items() if item.status == "approved"]
        if args.id:
            found = queued(args.id)
            items = [found[only(args.id, found, "in the queue")]]
            if items[0].status != "approved":
                raise memory.Refusal(f"{short_id(items[0].id)} is {items[0].status}; only what is approved is sent")
        if items:
            pool.sync()
        rows = [_publish_one(pool, item, args) for item in items]
    text = "\n".join(row.text for row in rows) or "Nothing is approved. `pool queue` shows the drafts."
    return Report([row.data for row in rows], text, max((row.status for row in rows), default=0))


def _publish_one(pool: Pool, item: Item, args: argparse.Namespace) -> Report:
    twin = None
    try:
        twin = None if args.separate else pool.twin(item.learning())
        if twin and not memory.has_person():
            outcome = f"{_offer(twin)}\n`pool publish {short_id(item.id)} --separate` publishes yours all the same."
        else:
            if twin:
                memory.say(f"Yours:\n{shown(item.learning())}\nThe pool has nearly the same:\n{shown(twin)}")
                if memory.agrees("Co-sign the pool's text instead of publishing yours?", default=False):
                    item = _allow(pool, Item(twin.id, content=twin.content))
            item, outcome = pool_publish.publish(pool, item, args.direct)
    except memory.Failure as failure:
        outcome = f"It failed: {memory.describe(failure)}"
    done = item.status == "published"
    data = {"id": item.id, "status": item.status, "branch": item.branch or None, "similar": twin.id if twin else None}
    text = f"{short_id(item.id)} {'is sent' if done else 'stays approved'}. {outcome}"
    return Report({**data, "outcome": outcome}, text, int(not done))


@verbs.add("retract", ID, DIRECT, YES)
def _retract(args: argparse.Namespace) -> Report:
    """Take your signature back, for good. A lesson leaves the pool with its last signer."""
    with joined() as pool:
        pool.sync()
        mine = {known: item for known, item in queued(args.id).items() if item.status != "blocked"}
        ids = {*mine, *(pool.verdicts[path].id for path in pool.paths_starting(digits_of(args.id)))}
        chosen = only(args.id, ids, "in the queue or the pool")
        memory.confirm(f"Take back your signature on {short_id(chosen)} for good?", args.yes)
        outcome = pool_publish.retract(pool, chosen, args.direct)
        for item in queued(chosen).values():
            item.save(status="retracted", content=None)
    text = f"{outcome}\nThe text stays in the repository's history, and in every clone."
    return Report({"id": chosen, "status": "retracted", "outcome": outcome}, text)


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
    if (args.author is not None and not (args.base and args.author)) or (args.author_since and not args.author):
        raise memory.Refusal("--author needs a name and --base, and --author-since needs --author")
    since = "" if args.author_since is None else memory.parse_time(args.author_since)
    gate = pool_gate.Gate(Path(args.folder).absolute(), args.base or "", args.author or "", since, args.allow_removal)
    checked, problems = gate.run()
    lines = [f"Refused {path!r}: {why}." for path, why in problems.items()]
    lines.append(f"{plural(checked, 'file')} checked, {len(problems):,} refused.")
    return Report({"ok": not problems, "checked": checked, "refused": problems}, "\n".join(lines), int(bool(problems)))


@verbs.add("maintain")
def _maintain(args: argparse.Namespace) -> Report:
    """Sync and draft if `pool.sync_hours` have passed. The worker runs this; it never publishes."""
    membership, hours = Membership.load(), memory.setting("pool.sync_hours")
    with pool_pull.locked():
        pool_queue.drop_forgotten()
    if not membership or not hours or abs(time.time() - memory.seconds(membership.synced)) < hours * 3600:
        return Report({"synced": False}, "")
    with joined() as pool:
        pool.sync()
        if pool_queue.refresh():
            memory.notify("pool queue", "Some of your lessons could help others. `pool queue` shows the drafts.")
    return Report({"synced": True}, "")


if __name__ == "__main__":
    verbs.main()
