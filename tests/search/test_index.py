"""The index follows the Markdown, through hand edits, pulls and damage."""

import json
import os
import random
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from lifecycle_steps import bodies, fill, lines

import memory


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
