"""A project's way into the vault: a `wiki` link that git ignores, and a line in AGENTS.md."""

from __future__ import annotations

import os
from dataclasses import dataclass

import memory
from memory_wiki.files import write_like

POINTER = "If `./wiki/index.md` exists, it lists a wiki of past decisions and lessons. Read only the pages you need."
IGNORED = "/wiki"


@dataclass(frozen=True)
class ProjectLink:
    vault: str
    path: str
    instructions: str
    exclude: str  # git's list of what this clone ignores; outside git, nothing

    @classmethod
    def of(cls, project: memory.Project, vault: str) -> ProjectLink:
        path = os.path.join(project.root, "wiki")
        instructions = os.path.join(project.root, "AGENTS.md")
        if os.path.lexists(path) and os.path.realpath(path) != os.path.realpath(vault):
            raise memory.Refusal(f"{path} exists and is not a link to the vault; move it away first")
        if memory.inside(project.root, vault) or memory.inside(vault, project.root):
            raise memory.Refusal("the vault and this project lie inside one another, so there is nothing to link")
        if not memory.inside(instructions, project.root):
            raise memory.Refusal(f"{instructions} leads outside the project; replace the link with a file")
        exclude = memory.git(project.root, "rev-parse", "--git-path", "info/exclude").strip()
        if exclude:
            exclude = os.path.join(project.root, exclude)
        elif project.git_dir:
            raise memory.Failure("git cannot read this repository, so the link cannot be ignored; check `git status`")
        return cls(vault, path, os.path.realpath(instructions), exclude)

    def add(self) -> None:
        """Git ignores the link for as long as it exists."""
        if self.exclude:
            _add_line(self.exclude, IGNORED, after="\n")
        _add_line(self.instructions, POINTER, after="\n\n")
        if not os.path.lexists(self.path):
            os.symlink(self.vault, self.path, target_is_directory=True)

    def remove(self) -> None:
        memory.remove_file(self.path)
        _remove_line(self.instructions, POINTER)
        if self.exclude:
            _remove_line(self.exclude, IGNORED)


def _read(path: str) -> str:
    return memory.read_text(path).rstrip("\n") if os.path.exists(path) else ""


def _add_line(path: str, line: str, after: str) -> None:
    text = _read(path)
    if line not in text.split("\n"):
        write_like(path, f"{text}{after}{line}\n" if text else f"{line}\n")


def _remove_line(path: str, line: str) -> None:
    lines = _read(path).split("\n")
    if line not in lines:
        return
    text = "\n".join(other for other in lines if other != line).rstrip("\n")
    if text:
        write_like(path, text + "\n")
    else:
        memory.remove_file(path)
