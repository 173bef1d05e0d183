"""A scratch home and repository in which tests drive the real command line.

Every process gets an environment built from nothing, so no real home, host or key is in reach.
"""

import fcntl
import json
import os
import re
import shutil
import subprocess
import sys
import time
import uuid
from datetime import datetime, timedelta, timezone

from paths import ROOT

TOOLS = ("git", "sh", "true", "false", "env", "cat", "sleep", "dirname")
# Loads memory.py from cached bytecode, as the installed hooks do, which keeps the suite quick.
BOOT = "import sys; sys.path.insert(0, sys.argv.pop(1)); import memory; sys.exit(memory.main())"


def copy_pack(target):
    """The pack as a user gets it, with sums that match the working tree."""
    target.mkdir(parents=True)
    for path in [ROOT / "memory.py", ROOT / "LICENSE", *ROOT.glob("*.md")]:
        shutil.copy(path, target)
    shutil.copytree(ROOT / "skills", target / "skills", ignore=shutil.ignore_patterns("__pycache__"))
    sums = "import sys; sys.path.insert(0, sys.argv[1]); import memory; print(memory.pack_sums(), end='')"
    done = subprocess.run([sys.executable, "-I", "-S", "-c", sums, target], env={}, capture_output=True, check=True)
    (target / "SHA256SUMS").write_bytes(done.stdout)
    return target


def ago(days=0.0):
    return (datetime.now(timezone.utc) - timedelta(days=days)).strftime("%Y-%m-%dT%H:%M:%SZ")


def user(text):
    return {"role": "user", "text": text}


def agent(text):
    return {"role": "assistant", "text": text}


def shell(command, output="", status=0):
    return {"tool": "Bash", "input": {"command": command}, "output": output, "status": status}


def edit(path):
    return {"tool": "Edit", "input": {"file_path": str(path)}, "output": "ok", "status": 0}


def claude_records(session, cwd, turns, start):
    """Turns as the records of a Claude Code transcript, 20 seconds apart."""
    messages = []
    for turn in turns:
        if "tool" in turn:
            call, failed = f"toolu_{uuid.uuid4().hex[:16]}", bool(turn["status"])
            output = f"Exit code {turn['status']}\n{turn['output']}" if failed else turn["output"]
            result = {"type": "tool_result", "tool_use_id": call, "content": output, "is_error": failed}
            messages.append(
                ("assistant", [{"type": "tool_use", "id": call, "name": turn["tool"], "input": turn["input"]}])
            )
            messages.append(("user", [result]))
        else:
            content = turn["text"] if turn["role"] == "user" else [{"type": "text", "text": turn["text"]}]
            messages.append((turn["role"], content))
    for step, (role, content) in enumerate(messages):
        moment = datetime.fromisoformat(start.replace("Z", "+00:00")) + timedelta(seconds=20 * step)
        yield {
            "type": role,
            "sessionId": session,
            "cwd": str(cwd),
            "uuid": str(uuid.uuid4()),
            "timestamp": moment.strftime("%Y-%m-%dT%H:%M:%S.000Z"),
            "message": {"role": role, "content": content},
        }


