"""Random commands and hooks in one project neither show nor change another's text, and `off` means off."""

import json
import random
import shlex
import shutil

import pytest
from faults import STRESS
from world import agent, ago, claude_records, edit, shell, user

WORD = "zebrafish"  # only the other project says it
TOPIC = "invoice rounding ledger"  # both do
SESSION = "a1b2c3d4-0000-4000-8000-000000000000"
# LESSON and SESSION are too few digits of the other project's ids to name them. OWN is a lesson of this project.
COMMANDS = f"""
    search {TOPIC} | search {TOPIC} --in wiki | search {TOPIC} --in commits | search --file src/ledger.py
    recall | recall {TOPIC} | recall --why {TOPIC} | list --state all | export | status | why | doctor | guard
    show LESSON | show SESSION | why LESSON | pin LESSON | forget LESSON | forget LESSON --hard | share LESSON
    edit LESSON --text Changed. | feedback LESSON down | approve LESSON --yes | restore LESSON | resume SESSION
    forget --session SESSION | remember 'The {TOPIC} is new.' --supersedes LESSON | guard LESSON make --yes
    show OWN | pin OWN | forget OWN | restore OWN | share OWN --to AGENTS.md | guard OWN 'make ledger' --dry-run
    undo --yes | curate | reindex | record --done Rounded --next Release | distill --no-model | distill --prompt
    remember 'The {TOPIC} never uses cents.' --tag ledger | sessions | sessions --day last | resume --host codex
    blame src/ledger.py | how ledger | repeats --all | review --all | view page.html | project init | project refresh
    wiki query {TOPIC} | wiki query why does the invoice drift | wiki query {TOPIC} --file-back | wiki query ledger
    wiki status | wiki export --to ../exported | wiki lint --all | wiki lint --fix | wiki compile | wiki update
    wiki compile --dry-run | wiki rebuild --yes | measure | measure --markdown | measure --html report.html
    measure daily 2d | measure replay | pool queue --all | pool status
"""
LINES = [line.strip() for row in COMMANDS.strip().split("\n") for line in row.split("|")]
FAILURE = "ModuleNotFoundError: No module named 'ledger'"
HOOKS = {
    "SessionStart": {"source": "startup"},
    "UserPromptSubmit": {"prompt": f"Why does the {TOPIC} drift?"},
    "PreToolUse": {"tool_name": "Bash", "tool_input": {"command": "make ledger"}},
    "PostToolUseFailure": {"tool_name": "Bash", "tool_input": {"command": "make ledger"}, "error": FAILURE},
}


def talk(word):
    return (
        user(f"Why does the {word} {TOPIC} drift by a cent?"),
        shell("make ledger", f"ModuleNotFoundError: No module named '{word}'", 1),
        shell(f"PYTHONPATH={word} make ledger", "ok"),
        edit("src/ledger.py"),
        agent(f"The {word} invoice drifts because the ledger is rounded twice, so we decided to round once."),
        user(f"From now on in this repo always run the {word} check before a commit."),
    )


def live_in(world, repo, word, session):
    """Returns the id of one of the project's lessons."""
    reason = f"Round the {word} ledger once\n\nThe {word} {TOPIC} drifted, because it was rounded twice."
    world.commit({"src/ledger.py": word}, reason, cwd=repo)
    world.learn(*talk(word), cwd=repo, session=session, start=ago(3))
    world.learn(*talk(word), cwd=repo, start=ago(2))
    world.run("record", "--done", f"Rounded {word}", "--next", f"Release {word}", cwd=repo)
    steps = ("--kind", "procedure", "--tag", "ledger", "--command", "make ledger", "--error", FAILURE)
    lesson = world.json("remember", f"Close the {word} {TOPIC} on Fridays.", *steps, cwd=repo)["id"]
    world.run("pool", "queue", "--add", lesson, cwd=repo)
    world.run("wiki", "update", "--no-model", cwd=repo)
    return lesson


@pytest.fixture
def neighbours(forked):
    """The world, the other project's repository, one of its lessons, and one of this project's."""
    other = forked.new_repo("atlas")
    forked.run("pool", "init", forked.root / "pool")
    forked.run("pool", "join", forked.root / "pool")
    own = live_in(forked, forked.repo, "quokka", "0" + SESSION[1:])
    return forked, other, live_in(forked, other, WORD, SESSION), own


def text_of(world, other):
    (data,) = world.store.glob("projects/atlas-*")
    paths = [*data.glob("lessons/*"), *data.glob("journal/*"), *data.glob("progress/**/*"), *other.glob("[!.]*/*")]
    return {path: path.read_bytes() for path in [*paths, *other.glob(".memory/**/*")] if path.is_file()}


