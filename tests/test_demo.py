import shutil
import sys

from world import ROOT, copy_pack


def run_demo(world, root, status):
    return world.execute([sys.executable, "-B", "-S", root / "tests/demo.py"], status=status)


def test_the_demo_shows_the_loop_with_the_standard_library_and_leaves_nothing(world):
    assert "The loop works" in run_demo(world, ROOT, status=0).stdout
    assert [*world.home.iterdir(), *world.tmp.iterdir()] == []


def test_the_demo_fails_when_the_hooks_say_nothing(world):
    broken = copy_pack(world.root / "broken")
    (broken / "tests/support").mkdir(parents=True)
    for name in ("demo.py", "support/paths.py", "support/world.py"):
        shutil.copy(ROOT / "tests" / name, broken / "tests" / name)
    with (broken / "memory.py").open("a") as file:
        file.write("HookCall._context = lambda self: str()\n")

    done = run_demo(world, broken, status=1)

    assert done.stderr.endswith("'Always use npm' is missing, 'OSD=sdl' is missing.\n")
    assert "The loop works" not in done.stdout
