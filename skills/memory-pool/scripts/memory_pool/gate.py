"""The gate: what a pool's CI checks in a checkout before a change is merged."""

from __future__ import annotations

import os
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import memory
from memory_pool import format as pool_format
from memory_pool import git
from memory_pool.format import Learning, Signature

FOLDERS = ("learnings", "retractions")
IGNORED = (".gitkeep", ".DS_Store")
MIN_ACCOUNT_DAYS = 30  # makes a crowd of fresh accounts slow to raise, at the price of a wait for real newcomers


@dataclass(frozen=True)
class Result:
    checked: int
    refused: dict[str, str]  # why, by path


@dataclass(frozen=True)
class Gate:
    """With `base`, only what differs from that commit is checked, and also how it differs."""

    root: Path
    base: str = ""
    author: str = ""
    author_since: str = ""
    allow_removal: bool = False

    def run(self) -> Result:
        present = set(self._files())
        if self.base:
            before = self._files_at_base()
            paths = self._changed(present, before)
        elif any(os.path.lexists(self.root / name) for name in FOLDERS):
            before, paths = set(), present
        else:
            raise memory.Refusal(f"{self.root} has no learnings folder; name a checkout of a pool")
        refused = {}
        for path in sorted(paths):
            try:
                self._check(path, existed=path in before, exists=path in present)
            except memory.Refusal as refusal:
                refused[path] = str(refusal)
        return Result(len(paths), refused)

    def _files(self) -> Iterator[str]:
        """Links are listed, so that they can be refused, and never followed."""
        for top in FOLDERS:
            if (self.root / top).is_symlink():
                yield top
                continue
            for parent, folders, names in os.walk(self.root / top):
                links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
                for name in {*names, *links}.difference(IGNORED):
                    yield Path(parent, name).relative_to(self.root).as_posix()

    def _git(self, *arguments: str) -> str:
        return git.run_git("-C", str(self.root), *arguments, about=f"cannot compare with {self.base}")

    def _files_at_base(self) -> set[str]:
        if self.base.startswith("-"):
            raise memory.Refusal("--base must name a commit")
        listing = self._git("ls-tree", "-r", "-z", "--name-only", self.base, "--", *FOLDERS)
        return {path for path in listing.split("\0") if path.endswith((".md", ".json"))}

    def _changed(self, present: set[str], before: set[str]) -> set[str]:
        """A new retraction counts as a change to its lesson, from which the signature must go."""
        listing = self._git("diff", "-z", "--name-only", "--relative", "--no-renames", self.base, "--", *FOLDERS)
        changed = (present ^ before) | present.intersection(listing.split("\0"))
        retracted = {Path(path).name.partition(".")[0] for path in changed if pool_format.is_retraction(path)}
        return changed | {path for path in present if Path(path).stem in retracted}

    def _read(self, path: str) -> str:
        """Only UTF-8, as readers take it: saving a file in another encoding would remove it for all of them."""
        file = self.root / path
        if file.is_symlink() or not file.is_file() or not memory.inside(str(file), str(self.root)):
            raise memory.Refusal("it is not a plain file")
        pool_format.check_size(file.stat().st_size)
        try:
            return file.read_bytes().decode()
        except UnicodeDecodeError:
            raise memory.Refusal("it is not saved as UTF-8") from None

    def _check(self, path: str, existed: bool, exists: bool) -> None:
        if pool_format.is_retraction(path):
            if not exists:
                raise memory.Refusal("a retraction may not be deleted")
            pool_format.check_retraction(path, self._read(path))
            return
        signatures = self._signatures_now(path) if exists else set()
        old = self._learning_at_base(path) if existed else None
        if old and (exists or not self.allow_removal):
            self._check_nobody_is_lost(old, signatures)
        added = signatures.difference(old.signatures) if old else signatures
        if self.author and added:
            self._check_author(added)

    def _signatures_now(self, path: str) -> set[Signature]:
        learning = pool_format.check_as_gate(path, self._read(path))
        if any(self._is_retracted(learning.id, signature.key) for signature in learning.signatures):
            raise memory.Refusal("it has a signature that its signer has retracted")
        return set(learning.signatures)

    def _learning_at_base(self, path: str) -> Learning | None:
        """None for a file that no reader accepted, and that therefore has no signers to lose."""
        try:
            return pool_format.check_as_reader(path, self._git("show", f"{self.base}:./{path}"))
        except memory.Refusal:
            return None

    def _is_retracted(self, learning_id: str, key: str) -> bool:
        path = pool_format.retraction_path(learning_id, key)
        try:
            pool_format.check_retraction(path, self._read(path))
        except memory.Refusal:
            return False
        return True

    def _check_nobody_is_lost(self, old: Learning, signatures: Collection[Signature]) -> None:
        for signature in old.signatures:
            if signature not in signatures and not self._is_retracted(old.id, signature.key):
                raise memory.Refusal(f"it loses the signer {signature.key[:12]}…, who has not retracted")

    def _check_author(self, added: Collection[Signature]) -> None:
        """This is where a signature's account becomes more than a claim."""
        if [signature.account.lower() for signature in added] != [self.author.lower()]:
            remedy = f"set pool.github_user to {self.author}"
            raise memory.Refusal(f"a change may add one signature, bound to its author; {remedy}")
        if self.author_since > memory.now(time.time() - MIN_ACCOUNT_DAYS * memory.DAY):
            raise memory.Refusal(f"the account {self.author} is less than {MIN_ACCOUNT_DAYS} days old")
