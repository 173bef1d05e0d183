"""Run the benchmarks of learning, recall and browsing, and print one JSON line for each. Name some to run only those.

They need MEMORY_TEST_DATA, and a Python with the extras and komi-learn. docs/benchmarks.md gives the method.
"""

import json
import os
import sys
import tempfile
import venv
from pathlib import Path

import browsing
import capture
import decisions
import history
import latency
import retrieval
from scratch import World

HERE = Path(__file__).resolve().parent
SCRIPT = str(HERE.parents[1] / "memory.py")


def peers(data, folder):
    world = World(folder / "peers")
    world.share_models()
    return json.loads(world.run([sys.executable, str(HERE / "peers.py"), str(data)], timeout=3600))


def main(chosen):
    if not os.environ.get("MEMORY_TEST_DATA"):
        sys.exit("MEMORY_TEST_DATA must name the folder of benchmark data")
    data = Path(os.environ["MEMORY_TEST_DATA"]).resolve()
    corpora = data / "retrieval"
    with tempfile.TemporaryDirectory() as folder:
        venv.create(Path(folder, "bare"), symlinks=True)  # no extras, and no site hooks to inflate the floor
        bare = [f"{folder}/bare/bin/python", SCRIPT]
        benchmarks = {
            "history": lambda: history.score(data, SCRIPT),
            "decisions": lambda: decisions.score(
                data / "decisions", [*bare, "distill", "--all", "--no-model"], [*bare, "hook", "claude"]
            ),
            "retrieval": lambda: retrieval.score(corpora, bare),
            "retrieval-semantic": lambda: retrieval.score(corpora, [sys.executable, SCRIPT], semantic=True),
            "peers": lambda: peers(corpora, Path(folder)),
            "latency": lambda: latency.score(corpora, bare, 10_000),
            "latency-large": lambda: latency.score(corpora, bare, 100_000),
            "latency-semantic": lambda: latency.score(corpora, bare, 10_000, sys.executable),
            "browsing": lambda: browsing.score(data, bare),
            "capture": lambda: capture.score(data / "transcripts", bare),
        }
        if unknown := set(chosen) - benchmarks.keys():
            sys.exit(f"no benchmark {', '.join(unknown)}; there are {', '.join(benchmarks)}")
        for name in chosen or benchmarks:
            print(json.dumps({name: benchmarks[name]()}), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
