"""The real hosts, from npm, in a test's scratch world: offline, with a stub for the model."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from model_stub import URL
from world import ago

HOSTS = ("claude", "codex", "gemini", "opencode", "copilot", "pi", "qwen")
PROGRAMS = ("node", "bash", "unshare")
KEY = "dummy"
ENVIRONMENT = {
    "SHELL": "/bin/bash",
    "TERM": "xterm-256color",
    "ANTHROPIC_BASE_URL": URL,
    "ANTHROPIC_API_KEY": KEY,
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "STUB_API_KEY": KEY,
    "GOOGLE_GEMINI_BASE_URL": URL,
    "GEMINI_API_KEY": KEY,
    "GEMINI_CLI_NO_RELAUNCH": "true",  # halves its start-up
    "OPENCODE_DISABLE_AUTOUPDATE": "1",
    "OPENCODE_DISABLE_MODELS_FETCH": "1",
    "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
    "npm_config_offline": "true",  # or OpenCode waits 70 s for a package before it loads a plugin
    "COPILOT_OFFLINE": "true",
    "COPILOT_AUTO_UPDATE": "false",
    "COPILOT_PROVIDER_BASE_URL": f"{URL}/v1",
    "COPILOT_PROVIDER_API_KEY": KEY,
    "COPILOT_MODEL": "stub-model",
    "PI_OFFLINE": "1",
}
CODEX_CONFIG = f"""\
model_provider = "stub"
check_for_update_on_startup = false
analytics = {{ enabled = false }}
feedback = {{ enabled = false }}
model_providers.stub = {{ name = "stub", base_url = "{URL}/v1", env_key = "STUB_API_KEY", wire_api = "responses" }}
"""
CODEX_READY = "default ·"  # in its status line, once it takes a prompt
GEMINI_SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    "privacy": {"usageStatisticsEnabled": False},
}
OPENCODE_PROVIDER = {
    "npm": "@ai-sdk/openai-compatible",
    "options": {"baseURL": f"{URL}/v1", "apiKey": KEY},
    "models": {"stub-model": {"limit": {"context": 200_000, "output": 8000}}},
}
PI_PROVIDER = {"baseUrl": f"{URL}/v1", "api": "openai-completions", "apiKey": KEY, "models": [{"id": "stub-model"}]}
SETTINGS = {
    ".gemini/settings.json": GEMINI_SETTINGS,
    ".config/opencode/opencode.json": {
        "model": "stub/stub-model",
        "enabled_providers": ["stub"],
        "provider": {"stub": OPENCODE_PROVIDER},
    },
    ".pi/agent/models.json": {"providers": {"stub": PI_PROVIDER}},
    ".pi/agent/settings.json": {"defaultProvider": "stub", "defaultModel": "stub-model"},
    ".qwen/settings.json": {
        **GEMINI_SETTINGS,
        "security": {"auth": {"selectedType": "openai", "apiKey": KEY, "baseUrl": f"{URL}/v1"}},
        "model": {"name": "stub-model"},
        "memory": {"enableManagedAutoMemory": False},  # whose own requests would take the script's steps
    },
}
HEADLESS = {
    "claude": ["-p", "--allowedTools", "Bash,Write"],
    "codex": ["exec", "-s", "workspace-write"],
    "gemini": ["-m", "flash", "--approval-mode", "auto_edit", "--allowed-tools", "run_shell_command"],
    "opencode": ["run"],
    "copilot": ["--allow-tool", "shell", "--allow-tool", "write"],
    "pi": ["-p", "--approve"],
    "qwen": ["--approval-mode", "auto-edit", "--allowed-tools", "run_shell_command"],
}


def texts_in(value):
    if isinstance(value, dict):
        value = list(value.values())
    return "\n".join(map(texts_in, value)) if isinstance(value, list) else str(value)


def keep_out_of_the_start_block(world, *lessons):
    """Save lessons behind so many newer and stronger ones that only their own moment can bring them up."""
    others = [
        {"title": f"Service {n}", "body": f"Service {n} owns port 80{n}.", "confidence": 1} for n in range(10, 30)
    ]
    weak = [{"title": lesson["body"], "confidence": 0.5, "created": ago(30), **lesson} for lesson in lessons]
    world.run("import", "-", stdin="".join(json.dumps(lesson) + "\n" for lesson in weak + others))


def first_turn_with(text, run):
    return next((number for number, turn in enumerate(run.turns) if text in turn), None)


@dataclass
class Run:
    output: str  # what the host showed the person
    turns: list  # all the text of each request that the agent's model received
    passes: list  # and of each request of the model pass


class Rig:
    def __init__(self, world, prefix):
        self.world = world
        for host in HOSTS:
            (world.bin / host).symlink_to(prefix / "node_modules/.bin" / host)
        for program in PROGRAMS:
            (world.bin / program).symlink_to(shutil.which(program))
        world.env.update(ENVIRONMENT, CLAUDE_CODE_TMPDIR=str(world.tmp), XDG_RUNTIME_DIR=str(world.tmp))
        self.write(".codex/config.toml", CODEX_CONFIG)
        for name, settings in SETTINGS.items():
            self.write(name, json.dumps(settings))
        self.write(".copilot/config.json", json.dumps({"trustedFolders": [str(world.repo)]}))
        self.write(".gemini/trustedFolders.json", json.dumps({str(world.repo): "TRUST_FOLDER"}))

    def write(self, name, text):
        path = self.world.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def install(self, *hosts, model_pass=False):
        """A personal install, and the approval that Codex asks of the person."""
        self.world.run("install", "--yes", *(f"--host={host}" for host in hosts))
        self.world.execute([self.world.store / "bin/memory", "config", "distill.enabled", model_pass])
        if "codex" in hosts:
            self.trust_codex_hooks()

    def trust_codex_hooks(self):
        is_new_folder = "trust_level" not in (self.world.home / ".codex/config.toml").read_text()
        dialogue = [*[["Trust and continue", ""]] * is_new_folder, ["Trust all", "2"], [CODEX_READY, "/quit"]]
        self.run(["codex", "--no-daemon"], dialogue=dialogue)

    def add_foreign_hook(self, host):
        """Add a hook of the person's own, which runs once a session. Returns the file to which it adds a line."""
        log = self.world.root / "fired"
        if host in ("opencode", "pi"):
            folder = ".config/opencode/plugins" if host == "opencode" else ".pi/agent/extensions"
            script = f'import fs from "node:fs"\nexport default async () => (fs.appendFileSync("{log}", "\\n"), {{}})'
            self.write(f"{folder}/theirs.js", script)
            return log
        name = {"codex": "hooks.json", "copilot": "hooks/theirs.json"}.get(host, "settings.json")
        path = self.world.home / f".{host}" / name
        settings = json.loads(path.read_text()) if path.exists() else {}
        groups = settings.setdefault("hooks", {}).setdefault("SessionStart", [])
        groups.append({"hooks": [{"type": "command", "command": f"echo >> {log}"}]})
        self.write(path, json.dumps(settings))
        return log

    def add_foreign_server(self, host):
        """Configure an MCP server of the person's own. Returns the file that it makes when it is started."""
        log = self.world.root / "started"
        server = {"command": "sh", "args": ["-c", f"echo > {log}"]}
        if host == "codex":
            table = "".join(f"{key} = {json.dumps(value)}\n" for key, value in server.items())
            with (self.world.home / ".codex/config.toml").open("a") as config:
                config.write(f"\n[mcp_servers.theirs]\n{table}")
            return log
        name = {
            "claude": ".claude.json",
            "opencode": ".config/opencode/opencode.json",
            "copilot": ".copilot/mcp-config.json",
            "pi": ".pi/agent/mcp.json",
        }.get(host, f".{host}/settings.json")
        path = self.world.home / name
        settings = json.loads(path.read_text()) if path.exists() else {}
        if host == "opencode":
            settings["mcp"] = {"theirs": {"type": "local", "command": ["sh", *server["args"]]}}
        else:
            settings["mcpServers"] = {"theirs": server}
        self.write(path, json.dumps(settings))
        return log

    def session(self, host, prompt, *script, options=(), **details):
        """A headless session, in which the model answers as the script says."""
        return self.run([host, *HEADLESS[host], *options], prompt=prompt, script=script, **details)

    def run(self, argv, prompt="", script=(), pass_script=(), dialogue=(), cwd=None, status=0):
        """Run a program to its end, and the memory's worker to its own.

        With a `dialogue` it runs on a terminal: each row is a text to wait for, and a line to enter.
        """
        namespaces = ["--net", "--pid", "--mount-proc", "--kill-child", *["--map-root-user"] * bool(os.getuid())]
        job = {"argv": argv, "prompt": prompt, "script": script, "pass_script": pass_script, "dialogue": dialogue}
        with subprocess.Popen(
            ["unshare", *namespaces, sys.executable, "-B", "-S", Path(__file__).with_name("offline.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=cwd or self.world.repo,
            env=self.world.env,
            text=True,
        ) as inside:
            print(json.dumps(job, default=str), file=inside.stdin, flush=True)
            ended, output = json.loads(inside.stdout.readline())
            self.world.settle()
            inside.stdin.close()
            turns, passes = json.loads(inside.stdout.read())
        assert status in (None, ended), output[-5000:]
        errors = self.world.store / "errors.log"
        assert not errors.exists(), errors.read_text()
        return Run(output, list(map(texts_in, turns)), list(map(texts_in, passes)))

    def ledger(self, event):
        lines = (line for path in sorted(self.world.store.glob("ledger/*")) for line in path.read_text().splitlines())
        return [row for row in map(json.loads, lines) if row["event"] == event]
