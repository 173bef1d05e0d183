"""What the pool's and sync's tests share: more machines, local remotes, and files signed with throwaway keys."""

import contextlib
import io
import os
import subprocess
import sys
from unittest import mock

from memory_pool import format as pool_format
from memory_pool import git as pool_git
from world import ROOT, World

import memory

SAMPLES = ROOT / "tests/skills/pool/samples"
BISECT = ("Use git bisect for regressions", "Mark one good and one bad commit, then let bisect halve the range.")


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Machine(World):
    """A world whose commands run in this process, with the same bare environment, at a fifth of the cost."""

    def run(self, *arguments, cwd=None, env=None, status=0, typed=None, stdin=None):
        """`typed` is what a person at a terminal answers. Without it there is no terminal."""
        if stdin is not None:  # a hook, which starts the worker
            return super().run(*arguments, cwd=cwd, env=env, status=status, stdin=stdin)
        out, err, before = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO(), os.getcwd()
        streams = {"stdout": out, "stderr": err, "stdin": io.StringIO() if typed is None else Terminal(typed)}
        kept = {"path": list(sys.path), "argv": sys.argv, "dont_write_bytecode": sys.dont_write_bytecode}
        with mock.patch.dict(os.environ, {**self.env, **(env or {})}, clear=True):
            os.chdir(cwd or self.repo)
            try:
                with mock.patch.multiple(sys, **streams, **kept):
                    code = memory.main(list(map(str, arguments)))
            except SystemExit as stop:
                code = stop.code
            finally:
                os.chdir(before)
        out.seek(0)
        done = subprocess.CompletedProcess(arguments, code, out.read(), err.getvalue())
        assert status is None or code == status, done
        return done

    def bodies(self, *filters, **options):
        return sorted(lesson["body"] for lesson in self.json("list", *filters, **options))

    def draft(self, title, body):
        """A lesson of this machine's, in the queue. Returns the draft's id."""
        (item,) = self.json("pool", "queue", "--add", self.json("remember", body, "--title", title)["id"])
        return item["id"]

    def approved(self, title, body):
        return self.json("pool", "approve", self.draft(title, body), "--yes")["id"]

    def general(self, title, body, **fields):
        """A lesson as the model pass leaves it when it thinks that strangers could use it."""
        lesson = memory.lesson_from({"title": title, "body": body, "general": True, "origin": "model", **fields})
        self.run("config", "pool.sync_hours", "12")
        return memory.write_lesson(lesson, str(self.store / "lessons"))


class Remote:
    """A bare repository, changed as a maintainer or an intruder would: with no check."""

    def __init__(self, world, name="remote.git"):
        self.world, self.path = world, world.root / name
        world.git("init", "-q", "--bare", "-b", "main", self.path)

    def __str__(self):
        return str(self.path)

    def git(self, *arguments):
        return self.world.git("--git-dir", self.path, *arguments)

    def put(self, files):
        with mock.patch.dict(os.environ, self.world.env, clear=True):
            parent = self.git("for-each-ref", "--format=%(objectname)", "refs/heads/main")
            commit = pool_git.Mirror(str(self.path)).commit(parent, "Change the files", files)
        self.git("update-ref", "refs/heads/main", commit)
        return self

    def add(self, *learnings):
        return self.put({learning.path: pool_format.render(learning) for learning in learnings})

    def names(self, branch="main"):
        return self.git("-c", "core.quotePath=false", "ls-tree", "-r", "--name-only", branch).splitlines()

    def proposals(self):
        return [name for name in self.git("branch", "--format=%(refname:short)").split() if name != "main"]

    def everything(self):
        """Every object that the repository has ever been sent, commits included."""
        return self.git("cat-file", "--batch-all-objects", "--batch")

    @contextlib.contextmanager
    def away(self):
        moved = self.path.rename(self.path.with_suffix(".away"))
        yield
        moved.rename(self.path)


def signer(number, account=""):
    return pool_format.Signer(bytes([number]) * 32, account)


def learning(title=BISECT[0], body=BISECT[1], signers=(1,), **fields):
    content = {"type": "procedural", "category": "debugging", "title": title, "body": body, **fields}
    made = pool_format.Learning.of(pool_format.Content(**content))
    for each in signers:
        made = made.signed_by(signer(each) if isinstance(each, int) else each)
    return made


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


def member(root, pack, *learnings):
    """A machine that has joined a new pool, and that pool."""
    machine = Machine(root, pack)
    remote = Remote(machine).put({"README.md": "A pool\n"})
    machine.run("pool", "join", remote.add(*learnings) if learnings else remote)
    return machine, remote
