"""Troubles that a machine can be in. To time the hooks in each: python tests/reliability/troubles.py"""

import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

runpy.run_path(str(Path(__file__).resolve().parents[1] / "support/paths.py"))

import pytest
from faults import TALK, Forked
from world import copy_pack

FULL = (
    'cp -a "$0" "$0.old" && mount -t tmpfs -o size=2m full "$0" && cp -a "$0.old/." "$0" && ! cat /dev/zero >"$0/fill"'
)
READ_ONLY = 'mount --bind "$0" "$0" && mount -o remount,bind,ro "$0"'
HOLD_LOCKS = """import fcntl, sys
files = [open(f"{sys.argv[1]}/locks/{name}", "a") for name in "store capture projects worker outbox model".split()]
[fcntl.flock(file, fcntl.LOCK_EX) for file in files]"""
HOLD_INDEX = """import sqlite3, sys
db = sqlite3.connect(f"{sys.argv[1]}/cache/index.db")
db.execute("BEGIN EXCLUSIVE")"""


@contextmanager
def mounted(world, script):
    """Commands run in a mount namespace of their own, which `script` prepares for the memory's home."""
    unshare = ["env", "PATH=/usr/bin:/bin", "unshare", "--map-root-user", "--mount", "sh", "-c"]
    if subprocess.run([*unshare, READ_ONLY, world.store], env=world.env, capture_output=True).returncode:
        pytest.skip("no private mount namespace can be made here")
    with world.serving(*unshare, f'{{ {script}; }} 2>/dev/null && exec "$@"', world.store):
        yield {}


@contextmanager
def stopped(world, source):
    argv = [sys.executable, "-IS", "-c", f"{source}\nprint(flush=True); input()", world.store]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=world.env) as holder:
        assert holder.stdout.readline()
        holder.send_signal(signal.SIGSTOP)
        try:
            yield {"impatient": True}
        finally:
            holder.kill()


@contextmanager
def corrupt_index(world):
    index = world.store / "cache/index.db"
    index.write_bytes(index.read_bytes()[:100] + b"junk" * 20_000)
    yield {}


@contextmanager
def clock_set_back(world):
    yield {"clock": time.time() - 400 * 86_400}


# Each with the words in which a writing command names it; none where the command succeeds all the same.
TROUBLES = {
    "full disk": (lambda world: mounted(world, FULL), "No space left on device"),
    "read-only home": (lambda world: mounted(world, READ_ONLY), "Read-only file system"),
    "corrupt index": (corrupt_index, ""),
    "stopped lock holder": (lambda world: stopped(world, HOLD_LOCKS), "another process holds"),
    "stopped index writer": (lambda world: stopped(world, HOLD_INDEX), "database is locked"),
    "clock set back": (clock_set_back, ""),
}


def furnish(world):
    world.run("remember", "Always rebase before merging.")
    return world.transcript(*TALK, session="s")


def every_hook(world, transcript):
    tool = {"tool_name": "Bash", "tool_input": {"command": "git merge main"}, "error": "fatal: cannot merge this"}
    names = ("SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUseFailure", "Stop", "SessionEnd")
    return [world.event(name, transcript_path=transcript, prompt="rebase before merging?", **tool) for name in names]


def slowest_hook(world, trouble):
    """Seconds from the fork to the end, with the default `hook.timeout`."""
    calls = every_hook(world, furnish(world))
    with TROUBLES[trouble][0](world) as faults:
        faults.pop("impatient", None)
        endings = [world.play(call, **faults) for call in calls]
    assert not any(ending.returncode for ending in endings)
    return max(ending.seconds for ending in endings)


def open_stdin(world):
    """Seconds for a whole process, from its start, whose input never ends."""
    began = time.monotonic()
    with subprocess.Popen([*world.memory, "hook", "claude"], stdin=subprocess.PIPE, env=world.env) as hook:
        assert hook.wait() == 0
    return time.monotonic() - began


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["HOME"] = folder
        pack, times = copy_pack(Path(folder, "pack")), {}
        for number, name in enumerate(TROUBLES):
            with Forked(Path(folder, str(number)), pack).serving() as world:
                del world.env["MEMORY_HOOK_TIMEOUT"]
                times[name] = round(slowest_hook(world, name), 3)
        print(json.dumps({**times, "stdin never closes": round(open_stdin(world), 3)}, indent=2))
