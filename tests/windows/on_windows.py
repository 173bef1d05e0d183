"""Tests for Windows' own Python, on Windows or under Wine. They need only the standard library."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
import unittest
from contextlib import closing
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT))

import memory  # noqa: E402

SYSTEM = os.path.join(os.environ.get("SYSTEMROOT", ""), "system32")
RULE = "Always name the café Żubr in the footer."
STAND_IN = """\
import json, os, sys
with open(os.path.join(os.path.dirname(__file__), "call.json"), "w") as file:
    json.dump([sys.argv[1:], sys.stdin.buffer.read().decode()], file)
print(json.dumps({"lessons": [], "result": json.dumps({"lessons": []})}))
"""


class InAHomeWithAccentsAndASpace(unittest.TestCase):
    def setUp(self):
        root = Path(tempfile.mkdtemp()).resolve()
        self.addCleanup(shutil.rmtree, root, ignore_errors=True)
        self.home = root / "Łódź dev"
        self.store = self.home / ".agent-memory"
        self.project = self.home / "shop"
        self.programs = root / "my tools"
        for folder in (self.project, self.programs, self.home / ".claude", self.home / ".qwen", root / "tmp"):
            folder.mkdir(parents=True)
        self.env = {name: os.environ[name] for name in os.environ if name.startswith(("WINE", "SYSTEMROOT", "COMSPEC"))}
        self.env.update(USERPROFILE=str(self.home), TEMP=str(root / "tmp"), MEMORY_HOOK_TIMEOUT="60")
        self.env.update(PATH=f"{self.programs};{SYSTEM};{SYSTEM}\\WindowsPowerShell\\v1.0", PATHEXT=".EXE;.CMD")
        if any(name.startswith("WINE") for name in self.env):  # whose powershell.exe runs nothing
            self.env["PATH"] = f"{self.programs};{SYSTEM}"

    def execute(self, command, stdin="", status=0):
        given = {"input": stdin.encode()} if stdin is not None else {"stdin": subprocess.DEVNULL}
        done = subprocess.run(
            command, **given, cwd=self.project, env=self.env, capture_output=True, shell=isinstance(command, str)
        )
        self.assertEqual(done.returncode, status, done.stdout + done.stderr)
        return done.stdout.decode() + (done.stderr.decode() if status else "")

    def memory(self, *arguments, **options):
        return self.execute([sys.executable, "-c", memory.BOOT, ROOT, *arguments], **options)  # from bytecode

    def hook(self, event, session, **fields):
        settings = json.loads((self.home / ".claude/settings.json").read_bytes())
        payload = {"hook_event_name": event, "session_id": session, "cwd": str(self.project), **fields}
        return self.execute(settings["hooks"][event][0]["hooks"][0]["command"], json.dumps(payload, ensure_ascii=False))

    def transcript(self, text):
        path = self.home / ".claude/projects/shop/one.jsonl"
        path.parent.mkdir(parents=True)
        line = {"type": "user", "sessionId": "one", "uuid": "u1", "cwd": str(self.project)}
        line.update(timestamp=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()), message={"content": text})
        path.write_bytes(json.dumps(line, ensure_ascii=False).encode() + b"\n")
        return str(path)

    def holding(self, text):
        return [path for path in self.store.rglob("*") if path.is_file() and text.encode() in path.read_bytes().lower()]

    def test_verify_passes_whole(self):
        self.assertIn(" passed, 0 failed", self.memory("verify"))

    def test_install_hooks_capture_search_and_uninstall(self):
        before = sorted(self.home.rglob("*"))
        self.memory("install", "--yes")
        self.memory("config", "distill.enabled", "false")
        self.assertTrue((self.store / "bin/memory.cmd").read_bytes().isascii())
        self.assertTrue((self.home / ".claude/skills/memory/SKILL.md").is_file())
        self.assertEqual(json.loads(self.memory("install", "--yes", "--json"))["changes"], [])

        self.hook("Stop", "one", transcript_path=self.transcript(RULE))
        self.assertIn(RULE, json.loads(self.hook("SessionStart", "two"))["hookSpecificOutput"]["additionalContext"])
        self.assertIn(RULE, self.execute(f'"{self.store}\\bin\\memory.cmd" search footer'))
        (lesson,) = json.loads(self.memory("list", "--json"))
        self.memory("guard", lesson["id"], "git push", "--yes")
        self.assertIn("deny", self.hook("PreToolUse", "two", tool_name="Bash", tool_input={"command": "git push"}))
        self.assertIn(" 0 failed", self.memory("doctor"))
        self.assertFalse((self.store / "errors.log").exists())

        self.memory("uninstall", "--purge", "--yes")
        shutil.rmtree(self.home / ".claude/projects")
        self.assertEqual(sorted(self.home.rglob("*")), before)

    def test_a_hard_forget_clears_an_index_that_is_held_open(self):
        lesson = json.loads(self.memory("remember", "The takeover is called Bluefinch.", "--json"))
        self.memory("remember", "The port is 8080.")
        with closing(sqlite3.connect(self.store / "cache/index.db")) as held:
            held.execute("SELECT count(*) FROM items").fetchall()
            self.memory("forget", lesson["id"], "--hard")
            self.assertEqual(self.holding("bluefinch"), [])
            self.assertIn("8080", self.memory("search", "port"))

    def test_a_hard_forget_names_an_index_that_it_cannot_clear(self):
        lesson = json.loads(self.memory("remember", "The takeover is called Bluefinch.", "--json"))
        with closing(sqlite3.connect(self.store / "cache/index.db", isolation_level=None)) as held:
            held.execute("BEGIN")
            held.execute("SELECT count(*) FROM items").fetchall()
            self.assertIn("index.db", self.memory("forget", lesson["id"], "--hard", status=1))
        self.memory("forget", lesson["id"], "--hard")
        self.assertEqual(self.holding("bluefinch"), [])

    def test_a_write_outwaits_a_brief_reader_and_names_a_lasting_one(self):
        self.memory("config", "distill.turns", "3")
        with (self.store / "config.json").open("rb"):
            self.assertRegex(self.memory("config", "distill.turns", "4", status=1), r"^memory: .*config\.json.*\n$")
        reader = (self.store / "config.json").open("rb")
        threading.Timer(0.05, reader.close).start()
        memory.write_file(str(self.store / "config.json"), '{"distill.turns": 5}')
        self.assertEqual(self.memory("config", "distill.turns").strip(), "5")

    def test_nul_is_no_person(self):
        self.assertEqual(json.loads(self.memory("remember", "The port is 80.", "--json", stdin=None))["actor"], "agent")

    def test_a_model_is_asked_through_a_batch_file_or_a_quoted_path(self):
        (self.programs / "model.py").write_text(STAND_IN)
        (self.programs / "claude.cmd").write_text(f'@"{sys.executable}" "%~dp0model.py" %*\n')
        self.memory("distill", self.transcript("Keep pull requests small, as Łukasz asked."))
        arguments, prompt = json.loads((self.programs / "call.json").read_text())
        self.assertIn("Łukasz", prompt)
        self.assertNotIn("{", "".join(arguments))
        self.memory("config", "distill.command", f'"{sys.executable}" "{self.programs}\\model.py" "a b"')
        self.assertIn("command answers", self.memory("doctor", "--model", status=1))
        self.assertEqual(json.loads((self.programs / "call.json").read_text())[0], ["a b"])


if __name__ == "__main__":
    unittest.main()
