"""A simulated year of sessions, and what the memory holds at its end.

    python tests/bench/year.py [--sessions 1000] [--seed 1] [--wordings tuned|held-out|all] [--model] [--json]

Five repositories get rules, hear them repeated in other words, and have some reversed; their files are renamed and
deleted, and a command fails and is fixed. The wordings are in tests/bench/wordings.txt. Every step is a call of
the command line, made in this process with a scratch home and a clock that is set to the session's time.

The model's stand-in sees only the prompt. It knows what each wording means, so it shows what the code makes of a
model that reads well, not how well a real one reads.
"""

from __future__ import annotations

import argparse
import io
import json
import os
import random
import re
import runpy
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

runpy.run_path(str(Path(__file__).resolve().parents[1] / "support/paths.py"))

from paths import ROOT

import memory

PROJECTS = ("shop", "ledger", "atlas", "relay", "studio")
TOPICS_PER_PROJECT = 12
MARKS = {"tuned": "+", "held-out": "?", "all": "+?"}
SAYS_A_RULE, REVERSES_IT, HITS_THE_ERROR, MOVES_A_FILE = 0.3, 0.5, 0.05, 0.03  # chances; the second is of a rule said


@dataclass(eq=False)
class Position:
    """One side of a topic, as a model would write it and as people say it."""

    topic: str
    lesson: str
    wordings: list[str] = field(default_factory=list)


@dataclass
class Repository:
    root: Path
    topics: list[str]
    current: dict[str, Position] = field(default_factory=dict)
    said: set[Position] = field(default_factory=set)
    files: dict[str, str] = field(default_factory=dict)  # each noted file's first name, and its present one
    met_error: bool = False

    @property
    def error(self) -> str:
        return f"ModuleNotFoundError: No module named '{self.root.name}'"


class Language:
    """The contents of wordings.txt."""

    def __init__(self, marks: str) -> None:
        self.prompts: dict[str, str] = {}
        self.positions: dict[str, list[Position]] = {}
        for line in (ROOT / "tests/bench/wordings.txt").read_text(encoding="utf-8").splitlines():
            if line[:1].isalpha():
                topic, _, self.prompts[line.partition(":")[0]] = line.partition(":")
            elif line.startswith("="):
                self.positions.setdefault(topic, []).append(Position(topic, line[2:]))
            elif line and line[0] in marks:
                self.positions[topic][-1].wordings.append(line[2:])
        self.chatter = self.positions.pop("chatter")[0].wordings
        self.every = [position for positions in self.positions.values() for position in positions]

    def meaning(self, text: str) -> Position | None:
        """The position that a text states, if it is a model's wording or the whole or the end of a person's."""
        text = text.lower().strip()
        exact = (p for p in self.every if text in map(str.lower, [p.lesson, *p.wordings]))
        partly = (p for p in self.every if any(wording.lower().endswith(text) for wording in p.wordings))
        return next(exact, None) or next(partly, None)

    def answer(self, prompt: str) -> dict[str, Any]:
        """The stand-in for a model. Beside each sound proposal it makes one up, with a quote that nobody said."""
        kept = {known: self.meaning(text) for known, text in re.findall(r"(?m)^- (\w{8}) \(\S+\) (.*)$", prompt)}
        proposals = []
        for line in re.findall(r"(?m)^\[person\] (.*)$", prompt):
            for position in (position for position in self.every if line in position.wordings):
                related = {known: other for known, other in kept.items() if other and other.topic == position.topic}
                proposal = {
                    "title": position.lesson, "body": position.lesson, "kind": "preference", "scope": "project",
                    "evidence": line, "confidence": 0.9,
                    "confirms": next((known for known in related if related[known] is position), ""),
                    "supersedes": [known for known in related if related[known] is not position],
                }  # fmt: skip
                proposals += [proposal, {**proposal, "body": "Deploy on Fridays.", "evidence": "we deploy on Fridays"}]
        return {"lessons": proposals}


