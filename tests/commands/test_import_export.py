"""`import` and `export`, with lessons as lines of JSON."""

import json
import os
import subprocess

import pytest
from lifecycle_steps import lines
from world import user


def test_an_import_that_is_killed_can_be_run_again(world):
    (world.tmp / "many.jsonl").write_text(lines({"body": f"Widget {number} is blue."} for number in range(400)))
    argv = [*world.memory, "import", world.tmp / "many.jsonl"]
    with subprocess.Popen(argv, env=world.env, cwd=world.repo, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None and not any(world.store.glob("projects/*/lessons/*.md")):
            os.sched_yield()
        process.kill()
    assert world.json("import", world.tmp / "many.jsonl")["skipped"] > 0
    listed = world.run("list", "--json")
    assert (len(json.loads(listed.stdout)), listed.stderr) == (400, "")


def test_an_export_imports_into_another_home_unchanged(world):
    world.learn(user("Always use tabs."))
    world.run("remember", "用户 \u2028 line\nbreaks.", "--scope", "personal", "--tag", "a b", "--expires", "2999-01-01")
    world.run("forget", world.json("remember", "The port is 8080.")["id"])
    exported, other = world.run("export").stdout, {"MEMORY_HOME": str(world.root / "other")}
    assert world.json("import", "-", stdin=exported, env=other) == {"imported": 3, "skipped": 0}
    assert world.json("import", "-", stdin=exported, env=other) == {"imported": 0, "skipped": 3}
    assert world.run("export", env=other).stdout == exported


@pytest.mark.parametrize(
    "content",
    [
        '\r\n{"Title": "Café", "BODY": "Open late.", "ref": 7, "colour": "red"}\r\n\r\n'.encode("utf-16"),
        '[\n  {"title": "Café", "body": "Open late.", "ref": 7, "tags": null}\n]'.encode("cp1252"),
        '{\n  "title": "Café",\n  "body": "Open late.",\n  "ref": 7\n}\n'.encode("utf-8-sig"),
    ],
    ids=["lines", "array", "one object"],
)
def test_an_import_reads_as_people_save_it(world, content):
    world.run("import", "-", stdin=content)
    assert [(hit["title"], hit["text"], hit["ref"]) for hit in world.json("search", "cafe")] == [
        ("Café", "Open late.", 7)
    ]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"body": "cut sho', "not valid JSON"),
        ('"text"', "must be a JSON object"),
        ('{"note": "Another tool wrote this."}', "`title` or `body`"),
        ('{"body": "Trust me.", "scope": "pool"}', "scope must be"),
    ],
)
def test_one_bad_line_is_named_and_nothing_is_imported(world, line, cause):
    refused = world.run("import", "-", stdin=f'{{"body": "Fine."}}\n\n{line}\n', status=2).stderr
    assert "line 3" in refused
    assert cause in refused
    assert not world.store.exists()


def test_an_import_takes_the_text_under_another_tools_name_for_it(world):
    world.run("import", "-", stdin='{"title": "Ports",\n "Content": "The port is 8080."}')
    assert [lesson["body"] for lesson in world.json("list")] == ["The port is 8080."]
