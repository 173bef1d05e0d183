"""The keys of every JSON answer: of commands, of hooks and of the MCP server. Each is found by asking."""

import json
import shlex

from world import agent, ago, edit, shell, user

CORE = """
    status | list | search pnpm | recall | show ID | why ID | pin ID | feedback ID up | guard ID npm --yes | curate
    forget ID | restore ID | share ID | record --done Parsed --next Ship | record --flush-degraded | reindex | config
    off | on | install --host claude --yes | doctor | uninstall | project init | project check | wiki init
    wiki compile | wiki status | wiki lint | wiki query pnpm | coach init-bank | coach dashboard | measure
    measure replay | import --from markdown notes.md | forget ID --hard
    """
PACK_AND_COACH = """
    project init --dry-run | project init | project gotcha Zeros --text 'Excel drops them.' --actor human
    project decide Cents --context Drift --decision Cents --consequences None --actor human
    project deprecate 1 --actor human | project read card | project history cents | project trim
    project write runbook --section Deploy --text 'Run make.' --base VERSION --actor human
    coach init-bank | coach add question.json | coach quiz | coach ask | coach answer Unsure
    coach grade 2 --misconception Floats --task Read | coach review | coach drill-failure | coach trace-code
    coach exam | coach retire q-tea | coach validate | coach maintain
    """
WIKI_AND_MEASURE = """
    wiki init | wiki update | wiki ingest README.md | wiki query cents --file-back | wiki link --yes
    wiki link --remove | wiki export | wiki rebuild --yes | wiki restore | wiki ingest README.md --remove
    wiki maintain | coach sync | measure report | measure daily | measure maintain
    """
POOL_AND_SYNC = """
    pool init ../pool.git | pool join ../pool.git | pool queue --add ID --title Bisect --body 'Halve the range.'
    pool reject DRAFT | pool queue --add ID --title 'Use bisect' --body 'Let git halve the range of commits.'
    pool approve DRAFT --yes | pool publish --direct | pool sync | pool status | pool queue --all
    pool retract DRAFT --direct --yes | pool maintain | pool leave | pool init ../pool | pool verify ../pool
    sync join ../private.git --yes | sync now | sync status | sync maintain | sync leave
    """
THE_REST = """
    guard | search drift --in journal | search floats --in commits | search zeros --in pack | search cents --in wiki
    recall make | export | distill --prompt | distill --answer answer.json | curate --dry-run | config distill.turns 4
    forget --session past | install --project --host claude --dry-run
    """
LOOKING_BACK = """
    sessions | sessions --day last | show talk-2 | resume talk-2 | resume talk-2 --host other | blame tax.py | how make
    repeats | review --list | view page.html --no-open | completion bash | why | why ID | recall make --why
    search 'why did we round' | guard ID 'make clean' --dry-run | approve CANDIDATE --yes | undo --yes
    edit CANDIDATE --text Log. | share ID --to AGENTS.md | share ID | check | distill --history --dry-run
    distill --history --prompt | project init | project refresh --dry-run | project refresh --yes
    project accept 9 --actor human
    """
HOOK_EVENTS = {
    "claude": ("SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUseFailure"),
    "codex": ("SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse"),
    "gemini": ("SessionStart", "BeforeAgent", "BeforeTool", "AfterTool"),
}
ERROR = "error: SDL.h is missing"
LESSON = "To build with make, set OSD=sdl."
MCP_CALLS = {
    "search": {"query": "make"},
    "show": {"id": "ID"},
    "remember": {"text": "The port is 8080."},
    "feedback": {"id": "ID", "verdict": "up"},
    "record": {"done": "Parsed", "next": "Ship"},
}


def keys_in(value, path):
    """The way to every key of a JSON value, through objects whose keys are names and not data."""
    for item in value if isinstance(value, list) else ():
        yield from keys_in(item, f"{path}[]")
    for key, item in value.items() if isinstance(value, dict) else ():
        if key.isidentifier():
            yield f"{path}.{key}"
            yield from keys_in(item, f"{path}.{key}")


def lines_of(*tours):
    return [line.strip() for tour in tours for line in tour.replace("\n", "|").split("|") if line.strip()]


def core_keys(world):
    world.commit({"notes.md": "- Prices are kept in cents.\n"})
    turns = (shell("make", ERROR, 2), shell("OSD=sdl make"), user("Always use pnpm, not npm."))
    learned = world.learn(*turns)
    yield from keys_in(learned, "json distill: ")
    yield from keys_in(world.json("remember", "The port is 8080."), "json remember: ")
    yield from keys_in(world.json("import", "-", stdin='{"body": "Deploy on Tuesdays."}'), "json import: ")
    for line in lines_of(CORE):
        done = world.run(*line.replace("ID", learned["lessons"][-1]["id"]).split(), "--json", status=None)
        yield from keys_in(json.loads(done.stdout), f"json {line}: ")


def teach(world):
    """A lesson that every moment calls up, and a guard. Returns the lesson's id."""
    lesson = world.json("remember", LESSON, "--command", "make", "--error", ERROR)["id"]
    world.run("guard", lesson, "ssh walrus", "--yes")
    return lesson


def event_fields(host, command):
    """What any of a host's events may carry, for a shell command that has failed."""
    tool, response = ("run_shell_command", {"llmContent": ERROR}) if host == "gemini" else ("Bash", ERROR)
    call = {"tool_name": tool, "tool_input": {"command": command}, "tool_response": response, "error": ERROR}
    return {"prompt": "How do I build with make and OSD?", **call, **({"turn_id": "1"} if host == "codex" else {})}