class World:
    def __init__(self, root, pack):
        self.root, self.pack = root.resolve(), pack
        self.home, self.bin, self.tmp = self.root / "home", self.root / "bin", self.root / "tmp"
        self.store = self.home / ".agent-memory"
        for folder in (self.home, self.bin, self.tmp):
            folder.mkdir(parents=True)
        (self.bin / "python3").symlink_to(os.path.realpath(sys.executable))
        for tool in TOOLS:
            (self.bin / tool).symlink_to(shutil.which(tool, path=os.defpath))
        self.env = {
            "HOME": str(self.home),
            "PATH": str(self.bin),
            "TMPDIR": str(self.tmp),
            "LANG": "C.UTF-8",
            "MEMORY_HOOK_TIMEOUT": "60",  # a busy test machine must not make a hook give up
            "GIT_CONFIG_NOSYSTEM": "1",
            **{f"GIT_{who}_NAME": "Test" for who in ("AUTHOR", "COMMITTER")},
            **{f"GIT_{who}_EMAIL": "test@example.com" for who in ("AUTHOR", "COMMITTER")},
        }
        self.memory = [sys.executable, "-I", "-S", "-c", BOOT, str(pack)]
        self.repo = self.new_repo("shop")

    def execute(self, argv, stdin="", cwd=None, env=None, status=0, timeout=120):
        """Run a program, and check its exit status unless `status` is None."""
        done = subprocess.run(
            [str(word) for word in argv],
            input=stdin.encode() if isinstance(stdin, str) else stdin,
            cwd=cwd or self.repo,
            env={**self.env, **(env or {})},
            capture_output=True,
            timeout=timeout,
        )
        done.stdout, done.stderr = done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace")
        assert "Traceback (most recent call last):\n  File" not in done.stderr, done.stderr
        assert status is None or done.returncode == status, (done.returncode, done.stdout, done.stderr)
        return done

    def run(self, *arguments, **options):
        return self.execute([*self.memory, *arguments], **options)

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def git(self, *arguments, **options):
        return self.execute(["git", *arguments], **options).stdout.strip()

    def new_repo(self, name):
        repo = self.root / name
        repo.mkdir(parents=True)
        self.git("init", "-q", "-b", "main", cwd=repo)
        return repo

    def commit(self, files, message="Change files", cwd=None):
        for name, text in files.items():
            path = (cwd or self.repo) / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        self.git("add", "-A", cwd=cwd)
        self.git("commit", "-q", "--allow-empty", "-m", message, cwd=cwd)

    def transcript(self, *turns, session=None, cwd=None, start=None):
        """Write a Claude Code transcript where the host would, or add to it. Its stem is the session's id."""
        session, cwd = session or str(uuid.uuid4()), cwd or self.repo
        path = self.home / ".claude/projects" / re.sub(r"[^A-Za-z0-9]", "-", str(cwd)) / f"{session}.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a", encoding="utf-8") as file:
            for record in claude_records(session, cwd, turns, start or ago(0.02)):
                file.write(json.dumps(record, ensure_ascii=False) + "\n")
        return path

    def learn(self, *turns, **details):
        """A session through the rule pass. Returns what `distill --json` reports."""
        return self.json("distill", "--no-model", self.transcript(*turns, **details), cwd=details.get("cwd"))

    def hook(self, event, host="claude", session=None, cwd=None, env=None, **fields):
        """A hook's whole answer, in a new session unless one is named."""
        payload = {"session_id": session or str(uuid.uuid4()), "cwd": str(cwd or self.repo), "hook_event_name": event}
        out = self.run("hook", host, stdin=json.dumps({**payload, **fields}, default=str), cwd=cwd, env=env).stdout
        return json.loads(out) if out.strip() else {}

    def injected(self, event, **details):
        return self.hook(event, **details).get("hookSpecificOutput", {}).get("additionalContext", "")

    def program(self, name, source):
        """Put a stand-in Python program on the PATH."""
        path = self.bin / name
        path.write_text(f"#!{sys.executable} -IS\n{source}", encoding="utf-8")
        path.chmod(0o755)
        return path

    def model(self, answer):
        """Make `distill.command` a stand-in that gives one answer. Returns a function that lists its prompts."""
        log = self.root / "prompts.jsonl"
        text = answer if isinstance(answer, str) else json.dumps(answer)
        source = f"import json, sys\nprint(json.dumps(sys.stdin.read()), file=open({str(log)!r}, 'a'))\nprint({text!r})"
        self.env["MEMORY_DISTILL_COMMAND"] = str(self.program("stand-in-model", source))
        return lambda: [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []

    def settle(self, store=None, timeout=120):
        """Wait until the worker has done all that hooks have asked of it."""
        store, deadline = store or self.store, time.monotonic() + timeout
        while (store / "locks/worker").exists():
            asked = list((store / "queue/projects").glob("*.json"))
            with (store / "locks/worker").open("rb") as file:
                try:
                    if not asked:
                        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                        return
                except BlockingIOError:
                    pass
            assert time.monotonic() < deadline, "the worker did not finish"
            time.sleep(0.05)

    def files_holding(self, text, folder=None):
        """The files below the memory's home, binary ones too, in which a text stands."""
        paths = (path for path in (folder or self.store).rglob("*") if path.is_file())
        return [path for path in paths if text.lower().encode() in path.read_bytes().lower()]
