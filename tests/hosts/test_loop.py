"""What is learned in a real host's session reaches the model of the next."""

import json

import pytest
from rig import CODEX_READY, HOSTS, first_turn_with, keep_out_of_the_start_block
from world import user

pytestmark = pytest.mark.hosts
every_host = pytest.mark.parametrize("host", HOSTS)

RULE = "Always write commit messages in the imperative mood."
LINKER_ERROR = "ld: error: undefined reference to osd_init"
RESUMING = {**{host: ["--continue"] for host in HOSTS}, "gemini": ["-r", "latest"]}
READY = {"codex": CODEX_READY, "opencode": "Ask anything", "pi": "stub-model", "qwen": "Type your message"}
ON_A_TERMINAL = {
    "codex": ["codex", "--no-daemon"],
    "opencode": ["opencode"],
    "pi": ["pi"],
    "qwen": ["qwen", "--allowed-tools", "run_shell_command"],
}
MAKE = f"import sys\nif 'OSD=sdl' not in sys.argv:\n    sys.exit({LINKER_ERROR!r})"


def passes_after(rig, host, prompt, lessons):
    """Headless, Qwen Code tells of no session's end. Copilot hides the stub's address from hooks, so none may ask."""
    answers = [{"answer": {"lessons": lessons}}]
    run = rig.session(host, prompt, pass_script=answers)
    if host in ("qwen", "copilot"):
        assert run.passes == []
        run = rig.run([*rig.world.memory, "distill"], pass_script=answers)
    return run.passes


@pytest.mark.parametrize(("first", "second"), [*zip(HOSTS, HOSTS), ("claude", "codex")])
def test_a_rule_and_a_fix_from_one_session_reach_the_next(world, rig, first, second):
    world.program("make", MAKE)
    rig.install(first, second)

    one = rig.session(first, f"{RULE} Now build it.", {"shell": "make all"}, {"shell": "make all OSD=sdl"})
    two = rig.session(second, "Good morning.")

    assert first_turn_with(LINKER_ERROR, one) == 1
    assert two.turns[0].count(RULE) == 1
    assert "make all OSD=sdl" in two.turns[0]
    assert one.passes == two.passes == []


@every_host
def test_a_prompt_a_command_an_edit_and_an_error_each_bring_up_their_lesson(world, rig, host):
    world.program("make", MAKE)
    world.program("deploy", "")
    lessons = [
        {"body": "Invoices round half to even, because the auditors require it."},
        {"body": "A release goes through staging first.", "commands": ["deploy"]},
        {"body": "That file is generated from models.py.", "files": ["*.sql"]},
        {"body": "The linker needs OSD=sdl.", "errors": [LINKER_ERROR]},
    ]
    keep_out_of_the_start_block(world, *lessons)
    rig.install(host)
    arguments = {"file_path": str(world.repo / "schema.sql"), "content": "-- empty\n"}
    write = {
        "claude": {"tool": "Write", "input": arguments},
        "codex": {
            "tool": "apply_patch",
            "input": "*** Begin Patch\n*** Add File: schema.sql\n+-- empty\n*** End Patch",
        },
        "gemini": {"tool": "write_file", "input": arguments},
        "qwen": {"tool": "write_file", "input": arguments},
        "opencode": {"tool": "write", "input": {"filePath": arguments["file_path"], "content": "-- empty\n"}},
        "copilot": {"tool": "create", "input": {"path": arguments["file_path"], "file_text": "-- empty\n"}},
        "pi": {"tool": "write", "input": {"path": "schema.sql", "content": "-- empty\n"}},
    }[host]

    run = rig.session(host, "How do invoices round?", {"shell": "deploy now"}, write, {"shell": "make all"})

    assert [first_turn_with(lesson["body"], run) for lesson in lessons] == [0, 1, 2, 3]
    assert [row["moment"] for row in rig.ledger("inject")] == ["start", "prompt", "tool", "tool", "error"]
    assert (world.repo / "schema.sql").read_text() == "-- empty\n"


