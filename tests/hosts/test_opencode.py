"""OpenCode's database, and its plugin under a made-up version 2. They need no host."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from opencode_db import MAIN, add_version_2, answer, recorded, shell

import memory

RULE = "Always use pnpm, not npm."
VERSION_2 = """
const hooks = {}
const hook = async (name, handler) => void (hooks[name] = handler)
const plugin = (await import(process.argv[1])).default
const event = { subscribe: async function* () {} }
const end = await plugin.setup({ location: { directory: process.cwd() }, session: { hook }, tool: { hook }, event })
const request = { sessionID: "ses_two", system: [] }
await hooks.prompt({ sessionID: "ses_two", prompt: { text: "Good morning." } })
await hooks.context(request)
const call = (command) => ({ sessionID: "ses_two", tool: "shell", input: { command } })
const refusal = await hooks["execute.before"](call("git push")).catch((error) => error.message)
const failed = { ...call("make"), result: { content: "error: SDL.h is missing", metadata: { exit: 2 } } }
await hooks["execute.before"](failed)
await hooks["execute.after"](failed)
for (const handler of Object.values(hooks)) await handler(null)
await end()
console.log(JSON.stringify({ system: request.system, refusal, content: failed.result.content }))
"""


@pytest.fixture
def database(world):
    return world.home / ".local/share/opencode/opencode.db"


def journal(world, pattern="*"):
    return "".join(path.read_text() for path in world.store.glob(f"projects/*/journal/{pattern}.md"))


def test_old_sessions_are_read_without_a_write_and_a_subagents_task_is_not_the_persons(world, database):
    before = recorded(database, world.repo).read_bytes()
    report = world.json("distill", "--all", "--no-model")
    assert (report["sessions"], report["prompts"], report["skipped_lines"]) == (1, 3, 0)
    assert "uv run pytest" in world.run("recall").stdout
    assert "echo sub" in journal(world) and "Machine-written" not in journal(world) and "CTX-" not in journal(world)
    assert world.json("distill", "--no-model", database)["prompts"] == 0
    assert database.read_bytes() == before


def test_no_table_is_read_but_those_of_sessions(database, monkeypatch):
    add_version_2(recorded(database), "/shop", ("user", {"text": RULE}))
    tables = set()
    connect = sqlite3.connect

    def watched(*arguments, **options):
        db = connect(*arguments, **options)
        db.set_authorizer(lambda action, table, *_: tables.add(table if action == sqlite3.SQLITE_READ else "") or 0)
        return db

    monkeypatch.setattr(sqlite3, "connect", watched)
    assert all(list(memory.read_transcript(path)) for path in memory.HOSTS["opencode"].history())
    assert tables - {"", "sqlite_master"} == {"session", "message", "part", "session_v2", "session_message"}


def test_a_message_that_is_still_being_written_is_read_once_it_is_finished(world, database):
    said = ("user", {"text": RULE})
    add_version_2(database, world.repo, said, answer({"type": "text", "text": "Half a"}, is_finished=False))
    world.run("distill", "--all", "--no-model")
    assert RULE in journal(world) and "Half a" not in journal(world)
    whole = answer({"type": "text", "text": "Half an answer, and the rest."}, shell("make", "error: no SDL.h", 2))
    add_version_2(database, world.repo, said, whole)
    world.run("distill", "--all", "--no-model")
    assert [journal(world).count(text) for text in (RULE, "Half a", "exit 2", "> error: no SDL.h")] == [1] * 4


def test_a_row_that_cannot_be_read_is_counted_and_a_damaged_database_is_named(world, database):
    with closing(sqlite3.connect(recorded(database, world.repo))) as db, db:
        db.execute("UPDATE message SET data = '{cut' WHERE session_id = ? AND data LIKE '%compaction%'", [MAIN])
    assert world.json("distill", "--all", "--no-model")["skipped_lines"] == 1
    database.write_bytes(b"no database" * 1000)
    assert "cannot be read as OpenCode's sessions" in world.run("distill", "--all", "--no-model").stderr
    assert "opencode.db" in world.run("doctor", status=1).stdout


def test_a_session_goes_back_to_the_provider_that_it_had(world, database):
    add_version_2(database, world.repo, ("user", {"text": "Keep it small."}), answer({"type": "text", "text": "Yes."}))
    reply = json.dumps({"type": "text", "part": {"text": '{"lessons": []}'}})
    world.program(
        "opencode", f"import sys\nprint(*sys.argv, file=open({str(world.root / 'call')!r}, 'w'))\nprint({reply!r})"
    )
    assert world.json("distill")["backlog"] == 0
    assert "--model=house/big" in (world.root / "call").read_text()


@pytest.mark.skipif(not shutil.which("node"), reason="it needs Node")
def test_the_plugin_serves_version_2_and_throws_only_to_refuse(world):
    assert "OpenCode 2 is supported from its documents" in world.run("install", "--yes", "--host=opencode").stdout
    world.run("guard", world.json("remember", RULE)["id"], "git push", "--yes")
    world.run("remember", "It needs OSD=sdl.", "--error", "error: SDL.h is missing")
    plugin = shutil.copy(world.home / ".config/opencode/plugins/memory-py.js", world.root / "plugin.mjs")

    seen = json.loads(world.execute([shutil.which("node"), "--input-type=module", "-e", VERSION_2, plugin]).stdout)

    assert RULE in seen["system"][0]["text"] and RULE in seen["refusal"]
    assert "OSD=sdl" in seen["content"][1]["text"]
