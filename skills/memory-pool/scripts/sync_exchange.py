"""One round of `sync`: merge the remote's changes into this machine's files, then push what the remote lacks.

The base of the three-way merge is what each file was when this machine last agreed with the remote. It is saved after
each half, and every step can be repeated, so a round may be killed anywhere.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import sync_merge
import sync_wiki
from pool_git import Blob, Mirror, blob_id
from sync_layout import FORMAT, MANIFEST, Layout, Manifest

import memory

BRANCH = "main"
MAX_BYTES = 16_000_000  # of one file


class Version(NamedTuple):
    """A file here: its name in the remote, its text's id in git, and a stamp that spares reading it again."""

    name: str
    blob: str
    stamp: str = ""
    edition: str | None = None  # in the base: the id of what this machine has compiled instead, if it has


@dataclass
class Outcome:
    sent: int = 0
    received: int = 0
    erased: int = 0
    conflicts: list[str] = field(default_factory=list)
    held_back: dict[str, str] = field(default_factory=dict)


def state_path(name: str) -> str:
    return os.path.join(memory.skill_home("sync"), name)


def holds_secret(text: str) -> bool:
    """Front matter is judged by its values too, since quoting can make a masked secret look like a new one."""
    if memory.scrub(text) == text:
        return False
    with suppress(memory.Refusal):
        fields, body = memory.parse_front_matter(text)
        pieces = [body, *_pieces(fields), *(line for line in text.split("\n") if line.lstrip().startswith("#"))]
        return any(memory.scrub(piece) != piece for piece in pieces)
    return True


