"""The commands that the skills' pages show really run. The root, wiki and import pages are tested with their skills."""

import json
import re
import shlex

import pytest
from world import ROOT, agent, user

pytestmark = pytest.mark.usefixtures("own_processes")
CLI = re.compile(r"`memory ([^`]+)`")


def shown(skill):
    return [shlex.split(line) for line in CLI.findall((ROOT / f"skills/memory-{skill}/SKILL.md").read_text("utf-8"))]


def run_all(world, commands, values, **options):
    for words in commands:
        world.run(*(value() if callable(value := values.get(word, word)) else value for word in words), **options)
    assert len(commands) > 4


def test_progress(world):
    vectors = json.loads((ROOT / "tests/upkeep/progress-vectors.json").read_text("utf-8"))
    world.commit({"event.json": vectors["valid"][0]["input"]})
    run_all(world, [words for words in shown("progress") if words != ["remember"]], {})
    assert list(world.store.glob("projects/*/journal/*-progress.md"))
    world.run("record", "--next", "Call the parser from cli.py")  # a record that leaves no work is not told
    assert "Work stopped here" in world.injected("SessionStart")


def test_measure(world):
    world.learn(user("Always use pnpm here."), agent("Noted."))
    run_all(world, [words for words in shown("measure") if words != ["remember"]], {})
    assert world.json("config", "measure.holdout") == {"measure.holdout": 0.2}


def test_project(world):
    world.commit({"orders.py": ""})
    for words in shown("project"):
        base = world.json("project", "read", words[2])["version"] if "VERSION" in words else ""
        run = [{"ME": "codex/model", "VERSION": base, "…": "Some words."}.get(word, word) for word in words]
        world.run(*run, stdin="Orders wait in a queue.\n")
    assert "Orders wait in a queue" in world.run("search", "orders queue", "--in", "pack").stdout


def test_coach(world):
    world.run("project", "init")
    world.run("wiki", "init")
    commands = {words[1]: words for words in shown("coach") if len(words) > 1}
    world.run(*commands.pop("init-bank"))
    categories = ("architecture", "trace", "failure")
    rows = [{"category": name, "question": f"Why {name}?", "expected_answer_summary": "Thus."} for name in categories]
    world.run("coach", "add", stdin="".join(json.dumps(row) + "\n" for row in rows))
    bank = (world.repo / "docs/ai/learning/question-bank.jsonl").read_text("utf-8").splitlines()
    last = [commands.pop(name) for name in ("exam", "ask", "answer", "grade", "retire")]
    run_all(world, [*commands.values(), *last], {"N": "4", "ID": json.loads(bank[-1])["id"]}, stdin="Because.\n")


def test_pool(world):
    world.git("init", "-q", "--bare", "-b", "main", remote := world.root / "pool.git")
    world.run("pool", "init", world.root / "seed")
    world.commit({}, cwd=world.root / "seed")
    world.git("push", "-q", remote, "HEAD:main", cwd=world.root / "seed")
    lessons = [
        world.json("remember", f"Bisect with a script to find the {n} bad commit.")["id"] for n in ("first", "last")
    ]
    for words in shown("pool"):
        values = {"URL": remote, "LESSON": lessons[0], "ID": lessons[1], "DIR": world.root / "new"}
        values["TEXT"] = "Give git bisect a script, and it finds the first bad commit alone."
        if words[:2] == ["pool", "reject"]:
            values["ID"] = world.json("pool", "queue")[0]["id"]
        world.run(*(values.get(word, word) for word in words))
    assert (world.root / "new/README.md").exists()


def test_sync(world):
    world.git("init", "-q", "--bare", "-b", "main", remote := world.root / "private.git")
    run_all(world, [[*words, "--yes"] if "join" in words else words for words in shown("sync")], {"URL": remote})


def test_a_private_lesson_is_never_drafted_for_a_pool(world):
    world.git("init", "-q", "--bare", "-b", "main", remote := world.root / "pool.git")
    world.run("pool", "init", world.root / "seed")
    world.commit({}, cwd=world.root / "seed")
    world.git("push", "-q", remote, "HEAD:main", cwd=world.root / "seed")
    world.run("pool", "join", remote)
    lesson = world.json("remember", "Bisect with a script.", "--tag", "private")["id"]
    for wording in ([], ["--body", "Give bisect a script."]):
        done = world.run("pool", "queue", "--add", lesson, *wording, status=None)
        assert "private" in done.stdout + done.stderr
    assert not [item for item in world.json("pool", "queue") if item["status"] != "blocked"]
