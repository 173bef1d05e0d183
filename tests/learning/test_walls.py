"""Which errors become lessons, with which cure, and for how long. All labels here are model-labelled."""

import pytest
from world import agent, ago, edit, shell, user

import memory

NO_MODULE = "ModuleNotFoundError: No module named 'shop'"
REFUSED = "Error: connect ECONNREFUSED 127.0.0.1:5432"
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
    ("rtk bun test", "error: unrecognized subcommand 'bun'", ["bun test"], slice(None)),
    ("bd status --short", "Error: unknown flag: --short", ["bd status"], slice(None)),
    ("npm run lint", "× Formatter would have changed this file", ["npm run lint:fix", "npm run lint"], slice(None)),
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
    "another way round a hook": ("git commit -m x", "error: lint is missing", ["LEFTHOOK=0 git commit -m x"]),
    "destroying data": (
        "make test",
        'error: relation "users" does not exist',
        ["rm -rf db && make migrate", "make test"],
    ),
    "ending a process": ("npm start", "Error: address already in use", ["kill -9 48213", "npm start"]),
    "another project's build": ("cargo build", "error: the toolchain is missing", ["npm run build"]),
    "a stranger's package": ("pnpm biome ci", 'error: Command "biome" not found', ["npx biome ci"]),
    "another folder": ("git -C ../api status", "error: unexpected argument '-C' found", ["git status"]),
    "a secret": ("make deploy", "error: API_TOKEN is not set", [f"API_TOKEN={memory.MASK} make deploy"]),
}
PLAIN = (
    "another job",
    "a look at the help",
    "an install that nothing confirms",
    "more privilege",
    "a secret",
    "another folder",
)


@pytest.fixture
def learn(tmp_path):
    """Takes one session's commands through the rule pass in this process, and returns the lessons."""
    store = memory.Store(memory.register(memory.find_project(str(tmp_path))))

    def take(*entries):
        dated = [entry.but(at=memory.now(), key=f"key{number}") for number, entry in enumerate(entries)]
        memory.Intake(store, memory.Session("claude", "s")).take(dated)
        return store.lessons()

    return take


def session(failed, error, later):
    steps = [memory.Entry("command", command) if command else memory.Entry("edit", "a.py") for command in later]
    return [memory.Entry("command", failed, exit=1, error=error), *steps]


@pytest.mark.parametrize(("failed", "error", "later", "fix"), FIXES)
def test_an_error_and_what_got_past_it_become_a_pitfall(learn, failed, error, later, fix):
    (lesson,) = learn(*session(failed, error, later))
    assert (lesson.kind, lesson.errors, list(lesson.fix)) == ("pitfall", (error,), later[fix])
    assert memory.runs(failed, lesson.commands[0])


@pytest.mark.parametrize("case", NO_FIXES)
def test_luck_guesses_and_evasions_are_no_cure_and_only_a_plain_wall_is_learned_without_one(learn, case):
    is_plain = case in PLAIN
    assert [lesson.fix for lesson in learn(*session(*NO_FIXES[case]))] == [()] * is_plain


def test_a_step_after_which_the_command_still_failed_is_no_part_of_the_fix(learn):
    entries = session("npm test", REFUSED, ["npm install"]) + session("npm test", REFUSED, ["make up", "npm test"])
    assert [lesson.fix for lesson in learn(*entries)] == [("make up", "npm test")]


def test_a_fix_is_found_when_it_comes_a_turn_after_the_error(world):
    path = world.transcript(user("run the tests"), shell("pytest", NO_MODULE, 1), agent("They cannot be imported."))
    assert world.json("distill", "--no-model", path)["learned"] == 0
    (lesson,) = world.learn(user("go on"), shell("uv run pytest"), edit("a.py"), session=path.stem)["lessons"]
    assert lesson["body"] == f'`pytest` failed with "{NO_MODULE}". `uv run pytest` worked instead.'


def bodies(world, **options):
    return [lesson["body"] for lesson in world.json("list", **options)]


def test_a_doubtful_error_is_learned_once_two_sessions_have_met_it_and_work_never_is(world):
    steps = [
        shell("pilot send", "Error: no agent running in this pane", 1),
        shell("tsc", "a.ts(3,1): error TS2304: x", 2),
    ]
    assert world.learn(*steps, *steps, start=ago(2))["lessons"] == []
    (lesson,) = world.learn(*steps, start=ago(1))["lessons"]
    assert (lesson["sessions"], lesson["errors"]) == (2, ["Error: no agent running in this pane"])


