"""How the wiki's prompts and running times grow with the vault, and what a compile costs beside a capture.

    python tests/bench/wiki.py [LESSONS ...]
    python tests/bench/wiki.py --laid FOLDER

Each vault is compiled from made-up lessons. The model is a stand-in that proposes nothing, so prompt sizes are real
and no time is a model's. Exits 1 if a prompt is over 30,000 bytes, or lint's CPU time per lesson doubles.

With `--laid`, one home takes in the transcripts of every FOLDER/*/home, whose repositories must exist. Exits 1 if the
first compile takes more CPU time than that did, or if a second rewrites a file.
"""

import json
import random
import resource
import runpy
import shutil
import sys
import tempfile
import time
from pathlib import Path

runpy.run_path(str(Path(__file__).resolve().parents[1] / "support/paths.py"))

from world import World, copy_pack

MAX_PROMPT_BYTES = 30_000
COMMON = "cache queue deploy token schema retry export client parser worker timeout index shard lock batch".split()


def lessons(count):
    """Each has a few words in common with its neighbours, as lessons on one topic do."""
    chance = random.Random(count)
    rare = ["".join(chance.choices("bcdfgklmnprstvz", k=7)) for _ in range(4 * count + 8)]
    for n in range(count):
        words = [*rare[4 * n : 4 * n + 8], *chance.choices(COMMON, k=40)]
        yield {"title": f"Keep the {rare[4 * n]} {chance.choice(COMMON)} small", "body": " ".join(words) + "."}


def timed(world, *arguments):
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    world.run(*arguments, timeout=1800)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, time.perf_counter() - start


def measure(root, pack, count):
    world = World(root, pack)
    (root / "lessons.jsonl").write_text("".join(json.dumps(lesson) + "\n" for lesson in lessons(count)))
    world.run("import", root / "lessons.jsonl", timeout=1800)
    times = {name: timed(world, "wiki", "compile") for name in ("first compile", "second compile")}
    times["lint"] = timed(world, "wiki", "lint")
    prompts = world.model({"pages": [], "claims": [], "gaps": [], "contradictions": []})
    world.env["MEMORY_WIKI_DAILY_CALLS"] = "1"
    for arguments in (["compile"], ["query", "How is the cache token exported?"], ["lint"]):
        world.run("wiki", *arguments, timeout=1800)
    return dict(zip(("compile", "query", "lint"), (len(prompt.encode()) for prompt in prompts()))), times


def beside_capture(laid):
    with tempfile.TemporaryDirectory() as folder:
        world = World(Path(folder, "world"), copy_pack(Path(folder, "memory")))
        for transcripts in (*laid.glob("*/home/.claude"), *laid.glob("*/home/.codex")):
            shutil.copytree(transcripts, world.home / transcripts.name, dirs_exist_ok=True)

        def written():
            return {path: path.stat().st_mtime_ns for path in world.store.glob("wiki/**/*") if path.is_file()}

        capture, first = timed(world, "distill", "--all", "--no-model")[0], timed(world, "wiki", "init")[0]
        before, second = written(), timed(world, "wiki", "compile", "--no-model")[0]
        rewritten = len(written().items() - before.items())
        pages = world.json("wiki", "status", "--all-projects")["pages"]
        journals = len(list(world.store.glob("projects/*/journal/*.md")))
    print(f"{journals} journals, {pages} pages; the second compile rewrote {rewritten} files")
    print(f"CPU s: capture {capture:.1f}, first compile {first:.1f}, second compile {second:.1f}")
    return 0 if first <= capture and not rewritten else 1


def main():
    if sys.argv[1:2] == ["--laid"]:
        return beside_capture(Path(sys.argv[2]))
    counts, results = sorted(map(int, sys.argv[1:])) or [50, 500, 5000], []
    with tempfile.TemporaryDirectory() as folder:
        pack = copy_pack(Path(folder, "memory"))
        for count in counts:
            sizes, times = measure(Path(folder, str(count)), pack, count)
            results.append((sizes, times["lint"][0] / count))
            print(f"{count:,} lessons")
            print("  prompt bytes:", ", ".join(f"{name} {size:,}" for name, size in sizes.items()))
            print("  CPU s (wall):", ", ".join(f"{name} {cpu:.2f} ({wall:.2f})" for name, (cpu, wall) in times.items()))
    bounded = all(len(sizes) == 3 and max(sizes.values()) <= MAX_PROMPT_BYTES for sizes, _ in results)
    linear = all(later < 2 * earlier for (_, earlier), (_, later) in zip(results, results[1:]))
    print(f"prompts bounded: {bounded}; lint linear: {linear}")
    return 0 if bounded and linear else 1


if __name__ == "__main__":
    sys.exit(main())
