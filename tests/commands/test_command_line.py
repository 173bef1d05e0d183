"""The command line's contract, and memory.py on its own."""

import json
import os
import pty
import shutil
import subprocess
import sys

import pytest
from world import agent, shell, user

import memory


@pytest.fixture
def run(world, monkeypatch, capsys):
    """The command line in this process. Returns the exit status, stdout and stderr."""
    monkeypatch.chdir(world.repo)
    return lambda *arguments: (memory.main(arguments), *capsys.readouterr())


def test_memory_py_alone_in_an_empty_folder_runs_the_whole_loop(world):
    (world.root / "alone").mkdir()
    world.memory = [sys.executable, "-I", "-S", shutil.copy(world.pack / "memory.py", world.root / "alone")]
    quote = "the ledger is only ever appended to"
    proposal = {"title": "Ledger", "body": "Append to the ledger.", "kind": "fact", "scope": "project"}
    world.model({"lessons": [{**proposal, "evidence": quote}]})
    world.transcript(user("Always use tabs."))
    world.run("install", "--host", "claude")
    hooks = json.loads((world.home / ".claude/settings.json").read_text())["hooks"]

    def fire(event, **fields):
        payload = json.dumps({"hook_event_name": event, "cwd": str(world.repo), **fields})
        return world.execute(["sh", "-c", hooks[event][0]["hooks"][0]["command"]], stdin=payload).stdout

    failed, worked = shell("pytest", "sh: 1: pytest: not found", status=127), shell("uv run pytest", "2 passed")
    fire("SessionEnd", transcript_path=str(world.transcript(user(f"Mind that {quote}"), failed, worked, agent("OK."))))
    world.settle()
    recalled = fire("SessionStart", session_id="next")
    assert all(text in recalled for text in ("Always use tabs.", "uv run pytest", "Append to the ledger."))
    assert "skills/memory-wiki" in world.run("wiki", status=1).stderr
    world.run("uninstall", "--purge", "--yes")
    assert os.listdir(world.root / "alone") == ["memory.py"]
    assert not world.store.exists()


