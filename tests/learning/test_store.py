"""Markdown is the truth: many writers, hand edits, a damaged index, a read-only home, import and export."""

import json
import os
import random
import shutil
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from sandbox import read_only_home
from world import user

import memory


def bodies(world, *filters, **options):
    return sorted(lesson["body"] for lesson in world.json("list", *filters, **options))


def lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def fill(world, count):
    world.run("import", "-", stdin=lines({"body": f"Widget {number} is blue."} for number in range(count)))


def test_each_scope_has_its_place_and_its_reach(world):
    paths = {
        scope: Path(world.json("remember", f"A {scope} note.", "--scope", scope)["path"])
        for scope in ("personal", "project", "team")
    }
    assert paths["personal"].parent == world.store / "lessons"
    assert paths["project"].parent.parent.parent == world.store / "projects"
    assert paths["team"].parent == world.repo / ".memory/lessons"
    assert bodies(world, "--scope", "team") == ["A team note."]
    assert bodies(world, cwd=world.new_repo("blog")) == ["A personal note."]


def test_a_machine_that_loses_its_home_can_keep_lessons_in_the_repository(world):
    world.env["MEMORY_STORE_REPOSITORY"] = "true"
    world.run("remember", "The port is 8080.")
    shutil.rmtree(world.store)
    assert bodies(world) == ["The port is 8080."]


def test_remember_merges_identical_content_only(world):
    first = world.json("remember", "The port is 8080.", "--tag", "web")
    again = world.json("remember", "The port is 8080.\n", "--tag", "ports")
    assert (first["new"], again["new"], again["path"], again["tags"]) == (True, False, first["path"], ["web", "ports"])
    assert world.json("remember", "The port is 8080!")["new"]


def test_a_write_with_no_terminal_is_the_agents_and_labelled_so(world):
    assert world.json("remember", "Always rebase before merging.")["actor"] == "agent"
    assert "noted by an agent" in world.run("recall").stdout


def test_many_writers_in_a_new_home_lose_nothing(world):
    source = """import sys; sys.path.insert(0, sys.argv[1]); import memory
for text in ["Everyone says this.", *(f"Writer {sys.argv[2]} says {n}." for n in range(5))]:
    assert memory.main(["remember", text]) == memory.main(["search", "writer"]) == 0
assert memory.main(["distill", "--no-model", sys.argv[3]]) == 0"""
    transcript = world.transcript(user("Always use tabs."))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: world.execute(["python3", "-IS", "-c", source, world.pack, n, transcript]), range(8)))
    assert len(set(bodies(world))) == len(list(world.store.glob("projects/*/lessons/*"))) == 8 * 5 + 2
    assert len(world.json("search", "writer", "-k", "99", "--in", "lessons")) == 8 * 5
    (journal,) = world.store.glob("projects/*/journal/*")
    assert journal.read_text(encoding="utf-8").count("tabs") == 1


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