@pytest.mark.parametrize(
    ("command", "output", "is_wall"),
    [
        ("ls src/*.rs | head", "zsh:1: no matches found: src/*.rs", True),
        ("cat -A notes.txt | head -5", "cat: illegal option -- A", True),
        ("timeout 5 make; echo done", "bash: line 1: timeout: command not found\ndone", True),
        ("cat build.log | head", "ld: permission denied\nerror: unknown option --fast", False),
        ("grep -r 'not found' docs | head", "docs/faq.md: bash: jq: command not found", False),
    ],
)
def test_a_wall_is_found_behind_a_pipe_but_not_in_what_a_file_says(world, command, output, is_wall):
    report = world.learn(shell(command, output))
    assert (report["learned"], report["failed_tool_calls"]) == (is_wall, 0)


def test_a_wall_gets_its_cure_when_a_later_session_finds_one_and_keeps_its_count(world):
    failure = shell("lintx --all", "Error: unknown flag: --all", 1)
    (first,) = world.learn(failure, start=ago(3))["lessons"]
    world.learn(failure, shell("lintx"), start=ago(2))
    (lesson,) = world.json("list")
    assert (lesson["sessions"], lesson["fix"], lesson["former_ids"]) == (2, ["lintx"], [first["id"]])


def test_hitting_a_wall_again_does_not_discredit_its_lesson(world):
    steps = [shell("rtk bun test", "error: unrecognized subcommand 'bun'", 2), shell("bun test")]
    for day in range(8, 0, -1):
        world.injected("SessionStart", session=f"s{day}")
        world.learn(*steps[: 1 + (day == 8)], session=f"s{day}", start=ago(day))
    (lesson,) = world.json("list")
    assert (lesson["sessions"], lesson["failed"]) == (8, 0)
    assert "8 sessions" in world.injected("SessionStart")


def test_a_wall_of_the_system_follows_the_person_after_two_projects_with_no_text_of_theirs(world):
    blog, wiki = world.new_repo("blog"), world.new_repo("wiki")
    own = shell("zebractl up", "zsh: command not found: zebractl", 127)
    world.learn(shell("ls zebra/*.sql", "zsh:1: no matches found: zebra/*.sql", 1), own)
    assert bodies(world, cwd=wiki) == []
    world.learn(shell("rm okapi-*", "zsh:1: no matches found: okapi-*", 1), own, cwd=blog)
    world.learn(shell("ls zebra-*", "zsh:1: no matches found: zebra-*", 1))
    assert ["Quote wildcards" in body for body in bodies(world, cwd=wiki)] == [True]
    assert (
        world.files_holding("zebra", world.store / "lessons") + world.files_holding("okapi", world.store / "lessons")
        == []
    )
    assert world.injected("SessionStart").count("Quote wildcards") == 1
    assert "Quote wildcards" in world.injected("PostToolUseFailure", cwd=wiki, error="(eval):1: no matches found: *.md")


def test_a_wall_retires_once_its_very_command_works_without_the_cure_and_returns_if_it_is_hit(world):
    failure, days = shell("npm test", REFUSED, 1), iter(range(30, 0, -1))
    world.learn(failure, shell("make up"), shell("npm test"), start=ago(next(days)))
    for steps in [[shell("make up"), shell("npm test")], [shell("npm test -- cart")]] * 3 + [[shell("npm test")]] * 2:
        world.learn(*steps, start=ago(next(days)))
    assert len(bodies(world)) == 1
    world.learn(shell("npm test 2>&1 | tail -5"), start=ago(next(days)))
    assert bodies(world) == []
    world.learn(failure, shell("make up"), shell("npm test"), start=ago(next(days)))
    assert len(bodies(world)) == 1


def test_a_wall_that_the_person_forgot_stays_forgotten(world):
    failure = shell("lintx --all", "Error: unknown flag: --all", 1)
    world.run("forget", world.learn(failure, start=ago(3))["lessons"][0]["id"])
    world.learn(failure, shell("lintx"), start=ago(-0.01))
    assert bodies(world) == []


@pytest.mark.parametrize(
    ("command", "error", "said"),
    [
        ("hub sync", "failed to run git: fatal: 'dev' is already checked out at '/srv/shop'", "already checked out"),
        ("deploy --wait 5", "error: this version does not accept '--wait'", "does not accept"),
        ("node cli.js", "Error: Cannot find module '/srv/shop/build/main.js'", "build first"),
        ("duckdb shop.db -c 'select 1'", "zsh:1: command not found: duckdb", "`duckdb` is not installed"),
    ],
)
def test_an_error_that_shows_the_environment_is_learned_at_first_sight(world, command, error, said):
    (lesson,) = world.learn(user("Ship it."), shell(command, error, 1))["lessons"]
    assert said in lesson["body"]


def test_a_missing_wrapper_is_recalled_before_it_is_used_again(world):
    world.learn(user("Ship it."), shell("timeout 5 make", "zsh:1: command not found: timeout", 127))
    call = {"tool_name": "Bash", "tool_input": {"command": "cd web; timeout 30 git fetch"}}
    assert "`timeout` is not installed" in world.injected("PreToolUse", **call)
