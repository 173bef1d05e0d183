"""What `sync` carries, and where each file is in the remote and on this machine.

Only what is named here can leave or enter the home, so keys, settings, guards and the cache never do.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

import memory

FORMAT = 1  # of the remote
BRANCH = "main"
MANIFEST = "memory-sync.json"
PORTABLE = ("remote:", "history:")  # the marks of a project that mean the same on every machine
NOT_PAGES = ("_archives", "wiki-export")  # made from the pages
_UNSAFE = r"""/\\:*?"<>|\x00-\x1f\ud800-\udfff\ufffd"""  # in a file's name, on some system
_NAME = rf"[^.{_UNSAFE}][^{_UNSAFE}]{{0,250}}"
_CARRIED = (  # a folder, and a file below it
    r"(forgotten)/([0-9a-f]{64})",
    rf"(lessons|projects/[a-z0-9-]+/(?:lessons|journal))/({_NAME}\.(?i:md))",
    rf"(wiki)/((?:{_NAME}/){{0,20}}{_NAME}\.(?i:md))",
)


@dataclass(frozen=True)
class Listed:
    """A project as the remote knows it."""

    name: str
    marks: list[str]


@dataclass(frozen=True)
class Manifest:
    """What the remote says of itself."""

    projects: dict[str, Listed] = field(default_factory=dict)  # by key
    own_lines: dict[str, list[str]] = field(default_factory=dict)  # see wiki.own_lines; by the page's id in git

    @classmethod
    def parse(cls, text: str) -> Manifest:
        found = memory.parse_json(text, f"the remote's {MANIFEST}")
        try:
            if found["format"] > FORMAT:
                raise memory.Refusal(f"the remote's {MANIFEST} was written by a newer memory.py; upgrade this one")
            projects = {
                key: Listed(str(row["name"]), _portable(row["marks"]))
                for key, row in found["projects"].items()
                if key and key == memory.slug(key, 80)
            }
            return cls(projects, {page: list(hashes) for page, hashes in found.get("own_lines", {}).items()})
        except (KeyError, TypeError, AttributeError):
            raise memory.Refusal(f"the remote's {MANIFEST} is damaged; restore it from the remote's history") from None

    def render(self) -> str:
        return json.dumps({"format": FORMAT, **asdict(self)}, indent=2, sort_keys=True) + "\n"


class Place(NamedTuple):
    """Where a remote file belongs here."""

    root: str
    path: str


@dataclass(frozen=True)
class Layout:
    roots: dict[str, str]  # the folder here for each folder of the remote
    projects: dict[str, Listed]  # what the manifest should say
    journal: bool
    off: Collection[str] = ()  # the keys, in the remote, of the projects that are off here

    def is_off(self, name: str) -> bool:
        return name.startswith("projects/") and name.split("/")[1] in self.off

    def place(self, name: str) -> Place | None:
        """None for a name that this machine does not carry."""
        for pattern in _CARRIED:
            if found := re.fullmatch(pattern, name):
                folder, parts = found[1], found[2].split("/")
                if folder in self.roots and not (folder == "wiki" and self._is_left_out(parts[0])):
                    return Place(self.roots[folder], os.path.join(self.roots[folder], *parts))
        return None

    def _is_left_out(self, wiki_folder: str) -> bool:
        return wiki_folder.lower() in NOT_PAGES or (wiki_folder.lower() == "daily" and not self.journal)

    def local_files(self) -> Iterator[tuple[str, str]]:
        """The name and the path of each file here. Where two keys lead to one folder, the first gives the name."""
        folders = {root: folder for folder, root in reversed(self.roots.items())}
        for root, folder in folders.items():
            for path in memory.walk_files(root, (".git", ".obsidian", ".trash", *NOT_PAGES)):
                name = folder + path.removeprefix(root).replace(os.sep, "/")
                if self.place(name):
                    yield name, path


def is_lesson(name: str) -> bool:
    return bool(re.match(r"(?:projects/[^/]+/)?lessons/", name))


def is_journal(name: str) -> bool:
    return bool(re.match(r"projects/[^/]+/journal/", name))


def erased_ids(names: Iterable[str]) -> set[str]:
    """The lessons that some files mark as erased."""
    return {name.replace("forgotten/", "blake3:") for name in names if name.startswith("forgotten/")}


def lay_out(listed: Mapping[str, Listed], journal: bool) -> Layout:
    """Match the remote's projects with this machine's, whose keys may differ, and register those that it lacks."""
    roots = {"lessons": memory.home("lessons"), "forgotten": memory.home("forgotten")}
    vault = memory.wiki_folder()
    if os.path.isdir(vault) or memory.inside(vault, memory.home()):  # otherwise its disk may not be mounted
        roots["wiki"] = vault
    folders = ("lessons", "journal") if journal else ("lessons",)
    projects, off = {}, set()
    for key, project in _pairs(listed, memory.all_projects(), folders).items():
        row = listed.get(key, Listed(project.name, []))
        projects[key] = Listed(row.name, _portable([*row.marks, *project.marks])) if project.is_on else row
        if not project.is_on:
            off.add(key)
        if _is_absent(project):
            memory.register(project.but(marks=(*project.marks, *row.marks)))
        roots.update({f"projects/{key}/{folder}": project.folder(folder) for folder in folders})
    return Layout(roots, projects, journal, off)


def _pairs(
    listed: Mapping[str, Listed], known: Sequence[memory.Project], folders: Collection[str]
) -> dict[str, memory.Project]:
    """The project here for each key in the remote, and a new key for each other project that has something to send."""
    pairs: dict[str, memory.Project] = {}
    matched: set[str] = set()
    for key, row in sorted(listed.items()):
        same = [project for project in known if project.key == key or _is_same(project.marks, row.marks)]
        same.sort(key=lambda project: (_is_absent(project), project.key != key))
        matched.update(project.key for project in same)
        absent = memory.Project(key, row.name, _absent_root(key), (f"path:{_absent_root(key)}",))
        pairs[key] = same[0] if same else absent
    for project in known:
        has_files = any(os.path.isdir(project.folder(folder)) for folder in folders)
        if project.key not in matched and project.is_on and has_files:
            pairs[project.key] = project
    return pairs


def _portable(marks: Iterable[str]) -> list[str]:
    return sorted({mark for mark in marks if mark.startswith(PORTABLE)})


def _is_same(ours: Collection[str], theirs: Collection[str]) -> bool:
    """The core's rule: one remote, or one first commit unless both have remotes."""
    shared = set(ours).intersection(theirs)
    if _has_remote(ours) and _has_remote(theirs):
        return _has_remote(shared)
    return bool(shared)


def _has_remote(marks: Iterable[str]) -> bool:
    return any(mark.startswith("remote:") for mark in marks)


def _absent_root(key: str) -> str:
    """Stands for the folder of a project that is not checked out here. Its first checkout is known by its marks."""
    return memory.home("projects", key, "not-checked-out")


def _is_absent(project: memory.Project) -> bool:
    return project.root == _absent_root(project.key)
