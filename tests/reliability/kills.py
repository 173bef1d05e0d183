"""Kill a command at its write steps or at random moments, run it again, and compare with a clean run."""

import json
import random
import re
import time

from faults import STRESS

# Caches, logs and notes of work done, which may differ between two runs that have stored the same.
BOOKKEEPING = re.compile(
    r"/(cache|chores|cursors|ledger|locks|model|news|notices|queue|receipts|backups|state|to-flush|undo|\.git|__pycache__)/"
    r"|\.tmp$|\.lock$|/(cited|install\.json|format\.json|log\.md|\.gitkeep)$"
)


class Trial:
    """`prepare` sets a world up, and returns the call that is to be killed, or a list of it and those that follow."""

    def __init__(self, world, prepare, changes_files=True):
        self.world, self.clock = world, time.time() + 60  # one time for every run, so that their files can be compared
        calls = prepare(world)
        self.calls = calls if isinstance(calls, list) else [calls]
        self.chance = random.Random(self.calls[0]["argv"][0])
        self.wake()
        self.before, self.go_back = self.stored(), world.checkpoint()
        self.go_back()
        self.clean = self.run_through()
        assert self.clean.returncode == 0, self.clean
        self.after = self.stored()
        assert self.after != self.before or not changes_files

    def wake(self):
        """What any later hook does: ask for a round of the worker."""
        if self.calls[-1]["argv"] == ["worker"]:
            request = self.world.store / "queue/projects/shop.json"
            request.parent.mkdir(parents=True, exist_ok=True)
            request.write_text(json.dumps({"root": str(self.world.repo)}))

    def stored(self):
        paths = (path for folder in (self.world.home, self.world.repo) for path in folder.rglob("*"))
        files = {f"/{path.relative_to(self.world.root)}": path for path in paths if path.is_file()}
        return {
            name: re.sub(rb'- updated: \S+|"recordedAt": "[^"]*"|"sessionLogAppended": \w+', b"", path.read_bytes())
            for name, path in files.items()
            if not BOOKKEEPING.search(name)
        }

    def run_through(self):
        self.wake()
        return [self.world.play(call, clock=self.clock) for call in self.calls][0]  # noqa: RUF015

    def survives(self, **fault):
        """Returns whether the fault came before the command's end."""
        self.go_back()
        killed = self.world.play(self.calls[0], clock=self.clock, **fault).returncode < 0
        self.world.assert_sound()
        assert self.before.keys() & self.after.keys() <= self.stored().keys(), fault
        again = self.run_through()
        assert again.returncode in (0, 2), (fault, again)  # 2: it had been done, and there is nothing left to do it to
        stored = self.stored()
        differing = sorted(name for name in {*stored, *self.after} if stored.get(name) != self.after.get(name))
        assert not differing, (fault, [(name, stored.get(name), self.after.get(name)) for name in differing])
        return killed

    def kill_at_steps(self, sample):
        """Before every write step under stress, and otherwise before a sample of them. Returns how many."""
        steps = range(self.clean.steps)
        chosen = steps if STRESS else self.chance.sample(steps, min(len(steps), sample))
        assert chosen and all(self.survives(kill_at_step=step) for step in chosen)
        return len(chosen)

    def kill_at_random(self, wanted):
        kills, longest = 0, self.clean.seconds
        while kills < wanted:
            if self.survives(kill_after=self.chance.uniform(0.0001, longest)):
                kills += 1
            else:
                longest *= 0.9
        return kills