@pytest.mark.parametrize("others", [0, 250], ids=["small store", "large store"])
def test_an_edited_or_deleted_lesson_is_never_served_as_it_was(world, others):
    """The edit keeps the file's size and time, and its folder's time."""

    def served():
        return world.injected("PreToolUse", tool_name="Bash", tool_input={"command": "serve"})

    fill(world, others)
    lesson = world.json("remember", "The port is 8080.", "--title", "Port", "--command", "serve")
    assert "8080" in served()
    path = Path(lesson["path"])
    before = path.stat()
    path.write_text(path.read_text().replace("is 8080", "is 9090"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "The port is 9090." in served()
    assert [hit["text"] for hit in world.json("search", "9090")] == ["The port is 9090."]
    edited = world.json("show", lesson["id"])
    assert (edited["edited"], edited["former_ids"]) == (True, [lesson["id"]])
    path.unlink()
    assert served() == ""
    assert world.json("search", "port") == []


def test_a_pull_brings_and_takes_team_lessons_with_no_command(world):
    path = world.json("remember", "Always deploy from main.", "--scope", "team")["path"]
    world.commit({})
    clone, teammate = world.root / "clone", {"MEMORY_HOME": str(world.root / "teammate")}
    world.git("clone", "-q", world.repo, clone)
    assert "from main" in world.injected("SessionStart", cwd=clone, env=teammate)
    os.remove(path)
    world.commit({".memory/lessons/deploy.md": "Always deploy from a tag."})
    world.git("pull", "-q", cwd=clone)
    recalled = world.injected("SessionStart", cwd=clone, env=teammate)
    assert "from a tag" in recalled
    assert "from main" not in recalled
    world.settle(world.root / "teammate")


# Pitfall: hand edits damaged
def test_reindex_changes_no_byte_and_names_the_broken_file(world):
    notes = {
        "windows.md": b"\xef\xbb\xbf---\r\ntitle: Port\r\n---\r\nThe port is 8080.\r\n",
        "obsidian.md": b"---\n# mine\naliases: [db]\ncssclass: wide\n---\nThe database is Postgres.\n",
        "broken.md": b"---\ntags: [never closed\n---\nThe cache is Redis.\n",
    }
    folder = world.store / "lessons"
    folder.mkdir(parents=True)
    for name, content in notes.items():
        (folder / name).write_bytes(content)
    assert f"skipped {folder / 'broken.md'}: the front matter has an unclosed" in world.run("reindex").stderr
    assert bodies(world) == ["The database is Postgres.", "The port is 8080."]
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == notes
    world.run("pin", world.json("search", "Postgres")[0]["id"])
    pinned = (folder / "obsidian.md").read_text()
    assert pinned.startswith("---\n# mine\naliases: [db]\ncssclass: wide\n")
    assert pinned.count("---") == 2


# Pitfall: db corruption
def test_doctor_reports_a_damaged_index_and_the_rebuild_loses_nothing(world):
    lesson = world.json("remember", "Always rebase before merging.")
    world.run("feedback", lesson["id"], "up")
    world.injected("SessionStart")
    world.settle()
    before = world.json("why", lesson["id"])
    assert (before["helped"], before["recalled"]) == (1, 1)
    for name in ("index.db", "index.db-wal", "index.db-journal"):
        (world.store / "cache" / name).write_bytes(b"junk" * 5000)
    assert "FAIL  index: damaged" in world.run("doctor", status=1).stdout
    assert "rebase" in world.injected("SessionStart")
    world.settle()
    assert "ok    index" in world.run("doctor", status=None).stdout
    shutil.rmtree(world.store / "cache")
    assert world.json("why", lesson["id"]) == {**before, "recalled": 2}


def test_damage_to_any_page_of_the_index_heals_itself(world, monkeypatch, capsys):
    monkeypatch.chdir(world.repo)
    fill(world, 10)
    path = world.store / "cache/index.db"
    sound = path.read_bytes()
    pages = range(0, len(sound), 4096)
    junked = [sound[:start] + random.Random(start).randbytes(4096) + sound[start + 4096 :] for start in pages]
    for damaged in [*junked, sound[: len(sound) // 2], b""]:
        path.unlink()
        path.write_bytes(damaged)
        assert memory.main(["search", "widget", "--json"]) == 0
        assert len(json.loads(capsys.readouterr().out)) == 10


def test_an_index_of_another_version_is_rebuilt(world):
    world.run("remember", "The port is 8080.")
    with closing(sqlite3.connect(world.store / "cache/index.db")) as database:
        database.executescript("DELETE FROM items; PRAGMA user_version = 9999")
    assert bodies(world) == ["The port is 8080."]


# Pitfall: CJK search
def test_a_phrase_is_found_in_scripts_without_spaces(world):
    notes = {
        "验证用户身份失败": ["用户", "用户身份"],
        "データベースの接続に失敗しました": ["接続", "データベース"],
        "사용자인증에 실패했습니다": ["인증", "사용자인증"],
        "การเชื่อมต่อฐานข้อมูลล้มเหลว": ["ข้อมูล", "ฐานข้อมูล"],
    }
    world.run("import", "-", stdin=lines({"body": text} for text in notes))
    asked = [(query, text) for text, queries in notes.items() for query in queries]
    answers = world.run("search", "--batch", stdin="\n".join(query for query, _ in asked)).stdout.splitlines()
    assert [json.loads(answer)[0]["text"] for answer in answers] == [text for _, text in asked]


@pytest.mark.parametrize("has_index", [True, False])
def test_in_a_sandbox_reading_works_and_the_next_hook_saves_the_writes(world, has_index):
    old = world.json("remember", "The port is 8080.")
    (world.store / "lessons").mkdir(exist_ok=True)
    (world.store / "lessons/new.md").write_text("The proxy port is 3128.")
    if not has_index:
        shutil.rmtree(world.store / "cache")
    with read_only_home(world):
        assert len(world.json("search", "port")) == 2
        assert world.json("remember", "The cache is Redis.", "--command", "redis-cli")["queued"]
        assert world.json("feedback", old["id"], "up")["queued"]
        assert world.run("forget", old["id"], status=1).stderr.count("\n") == 1
    assert "Redis" in world.injected("PreToolUse", tool_name="Bash", tool_input={"command": "redis-cli ping"})
    assert world.json("show", old["id"])["helped"] == 1
    assert not any(map(os.path.exists, memory.outboxes()))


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
