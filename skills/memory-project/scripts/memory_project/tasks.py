"""Which section of the runbook a command belongs in."""

from __future__ import annotations

import re

import memory

SET_UP, BUILD, TEST, CHECK, RUN, RELEASE = "Set up", "Build", "Test", "Check", "Run", "Release"
PULL_REQUEST, OTHER, CONVENTIONS = "Open a pull request", "Other commands", "Conventions"
SECTIONS = (SET_UP, BUILD, RUN, TEST, CHECK, PULL_REQUEST, CONVENTIONS, RELEASE, "Recover", OTHER)
# The words of a program's or a script's name that tell its task. The first row that fits counts.
WORDS = {
    RELEASE: "release publish deploy",
    TEST: "test tests e2e pytest unittest jest vitest mocha rspec phpunit ctest tox nox nextest",
    CHECK: """check verify lint vet typecheck fmt format gofmt rustfmt prettier black eslint pylint ruff flake8 clippy
        biome rubocop tsc mypy pyright""",
    BUILD: "build compile cmake",
    SET_UP: "install setup bootstrap",
    RUN: "dev start serve",
}
NODE_RUNNERS = "npm|pnpm|yarn|bun"


def task_of(command: str) -> str:
    """A section's title, or nothing. Options and paths do not count: formatting a test is no test."""
    words = next(iter(memory.shell_commands(command)), [""])
    if re.match(r"npm ci\b|uv sync\b|go mod download\b", " ".join(words)):
        return SET_UP
    parts = set(re.split(r"[:_.-]", words[0].rpartition("/")[2]))
    for before, word in zip(words, words[1:]):
        is_script = before in ("run", "make", "just")  # elsewhere a name with dashes is a branch's or a file's
        parts.update(re.split(r"[:_-]" if is_script and word[:1] != "-" else ":", word))
    return next((task for task, known in WORDS.items() if not parts.isdisjoint(known.split())), "")


def command_key(command: str) -> str:
    """One key for `pnpm lint` and `pnpm run lint`. Bun's own `test` and `build` are not the scripts so named."""
    return "command " + re.sub(rf"^(?!bun run (?:test|build)(?: |$))({NODE_RUNNERS}) run ", r"\1 ", command)
