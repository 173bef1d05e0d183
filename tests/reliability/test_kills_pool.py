"""Kill each writing verb of `pool` and `sync`, and its git, run it again, and compare the home and the remote."""

import contextlib
import json
import os
import shutil
import signal
import time

import pytest
from faults import STRESS, Forked
from kills import Trial
from memory_pool import format as pool_format
from poolkit import BISECT, Remote, learning, write

import memory

REWORDED = "Mark a good and a bad commit, then let bisect halve the range."
RULE = "Deploys go through the canary ring before anything else."
# A write step of git's: after a command that writes, and while any git, the remote's too, holds a branch's lock.
STEP = """#!/bin/sh
[ -n "$KILL_AT" ] && [ "$1" = prepared ] || exit 0
read step < "$TMPDIR/steps"
echo $((step + 1)) > "$TMPDIR/steps"
[ "$step" != "$KILL_AT" ] || kill -9 "$COMMAND" "-$GIT_GROUP"
"""
# The product starts git in a process group of its own. The group holds the pipe `alive` open for as long as it runs.
GIT = """#!/bin/sh
export COMMAND=$PPID GIT_GROUP=$$
echo $$ > "$TMPDIR/group"
exec 9<> "$TMPDIR/alive"
{git} "$@" || exit
case " $* " in
    *" init "* | *" fetch "* | *" fast-import "* | *" push "* | *" read-tree "* | *" update-ref "*) {step} prepared
esac
"""
SCENES = {}


class Member(Forked):
    """A world with a bare remote in its home, so that a checkpoint covers both, and a git that can be killed."""

    def __init__(self, root, pack, server):
        super().__init__(root, pack)
        self.server, self.kills_git = server, False
        self.remote = Remote(self, "home/remote.git")
        self.git("remote", "add", "origin", "https://git.example.invalid/acme/shop.git")

    def watch_git(self):
        step = write(self.root / "hooks", {"reference-transaction": STEP}) / "reference-transaction"
        self.git("config", "--global", "core.hooksPath", step.parent)
        os.mkfifo(self.tmp / "alive")
        (self.bin / "git").unlink()
        write(self.bin, {"git": GIT.format(git=shutil.which("git", path=os.defpath), step=step)})
        for script in (step, self.bin / "git"):
            script.chmod(0o755)

    def git_is_running(self):
        pipe = os.open(self.tmp / "alive", os.O_RDONLY | os.O_NONBLOCK)
        try:
            return os.read(pipe, 1) != b""
        except BlockingIOError:
            return True
        finally:
            os.close(pipe)

    def play(self, call, **faults):
        """A git outlives the command that started it. It is killed too if `kills_git`, and otherwise it finishes."""
        ending = super().play(call, **faults)
        while ending.returncode < 0 and self.git_is_running():
            if self.kills_git:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(int((self.tmp / "group").read_text()), signal.SIGKILL)
            time.sleep(0.01)
        return ending


class GitTrial(Trial):
    """Also compares the remote's branches, the queue, the key and what has been joined."""

    def __init__(self, world, prepare):
        call = prepare(world)
        world.watch_git()
        super().__init__(world, lambda _: call)

    def stored(self):
        world = self.world
        files = {name: data for name, data in super().stored().items() if "/remote.git/" not in name}
        errors = files.pop("/home/.agent-memory/errors.log", b"").splitlines()
        files["errors"] = [line for line in errors if not line.endswith(b"it was killed")]  # the kill may hit a child
        for pattern in ("state/*/remote", "state/pool/queue/*.json", "wiki/log.md"):
            files.update({str(path): path.read_bytes() for path in world.store.glob(pattern)})
        for path in world.store.glob("state/sync/remote"):  # after an erasure, a process with the real clock dates it
            files[str(path)] = {**json.loads(path.read_text()), "synced": bool(json.loads(path.read_text())["synced"])}
        for key in world.store.glob("state/pool/contributor.key"):
            files["key"] = (sorted(json.loads(key.read_text())), key.stat().st_mode)
        for repository in [world.remote.path, *world.home.glob("new-pool/.git")]:
            files[str(repository)] = world.git("--git-dir", repository, "for-each-ref", "refs/heads", status=None)
        files["mirrors"] = sorted(world.store.glob("cache/*/mirror.git"))
        return files

    def run_through(self):
        for lock in self.world.remote.path.rglob("*.lock"):
            os.utime(lock, (self.clock - 120,) * 2)  # two minutes pass
        return super().run_through()

    def survives_git(self, step):
        (self.world.tmp / "steps").write_text("0\n")
        return self.survives(env={**self.calls[0]["env"], "KILL_AT": str(step)})

    def kill_git_at_every_step(self):
        step = 0
        while self.survives_git(step):
            step += 1
        return step


@pytest.fixture
def member(tmp_path, pack, fault_server):
    return Member(tmp_path, pack, fault_server)


def scene(prepare):
    SCENES[prepare.__name__] = prepare
    return prepare


def joined(world, *learnings):
    world.remote.put({"README.md": "A pool\n", **{each.path: pool_format.render(each) for each in learnings}})
    world.run("pool", "join", world.remote)


def drafted(world, *learnings, body=BISECT[1]):
    joined(world, *learnings)
    return world.json("pool", "queue", "--add", world.json("remember", body, "--title", BISECT[0])["id"])[0]


def approved(world):
    return world.json("pool", "approve", drafted(world)["id"], "--yes")["id"]


@scene
def pool_init_folder(world):
    return world.call("pool", "init", world.home / "new-pool")


@scene
def pool_init_remote(world):
    return world.call("pool", "init", world.remote)


