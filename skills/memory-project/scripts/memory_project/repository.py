"""Drafts from the repository's own files: the card, and the commands that its manifests define."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterator

import memory
from memory_project.drafts import REPOSITORY, RUNBOOK, Draft, Material, impersonal, opening
from memory_project.limits import CARD
from memory_project.manifests import READERS, Manifest
from memory_project.pack import MAX_TEXT_BYTES
from memory_project.readme import introduction
from memory_project.tasks import PULL_REQUEST, command_key, task_of

READMES = ("readme.md", "readme.rst", "readme.txt", "readme")
PURPOSE_BYTES = 400
MAX_SCRIPTS = 5  # in one section; the manifest has the others
SCRIPT_BYTES = 120  # what a longer script runs is better read there
# Files that every project keeps under the same name, and what a newcomer wants them for.
GUIDES = {
    "architecture.md": (CARD, "Where to start", "`{}` describes the design."),
    "contributing.md": (RUNBOOK, PULL_REQUEST, "`{}` has the rules for contributions."),
    "pull_request_template.md": (RUNBOOK, PULL_REQUEST, "`{}` is the template for its description."),
    ".changeset": (RUNBOOK, PULL_REQUEST, "A change that is to be released gets a changeset file in `{}/`."),
}


class Repository:
    """The files at a checkout's root. One that cannot be read is named in a warning, and left out."""

    def __init__(self, root: str) -> None:
        self.root = root
        self.is_whole = True
        self.files = self._names_in("")
        self.manifests: dict[str, Manifest] = {}
        self.purpose = ("", "")  # and the file that says so
        readmes = [name for name in READMES if name in self.files]
        for known in (*readmes[:1], *(name for name in READERS if name in self.files)):
            try:
                self._read(known, self.files[known])
            except (memory.Refusal, OSError) as error:
                self.is_whole = False
                memory.say(f"memory: nothing is drafted from {self.files[known]}: {memory.describe(error)}")

    def material(self) -> Material:
        return Material([*self._card(), *self._commands(), *self._guides()], is_whole=self.is_whole)

    def described(self, command: str) -> tuple[str, str]:
        """A command in backticks with what it runs, and the manifest that says so, if one does."""
        for name, manifest in self.manifests.items():
            for defined, script in manifest.scripts.items():
                if command_key(defined) == command_key(command) and 0 < len(script) <= SCRIPT_BYTES:
                    is_showable = script == memory.scrub(impersonal(script, self.root)) and "`" not in script
                    return (f"`{command}` runs `{script}`" if is_showable else f"`{command}`"), name
        return f"`{command}`", ""

    def has_dropped(self, command: str) -> bool:
        """Whether a command runs a script that package.json no longer has."""
        package = self.manifests.get(self.files.get("package.json", ""))
        script = re.match(r"(?:npm|pnpm|yarn|bun) run (\w[\w:-]*)(?: |$)", command)
        return bool(package and script and script[1] not in (defined.split()[-1] for defined in package.scripts))

    def _names_in(self, folder: str) -> dict[str, str]:
        """Each entry's path from the root, by its name in lower case."""
        path = os.path.join(self.root, folder)
        names = sorted(os.listdir(path)) if os.path.isdir(path) else []
        return {name.lower(): f"{folder}/{name}".lstrip("/") for name in names}

    def _read(self, known: str, name: str) -> None:
        path = os.path.join(self.root, name)
        if not memory.inside(path, self.root) or not os.path.isfile(path):
            raise memory.Refusal("it is no file within this repository")
        text = memory.read_text(path, MAX_TEXT_BYTES)
        if known in READERS:
            self.manifests[name] = READERS[known](text, self.files)
            said = self.manifests[name].description
        else:
            said = introduction(text)
        if said and not self.purpose[0]:
            self.purpose = (opening(impersonal(said, self.root), PURPOSE_BYTES), name)

    def _card(self) -> Iterator[Draft]:
        if self.purpose[0]:
            yield Draft(("purpose",), CARD, "Purpose", *self.purpose, REPOSITORY)
        for name, manifest in self.manifests.items():
            if needs := impersonal(", ".join(manifest.needs), self.root):
                yield Draft((f"needs {name}",), CARD, "Constraints", f"Needs {needs}.", name, REPOSITORY)

    def _commands(self) -> Iterator[Draft]:
        """The plainest names first: `test` says more than `test:watch`."""
        counts: Counter[str] = Counter()
        for name, manifest in self.manifests.items():
            for command in (*manifest.usual, *sorted(manifest.scripts, key=lambda command: command.count(":"))):
                task = task_of(command)
                counts[task] += 1
                if task and counts[task] <= MAX_SCRIPTS:
                    source = name if command in manifest.scripts else f"inferred from {name}"
                    text, _ = self.described(command)
                    yield Draft((command_key(command),), RUNBOOK, task, text, source, REPOSITORY)

    def _guides(self) -> Iterator[Draft]:
        found = {**self._names_in("docs"), **self._names_in(".github"), **self.files}
        for known, (file, section, text) in GUIDES.items():
            if path := found.get(known):
                source = path if known.endswith(".md") else f"inferred from {path}/"
                yield Draft((f"guide {known}",), file, section, text.format(path), source, REPOSITORY)
