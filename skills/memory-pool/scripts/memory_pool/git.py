"""A remote repository, seen through a bare mirror. `pool` and `sync` both use it.

Nothing is ever checked out, so no name, link, attribute or hook in a remote can reach this machine's files.
"""

from __future__ import annotations

import hashlib
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

import memory

T = TypeVar("T")

TIMEOUT = 300  # seconds for one git command: enough for a first fetch of a large pool
READ_BYTES = 8_000_000  # of files in one call to git: more saves calls, and costs memory
ATTEMPTS = 4  # at a push that others keep overtaking; each costs a fetch
STALE_LOCK_SECONDS = 60  # git holds a branch's lock for an instant, so one this old has outlived its git
COMMITTER = "memory.py <memory@invalid>"  # not the person's name and address, which they have not approved for sending
# The core gives a program no terminal. These close git's and ssh's other ways to ask for a password, and drop what
# would point git at another repository when we are run from one of its hooks. An empty value unsets a variable.
ENVIRONMENT = {
    "GIT_TERMINAL_PROMPT": "0",
    "GCM_INTERACTIVE": "never",
    "SSH_ASKPASS_REQUIRE": "never",
    "LC_ALL": "C",
    **dict.fromkeys(("GIT_ASKPASS", "SSH_ASKPASS", "GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"), ""),
    **dict.fromkeys(("GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_NAMESPACE"), ""),
}
OPTIONS = ("core.askPass=", "credential.interactive=false", "protocol.ext.allow=never", "gc.autoDetach=false")


class Overtaken(memory.Failure):
    """Somebody else pushed first."""


class Blob(NamedTuple):
    """A file in a commit."""

    id: str
    size: int = 0


def blob_id(text: str) -> str:
    """The id that git gives a file with this text."""
    data = text.encode()
    return hashlib.sha1(b"blob %d\0%s" % (len(data), data), usedforsecurity=False).hexdigest()


def address(given: str) -> str:
    """A git URL as it is, or a path made absolute."""
    url = given.strip()
    if not url or url.startswith("-") or not url.isprintable() or re.match(r"[\w+.-]+::", url):
        raise memory.Refusal("that is not a git URL or a path")
    if memory.scrub(url) != url:
        raise memory.Refusal("the URL holds a password or token; use an ssh key or a git credential helper instead")
    names_a_host = re.match(r"[^/\\]{2,}:", url)  # one letter before the colon is a Windows drive
    return url if names_a_host else os.path.abspath(os.path.expanduser(url))


def run_git(*arguments: str, stdin: str = "", about: str = "git failed") -> str:
    """What git prints. A failure opens with `about`, and gives git's own reason."""
    options = [word for option in OPTIONS for word in ("-c", option)]
    ran = memory.run_program(["git", *options, *arguments], stdin=stdin, env=ENVIRONMENT, timeout=TIMEOUT)
    if not ran.status:
        return ran.out
    message = f"{about}: {_reason(ran.err) or f'exit {ran.status}'}"
    if re.search(r"terminal prompts disabled|Permission denied \(|Authentication failed|Host key verif", ran.err):
        message += "; git is never asked for a password here, so set up an ssh agent or a credential helper"
    if re.search(r"fetch first|non-fast-forward|cannot lock ref|failed to update ref", ran.err):
        raise Overtaken(message)
    raise memory.Failure(message)


def _reason(stderr: str) -> str:
    """Git's first two lines, without their labels."""
    lines = [memory.one_line(line) for line in stderr.splitlines() if not line.startswith(("hint:", "To "))]
    plain = [re.sub(r"^(?:fatal: |remote: |error: )+|\.$", "", line) for line in lines if line]
    return memory.clip("; ".join(plain[:2]), 300)


def retrying(attempt: Callable[[], T]) -> T:
    """Run something that fetches and then pushes, again if its push is overtaken."""
    for _ in range(ATTEMPTS - 1):
        with suppress(Overtaken):
            return attempt()
    return attempt()


def branches(url: str) -> list[str]:
    """A remote's branches, its default one first."""
    listing = run_git("ls-remote", "--symref", "--", url, "HEAD", "refs/heads/*", about=f"cannot reach {url}")
    names = re.findall(r"(?m)^\w+\trefs/heads/(\S+)$", listing)
    preferred = [*re.findall(r"(?m)^ref: refs/heads/(\S+)\tHEAD$", listing), "main", "master"]
    return list(memory.unique([name for name in preferred if name in names] + names))


