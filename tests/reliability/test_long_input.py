"""Long and hostile-looking input: work grows in step with it, and past a limit it is refused in little memory."""

import json
import re
import time
from functools import partial

import parsers
import pytest
from faults import STRESS
from memory_import import notes as import_notes
from memory_pool import scrub as pool_scrub
from memory_project import text as project_text
from memory_wiki import text as wiki_text

import memory

RUNS = [
    *" \n\ta1A-.:/\\\"'`<[{(#*@$=_,;|>密%)}", "a ", "a.", "a-", "1.", "a/", '\\"', "[[", "<!--", "a: ", "- ",
    "\n ", " \n", "a:\n", "token ", "key=", "://", "sk-", "eyJ", "--token ", "curl ", "<private>", "sudo ", "never ",
    "no, ", "$(", "switch to ", "error ", "# a\n", "```\n", "<memory>", "a@", 'password: "',
    "-----BEGIN PRIVATE KEY ", "/*", '{"',
]  # fmt: skip
TAKERS = {
    **{name: getattr(memory, name) for name in "scrub terms shell_commands error_signatures neutral".split()},
    **{
        name: getattr(memory, name) for name in "standing_rules sections parse_time is_past_decision event_text".split()
    },
    **{parser.__name__: parser for parser in (parsers.commented_json, parsers.pool_file, parsers.model_answer)},
    "yaml key": lambda text: memory.parse_front_matter(f"---\na{text}\n---\n"),
    "yaml value": lambda text: memory.parse_front_matter(f"---\na: [{text}\n---\n"),
    "lesson": lambda text: memory.keys_of(memory.Hit.of(memory.lesson_from({"body": text, "errors": [text]}))),
    "assignment": lambda text: memory.scrub(f"secret = {text}!x"),
    "placeholder": lambda text: memory.scrub(f"token={text}a $ab{text}a TOKEN=$ab{text}-a TOKEN=<{text}a"),
    "impersonal": partial(memory._impersonal, project=memory.Project("k", "n", "/r")),
    "journal": lambda text: memory.render_entry(memory.Entry("person", f"> {text}")),
    **{f"wiki {name}": getattr(wiki_text, name) for name in "prose_lines inline block unmarked sentences".split()},
    **{f"project {name}": getattr(project_text, name) for name in "secret_line split_head split_signature".split()},
    "pool objections": pool_scrub.objections,
    "import sections": import_notes.sections,
}


def cost(take, text):
    memory._word_terms.cache_clear()
    began = time.process_time()
    parsers.survives(take, text)
    return time.process_time() - began


def outgrows(take, run, size):
    """Eight times the input costs 8 times as much when linear, and 64 times when quadratic. CPU time, best of three."""
    short, long = (run * (length // len(run)) + "!" for length in (size // 8, size))
    return all((spent := cost(take, long)) > 0.02 and spent > 28 * cost(take, short) for _ in range(3))


timed = pytest.mark.skipif(not STRESS, reason="it measures time, so only `make stress` runs it")


@timed
@pytest.mark.parametrize("name", TAKERS)
def test_work_grows_in_step_with_the_input(name):
    assert [run for run in RUNS if outgrows(TAKERS[name], run, 24_000)] == []


@timed
def test_the_check_catches_a_quadratic_pattern():
    assert outgrows(re.compile(r"\s*\s*x").match, " ", 8000)


@pytest.mark.parametrize(
    "arguments",
    [
        ["import", "BIG"],
        ["import", "--from", "markdown", "BIG"],
        ["record", "--input", "BIG"],
        ["distill", "BIG"],
        ["wiki", "ingest", "BIG"],
        ["project", "write", "card", "--input", "BIG", "--actor", "human"],
    ],
    ids=" ".join,
)
def test_a_file_past_a_limit_is_refused_under_a_memory_cap(forked, arguments):
    if arguments[0] in ("wiki", "project"):
        forked.run(arguments[0], "init")
    with (forked.root / "big.md").open("wb") as file:
        file.write(b"[" * 5000)
        file.truncate(1 << 30)
    done = forked.run(*(file.name if word == "BIG" else word for word in arguments), megabytes=200, status=None)
    assert "limit" in done.stdout + done.stderr and forked.lessons() == []


@pytest.mark.parametrize("depth", [900, 100_000])
def test_deep_nesting_is_refused_or_skipped_everywhere(forked, depth):
    deep = "[" * depth + "]" * depth
    forked.commit({".memory/lessons/deep.md": f"---\ntags: {deep}\n---\nDeep.\n", ".memory/lessons/ok.md": "Fine."})
    assert [lesson["body"] for lesson in forked.json("list")] == ["Fine."]
    forked.run("import", "-", stdin=f'{{"body": {deep}}}', status=2)
    forked.run("record", stdin=deep, status=2)
    requests = f'{{"id": 1, "method": "tools/call", "params": {{"name": {deep}}}}}\n{{"id": 2, "method": "ping"}}\n'
    assert ["error" in json.loads(line) for line in forked.run("mcp", stdin=requests).stdout.splitlines()] == [1, 0]