class Year:
    def __init__(self, folder: Path, seed: int, marks: str, with_model: bool) -> None:
        self.folder, self.with_model = folder, with_model
        self.random, self.language = random.Random(seed), Language(marks)
        self.clock, self.reversals = time.time() - 365 * memory.DAY, 0
        self.repositories = [self.new_repository(name) for name in PROJECTS]

    def run(self, repository: Repository, *arguments: object) -> Any:
        """What a command prints with --json."""
        os.chdir(repository.root)
        out, err = io.TextIOWrapper(io.BytesIO(), encoding="utf-8"), io.StringIO()
        with mock.patch.multiple(sys, stdout=out, stderr=err), mock.patch("time.time", lambda: self.clock):
            status = memory.main([*map(str, arguments), "--json"])
        if status:
            raise RuntimeError(f"{arguments} failed: {err.getvalue()}")
        out.seek(0)
        return json.load(out)

    def new_repository(self, name: str) -> Repository:
        topics = self.random.sample(sorted(self.language.positions), TOPICS_PER_PROJECT)
        repository = Repository(self.folder / name, topics)
        repository.root.mkdir()
        for part in ("schema", "routes", "prices"):
            path = repository.files[f"{name}_{part}.py"] = f"{name}_{part}.py"
            (repository.root / path).write_text(f"# the {part} of {name}\n")
        for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", f"Start {name}"]):
            git(repository, *arguments)
        for path in repository.files:
            self.run(repository, "remember", f"{path} is generated: edit its template instead.", "--file", path)
        return repository

    def messages(self, repository: Repository) -> Iterator[tuple[str, Any]]:
        """The roles and contents of one session, which may change what is true in the repository."""
        lines = self.random.sample(self.language.chatter, 2)
        if self.random.random() < SAYS_A_RULE:
            topic = self.random.choice(repository.topics)
            before, sides = repository.current.get(topic), self.language.positions[topic]
            others = [side for side in sides if side is not before]
            if not before or (others and self.random.random() < REVERSES_IT):
                repository.current[topic] = self.random.choice(others)
                self.reversals += bool(before)
            repository.said.add(repository.current[topic])
            lines.insert(1, self.random.choice(repository.current[topic].wordings))
        for line in lines:
            yield "user", line
            yield "assistant", [{"type": "text", "text": "Done."}]
        if self.random.random() < HITS_THE_ERROR:
            repository.met_error, flags = True, self.random.choice(["", " -q", " tests/"])
            for command, output in ((f"pytest{flags}", repository.error), (f"PYTHONPATH=src pytest{flags}", "")):
                call = f"toolu_{self.random.getrandbits(64):x}"
                result = {"content": output and f"Exit code 1\n{output}", "is_error": bool(output)}
                yield "assistant", [{"type": "tool_use", "id": call, "name": "Bash", "input": {"command": command}}]
                yield "user", [{"type": "tool_result", "tool_use_id": call, **result}]

    def session(self, number: int) -> None:
        repository, path = self.random.choice(self.repositories), self.folder / f"session-{number}.jsonl"
        with path.open("w", encoding="utf-8") as file:
            for step, (role, content) in enumerate(self.messages(repository)):
                record = {"type": role, "sessionId": path.stem, "cwd": str(repository.root), "uuid": f"{number}-{step}"}
                record["timestamp"] = memory.now(self.clock - 600 + step)
                print(json.dumps({**record, "message": {"role": role, "content": content}}), file=file)
        if self.with_model:
            prompt = self.run(repository, "distill", "--prompt", path)
            answer = self.folder / "answer.json"
            answer.write_text(json.dumps(self.language.answer(prompt["prompt"])), encoding="utf-8")
            self.run(repository, "distill", "--answer", answer)
        else:
            self.run(repository, "distill", "--no-model", path)
        if self.random.random() < MOVES_A_FILE:
            self.move_a_file(repository, number)

    def move_a_file(self, repository: Repository, number: int) -> None:
        """Rename a noted file, or one time in five delete it."""
        first = self.random.choice(sorted(repository.files))
        if name := repository.files[first]:
            repository.files[first] = f"moved_{number}.py" if self.random.random() < 0.8 else ""
            git(repository, *(["mv", name, repository.files[first]] if repository.files[first] else ["rm", name]))
            git(repository, "commit", "-qm", "Move a file")

    def live(self, sessions: int) -> None:
        for number in range(sessions):
            self.clock += 364 * memory.DAY / sessions
            self.session(number)
            if number % 20 == 19:  # weekly, in a year of 1,000 sessions
                for repository in self.repositories:
                    self.run(repository, "curate", "--no-model")

    def judge(self, repository: Repository) -> Counter[str]:
        """Compare what a session would be given, at its start and at a prompt on each topic, with what is true."""
        prompts = [self.language.prompts[topic] for topic in self.language.positions]
        hits = self.run(repository, "recall")
        for prompt in [*prompts, *(f"edit the generated {name}" for name in repository.files), repository.error]:
            hits += self.run(repository, "recall", prompt)
        lessons = {lesson["id"]: lesson for lesson in self.run(repository, "list")}
        given = {lessons[hit["id"]]["body"] for hit in hits if hit["id"] in lessons}
        stated = {self.language.meaning(body) for body in given} - {None}
        quoted = " ".join(hit["text"] for hit in hits if hit["type"] == "journal")
        dredged = {position for position in repository.said if any(said in quoted for said in position.wordings)}
        current, text = set(repository.current.values()), " ".join(hit["text"] for hit in hits)
        others = (other.root.name for other in self.repositories if other is not repository)
        strays = sum(f"{name}_" in text or f"'{name}'" in text for name in others)
        noted = {first: f"{first} is generated" in text for first in repository.files}
        rules = [lesson for lesson in lessons.values() if lesson["origin"] != "remember" and not lesson["errors"]]
        return Counter(
            current_rules=len(current),
            recalled=len(stated & current),
            reversed_injected=len((stated | dredged) & repository.said - current),
            wrong_project=len(stated - repository.said) + strays,
            lessons=len(rules),
            junk=sum(not self.language.meaning(lesson["body"]) for lesson in rules),
            errors_met=repository.met_error,
            fix_lessons=sum(bool(lesson["errors"]) for lesson in lessons.values()),
            files_renamed=sum(name not in (first, "") for first, name in repository.files.items()),
            files_deleted=sum(not name for name in repository.files.values()),
            file_notes_wrong=sum(noted[first] != bool(name) for first, name in repository.files.items()),
        )