def remove_locks(repository: str) -> None:
    """In a repository that nobody else is using, any lock was left by a git that was killed."""
    for lock in list(Path(repository).rglob("*.lock")):
        memory.remove_file(str(lock))


class Mirror:
    """A repository for one process at a time: the caller holds a lock for as long as it uses one."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        remove_locks(folder)
        if not os.path.isdir(os.path.join(folder, "objects", "pack")):  # among the last things that `init` makes
            run_git("init", "--quiet", "--bare", "--template=", "--object-format=sha1", folder)

    def git(self, *arguments: str, stdin: str = "", about: str = "git failed") -> str:
        return run_git(f"--git-dir={self.folder}", *arguments, stdin=stdin, about=about)

    def fetch(self, url: str, branch: str) -> str:
        """The commit at the head of a remote's branch, or nothing if there is no such branch."""
        refspec = f"+refs/heads/{branch}:refs/fetched"
        try:
            self.git("fetch", "--quiet", "--no-tags", "--", url, refspec, about=f"cannot fetch {url}")
        except memory.Failure as failure:
            if "couldn't find remote ref" in str(failure):
                return ""
            raise
        return self.last_fetched()

    def last_fetched(self) -> str:
        return self.git("for-each-ref", "--format=%(objectname)", "refs/fetched").strip()

    def history(self, commit: str) -> set[str]:
        """A commit and its ancestors."""
        return set(self.git("rev-list", commit).split()) if commit else set()

    def files(self, commit: str) -> dict[str, Blob]:
        """A commit's plain files by path. Links and submodules are left out."""
        listing = self.git("ls-tree", "-r", "-l", "-z", commit) if commit else ""
        rows = re.findall(r"(?:^|\0)100\d+ blob (\w+) +(\d+)\t([^\0]+)(?=\0)", listing)
        return {path: Blob(name, int(size)) for name, size, path in rows}

    def read(self, blobs: Iterable[Blob]) -> Iterator[str]:
        """The text of each file in turn."""
        fence = os.urandom(16).hex()  # git's own sizes count bytes, and cannot cut text that has been decoded
        for ids in _in_portions(blobs):
            printed = self.git("cat-file", f"--batch={fence}", stdin="\n".join(ids) + "\n")
            texts = printed.split(f"{fence}\n")[1:]
            if len(texts) != len(ids):
                raise memory.Failure(f"{self.folder} is damaged; delete it, and it will be fetched again")
            yield from (text.removesuffix("\n") for text in texts)

    def text(self, blob: Blob) -> str:
        return next(self.read([blob]))

    def commit(self, parent: str, subject: str, changes: Mapping[str, str | None]) -> str:
        """A new commit, on no branch, in which each path has its text, or is gone if that is None."""
        script = ["commit refs/scratch", "mark :1", f"committer {COMMITTER} {int(time.time())} +0000"]
        script.append(_data(subject + "\n"))
        if parent:
            script.append(f"from {parent}")
        for path, text in changes.items():
            quoted = '"' + "".join(f"\\{byte:03o}" for byte in path.encode()) + '"'
            script.append(f"D {quoted}" if text is None else f"M 100644 inline {quoted}\n{_data(text)}")
        script += ["", "get-mark :1", "reset refs/scratch"]
        return self.git("fast-import", "--quiet", stdin="\n".join(script) + "\n").strip()

    def push(self, url: str, commit: str, branch: str, force: bool = False) -> None:
        """Move a remote's branch to a commit, or delete it if there is none."""
        if os.path.isabs(url):
            _remove_stale_locks(url, branch)
        options = ["--force"] if force else []
        self.git("push", "--quiet", *options, "--", url, f"{commit}:refs/heads/{branch}", about=f"cannot push to {url}")


def _in_portions(blobs: Iterable[Blob]) -> Iterator[list[str]]:
    ids: list[str] = []
    size = 0
    for blob in blobs:
        if ids and size + blob.size > READ_BYTES:
            yield ids
            ids, size = [], 0
        ids.append(blob.id)
        size += blob.size
    if ids:
        yield ids


def _data(text: str) -> str:
    return f"data {len(text.encode())}\n{text}"


def _remove_stale_locks(repository: str, branch: str) -> None:
    """A bare repository on a disk has no server: the git that writes to it is our child, and can die with us."""
    for name in (f"refs/heads/{branch}.lock", "HEAD.lock", "packed-refs.lock"):
        path = os.path.join(repository, name)
        with suppress(OSError):
            if time.time() - os.path.getmtime(path) > STALE_LOCK_SECONDS:
                os.remove(path)
