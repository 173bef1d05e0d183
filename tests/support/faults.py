"""A world whose commands run in forks of one loaded process, and the checks that hold after any fault."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from world import World, agent, edit, shell, user

import memory

STRESS = os.environ.get("MEMORY_TEST_STRESS") == "1"
TALK = (
    user("The invoice totals drift whenever the quokka discount applies. Why is that?"),
    shell("pytest", "ModuleNotFoundError: No module named 'shop'", 1),
    shell("PYTHONPATH=src pytest", "3 passed"),
    edit("src/totals.py"),
    agent("The quokka discount was rounded twice, so I now round once at the end."),
    user("From now on use pnpm, not npm."),
)
PROPOSAL = {"title": "Round once", "body": "Round totals once, at the end.", "kind": "decision", "scope": "project"}
ANSWER = {"lessons": [{**PROPOSAL, "evidence": "The invoice totals drift"}]}


class Forked(World):
    """A call takes the faults that fault_server.py knows. A hook starts no worker unless it `wakes_worker`."""

    server = None

    @contextmanager
    def serving(self, *wrapper):
        argv = [*wrapper, sys.executable, "-I", "-S", Path(__file__).with_name("fault_server.py"), self.pack]
        before, pipe = self.server, subprocess.PIPE
        with subprocess.Popen(argv, stdin=pipe, stdout=pipe, env=self.env, text=True) as self.server:
            yield self
        self.server = before

    def call(self, *arguments, stdin="", cwd=None, env=None, **faults):
        place = {"cwd": str(cwd or self.repo), "env": {**self.env, **(env or {})}}
        return {"argv": list(map(str, arguments)), "stdin": stdin, **place, **faults}

    def event(self, name, session="s", **fields):
        """The call for one of Claude Code's hooks."""
        payload = {"hook_event_name": name, "session_id": session, "cwd": str(self.repo), **fields}
        return self.call("hook", "claude", stdin=json.dumps(payload, default=str))

    def together(self, calls):
        print(json.dumps(calls), file=self.server.stdin, flush=True)
        endings = [SimpleNamespace(**ending) for ending in json.loads(self.server.stdout.readline())]
        for call, ending in zip(calls, endings):
            assert "Traceback (most recent call last):\n  File" not in ending.stderr, (call["argv"], ending.stderr)
        return endings

    def play(self, call, **faults):
        return self.together([{**call, **faults}])[0]

    def run(self, *arguments, status=0, **options):
        done = self.play(self.call(*arguments, **options))
        assert status is None or done.returncode == status, (arguments, done)
        return done

    def lessons(self):
        return self.json("list", "--state", "all")

    def lesson_files(self):
        """Every lesson, read from its Markdown with no index."""
        folders = [self.store / "lessons", *self.store.glob("projects/*/lessons"), self.repo / ".memory/lessons"]
        return [memory.read_lesson(str(path)) for folder in folders for path in folder.glob("*.md")]

    def assert_sound(self):
        """No file is half-written, no journal has an entry twice, and the index says what the files say."""
        for path in self.home.rglob("*.json"):
            json.loads(path.read_bytes())
        for path in self.store.glob("ledger/*"):
            assert all(map(json.loads, path.read_bytes().splitlines()))
        keys = [e.key for path in self.store.glob("projects/*/journal/*.md") for e, _ in memory.read_journal(str(path))]
        assert len(keys) == len(set(keys))
        files = self.lesson_files()
        assert not any(lesson.edited and lesson.origin != "edit" for lesson in files)  # `edit` keeps the id as saved
        rows = self.json("list", "--state", "all", "--all-projects")
        indexed = sorted((row["path"], row["id"], row["state"]) for row in rows if row["scope"] != "pool")
        assert indexed == sorted((lesson.path, lesson.id, lesson.state) for lesson in files)

    def checkpoint(self):
        """Returns a function that puts the home and the work tree back as they are now."""
        saved, without_git = self.root / "checkpoint", shutil.ignore_patterns(".git")
        for folder in (self.home, self.repo):
            shutil.copytree(folder, saved / folder.name, symlinks=True, ignore=without_git)

        def go_back():
            for folder in (self.home, self.repo):
                for path in set(folder.iterdir()) - {folder / ".git"}:
                    shutil.rmtree(path) if path.is_dir() else path.unlink()
                shutil.copytree(saved / folder.name, folder, symlinks=True, dirs_exist_ok=True)

        return go_back


class QuickWorld(Forked):
    """A hook gets a process of its own, as does a call with bytes on stdin or with variables, such as TZ."""

    def run(self, *arguments, **options):
        is_special = arguments[0] == "hook" or isinstance(options.get("stdin"), bytes) or options.get("env")
        if is_special or not self.server:
            return World.run(self, *arguments, **options)
        return super().run(*arguments, wakes_worker=True, **options)
