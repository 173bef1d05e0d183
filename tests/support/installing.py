"""What the install tests share: snapshots, releases of the pack, a terminal, and hooks run as a host runs them."""

import json
import os
import select
import shutil
import subprocess
import sys
import uuid

from world import BOOT

HOOK_FILES = {"claude": ".claude/settings.json", "codex": ".codex/hooks.json", "gemini": ".gemini/settings.json"}
EVERY_HOST = [word for host in HOOK_FILES for word in ("--host", host)]
FOREIGN = {"model": "opus", "hooks": {"Stop": [{"hooks": [{"type": "command", "command": "notify-send done"}]}]}}


def snapshot(folder, skip=()):
    """Every file, link and folder below a folder, with its content and mode."""
    found = {}
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name not in skip]
        for path in (os.path.join(parent, name) for name in folders + names):
            with_content = os.path.isfile(path) and not os.path.islink(path)
            content = read(path) if with_content else os.readlink(path) if os.path.islink(path) else None
            found[os.path.relpath(path, folder)] = (content, os.lstat(path).st_mode)
    return found


def read(path):
    with open(path, "rb") as file:
        return file.read()


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def from_pack(pack):
    return [sys.executable, "-I", "-S", "-c", BOOT, str(pack)]


def release(world, name, changes=None):
    """Another copy of the pack with some files replaced, or removed by None, and sums to match."""
    pack = shutil.copytree(world.pack, world.root / name)
    for file, content in (changes or {}).items():
        (pack / file).unlink() if content is None else put(pack / file, content)
    sums = "import sys; sys.path.insert(0, sys.argv[1]); import memory; print(memory.pack_sums(), end='')"
    put(pack / "SHA256SUMS", world.execute([sys.executable, "-I", "-S", "-c", sums, pack]).stdout)
    return pack


def our_commands(path, event="SessionStart"):
    groups = json.loads(path.read_text(encoding="utf-8-sig"))["hooks"][event]
    return [hook["command"] for group in groups for hook in group["hooks"] if " hook " in hook["command"]]


def fire(world, settings, event="SessionStart", cwd=None, env=None, **fields):
    """Run what a settings file says for an event, through a shell. Returns the context that it gives the model."""
    payload = {"hook_event_name": event, "session_id": str(uuid.uuid4()), "cwd": cwd or world.repo, **fields}
    (command,) = our_commands(settings, event)
    out = world.execute(["sh", "-c", command], stdin=json.dumps(payload, default=str), cwd=cwd, env=env).stdout
    return json.loads(out or "{}").get("hookSpecificOutput", {}).get("additionalContext", "")


def on_terminal(world, arguments, dialogue):
    """A command's status and screen on a pty. Each answer, or a function that gives it, follows its question."""
    ours, theirs = os.openpty()
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    process = subprocess.Popen([*world.memory, *arguments], cwd=world.repo, env=world.env, **streams)
    os.close(theirs)
    screen, answered, pending = "", 0, list(dialogue)
    try:
        while select.select([ours], [], [], 60)[0]:
            try:
                chunk = os.read(ours, 4096)
            except OSError:  # how Linux says that the other end has closed
                break
            if not chunk:
                break
            screen += chunk.decode(errors="replace")
            if pending and pending[0][0] in screen[answered:]:
                answered, answer = len(screen), pending.pop(0)[1]
                os.write(ours, f"{answer() if callable(answer) else answer}\n".encode())
        assert not pending, f"{pending[0][0]!r} was never asked:\n{screen}"
        return process.wait(10), screen
    finally:
        process.kill()
        os.close(ours)
