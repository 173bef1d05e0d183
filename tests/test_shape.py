"""The promises that the code makes about its own shape."""

import ast
import json
import re
import sys
from functools import cache

import pytest
from reference import PAGES
from world import BOOT, ROOT

import memory

SOURCE = (ROOT / "memory.py").read_text(encoding="utf-8")
DOCSTRING = SOURCE.split('"""')[1]
SCRIPTS = sorted(ROOT.glob("skills/*/scripts/**/*.py"))
PLACES = ("*.md", "docs/*.md", "skills/*/*.md", "skills/*/references/*.md")
DOCUMENTS = sorted(path for place in PLACES for path in ROOT.glob(place))


@cache
def sections():
    """Each section's title and top-level statements, in order."""
    banners = [
        (SOURCE.count("\n", 0, found.start()) + 1, found[1]) for found in re.finditer(r"(?m)^# ══ (.+?) ═", SOURCE)
    ]
    ends = [line for line, _ in banners[1:]] + [sys.maxsize]
    body = ast.parse(SOURCE).body
    return [(title, [node for node in body if line < node.lineno < end]) for (line, title), end in zip(banners, ends)]


def defined(node):
    if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
        return {node.name}
    targets = node.targets if isinstance(node, ast.Assign) else [node.target] if isinstance(node, ast.AnnAssign) else []
    names = (name for target in targets for name in ast.walk(target) if isinstance(name, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Store)}


def used(node):
    """The names that a statement reads and does not bind itself."""
    inner = list(ast.walk(node))
    names = [name for name in inner if isinstance(name, ast.Name)]
    bound = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    bound |= {item.arg for item in inner if isinstance(item, ast.arg)}
    bound |= {item.name for item in inner if isinstance(item, ast.FunctionDef) and not isinstance(node, ast.ClassDef)}
    return {name.id for name in names} - bound


@cache
def parts():
    """Each part's title, with those of its sections."""
    _, *pieces = re.split(r"(?m)^# Part \d+: (.+)$", SOURCE)
    return {title: re.findall(r"(?m)^# ══ (.+?) ═", text) for title, text in zip(pieces[::2], pieces[1::2])}


# What each part may use besides itself and Groundwork: whole parts, or single sections of others.
MAY_USE = {
    "The loop": "Recall, Capture, Learning, Hosts, Search, Upkeep, Short cut, Several hooks",
    "Recall": "Lessons, Hooks, Capture, Walls, Errors, Store, Stances, Lesson files, Checkout, Hosts, Search, "
    "Progress events, Workplace, Recorder",
    "Capture": "Lessons, Frame, Errors, Hosts",
    "Learning": "Lessons, Context log, Guards, Capture, Hosts, Search",
    "Hosts": "Hooks, Transcripts, Transcript files, Model, Host files",
    "Search": "Lessons, Recall, Capture, Walls, Errors, Store, Lesson files",
    "Upkeep": "Lessons, Taking in, Context log, Frame, Guards, Capture, Learning, Search, Host files",
    "Install": "Hooks, Context log, Guards, Capture, Learning, Hosts, Search",
    "Commands": "The loop, Recall, Capture, Learning, Hosts, Search, Upkeep, Install",
    "Groundwork": "Hosts, Main",  # the choices of one setting, and the file's last line
}


@pytest.mark.parametrize("part", MAY_USE)
def test_a_part_uses_only_what_it_may(part):
    titles = [part, "Groundwork", *MAY_USE[part].split(", ")]
    allowed = {section for title in titles for section in parts().get(title, [title])}
    statements = dict(sections())
    barred = {name for title in statements.keys() - allowed for node in statements[title] for name in defined(node)}
    assert {name for title in parts()[part] for node in statements[title] for name in used(node)} & barred == set()


def test_learning_reads_journals_and_never_a_transcript():
    statements = dict(sections())
    names = {name for title in parts()["Learning"] for node in statements[title] for name in used(node)}
    assert "read_journal" in names and not names & {"read_transcript", "Reader", "Capture"}


def test_the_gate_reads_nothing_but_its_facts():
    statements = dict(sections())
    others = {name for title in statements.keys() - {"Gate"} for node in statements[title] for name in defined(node)}
    names = {name for node in statements["Gate"] for name in used(node)}
    assert names & {*others, "os", "time", "open"} == {"Hit", "Lesson", "Match", "Overlap", "Excerpt"}


