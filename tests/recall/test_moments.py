"""Recall after an error and at a session's start."""

import json
import os

import pytest
from world import ago

import memory

SAME_ERRORS = [
    (
        "Error: listen EADDRINUSE: address already in use :::3000",
        "Error: listen EADDRINUSE: address already in use :::8081",
    ),
    (
        "/home/a/app/main.c:12:5: fatal error: SDL.h: No such file or directory",
        "C:\\work\\game\\video.c:907:1: fatal error: SDL.h: No such file or directory",
    ),
    (
        "2026-01-02T10:11:12Z ERROR job 5f2c9e1a-77aa-4c1e-9d3b-0a1b2c3d4e5f lease expired before commit",
        "2026-11-30T23:59:01Z ERROR job 0c1d2e3f-0000-4aaa-8bbb-123456789abc lease expired before commit",
    ),
    ("bash: line 1: pnpm: command not found", "sh: 7: pnpm: not found"),
]


@pytest.mark.parametrize(("first", "again"), SAME_ERRORS)
def test_an_error_is_known_whatever_its_paths_numbers_ids_and_times(first, again):
    assert memory.signature(first) == memory.signature(again) != ""


def test_errors_about_different_things_stay_apart():
    lines = [
        "No module named 'yaml'",
        "No module named 'boto3'",
        "No module named 'psycopg2'",
        "error[E0308]: bad",
        "error[E0499]: bad",
    ]
    assert len({memory.signature(line) for line in lines}) == len(lines)


def test_the_fix_follows_the_same_error_and_no_other(world):
    first, again = SAME_ERRORS[0]
    world.run("remember", "A stray dev server holds the port: stop it with make down.", "--error", first)
    assert "make down" in world.injected("PostToolUseFailure", error=f"Exit code 1\nstarting\n{again}\n    at listen")
    other = "Error: connect ECONNREFUSED 127.0.0.1:3000"
    assert memory.error_signatures(other), "or the silence below would prove nothing"
    assert world.injected("PostToolUseFailure", error=f"Exit code 1\n{other}") == ""


def test_a_lesson_that_quotes_an_error_follows_it_with_no_trigger(world):
    world.run("remember", "If linking says undefined reference to SDL_Init, build with OSD=sdl.")
    assert "OSD=sdl" in world.injected("PostToolUseFailure", error="video.c:9: undefined reference to `SDL_Init'")


def crowd(world):
    rows = ({"body": f"Service {n} keeps its state in bucket {n}.", "confidence": 0.9} for n in range(40))
    old = {"created": ago(300), "confidence": 0.6}
    rows = [
        *rows,
        {**old, "body": "Refunds are rounded down."},
        {**old, "body": "Keep it sorted.", "files": ["rates.py"]},
    ]
    world.run("import", "-", stdin="".join(json.dumps(row) + "\n" for row in rows))


def test_the_start_block_follows_the_branch(world):
    world.commit({})
    crowd(world)
    assert "Refunds" not in world.injected("SessionStart")
    world.git("checkout", "-qb", "fix/refund-rounding")
    assert "Refunds" in world.injected("SessionStart")


def test_the_start_block_follows_recently_changed_files(world):
    world.commit({"rates.py": ""})
    crowd(world)
    os.utime(world.repo / "rates.py", (0, 0))
    assert "Keep it sorted" not in world.injected("SessionStart")
    (world.repo / "rates.py").write_text("RATES = []")
    assert "Keep it sorted" in world.injected("SessionStart")