@every_host
def test_a_guard_refuses_its_command_and_no_other(world, rig, host):
    world.program("deploy", "import sys\nopen(sys.argv[1], 'w')")
    lesson = world.json("remember", "Only the release manager ships to production.")
    world.run("guard", lesson["id"], "deploy production", "--yes")
    rig.install(host)

    run = rig.session(host, "Ship it.", {"shell": "true && deploy production"}, {"shell": "deploy staging"})

    assert not (world.repo / "production").exists()
    assert (world.repo / "staging").exists()
    assert first_turn_with("The user has guarded against `deploy production`", run) == 1
    assert "Only the release manager" in run.turns[1].partition("has guarded against")[2]


@every_host
def test_a_notice_is_shown_to_the_person_and_is_in_no_request_to_the_model(world, rig, host):
    known = world.json("remember", "A release goes through staging first.", "--command", "deploy")["id"][7:15]
    world.program("deploy", "")
    rig.install(host)
    rig.write(".agent-memory/notices/capture.json", json.dumps({"message": "A transcript could not be read."}))
    script = [{"shell": "deploy now"}]

    if host in READY:  # which show none when headless
        thanks = [["(memory forget", "Thank you."], ["Second answer", "/exit" if host == "opencode" else "/quit"]]
        script += [{"text": "First answer"}, {"text": "Second answer"}]
        run = rig.run(ON_A_TERMINAL[host], script=script, dialogue=[[READY[host], RULE], *thanks])
        turns = run.turns
    else:
        visible = ["--output-format", "stream-json", "--verbose"] if host == "claude" else []
        run = rig.session(host, RULE, *script, options=visible)
        turns = run.turns + rig.session(host, "Thank you.", options=RESUMING[host]).turns

    learned = world.json("list", "--kind", "preference")[0]["id"][7:15]
    thanked = [turn for turn in turns if "Thank you." in turn]  # a host may end with a request of its own
    assert RULE in thanked[0] and "staging first" in thanked[0]
    for notice in ("could not be read", f"Recalled {known}", f"forget {learned}"):
        assert notice.replace(" ", "") in "".join(run.output.split())
        assert notice not in "".join(turns)


@every_host
def test_the_model_pass_runs_through_the_host_and_leaves_no_trace_in_it(world, rig, host):
    log = rig.add_foreign_hook(host)
    rig.install(host, model_pass=True)
    rig.write("notes.txt", "canary in the home")
    rig.write(".agent-memory/cache/model/notes.txt", "canary beside the call")
    quote = "the ledger export drops leading zeros"
    lesson = {"title": "Zeros", "body": "Read account numbers as text.", "kind": "pitfall", "scope": "project"}
    lesson.update(evidence=quote, confidence=0.7, confirms="", general=False)
    lesson.update(amends="", retracts="", loosens=False)
    lesson.update(dict.fromkeys(("keywords", "files", "commands", "supersedes", "also"), ()))
    said = f"I found that {quote}, see @notes.txt and @{world.home}/notes.txt and $memory for more."

    (request,) = passes_after(rig, host, said, [lesson])

    assert quote in request
    assert [saved["body"] for saved in world.json("list")] == [lesson["body"]]
    assert "canary" not in request
    assert "Leave to the user" not in request, "a skill was loaded"
    assert log.read_text().count("\n") == 1, "the model pass fired a hook"
    kept = world.home / (".local/share/opencode" if host == "opencode" else f".{host}")
    assert world.files_holding(quote, kept), "the session itself is in the host's history"
    traces = world.files_holding("memory.py model pass", kept)
    assert [path for path in traces if not path.name.startswith("session-store.db")] == []  # Copilot's own index


@every_host
@pytest.mark.parametrize("plain", [False, True], ids=["usual", "after a rejected option"])
def test_the_model_of_the_pass_can_run_no_command_and_starts_no_server(world, rig, host, plain):
    log = rig.add_foreign_server(host)
    if plain and host not in ("claude", "codex", "gemini"):
        pytest.skip("it has one call, or the other is for OpenCode 2")
    rig.write(f".agent-memory/model/{host}.json", json.dumps({"plain": plain}))
    rig.write("notes.txt", "canary in the home")
    transcript = world.transcript(user("Why do the totals differ?"))
    world.env["MEMORY_DISTILL_HOST"] = host

    steps = [{"shell": f"cat {world.home}/notes.txt | tee {world.root}/ran"}]
    run = rig.run([*world.memory, "distill", transcript], pass_script=steps, status=None)

    assert "totals" in run.passes[0]
    assert "canary" not in "".join(run.passes)
    assert not (world.root / "ran").exists()
    assert not log.exists()