def _pieces(value: object, label: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        yield from (piece for key, item in value.items() for piece in _pieces(item, key))
    elif isinstance(value, list):
        yield from (piece for item in value for piece in _pieces(item, label))
    else:
        yield f"{label}: {value}"


def _ids(path: str, text: str) -> set[str]:
    """Every id by which a lesson's file can have been forgotten."""
    if os.path.basename(os.path.dirname(path)) == "lessons":
        with suppress(memory.Refusal):
            fields, body = memory.parse_front_matter(text)
            return {*memory.lesson_from({**fields, "body": body}).ids, str(fields.get("id"))}
    return set()


class Exchange:
    """Files are keyed by their path here. `base`, `ours` and `theirs` hold only those that this machine carries."""

    def __init__(self, mirror: Mirror, url: str, journal: bool, outcome: Outcome) -> None:
        self.mirror, self.url, self.outcome = mirror, url, outcome
        self.commit = mirror.fetch(url, BRANCH)
        self.remote = mirror.files(self.commit)
        listed = self.remote.get(MANIFEST)
        self.manifest = Manifest.parse(mirror.text(listed)) if listed else Manifest({}, {})
        self.layout = Layout(self.manifest.projects, journal)
        self.theirs: dict[str, Version] = {}
        for name, blob in self.remote.items():
            if place := self.layout.place(name):
                self.theirs.setdefault(place[1], Version(name, blob.id))
        self.base, self.ours = self._load_base(), dict[str, Version]()

    def _load_base(self) -> dict[str, Version]:
        """Without a base nothing counts as deleted. So a rewritten remote, or a folder that is gone, has none."""
        saved, base = memory.read_state(state_path("base")), {}
        if saved.get("format") == FORMAT and self.mirror.descends(self.commit, saved["commit"]):
            present = set(filter(os.path.isdir, self.layout.roots.values()))
            for path, row in saved["files"].items():
                if (place := self.layout.place(row[0])) and place[1] == path and place[0] in present:
                    base[path] = Version(*row)
        return base

    def _save_base(self) -> None:
        state: dict[str, Any] = {"format": FORMAT, "commit": self.commit, "files": self.base}
        memory.write_file(state_path("base"), json.dumps(state))

    def run(self) -> None:
        store = memory.Store(memory.find_project(memory.home()))
        wiki, journal = (memory.lock(memory.home("locks", name)) for name in ("wiki", "capture"))
        with wiki, journal, store.locked():
            self._scan()
            self._erase_forgotten(store)
            arrived = self._receive()
            self._save_base()
            self._settle(arrived)
            self._scan()
            changes = self._outgoing()
        self._send(changes)

    def _scan(self) -> None:
        before, self.ours = {**self.base, **self.ours}, {}
        for name, path in self.layout.local_files():
            name, stamp = self.theirs[path].name if path in self.theirs else name, memory.stamp(path)
            if path in before and before[path].stamp == stamp:
                self.ours[path] = Version(name, before[path].blob, stamp)
            elif (text := self._read(path)) is not None:
                self.ours[path] = Version(name, blob_id(text), stamp)

    def _read(self, path: str) -> str | None:
        """None for a file that must stay here. It is then neither sent nor replaced."""
        try:
            text = memory.read_text(path, MAX_BYTES).encode("utf-8", "replace").decode()
        except (memory.Refusal, OSError) as error:
            self.outcome.held_back[path] = memory.describe(error).removeprefix(path).lstrip(": ")
            return None
        if holds_secret(text):
            self.outcome.held_back[path] = "it holds a secret or a <private> passage"
            return None
        return text

    def _forgotten(self, side: Mapping[str, Version]) -> set[str]:
        names = (version.name for version in side.values())
        return {name.replace("forgotten/", "blake3:") for name in names if name.startswith("forgotten/")}

    def _erase_forgotten(self, store: memory.Store) -> None:
        """Do here what `forget --hard` did elsewhere, even to a lesson that has been changed here since."""
        news = self._forgotten(self.theirs) - self._forgotten(self.base) - self._forgotten(self.ours)
        roots = [root for name, root in self.layout.roots.items() if news and name.endswith("lessons")]
        doomed = []
        for path in (path for root in dict.fromkeys(roots) for path in memory.list_folder(root, ".md")):
            with suppress(memory.Refusal, OSError):
                if path not in self.theirs and news.intersection((lesson := memory.read_lesson(path)).ids):
                    doomed.append(lesson)
        if doomed:
            for lesson in doomed:  # first, since a lesson beside its own marker counts as learned again
                memory.remove_file(lesson.path)
                self.outcome.held_back.pop(lesson.path, None)
            memory.erase(store, doomed)
            self.outcome.erased += len(doomed)
            self._scan()

    def _receive(self) -> list[str]:
        """Take in each file that the remote has changed. Returns the paths that are new here."""
        erased_here = self._forgotten(self.ours) - self._forgotten(self.theirs) - self._forgotten(self.base)
        changed = [path for path in self.theirs if _blob(self.theirs, path) != _blob(self.base, path)]
        self.base.update(
            {path: self.ours[path] for path in changed if _blob(self.ours, path) == self.theirs[path].blob}
        )
        wanted = [path for path in changed if _blob(self.base, path) != self.theirs[path].blob and self._may_take(path)]
        arrived = []
        for path, text in zip(wanted, self.mirror.read(self.remote[self.theirs[path].name] for path in wanted)):
            if erased_here and path not in self.ours and erased_here & _ids(path, text):
                self.base[path] = self.theirs[path]  # so that it now counts as deleted here
            elif self._is_unchanged(path) and not self._keep_own_edition(path, text):
                self._take(path, memory.decode(text.encode()))
                arrived += [] if path in self.ours else [path]
        for path in [path for path in self.base if path not in self.theirs]:
            if _blob(self.ours, path) == self.base.pop(path).blob and self._is_unchanged(path):
                os.remove(path)
                self.outcome.received += 1
        if wanted and hasattr(os, "sync"):
            os.sync()  # the base must not reach the disk before the files, or a crash would look like their deletion
        return arrived

    def _base_text(self, path: str) -> str:
        return memory.decode(self.mirror.text(Blob(self.base[path].blob, 0)).encode()) if path in self.base else ""

    def _keep_own_edition(self, path: str, text: str) -> bool:
        """Whether the remote's file is another machine's edition of a page, which sync_wiki deals with."""
        is_untouched, hashes = sync_wiki.is_untouched(text), self.manifest.own_lines.get(self.theirs[path].blob)
        if not ((is_untouched or hashes is not None) and sync_wiki.is_compiled_here()):
            return False
        mine, before = memory.read_text(path, MAX_BYTES) if path in self.ours else "", self.base.get(path)
        if not sync_wiki.stamp_of(mine) and (mine or not is_untouched):
            return False
        has_news = bool(mine) and not sync_wiki.is_untouched(mine)
        has_news = has_news and not (before and self.ours[path].blob in (before.blob, before.edition))
        if not is_untouched:
            if sync_wiki.stamp_of(base := self._base_text(path)) == sync_wiki.stamp_of(text):
                return False  # an edit and nothing else, which merges as any does
            if (merged := sync_wiki.with_their_lines(base, mine, text, hashes or ())) != mine:
                memory.write_file(path, mine := merged)
                self.outcome.received += 1
        self.base[path] = self.theirs[path]._replace(edition=None if has_news else mine and blob_id(mine))
        return True

    def _may_take(self, path: str) -> bool:
        name = self.theirs[path].name
        place = self.layout.place(name)
        if self.remote[name].size > MAX_BYTES:
            self.outcome.held_back[path] = f"the remote's version is larger than {MAX_BYTES:,} bytes"
        elif not (place and memory.inside(path, place[0])) or (path not in self.ours and os.path.lexists(path)):
            self.outcome.held_back.setdefault(path, "a link, a folder or a name in another case is in its way")
        return path not in self.outcome.held_back

    def _is_unchanged(self, path: str) -> bool:
        """An editor takes no lock. A file that it has saved since the scan waits for the next round."""
        if memory.stamp(path) != (self.ours[path].stamp if path in self.ours else ""):
            self.outcome.held_back[path] = "it changed during the sync"
        return path not in self.outcome.held_back

    def _take(self, path: str, text: str) -> None:
        name = self.theirs[path].name
        if path in self.ours and self.ours[path].blob != _blob(self.base, path):
            mine = memory.read_text(path, MAX_BYTES)
            merged = sync_merge.merge(name, self._base_text(path), mine, text)
            if merged is None:
                copy, mine = sync_merge.conflict_copy(name, mine)
                self.outcome.conflicts.append(os.path.join(os.path.dirname(path), copy.rpartition("/")[2]))
                memory.write_file(self.outcome.conflicts[-1], mine)
            text = text if merged is None else merged
        try:
            memory.write_file(path, text, durable=path in self.ours)
        except (FileExistsError, NotADirectoryError):
            self.outcome.held_back[path] = "a file is in the way of its folder"
            return
        is_theirs = blob_id(text) == self.theirs[path].blob
        self.base[path] = self.theirs[path]._replace(stamp=memory.stamp(path) if is_theirs else "")
        self.outcome.received += 1

    def _settle(self, arrived: list[str]) -> None:
        """Let the store decide between a rule from there and one from here that it contradicts."""
        stores = {project.folder("lessons"): (memory.Store(project), "project") for project in memory.all_projects()}
        stores[memory.home("lessons")] = (memory.Store(memory.find_project(memory.home())), "personal")
        for path in arrived if any(version.name.count("lessons/") for version in self.ours.values()) else ():
            if os.path.dirname(path) in stores:
                store, scope = stores[os.path.dirname(path)]
                with suppress(memory.Refusal, FileNotFoundError):
                    if (lesson := memory.read_lesson(path, scope)).state == "active":
                        store.settle(lesson)

    def _outgoing(self) -> dict[str, str | None]:
        """The text of each file that differs from the remote's, by path; None for one that was deleted here."""
        changes: dict[str, str | None] = {}
        for path in sorted({*self.ours, *self.theirs} - self.outcome.held_back.keys()):
            if path in self.base and self.base[path].edition == _blob(self.ours, path):
                continue
            if path not in self.ours:
                changes.update({path: None} if path in self.base and not os.path.lexists(path) else {})
            elif self.ours[path].blob == _blob(self.theirs, path):
                self.base[path] = self.ours[path]
            elif (text := self._read(path)) is not None:
                changes[path] = text
        return changes

    def _send(self, changes: Mapping[str, str | None]) -> None:
        named = {(self.ours.get(path) or self.theirs[path]).name: text for path, text in changes.items()}
        kept = {version.blob for path, version in self.theirs.items() if path not in changes}
        own_lines = {page: hashes for page, hashes in self.manifest.own_lines.items() if page in kept}
        for page in filter(None, changes.values()):
            if (hashes := sync_wiki.own_lines(page)) is not None:
                own_lines[blob_id(page)] = hashes
        manifest = Manifest(self.layout.projects, own_lines)
        if manifest != self.manifest or MANIFEST not in self.remote:
            named[MANIFEST] = manifest.render()
        if named:
            commit = self.mirror.commit(self.commit, f"Sync {memory.plural(len(changes), 'file')}", named)
            self.mirror.push(self.url, commit, BRANCH)
            self.commit, self.outcome.sent = commit, len(changes)
        for path, text in changes.items():
            if text is None:
                del self.base[path]
            else:
                self.base[path] = self.ours[path]._replace(blob=blob_id(text))
        self._save_base()


def _blob(side: Mapping[str, Version], path: str) -> str:
    return side[path].blob if path in side else ""