def git(repository: Repository, *arguments: str) -> None:
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    subprocess.run(["git", *identity, *arguments], cwd=repository.root, check=True, capture_output=True)


def simulate(sessions: int, seed: int, wordings: str, with_model: bool) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        (folder / "bin").mkdir()
        (folder / "bin/git").symlink_to(
            next(path for part in os.get_exec_path() if (path := Path(part, "git")).exists())
        )
        scratch = {"HOME": str(folder), "TMPDIR": str(folder), "PATH": str(folder / "bin"), "GIT_CONFIG_NOSYSTEM": "1"}
        with mock.patch.dict(os.environ, scratch, clear=True), mock.patch("sys.stdin", io.StringIO()):
            year = Year(folder, seed, MARKS[wordings], with_model)
            year.live(sessions)
            totals: Counter[str] = Counter(sessions=sessions, reversals=year.reversals)
            for repository in year.repositories:
                totals.update(year.judge(repository))
        os.chdir(ROOT)
    return {**totals, "lessons_per_rule": round(totals["lessons"] / max(totals["current_rules"], 1), 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description="A simulated year of sessions, and what the memory holds at its end.")
    parser.add_argument("--sessions", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--wordings", choices=MARKS, default="all")
    parser.add_argument("--model", action="store_true", help="add the model pass, answered by a stand-in")
    parser.add_argument("--json", action="store_true")
    args, began = parser.parse_args(), time.monotonic()
    figures = simulate(args.sessions, args.seed, args.wordings, args.model)
    figures.update(wall_seconds=round(time.monotonic() - began, 1), cpu_seconds=round(time.process_time(), 1))
    table = "\n".join(f"{name.replace('_', ' '):<20}{value}" for name, value in figures.items())
    print(json.dumps(figures) if args.json else f"A simulated year\n{table}")


if __name__ == "__main__":
    main()
