"""What a sync costs: `pool sync` on a large pool, and `sync` on a large memory, first and then with little changed.

    python tests/bench/pool.py [--files 10000] [--json]

Each figure is one whole command in a scratch home, git included, against a local bare repository. The commands run on
the standard library alone. Making the pool needs PyNaCl, only because it signs faster.
"""

import argparse
import base64
import json
import random
import resource
import runpy
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from nacl.signing import SigningKey

runpy.run_path(str(Path(__file__).resolve().parents[1] / "support/paths.py"))

from memory_pool import format as pool_format
from poolkit import Remote, learning
from world import World, copy_pack

import memory

SIGNERS = 200
CHANGED = 10


def texts(count):
    """Titles of 6 and bodies of 40 made-up words."""
    chance = random.Random(8)
    words = ["".join(chance.choices("bdfghlmnrtaeiou", k=6)) for _ in range(5000)]
    return [(" ".join(chance.choices(words, k=6)), " ".join(chance.choices(words, k=40))) for _ in range(count)]


def signed(count):
    keys = [SigningKey(number.to_bytes(32, "little")) for number in range(SIGNERS)]
    for number, (title, body) in enumerate(texts(count)):
        made, key = learning(title, body, signers=()), keys[number % SIGNERS]
        public = base64.b64encode(bytes(key.verify_key)).decode()
        value = base64.b64encode(key.sign(made.message(public, "")).signature).decode()
        yield replace(made, signatures=(pool_format.Signature(public, value),))


def timed(step, world, *arguments):
    def cpu():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    cpu_before, began = cpu(), time.monotonic()
    result = world.json(*arguments, timeout=3600)
    files = result["checked"] if "checked" in result else result["sent"] + result["received"]
    return {"step": step, "files": files, "wall": time.monotonic() - began, "cpu": cpu() - cpu_before}


def pool_steps(root, pack, size):
    world, learnings = World(root, pack), list(signed(size + CHANGED))
    remote = Remote(world).add(*learnings[:size])
    yield timed(f"pool of {size:,}: join", world, "pool", "join", remote)
    yield timed(f"pool of {size:,}: nothing changed", world, "pool", "sync")
    remote.add(*learnings[size:])
    yield timed(f"pool of {size:,}: {CHANGED} new files", world, "pool", "sync")


def sync_steps(root, pack, size):
    one, other = World(root / "one", pack), World(root / "other", pack)
    remote, lessons = Remote(one), [memory.lesson_from({"title": t, "body": b}) for t, b in texts(size + CHANGED)]
    for lesson in lessons[:size]:
        memory.write_lesson(lesson, str(one.store / "lessons"), durable=False)
    yield timed(f"memory of {size:,}: first push", one, "sync", "join", remote, "--yes")
    yield timed(f"memory of {size:,}: a new machine", other, "sync", "join", remote, "--yes")
    yield timed(f"memory of {size:,}: nothing changed", one, "sync")
    for lesson in lessons[size:]:
        memory.write_lesson(lesson, str(other.store / "lessons"), durable=False)
    other.run("sync")
    one.run("reindex", timeout=3600)  # as a machine in use has: what arrives is compared with its lessons
    yield timed(f"memory of {size:,}: {CHANGED} lessons arrive", one, "sync")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--files", type=int, default=10_000)
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root, pack = Path(scratch), copy_pack(Path(scratch, "pack"))
        rows = [*pool_steps(root / "small", pack, 100), *pool_steps(root / "large", pack, args.files)]
        rows += sync_steps(root / "sync", pack, args.files)
    table = (
        f"{row['step']:<38}{row['files']:>7,} files{row['wall']:8.2f} s wall{row['cpu']:8.2f} s CPU" for row in rows
    )
    print(json.dumps(rows) if args.json else "\n".join(table))


if __name__ == "__main__":
    main()
