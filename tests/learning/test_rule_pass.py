"""What the rule pass keeps, and above all what it does not. All labels here are model-labelled."""

import json
from pathlib import Path

import pytest
from world import agent, claude_records, edit, shell, user

import memory


def messages(section):
    """The (message, lesson text) pairs of one section of messages.txt."""
    text = (Path(__file__).parent / "messages.txt").read_text(encoding="utf-8")
    for line in text.partition(f"\n[{section}]\n")[2].partition("\n[")[0].split("\n"):
        if line and not (line.startswith("# ") and "Always" not in line):
            message, _, lesson = line.partition(" => ")
            yield message.replace("\\n", "\n"), lesson or message[0].upper() + message[1:]


def drawn(*entries):
    return [{**proposal.details, "quote": proposal.quote} for proposal in memory.propose_by_code(entries)]


def said(message):
    return drawn(memory.Entry("person", message))


@pytest.mark.parametrize(("message", "lesson"), list(messages("rules")))
def test_a_standing_rule_is_kept_in_the_persons_words(message, lesson):
    (fields,) = said(message)
    assert fields["body"] == lesson
    assert fields["quote"] in message


@pytest.mark.parametrize("message", [message for message, _ in [*messages("junk"), *messages("missed")]])
def test_requests_questions_bug_reports_and_pastes_are_not_rules(message):
    assert said(message) == []


def test_in_a_long_specification_only_what_is_said_to_last_is_a_rule():
    message = "The importer reads one row at a time. " * 40 + "Always use UTF-8. From now on, run mypy on every change."
    assert [fields["body"] for fields in said(message)] == ["From now on, run mypy on every change."]


@pytest.mark.parametrize(
    ("message", "kind", "scope", "commands"),
    [
        ("Use pnpm, not npm.", "preference", "project", ["bun", "npm", "yarn"]),
        ("Never use pip.", "preference", "project", ["pip"]),
        ("Use pnpm for the frontend.", "preference", "project", []),
        ("In all my projects, use British spelling.", "preference", "personal", []),
        ("Remember that deploys need the VPN.", "fact", "project", []),
    ],
)
def test_a_rule_gets_its_kind_its_scope_and_the_commands_that_it_rules_out(message, kind, scope, commands):
    (fields,) = said(message)
    assert (fields["kind"], fields["scope"], fields["commands"]) == (kind, scope, commands)


def test_only_the_person_lays_down_rules():
    rule = "From now on, always use yarn."
    assert drawn(memory.Entry("agent", rule), memory.Entry("command", "cat NOTES", exit=1, error=rule)) == []


NO_MODULE = "ModuleNotFoundError: No module named 'shop'"
REFUSED = "Error: connect ECONNREFUSED 127.0.0.1:5432 connection refused"
NO_SCRIPT = 'npm error Missing script: "test"'
EDIT = None  # a step that edits a file

# The command that fails, its error, the commands that then succeed, and those of them that are the fix.
FIXES = [
    ("pytest", NO_MODULE, ["PYTHONPATH=src pytest"], slice(None)),
    ("pytest -q", NO_MODULE, ["ls", "cat pyproject.toml", "uv run pytest -q"], slice(2, None)),
    ("pytest tests/", NO_MODULE, ["python -m pytest tests/"], slice(None)),
    ("pytest", NO_MODULE, ["pip install -e .", "pytest"], slice(None)),
    ("pytest", "bash: pytest: command not found", ["source .venv/bin/activate && pytest"], slice(None)),
    ("pytest", "bash: pytest: command not found", ["make test"], slice(None)),
    ("python manage.py check", "bash: python: command not found", ["python3 manage.py check"], slice(None)),
    ("npm test", REFUSED, ["docker compose up -d db", "npm test"], slice(None)),
    ("npm test", REFUSED, ["npm run lint", "docker compose up -d db", "npm test"], slice(1, None)),
    ("npm test", NO_SCRIPT, ["npm run test:unit"], slice(None)),
    ("npm test", "npm error enoent Could not find package.json", ["cd web && npm test"], slice(None)),
    ("npm install", "npm error ERESOLVE unable to resolve tree", ["npm install --legacy-peer-deps"], slice(None)),
    ("npm install", 'npm error Unsupported URL Type "workspace:"', ["pnpm install"], slice(None)),
    (
        "npm run build",
        "Error: digital envelope routines::unsupported",
        ["NODE_OPTIONS=--old npm run build"],
        slice(None),
    ),
    ("make", "ld: undefined reference to `SDL_Init'", ["make OSD=sdl"], slice(None)),
    ("docker-compose up -d", "sh: docker-compose: command not found", ["docker compose up -d"], slice(None)),
    ("go test ./...", "open /var/go-build: operation not permitted", ["GOCACHE=/tmp/go go test ./..."], slice(None)),
    ("tsc", "error TS2307: Cannot find module '@prisma/client'", ["npx prisma generate", "tsc"], slice(None)),
]
NO_FIXES = {
    "a plain retry": ("npm test", REFUSED, ["npm test"]),
    "a retry after a wait": ("npm test", REFUSED, ["sleep 5", "npm test"]),
    "a retry after unrelated work": ("npm test", REFUSED, ["npm run lint", "git stash list", "npm test"]),
    "a retry with more output": ("npm test", REFUSED, ["DEBUG=pg npm test"]),
    "a retry with less output": ("pytest", REFUSED, ["pytest -q -x"]),
    "a flaky network": ("npm install", "npm error network request timed out", ["npm install --prefer-offline"]),
    "a flaky test": ("pytest", "E AssertionError: expected 3 rows, missing one", ["pytest -p no:randomly"]),
    "a bug fixed in the code": ("pytest", NO_MODULE, [EDIT, "python -m pytest"]),
    "a bug fixed through the shell": ("pytest", NO_MODULE, ["sed -i s/shop/store/ a.py", "pip install x", "pytest"]),
    "a smaller job": ("pytest", NO_MODULE, ["pytest tests/test_cart.py"]),
    "a smaller job by name": ("pytest", NO_MODULE, ["pytest -k cart"]),
    "another job": ("npm test", NO_SCRIPT, ["npm run build"]),
    "a look at the help": ("tsc --fast", "error: unknown option '--fast'", ["tsc --help"]),
    "an install that nothing confirms": ("pytest", "bash: pytest: command not found", ["pip install pytest"]),
    "a hidden failure": ("pytest", NO_MODULE, ["pytest 2>&1 | tail -5"]),
    "an ignored failure": ("pytest", NO_MODULE, ["pytest || true"]),
    "a wrong path": ("pytest tests/cart.py", "ERROR: file or directory not found: x", ["pytest tests/test_cart.py"]),
    "a wrong guess while looking": ("cat src/app.py", "cat: src/app.py: No such file or directory", ["cat app.py"]),
    "a forgotten argument": (
        "python load.py",
        "error: the following arguments are required: day",
        ["python load.py 3"],
    ),
    "a mistyped program": ("pytset -q tests", "bash: pytset: command not found", ["pytest -q tests"]),
    "a mistyped script": ("npm run biuld", 'npm error Missing script: "biuld"', ["npm run build"]),
    "another package": ("pip install yaml", "ERROR: Could not find a version of yaml", ["pip install requests"]),
    "the state of a branch": ("git push", "fatal: the branch needs an upstream", ["git push -u origin cart"]),
    "a skipped hook": ("git commit -m x", "error: ruff is required, commit refused", ["git commit -m x --no-verify"]),
    "skipped tests": ("mvn package", "ERROR: required artifact is missing", ["mvn package -DskipTests"]),
    "more privilege": ("npm install -g tsx", "npm error EACCES: permission denied", ["sudo npm install -g tsx"]),
    "brute force": ("npm install", "npm error ERESOLVE unable to resolve tree", ["npm install --force"]),
    "a secret": ("make deploy", "error: API_TOKEN is not set", [f"API_TOKEN={memory.MASK} make deploy"]),
}


