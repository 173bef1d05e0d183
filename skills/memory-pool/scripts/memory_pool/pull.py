"""Receiving: the pool that is joined, and what its files say once each has been judged."""

from __future__ import annotations

import json
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import memory
from memory_pool import format as pool_format
from memory_pool import home
from memory_pool.format import Content, Learning
from memory_pool.git import Blob, Mirror
from memory_pool.home import POOL, REMOTE

MAX_FILES = 100_000  # a first sync of this many takes about a quarter of an hour
SAVE_EVERY = 2000  # verdicts; a first sync that is killed loses no more than these
NEAR = 0.6  # the share of terms in common at which one lesson is offered for another; less would offer unrelated ones


@dataclass(frozen=True)
class Membership:
    url: str
    branch: str
    fork: str = ""  # where branches are pushed, for someone who may not write to the pool
    synced: str = ""

    @classmethod
    def load(cls) -> Membership | None:
        if not os.path.exists(POOL.state(REMOTE)):
            return None
        return home.load(cls, POOL.state(REMOTE), "run `pool leave`, and join again")

    def save(self) -> None:
        home.save(self, POOL.state(REMOTE))


@contextmanager
def joined() -> Iterator[Membership]:
    """Hold the pool's lock. Someone who has joined no pool is refused, with nothing written."""
    if Membership.load():
        with POOL.locked():
            if membership := Membership.load():  # again, since `leave` may have held the lock
                yield membership
                return
    raise memory.Refusal("no pool is joined; `pool join URL` joins one")


class Verdict(NamedTuple):
    """What the checks found in one version of a file. It holds no text, and does not depend on the settings."""

    blob: str
    problem: str = ""
    id: str = ""  # of an accepted learning
    lesson_id: str = ""  # the id that recall shows for it
    accounts: Mapping[str, str] = {}  # of its valid signatures, by key


def judge(path: str, blob: Blob, text: str) -> Verdict:
    try:
        pool_format.check_size(blob.size)
        if pool_format.is_retraction(path):
            pool_format.check_retraction(path, text)
            return Verdict(blob.id)
        learning = pool_format.check_as_reader(path, text)
        accounts = {signature.key: signature.account for signature in learning.signatures}
        return Verdict(blob.id, "", learning.id, pool_format.as_lesson(learning).id, accounts)
    except memory.Refusal as refusal:
        return Verdict(blob.id, str(refusal))


def nearness(one: Content, other: Content) -> float:
    bodies = memory.similarity(one.body, other.body)
    return max(bodies, memory.similarity(f"{one.title} {one.body}", f"{other.title} {other.body}"))


class Pool:
    """The pool at one commit."""

    def __init__(self, membership: Membership, mirror: Mirror, commit: str) -> None:
        self.membership, self.mirror, self.commit = membership, mirror, commit
        found = mirror.files(commit)
        if len(found) > MAX_FILES:
            raise memory.Refusal(f"{membership.url} has more than the limit of {MAX_FILES:,} files")
        self.files = {path: blob for path, blob in found.items() if _is_pool_file(path)}
        self.verdicts = _saved_verdicts(self.files)
        self.newly_judged = [path for path in self.files if path not in self.verdicts]
        self._judge(self.newly_judged)

    @classmethod
    def fetch(cls, membership: Membership) -> Pool:
        mirror = POOL.mirror()
        commit = mirror.fetch(membership.url, membership.branch)
        if not commit:
            remedy = "`pool join` it again, with --branch if need be"
            raise memory.Failure(f"{membership.url} has no branch {membership.branch}; {remedy}")
        return cls(membership, mirror, commit)

    @classmethod
    def last_fetched(cls, membership: Membership) -> Pool:
        """Needs no network, unless the cache has been deleted."""
        mirror = POOL.mirror()
        commit = mirror.last_fetched()
        return cls(membership, mirror, commit) if commit else cls.fetch(membership)

    def _judge(self, paths: list[str]) -> None:
        if len(paths) > SAVE_EVERY:
            memory.say(f"Verifying {len(paths):,} files. Later syncs verify only what has changed.")
        readable = [path for path in paths if self.files[path].size <= pool_format.MAX_FILE_BYTES]
        for path in set(paths).difference(readable):
            self.verdicts[path] = judge(path, self.files[path], "")
        for done, (path, text) in enumerate(self.texts(readable), 1):
            self.verdicts[path] = judge(path, self.files[path], text)
            if done % SAVE_EVERY == 0:
                _save_verdicts(self.verdicts)
        if paths:
            _save_verdicts(self.verdicts)

    def texts(self, paths: Collection[str]) -> Iterator[tuple[str, str]]:
        """Each path with its file's text."""
        return zip(paths, self.mirror.read(self.files[path] for path in paths))

    def is_retracted(self, learning_id: str, key: str) -> bool:
        verdict = self.verdicts.get(pool_format.retraction_path(learning_id, key))
        return verdict is not None and not verdict.problem

    def signers(self, path: str) -> dict[str, str]:
        """The accounts, by key, of those who stand behind a file today."""
        verdict = self.verdicts[path]
        return {key: account for key, account in verdict.accounts.items() if not self.is_retracted(verdict.id, key)}

    def learning(self, path: str) -> Learning:
        """An accepted file, with the signatures that count."""
        if problem := self.verdicts[path].problem:
            raise memory.Failure(f"the pool's {path} is refused, since {problem}; its maintainers must remove it")
        return pool_format.parse(self.mirror.text(self.files[path])).keeping(self.signers(path))

    def paths_by_id(self, digits: str) -> dict[str, str]:
        """The accepted files whose id, or the id that recall shows for them, starts with some digits."""
        found = {}
        for path, verdict in self.verdicts.items():
            if any(known.partition(":")[2].startswith(digits) for known in (verdict.id, verdict.lesson_id)):
                found[verdict.id] = path
        return found

    @cached_property
    def learnings(self) -> list[Learning]:
        """Every learning that somebody stands behind, even those with too few signers for recall."""
        paths = [path for path in self.verdicts if self.signers(path)]
        return [pool_format.parse(text) for _, text in self.texts(paths)]

    def similar(self, learning: Learning) -> Learning | None:
        """The pool's nearest learning, if it says much the same in other words."""
        if learning.path in self.files or not self.learnings:
            return None
        nearest = max(self.learnings, key=lambda other: nearness(learning.content, other.content))
        return nearest if nearness(learning.content, nearest.content) >= NEAR else None


def _is_pool_file(path: str) -> bool:
    if pool_format.is_retraction(path):
        return path.endswith(".json")
    return path.startswith("learnings/") and path.endswith(".md")


def _rules() -> str:
    """Changes with the code that judges, so that an upgrade judges everything again."""
    sources = [Path(memory.__file__), *sorted(Path(__file__).parent.glob("*.py"))]
    return memory.sha256(b"".join(path.read_bytes() for path in sources))


def _saved_verdicts(files: Mapping[str, Blob]) -> dict[str, Verdict]:
    """The verdicts that these rules have given on these very versions of the files."""
    try:
        rows = json.loads(Path(POOL.cache("verdicts")).read_bytes())[_rules()]
        saved = {path: Verdict(*row) for path, row in rows.items()}
    except (OSError, ValueError, KeyError, TypeError):
        return {}
    return {path: verdict for path, verdict in saved.items() if path in files and files[path].id == verdict.blob}


def _save_verdicts(verdicts: Mapping[str, Verdict]) -> None:
    memory.write_file(POOL.cache("verdicts"), json.dumps({_rules(): verdicts}), durable=False)
