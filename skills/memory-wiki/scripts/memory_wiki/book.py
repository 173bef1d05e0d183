"""The book, `.memory-wiki.json`, in which we note what we wrote to a vault and what a model wrote for it."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import memory
from memory_wiki.files import write_changed
from memory_wiki.state import MAX_RECORD_BYTES, VERSION, check_version
from memory_wiki.text import digest

BOOK = ".memory-wiki.json"


@dataclass
class Draft:
    """A page, a daily log or the index as compiled, before a person's edits are merged in."""

    key: str  # the name that it has unless that was taken or the person moved it
    text: str
    rests: list[str]  # the hashes of the facts of which it may hold a trace

    @cached_property
    def stamp(self) -> str:
        return digest(self.text)


@dataclass
class Revision:
    """What is kept of a draft that was written: none of its words."""

    key: str
    name: str
    lines: str  # a hash of each line
    rests: list[str]


@dataclass
class Claim:
    text: str
    sources: list[str]
    provenance: str


@dataclass
class Writing:
    """A page's prose or a question's answer, which unlike the rest cannot be made again for free."""

    heading: str  # the page's summary, or the question
    claims: list[Claim]
    about: list[str]  # it holds while these facts do
    rests: list[str]  # every fact that the writer saw, and may have put in other words
    gaps: list[str] = field(default_factory=list)
    at: str = ""


@dataclass
class Book:
    revisions: dict[str, Revision] = field(default_factory=dict)  # by stamp
    prose: dict[str, Writing] = field(default_factory=dict)  # by the page's key
    answers: dict[str, Writing] = field(default_factory=dict)

    @classmethod
    def read(cls, path: str) -> Book:
        if not os.path.exists(path):
            return cls()
        try:
            saved = json.loads(memory.read_text(path, MAX_RECORD_BYTES))
            check_version(saved, path)
            return cls(
                revisions={stamp: Revision(**row) for stamp, row in saved["revisions"].items()},
                prose={key: _writing(row) for key, row in saved["prose"].items()},
                answers={key: _writing(row) for key, row in saved["answers"].items()},
            )
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            raise memory.Refusal(f"{path} is damaged; put back a copy, or delete it and run `wiki compile`") from None

    def save(self, path: str) -> None:
        write_changed(path, json.dumps({"version": VERSION, **vars(self)}, default=vars, sort_keys=True))

    def forget(self, existing: set[str]) -> None:
        """Drop every writing whose writer saw a fact that is not among the `existing` hashes."""
        self.prose = {key: prose for key, prose in self.prose.items() if existing.issuperset(prose.rests)}
        self.answers = {key: answer for key, answer in self.answers.items() if existing.issuperset(answer.rests)}


def _writing(row: Mapping[str, Any]) -> Writing:
    return Writing(**{**row, "claims": [Claim(**claim) for claim in row["claims"]]})
