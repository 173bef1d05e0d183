"""Our parsers, each as a function of any text that may raise nothing but a Refusal. For properties and fuzzing."""

import json
import os
from contextlib import suppress
from pathlib import Path

import opencode_db
from memory_pool import format as pool_format
from world import ROOT

import memory

SAMPLES = ROOT / "tests/samples"


def saved(text, name):
    path = os.path.join(os.environ["HOME"], name)
    memory.write_file(path, text, durable=False)
    return path


def front_matter(text):
    lesson = memory.read_lesson(saved(text, "lesson.md"), "team")
    hit = memory.Hit.of(lesson)
    assert memory.frame([hit], "start")[0].encode()
    memory.keys_of(hit), memory.hit_terms(hit), memory.rank_of(hit), memory.strength(lesson), memory.stance_of(lesson)


def transcript(text):
    learn_from(saved(text, "session.jsonl"))


def database_rows(text):
    """OpenCode's messages, one to a line, each after its type."""
    rows = [line.partition(" ")[::2] for line in text.encode("utf-8", "replace").decode().split("\n")]
    learn_from(f"{opencode_db.add_version_2(Path.home() / 'opencode.db', '/shop', *rows)}#session=ses_two")


def guarded_line(text):
    prefix, _, line = text.partition("\n")
    memory.places_running(line, prefix, "/shop")


def codex_config(text):
    list(memory._toml_values(text))


def learn_from(path):
    entries = [entry for _, found, _ in memory.read_transcript(path) for entry in found]
    store = memory.Store(memory.Project("shop", "shop", os.environ["HOME"]))
    memory.Intake(store, memory.Session(), dry_run=True).take(entries)


def journal(text):
    folder, name = os.path.split(saved(text, "journal.md"))
    for hit in memory.read_hits(memory.Shelf(folder, "journal"), name):
        memory.hit_terms(hit)


def commented_json(text):
    settings = memory.SettingsFile(saved(text, "settings.json"), allow_comments=True)
    group = {"hooks": [{"type": "command", "command": "/bin/sh /x/bin/memory hook gemini"}]}
    settings.set_hooks({"Stop": group})
    assert group in settings.value("hooks", "Stop")
    settings.set_hooks({})
    assert group not in (settings.value("hooks", "Stop") or ())


def pool_file(text):
    pool_format.as_lesson(pool_format.parse(text))


def model_answer(text):
    source = memory.Source(memory.Entry("person", "The invoice totals drift"), memory.Journal("", "", memory.Session()))
    store = memory.Store(memory.Project("shop", "shop", os.environ["HOME"]))
    for proposal in memory.model_proposals(memory.parse_answer(text, memory.DISTILL_SCHEMA)["lessons"], memory.Tally()):
        memory.check(proposal, [source], store)


def mcp(text):
    def parse_only(name):
        return memory.McpTool(memory.COMMANDS[name].but(run=lambda args: None), memory.MCP_TOOLS[name], "", True)

    tools = {name: parse_only(name) for name in memory.MCP_TOOLS}
    json.dumps(memory._mcp_reply(text.encode("utf-8", "replace"), tools))


def event(text):
    memory.render_progress(memory.check_event(memory.parse_json(text, "the event")))


def _texts(pattern, folder=ROOT):
    return [path.read_text(encoding="utf-8") for path in sorted(folder.glob(pattern))]


_LESSON = {"title": "T", "body": "B", "kind": "fact", "scope": "project", "confidence": 0.5, "files": ["a.py"]}
_LESSON.update(commands=["make x"], supersedes=["abcdef12"], keywords=["k"], evidence="The invoice totals drift")
_CALL = {"name": "search", "arguments": {"query": "a", "k": 3, "in": ["lessons"]}}
_EVENT = {"schemaVersion": 1, "eventId": "event-0001", "observedAt": "2026-03-14T09:00:00Z", "runId": "r"}
_EVENT.update(boundary="phase", status="complete", phaseId="p", taskClass="product", elapsedHours=1, touchedFiles=["a"])
_EVENT.update(verification=[{"command": "make", "exitCode": 0, "summary": ""}])
_ANSWER = opencode_db.answer({"type": "text", "text": "Yes."}, opencode_db.shell("make", "error: no SDL.h", 2))
# Each parser with inputs that it accepts, to start from.
SEEDS = {
    front_matter: [
        memory.render_front_matter({**_LESSON, "created": "14 March 2026 9:00 pm", "evidence": [{"quote": "q"}]}, "B")
    ],
    transcript: ["\n".join(text.split("\n")[:25]) for text in _texts("*/transcripts/*.jsonl", SAMPLES)],
    database_rows: ['user {"text": "Use pnpm."}\nassistant ' + json.dumps(_ANSWER[1])],
    guarded_line: ['git push -f\ncd a && X=1 sudo -u ci git -C "$(pwd)" push -uf origin +main 2>&1 | bash <<EOF\nEOF'],
    codex_config: ["a = [1, [2]]\n[mcp_servers]\nwiki = { command = 'x', env = { A = \"b\" } } # c\n[[d.e]]\n"],
    journal: [
        '---\nsession: "s"\n---\n' + memory.render_entry(memory.Entry("command", "make", memory.now(), "k", 2, "error"))
    ],
    commented_json: ['{ // mine\n "a": [1, /* two */ 2], "hooks": {"Stop": [{"hooks": [{"command": "x"}]}]}\n}\n'],
    pool_file: _texts("tests/skills/pool/samples/*-signer*.md"),
    model_answer: [json.dumps({"lessons": [{**_LESSON, "confirms": "", "general": False}]})],
    mcp: [json.dumps({"id": 1, "method": "tools/call", "params": _CALL})],
    event: [json.dumps(_EVENT)],
}


def survives(parser, text):
    with suppress(memory.Refusal):
        parser(text)
