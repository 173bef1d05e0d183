"""Which drafts go into a pack, change or leave it. A draft that anybody has touched or deleted is theirs for good."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import memory
from memory_project import decisions, layout, ledger
from memory_project.drafts import DECISIONS, MEMORY, REPOSITORY, RUNBOOK, Draft, Material
from memory_project.init import template
from memory_project.ledger import LEDGER, Row, digest, fingerprint, gist_of
from memory_project.limits import CARD, DECISION, GOTCHAS, HANDOFF, Size, kind_of
from memory_project.pack import Pack
from memory_project.text import find_section, is_signed, signed, stamped

SHARE = 2 / 3  # of a file's limit that drafts may bring it to; the rest is room for the next writer


@dataclass(frozen=True)
class Change:
    action: str  # add, update or remove
    file: str
    section: str
    text: str
    source: str
    origin: str


class Desk:
    """A copy of the pack's files, on which drafts are worked out. Only `save` writes."""

    def __init__(self, pack: Pack) -> None:
        self.pack = pack
        self.saved = {name: pack.read(name) for name in (CARD, HANDOFF, RUNBOOK, GOTCHAS)}
        self.saved.update({name: pack.read(name) for name in decisions.files(pack).values()})
        self.texts = dict(self.saved)
        record = pack.read(LEDGER)
        self.was_interrupted = ledger.has_pending(record)
        self.saved_rows = ledger.parsed(record, {fingerprint(piece) for _, piece in self._pieces()})
        self.rows = dict(self.saved_rows)
        self.changes: list[Change] = []
        self.left_out = 0  # for want of room

    def fill(self, material: Material) -> None:
        """Draft into the files that nobody has written in, and remove nothing."""
        written = {name.partition("/")[0] for name in self.texts if self._has_own_text(name)}
        drafts = [draft for draft in self._distinct(material) if draft.file not in written]
        if not self._is_all_of_one_session(drafts):
            drafts = [draft for draft in drafts if draft.file != HANDOFF]
        self._take(drafts)

    def refresh(self, material: Material) -> None:
        drafts = list(self._distinct(material))
        current = {digest(key) for draft in drafts for key in draft.keys}
        standing = {row for key, row in self.rows.items() if key in current}
        gone = set(map(digest, material.gone))
        for key, row in list(self.rows.items()):
            if row not in standing and (key in gone or (row.origin == REPOSITORY and material.is_whole)):
                self._remove(row)
        if not self._is_all_of_one_session(drafts):
            for row in self._rows_in(HANDOFF):
                self._remove(row)
        self._take(drafts)

    def save(self) -> None:
        """A decision's file is removed last, so that a run after a kill does not give its number to another."""
        self._write(LEDGER, ledger.in_transit(self.saved_rows, self.rows))
        changed = [name for name, text in self.texts.items() if text != self.saved.get(name, "")]
        for name in sorted(changed, key=lambda name: not self.texts[name]):
            self._write(name, self.texts[name])
        self._write(LEDGER, ledger.rendered(self.rows))

    def _distinct(self, material: Material) -> Iterator[Draft]:
        seen: set[str] = set()
        for draft in material.drafts:
            is_wanted = draft.file != HANDOFF or self._may_have_handoff(draft)
            if draft.is_safe and is_wanted and seen.isdisjoint(draft.keys):
                seen.update(draft.keys)
                yield draft

    def _may_have_handoff(self, draft: Draft) -> bool:
        """The handoff is one snapshot, so a draft joins no writer's text and replaces no later session."""
        days = re.findall(r"\(draft: session .*(\d{4}-\d\d-\d\d)\)", self.texts[HANDOFF])
        return not self._has_own_text(HANDOFF) and all(day <= draft.source[-len(day) :] for day in days)

    def _is_all_of_one_session(self, drafts: list[Draft]) -> bool:
        """Whether the handoff's drafts so far may stay beside these."""
        marks = [self.texts[HANDOFF], *(draft.mark for draft in drafts)]
        return len(set(re.findall(r"\(draft: session (\S+)", " ".join(marks)))) <= 1

    def _rows_in(self, name: str) -> list[Row]:
        rows = {row.written: row for row in self.rows.values()}
        prints = map(fingerprint, layout.pieces(name, self.texts[name]))
        return [rows[written] for written in prints if written in rows]

    def _has_own_text(self, name: str) -> bool:
        ours = {row.written for row in self.rows.values()}
        return not layout.is_blank(layout.without(name, self.texts[name], lambda piece: fingerprint(piece) in ours))

    def _untouched(self, row: Row) -> tuple[str, str] | None:
        """The file and the piece of a draft that still is as it was written."""
        return next(((name, piece) for name, piece in self._pieces() if fingerprint(piece) == row.written), None)

    def _pieces(self) -> Iterator[tuple[str, str]]:
        return ((name, piece) for name, text in self.texts.items() for piece in layout.pieces(name, text))

    def _take(self, drafts: list[Draft]) -> None:
        for draft in drafts:
            row = next((self.rows[key] for key in map(digest, draft.keys) if key in self.rows), None)
            if row is None:
                self._add(draft)
            elif row.gist != gist_of(draft) and (row.origin, draft.origin) != (MEMORY, REPOSITORY):
                self._update(draft, row)

    def _add(self, draft: Draft) -> None:
        if self._is_said(draft):
            return
        if draft.file == DECISIONS:
            numbers = (decisions.number_of(name) for name in self.texts if kind_of(name) == DECISION)
            name, text = decisions.file_name(max(numbers, default=0) + 1), ""
        else:
            name, text = draft.file, self.texts[draft.file] or template(draft.file)
        self._put("add", draft, name, layout.added(name, text, draft))

    def _is_said(self, draft: Draft) -> bool:
        """Whether a writer has the same there already: a title, a command in that section, or the very words."""
        if draft.file == DECISIONS:
            titles = (text.partition("\n")[0] for text in self.texts.values())
            return any(title.casefold().endswith(f": {draft.heading}".casefold()) for title in titles)
        section = find_section(self.texts[draft.file], draft.heading)
        if not section or draft.file == GOTCHAS:
            return bool(section)
        command = re.match(r"`[^`]+`(?= runs |$)", draft.text)
        own = re.sub(r"(?m)^.*\(draft: .*", "", section.body)
        return f"- {draft.text} (draft: " in section.body or (command[0] if command else draft.text) in own

    def _update(self, draft: Draft, row: Row) -> None:
        place = self._untouched(row)
        if place and place[0].partition("/")[0] == draft.file:
            name, old = place
            text = layout.swapped(name, self.texts[name], old, layout.piece_of(draft, name))
            if self._put("update", draft, name, text):
                fresh = self.rows[digest(draft.keys[0])]
                self.rows = {key: fresh if other == row else other for key, other in self.rows.items()}

    def _put(self, action: str, draft: Draft, name: str, text: str) -> bool:
        """Change a file if that leaves it room, or makes it no longer."""
        if name == HANDOFF:
            text = stamped(text, layout.ACTOR)
        elif name == CARD and not is_signed(text) and not self._has_own_text(CARD):
            text = signed(text, layout.ACTOR)
        limit = self.pack.limit(name)
        room = Size(int(limit.bytes * SHARE), int(limit.lines * SHARE))
        if not room.holds(text) and Size.of(text).bytes > Size.of(self.texts.get(name, "")).bytes:
            self.left_out += 1
            return False
        self.texts[name] = text
        row = Row(draft.origin, gist_of(draft), fingerprint(layout.piece_of(draft, name)))
        self.rows.update(dict.fromkeys(map(digest, draft.keys), row))
        self.changes.append(Change(action, name, draft.heading, draft.text, draft.source, draft.origin))
        return True

    def _remove(self, row: Row) -> None:
        """Its row goes too, so that it returns if its source does."""
        if place := self._untouched(row):
            name, old = place
            self.texts[name] = layout.swapped(name, self.texts[name], old, "")
            self.rows = {key: other for key, other in self.rows.items() if other != row}
            self.changes.append(Change("remove", name, "", old.partition("\n")[0].lstrip("#-* "), "", row.origin))

    def _write(self, name: str, text: str) -> None:
        """With the line ends and the BOM that the file has."""
        path = Path(self.pack.path(name))
        if not text:
            memory.remove_file(str(path))
            return
        before = path.read_bytes() if path.exists() else b""
        if b"\r\n" in before:
            text = text.replace("\n", "\r\n")
        bom = codecs.BOM_UTF8 if before.startswith(codecs.BOM_UTF8) else b""
        memory.write_file(str(path), bom + text.encode())