def skill_keys(world):
    question = {"id": "q-tea", "question": "What is sold?", "expected_answer_summary": "Tea.", "category": "trace"}
    files = {"question.json": json.dumps(question), "answer.json": '{"lessons": []}'}
    world.commit({**files, "README.md": "# Shop\n\nPrices are in cents.\n"}, "Use cents, because floats drift")
    past = (user("Why do the totals drift?"), shell("make", ERROR, 2), agent("They were rounded twice."))
    world.transcript(*past, session="past")
    world.run("distill", "--all", "--no-model")
    for name in ("pool.git", "private.git"):
        world.git("init", "-q", "--bare", "-b", "main", world.root / name)
    weak = {"body": "The fax is upstairs.", "confidence": 0.1, "created": ago(400), "updated": ago(400)}
    world.run("import", "-", stdin=json.dumps({**weak, "origin": "rule", "actor": "agent"}))  # for `curate`
    known = {"ID": teach(world)}
    world.hook("PreToolUse", session="past", **event_fields("claude", "make"))
    for line in lines_of(PACK_AND_COACH, WIKI_AND_MEASURE, POOL_AND_SYNC, THE_REST):
        if "VERSION" in line:
            known["VERSION"] = world.json("project", "read", "runbook")["version"]
        if line == "project trim":
            with (world.repo / "docs/ai/handoff.md").open("a") as handoff:
                handoff.write("- One more commit.\n" * 200)
        out = world.run(*(known.get(word, word) for word in shlex.split(line)), "--json").stdout
        answers = list(map(json.loads, out.splitlines()))
        if "--add" in line:
            known["DRAFT"] = answers[0][0]["id"]
        yield from (key for answer in answers for key in keys_in(answer, f"json {name_of(line)}: "))
    for command in ("search", "recall"):
        yield from keys_in(
            json.loads(world.run(command, "--batch", stdin="make OSD").stdout), f"json {command} --batch: "
        )


def history_keys(world):
    world.commit({"tax.py": "RATE = 19\n"}, "Round the tax once, because rounding twice loses a cent on each line")
    for number in range(3):
        turns = (user("Fix the tax, and update the changelog"), edit("tax.py"), shell("make", ERROR, 2))
        closing = agent("We decided to round once instead of twice, because the totals drifted.")
        world.transcript(*turns, shell("OSD=sdl make"), closing, session=f"talk-{number}", start=ago(3 - number))
    world.run("distill", "--all", "--no-model")
    known = {"ID": teach(world), "CANDIDATE": world.json("list", "--state", "candidate")[0]["id"]}
    world.hook("PreToolUse", session="talk-2", **event_fields("claude", "make"))
    for line in lines_of(LOOKING_BACK):
        if line == "check":
            (world.repo / ".memory/lessons/broken.md").write_text("---\nkind: nonsense\n---\nText.\n")
        if line.startswith("project accept"):
            (world.repo / "docs/ai/decisions/ADR-0009-cents.md").write_text("# Cents\n\nStatus: proposed\n")
        words = (known.get(word, word) for word in shlex.split(line))
        done = world.run(*words, "--json", status=int(line == "check"))
        yield from keys_in(json.loads(done.stdout), f"json {name_of(line)}: ")


def name_of(line):
    """A command line without the texts that it is given."""
    words = shlex.split(line)
    return " ".join(words[:2] + [word for word in words[2:] if word.startswith("--")])


def hook_keys(world):
    teach(world)
    for host, events in HOOK_EVENTS.items():
        for event in events:
            yield from keys_in(world.hook(event, host, **event_fields(host, "make")), f"json hook {host} {event}: ")
        refusal = world.hook(events[2], host, **event_fields(host, "ssh walrus"))
        yield from keys_in(refusal, f"json hook {host} {events[2]} guarded: ")
    world.settle()
    (world.store / "config.json").write_text("{")
    for host in HOOK_EVENTS:
        yield from keys_in(world.hook("SessionStart", host), f"json hook {host} SessionStart with a notice: ")


def mcp_keys(world):
    calls = json.loads(json.dumps(MCP_CALLS).replace('"ID"', json.dumps(teach(world))))
    requests = {name: {"method": name} for name in ("initialize", "ping", "tools/list", "no/such")}
    for name, arguments in calls.items():
        requests[name] = {"method": "tools/call", "params": {"name": name, "arguments": arguments}}
    lines = "".join(json.dumps({"jsonrpc": "2.0", "id": name, **asked}) + "\n" for name, asked in requests.items())
    replies = {reply["id"]: reply for reply in map(json.loads, world.run("mcp", stdin=lines).stdout.splitlines())}
    for name, reply in replies.items():
        yield from keys_in(reply, f"mcp {name}: ")
    for tool in replies["tools/list"]["result"]["tools"]:
        name, schema = tool["name"], tool["inputSchema"]
        if name in calls and not replies[name]["result"]["isError"]:
            yield f"mcp tool {name} answers"
        for key, about in schema["properties"].items():
            yield f"mcp tool {name} {key} {about['type']}"
            yield from (f"mcp tool {name} {key} may be {x}" for x in about.get("items", about).get("enum", ()))
            if key not in schema["required"]:
                yield f"mcp tool {name} {key} is optional"
