"""Receiving: fetch the pool, judge each file once, and keep recall's folder equal to what has been accepted."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import pool_format
from pool_format import Learning, Signature
from pool_git import Blob, Mirror

import memory

FORMAT = 1  # of the files in the skill's home
MAX_FILES = 100_000
SAVE_EVERY = 2000  # verdicts; a first sync that is killed loses no more than these
NEAR = 0.6  # the share of their terms that two lessons have in common when one is offered for the other


def state_path(*parts: str) -> str:
    return os.path.join(memory.skill_home("pool"), *parts)


def read_versioned(path: str) -> dict[str, Any]:
    fields = memory.read_json(path)
    if fields.pop("format", FORMAT) != FORMAT:
        raise memory.Refusal(f"{path} was written by a newer memory.py; upgrade this one")
    return fields


@dataclass(frozen=True)
class Membership:
    url: str
    branch: str
    fork: str = ""  # where branches are pushed, for someone who may not write to the pool
    commit: str = ""
    synced: str = ""

    @classmethod
    def load(cls) -> Membership | None:
        fields = read_versioned(state_path("joined.json"))
        try:
            return cls(**fields) if fields else None
        except TypeError:
            raise memory.Refusal(f"{state_path('joined.json')} is damaged; run `pool leave`, and join again") from None

    def save(self) -> None:
        memory.write_json(state_path("joined.json"), {"format": FORMAT, **asdict(self)})


class Verdict(NamedTuple):
    """What the checks found in one version of a file. It holds no text, and does not depend on the settings."""

    blob: str
    problem: str = ""
    id: str = ""
    lesson_id: str = ""
    signers: Any = ()  # each valid signature's key and account


@contextmanager
def locked() -> Iterator[None]:
    memory.prepare_home()
    with memory.lock(memory.home("locks", "pool")):
        yield


@contextmanager
def joined() -> Iterator[Pool]:
    if not (membership := Membership.load()):
        raise memory.Refusal("no pool is joined; `pool join URL` joins one")
    with locked():
        yield Pool(Membership.load() or membership)


def leave() -> None:
    """The key and the queue stay: without them nothing could be retracted later."""
    with locked():
        memory.remove_file(state_path("joined.json"))
        for folder in (memory.pool_folder(), memory.home("cache", "pool")):
            with suppress(FileNotFoundError):
                shutil.rmtree(folder)


def trusted_keys() -> set[str]:
    keys = set(memory.setting("pool.trusted_keys"))
    if any(len(pool_format.from_base64(key)) != 32 for key in keys):
        raise memory.Refusal("pool.trusted_keys must list whole public keys, as `pool status` prints them")
    return keys


def least_corroboration() -> int:
    least: int = memory.setting("pool.min_corroboration")
    if not 1 <= least <= pool_format.MAX_CORROBORATION:
        raise memory.Refusal(f"pool.min_corroboration must be from 1 to {pool_format.MAX_CORROBORATION}")
    return least


def judge(path: str, blob: Blob, text: str) -> Verdict:
    try:
        if path.startswith("retractions/"):
            pool_format.check_retraction(path, text)
            return Verdict(blob.id)
        learning = pool_format.accepted(path, text)
        signers = [(signature.key, signature.account) for signature in learning.signatures]
        return Verdict(blob.id, "", learning.id, pool_format.as_lesson(learning).id, signers)
    except memory.Refusal as refusal:
        return Verdict(blob.id, str(refusal))


def _rules() -> str:
    """Changes with the code that judges, so that an upgrade judges everything again."""
    sources = (Path(__file__).with_name(f"pool_{name}.py") for name in ("ed25519", "format", "scrub", "pull"))
    return memory.sha256(Path(memory.__file__).read_bytes() + b"".join(path.read_bytes() for path in sources))


class Pool:
    """The joined pool, as it was at the last fetch."""

    def __init__(self, membership: Membership) -> None:
        self.membership = membership
        self.mirror = Mirror(memory.home("cache", "pool", "mirror.git"))
        self.checked = 0  # files that had no verdict yet

    def fetch(self) -> None:
        url, branch = self.membership.url, self.membership.branch
        if not (commit := self.mirror.fetch(url, branch)):
            raise memory.Failure(f"{url} has no branch {branch}; `pool join` it again, with --branch if need be")
        self.membership = replace(self.membership, commit=commit, synced=memory.now())
        for stale in ("files", "verdicts", "learnings"):
            vars(self).pop(stale, None)

    @cached_property
    def files(self) -> dict[str, Blob]:
        try:
            found = self.mirror.files(self.membership.commit)
        except memory.Failure:  # the cache was deleted
            self.fetch()
            found = self.mirror.files(self.membership.commit)
        if len(found) > MAX_FILES:
            raise memory.Refusal(f"{self.membership.url} has more than the limit of {MAX_FILES:,} files")
        kinds = (("learnings", ".md"), ("retractions", ".json"))
        return {
            path: blob for path, blob in found.items() if (path.partition("/")[0], path[path.rfind(".") :]) in kinds
        }

    @cached_property
    def verdicts(self) -> dict[str, Verdict]:
        cache, rules, saved = memory.home("cache", "pool", "verdicts"), _rules(), {}
        with suppress(OSError, ValueError, KeyError, TypeError):
            saved = {path: Verdict(*row) for path, row in json.loads(Path(cache).read_bytes())[rules].items()}
        verdicts = {path: saved[path] for path, blob in self.files.items() if saved.get(path, ("",))[0] == blob.id}
        for path, blob in self.files.items():
            if blob.size > pool_format.MAX_FILE_BYTES:
                verdicts[path] = Verdict(blob.id, f"it is larger than {pool_format.MAX_FILE_BYTES:,} bytes")
        fresh = [path for path in self.files if path not in verdicts]
        if len(fresh) > SAVE_EVERY:
            memory.say(f"Verifying {len(fresh):,} files. Later syncs verify only what has changed.")
        for batch in memory.batches(fresh, SAVE_EVERY):
            for path, text in zip(batch, self.mirror.read(self.files[path] for path in batch)):
                verdicts[path] = judge(path, self.files[path], text)
            memory.write_file(cache, json.dumps({rules: verdicts}), durable=False)
        self.checked += len(fresh)
        return verdicts

    def is_retracted(self, learning_id: str, key: str) -> bool:
        verdict = self.verdicts.get(pool_format.retraction_path(learning_id, key))
        return bool(verdict and not verdict.problem)

    def signers(self, verdict: Verdict) -> list[Signature]:
        """Those who stand behind a file today."""
        return [
            Signature(key, "", account) for key, account in verdict.signers if not self.is_retracted(verdict.id, key)
        ]

    def learning(self, path: str) -> Learning:
        """An accepted file, with the signatures that count."""
        if problem := self.verdicts[path].problem:
            raise memory.Failure(f"the pool's {path} is refused, since {problem}; its maintainers must remove it")
        learning = pool_format.parse(self.mirror.text(self.files[path]))
        keys = {signature.key for signature in self.signers(self.verdicts[path])}
        return replace(learning, signatures=tuple(each for each in learning.signatures if each.key in keys))

    def paths_starting(self, digits: str) -> list[str]:
        """Files by the start of their id, or of the id that recall shows for them."""
        return [
            path
            for path, verdict in self.verdicts.items()
            if verdict.id
            and any(known.partition(":")[2].startswith(digits) for known in (verdict.id, verdict.lesson_id))
        ]

    @cached_property
    def learnings(self) -> list[Learning]:
        """Every learning that somebody stands behind, even those with too few signers for recall."""
        paths = [path for path, verdict in self.verdicts.items() if self.signers(verdict)]
        return list(map(pool_format.parse, self.mirror.read(self.files[path] for path in paths)))

    def twin(self, learning: Learning) -> Learning | None:
        """The pool's nearest learning, if it says much the same in other words."""
        if learning.path in self.files:
            return None
        scored = [(nearness(learning, other), other) for other in self.learnings]
        score, nearest = max(scored, key=lambda pair: pair[0], default=(0, None))
        return nearest if score >= NEAR else None

    def sync(self) -> dict[str, Any]:
        least, trusted = least_corroboration(), trusted_keys()
        self.fetch()
        counts = {
            path: pool_format.corroboration(self.signers(verdict), trusted)
            for path, verdict in self.verdicts.items()
            if verdict.id
        }
        # Two files can give one lesson, such as under two hash functions. The better corroborated stands for both.
        best = {self.verdicts[path].lesson_id: path for path in sorted(counts, key=lambda path: (counts[path], path))}
        added, removed = self._shelve({path: counts[path] for path in best.values() if counts[path] >= least})
        self.membership.save()
        return {
            "url": self.membership.url,
            "lessons": len(memory.list_folder(memory.pool_folder(), ".md")),
            "checked": self.checked,
            "added": added,
            "removed": removed,
            "uncorroborated": sum(count < least for count in counts.values()),
            "refused": {path: verdict.problem for path, verdict in self.verdicts.items() if verdict.problem},
        }

    def _shelve(self, counts: Mapping[str, int]) -> tuple[int, int]:
        """A lesson's file is named by all that it depends on, so the folder's listing tells what is left to do."""
        folder, forgotten = memory.pool_folder(), memory.forgotten_ids()
        wanted = {f"{self.verdicts[path].id[-32:]}-{count}.md": path for path, count in counts.items()}
        present = set(map(os.path.basename, memory.list_folder(folder, ".md")))
        gone = present - wanted.keys()
        new = {
            name: path
            for name, path in wanted.items()
            if name not in present and self.verdicts[path].lesson_id not in forgotten
        }
        for name in gone:
            memory.remove_file(os.path.join(folder, name))
            memory.remove_file(os.path.join(folder, name + memory.RETRACTED))
        for (name, path), text in zip(new.items(), self.mirror.read(self.files[path] for path in new.values())):
            lesson = pool_format.as_lesson(pool_format.parse(text), counts[path])
            memory.write_file(os.path.join(folder, name), memory.render_lesson(lesson), durable=False)
        if new or gone:  # here, so that no hook has to
            memory.Store(memory.find_project()).refresh()
        before, after = ({name.partition("-")[0] for name in names} for names in (gone, new))
        return len(after - before), len(before - after)


def nearness(one: Learning, other: Learning) -> float:
    bodies = memory.similarity(one.field("body"), other.field("body"))
    return max(bodies, memory.similarity(*(f"{each.field('title')} {each.field('body')}" for each in (one, other))))
