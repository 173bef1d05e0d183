"""One round of `sync`: merge the remote's changes into this machine's files, then push what the remote lacks.

Every step can be repeated, so a round may be killed anywhere.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from memory_pool.git import Blob, Mirror, blob_id

import memory
from memory_sync import base, layout, loss, merge, wiki
from memory_sync import text as sync_text
from memory_sync.base import Arrival, Version
from memory_sync.layout import BRANCH, MANIFEST, Manifest, erased_ids, is_journal, is_lesson


@dataclass
class Outcome:
    sent: int = 0
    received: int = 0
    erased: int = 0
    conflicts: list[str] = field(default_factory=list)  # the copies that keep this machine's versions
    held_back: dict[str, str] = field(default_factory=dict)  # why, by path; such a file is neither sent nor replaced
    purged: bool = False  # an erasure has arrived, so the other skills have copies to drop


def run(mirror: Mirror, url: str, journal: bool, outcome: Outcome) -> None:
    """Adds what it does to `outcome`, which thus also counts a round whose push was overtaken."""
    exchange = Exchange(mirror, mirror.fetch(url, BRANCH), journal, outcome)
    store = memory.Store(memory.find_project(memory.home()))
    with memory.lock(memory.home("locks", "wiki")), memory.lock(memory.home("locks", "capture")), store.locked():
        exchange.scan()
        exchange.erase_forgotten(store)
        exchange.receive()
        exchange.purge(store)
        exchange.settle()
        exchange.scan()
        changes = exchange.outgoing()
    exchange.send(url, changes)


class Exchange:
    """The three sides of a merge, `ours`, `theirs` and `base`, each keyed by a file's path on this machine."""

    def __init__(self, mirror: Mirror, commit: str, journal: bool, outcome: Outcome) -> None:
        self.mirror, self.outcome = mirror, outcome
        self.remote = mirror.files(commit)
        self.manifest = Manifest()
        if MANIFEST in self.remote:
            self.manifest = Manifest.parse(sync_text.plain(mirror.text(self.remote[MANIFEST])))
        self.layout = layout.lay_out(self.manifest.projects, journal)
        self.ours: dict[str, Version] = {}
        self.theirs: dict[str, Version] = {}
        for name, blob in self.remote.items():
            if place := self.layout.place(name):
                self.theirs.setdefault(place.path, Version(name, blob.id))
        self.base = base.load(mirror.history(commit))
        self.base.commit = commit
        self.base.files = self._still_in_place(self.base.files)
        self._pages_shrank = False

    def _still_in_place(self, files: Mapping[str, Version]) -> dict[str, Version]:
        """A folder that is gone or has moved must not count as the deletion of its files."""
        present = {root for root in self.layout.roots.values() if os.path.isdir(root)}
        kept = {}
        for path, version in files.items():
            place = self.layout.place(version.name)
            if place and place.path == path and place.root in present:
                kept[path] = version
        return kept

    # ── This machine's files ──

    def scan(self) -> None:
        before = {**self.base.files, **self.ours}
        self.ours, changed = {}, {}
        for own_name, path in self.layout.local_files():
            name = self.theirs[path].name if path in self.theirs else own_name
            if self.layout.is_off(name) and (path in self.theirs or not self._is_agreed_journal(path)):
                continue
            stamp = memory.stamp(path)
            if path in before and before[path].stamp == stamp:
                self.ours[path] = Version(name, before[path].blob, stamp)
            elif (text := self._read(path)) is not None:
                self.ours[path] = Version(name, blob_id(text), stamp)
                if self.ours[path].blob != _blob(self.base.files, path):
                    changed[path] = text
        self._hold_back_damaged(changed)

    def _is_agreed_journal(self, path: str) -> bool:
        return path in self.base.files and is_journal(self.base.files[path].name)

    def _hold_back_damaged(self, changed: Mapping[str, str]) -> None:
        """With no base, only an empty file is known to be damaged: a shorter one may just be older."""
        good = {path: self.theirs[path] for path, text in changed.items() if path in self.theirs and not text.strip()}
        good.update((path, self.base.files[path]) for path in changed if path in self.base.files)
        for path, agreed in zip(good, self.mirror.read(Blob(version.blob) for version in good.values())):
            if why := loss.damage(good[path].name, changed[path], sync_text.plain(agreed)):
                self.outcome.held_back[path] = why
                del self.ours[path]

    def _read(self, path: str) -> str | None:
        try:
            return sync_text.read(path)
        except (memory.Refusal, OSError) as error:
            self.outcome.held_back[path] = memory.describe(error).removeprefix(path).lstrip(": ")
            return None

    def _our_text(self, path: str) -> str:
        return sync_text.read(path) if path in self.ours else ""

    def _base_text(self, path: str) -> str:
        blob = _blob(self.base.files, path)
        return sync_text.plain(self.mirror.text(Blob(blob))) if blob else ""

    def _may_change(self, path: str) -> bool:
        """An editor takes no lock. A file that it has saved since the scan waits for the next round."""
        scanned = self.ours[path].stamp if path in self.ours else ""
        if memory.stamp(path) != scanned:
            self.outcome.held_back.setdefault(path, "it changed during the sync")
        return path not in self.outcome.held_back

    # ── Receiving ──

    def erase_forgotten(self, store: memory.Store) -> None:
        """Do here what `forget --hard` did elsewhere, even to a lesson that has been changed here since."""
        erased_there = _erased(self.theirs) - _erased(self.base.files)
        if not erased_there:
            return
        self.base.purging = True
        self.receive(_repeats_lessons)  # first, or blanking the words in them would count as this machine's edit
        doomed = []
        for name, path in self.layout.local_files():
            if is_lesson(name) and path not in self.theirs:  # one that the remote has was said again
                with suppress(memory.Refusal, OSError):
                    lesson = memory.read_lesson(path)
                    if erased_there.intersection(lesson.ids):
                        doomed.append(lesson)
        if doomed:
            memory.erase(store, doomed)
            self.outcome.erased += len(doomed)
            for lesson in doomed:
                self.outcome.held_back.pop(lesson.path, None)
        self.scan()

    def receive(self, is_due: Callable[[str], bool] = bool) -> None:
        """Take in each file that the remote has changed, and delete those that it has. `is_due` picks by name."""
        for path, arrival in self.base.arriving.items():  # of a round that was killed
            if _blob(self.ours, path) == arrival.written:
                self.base.files[path] = Version(arrival.name, arrival.blob)
        texts = self._incoming(is_due)
        missing = self.base.files.keys() - self.theirs.keys()
        gone = [path for path in missing if is_due(self.base.files[path].name) and self._follows_deletion(path)]
        self._note_erasures(texts, gone)
        if texts or gone:
            self._announce(texts)
        if texts:
            for path, text in texts.items():
                self._write(path, text)
            if hasattr(os, "sync"):
                os.sync()  # the base must not reach the disk first, or a crash would look like the files' deletion
        for path in gone:
            agreed = self.base.files.pop(path)
            if _blob(self.ours, path) == agreed.blob and self._may_change(path):
                os.remove(path)
                self.outcome.received += 1
        self.base.arriving = {}
        self.base.save()

    def _follows_deletion(self, path: str) -> bool:
        """Of a project that is off, only a journal goes, since it may have been erased."""
        name = self.base.files[path].name
        return not self.layout.is_off(name) or is_journal(name) or not os.path.lexists(path)

    def _note_erasures(self, texts: Mapping[str, str], gone: Sequence[str]) -> None:
        """The remote does not say why a journal or a page's line has gone, so each may have been erased."""
        names = [self.base.files[path].name for path in gone if path in self.ours]
        self.base.purging |= any(map(is_journal, names))
        self._pages_shrank |= any(name.startswith("wiki/") for name in names)
        for path in texts.keys() & self.ours.keys():
            name, before = self.theirs[path].name, self._our_text(path)
            self.base.purging |= loss.shows_erasure(name, before, texts[path])
            self._pages_shrank |= name.startswith("wiki/") and not {*before.split()} <= {*texts[path].split()}

    def purge(self, store: memory.Store) -> None:
        """Have the index and the caches lose what the files have lost."""
        if self.base.purging:
            memory.erase(store, [])
            self.outcome.purged = True
            self.base.purging = False
            self.base.save()
        elif self._pages_shrank:
            store.index.discard()

    def _incoming(self, is_due: Callable[[str], bool]) -> dict[str, str]:
        """The text that each file is to have, of those that the remote has changed."""
        erased_here = _erased(self.ours) - _erased(self.theirs) - _erased(self.base.files)
        wanted = []
        for path, version in self.theirs.items():
            is_wanted = is_due(version.name) and not self.layout.is_off(version.name)
            if not is_wanted or version.blob == _blob(self.base.files, path):
                continue
            if version.blob == _blob(self.ours, path):
                self.base.files[path] = self.ours[path]
            elif self._may_take(path):
                wanted.append(path)
        texts = {}
        remote_texts = self.mirror.read(self.remote[self.theirs[path].name] for path in wanted)
        for path, remote_text in zip(wanted, remote_texts):
            text = sync_text.plain(remote_text)
            is_new_lesson = path not in self.ours and is_lesson(self.theirs[path].name)
            if blob_id(remote_text) != self.theirs[path].blob:  # decoding has replaced some of its bytes
                self.outcome.held_back[path] = "the remote's version is not saved as UTF-8"
            elif erased_here and is_new_lesson and erased_here & sync_text.lesson_ids(text):
                self.base.files[path] = self.theirs[path]  # so that it now counts as deleted here
            elif path in self.ours and self._arrives_damaged(path, text):
                self.base.files[path] = self.theirs[path]  # so that the copy here now replaces it
            elif self._is_other_edition(path, text):
                self._keep_our_edition(path, text)
            else:
                texts[path] = self._merged(path, text)
        return texts

    def _arrives_damaged(self, path: str, theirs: str) -> bool:
        """An earlier release sends such a file."""
        ours = self._our_text(path)
        is_as_agreed = self.ours[path].blob == _blob(self.base.files, path)
        agreed = ours if is_as_agreed or not theirs.strip() else self._base_text(path)
        return bool(loss.damage(self.theirs[path].name, theirs, agreed))

    def _may_take(self, path: str) -> bool:
        name = self.theirs[path].name
        place = self.layout.place(name)
        is_in_the_way = path not in self.ours and os.path.lexists(path)
        if self.remote[name].size > sync_text.MAX_BYTES:
            self.outcome.held_back[path] = f"the remote's version is larger than {sync_text.MAX_BYTES:,} bytes"
        elif is_in_the_way or not (place and memory.inside(path, place.root)):
            self.outcome.held_back.setdefault(path, "a link, a folder or a name in another case is in its way")
        return self._may_change(path)

    def _merged(self, path: str, theirs: str) -> str:
        """Where both sides have changed the same words, theirs stays in the file and ours goes into a copy."""
        if path not in self.ours or self.ours[path].blob == _blob(self.base.files, path):
            return theirs
        name, ours = self.theirs[path].name, self._our_text(path)
        merged = merge.merge(name, self._base_text(path), ours, theirs)
        if merged is not None:
            return merged
        copy_name, copy_text = merge.conflict_copy(name, ours)
        copy = os.path.join(os.path.dirname(path), copy_name)
        memory.write_file(copy, copy_text)
        self.outcome.conflicts.append(copy)
        return theirs

    def _announce(self, texts: Mapping[str, str]) -> None:
        """Save what is about to be written, for the next round if this one is killed."""
        self.base.arriving = {
            path: Arrival(self.theirs[path].name, self.theirs[path].blob, blob_id(text)) for path, text in texts.items()
        }
        if any(is_lesson(version.name) for version in self.ours.values()):
            self.base.unsettled += [path for path in texts if path not in self.ours]
        self.base.save()

    def _write(self, path: str, text: str) -> None:
        if not self._may_change(path):
            return
        try:
            memory.write_file(path, text, durable=path in self.ours)
        except (FileExistsError, NotADirectoryError):
            self.outcome.held_back[path] = "a file is in the way of its folder"
            return
        version = self.theirs[path]
        if blob_id(text) == version.blob:
            version = version._replace(stamp=memory.stamp(path))
        self.base.files[path] = version
        self.outcome.received += 1

    def settle(self) -> None:
        """Let the store decide between a new rule from there and one from here that it contradicts."""
        projects = {project.folder("lessons"): project for project in memory.all_projects()}
        projects[memory.home("lessons")] = memory.find_project(memory.home())
        stores = {folder: memory.Store(project) for folder, project in projects.items()}
        for path in self.base.unsettled:
            folder = os.path.dirname(path)
            if folder in stores:
                with suppress(memory.Refusal, FileNotFoundError):
                    lesson = memory.read_lesson(path, "personal" if folder == memory.home("lessons") else "project")
                    if lesson.state == "active":
                        stores[folder].settle(lesson)
        self.base.unsettled = []

    # ── Editions of a compiled page ──

    def _is_other_edition(self, path: str, theirs: str) -> bool:
        """Whether another machine has compiled a page of which this one makes its own edition."""
        if not wiki.stamp_of(theirs) or not wiki.is_compiled_here():
            return False
        is_compiled = bool(wiki.stamp_of(self._our_text(path)))
        if wiki.is_untouched(theirs):
            return is_compiled or path not in self.ours
        is_only_edited = wiki.stamp_of(theirs) == wiki.stamp_of(self._base_text(path))  # merges as any edit
        return is_compiled and not is_only_edited and self.theirs[path].blob in self.manifest.own_lines

    def _keep_our_edition(self, path: str, theirs: str) -> None:
        """Take the person's lines from their edition. Ours is sent only if it has such lines that they lack."""
        ours, agreed = self._our_text(path), self.base.files.get(path)
        is_known_there = agreed is not None and _blob(self.ours, path) in (agreed.blob, agreed.edition)
        has_news = wiki.is_edited(ours) and not is_known_there
        if wiki.is_edited(theirs):
            hashes = self.manifest.own_lines[self.theirs[path].blob]
            merged = wiki.with_their_lines(self._base_text(path), ours, theirs, hashes)
            if merged != ours:
                if not self._may_change(path):
                    return
                memory.write_file(path, merged)
                self.outcome.received += 1
                ours = merged
        edition = blob_id(ours) if ours else ""
        self.base.files[path] = self.theirs[path]._replace(edition=None if has_news else edition)

    # ── Sending ──

    def outgoing(self) -> dict[str, str | None]:
        """The text of each file that differs from the remote's, by path; None for one that was deleted here."""
        changes: dict[str, str | None] = {}
        for path in sorted({*self.ours, *self.theirs}.difference(self.outcome.held_back)):
            agreed = self.base.files.get(path)
            if agreed and agreed.edition == _blob(self.ours, path):
                continue
            if path not in self.ours:
                if agreed and not os.path.lexists(path) and self._may_send_deletion(path):
                    changes[path] = None
            elif self.ours[path].blob == _blob(self.theirs, path):
                self.base.files[path] = self.ours[path]
            elif (text := self._read(path)) is not None:
                changes[path] = text
        return changes

    def _may_send_deletion(self, path: str) -> bool:
        """Of a project that is off, only an erasure travels."""
        name = self.theirs[path].name
        if not self.layout.is_off(name) or is_journal(name):
            return True
        return not _erased(self.ours).isdisjoint(sync_text.lesson_ids(self._base_text(path)))

    def send(self, url: str, changes: Mapping[str, str | None]) -> None:
        files: dict[str, str | None] = {}
        for path, text in changes.items():
            if text is None:
                files[self.theirs[path].name] = None
                del self.base.files[path]
            else:
                files[self.ours[path].name] = text
                self.base.files[path] = self.ours[path]._replace(blob=blob_id(text))
        manifest = self._manifest_after(changes)
        if manifest != self.manifest or MANIFEST not in self.remote:
            files[MANIFEST] = manifest.render()
        if not files:
            self.base.save()
            return
        self.base.commit = self.mirror.commit(self.base.commit, f"Sync {memory.plural(len(changes), 'file')}", files)
        self.base.save(base.IF_PUSHED)
        self.mirror.push(url, self.base.commit, BRANCH)
        base.confirm_push()
        self.outcome.sent = len(changes)

    def _manifest_after(self, changes: Mapping[str, str | None]) -> Manifest:
        unchanged = {version.blob for path, version in self.theirs.items() if path not in changes}
        own_lines = {page: hashes for page, hashes in self.manifest.own_lines.items() if page in unchanged}
        own_lines.update(wiki.own_lines(text for text in changes.values() if text))
        return Manifest(self.layout.projects, own_lines)


def _blob(side: Mapping[str, Version], path: str) -> str:
    return side[path].blob if path in side else ""


def _repeats_lessons(name: str) -> bool:
    return is_journal(name) or name.startswith("wiki/")


def _erased(side: Mapping[str, Version]) -> set[str]:
    return erased_ids(version.name for version in side.values())
