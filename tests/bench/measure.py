"""The figures in docs/measure.md, all from simulated histories in a scratch home.

python tests/bench/measure.py [speed] [replay] [holdout]
python tests/bench/measure.py picture    # renews docs/dashboard.png; needs playwright, pillow and chromium
"""

import os
import random
import resource
import runpy
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

runpy.run_path(str(Path(__file__).resolve().parents[1] / "support/paths.py"))

import measure_sim
from world import ROOT, World, agent, ago, edit, shell, user


def timed(world, label, *arguments):
    def cpu():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    wall, before = time.perf_counter(), cpu()
    world.run("measure", *arguments, "--all-projects", timeout=900)
    print(f"{label:<46} {time.perf_counter() - wall:6.2f} s wall {cpu() - before:6.2f} s CPU", flush=True)


def speed(world):
    measure_sim.simulate(10_000, days=365)
    for folder in ("projects", "ledger"):
        size = sum(path.stat().st_size for path in (world.store / folder).rglob("*") if path.is_file())
        print(f"{folder}/: {size / 1e6:.0f} MB")
    timed(world, "10,000 sessions, first report")
    timed(world, "10,000 sessions, later reports")
    timed(world, "10,000 sessions, the page", "--html")


def replay(world):
    draw = random.Random(1)
    for number in range(300):
        command, error, fix = draw.choice(measure_sim.PITFALLS)
        name = f"{draw.choice(measure_sim.SUBJECTS)} {draw.choice(measure_sim.PARTS)}"
        turn = [user(f"Fix the {name}"), shell("cat a.py"), edit("a.py"), shell("ruff check"), agent(f"Fixed {name}.")]
        ending = [user(draw.choice(measure_sim.RULES))] * (number % 10 == 0) + [shell(command, error, 1), shell(fix)]
        world.transcript(*turn * 6, *ending, start=ago(100 - number / 10), cwd=world.root / f"p{number % 5}")
    timed(world, "replay of 300 sessions", "replay")


def holdout(world, runs=1000):
    print("sessions  held out  chance  effect   helps   harms unclear too thin")
    for sessions, share, chance, effect in [
        (200, 0.2, 0.3, 1), (400, 0.1, 0.1, 1), (200, 0.5, 0.3, 1), (500, 0.2, 0.3, 1),
        (200, 0.2, 0.3, 0.5), (200, 0.5, 0.3, 0.5), (500, 0.2, 0.3, 0.5),
    ]:  # fmt: skip
        seeds = (f"{sessions} {share} {effect} {run}" for run in range(runs))
        verdicts = Counter(measure_sim.trial(seed, sessions, share, chance, effect).verdict for seed in seeds)
        shares = "".join(f"{verdicts[name] / runs:8.1%}" for name in ("helps", "harms", "unclear", "too_thin"))
        print(f"{sessions:8} {share:9.0%} {chance:7.0%} {effect:7}{shares}", flush=True)


def picture(world):
    from PIL import Image
    from playwright.sync_api import sync_playwright

    measure_sim.simulate(1200)
    path, target = Path(world.run("measure", "--html").stdout.strip()), ROOT / "docs/dashboard.png"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), env=world.env | {"PATH": os.defpath}
        )
        page = browser.new_page(viewport={"width": 1180, "height": 1200}, device_scale_factor=1.5)
        page.goto(path.as_uri())
        page.locator("header p").evaluate("line => line.append(' · simulated data')")
        box = page.locator("#keeps-coming-back").bounding_box()
        page.screenshot(path=target, clip={"x": 0, "y": 0, "width": 1180, "height": box["y"] + box["height"] + 24})
    Image.open(target).convert("RGB").quantize(192, Image.Quantize.MAXCOVERAGE).save(target, optimize=True)


if __name__ == "__main__":
    for part in sys.argv[1:] or ("speed", "replay", "holdout"):
        with tempfile.TemporaryDirectory() as folder:
            scratch = World(Path(folder), ROOT)
            for name in [name for name in os.environ if name.startswith("MEMORY_")]:
                del os.environ[name]
            os.environ["MEMORY_HOME"] = str(scratch.store)
            {"speed": speed, "replay": replay, "holdout": holdout, "picture": picture}[part](scratch)
