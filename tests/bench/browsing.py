"""Whole-process time of the browsing commands on 300 real sessions, as a multiple of latency.py's floor.

All the histories are laid out, and their transcripts rewritten into one of the projects. Runs go through the installed
launcher and are interleaved, and medians are reported. A cold run has none of the history skill's cache.
"""

import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from latency import FLOOR, made_up_lessons
from scratch import World

PROJECT = "git-sync"
COMMANDS = {
    "sessions": ["sessions"],
    "sessions --day": ["sessions", "--day", "last"],
    "show": ["show", "SESSION"],
    "resume": ["resume", "SESSION"],
    "resume --host": ["resume", "SESSION", "--host", "other"],
    "blame": ["blame", "internal/syncer/syncer.go"],
    "how": ["how", "run", "the", "integration", "tests"],
    "search": ["search", "why did we batch the pushes"],
    "repeats": ["repeats"],
    "review": ["review", "--list"],
    "view": ["view", "--no-open"],
}


def one_project(data, script, root):
    """A world whose repository has one history's commits, and the transcripts of them all."""
    lay = [sys.executable, data / "score/history.py", script, "--data", data / "history", "--lay", root / "laid"]
    subprocess.run(lay, env={"PATH": os.defpath, "HOME": str(root)}, stdout=subprocess.DEVNULL, check=True)
    world = World(root / "all")
    world.run(["git", "pull", "-q", str(root / "laid" / PROJECT / PROJECT)])
    for laid in (root / "laid").iterdir():
        for path in (laid / "home").rglob("*.jsonl"):
            text = path.read_text(encoding="utf-8").replace(str(laid / laid.name), str(world.repo))
            target = world.home / path.relative_to(laid / "home")
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_text(re.sub(r'"cwd": ?"[^"]*"', f'"cwd":"{world.repo}"', text), encoding="utf-8")
    return world


def timed(world, command):
    began = time.perf_counter()
    world.run(command, "{}")
    return time.perf_counter() - began


def score(data, memory, runs=11, cold_runs=3):
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder).resolve()
        world = one_project(data, memory[1], root)
        world.env["MEMORY_DISTILL_DAILY_CALLS"] = "0"
        world.run([*memory, "install", "--host", "claude", "--yes"])
        launcher = str(world.home / ".agent-memory/bin/memory")
        world.run([launcher, "distill", "--all", "--no-model"])
        world.settle()
        with sqlite3.connect(root / "floor.db") as db:
            db.execute("create virtual table t using fts5(body)")
            db.executemany(
                "insert into t values (?)", [(x["body"],) for x in made_up_lessons(data / "retrieval", 1000)]
            )
        sessions = json.loads(world.run([launcher, "sessions", "-n", "1000", "--json"]))
        busiest = max(sessions, key=lambda session: session["prompts"])["id"]
        cases = {name: [launcher, *(x.replace("SESSION", busiest) for x in words)] for name, words in COMMANDS.items()}
        floors, warm, cold = [], {}, {}
        for _ in range(runs + 1):
            for name, command in cases.items():
                floors.append(timed(world, [memory[0], "-c", FLOOR, str(root / "floor.db")]))
                warm.setdefault(name, []).append(timed(world, command))
        for name, command in [*cases.items()] * cold_runs:
            shutil.rmtree(world.home / ".agent-memory/cache/skills/history", ignore_errors=True)
            cold.setdefault(name, []).append(timed(world, command))
        floor = median(floors)
        return {
            "floor_ms": round(1000 * floor),
            "journals": len(list(world.home.glob(".agent-memory/projects/*/journal/*.md"))),
            "sessions": len(sessions),
            "warm": {name: round(median(times[1:]) / floor, 1) for name, times in warm.items()},
            "cold": {name: round(median(times) / floor, 1) for name, times in cold.items()},
        }
