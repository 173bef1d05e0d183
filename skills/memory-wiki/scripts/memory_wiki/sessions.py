"""A journal in brief: for each local day of a session, what was asked and what came of it."""

from __future__ import annotations

import json
import os
import re
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

import memory
from memory_wiki.discussions import Discussion, discussions_in
from memory_wiki.files import write_changed
from memory_wiki.text import capitalised, sentences
from memory_wiki.words import gist, is_filler, parts_in

EDITION = 2  # of the cache
LAST_EXCHANGES = 4  # which say how it ended; the first, which says what was wanted, is kept as well
ASKED_BYTES = 260  # of an exchange: two or three sentences, so that a day's log can be skimmed
ANSWERED_BYTES = 360
MIN_TITLE_CHARS = 30  # a shorter sentence rarely names the subject
MAX_TITLE_BYTES = 90
MAX_PARTS = 2  # of the project, in which a sitting edited most
_GREETING = re.compile(r"(?i)^(?:hey|hi|hello|okay|ok|so)\b[^,!.]{0,20}[,!] ")


class Exchange(NamedTuple):
    asked: str  # what the person said
    answered: str  # and the agent's last reply to it


@dataclass
class Sitting:
    """One session on one day, or one progress event."""

    key: str
    at: str
    session: str
    host: str
    exchanges: list[Exchange] = field(default_factory=list)
    prompts: int = 0
    commands: int = 0
    failed: int = 0
    edited: list[str] = field(default_factory=list)
    parts: list[str] = field(default_factory=list)
    progress: str = ""

    @property
    def said(self) -> list[str]:
        return [text for exchange in self.exchanges for text in exchange]

    @property
    def title(self) -> str:
        """The first thing said that is more than a greeting."""
        opening = next((text for text in self.said if text), "")
        told = next((sentence for sentence in sentences(opening) if len(sentence) > MIN_TITLE_CHARS), opening)
        return memory.clip(capitalised(_GREETING.sub("", told)), MAX_TITLE_BYTES).rstrip(".") or "Work without a prompt"


@dataclass
class Reading:
    """What the wiki takes from one journal."""

    sittings: list[Sitting] = field(default_factory=list)
    discussions: list[Discussion] = field(default_factory=list)
    prompts: list[str] = field(default_factory=list)  # the key of each, by which a discussion may ever have been cited


def local(moment: str, form: str = "%Y-%m-%d") -> str:
    return time.strftime(form, time.localtime(max(memory.seconds(moment), 0)))


def _exchanges(entries: Sequence[memory.Entry]) -> list[Exchange]:
    """The first and the last ones, in brief. Thanks that got no reply are left out."""
    found: list[Exchange] = []
    for entry in entries:
        if entry.role == "person":
            found.append(Exchange(entry.text, ""))
        elif entry.role == "agent":
            asked = found.pop().asked if found else ""
            found.append(Exchange(asked, entry.text))
    del found[1:-LAST_EXCHANGES]
    if len(found) > 1 and not found[-1].answered and all(map(is_filler, sentences(found[-1].asked))):
        found.pop()
    return [Exchange(gist(asked, ASKED_BYTES), gist(answered, ANSWERED_BYTES)) for asked, answered in found]


def _sitting(entries: Sequence[memory.Entry], session: str, host: str) -> Sitting:
    commands = [entry for entry in entries if entry.role == "command" and not memory.is_exploring(entry.text)]
    paths = [path for entry in entries if entry.role == "edit" for path in entry.text.split("\n")]
    names = (path.replace("\\", "/").rpartition("/")[2] for path in paths)
    return Sitting(
        key=entries[0].key,
        at=entries[0].at,
        session=session,
        host=host,
        exchanges=_exchanges(entries),
        prompts=sum(entry.role == "person" for entry in entries),
        commands=len(commands),
        failed=sum(1 for entry in commands if entry.exit),
        edited=[name for name in memory.unique(names) if name],
        parts=[part for part, _ in Counter(parts_in(paths)).most_common(MAX_PARTS)],
    )


def _read(path: str, header: Mapping[str, Any]) -> Reading:
    if header.get("agent"):  # a subagent's work shows in its parent's
        return Reading()
    session = str(header.get("session") or "")
    host = str(header.get("host") or "agent")
    entries = [entry for entry, _ in memory.read_journal(path)]
    if host == "progress":
        return Reading([Sitting(entry.key, entry.at, "", host, progress=entry.text) for entry in entries])
    days = (_sitting(list(group), session, host) for _, group in groupby(entries, lambda entry: local(entry.at)))
    return Reading(
        sittings=[sitting for sitting in days if sitting.exchanges or sitting.edited],
        discussions=list(discussions_in(path, entries, session)),
        prompts=[entry.key for entry in entries if entry.role in ("person", "relayed")],
    )


def _from_cache(saved: Mapping[str, Any]) -> Reading:
    rows = ({**row, "exchanges": [Exchange(*pair) for pair in row["exchanges"]]} for row in saved["sittings"])
    discussions = [Discussion(**row) for row in saved["discussions"]]
    return Reading([Sitting(**row) for row in rows], discussions, saved["prompts"])


def read_journals(project: memory.Project, save: bool) -> dict[str, Reading]:
    """Each journal's reading, by its path. Only a journal that has changed is read again."""
    cache = memory.home("cache", "wiki", f"{project.key}.json")
    edition = [EDITION, memory.__version__, *time.tzname]
    saved = memory.read_state(cache)
    before = saved.get("journals", {}) if saved.get("edition") == edition else {}
    readings, journals = {}, {}
    for path, header in memory.journals(project):
        name, stamp = os.path.basename(path), memory.stamp(path)
        is_known = before.get(name, {}).get("stamp") == stamp
        readings[path] = _from_cache(before[name]) if is_known else _read(path, header)
        journals[name] = {"stamp": stamp, **vars(readings[path])}
    if save and (journals or saved):
        text = json.dumps({"edition": edition, "journals": journals}, default=vars, ensure_ascii=False)
        write_changed(cache, text, durable=False)
    return readings