def test_the_map_at_the_top_lists_the_parts_and_sections_in_order():
    assert re.findall(r"(?m)^ +\d+ (\w[\w ]+)$", DOCSTRING) == list(parts()) == list(MAY_USE)
    assert re.findall(r"(?m)^  [ *] ([A-Z][\w ]+?)  ", DOCSTRING) == [title for title, _ in sections()]


def test_no_name_is_defined_twice():
    names = [name for _, nodes in sections() for node in nodes for name in defined(node)]
    assert sorted(names) == sorted(set(names))


def test_nothing_is_defined_and_never_used():
    trees = [ast.parse(path.read_text(encoding="utf-8")) for path in [ROOT / "memory.py", *SCRIPTS]]
    nodes = [node for tree in trees for node in ast.walk(tree) if isinstance(getattr(node, "ctx", None), ast.Load)]
    read = {getattr(node, "id", None) or getattr(node, "attr", None) for node in nodes}
    statements = [node for tree in trees for node in tree.body]
    members = [member for node in statements if isinstance(node, ast.ClassDef) for member in node.body]
    methods = [member for member in members if isinstance(member, ast.FunctionDef)]
    plain = [node for node in statements if not isinstance(node, ast.FunctionDef) or not node.decorator_list]
    names = {name for node in [*plain, *methods] for name in defined(node) if not name.startswith("__")}
    assert names - read == set()


def test_a_name_with_a_leading_underscore_stays_within_its_section():
    found = sections()
    for title, nodes in found:
        others = {name for other, theirs in found if other != title for node in theirs for name in defined(node)}
        assert [name for node in nodes for name in used(node) & others if name[0] == "_"] == [], title


def test_only_one_section_tells_one_host_from_another():
    classes = {type(host).__name__ for host in memory.HOSTS.values()}
    for title, nodes in sections():
        parts = [part for node in nodes for part in ast.walk(node)]
        names = {part.id for part in parts if isinstance(part, ast.Name)} & classes
        names |= {part.value for part in parts if isinstance(part, ast.Constant)} & memory.HOSTS.keys()
        assert bool(names) == (title == "Each host"), title


def test_every_exported_name_exists():
    assert [name for name in memory.__all__ if not hasattr(memory, name)] == []


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.name)
def test_a_skill_uses_only_exported_names(script):
    nodes = list(ast.walk(ast.parse(script.read_text(encoding="utf-8"))))
    names = {n.attr for n in nodes if isinstance(n, ast.Attribute) and getattr(n.value, "id", "") == "memory"}
    names |= {alias.name for n in nodes if isinstance(n, ast.ImportFrom) and n.module == "memory" for alias in n.names}
    assert {name for name in names if not name.startswith("__")} <= set(memory.__all__)


def test_no_function_is_longer_than_sixty_lines():
    trees = {path: ast.parse(path.read_text(encoding="utf-8")) for path in [ROOT / "memory.py", *SCRIPTS]}
    functions = [
        (name, node) for name, tree in trees.items() for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)
    ]
    assert [(name, node.name) for name, node in functions if node.end_lineno - node.lineno > 60] == []


def test_a_prompt_or_tool_hook_imports_nothing_heavy(world):
    world.run("remember", "make needs OSD=sdl", "--command", "make")
    probe = BOOT.replace("sys.exit(memory.main())", "memory.main(); print(*sys.modules)")
    events = {
        "UserPromptSubmit": {"prompt": "make needs OSD"},
        "PreToolUse": {"tool_name": "Bash", "tool_input": {"command": "make"}},
    }
    for event, fields in events.items():
        payload = json.dumps({"hook_event_name": event, "session_id": event, "cwd": str(world.repo), **fields})
        answer, modules = world.execute(
            [sys.executable, "-I", "-S", "-c", probe, world.pack, "hook", "claude"], stdin=payload
        ).stdout.splitlines()
        assert "OSD=sdl" in answer
        assert not {"argparse", "pathlib", "subprocess", "typing", "hashlib", "tempfile", "shutil"} & set(
            modules.split()
        )


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_the_reference_pages_are_current(path):
    assert path.read_text(encoding="utf-8") == PAGES[path](), "run `make docs`"


def test_the_skill_that_hosts_load_is_the_one_at_the_top():
    assert (ROOT / "skills/memory/SKILL.md").read_bytes() == (ROOT / "SKILL.md").read_bytes(), "run `make sums`"


def test_links_between_documents_lead_somewhere():
    for path in DOCUMENTS:
        prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", path.read_text(encoding="utf-8"))
        for target in re.findall(r"\]\((?!https?:|#)([^)#\s]+)", prose):
            assert (path.parent / target).exists(), (path.name, target)