@scene
def pool_join(world):
    return world.call("pool", "join", world.remote.add(learning(), learning("Other", "Advice.")))


@scene
def pool_leave(world):
    joined(world, learning())
    return world.call("pool", "leave")


@scene
def pool_sync(world):
    gone = learning("Gone", "Old advice.")
    joined(world, learning(), gone)
    world.remote.add(learning(signers=[1, 2]), learning("New", "New advice.")).put({gone.path: None})
    return world.call("pool", "sync")


@scene
def pool_queue(world):
    joined(world)
    for title, body in (BISECT, ("Fundraising", "Our seed round closes in May.")):
        lesson = memory.lesson_from({"title": title, "body": body, "general": True})
        memory.write_lesson(lesson, str(world.store / "lessons"))
    world.model({"lessons": [{"number": 1, "general": True, "title": "Bisect", "body": REWORDED}]})
    return world.call("pool", "queue")


@scene
def pool_maintain(world):
    pool_queue(world)
    world.remote.add(learning("New", "New advice."))
    return world.call("pool", "maintain", env={"MEMORY_POOL_SYNC_HOURS": "0.001"})


@scene
def pool_reword(world):
    return world.call("pool", "queue", "--add", drafted(world)["lesson"], "--body", REWORDED)


@scene
def pool_approve(world):
    return world.call("pool", "approve", drafted(world, learning(), body=REWORDED)["similar"], "--yes")


@scene
def pool_reject(world):
    return world.call("pool", "reject", approved(world))


@scene
def pool_publish(world):
    approved(world)
    return world.call("pool", "publish")


@scene
def pool_publish_direct(world):
    approved(world)
    return world.call("pool", "publish", "--direct")


def retraction(world, published, retracted):
    mine = approved(world)
    world.run("pool", "publish", *published)
    return world.call("pool", "retract", mine, "--yes", *retracted)


SCENES["pool_retract_proposal"] = lambda world: retraction(world, [], [])
SCENES["pool_retract"] = lambda world: retraction(world, ["--direct"], [])
SCENES["pool_retract_direct"] = lambda world: retraction(world, ["--direct"], ["--direct"])


def other_machine(world):
    """It has sent a lesson and three pages to the world's remote."""
    other = Member(world.root / "other", world.pack, world.server)
    other.run("remember", RULE)
    write(other.store / "wiki", {"log.md": "- start\n", "deploys.md": "First line.\n", "old.md": "Old.\n"})
    other.run("sync", "join", world.remote, "--yes")
    return other


@scene
def sync_join_empty(world):
    world.run("remember", RULE)
    return world.call("sync", "join", world.remote, "--yes")


@scene
def sync_join(world):
    other_machine(world)
    world.run("remember", "Said before joining.")
    return world.call("sync", "join", world.remote, "--yes")


@scene
def sync_now(world):
    """Counts to add, logs to unite, a conflict, a deletion, and two rules that contradict each other."""
    other = other_machine(world)
    world.run("sync", "join", world.remote, "--yes")
    known = world.lessons()[0]["id"]
    for machine, tool, day in ((world, "npm", "01"), (other, "pnpm", "02")):
        machine.run("feedback", known, "up")
        write(machine.store / "wiki", {"log.md": f"- start\n- {tool}\n", "deploys.md": f"Run {tool}.\n"})
        rule = {"body": f"Use {tool} here.", "kind": "preference", "created": f"2026-01-{day}"}
        machine.run("import", "-", stdin=json.dumps(rule))
    other.run("pin", known)
    (other.store / "wiki/old.md").unlink()
    other.run("sync")
    return world.call("sync")


@scene
def sync_maintain(world):
    sync_now(world)
    return world.call("sync", "maintain")


@scene
def sync_erase(world):
    other = other_machine(world)
    write(world.store, {"wiki/daily/2026-01-01.md": f"Said today: {RULE}\n"})
    world.run("sync", "join", world.remote, "--yes")
    other.run("forget", other.lessons()[0]["id"], "--hard")
    return world.call("sync")


@scene
def sync_leave(world):
    world.play(sync_join_empty(world))
    return world.call("sync", "leave")


QUICK = ["pool_leave", "sync_now", "sync_erase"]


@pytest.mark.parametrize("name", SCENES if STRESS else QUICK)
def test_a_verb_killed_at_a_write_step_and_run_again_stores_what_a_clean_run_does(member, name, record_property):
    trial = GitTrial(member, SCENES[name])
    if trial.clean.steps:  # `init` writes to a remote through git alone
        record_property("step kills", trial.kill_at_steps(sample=2))


@pytest.mark.parametrize("name", SCENES if STRESS else ["sync_join_empty"])
def test_a_verb_killed_with_its_git_leaves_no_lock_for_a_person_to_remove(member, name, record_property):
    trial = GitTrial(member, SCENES[name])
    kills = trial.kill_git_at_every_step()
    assert kills or name in ("pool_leave", "pool_queue", "pool_reword", "pool_approve", "pool_reject", "sync_leave")
    record_property("git step kills", kills)


@pytest.mark.parametrize("kills_git", [False, True] if STRESS else [True], ids="git killed: {}".format)
@pytest.mark.parametrize("name", SCENES if STRESS else ["pool_publish_direct"])
def test_a_verb_killed_at_a_random_moment_and_run_again_stores_what_a_clean_run_does(
    member, name, kills_git, record_property
):
    trial = GitTrial(member, SCENES[name])
    member.kills_git = kills_git
    record_property("random kills", trial.kill_at_random(10 if STRESS else 1))