@pytest.mark.parametrize("name", memory.COMMANDS)
def test_every_command_is_listed_and_has_help(run, name):
    assert f"\n  {name} " in run("--help")[1]
    status, out, _ = run(name, "--help")
    assert status == 0 and out.startswith(f"usage: memory.py {name}")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["remembr", "x"], "no command 'remembr'"),
        (["remember"], "required: text"),
        (["remember", " "], "needs some text"),
        (["remember", "x", "--kind", "rumour"], "invalid choice"),
        (["remember", "x", "--expires", "soon"], "YYYY-MM-DD"),
        (["remember", "x", "--supersedes", "abc"], "no lesson has the id"),
        (["search"], "needs some words"),
        (["search", "x", "-k", "0"], "-k must be a whole number from 1"),
        (["list", "--verbose"], "unrecognized arguments"),
        (["list", "--project", "nowhere"], "no project or folder"),
        (["list", "--min-confidence", "80"], "from 0 to 1"),
        (["show", "%"], "no lesson has the id"),
        (["why", ""], "no lesson has the id"),
        (["forget"], "either a lesson's id or --session"),
        (["import", "absent.jsonl"], "absent.jsonl: No such file"),
        (["import", "."], "Is a directory"),
        (["import", ""], "file is empty"),
        (["remember", "always", "use", "tabs"], "needs quotes"),
        (["search", "x", "--in", "journal", "--kind", "fact"], "only with --in lessons"),
        (["export", "--to", "all.jsonl"], "goes with --skill"),
        (["guard", "--off"], "takes a lesson's id"),
        (["record", "--check", "true", "--check-timeout", "nan"], "must be a number from 0.1"),
        (["config", "distill.daily_tokens", "300.000"], "whole number"),
        (["config", "distill.turns", "5", "--unset"], "not both"),
        (["distill", "absent.jsonl"], "absent.jsonl: No such file"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_refused_input_exits_2_with_one_line_that_names_the_cause(run, arguments, cause):
    status, out, err = run(*arguments)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err


def test_json_has_the_keys_of_the_contract(run):
    lesson = json.loads(run("remember", "Always rebase before merging.", "--json")[1])
    hit = {"id", "type", "title", "text", "score", "ref"}
    for arguments, keys in [
        (["list"], {"id", "title", "body", "kind", "scope", "confidence", "path"}),
        (["search", "rebase"], hit),
        (["recall"], hit),
    ]:
        (item,) = json.loads(run(*arguments, "--json")[1])
        assert item["id"] == lesson["id"]
        assert keys <= item.keys()
    counts = {"sessions", "prompts", "tool_calls", "failed_tool_calls", "learned", "rejected"}
    assert counts <= json.loads(run("distill", "--json")[1]).keys()


def test_an_id_is_any_unique_prefix(run):
    ids = sorted(json.loads(run("remember", f"Note {number}.", "--json")[1])["id"] for number in range(17))
    twin = next(one for one, other in zip(ids, ids[1:]) if one[7] == other[7])
    for prefix in (twin, twin[:13], twin[7:13].upper()):
        assert json.loads(run("show", prefix, "--json")[1])["id"] == twin
    assert "more than one" in run("show", twin[7])[2]


def test_list_and_search_take_the_same_filters(world, run):
    run("remember", "The port is 8080.")
    run("remember", "The port hangs on restart.", "--kind", "pitfall", "--scope", "personal")
    for command in (["list"], ["search", "port"]):
        filters = [
            [],
            ["--kind", "Pitfall"],
            ["--scope", "project"],
            ["--min-confidence", "0.95"],
            ["--project", "shop"],
        ]
        assert [len(json.loads(run(*command, *words, "--json")[1])) for words in filters] == [2, 1, 1, 0, 2]


@pytest.mark.parametrize(
    "query", ['"port', "port AND NOT (", "port*:^", "'; DROP TABLE port; --", "--port", "port\udcff"]
)
def test_a_query_stays_text(run, query):
    run("remember", "The port is 8080.")
    assert "8080" in run("search", query)[1]


def test_batch_answers_each_line_with_one_array(world):
    world.run("remember", "The port is 8080.")
    answers = world.run("search", "--batch", stdin="port\r\n\r\nzebra\r\n").stdout.splitlines()
    assert [len(json.loads(answer)) for answer in answers] == [1, 0, 0]


def test_recall_records_nothing(run):
    lesson = json.loads(run("remember", "Always rebase before merging.", "--json")[1])
    assert run("recall") == run("recall")
    assert json.loads(run("why", lesson["id"], "--json")[1])["recalled"] == 0


def test_output_cannot_drive_the_terminal_and_survives_an_ascii_one(world):
    lesson = world.json("remember", "用户 \x1b[2J\x07 text")
    assert "\x1b" not in world.run("show", lesson["id"]).stdout
    argv = [word for word in world.memory if word != "-I"]
    listed = world.execute([*argv, "list", "--json"], env={"PYTHONIOENCODING": "ascii"})
    assert json.loads(listed.stdout)[0]["body"] == lesson["body"]


def test_a_reader_that_has_seen_enough_is_no_error(world):
    world.run("remember", "The port is 8080.")
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run(
        [*world.memory, "export"], stdout=writing, stderr=subprocess.PIPE, env=world.env, cwd=world.repo
    )
    os.close(writing)
    assert (done.returncode, done.stderr) == (0, b"")


def test_on_a_terminal_a_write_is_the_persons_and_history_shows_progress(world):
    world.transcript(user("Hello."))
    ours, terminal = pty.openpty()
    for arguments in (["remember", "The port is 8080."], ["distill", "--all", "--no-model"]):
        subprocess.run([*world.memory, *arguments], stdin=terminal, stderr=terminal, env=world.env, cwd=world.repo)
    os.close(terminal)
    assert b"#] 1/1 transcripts" in os.read(ours, 4096)
    os.close(ours)
    assert world.json("list")[0]["actor"] == "human"


@pytest.mark.parametrize("line", ["remember - <&-", "mcp <&-", "list >&-", "record <&-"])
def test_a_closed_stream_is_an_empty_one(world, line):
    done = world.execute(["sh", "-c", f'"$@" {line}', "sh", *world.memory], status=None)
    assert (done.returncode, done.stderr.count("\n")) in ((0, 0), (2, 1))


def test_a_deleted_working_folder_and_a_home_that_is_a_file_are_named(world):
    gone = world.execute(["sh", "-c", f'cd "{world.tmp}"; /bin/rmdir "$PWD"; "$@" list', "sh", *world.memory], status=2)
    assert "current folder has been deleted" in gone.stderr
    assert "is a file" in world.run("remember", "x", env={"MEMORY_HOME": str(world.pack / "LICENSE")}, status=2).stderr


@pytest.mark.parametrize("prefix", ["git push*", "cd prod && make deploy"])
def test_a_guard_that_would_not_do_what_it_says_is_refused(run, prefix):
    lesson = json.loads(run("remember", "No deploys.", "--json")[1])["id"]
    assert run("guard", lesson, prefix, "--yes")[0] == 2
    assert run("guard")[1] == "No guards.\n"


def test_remember_says_when_the_persons_own_rule_stands_against_it(world):
    rule = world.learn(user("Always use npm in this repo."))["lessons"][0]["id"][7:15]
    line = ("remember", "Use pnpm here, never npm.", "--kind", "preference")
    assert f"--supersedes {rule}" in world.run(*line).stdout
    assert "disagrees" not in world.run(*line, "--supersedes", rule).stdout
    assert [hit["text"] for hit in world.json("recall")] == ["Use pnpm here, never npm."]


def test_the_id_of_a_passage_is_not_taken_for_a_lessons(world):
    world.learn(user("Why does the quokka drift?"), session="talk")
    (hit,) = world.json("search", "quokka")
    assert "`forget --session talk`" in world.run("forget", hit["id"], status=2).stderr
