"""`make demo`: the whole loop in a scratch home, with no host, key or network.

The hosts are played by this script, which writes a transcript and runs the hook commands that `install` has put in
their settings. A script stands in for the model too.
All that it prints after `│` is memory.py's own output, and it fails if any is not as it says.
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
WISHES = ["note it in the changelog", "don't forget the changelog", "add a changelog line"]
HABIT = "Update the changelog with every change."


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
        return self.world.run(*arguments).stdout.replace(str(self.world.home), "~")

    def hook(self, host, event, session, **fields):
        """Do as the host does at an event. Returns what its model would be told, and what the person would see."""
        (group,) = json.loads((self.world.home / SETTINGS[host]).read_text())["hooks"][event]
        payload = {"hook_event_name": event, "session_id": session, "cwd": self.world.repo, **fields}
        done = self.world.execute(["sh", "-c", group["hooks"][0]["command"]], stdin=json.dumps(payload, default=str))
        self.world.settle()
        answer = json.loads(done.stdout or "{}")
        told = answer.get("hookSpecificOutput", {})
        return told.get("additionalContext") or told.get("permissionDecisionReason", ""), answer.get(
            "systemMessage", ""
        )

    def converse(self, days_ago, *turns):
        for turn in turns:
            if "tool" in turn:
                print(f"  agent  $ {turn['input']['command']}\n           {turn['output']}")
            else:
                print(f"  {'you' if turn['role'] == 'user' else 'agent':7}{turn['text']}")
        return self.world.transcript(*turns, start=ago(days_ago))

    def lesson_about(self, word):
        found = [lesson["id"] for lesson in self.world.json("list") if word in lesson["body"]]
        return found[0].partition(":")[2][:8] if found else sys.exit(f"The demo failed: no lesson names {word}.")

    def before_the_install(self):
        heading("1. Three made-up sessions in Claude Code, before there is any memory")
        wall = (shell("make all", ERROR, status=2), shell("make all OSD=sdl", "Linked build/emulator"))
        self.converse(9, user(f"Add save states, and {WISHES[0]}. The test database has DB_PASSWORD={PASSWORD}"), *wall)
        print()
        self.converse(6, user(f"Fix the sound, and {WISHES[1]}"), *wall, user("No. Always use npm in this repo."))
        print()
        self.converse(3, user(f"Rename the menu, and {WISHES[2]}"), agent("Done."))

    def install(self):
        heading("2. The install reads them, with no model")
        screen = self.memory("install", "--yes", *(f"--host={host}" for host in SETTINGS))
        show(screen.partition("\nFrom now on")[0], having=["Read 3 sessions", "Always use npm", "make all"])
        if self.world.files_holding(PASSWORD):
            sys.exit("The demo failed: the password was kept.")
        print("  The password is in none of the memory's files.")

        heading("3. A model finds the habit. Here a script stands in for it, and code checks its quotes")
        habit = {"title": "Changelog", "body": HABIT, "kind": "preference", "scope": "project"}
        self.world.model({"lessons": [{**habit, "evidence": WISHES[0], "also": WISHES[1:]}]})
        show(self.memory("distill", "--history"), having=[HABIT])

    def play(self):
        print("This runs in a scratch home. A script plays the hosts and the model; what follows │ is real output.")
        self.before_the_install()
        self.install()

        heading("4. The next session is in Codex. Its model starts with the habit, the rule and the wall")
        told, _ = self.hook("codex", "SessionStart", "four", source="startup")
        show(told, having=[f"3 sessions] {HABIT}", "Always use npm", "OSD=sdl"], lacking=["save states"])

        heading("5. A subagent, which starts with nothing, meets the same error")
        subagent = {"agent_id": "helper", "tool_name": "Bash", "tool_input": {"command": "./build.sh"}}
        print(f"  agent  $ ./build.sh\n           {ERROR}")
        show(self.hook("codex", "PostToolUse", "four", tool_response=ERROR, **subagent)[0], ["OSD=sdl"], ["npm"])

        heading("6. You change your mind, and a notice tells you what was learned")
        transcript = self.converse(0.01, user("From now on use pnpm instead of npm."))
        show(self.hook("claude", "Stop", transcript.stem, transcript_path=transcript)[1], ["Learned", "pnpm"])
        print("  Gemini CLI then hears only the new rule:")
        show(self.hook("gemini", "SessionStart", "six", source="startup")[0], ["use pnpm"], ["Always use npm"])

        heading("7. A rule that must hold becomes a guard, and the command is refused")
        show(self.memory("guard", self.lesson_about("pnpm"), "npm", "--yes"), having=["refuses `npm`"])
        print("  agent  $ cd web && npm install")
        call = {"tool_name": "Bash", "tool_input": {"command": "cd web && npm install"}}
        show(self.hook("claude", "PreToolUse", "seven", **call)[0], having=["guarded against `npm`"])

        heading("The loop works. To have it for yourself: python3 memory.py install")


def main():
    sys.stdout.reconfigure(errors="replace", line_buffering=True)
    with tempfile.TemporaryDirectory() as folder:
        Demo(World(Path(folder), copy_pack(Path(folder, "pack")))).play()


if __name__ == "__main__":
    main()
