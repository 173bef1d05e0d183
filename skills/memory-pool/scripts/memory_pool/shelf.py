"""Recall's folder of pool lessons, kept equal to what enough signers stand behind.

A lesson's file is named by all that it depends on, its id and its count of signers. So the folder's listing tells what
is left to do, and a sync may be killed anywhere.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import memory
from memory_pool import format as pool_format
from memory_pool import home
from memory_pool.format import MAX_CORROBORATION
from memory_pool.home import POOL, REMOTE
from memory_pool.pull import Membership, Pool


@dataclass(frozen=True)
class Outcome:
    url: str
    lessons: int
    checked: int
    added: int
    removed: int
    uncorroborated: int
    refused: dict[str, str]  # why, by path


def sync(membership: Membership) -> Outcome:
    least, trusted = _min_corroboration(), _trusted_keys()
    pool = Pool.fetch(membership)
    accepted = [path for path, verdict in pool.verdicts.items() if verdict.id]
    counts = {path: corroboration(pool.signers(path), trusted) for path in accepted}
    enough = {path: count for path, count in counts.items() if count >= least}
    before = lessons()
    _shelve(pool, enough)
    after = lessons()
    replace(membership, synced=memory.now()).save()
    return Outcome(
        url=membership.url,
        lessons=len(after),
        checked=len(pool.newly_judged),
        added=len(after - before),
        removed=len(before - after),
        uncorroborated=len(counts) - len(enough),
        refused={path: verdict.problem for path, verdict in sorted(pool.verdicts.items()) if verdict.problem},
    )


def leave() -> None:
    """The key and the queue stay: without them nothing could be retracted later."""
    memory.remove_file(POOL.state(REMOTE))
    home.remove_folder(memory.pool_folder())
    home.remove_folder(POOL.cache())


def lessons() -> set[str]:
    """What is on the shelf, whatever its count of signers."""
    return {name.partition("-")[0] for name in _names()}


def corroboration(accounts: Mapping[str, str], trusted: Collection[str]) -> int:
    """How many distinct people some keys stand for. If any keys are trusted, only those count."""
    people = {pool_format.identity(key, account) for key, account in accounts.items() if key in trusted or not trusted}
    return min(len(people), MAX_CORROBORATION)


def _trusted_keys() -> set[str]:
    keys = set(memory.setting("pool.trusted_keys"))
    if any(len(pool_format.from_base64(key)) != pool_format.KEY_BYTES for key in keys):
        raise memory.Refusal("pool.trusted_keys must list whole public keys, as `pool status` prints them")
    return keys


def _min_corroboration() -> int:
    least: int = memory.setting("pool.min_corroboration")
    if not 1 <= least <= MAX_CORROBORATION:
        raise memory.Refusal(f"pool.min_corroboration must be from 1 to {MAX_CORROBORATION}")
    return least


def _names() -> set[str]:
    return {os.path.basename(path) for path in memory.list_folder(memory.pool_folder(), ".md")}


def _shelve(pool: Pool, counts: Mapping[str, int]) -> None:
    # Two files can give one lesson, such as under two hash functions. The better corroborated stands for both.
    best = {pool.verdicts[path].lesson_id: path for path in sorted(counts, key=lambda path: (counts[path], path))}
    wanted = {path: f"{pool.verdicts[path].id[-32:]}-{counts[path]}.md" for path in best.values()}
    folder = memory.pool_folder()
    present = _names()
    forgotten = memory.forgotten_ids()
    gone = present.difference(wanted.values())
    new = [path for lesson_id, path in best.items() if wanted[path] not in present and lesson_id not in forgotten]
    for name in gone:
        memory.remove_file(os.path.join(folder, name))
        memory.remove_file(os.path.join(folder, name + memory.RETRACTED))
    for path, text in pool.texts(new):
        lesson = pool_format.as_lesson(pool_format.parse(text), counts[path])
        memory.write_file(os.path.join(folder, wanted[path]), memory.render_lesson(lesson), durable=False)
    if new or gone:
        memory.Store(memory.find_project()).refresh()  # here, so that no hook has to
