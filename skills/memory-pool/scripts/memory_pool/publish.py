"""Sending: the commits that publish, co-sign and retract, and the branches and pull requests that carry them."""

from __future__ import annotations

import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import memory
from memory_pool import drafting, git, scrub, shelf
from memory_pool import format as pool_format
from memory_pool.format import Learning, Signer
from memory_pool.home import POOL
from memory_pool.pull import Membership, Pool

SUMMARIES = {
    "learn": "Adds a signed lesson. Its author has approved this exact text.",
    "corroborate": "Adds a signature to a lesson. Its text is unchanged.",
    "retract": "Takes a signature back, with its signer's signed retraction.",
}


@dataclass(frozen=True)
class Change:
    """One commit. `action` is one of the keys of SUMMARIES."""

    action: str
    id: str
    files: dict[str, str | None]

    @property
    def subject(self) -> str:
        return f"{self.action}: {self.id}"


class Sent(NamedTuple):
    branch: str
    outcome: str  # for the person


class Hosted(NamedTuple):
    """A repository with an address of the kind that GitHub has."""

    host: str
    owner: str
    name: str


def publish(membership: Membership, learning: Learning, me: Signer, direct: bool) -> Sent:
    sent = _send(membership, lambda pool: _signing(pool, learning, me), me, direct)
    return sent or Sent(membership.branch, "The pool has your signature on it already.")


def retract(membership: Membership, learning_id: str, me: Signer, direct: bool) -> list[str]:
    """Take back the person's signature, and any branch that still proposes it. Lists what there was to do."""
    outcomes = []
    target = membership.fork or membership.url
    proposals = {_branch(action, learning_id, me) for action in ("learn", "corroborate")}
    for branch in sorted(proposals.intersection(git.branches(target))):
        POOL.mirror().push(target, "", branch)
        outcomes.append(f"Deleted the branch {branch}.")
    if sent := _send(membership, lambda pool: _retraction(pool, learning_id, me), me, direct):
        outcomes.append(sent.outcome)
    return outcomes


def hosted(url: str) -> Hosted | None:
    found = re.fullmatch(r"(?:(?:https?|ssh)://)?(?:[\w.-]+@)?(\w[\w.-]+)(?::\d+)?[:/]([\w.-]+)/([\w.-]+)/?", url)
    return Hosted(found[1], found[2], found[3].removesuffix(".git")) if found else None


def _signing(pool: Pool, learning: Learning, me: Signer) -> Change | None:
    """The change that adds the person's signature, unless it is there."""
    if pool.is_retracted(learning.id, me.key):
        raise memory.Refusal("you have retracted this text, and that is final; queue the lesson in other words")
    if learning.path in pool.files:
        learning = pool.learning(learning.path)  # a co-signature covers the file's own origin and parents
    elif reason := drafting.why_unfit(learning.content, scrub.private_names()):
        raise memory.Refusal(f"{reason}; reword it with `pool queue --add`")
    mine = pool_format.identity(me.key, me.account)
    if any(each.key == me.key or pool_format.identity(each.key, each.account) == mine for each in learning.signatures):
        return None
    if len(learning.signatures) >= pool_format.MAX_SIGNATURES:
        raise memory.Refusal(f"it has {pool_format.MAX_SIGNATURES} signatures, and no reader looks at more")
    text = pool_format.render(learning.signed_by(me))
    pool_format.check_as_gate(learning.path, text)
    return Change("corroborate" if learning.signatures else "learn", learning.id, {learning.path: text})


def _retraction(pool: Pool, learning_id: str, me: Signer) -> Change | None:
    """The change that takes the person's signature away, if it is there."""
    path = next((path for path, verdict in pool.verdicts.items() if verdict.id == learning_id), None)
    if not path or me.key not in pool.signers(path):
        return None
    remaining = pool.learning(path).keeping(pool.signers(path).keys() - {me.key})
    files = {
        path: pool_format.render(remaining) if remaining.signatures else None,
        pool_format.retraction_path(learning_id, me.key): pool_format.render_retraction(learning_id, me),
    }
    return Change("retract", learning_id, files)


def _branch(action: str, learning_id: str, me: Signer) -> str:
    """The key is in the name, so that two people's proposals never overwrite each other."""
    return f"{action}/{pool_format.file_stem(learning_id)[:40]}-{memory.sha256(me.key)[:8]}"


def _send(membership: Membership, plan: Callable[[Pool], Change | None], me: Signer, direct: bool) -> Sent | None:
    """Commit what `plan` asks for on top of the pool as it is now, and push it."""

    def attempt() -> Sent | None:
        pool = Pool.fetch(membership)
        change = plan(pool)
        if not change:
            return None
        commit = pool.mirror.commit(pool.commit, change.subject, change.files)
        if direct:
            pool.mirror.push(membership.url, commit, membership.branch)
            return Sent(membership.branch, f"Pushed to {membership.branch}.")
        branch = _branch(change.action, change.id, me)
        _push_proposal(pool, commit, branch)
        return Sent(branch, _request_merge(membership, branch, change))

    sent = git.retrying(attempt)
    if direct:
        shelf.sync(membership)
    return sent


def _push_proposal(pool: Pool, commit: str, branch: str) -> None:
    """Replaces an earlier push of the same proposal, so that sending again never makes a second one."""
    membership = pool.membership
    try:
        pool.mirror.push(membership.fork or membership.url, commit, branch, force=True)
    except memory.Failure as failure:
        if membership.fork or isinstance(failure, git.Overtaken):
            raise
        raise memory.Failure(f"{failure}; if you may not write there, `pool join` it again with --fork URL") from None


def _request_merge(membership: Membership, branch: str, change: Change) -> str:
    """Open a pull request where `gh` can. Returns what to tell the person."""
    repository, fork = hosted(membership.url), hosted(membership.fork)
    if not repository or not _is_logged_in(repository.host):
        return (
            f"Pushed the branch {branch} to {membership.fork or membership.url}."
            f" Open a pull request from it into {membership.branch}, or ask a maintainer to merge it."
        )
    head = f"{fork.owner}:{branch}" if fork else branch
    places = ["--repo", "/".join(repository), "--base", membership.branch, "--head", head]
    status, said = _gh("pr", "create", *places, "--title", change.subject, "--body", SUMMARIES[change.action])
    if status and "already exists" not in said:
        raise memory.Failure(f"the branch {branch} is pushed, but gh opened no pull request: {memory.clip(said, 200)}")
    link = re.search(r"https?://\S+", said)
    return f"Pull request: {link[0] if link else branch}"


def _is_logged_in(host: str) -> bool:
    if not shutil.which("gh"):
        return False
    status, _ = _gh("auth", "status", "--hostname", host)
    return status == 0


def _gh(*arguments: str) -> tuple[int, str]:
    """Its exit status, and all that it printed."""
    ran = memory.run_program(["gh", *arguments], cwd=POOL.state(), env={"GH_PROMPT_DISABLED": "1"})
    return ran.status, memory.one_line(f"{ran.out} {ran.err}")