def copies_in(world):
    folders = [world.repo, world.root / "exported", *world.store.glob("projects/shop-*"), world.store / "lessons"]
    return [path for folder in folders for path in world.files_holding(WORD, folder)]


@pytest.mark.parametrize("seed", range(12 if STRESS else 1))
def test_no_sequence_of_commands_shows_or_changes_another_projects_text(neighbours, seed):
    world, other, lesson, own = neighbours
    chance, before, crossed = random.Random(seed), text_of(world, other), []
    ids = {"LESSON": lesson[7:12], "SESSION": SESSION[:5], "OWN": own}
    steps = [*LINES, *HOOKS] * (2 if STRESS else 1)
    for step in chance.sample(steps, len(steps)):
        if step in HOOKS:
            done = world.play(world.event(step, session=f"s{chance.random()}", **HOOKS[step]))
        else:
            words = [ids.get(word, word) for word in shlex.split(step)]
            done = world.run(*words, *chance.choice([[], ["--json"]]) * ("--" not in step), status=None)
            assert "unrecognized arguments" not in done.stderr and "invalid choice" not in done.stderr
        if WORD in (done.stdout + done.stderr).lower():
            crossed.append(f"shown by {step}")
        if (after := text_of(world, other)) != before:
            before = after
            crossed.append(f"changed by {step}")
    assert (crossed, copies_in(world)) == ([], [])


def test_naming_the_other_project_or_all_shows_its_text_and_acts_there(neighbours):
    world, other, lesson, _ = neighbours
    spanning = (f"search {TOPIC}", "list", "sessions", "review", f"wiki query {WORD} ledger", "wiki status", "measure")
    for line in (*spanning, "pool queue", "measure replay"):
        assert WORD in world.run(*line.split(), "--all-projects", "--json").stdout.lower(), line
    for line in (f"show {lesson[7:15]}", f"show {SESSION[:8]}", f"resume {SESSION[:8]} --host codex"):
        assert WORD in world.run(*line.split()).stdout, line
    world.run("share", lesson[7:15], status=2)
    world.run("pin", lesson[7:15])
    assert [row["id"] for row in world.json("list", cwd=other) if row["pinned"]] == [lesson] and not copies_in(world)
    world.run("wiki", "export", "--all-projects", "--to", world.root / "exported")
    assert copies_in(world)


def places_under(world, off):
    """Folders that an `off` said in one repository covers. The worktree is gone when its session is read."""
    world.commit({"docs/deep/a.md": "a"}, cwd=off)
    (off / ".git/modules").mkdir()  # as `git submodule add` lays it out, which needs more tools than the world has
    world.git("init", "-q", "--separate-git-dir", off / ".git/modules/vendor", off / "vendor")
    world.commit({"b.md": "b"}, cwd=off / "vendor")
    for tree in ("tree", "removed"):
        world.git("worktree", "add", "-q", world.root / tree, cwd=off)
    world.run("off", cwd=off)
    shutil.rmtree(world.root / "removed")
    world.git("worktree", "prune", cwd=off)
    return [off, off / "docs/deep", off / "vendor", world.root / "tree", world.root / "removed", off / "gone"]


@pytest.mark.parametrize("seed", range(20 if STRESS else 1))
def test_nothing_said_under_a_project_that_is_off_reaches_any_file_or_model(forked, seed):
    chance, prompts = random.Random(seed), forked.model({"lessons": []})
    forked.run("wiki", "init")
    places = places_under(forked, forked.new_repo("secret"))
    for number, place in enumerate(chance.sample(places, len(places))):
        session = f"s{number}"
        stays = chance.choice([[place], [forked.repo, place], [place, forked.repo], [forked.repo, place, forked.repo]])
        path = forked.transcript(session=session, cwd=stays[0])
        for turn, folder in enumerate(stays):
            said = talk(f"quokka{number}{turn}" if folder == forked.repo else WORD)
            with path.open("a") as file:
                file.writelines(json.dumps(x) + "\n" for x in claude_records(session, folder, said, ago(1 - turn / 9)))
            for event in chance.sample(["UserPromptSubmit", "Stop", "PreCompact"], chance.randrange(3)):
                fields = {"cwd": folder, "transcript_path": path, "prompt": said[0]["text"]}
                forked.play(forked.event(event, session=session, **fields))
        if chance.random() < 0.5:
            forked.play(forked.event("SessionEnd", session=session, cwd=stays[-1], transcript_path=path))
            forked.run("worker")
    forked.learn(*talk("quokka"))
    for line in ("distill --all --history", "wiki compile --no-model", "view --all-projects", "measure --html"):
        forked.run(*line.split())
    assert forked.files_holding("quokka") and "quokka" in "".join(prompts())
    assert forked.files_holding(WORD) == [] and WORD not in "".join(prompts())
    assert WORD not in forked.run("measure", "replay", "--all-projects").stdout