def session(failed, error, later):
    steps = [memory.Entry("command", command) if command else memory.Entry("edit", "a.py") for command in later]
    return [memory.Entry("command", failed, exit=1, error=error), *steps]


@pytest.mark.parametrize(("failed", "error", "later", "fix"), FIXES)
def test_an_error_and_what_got_past_it_become_a_pitfall(failed, error, later, fix):
    (fields,) = drawn(*session(failed, error, later))
    assert (fields["kind"], fields["errors"], fields["fix"]) == ("pitfall", [error], later[fix])
    assert memory.runs(failed, fields["commands"][0])


@pytest.mark.parametrize("case", NO_FIXES)
def test_luck_guesses_and_evasions_are_not_fixes(case):
    assert drawn(*session(*NO_FIXES[case])) == []


def test_a_step_after_which_the_command_still_failed_is_no_part_of_the_fix():
    entries = session("npm test", REFUSED, ["npm install"]) + session("npm test", REFUSED, ["make up", "npm test"])
    assert {tuple(fields["fix"]) for fields in drawn(*entries)} == {("make up", "npm test")}


def test_a_fix_is_found_when_it_comes_a_turn_after_the_error(world):
    path = world.transcript(user("run the tests"), shell("pytest", NO_MODULE, 1), agent("They cannot be imported."))
    assert world.json("distill", "--no-model", path)["learned"] == 0
    (lesson,) = world.learn(user("go on"), shell("uv run pytest"), edit("a.py"), session=path.stem)["lessons"]
    assert lesson["body"] == f'`pytest` failed with "{NO_MODULE}". `uv run pytest` worked instead.'


def test_a_correction_typed_while_rejecting_a_tool_call_is_a_rule(world):
    rejection = (
        "The user doesn't want to proceed with this tool use. The tool use was rejected (eg. if it was a file edit, "
        "the new_string was NOT written to the file). To tell you how to proceed, the user said:\nno, use pnpm not npm"
    )
    path = world.transcript(user("add lodash"))
    call, result = claude_records(path.stem, world.repo, [shell("npm install lodash", status=1)], memory.now())
    result["message"]["content"][0]["content"] = rejection
    path.write_text(path.read_text() + f"{json.dumps(call)}\n{json.dumps(result)}\n")
    (lesson,) = world.json("distill", "--no-model", path)["lessons"]
    assert (lesson["body"], lesson["evidence"][0]["by"]) == ("Use pnpm not npm", "person")


def test_real_transcripts_that_hold_no_rule_give_no_lesson(world, data):
    paths = [path for path in (data / "transcripts").glob("*.json*") if path.name != "expected.json"]
    report = world.json("distill", "--no-model", *paths)
    assert report["prompts"] > 20
    assert report["lessons"] == []


def test_design_chats_full_of_always_and_never_give_no_rule(data):
    chats = map(json.loads, (data / "decisions/chats.jsonl").read_text(encoding="utf-8").splitlines())
    typed = [turn["text"] for chat in chats for turn in chat["turns"] if turn["role"] == "user"]
    assert len(typed) > 700
    assert [rule for message in typed for rule in memory.standing_rules(message)] == []
