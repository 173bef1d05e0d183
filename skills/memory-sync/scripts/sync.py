"""Carry your memory between machines through a private git remote."""

from __future__ import annotations

import argparse
import os
import re
from dataclasses import asdict, dataclass, replace

from memory_sync import base
from memory_sync import exchange as sync_exchange
from memory_sync.exchange import Outcome
from memory_sync.layout import BRANCH, MANIFEST

# isort: split
from memory_pool import git, home  # after memory_sync, which finds the pool's folder
from memory_pool.home import REMOTE, SYNC

import memory
from memory import YES, Report, Verbs, flag, option, plural

STARTER_FILE = r"(?i)(?:readme|licen[cs]e|\.gitignore)[.\w]*"  # what a host may put into a new repository
verbs = Verbs("sync", str(__doc__), default="now")


@dataclass(frozen=True)
class Remote:
    url: str
    journal: bool
    synced: str = ""

    @classmethod
    def load(cls) -> Remote | None:
        if not os.path.exists(SYNC.state(REMOTE)):
            return None
        return home.load(cls, SYNC.state(REMOTE), "run `sync leave`, and join again")

    def save(self) -> None:
        home.save(self, SYNC.state(REMOTE))

    @property
    def carries(self) -> str:
        return "lessons, wiki pages, the journal and daily logs" if self.journal else "lessons and wiki pages"


def joined() -> Remote:
    remote = Remote.load()
    if not remote:
        raise memory.Refusal("this machine has no remote; `sync join URL` names a private git repository")
    return remote


def exchange(remote: Remote) -> Outcome:
    """The caller holds the lock."""
    outcome = Outcome()
    git.retrying(lambda: sync_exchange.run(SYNC.mirror(), remote.url, remote.journal, outcome))
    replace(remote, synced=memory.now()).save()
    return outcome


def drop_copies(outcome: Outcome) -> None:
    """After an erasure has arrived, as `forget --hard` does. The caller has let go of the lock."""
    failures = memory.maintain_skills(memory.find_project(memory.home())) if outcome.purged else []
    if failures:
        raise memory.Failure(f"a copy of what was erased may remain until this is mended, since {failures[0]}")


def report(remote: Remote, outcome: Outcome) -> Report:
    lines = [f"Synced with {remote.url}: {plural(outcome.sent, 'change')} sent, {outcome.received:,} received."]
    if outcome.erased:
        lines.append(f"Erased {plural(outcome.erased, 'lesson')} that you forgot elsewhere.")
    for path in outcome.conflicts:
        lines.append(f"Two machines changed the same lines; this one's version is kept as {path}")
    for path, why in outcome.held_back.items():
        lines.append(f"Not synced: {path}: {why}.")
    data = {name: value for name, value in asdict(outcome).items() if name != "purged"}
    return Report({"url": remote.url, **data}, "\n".join(lines))


def check_is_ours(url: str) -> None:
    """A slip of the hand must not put a person's memory into a pool or a project's repository."""
    branches, mirror = git.branches(url), SYNC.mirror()
    for branch in branches:
        if branch in (branches[0], BRANCH):
            names = mirror.files(mirror.fetch(url, branch))
            foreign = [name for name in names if not re.fullmatch(STARTER_FILE, name)]
            if foreign and MANIFEST not in names:
                remedy = "name a new, private repository"
                raise memory.Refusal(f"{url} holds other things, such as {foreign[0]!r}; {remedy}")


@verbs.add("now")
def _now(args: argparse.Namespace) -> Report:
    """Merge the remote's changes, and push this machine's."""
    joined()  # before the lock, which would make a home
    with SYNC.locked():
        remote = joined()
        outcome = exchange(remote)
    drop_copies(outcome)
    return report(remote, outcome)


@verbs.add(
    "join",
    option("url", "a private git repository: a new one, or the one that your other machines use", metavar="URL"),
    flag("--journal", "also carry the journal and the daily logs, which hold your conversations"),
    YES,
)
def _join(args: argparse.Namespace) -> Report:
    """Name the remote, and sync for the first time. This is the person's to decide."""
    remote = Remote(git.address(args.url), args.journal)
    exposed = f"your {remote.carries}, with what they quote from your sessions"
    memory.confirm(f"Anyone who can read {remote.url} will be able to read {exposed}. Go ahead?", args.yes)
    with SYNC.locked():
        current = Remote.load()
        if not current:
            SYNC.drop_mirror()  # a `leave` that was killed may have left part of one
        check_is_ours(remote.url)
        if not current or current.url != remote.url:
            base.discard()
        remote.save()
        outcome = exchange(remote)
    drop_copies(outcome)
    return report(remote, outcome)


@verbs.add("leave")
def _leave(args: argparse.Namespace) -> Report:
    """Stop syncing this machine. Its files and the remote's stay as they are."""
    was_joined = os.path.exists(SYNC.state(REMOTE))
    if os.path.isdir(SYNC.state()):
        with SYNC.locked():
            memory.remove_file(SYNC.state(REMOTE))
            home.remove_folder(SYNC.cache())
            home.remove_folder(SYNC.state())  # last, so that a `leave` that is killed can be run again
    if not was_joined:
        return Report({"left": False}, "This machine has no remote.")
    return Report({"left": True}, "This machine no longer syncs. Nothing was deleted, here or in the remote.")


@verbs.add("status")
def _status(args: argparse.Namespace) -> Report:
    """Show the remote, what is carried, and when it last was."""
    remote = Remote.load()
    if not remote:
        return Report({"url": None}, "This machine has no remote. `sync join URL` names one.")
    text = f"{remote.url} carries your {remote.carries}. Last synced: {remote.synced or 'never'}."
    return Report({**asdict(remote), "synced": remote.synced or None}, text)


@verbs.add("maintain")
def _maintain(args: argparse.Namespace) -> Report:
    """Sync, unless `sync.auto` is off. The worker runs this every hour, and `forget --hard` at once."""
    if not Remote.load() or not memory.setting("sync.auto"):
        return Report({"synced": False}, "")
    with SYNC.locked():
        outcome = exchange(joined())
    for path in outcome.conflicts:
        memory.notify(f"sync {memory.sha256(path)[:12]}", f"Two machines changed the same lines. One version is {path}")
    held_back = f"{plural(len(outcome.held_back), 'file')} could not be synced; `sync` says why."
    memory.notify("sync held", held_back if outcome.held_back else "")
    drop_copies(outcome)
    return Report({"synced": True}, "")


if __name__ == "__main__":
    verbs.main()
