"""One file or folder of a project, under every name by which git and the journals know it."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Collection, Iterable

import memory

MAX_COMMITS = 500  # following renames is slow, and older ones seldom explain today's file


class Commit:
    """A commit that touched the file, and the names that the file had in it."""

    def __init__(self, record: str) -> None:
        self.sha, committed, self.message, *names = record.split("\0")
        self.at = memory.now(int(committed))
        self.names = [name.removeprefix("\n") for name in names if name.strip()]


def commits_of(project: memory.Project, name: str) -> list[Commit]:
    """The latest first, through renames. `name` is only a name, whatever git could read into it."""
    if not project.git_dir:
        return []
    is_folder = os.path.isdir(os.path.join(project.root, name))
    renames = [] if is_folder else ["--follow", "--name-only"]
    options = [f"-{MAX_COMMITS}", "-z", "--format=%x00%x01%H%x00%ct%x00%B", "--ignore-missing", *renames]
    log = memory.git_or_fail(project.root, "--literal-pathspecs", "log", *options, "HEAD", "--", name)
    return [Commit(record) for record in log.split("\0\x01")[1:]]


def tracked(project: memory.Project) -> set[str]:
    """The files that git knows now."""
    return set(memory.git_or_fail(project.root, "ls-files", "-z").split("\0")[:-1]) if project.git_dir else set()


def names_here(project: memory.Project, edited: Collection[str], known: Collection[str]) -> dict[str, str]:
    """For each edited path, its name in this project. Those in any checkout of it count, and no others.

    A worktree is mostly gone by now. It is recognised by an edit in it whose path ends as a known file's does.
    """
    elsewhere = {path for path in edited if path not in known and (os.path.isabs(path) or path.startswith("."))}
    known = {*known, *(path for path in edited if path not in elsewhere)}
    guessed = {root for path in elsewhere if (root := _checkout_of(path, known))}
    roots = sorted({f"{project.root}/", *(root for root in guessed if _may_be_ours(root, project))}, key=len)
    names = {path: path for path in edited if not os.path.isabs(path)}
    for root in roots:  # the longest last, since a worktree may lie within the project
        names.update((path, path[len(root) :]) for path in elsewhere if path.startswith(root))
    return names


def _checkout_of(path: str, known: Collection[str]) -> str:
    """A bare file name proves nothing: every repository has a README.md."""
    parts = path.split("/")
    for start in range(1, len(parts) - 1):
        if "/".join(parts[start:]) in known:
            return "/".join(parts[:start]) + "/"
    return ""


def _may_be_ours(root: str, project: memory.Project) -> bool:
    folder = os.path.join(project.root, root)
    if not os.path.isdir(folder):
        return True
    return os.path.exists(os.path.join(folder, ".git")) and memory.find_project(folder).key == project.key


def name_given(project: memory.Project, path: str, is_from_root: bool) -> str:
    """What the person typed, from the project's root. `.` is the root itself."""
    whole = os.path.abspath(os.path.join(project.root if is_from_root else "", os.path.expanduser(path)))
    folder, last = os.path.split(whole)
    name = project.relative(os.path.join(os.path.realpath(folder), last))
    if os.path.realpath(whole) == project.root:
        return "."
    if os.path.isabs(name):
        raise memory.Refusal(f"{memory.clip(path, 100)} is outside {project.name}; name its project with --project")
    return name


def completed(path: str, known: Iterable[str]) -> str:
    """The one known file whose path ends as `path` does, if there is any."""
    end = f"/{posixpath.normpath(path)}"
    found = sorted(name for name in known if f"/{name}".endswith(end))
    if len(found) > 1:
        raise memory.Refusal(f"{len(found)} files have that name; give one of {memory.clip(', '.join(found), 300)}")
    return "".join(found)


def covers(names: Iterable[str], path: str) -> bool:
    """Whether a path is one of the names, or lies in one."""
    return any(name in (path, ".") or path.startswith(f"{name}/") for name in names)
