"""A host that has nothing in common with the real ones works once its one class is in HOSTS.

Quill runs the commands in its `quill.conf` at every event, speaks JSON of its own, and logs `who|when|what` lines.
"""

import inspect
import json
import shutil
import subprocess
import sys

import pytest
from world import World, ago, copy_pack

from memory import Action, Entry, Event, Host, HostFile


class Quill(Host):
    name = "quill"
    title = "Quill"
    transcripts = ("logs/*.log",)
    hooks_file = "quill.conf"
    instructions_file = "QUILL.md"

    def event(self, payload):
        stage = {"hello": "start", "ask": "prompt", "run": "tool", "oops": "error", "bye": "end"}.get(payload.get("on"))
        if not stage:
            return None
        return Event(
            stage,
            session=payload["chat"],
            cwd=payload["dir"],
            transcript=payload.get("log", ""),
            prompt=payload.get("words", ""),
            command=payload.get("line", ""),
            output=payload.get("printed", ""),
            failed=stage == "error",
        )

    def answer(self, event, answer):
        said = {"tell": answer.context, "veto": answer.refusal, "toast": answer.notice}
        return {key: text for key, text in said.items() if text}

    def wiring(self, path, command):
        file = HostFile(path)
        theirs = [line for line in file.text.splitlines(keepends=True) if not line.startswith("memory = ")]
        file.text = "".join(theirs) + (f"memory = {command}\n" if command else "")
        return file

    def lines(self, path, offset):
        with open(path, "rb") as file:
            file.seek(offset)
            while line := file.readline():
                parts = line.decode().rstrip("\n").split("|", 2)
                yield dict(zip(("who", "timestamp", "what"), parts)) if len(parts) == 3 else None, file.tell()

    def recognises(self, line):
        return "who" in line

    def entries(self, line, reader):
        if line["who"] == "chat":
            reader.session.id, reader.session.cwd = line["what"].split(" ", 1)
        elif line["who"] == "me":
            yield from reader.person(line["what"])
        elif line["who"] == "quill":
            yield Entry("agent", line["what"])
        elif line["who"] == "sh":
            command, status, output = line["what"].split(" => ")
            yield reader.call("", Action("command", command))
            yield reader.result("", int(status), output)


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    """The pack with that class added to memory.py, and no other change."""
    folder = copy_pack(tmp_path_factory.mktemp("quill") / "memory")
    source, guard, rest = (folder / "memory.py").read_text(encoding="utf-8").rpartition('if __name__ == "__main__"')
    added = f"{inspect.getsource(Quill)}\n\nHOSTS['quill'] = Quill()\n"
    (folder / "memory.py").write_text(source + added + guard + rest, encoding="utf-8")
    sums = [sys.executable, "-B", "-c", "import memory; print(memory.pack_sums(), end='')"]
    shutil.rmtree(folder / "__pycache__", ignore_errors=True)
    (folder / "SHA256SUMS").write_bytes(subprocess.check_output(sums, cwd=folder, env={}))
    return folder


class Installed:
    def __init__(self, world: World):
        self.world, self.conf = world, world.home / ".quill/quill.conf"
        self.conf.parent.mkdir()
        self.conf.write_text("colour = blue\n")
        self.report = world.json("install", "--yes")

    def fire(self, on, chat="next", **more):
        (command,) = [line.partition(" = ")[2] for line in self.conf.read_text().splitlines() if "memory = " in line]
        payload = json.dumps({"on": on, "chat": chat, "dir": str(self.world.repo), **more})
        return json.loads(self.world.execute(["sh", "-c", command], stdin=payload).stdout or "{}")

    def chat(self, *lines):
        log = self.world.home / ".quill/logs/first.log"
        log.parent.mkdir()
        rows = [("chat", f"first {self.world.repo}"), *lines]
        log.write_text("".join(f"{who}|{ago(0.01)}|{what}\n" for who, what in rows) + "a torn line\n")
        self.fire("bye", "first", log=str(log))


@pytest.fixture
def quill(world):
    return Installed(world)


def test_it_is_found_installed_checked_and_uninstalled(world, quill):
    assert quill.report["hosts"] == ["quill"]
    quill.fire("hello")
    world.settle()
    assert {check["check"]: check["ok"] for check in world.json("doctor")["checks"]}["quill"]
    assert "recall" in (world.home / ".quill/QUILL.md").read_text()
    world.run("uninstall")
    assert [path.name for path in quill.conf.parent.iterdir()] == ["quill.conf"]
    assert quill.conf.read_text() == "colour = blue\n"


def test_its_sessions_are_captured_and_what_they_teach_is_recalled_at_each_moment(world, quill):
    error = "error: SDL.h is missing"
    quill.chat(("me", "Always use pnpm, not npm."), ("sh", f"make => 2 => {error}"), ("sh", "OSD=sdl make => 0 => "))
    assert "Always use pnpm" in quill.fire("hello")["tell"]
    assert "Always use pnpm" in quill.fire("ask", "third", words="Is it npm or pnpm?")["tell"]
    assert "OSD=sdl" in quill.fire("run", "fourth", line="make")["tell"]
    assert "OSD=sdl" in quill.fire("oops", "fifth", line="./build", printed=error)["tell"]
    assert "Always use pnpm" in world.injected("SessionStart", host="claude")
    (journal,) = world.store.glob("projects/*/journal/*-quill-first.md")
    assert "1 line" in world.run("doctor", status=None).stdout and "torn" not in journal.read_text()


def test_a_guard_refuses_in_its_own_words(world, quill):
    world.run("guard", world.json("remember", "Releases go out from CI.")["id"], "git push", "--yes")
    assert "Releases go out from CI." in quill.fire("run", line="git push origin")["veto"]
    assert quill.fire("run", line="git status") == {}
