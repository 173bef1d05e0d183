"""`make demo`: the whole loop in a scratch home, with no host, key or network.

The hosts are played by this script, which writes a transcript and runs the hook commands that `install` has put in
their settings. All that it prints after `│` is memory.py's own output, and it fails if any is not as it says.
"""

import json
import runpy
import sys
import tempfile
import textwrap
from pathlib import Path

runpy.run_path(str(Path(__file__).resolve().parent / "support/paths.py"))

from world import World, agent, ago, copy_pack, shell, user

SETTINGS = {"claude": ".claude/settings.json", "codex": ".codex/hooks.json", "gemini": ".gemini/settings.json"}
ERROR = "ld: error: undefined reference to osd_init"
PASSWORD = "correct-" + "horse-9"


def heading(text):
    print(f"\n\033[1m{text}\033[0m" if sys.stdout.isatty() else f"\n{text}")


def show(output, having=(), lacking=()):
    for line in output.strip().split("\n"):
        print(textwrap.fill(line, 100, initial_indent="  │ ", subsequent_indent="  │     ") or "  │")
    faults = [f"{text!r} is missing" for text in having if text not in output]
    faults += [f"{text!r} should not be there" for text in lacking if text in output]
    if faults:
        sys.exit(f"The demo failed: {', '.join(faults)}.")


class Demo:
    def __init__(self, world):
        self.world = world

    def memory(self, *arguments):
        print("  $ memory", *(f'"{word}"' if " " in word else word for word in arguments))
        return self.world.execute([self.world.store / "bin/memory", *arguments]).stdout.replace(
            str(self.world.home), "~"
        )

    def hook(self, host, event, session, **fields):
        """Do as the host does at an event. Returns what its model would be told."""
        (group,) = json.loads((self.world.home / SETTINGS[host]).read_text())["hooks"][event]
        payload = {"hook_event_name": event, "session_id": session, "cwd": self.world.repo, **fields}
        done = self.world.execute(["sh", "-c", group["hooks"][0]["command"]], stdin=json.dumps(payload, default=str))
        self.world.settle()
        answer = json.loads(done.stdout or "{}").get("hookSpecificOutput", {})
        return answer.get("additionalContext") or answer.get("permissionDecisionReason") or ""

    def converse(self, days_ago, *turns):
        for turn in turns:
            if "tool" in turn:
                print(f"  agent  $ {turn['input']['command']}\n           {turn['output']}")
            else:
                print(f"  {'you' if turn['role'] == 'user' else 'agent':7}{turn['text']}")
        transcript = self.world.transcript(*turns, start=ago(days_ago))
        self.hook("claude", "SessionEnd", transcript.stem, transcript_path=transcript)

    def lesson_about(self, word):
        found = [lesson["id"] for lesson in self.world.json("list") if word in lesson["body"]]
        return found[0].partition(":")[2][:8] if found else sys.exit(f"The demo failed: no lesson names {word}.")

    def play(self):
        self.world.run("install", "--yes", *(f"--host={host}" for host in SETTINGS))
        print("memory.py is installed in a scratch home. This script plays the hosts; what follows │ is real output.")

        heading("1. An ordinary session in Claude Code")
        self.converse(
            2,
            user(f"Build the emulator. The test database has DB_PASSWORD={PASSWORD}"),
            shell("make all", ERROR, status=2),
            shell("make all OSD=sdl", "Linked build/emulator"),
            agent("It builds. Next I will add the front end's packages with yarn."),
            user("No. Always use npm in this repo."),
        )

        heading("2. It ends, and two lessons are kept, with no model and nothing typed")
        show(self.memory("list"), having=["Always use npm", "make all"], lacking=["Build the emulator"])
        print("  Each has a receipt:")
        show(self.memory("why", self.lesson_about("npm")), having=["Always use npm in this repo"])
        print("  The session can be searched, and the password is in no file:")
        found = self.memory("search", "test database", "-k", "1")
        show(
            found + "".join(map(str, self.world.files_holding(PASSWORD))),
            ["DB_PASSWORD"],
            [PASSWORD, str(self.world.store)],
        )

        heading("3. The next session is in Codex, and its model starts with both")
        show(self.hook("codex", "SessionStart", "two", source="startup"), having=["Always use npm", "OSD=sdl"])

        heading("4. A subagent, which starts with nothing, meets the same error")
        subagent = {"agent_id": "helper", "tool_name": "Bash", "tool_input": {"command": "./build.sh"}}
        print(f"  agent  $ ./build.sh\n           {ERROR}")
        show(self.hook("codex", "PostToolUse", "two", tool_response=ERROR, **subagent), ["OSD=sdl"], ["npm"])

        heading("5. You change your mind, and Gemini CLI hears only the new rule")
        self.converse(1, user("From now on use pnpm instead of npm."))
        show(self.hook("gemini", "SessionStart", "four", source="startup"), ["use pnpm"], ["Always use npm"])

        heading("6. A rule that must hold becomes a guard, and the command is refused")
        show(self.memory("guard", self.lesson_about("pnpm"), "npm", "--yes"), having=["refuses `npm`"])
        print("  agent  $ cd web && npm install")
        call = {"tool_name": "Bash", "tool_input": {"command": "cd web && npm install"}}
        show(self.hook("claude", "PreToolUse", "five", **call), having=["guarded against `npm`"])

        heading("The loop works. To have it for yourself: python3 memory.py install")


def main():
    sys.stdout.reconfigure(errors="replace", line_buffering=True)
    with tempfile.TemporaryDirectory() as folder:
        Demo(World(Path(folder), copy_pack(Path(folder, "pack")))).play()


if __name__ == "__main__":
    main()