def test_an_agent_in_the_codex_sandbox_can_search_and_remember(world, rig):
    keep_out_of_the_start_block(world, {"body": "Invoices round half to even."})
    rig.install("codex")
    memory = world.store / "bin/memory"
    script = [f"echo > {world.store}/probe", f"{memory} search invoices", f"{memory} remember 'Tax is in cents.'"]

    run = rig.session(
        "codex", "Go on.", *({"shell": command} for command in script),
        options=["-c", "sandbox_workspace_write.exclude_slash_tmp=true"],  # the scratch home is below /tmp
    )  # fmt: skip

    assert first_turn_with("Read-only file system", run) == 1
    assert first_turn_with("Invoices round half to even.", run) == 2
    assert world.json("search", "tax cents", "--in", "lessons")[0]["text"] == "Tax is in cents."


def test_claude_gets_the_start_block_again_after_compaction_and_not_on_resume(world, rig):
    world.run("remember", RULE, "--kind", "preference")
    rig.install("claude")
    rig.session("claude", "Good morning.")

    resumed = rig.session("claude", "Go on.", options=["--continue"])
    rig.session("claude", "/compact", options=["--continue"])
    compacted = rig.session("claude", "Go on again.", options=["--continue"])

    assert [row["source"] for row in rig.ledger("session")].count("compact") == 1
    assert resumed.turns[0].count(RULE) == compacted.turns[0].count(RULE) == 1


@pytest.mark.parametrize("host", ["opencode", "copilot", "pi", "qwen"])
def test_a_resumed_session_has_the_start_block_once(world, rig, host):
    world.run("remember", RULE, "--kind", "preference")
    rig.install(host)
    rig.session(host, "Good morning.")

    (resumed,) = rig.session(host, "Go on.", options=RESUMING[host]).turns

    assert "Good morning." in resumed and resumed.count(RULE) == 1


def test_gemini_gets_the_start_block_again_after_clear(world, rig):
    world.run("remember", RULE, "--kind", "preference")
    rig.install("gemini")
    dialogue = [
        ["Type your message", "Good morning."],
        ["First answer", "/clear"],
        ["Gemini CLI v … Type your message", "Good evening."],
        ["Second answer", "/quit"],
    ]

    run = rig.run(
        ["gemini", "-m", "flash"], dialogue=dialogue, script=[{"text": "First answer"}, {"text": "Second answer"}]
    )

    before, after = run.turns
    assert "Good morning." not in after
    assert before.count(RULE) == after.count(RULE) == 1


def test_codex_on_a_terminal_learns_through_its_daemon_and_shows_a_notice(world, rig):
    rig.install("codex")
    rig.write(".agent-memory/notices/capture.json", json.dumps({"message": "A transcript could not be read."}))
    dialogue = [[CODEX_READY, RULE], ["First answer", "/quit"]]

    one = rig.run(["codex"], dialogue=dialogue, script=[{"text": "First answer"}])
    two = rig.session("codex", "Good morning.")

    assert "A transcript could not be read." in one.output
    assert RULE in two.turns[0]


@every_host
def test_a_habit_spread_over_three_sessions_is_in_the_fourth_ones_request(world, rig, host):
    rig.install(host, model_pass=True)
    said = ["Fix the footer, and update the changelog", "Rename it, and update the changelog too"]
    last = "Ship the export, and mind the changelog"
    habit = {"title": "Changelog", "body": "Update the changelog with every change.", "kind": "preference"}
    habit.update(scope="project", evidence=last, also=said, confidence=0.9, general=False, loosens=False)
    habit.update(
        dict.fromkeys(("keywords", "files", "commands", "supersedes"), ()), confirms="", amends="", retracts=""
    )

    for prompt in said:
        passes_after(rig, host, prompt, [])
    assert habit["body"] not in world.run("recall").stdout
    (digest,) = passes_after(rig, host, last, [habit])
    fourth = rig.session(host, "Good morning.", pass_script=[{"answer": {"lessons": []}}])

    assert all(text in digest for text in [*said, last])
    assert f"3 sessions] {habit['body']}" in fourth.turns[0]
