"""OpenCode's database: version 1 as it was recorded, and version 2 made up from its published types."""

import json
import sqlite3
import time
from contextlib import closing

from paths import ROOT

MAIN = "ses_d52d04ccfffels9HtQCpgZLqB1"
VERSION_2 = """
    CREATE TABLE IF NOT EXISTS session_v2 (id, parent_id, directory, time_created, time_updated);
    CREATE TABLE IF NOT EXISTS session_message (id, session_id, type, seq, time_created, time_updated, data);
"""


def recorded(path, folder="/home/dev/shop"):
    script = (ROOT / "tests/samples/opencode/transcripts/session.sql").read_text()
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script.replace("/home/dev/shop", str(folder)))
    return path


def sample_of(host, folder):
    """Any host's recorded transcript, by the name under which it is read."""
    if host == "opencode":
        return f"{recorded(folder / 'opencode.db')}#session={MAIN}"
    return str(ROOT / "tests/samples" / host / "transcripts/session.jsonl")


def add_version_2(path, folder, *messages, session="ses_two"):
    """Add to a session, or write its messages again. Each is a type, and its data as a value or as a text."""
    start = int(time.time() // 3600 * 3600 * 1000)
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as db, db:
        db.executescript(VERSION_2)
        for table, column in (("session_v2", "id"), ("session_message", "session_id")):
            db.execute(f"DELETE FROM {table} WHERE {column} = ?", [session])
        db.execute("INSERT INTO session_v2 VALUES (?, NULL, ?, ?, ?)", (session, str(folder), start, start))
        for number, (kind, data) in enumerate(messages):
            text = data if isinstance(data, str) else json.dumps(data)
            row = (f"msg_{number}", session, kind, number, start + number, int(time.time() * 1000), text)
            db.execute(
                "INSERT INTO session_message (id, session_id, type, seq, time_created, time_updated, data)"
                " VALUES (?, ?, ?, ?, ?, ?, ?)",
                row,
            )
    return path


def answer(*parts, is_finished=True):
    times = {"created": 1, "completed": 2} if is_finished else {"created": 1}
    return "assistant", {"model": {"id": "big", "providerID": "house"}, "content": parts, "time": times}


def shell(command, output, status):
    state = {"status": "completed", "input": {"command": command}, "metadata": {"exit": status}}
    return {"type": "tool", "name": "shell", "state": {**state, "content": [{"type": "text", "text": output}]}}
