"""One project's questions and attempts in docs/ai/learning/. The attempts are the truth; all else is replayed."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

import memory
from memory_coach.records import FORMAT, Attempt, Fields, Question, T, attempt_from, question_from, records

QUESTIONS, ATTEMPTS = "question-bank.jsonl", "attempts.jsonl"
MAX_FILE_BYTES = 16_000_000  # some 40,000 questions or attempts; each command reads them all


class Bank:
    def __init__(self, project: memory.Project) -> None:
        self.project = project
        self.folder = Path(os.path.realpath(project.root), memory.PROJECT_PACK, "learning")

    def exists(self) -> bool:
        return (self.folder / QUESTIONS).is_file()

    def path(self, name: str) -> str:
        path = str(self.folder / name)
        if os.path.realpath(path) != path:
            raise memory.Refusal(f"{path} is reached through a link; replace the link with the file or folder itself")
        return path

    @contextmanager
    def locked(self) -> Iterator[None]:
        with memory.lock(self.path(".coach.lock")):
            if not os.path.exists(self.path(".gitignore")):  # grades and private lessons are not for the team
                self.write(".gitignore", "*\n")
            for draft in self.folder.glob(".*.tmp"):  # left by a kill, and out of the reach of `forget --hard`
                draft.unlink()
            yield

    def questions(self) -> dict[str, Question]:
        """All of them by id, the retired ones too."""
        found: dict[str, Question] = {}
        for question in self._read(QUESTIONS, question_from):
            if question.id in found:
                raise memory.Refusal(f"{self.path(QUESTIONS)} has the id {question.id} twice; remove one of the lines")
            found[question.id] = question
        return found

    def live_questions(self) -> list[Question]:
        return [question for question in self.questions().values() if not question.retired]

    def attempts(self) -> list[Attempt]:
        """Oldest first."""
        return sorted(self._read(ATTEMPTS, attempt_from), key=lambda attempt: attempt.at)

    def save_questions(self, questions: Iterable[Question]) -> None:
        self._save(QUESTIONS, questions)

    def save_attempts(self, attempts: Iterable[Attempt]) -> None:
        self._save(ATTEMPTS, attempts)

    def write(self, name: str, text: str) -> None:
        """A file that would not change is left alone, so that an editor which has it open is not disturbed."""
        path = self.path(name)
        if not os.path.exists(path) or Path(path).read_bytes() != text.encode("utf-8", "replace"):
            memory.write_file(path, text)

    def source_hash(self, source: str) -> str:
        """The present state of a file that a question is about; empty if it is no readable file of this repository."""
        path = os.path.join(self.project.root, re.split(r"[#:\0]", source.replace("\\", "/"))[0])
        if os.path.isfile(path) and memory.inside(path, self.project.root):
            with suppress(memory.Refusal, OSError):
                return memory.sha256(memory.read_text(path))[:12]
        return ""

    def is_stale(self, question: Question) -> bool:
        return bool(question.source_hash) and question.source_hash != self.source_hash(question.source)

    def _read(self, name: str, build: Callable[[Fields], T]) -> list[T]:
        path = self.path(name)
        return records(memory.read_text(path, MAX_FILE_BYTES), path, build) if os.path.exists(path) else []

    def _save(self, name: str, rows: Iterable[Question | Attempt]) -> None:
        text = "".join(json.dumps({"format": FORMAT, **asdict(row)}, ensure_ascii=False) + "\n" for row in rows)
        if len(text.encode("utf-8", "replace")) > MAX_FILE_BYTES:
            raise memory.Refusal(
                f"{self.path(name)} would pass its limit of {MAX_FILE_BYTES:,} bytes; remove old lines"
            )
        self.write(name, text)


def all_banks(own: memory.Project) -> dict[str, Bank]:
    """Each known project that has a bank, by its key. This checkout stands for its own project."""
    banks = {project.key: Bank(project) for project in [*memory.all_projects(), own]}
    return {key: bank for key, bank in banks.items() if bank.exists()}
