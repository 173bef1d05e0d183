"""A new pool: its first files, and their commit in a folder or in an empty remote."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import memory
from memory_pool import git

BRANCH = "main"
SUBJECT = "Start the pool"
SKILL = Path(__file__).resolve().parents[2]
TEMPLATES = {
    "README.md": "pool-readme.md",
    "HARDENING.md": "pool-hardening.md",
    ".github/workflows/verify.yml": "pool-workflow.yml",
}


def starter_files(owners: Sequence[str]) -> dict[str, str]:
    """A pool carries its own copy of the verifier, so that its CI installs nothing."""
    if not all(re.fullmatch(r"@[\w-]+(?:/[\w.-]+)?", owner) for owner in owners):
        raise memory.Refusal("an owner is an account or a team, such as @octocat or @acme/reviewers")
    files = {path: memory.read_text(str(SKILL / "assets" / name)) for path, name in TEMPLATES.items()}
    rule = f"* {' '.join(owners)}" if owners else "# * @your-account"
    files[".github/CODEOWNERS"] = f"# Who must approve a change to the lessons, the workflow or the verifier.\n{rule}\n"
    files["learnings/.gitkeep"] = ""
    files[".github/verifier/memory.py"] = memory.read_text(memory.__file__)
    for script in sorted(SKILL.glob("scripts/**/*.py")):
        name = script.relative_to(SKILL).as_posix()
        files[f".github/verifier/skills/memory-pool/{name}"] = memory.read_text(str(script))
    return files


def is_remote(url: str) -> bool:
    """Whether this is a URL or a bare repository, rather than a folder to work in."""
    return not os.path.isabs(url) or os.path.isfile(os.path.join(url, "HEAD"))


def start_remote(url: str, files: Mapping[str, str]) -> None:
    if git.branches(url):
        raise _in_use(url)
    with tempfile.TemporaryDirectory() as scratch:
        mirror = git.Mirror(scratch)
        mirror.push(url, mirror.commit("", SUBJECT, files), BRANCH)


def start_folder(folder: str, files: Mapping[str, str]) -> None:
    """The branch is made last. Until then the folder counts as unused, so that a start that is killed can be redone."""
    if not _is_unused(folder, files):
        raise _in_use(folder)
    for name, text in files.items():
        memory.write_file(os.path.join(folder, name), text)
    repository = os.path.join(folder, ".git")
    git.remove_locks(repository)
    git.run_git("init", "--quiet", folder)
    commit = git.Mirror(repository).commit("", SUBJECT, files)
    git.run_git("-C", folder, "read-tree", commit)
    git.run_git("-C", folder, "symbolic-ref", "HEAD", f"refs/heads/{BRANCH}")
    git.run_git("-C", folder, "update-ref", "HEAD", commit)


def _is_unused(folder: str, files: Mapping[str, str]) -> bool:
    """Whether a folder has no commit, and nothing that the pool's files would replace or stand beside."""
    if memory.git(folder, "--git-dir=.git", "rev-list", "--all", "--max-count=1"):
        return False
    for path in memory.walk_files(folder, (".git",)):
        name = Path(path).relative_to(folder).as_posix()
        is_draft = re.fullmatch(r"\..+\.[0-9a-f]{8}\.tmp", os.path.basename(path))  # of a write that was killed
        if not is_draft and (name not in files or memory.read_text(path) != files[name]):
            return False
    return True


def _in_use(place: str) -> memory.Refusal:
    return memory.Refusal(f"{place} is not empty; name a new folder or an empty repository")
