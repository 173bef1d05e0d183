"""What a build tool's file says of a project. Each reader takes the file's text, and runs nothing."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

import memory
from memory_project.tasks import NODE_RUNNERS

LOCK_FILES = {"bun.lock": "bun", "bun.lockb": "bun", "pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn"}
SCRIPT_NAME = r"[A-Za-z][\w:.-]{0,40}"


@dataclass
class Manifest:
    description: str = ""
    needs: list[str] = field(default_factory=list)  # tools, with their versions
    scripts: dict[str, str] = field(default_factory=dict)  # the commands that it defines, with what each runs if known
    usual: list[str] = field(default_factory=list)  # the commands that its tool has for any project


def _package_json(text: str, files: Collection[str]) -> Manifest:
    package = memory.parse_json(text, "package.json")
    if not isinstance(package, dict):
        raise memory.Refusal("package.json holds no JSON object")
    pinned = re.match(rf"({NODE_RUNNERS})@([\w.-]+)", str(package.get("packageManager")))
    runner = pinned[1] if pinned else next((tool for name, tool in LOCK_FILES.items() if name in files), "npm")
    needs = {**_strings(package.get("engines")), **({pinned[1]: pinned[2]} if pinned else {})}
    scripts = _strings(package.get("scripts"))
    hooks = {f"{when}{name}" for when in ("pre", "post") for name in (*scripts, "install", "publish")}
    names = [name for name in scripts if name not in hooks and re.fullmatch(SCRIPT_NAME, name)]
    return Manifest(
        description=_strings(package).get("description", ""),
        needs=[f"{tool} {version}" for tool, version in needs.items()],
        scripts={f"{runner} run {name}": scripts[name] for name in names},
        usual=[f"{runner} install"],
    )


def _go_mod(text: str, files: Collection[str]) -> Manifest:
    needs = [f"Go {version} or later" for version in re.findall(r"(?m)^go[ \t]+(\d[\w.]*)", text)]
    return Manifest(needs=needs, usual=["go build ./...", "go test ./..."])


def _cargo_toml(text: str, files: Collection[str]) -> Manifest:
    package = _table(text, "package") or _table(text, "workspace.package")
    needs = [f"Rust {package['rust-version']} or later"] if package.get("rust-version") else []
    return Manifest(package.get("description", ""), needs, usual=["cargo build", "cargo test"])


def _pyproject_toml(text: str, files: Collection[str]) -> Manifest:
    project = _table(text, "project") or _table(text, "tool.poetry")
    needs = [f"Python {project['requires-python']}"] if project.get("requires-python") else []
    install, prefix = "pip install -e .", ""
    if "uv.lock" in files:
        install, prefix = "uv sync", "uv run "
    elif "poetry.lock" in files:
        install, prefix = "poetry install", "poetry run "
    usual = [install] if project else []
    if re.search(r"(?m)^\[tool\.pytest\b", text):
        usual.append(f"{prefix}pytest")
    return Manifest(project.get("description", ""), needs, usual=usual)


def _mise_toml(text: str, files: Collection[str]) -> Manifest:
    tasks = _table(text, "tasks")
    for name in re.findall(rf"""(?m)^\[tasks\.("{SCRIPT_NAME}"|[\w-]+)\]""", text):
        tasks[name.strip('"')] = _table(text, f"tasks.{name}").get("run", "")
    return Manifest(scripts={f"mise run {name}": runs for name, runs in tasks.items()})


def _makefile(text: str, files: Collection[str]) -> Manifest:
    targets = re.findall(r"(?m)^([A-Za-z][\w-]*)[ \t]*:(?!:*=)", text)
    return Manifest(scripts={f"make {target}": "" for target in targets})


def _justfile(text: str, files: Collection[str]) -> Manifest:
    recipes = re.findall(r"(?m)^@?([A-Za-z][\w-]*)(?: +\*\w+| +\w+=\S+)* *:(?!=)", text)  # that need no argument
    return Manifest(scripts={f"just {recipe}": "" for recipe in recipes})


def _strings(value: Any) -> dict[str, str]:
    return {key: text for key, text in value.items() if isinstance(text, str)} if isinstance(value, dict) else {}


def _table(toml: str, name: str) -> dict[str, str]:
    """A table's plain one-line strings. Python 3.9 has no TOML parser, so any other value is left out."""
    table = re.search(rf"(?ms)^[ \t]*\[{re.escape(name)}\](.*?)(?=^[ \t]*\[|\Z)", toml)
    body = re.sub(r"""(?s)("{3}|'{3}).*?\1""", "", table[1]) if table else ""
    pair = rf"""(?m)^[ \t]*"?({SCRIPT_NAME})"?[ \t]*=[ \t]*(?:"([^"\\\n]*)"|'([^'\n]*)')[ \t]*(?:#.*)?$"""
    return {key: double or single for key, double, single in re.findall(pair, body)}


# By the file's name in lower case. A task runner's commands come before those of the tools that it calls.
READERS: dict[str, Callable[[str, Collection[str]], Manifest]] = {
    "makefile": _makefile,
    "justfile": _justfile,
    "mise.toml": _mise_toml,
    ".mise.toml": _mise_toml,
    "package.json": _package_json,
    "go.mod": _go_mod,
    "cargo.toml": _cargo_toml,
    "pyproject.toml": _pyproject_toml,
}
